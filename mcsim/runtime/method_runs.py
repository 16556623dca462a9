"""This module runs one method on the blocks of a work unit, and keeps its values, failures and warnings."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from mcsim.core.arrays import Ints
from mcsim.core.failures import FailureReason
from mcsim.core.outputs import names_problem
from mcsim.runtime.invocations import DATA, Invoker
from mcsim.runtime.plain_results import PlainResults
from mcsim.runtime.results import MethodResult, rows_at
from mcsim.runtime.scoring import MetricFunction, Scorer
from mcsim.runtime.work_units import WorkUnit
from mcsim.tasks.base import RESULT, SECONDS, Block, Values
from mcsim.tasks.custom import Custom


class MethodRun:
    """A method run calls one method of a work unit, and collects the outcomes in its `result`.

    `position` is the method's place among the work unit's. If it is DATA there is no method, and the run computes the
    shared metrics: those that depend on the data alone.
    """

    def __init__(self, unit: WorkUnit, position: int, scorer: Scorer, invoker: Invoker) -> None:
        self._unit = unit
        self._position = position
        self._scorer = scorer
        self._invoker = invoker
        self._names = set[str]()  # Those that the method has returned, and that are fit for metrics.
        self._may_wait = isinstance(scorer.task, Custom) and scorer.may_wait
        self._waiting = None
        if self._may_wait and invoker.allows_short_cuts:
            score = partial(self._outputs, batched=True) if scorer.functions else None
            self._waiting = PlainResults(cast(Custom, scorer.task), score)
        self._raised: list[int] = []  # The trials of the latest block in which a compiled method raised.
        if scorer.spec:
            scorer.call.raised = self._raised
        self.result = MethodResult(unit.start, unit.stop - unit.start)

    def attempt(self, block: Block, trials: range) -> bool:
        """Score a whole block and keep its `trials`. If that raises, run them one by one, and then return False."""
        invoker, scorer = self._invoker, self._scorer
        outcome = invoker.invoke((self._position, block.first, block.size), scorer.spec, self._score, block)
        if isinstance(outcome, FailureReason):
            if block.size > 1:
                invoker.take()
                self._attempt_singly(block, trials)
                return False
            self.result.fail(outcome, list(trials))
            self._count_warnings()
            return True
        values, waits = outcome
        kept: Sequence[int] = trials
        if raised := self._raised and set(self._raised).intersection(trials):
            kept = [trial for trial in trials if trial not in raised]
        if not waits and (failed := self._keep(block, kept, values)):
            kept = [trial for trial in kept if trial not in failed]
        if invoker.texts:
            self._count_warnings()
        if scorer.stores_seconds and self._may_wait and kept:
            self.result.record_number(SECONDS.name, block.first, scorer.call.seconds)
        for metric in scorer.functions:
            self._apply(metric, block, values, kept)
        if raised:
            self._attempt_singly(block, sorted(raised))
        return True

    def _attempt_singly(self, block: Block, trials: Sequence[int]) -> None:
        for trial in trials:
            self.attempt(block.take(trial), range(trial, trial + 1))

    def finish(self) -> None:
        """Score the results that were put aside in `PlainResults`. Until then `result` lacks their values."""
        for trials, block, returned in self._waiting.batches() if self._waiting else ():
            invocation = (DATA, trials[0], 1)  # The method's timeout does not apply.
            values = self._invoker.invoke(invocation, self._scorer.spec, self._outputs, block, returned, True)
            if isinstance(values, FailureReason):
                self.result.fail(values, trials)
            else:
                self.result.record(self._wanted(values), trials)
                self._fail_unusable(values, slice(None), trials)
            self._count_warnings(len(trials))

    def _count_warnings(self, times: int = 1) -> None:
        for text in self._invoker.take():
            self.result.warn(text, times)

    def _score(self, block: Any) -> tuple[Values, bool]:
        """Return the method's values in a block, and whether all but RESULT wait to be scored with other trials'."""
        if not self._may_wait:
            return self._named(self._scorer.score(block)), False
        returned = self._scorer.call(block)
        if self._waiting and self._waiting.take(block, returned):
            return {RESULT: (returned,)}, True
        self._invoker.restore_filters()  # A result that waits is not scored under the method's warning filters either.
        return self._outputs(block, returned, False), False

    def _outputs(self, block: Any, returned: Any, batched: bool) -> Values:
        task = self._scorer.task
        assert isinstance(task, Custom)
        return self._named(task.outputs(block, returned, self._scorer.asked, batched=batched))

    def _named(self, values: Values) -> Values:
        """Return values under the names that the store gives them, and refuse a name that it cannot take."""
        for factor in self._unit.factors:
            if factor in values and self._scorer.task.is_estimand(factor, values):  # The factor has that name.
                values = {f"{name}_estimate" if name == factor else name: value for name, value in values.items()}
        if self._unit.open_metrics and not values.keys() <= self._names:
            new = [name for name in values if name not in self._names]
            if problem := names_problem(new, [*self._unit.factors, *self._names]):
                raise ValueError(problem)
            self._names.update(new)
        return values

    def _wanted(self, values: Values) -> Values:
        if self._unit.open_metrics:
            return values
        return {name: value for name, value in values.items() if name in self._scorer.stored}

    def _keep(self, block: Block, trials: Sequence[int], values: Values) -> set[int]:
        """Record those trials of a block's values, and return the ones that fail."""
        rows = rows_at(trials, block.first)
        self.result.record(self._wanted(values), trials, rows)
        return set() if self._position == DATA else self._fail_unusable(values, rows, trials)

    def _fail_unusable(self, values: Values, rows: slice | Ints, trials: Sequence[int]) -> set[int]:
        """Fail and return those of the `trials`, which have these `rows` of the values, that the task cannot use."""
        failed = set[int]()
        for reason, unusable in self._scorer.task.unusable(values).items():
            failing = {trials[row] for row in np.flatnonzero(unusable[rows]).tolist()} - failed
            self.result.fail(FailureReason(reason), sorted(failing))
            failed |= failing
        return failed

    def _apply(self, metric: MetricFunction, block: Block, values: Values, trials: Sequence[int]) -> None:
        """Compute a user's metric in those trials. Where it raises, it alone is missing."""
        invoker, position, name = self._invoker, self._position, metric.name
        if metric.batched and block.size > 1 and trials:
            invocation = (position, block.first, block.size, name)
            whole: Any = invoker.invoke(invocation, metric.spec, metric, block, block, values)
            self._count_warnings()
            if not isinstance(whole, FailureReason):
                self.result.record({name: whole}, trials, rows_at(trials, block.first))
                return
        for trial in trials:
            value = invoker.invoke((position, trial, 1, name), metric.spec, metric, block.take(trial), block, values)
            if isinstance(value, float):
                self.result.record_number(name, trial, value)
            elif isinstance(value, FailureReason):
                self.result.fail(replace(value, metric=name), [trial])
            else:
                self.result.record({name: value}, range(trial, trial + 1))
            if invoker.texts:
                self._count_warnings()
