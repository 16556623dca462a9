"""A step is a user's function whose result methods, metrics and later steps share. It runs once a trial."""

from collections.abc import Callable
from functools import partial
from typing import Any

from mcsim.components import Spec
from mcsim.core.failures import FailureReason
from mcsim.core.returned import require_rows, rows_of, stacked
from mcsim.tasks.base import Block

Run = Callable[[Spec, Block], tuple[Any, list[str]]]
"""This calls a step on a block, and returns its result or its FailureReason, and the warnings that it gave."""


class StepFailed(Exception):
    """This exception ends a call whose step has failed, for the step's `reason`."""

    def __init__(self, reason: FailureReason) -> None:
        super().__init__(reason.error)
        self.reason = reason


class StepResults:
    """These are the results of steps, which are kept in the memos of the blocks that they were computed on.

    `draw` gives the whole block that holds a trial, and `warn` hears a step's warnings each time that it is used. With
    `whole_blocks` the results for single trials are kept as long as their block, and otherwise until the next trial.
    """

    def __init__(
        self, run: Run, draw: Callable[[int], Block], warn: Callable[[str], None], *, whole_blocks: bool = True
    ) -> None:
        self._run = run
        self._draw = draw
        self._warn = warn
        self._whole_blocks = whole_blocks
        self._block: Block | None = None
        self._trials: dict[int, Block] = {}

    def value(self, label: str, step: Spec, block: Block, *, batched: bool) -> Any:
        """Return a step's result for a function that sees the `block` as a batch, or else its one trial."""
        whole = self._whole(block.first)
        if not (batched or step.component.batched):
            return self._in_trial(label, step, whole, block.first)
        rows = range(block.first - whole.first, block.first - whole.first + block.size)
        if step.component.batched:
            result, warnings = self._result(step, whole)
            if not isinstance(result, FailureReason):  # Or else its trials are tried one by one.
                self._pass_on(label, warnings if rows.start == 0 else [])
                return rows_of(result, slice(rows.start, rows.stop) if batched else rows.start)
        results = [self._in_trial(label, step, whole, whole.first + row) for row in rows]
        return stacked(results) if batched else results[0]

    def _in_trial(self, label: str, step: Spec, whole: Block, trial: int) -> Any:
        result, warnings = self._result(step, whole if whole.size == 1 else self._taken(whole, trial))
        if warnings:
            self._pass_on(label, warnings)
        if isinstance(result, FailureReason):
            raise StepFailed(result.in_step(label))
        return rows_of(result, 0) if step.component.batched else result

    def _taken(self, whole: Block, trial: int) -> Block:
        if trial not in self._trials:
            if not self._whole_blocks:
                self._trials.clear()
            self._trials[trial] = whole.take(trial)
        return self._trials[trial]

    def _result(self, step: Spec, block: Block) -> tuple[Any, list[str]]:
        return block.memo.shared(step.key, partial(self._run, step, block))

    def _pass_on(self, label: str, warnings: list[str]) -> None:
        for text in warnings:
            self._warn(text if text.startswith("in step ") else f"in step {label}: {text}")

    def _whole(self, trial: int) -> Block:
        if self._block is None or not 0 <= trial - self._block.first < self._block.size:
            self._block = self._draw(trial)
            self._trials.clear()
        return self._block


def checked_result(step: Spec, result: Any, block: Block) -> Any:
    """Return a step's result, unless the step is batched and the result lacks a row for each trial."""
    if step.component.batched:
        require_rows(result, block.size)
    return result
