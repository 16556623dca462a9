"""The results of running trials are values, and failures with their tracebacks."""

import re
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from mcsim.components import Component
from mcsim.core.arrays import Ints
from mcsim.core.errors import Failed
from mcsim.core.failures import Failure, FailureReason
from mcsim.core.labelled import Labelled, labelled
from mcsim.core.storable import Unstorable
from mcsim.core.tracebacks import PACKAGE, described, raised_at, shown_path, without_places
from mcsim.core.trial_sets import TrialSet
from mcsim.runtime.gathering import Gatherer
from mcsim.tasks.base import Values
from mcsim.usercode.inputs import Inputs

_FILE = re.compile(r'(?<=  File ").*?(?=", line )')
_MOST_WARNINGS = 20  # Kinds in one result.


def cause_of(error: BaseException, component: Component | None = None) -> FailureReason:
    """Return the failure reason that describes an exception.

    If the exception passed through no line of the user's code, as with a wrong shape, it points at their `component`.
    """
    report = traceback.TracebackException.from_exception(error)
    frames = [frame for frame in report.stack if not frame.filename.startswith(PACKAGE)]
    report.stack = traceback.StackSummary.from_list(frames or report.stack[-1:])
    message, bug, where = described(error)[:1000], not isinstance(error, Failed), raised_at(error)
    if not where and component and (where := component.where):
        report.stack = traceback.StackSummary.from_list([(where.file, where.line or 0, component.name, None)])
    if bug and where:
        message += f" ({Path(where.file).name}:{where.line})"
    return FailureReason(message, without_places(_FILE.sub(_shorten, "".join(report.format())))[-20_000:], bug)


def _shorten(match: re.Match[str]) -> str:
    return shown_path(match[0])


def rows_at(trials: Sequence[int], first: int) -> slice | Ints:
    """Return the index of some trials in an array whose rows begin with the trial `first`."""
    if isinstance(trials, range):
        return slice(trials.start - first, trials.stop - first)
    return np.array(trials, dtype=np.int64) - first


@dataclass
class MethodResult:
    """A method result has one method's values, or the shared metrics', in `count` trials from `start`.

    They are NaN where it failed. Labelled values join the others when the result is cut to size, by `shorten`.
    """

    start: int
    count: int
    values: dict[str, Any] = field(default_factory=dict)
    failures: dict[str, tuple[FailureReason, list[int]]] = field(default_factory=dict)
    """For each kind of failure, its first cause and its trials."""
    warnings: dict[str, int] = field(default_factory=dict)
    problem: str = ""
    """This says why the trials' values cannot be stored together, though each could be alone."""
    _gatherers: dict[str, Gatherer] = field(default_factory=dict)

    def record(self, values: Values, trials: Sequence[int], rows: slice | Ints = slice(None)) -> None:
        """Keep those `rows` of the values, as these trials."""
        if not trials:
            return
        place = rows_at(trials, self.start)
        for name, value in values.items():
            if isinstance(value, Labelled):
                if value.values.size:
                    if name not in self._gatherers:
                        self._gatherers[name] = Gatherer(name)
                    self._gatherers[name].add(trials, value, rows)
                    continue
                value = np.full(len(value), np.nan)  # Every label is missing.
            if name not in self.values:
                self.values[name] = np.full((self.count, *np.shape(value)[1:]), np.nan)
            self.values[name][place] = value[rows]

    def record_number(self, name: str, trial: int, number: float) -> None:
        """Keep one trial's number, in a tenth of the time that `record` takes."""
        if name not in self.values:
            self.values[name] = np.full(self.count, np.nan)
        self.values[name][trial - self.start] = number

    def fail(self, cause: FailureReason, trials: list[int]) -> None:
        if trials:
            self.failures.setdefault(cause.kind, (cause, []))[1].extend(trials)
            if cause.metric:
                return
            rows = trials[0] - self.start if len(trials) == 1 else np.subtract(trials, self.start)
            for values in self.values.values():
                values[rows] = np.nan

    def warn(self, text: str, count: int = 1) -> None:
        """Count a warning. Those that differ only in the numbers that they mention are one."""
        text = re.sub(r"(?<!\w)-?\d+(\.\d+)?(e[+-]?\d+)?", "#", without_places(text)[:300])
        if text not in self.warnings and len(self.warnings) >= _MOST_WARNINGS:
            text = "other warnings"
        self.warnings[text] = self.warnings.get(text, 0) + count

    def failure_sets(self) -> list[Failure]:
        """Return each kind of failure with its set of trials."""
        return [
            Failure(cause, TrialSet.of(range(trial, trial + 1) for trial in sorted(trials)))
            for cause, trials in self.failures.values()
        ]

    @property
    def failed(self) -> bool:
        """Tell whether any trial failed as a whole."""
        return any(not cause.metric for cause, _ in self.failures.values())

    def shorten(self, count: int) -> None:
        """Drop the room for trials that were never begun, and join the labelled values."""
        self.count, self.values = count, {name: values[:count] for name, values in self.values.items()}
        failed = [
            trial - self.start for cause, trials in self.failures.values() if not cause.metric for trial in trials
        ]
        for name, gatherer in self._gatherers.items():
            try:
                self.values[name] = gatherer.joined(self.start, count, self.values.get(name))
                self.values[name].values[failed] = np.nan
            except Unstorable as error:
                self.problem = str(error)
        self._gatherers = {}

    @property
    def width(self) -> int:
        """Return how many values one trial has."""
        return sum(labelled(values).values[:1].size for values in self.values.values())


@dataclass
class WorkResult:
    """A work result has the trials from `start` to `stop` of a work unit, for each method and the shared metrics.

    `digest` is a few numbers that stand for the cell's first data, if the work unit asked for them, or why
    those could not be drawn. `inputs` are what users' code has read in its process so far.
    """

    start: int
    stop: int
    results: list[MethodResult]
    shared: MethodResult
    digest: list[float] | FailureReason | None
    seconds: float
    inputs: Inputs | None = None
