"""This module describes the results of one cell and method: their key, their record, and which trials are stored."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from mcsim.core.arrays import Level
from mcsim.core.failures import Failure, FailureReason
from mcsim.core.outputs import MODEL
from mcsim.core.trial_sets import NO_TRIALS, TrialSet
from mcsim.store.labels import Sighting

_ENCODER = json.JSONEncoder(sort_keys=True, check_circular=False)


@dataclass
class Record:
    """A record is what the store remembers of a cell and method beside the values, as JSON.

    `settings` and `method` define the results. The record of a cell's shared metrics has no method.
    """

    settings: dict[str, Any]
    method: dict[str, Any] | None = None
    data: str = ""
    """This key is equal for the cells that see the same data, whose trials are therefore paired."""
    requested: int = 0
    part: list[int] = field(default_factory=list)
    """In a shard, only the trials from this start to this stop are owed."""
    metrics: dict[str, int] = field(default_factory=dict)
    """This many trials of each metric are asked for."""
    metric_definitions: dict[str, Any] = field(default_factory=dict)
    """These define the metrics that a user's function computes."""
    open_metrics: bool = False
    """This is true if `metrics` has all that the method returns."""
    models: int = 0
    inner_sizes: dict[str, int] = field(default_factory=dict)
    """The results fill this many positions of each inner dimension but `model`, and all of one that is left out."""
    labels: dict[str, list[Sighting]] = field(default_factory=dict)
    """The results have these labels along each dimension that has labels."""
    constants: list[str] = field(default_factory=list)
    """These variables without trials have a value for the cell and method."""
    digest: list[float] | None = None
    failures: dict[str, Failure] = field(default_factory=dict)
    warnings: dict[str, int] = field(default_factory=dict)
    unrepeatable: list[str] = field(default_factory=list)
    """These functions, such as "method boot", have randomness of their own, which the seed does not fix."""
    unchecked: list[str] = field(default_factory=list)
    """These functions asked not to be checked for independent trials."""
    varying: list[str] = field(default_factory=list)
    """The `unrepeatable` functions change the values of these metrics."""
    sources: dict[str, str] = field(default_factory=dict)
    """Each of the user's functions has here a hash of the plugins' text when it last had its version."""
    block_size: int = 0
    """A user's batched generator draws this many trials at once. The cell keeps the number."""

    @property
    def returned(self) -> list[str]:
        """Return the metrics that no function of a user's computes from the method's result."""
        return [name for name in self.metrics if name not in self.metric_definitions]

    @property
    def code(self) -> dict[str, int | str]:
        """Return the version of each component that the results rest on, by its title."""
        definitions = [self.settings, self.method or {}, *self.metric_definitions.values()]
        return {title: version for part in definitions for title, version in part.get("(code)", {}).items()}

    def filled(self, inner_dims: Iterable[str]) -> tuple[slice, ...]:
        """Return the part of these inner dimensions that a whole value fills. The rest is padding."""
        sizes = {MODEL: max(self.models, 1), **self.inner_sizes}
        return tuple(slice(sizes.get(dim)) for dim in inner_dims)

    def forget_failures(self, trials: Mapping[str, TrialSet]) -> None:
        """Forget the failures in some trials of each metric, and under the empty name those of whole trials."""
        left = {k: Failure(f.cause, f.trials - trials.get(f.cause.metric, NO_TRIALS)) for k, f in self.failures.items()}
        self.failures = {kind: failure for kind, failure in left.items() if failure.trials}

    def add_failure(self, cause: FailureReason, trials: TrialSet) -> None:
        if not trials:
            return
        if known := self.failures.get(cause.kind):
            if known.trials.start < trials.start:
                cause = known.cause
            trials |= known.trials
        self.failures[cause.kind] = Failure(cause, trials)

    def dumps(self) -> str:
        fields = {key: value for key, value in vars(self).items() if value}
        if self.failures:
            ordered = sorted(self.failures.values(), key=lambda failure: failure.trials.start)
            fields["failures"] = [{**vars(failure.cause), "trials": failure.trials.bounds} for failure in ordered]
        return _ENCODER.encode(fields)

    @classmethod
    def loads(cls, text: str) -> Self:
        fields = json.loads(text)
        failures = fields.pop("failures", [])
        record = cls(**fields)
        record.labels = {dim: [Sighting(*one) for one in seen] for dim, seen in record.labels.items()}
        for failure in failures:
            trials = TrialSet(tuple(failure.pop("trials")))
            record.add_failure(FailureReason(**failure), trials)
        return record


class ResultKey(NamedTuple):
    """A result key names one cell and method.

    It has the cell's levels, in the store's order of factors, and the method's label, or None for the shared metrics.
    """

    levels: tuple[Level, ...]
    estimator: str | None


@dataclass
class StoredTrials:
    """This class tells which trials of a result key the store really holds, as opposed to which it was asked for.

    It has the trials with each status, and for each metric those whose value is there.
    Shared metrics have no status: for them `done` is None.
    """

    done: TrialSet | None = NO_TRIALS
    failed: TrialSet = NO_TRIALS
    excluded: TrialSet = NO_TRIALS
    written: dict[str, TrialSet] = field(default_factory=dict)

    @classmethod
    def empty(cls, key: ResultKey) -> "StoredTrials":
        return cls(None if key.estimator is None else NO_TRIALS)

    @property
    def extent(self) -> int:
        """Return one past the last trial that has a result."""
        parts = self.written.values() if self.done is None else [self.done, self.failed]
        return max((part.stop for part in parts), default=0)

    def missing(self, trials: int, metrics: Iterable[str]) -> TrialSet:
        """Return those of the first `trials` that have neither failed nor are done with all these metrics."""
        wanted = TrialSet.span(0, trials) - self.failed
        missing = NO_TRIALS if self.done is None else wanted - self.done
        for metric in metrics:
            missing |= wanted - self.written.get(metric, NO_TRIALS)
        return missing

    def owed(self, record: Record) -> TrialSet:
        """Return the trials that the record asks for and that are not there."""
        owed = self.missing(record.requested, [])
        for metric, trials in record.metrics.items():
            owed |= self.missing(trials, [metric])
        return owed & TrialSet.span(*record.part) if record.part else owed
