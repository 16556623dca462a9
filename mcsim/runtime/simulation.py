"""This module has the loop over trials, which the cluster's workers and `replay` both run."""

import threading
import time
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from itertools import product
from typing import Any

import numpy as np

from mcsim.components import Spec
from mcsim.core.errors import MustRepeat
from mcsim.core.failures import FailureReason
from mcsim.core.global_generators import borrowed_global_state, unseeded
from mcsim.core.trial_sets import TrialSet
from mcsim.runtime.calling import Call, draw_block
from mcsim.runtime.cell_config import CellConfig
from mcsim.runtime.digest import digest
from mcsim.runtime.invocations import DATA, Invoker, Watcher
from mcsim.runtime.method_runs import MethodRun
from mcsim.runtime.results import WorkResult
from mcsim.runtime.scoring import Scorer
from mcsim.runtime.stacking import stacks
from mcsim.runtime.steps import StepResults, checked_result
from mcsim.runtime.work_units import WorkUnit
from mcsim.tasks.base import Block, Task
from mcsim.tasks.custom import Custom
from mcsim.usercode.calls import staying_home

_LONGEST_SPAN, _SPAN_SECONDS = 2048, 0.004  # The data of a longer span would leave the cache.
_FIRST_STAGE = 32  # Trials
_QUICK_SECONDS = 0.001  # For a trial. Seeding costs a slower one about 2% at most.


def simulate(unit: WorkUnit, deadline: float = np.inf, watcher: Watcher | None = None) -> WorkResult:
    """Run the work unit, or as much as is begun before `time.perf_counter()` passes the deadline.

    Unless the watcher forbids it, quick trials of users' code may be run twice: see `_run_stages`.
    """
    while True:
        with suppress(MustRepeat):
            return Simulation(unit, watcher).run(deadline)


def are_quick(trials: int, seconds: float) -> bool:
    """Tell whether trials that took so long are worth the short cuts."""
    return seconds < _QUICK_SECONDS * trials


_tasks: OrderedDict[str, Task] = OrderedDict()
_tasks_lock = threading.Lock()


def prepared(config: CellConfig) -> Task:
    """Return the task of a cell config. The last few are kept, so that work that trials share is done once a cell."""
    with _tasks_lock:
        task = _tasks.pop(config.key, None) or config.prepare()
        _tasks[config.key] = task
        if len(_tasks) > 8:
            _tasks.popitem(last=False)
    return task


class Simulation:
    """A simulation is one work unit as it runs, with its results so far."""

    def __init__(self, unit: WorkUnit, watcher: Watcher | None, *, within_short_cuts: bool = False) -> None:
        self.within_short_cuts = within_short_cuts  # Whether its batch has taken them already.
        self.unit, self.task = unit, prepared(unit.config)
        self.seeds_data = not unit.config.spec.trusted
        random = [unit.config.bound(metric) for metric in unit.metrics if not metric.exact]
        own, shared = ([metric for metric in random if metric.shared == shared] for shared in (False, True))
        self.has_shared = bool(shared)
        self.invoker = Invoker(watcher)
        self.step_calls: dict[str, tuple[int, Call]] = {}
        whole = self.has_shared or any(part.component.batched for spec in unit.methods for part in spec.walk())
        self.steps = StepResults(self._run_step, self._block_with, self.invoker.add, whole_blocks=whole)
        self.methods = [
            MethodRun(unit, position, Scorer(self.task, spec, own, self.steps), self.invoker)
            for position, spec in enumerate(unit.methods)
        ]
        self.shared = MethodRun(unit, DATA, Scorer(self.task, None, shared, self.steps), self.invoker)
        self.together = self.task.trials_together if unit.trusted else 1
        self.block: Block | None = None
        self.drawn_until = 0  # The end of the span being stacked, whose draws may have failed or warned already.
        self.regrouped = False  # Whether a block has failed, so that its trials were run one by one.
        self.digest: list[float] | FailureReason | None = None

    def run(self, deadline: float) -> WorkResult:
        began, start = time.perf_counter(), self.unit.start
        with ExitStack() as stack:
            if not self.unit.trusted:  # These touch the whole process, in which users' code runs alone.
                if not self.within_short_cuts:
                    stack.enter_context(borrowed_global_state())
                stack.enter_context(self.invoker.listening())
            stop = self._run_stages(deadline)
            if self.invoker.watcher:
                self.invoker.watcher.end()
            for method in self.methods:
                method.finish()
            seconds = time.perf_counter() - began
            if self.unit.wants_digest and self.digest is None:
                self._draw(0, range(0))
        results = [method.result for method in self.methods]
        for result in [*results, self.shared.result]:
            result.shorten(stop - start)
        work_result = WorkResult(start, stop, results, self.shared.result, self.digest, seconds)
        vars(self).clear()  # Its steps refer back to it, so its last block would wait for the garbage collector.
        return work_result

    def _run_stages(self, deadline: float) -> int:
        """Run trials in stages of growing length, and return the number of the first trial that was not run.

        After a stage of quick trials, the next does not seed the global generators that no function has used, nor
        look at the working directory around each call. If its end shows that either was needed, MustRepeat is raised
        and the work unit begins again. So a work unit with a function that has `verify=False` never takes these short
        cuts, and a watcher may forbid them.
        """
        may_repeat = not self.within_short_cuts and self.invoker.allows_short_cuts and self.unit.may_repeat
        progress, clock = self._progress(), time.perf_counter
        stop, length, quick = self.unit.start, _FIRST_STAGE, False
        while True:
            began, start = clock(), stop
            with ExitStack() as stack:
                if may_repeat and quick and self.unit.stop > start + _FIRST_STAGE:
                    stack.enter_context(unseeded())
                    stack.enter_context(staying_home())
                for stop in progress:
                    if clock() > deadline:
                        return stop
                    if stop >= start + length:
                        break
                else:
                    return stop
            quick = are_quick(stop - start, clock() - began)
            length *= 8

    def _progress(self) -> Iterator[int]:
        """Run the trials in order. Whenever all methods have finished those before some trial, yield its number."""
        batched = [self.shared] if self.has_shared else []
        single: list[MethodRun] = []
        for spec, method in zip(self.unit.methods, self.methods, strict=True):
            (batched if self.task.takes_blocks(spec) else single).append(method)
        every = [*batched, *single]
        if self.task.trial_by_trial and self.together == 1:
            batched, single = [], every
        for block, trials in self._spans() if self._may_draw_spans() else self._blocks():
            if block and block.size == 1:
                for method in every:
                    method.attempt(block, trials)
            elif block:
                for method in batched:
                    self.regrouped |= not method.attempt(block, trials)
                if single:
                    for trial in trials:
                        alone = block.take(trial)
                        for method in single:
                            method.attempt(alone, range(trial, trial + 1))
                        if not batched:
                            yield trial + 1
            if trials.stop >= self.drawn_until:
                yield trials.stop

    def _blocks(self) -> Iterator[tuple[Block | None, range]]:
        for number, trials in self.unit.trials.by_block(self.task.block_size):
            block = self._draw(number, trials)
            if block and self.together > 1:
                for first in range(0, len(trials), self.together):
                    part = trials[first : first + self.together]
                    yield block.part(part), part
            else:
                yield block, trials

    def _may_draw_spans(self) -> bool:
        """Tell whether trials may be run in spans, which needs that no result depends on which trials run together.

        That rules out a batched function that is not compiled, since its random numbers go by the block. A plain
        generator's trials are stacked, which is a short cut for compiled methods and metrics alone.
        """
        drawing, *others = self.unit.specs
        components = [part.component for spec in others for part in spec.walk()]
        if self.task.draws_spans:
            return all(part.compiled or not part.batched for part in components)
        is_plain = isinstance(self.task, Custom) and not any(part.component.batched for part in drawing.walk())
        are_compiled = bool(components) and all(part.compiled and part.kind != "step" for part in components)
        return is_plain and are_compiled and self.invoker.allows_short_cuts

    def _spans(self) -> Iterator[tuple[Block | None, range]]:
        """Yield spans, which are consecutive trials that are drawn or stacked as one block, with their blocks.

        They double in length while they are quick, and shrink when some of their trials fail.
        """
        size, spec = 1, self.unit.config.spec
        for left in self.unit.trials:
            while trials := left[:size]:
                began, self.regrouped = time.perf_counter(), False
                if len(trials) == 1:
                    yield self._draw(trials.start, trials), trials
                elif not self.task.draws_spans:
                    self.drawn_until = trials.stop
                    singles = TrialSet.span(trials.start, trials.stop).by_block(1)
                    yield from stacks((self._draw(number, trial), trial) for number, trial in singles)
                else:
                    block = self.invoker.invoke((DATA, trials.start, len(trials)), spec, self.task.draw_span, trials)
                    if isinstance(block, FailureReason):
                        size = len(trials) // 2
                        continue
                    self.block = block
                    yield block, trials
                left = left[size:]
                if self.regrouped:
                    size = max(size // 4, 1)
                elif time.perf_counter() - began < _SPAN_SECONDS:
                    size = min(2 * size, _LONGEST_SPAN)

    def _draw(self, number: int, trials: range) -> Block | None:
        """Return the block. If it cannot be drawn, its trials fail for every method and for the shared metrics."""
        size = self.task.block_size
        if self.block and self.block.first == number * size:
            return self.block
        block = self.invoker.invoke(
            (DATA, number * size, size), self.unit.config.spec, draw_block, self.task, number, self.seeds_data
        )
        if self.invoker.texts and (texts := self.invoker.take()) and trials.start == number * size < trials.stop:
            for text, method in product(texts, self.methods):
                method.result.warn(f"in drawing the data: {text}")
        if number == 0 and self.unit.wants_digest:
            self.digest = block if isinstance(block, FailureReason) else digest(block.data())
        if isinstance(block, FailureReason):
            for method in self.methods:
                method.result.fail(block, list(trials))
            if self.has_shared:
                self.shared.result.fail(block, list(trials))
            return None
        self.block = block
        return block

    def _block_with(self, trial: int) -> Block:
        assert self.block
        return self.block

    def _run_step(self, step: Spec, block: Block) -> tuple[Any, list[str]]:
        """Call a step as an invocation of its own, within the one that needs it."""
        if step.key not in self.step_calls:
            position = [each.key for each in self.unit.steps].index(step.key)
            self.step_calls[step.key] = position, Call(self.task, step, "step", self.steps)
        position, call = self.step_calls[step.key]
        invocation = (DATA, block.first, block.size, "", position)
        return self.invoker.interrupt(invocation, step, lambda: checked_result(step, call(block), block))
