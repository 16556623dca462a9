"""What the store remembers of each cell and method beside its values, as JSON in `records` and `shared_records`."""

import json
from dataclasses import dataclass, field
from typing import Any, Self

from mcsim.store.ranges import Ranges
from mcsim.tasks.outcomes import Cause


@dataclass(frozen=True)
class Failure:
    """The trials that failed in one way. `cause` is that of the first."""

    cause: Cause
    trials: Ranges


@dataclass
class Record:
    """`settings` and `method` define the results. The record of a cell's shared metrics has no method."""

    settings: dict[str, Any]
    method: dict[str, Any] | None = None
    data: str = ""
    """Equal for the cells that see the same data, whose trials are therefore paired."""
    requested: int = 0
    metrics: dict[str, int] = field(default_factory=dict)
    """How many trials of each metric are asked for."""
    metric_definitions: dict[str, Any] = field(default_factory=dict)
    """Of those that a user's function computes."""
    open_metrics: bool = False
    """Whether `metrics` has all that the method returns."""
    models: int = 0
    constants: list[str] = field(default_factory=list)
    """The variables without trials in which it has a value."""
    digest: list[float] | None = None
    failures: dict[str, Failure] = field(default_factory=dict)
    warnings: dict[str, int] = field(default_factory=dict)

    def forget_failures(self, trials: Ranges) -> None:
        left = {kind: Failure(failure.cause, failure.trials - trials) for kind, failure in self.failures.items()}
        self.failures = {kind: failure for kind, failure in left.items() if failure.trials}

    def add_failure(self, cause: Cause, trials: Ranges) -> None:
        if known := self.failures.get(cause.kind):
            cause, trials = known.cause if known.trials.start < trials.start else cause, known.trials | trials
        self.failures[cause.kind] = Failure(cause, trials)

    def dumps(self) -> str:
        ordered = sorted(self.failures.values(), key=lambda failure: failure.trials.start)
        failures = [{**vars(failure.cause), "trials": failure.trials.bounds} for failure in ordered]
        return json.dumps(
            {key: value for key, value in {**vars(self), "failures": failures}.items() if value}, sort_keys=True
        )

    @classmethod
    def loads(cls, text: str) -> Self:
        fields = json.loads(text)
        failures = fields.pop("failures", [])
        record = cls(**fields)
        for failure in failures:
            trials = Ranges(tuple(failure.pop("trials")))
            record.add_failure(Cause(**failure), trials)
        return record
