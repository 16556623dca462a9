"""Every method and metric is called through this adapter, whether it sees one trial or a whole block."""

import time
from functools import partial
from typing import Any

from mcsim.components import Spec
from mcsim.core import global_generators
from mcsim.core.memo import lazy
from mcsim.core.seeds import RandomStream
from mcsim.runtime.steps import StepResults, checked_result
from mcsim.tasks.base import Block, Task
from mcsim.usercode.compiled import LOOP, LoopPlan
from mcsim.usercode.protection import Guard, Uncopyable, copy_if_possible, with_own_parameters


def draw_block(task: Task, number: int, seeded: bool = True) -> Block:
    """Draw a task's block. If it is `seeded`, as users' code needs, the global generators are seeded first."""
    if seeded and global_generators.seeded:
        task.seeds.global_stream.seed_global_state(number)
    return task.draw(number)


def block_with(task: Task, trial: int) -> Block:
    """Draw the block that holds a trial."""
    return draw_block(task, trial // task.block_size)


def own_steps(task: Task) -> StepResults:
    """Return the step results for a call outside any work unit, where a step's exception is raised and not stored."""
    return StepResults(partial(_run_step, task), partial(block_with, task), lambda text: None)


def _run_step(task: Task, step: Spec, block: Block) -> tuple[Any, list[str]]:
    return checked_result(step, Call(task, step, "step")(block), block), []


class Call:
    """A call is a function with its parameters filled in for a cell. Unless batched, it takes blocks of one trial.

    A user's function, which is not `trusted`, gets copies of its arguments and seeded global generators.
    `purpose` is "method", "metric" or "step", and is part of the key of its random stream. Calls that are given the
    same `steps` share the steps' results. `seconds` is how long the latest call took, without its steps.
    A caller that sets `raised` to a list has a compiled function go on after exceptions: see `LoopPlan`.
    """

    def __init__(self, task: Task, spec: Spec, purpose: str, steps: StepResults | None = None) -> None:
        self._steps = steps or own_steps(task)
        self._task = task
        self.spec = spec
        self._purpose = purpose
        self._component = spec.component
        bound = spec.bind(task.resources_for(spec))
        self._function = bound if spec.component.trusted else with_own_parameters(bound)
        self._needs = spec.component.needs
        self._guard = Guard()
        self._taken: dict[str, Any] = {}
        self.seconds = 0.0
        self.raised: list[int] | None = None

    @lazy
    def _stream(self) -> RandomStream:
        return self._task.seeds.stream(self._purpose, self.spec.canonical)

    def __call__(self, block: Block, result: Any = None) -> Any:
        component = self._component
        if self.spec.steps:
            for label, step in self.spec.steps.items():
                self._taken[label] = self._steps.value(label, step, block, batched=component.batched)
        began = time.perf_counter()
        if component.trusted:
            value = self._function(*[self._unprotected(block, name) for name in self._needs])
        else:
            if self._guard.in_use:
                self._guard.next_call()
            arguments = []
            for name in self._needs:
                arguments.append(self.argument(block, name, result))
            if global_generators.seeded:
                self._stream.seed_global_state(block.first)
            if component.compiled:
                trials, per_trial = range(block.first, block.first + block.size), {*block.per_trial, *self._taken}
                plan = LoopPlan(trials, {*per_trial, "result"}, self._stream, self._stream, self.raised)
                value = self._function(*arguments, **{LOOP: plan})
            else:
                value = self._function(*arguments)
        self.seconds = time.perf_counter() - began
        return value

    def _unprotected(self, block: Block, name: str) -> Any:
        if name != "rng":
            return self._handed(block, name)
        if self._task.trial_by_trial and block.size > 1:
            return [self._stream.quick(block.first + row) for row in range(block.size)]
        return self._stream.quick(block.first)

    def argument(self, block: Block, name: str, result: Any) -> Any:
        """Return the protected value that an untrusted function is handed under that name."""
        if name == "rng":
            return self._stream.quick(block.first)
        if name == "result" or name in self._taken:
            return copy_if_possible(self._taken.get(name, result))
        try:
            return self._guard.protect(self._handed(block, name))
        except Uncopyable:
            return self._handed(self._afresh(block) if name in block.volatile else block, name)

    def _handed(self, block: Block, name: str) -> Any:
        if self._component.native:
            return block.hand(name, batched=self._component.batched)
        return block.plain(name, batched=self._component.batched)

    def _afresh(self, block: Block) -> Block:
        whole = block_with(self._task, block.first)
        return whole if whole.size == block.size else whole.take(block.first)
