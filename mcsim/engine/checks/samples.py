"""This module chooses the trials that an examination computes again."""

import math
from collections.abc import Callable, Collection, Iterator
from functools import cache
from itertools import islice
from typing import NamedTuple, Protocol

import numpy as np

from mcsim.core.arrays import Floats
from mcsim.core.labelled import Labelled
from mcsim.core.trial_sets import TrialSet
from mcsim.engine import format_1
from mcsim.engine.allocation import random_metrics, users_components, work_unit
from mcsim.engine.changes import key_of
from mcsim.engine.checks.findings import CellSample, Member
from mcsim.engine.checks.readings import Reading
from mcsim.engine.workers.child import Request
from mcsim.engine.workers.tasks import request_for
from mcsim.runtime.invocations import DATA
from mcsim.scenario import Cell, Study
from mcsim.store import Failure, ResultKey, StoredStudy
from mcsim.store.layout import inner_dimensions
from mcsim.tasks.base import SECONDS
from mcsim.tasks.custom import not_finite

_MOST_CELLS = 40
_MOST_TRIALS, _MOST_VALUES = 1000, 20_000  # Of one method in one sample.


class Computed(Protocol):
    """These are a study's results so far. Without a label, the shared metrics are meant."""

    def trials(self, cell: Cell, label: str | None) -> TrialSet:
        """Return the trials that have been run."""

    def failures(self, cell: Cell, label: str | None) -> Collection[Failure]:
        """Return the failures among them."""

    def values(self, cell: Cell, label: str | None, trials: range) -> dict[str, Floats | Labelled]:
        """Return those trials' values of each metric that can be compared."""

    def width(self, cell: Cell, label: str | None) -> int:
        """Return about how many values one trial has."""


class InStore:
    """These are the results that a study has in its store, but for the `ignored` keys' metrics. None stands for all."""

    def __init__(
        self, study: Study, stored: StoredStudy, ignored: Collection[tuple[ResultKey, str | None]] = ()
    ) -> None:
        self._study, self._stored, self._ignored = study, stored, ignored

    def _metrics(self, key: ResultKey) -> list[str]:
        record, written = self._stored.records.get(key), self._stored.trials_of(key).written
        if record is None or not written or (key, None) in self._ignored:
            return []
        names = [metric.name for metric in random_metrics(self._study, key)]
        if self._study.open_metrics:
            names += record.returned
        names = [name for name in dict.fromkeys(names) if name not in record.varying and written.get(name)]
        return [name for name in names if (key, name) not in self._ignored]

    def trials(self, cell: Cell, label: str | None) -> TrialSet:
        key = key_of(self._stored, cell, label)
        if not (metrics := self._metrics(key)):
            return TrialSet()
        trials_held = self._stored.trials_of(key)
        start = format_1.first_suspect(self._stored, key)
        return TrialSet.span(start, trials_held.extent) - trials_held.missing(trials_held.extent, metrics)

    def failures(self, cell: Cell, label: str | None) -> Collection[Failure]:
        return self._stored.records[key_of(self._stored, cell, label)].failures.values()

    def values(self, cell: Cell, label: str | None, trials: range) -> dict[str, Floats | Labelled]:
        key, values = key_of(self._stored, cell, label), {}
        failed = {failure.cause.metric for failure in self._stored.records[key].failures.values()}
        for name in self._metrics(key):
            if name not in failed:  # The cause may be gone.
                values[name] = self._stored.read_trials(key, name, trials)
        return values

    def width(self, cell: Cell, label: str | None) -> int:
        stored, key = self._stored, key_of(self._stored, cell, label)
        dims = (inner_dimensions(stored.arrays[name], stored.factors) for name in self._metrics(key))
        return max((math.prod(map(len, stored.filled(key, own))) for own in dims), default=1)


def cell_request(study: Study, cell: Cell, labels: Collection[str]) -> Request:
    """Return the request that holds a cell's cell config with those methods."""
    assert cell.config
    methods = [cell.methods[label] for label in labels]
    return request_for(work_unit(study, cell.config, methods, TrialSet.span(0, 1), plugins=study.plugins))


def samples_of(study: Study, computed: Computed, labels: Collection[str | None] | None = None) -> list[CellSample]:
    """Return samples of the results that rest on users' code, or of those with these `labels`.

    Each label's first trial in its first cell is required, and its last trial in its last cell.
    """
    usable = cache(lambda number, label: _usable(study, computed, study.cells[number], label))
    numbers = range(len(study.cells))
    first: dict[str | None, int] = {}
    last: dict[str | None, int] = {}
    for label in [*study.estimators, None]:  # From both ends, so that most cells of a large grid are never looked at.
        if labels is None or label in labels:
            for found, order in (first, numbers), (last, reversed(numbers)):
                found.update((label, number) for number in islice((n for n in order if usable(n, label)), 1))
    required_cells = {*first.values(), *last.values()}
    samples = []
    for number in _chosen(study, required_cells, lambda number: any(usable(number, label) for label in first)):
        groups: dict[tuple[int, int, TrialSet], dict[str | None, _Usable]] = {}
        for label in first:
            if one := usable(number, label):
                groups.setdefault((one.stride, one.trials.stop, one.fatal), {})[label] = one
        for group in groups.values():
            required = number in {first[label] for label in group}, number in {last[label] for label in group}
            samples.append(_sample(study, study.cells[number], computed, group, required))
    return samples


class _Usable(NamedTuple):
    """This class tells which of a method's trials a check may compute again.

    `trials` are those that ran and did not fail. `fatal` are those that must not be run: they crashed or timed out, or
    have not run yet and so might. They are rounded out to whole runs of `stride` trials, which are computed together.
    """

    trials: TrialSet
    fatal: TrialSet
    stride: int


def _usable(study: Study, computed: Computed, cell: Cell, label: str | None) -> _Usable | None:
    if not cell.config or (label is not None and label not in cell.methods):
        return None
    if not (trials := computed.trials(cell, label)) or not _is_checked(study, cell, label):
        return None
    stride = cell.stride if label is None or cell.methods[label].component.batched else 1
    fatal = (TrialSet.span(0, trials.stop) - trials).whole(stride)
    for failure in computed.failures(cell, label):
        if failure.cause.is_fatal:
            fatal |= failure.trials.whole(stride)
        elif not failure.cause.metric:
            trials -= failure.trials
    return _Usable(trials - fatal, fatal, stride) if trials - fatal else None


def _is_checked(study: Study, cell: Cell, label: str | None) -> bool:
    method = None if label is None else cell.methods[label]
    assert cell.config
    specs = [method] if method else [cell.config.bound(metric).spec for metric in study.metrics if metric.shared]
    if all(spec and not all(part.component.verify for part in spec.walk()) for spec in specs):
        return False
    return any(component.verify for component in users_components(study, ResultKey((), label), cell.config, method))


def _chosen(study: Study, required: set[int], has_results: Callable[[int], bool]) -> list[int]:
    """Choose the required cells, then cells that show a further level of a factor, then others."""
    chosen, count = sorted(required, reverse=True), len(study.cells)
    shuffled = np.random.default_rng(count).permutation(count).tolist()
    shown = {level for number in chosen for level in study.cells[number].levels.items()}
    for only_new_levels in True, False:
        for number in shuffled:
            if len(chosen) >= _MOST_CELLS:
                return chosen
            levels = study.cells[number].levels.items()
            if not (only_new_levels and shown.issuperset(levels)) and number not in chosen and has_results(number):
                chosen.append(number)
                shown.update(levels)
    return chosen


def _sample(
    study: Study,
    cell: Cell,
    computed: Computed,
    group: dict[str | None, _Usable],
    required: tuple[bool, bool],
) -> CellSample:
    assert cell.config
    labels = [label for label in group if label is not None]
    positions = {label: DATA if label is None else labels.index(label) for label in group}
    unchecked = {
        metric.name
        for metric in study.metrics
        if (spec := cell.config.bound(metric).spec) and not all(part.component.verify for part in spec.walk())
    }

    def stored(trials: range) -> Reading:
        values, valid = {}, {}
        for label, position in positions.items():
            valid[position] = np.zeros(len(trials), dtype=bool)
            for run in group[label].trials & TrialSet.span(trials.start, trials.stop):
                valid[position][run.start - trials.start : run.stop - trials.start] = True
            for name, column in computed.values(cell, label, trials).items():
                if name not in (SECONDS.name, *unchecked):
                    values[position, name] = column
        for position, name in values:
            if f"{name}_true_value" in cell.constants:  # It fails its trial only since `truth` has named it.
                valid[position] &= ~not_finite(name).broken_in({name: values[position, name]})
        return Reading(trials, values, valid)

    trials, fatal, stride = next(iter(group.values()))
    start, stop = max(usable.trials.start for usable in group.values()), trials.stop
    width = max(computed.width(cell, label) for label in group)
    window = max(min(_MOST_TRIALS, _MOST_VALUES // max(width, 1)), 1)
    last = stored(range(max(stop - window, (fatal & TrialSet.span(0, stop)).stop) // stride * stride, stop))
    first = stored(range(start, min((start // stride + 1) * stride, stop))) if required[0] else last
    members = {position: _member(study, cell, label) for label, position in positions.items()}
    own = [
        component
        for label in group
        for component in users_components(study, ResultKey((), label), cell.config, cell.methods.get(label or ""))
    ]
    inspect = any(component.batched or component.kind in ("generator", "noise") for component in own)
    trusted = not all(part.component.verify for part in cell.config.spec.walk())
    request = cell_request(study, cell, labels)
    return CellSample(study.name, cell.label, request, members, stride, first, last, required, inspect, trusted)


def _member(study: Study, cell: Cell, label: str | None) -> Member:
    own = users_components(study, ResultKey((), label), cell.config, None if label is None else cell.methods[label])
    blamed = next((component for component in own if component.kind in ("method", "penalty")), own[0])
    return Member(label, blamed.title, str(blamed.where or ""))


def cells_with_users_code(study: Study) -> Iterator[tuple[Cell, list[str]]]:
    """Yield each cell that runs users' code, with the labels of its methods."""
    by_metric = any(metric.spec and not metric.spec.trusted for metric in study.metrics)
    for cell in study.cells:
        if cell.config and (by_metric or not all(spec.trusted for spec in (cell.config.spec, *cell.methods.values()))):
            yield cell, list(cell.methods)
