"""Scoring computes a block for one method: the task's metrics, the method's time, and users' metrics."""

from collections.abc import Sequence

import numpy as np

from mcsim.components import Spec
from mcsim.core.arrays import Floats
from mcsim.core.labelled import Labelled
from mcsim.core.returned import require_rows, stacked
from mcsim.core.storable import Unstorable, as_output
from mcsim.runtime.calling import Call
from mcsim.runtime.steps import StepResults
from mcsim.tasks.base import RESULT, SECONDS, Block, Metric, Task, Values


class MetricFunction:
    """A metric function is a user's metric, made ready for one cell."""

    def __init__(self, task: Task, name: str, spec: Spec, steps: StepResults | None = None) -> None:
        self.name, self.spec, self.batched = name, spec, spec.component.batched
        self._call = Call(task, spec, "metric", steps)
        self._takes_result = "result" in spec.component.needs

    def __call__(self, part: Block, block: Block, values: Values) -> float | Floats | Labelled:
        """Return the metric's values (trials,) in a `block` or in one trial of it, given the method's `values`.

        A metric that is not batched may give its one value as a float.
        """
        result, first, trials = None, part.first - block.first, part.size if self.batched else None
        if self._takes_result:
            result = stacked(values[RESULT][first : first + trials]) if trials else values[RESULT][first]
        value = self._call(part, result)
        if trials:
            require_rows(value, trials)
        elif isinstance(value, float):
            return value
        if value is None:
            raise ValueError(f"the metric {self.name} must be a number, not None")
        try:
            return as_output(self.name, value, trials)
        except Unstorable as error:
            raise ValueError(f"the metric {error}") from None


class Scorer:
    """A scorer computes one method's metrics in a block, or without a method the shared ones."""

    def __init__(
        self, task: Task, spec: Spec | None, metrics: Sequence[Metric], steps: StepResults | None = None
    ) -> None:
        self.task, self.spec = task, spec
        self.functions = [MetricFunction(task, metric.name, metric.spec, steps) for metric in metrics if metric.spec]
        self.stored = [metric.name for metric in metrics if not metric.spec]
        self.stores_seconds = SECONDS in metrics
        self.asked = [name for name in self.stored if not (self.stores_seconds and name == SECONDS.name)]
        if spec:
            if self.functions:
                self.asked.append(RESULT)
            self.call = Call(task, spec, "method", steps)

    @property
    def may_wait(self) -> bool:
        """Tell whether it has a method of single trials, whose results may wait to be scored together."""
        return bool(self.spec) and not self.call.spec.component.batched

    def score(self, block: Block) -> Values:
        """Return the values of all metrics but the users' own."""
        if self.spec is None:
            return self.task.measure(block, self.asked) if self.asked else {}
        if self.stores_seconds and self.spec.component.compiled and not self.call.seconds:
            self.call(block)  # The first call compiles it, which is no part of its time.
        values = self.task.evaluate(block, self.call, self.asked)
        return (
            values | {SECONDS.name: np.full(block.size, self.call.seconds / block.size)}
            if self.stores_seconds
            else values
        )
