"""From a study's trials to figures."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mcsim.analysis.estimates import Estimate, Sample, binomial_error
from mcsim.analysis.statistics import STATISTICS, Measure, measure
from mcsim.analysis.trials import Trials
from mcsim.analysis.view import ESTIMATOR, MODEL, POSITIONS, View, gather
from mcsim.arrays import Bools, Floats, Ints
from mcsim.store import DONE, EXCLUDED, FAILED, NOT_RUN
from mcsim.store.layout import is_written


@dataclass(frozen=True)
class Figures:
    """One figure for each slot. `name` is the statistic's, or that of a comparison, which is `paired` or not.

    It is `lacking` where some trials succeeded, and none gave what the statistic needs.
    """

    measure: Measure
    name: str
    shared: bool
    per_model: bool
    slots: Ints
    value: Floats
    mcse: Floats
    trials: Ints
    failed: Ints
    paired: Bools
    lacking: Bools

    @classmethod
    def blank(cls, view: View, measure: Measure, slots: Ints, name: str | None = None) -> Self:
        shared, per_model = not view.has(measure.metric, "estimator"), view.has(measure.metric, "model")
        value, mcse = np.full((2, len(slots)), np.nan)
        trials, failed = np.zeros((2, len(slots)), dtype=np.int64)
        paired, lacking = np.ones(len(slots), dtype=bool), np.zeros(len(slots), dtype=bool)
        name = name or measure.name
        return cls(measure, name, shared, per_model, slots, value, mcse, trials, failed, paired, lacking)

    def fill(self, rows: Ints, estimate: Estimate, size: Ints, failed: Bools) -> None:
        exact = self.measure.name == "exact"
        self.value[rows], self.mcse[rows] = estimate.value[:, 0], 0 if exact else estimate.mcse[:, 0]
        self.trials[rows], self.failed[rows] = 0 if exact else size[:, 0], failed.sum(axis=1) if failed.any() else 0

    def where(self, rows: Bools | Ints) -> Self:
        columns = ("slots", "value", "mcse", "trials", "failed", "paired", "lacking")
        return replace(self, **{name: getattr(self, name)[rows] for name in columns})

    def offered(self) -> Self:
        """Without the methods that give this figure in no cell, as one that returns no interval, unless none does."""
        methods = self.slots[:, ESTIMATOR]
        without = np.isin(methods, methods[self.lacking]) & ~np.isin(methods, methods[self.trials > 0])
        return self if without.all() else self.where(~without)


class Batch:
    """The first `count` trials of some slots. Only those that are done, and were asked for, are `eligible`."""

    def __init__(self, trials: Trials, metric: str, slots: Ints, count: int) -> None:
        self._trials, self._slots, self._count, view = trials, slots, count, trials.view
        self._columns: dict[str, Floats] = {}
        self._samples: dict[tuple[str, ...], Sample] = {}
        if not view.has(metric, "trial"):
            self.eligible, self.failed = np.ones((len(slots), 1), dtype=bool), np.zeros((len(slots), 1), dtype=bool)
            self.present = ~np.isnan(self.column(metric)[:, 0])
            return
        if trials.shared:
            values = self.column(metric)
            # These have no status. A NaN that was computed is a failure, unless it is an inadmissible model's.
            lacking = NOT_RUN if view.has(metric, "model") else np.where(is_written(values), FAILED, NOT_RUN)
            status = np.where(np.isnan(values), lacking, DONE)
        else:
            status = trials.fetch("status", slots, count)
        requested = view.requested(slots, shared=trials.shared)
        if (requested < count).any():
            status = np.where(np.arange(count) < requested[:, None], status, NOT_RUN)
        self.eligible, self.failed = status == DONE, status == FAILED
        self.present = self.eligible.any(axis=1) | self.failed.any(axis=1)
        if not self.present.all():
            asked = (requested > 0) & (view.records(slots, shared=trials.shared) != "")
            self.present |= asked & ~(status == EXCLUDED).any(axis=1)

    def column(self, name: str) -> Floats:
        if name not in self._columns:
            self._columns[name] = self._trials.fetch(name, self._slots, self._count).astype(float, copy=False)
        return self._columns[name]

    def sample(self, measure: Measure) -> Sample:
        """Statistics of the same variables share their sample, and so its sorting."""
        if measure.variables not in self._samples:
            self._samples[measure.variables] = Sample([self.column(v) for v in measure.variables], self.eligible)
        return self._samples[measure.variables]

    def lacks(self, measure: Measure) -> Bools:
        return np.asarray((self.sample(measure).size[:, 0] == 0) & self.eligible.any(axis=1))


def measures(view: View, metric: str, statistics: Collection[str] = ()) -> list[Measure]:
    """Those of the statistics that apply to the metric. With none named, all that mean something for it."""
    if metric not in view.metrics and metric not in view.derived:
        return []
    names = statistics or (["frequency"] if metric in POSITIONS else STATISTICS)
    stored, exact = {*view.variables, *view.derived}, not view.has(metric, "trial")
    found = (measure(metric, name, stored, exact=exact) for name in names if name != "frequency" or view.has_all_models)
    return [one for one in found if one]


def slots_of(view: View, metric: str) -> Ints:
    return view.slots(shared=not view.has(metric, "estimator"), per_model=view.has(metric, "model"))


def counts_of(view: View, metric: str, slots: Ints) -> Ints:
    """How many values to read of each slot."""
    if not view.has(metric, "trial"):
        return np.ones(len(slots), dtype=np.int64)
    return view.requested(slots, shared=not view.has(metric, "estimator"))


def batches(view: View, metric: str, slots: Ints) -> Iterator[tuple[Ints, Batch]]:
    """All the slots' trials, a few rows of `slots` at a time."""
    trials = Trials(view, metric)
    for rows, count in trials.batches(slots, counts_of(view, metric, slots)):
        yield rows, Batch(trials, metric, slots[rows], count)


@np.errstate(all="ignore")
def figures_of(view: View, wanted: Sequence[Measure]) -> list[Figures]:
    """Each measure wherever its method is not excluded. A metric's trials are read once for all its measures."""
    found: dict[Measure, Figures] = {}
    for metric in dict.fromkeys(one.metric for one in wanted):
        slots = slots_of(view, metric)
        own = [one for one in wanted if one.metric == metric]
        found |= {one: _frequencies(view, one, slots) for one in own if one.name == "frequency"}
        blanks, present = (
            [Figures.blank(view, one, slots) for one in own if one not in found],
            np.ones(len(slots), bool),
        )
        for rows, batch in batches(view, metric, slots) if blanks else ():
            present[rows] = _present(view, metric, batch)
            for figures in blanks:
                sample = batch.sample(figures.measure)
                figures.fill(rows, figures.measure.estimate(sample), sample.size, batch.failed)
                figures.lacking[rows] = batch.lacks(figures.measure)
        found |= {figures.measure: figures.where(present) for figures in blanks}
    return [found[one] for one in wanted]


def _present(view: View, metric: str, batch: Batch) -> Bools:
    """A method that averages, and so never selects, has no figures about its selection."""
    if view.source(metric) not in POSITIONS:
        return batch.present
    never = np.isnan(batch.column(view.source(metric))).all(axis=1) & batch.eligible.any(axis=1)
    return np.asarray(batch.present & ~never)


def _frequencies(view: View, measure: Measure, slots: Ints) -> Figures:
    """By counting, since a comparison with each model in turn would cost as much as a metric for each model."""
    models = view.shape[MODEL]
    counts, failed = np.zeros((len(slots), models)), np.zeros(len(slots), dtype=np.int64)
    present = np.zeros(len(slots), dtype=bool)
    for rows, batch in batches(view, measure.metric, slots):
        positions = batch.column(measure.metric)
        bins = (positions + models * np.arange(len(rows))[:, None])[batch.eligible & (positions >= 0)]
        counts[rows] = np.bincount(bins.astype(int), minlength=len(rows) * models).reshape(-1, models)
        failed[rows], present[rows] = batch.failed.sum(axis=1), _present(view, measure.metric, batch)
    row, model = np.nonzero(present[:, None] & gather(view.members, slots[:, :MODEL]))
    sizes = counts.sum(axis=1).astype(np.int64)[row]
    share = counts[row, model] / sizes
    blank = Figures.blank(view, measure, np.column_stack([slots[row, :MODEL], model]))
    return replace(
        blank, per_model=True, value=share, mcse=binomial_error(share, sizes), trials=sizes, failed=failed[row]
    )
