"""This module computes the estimates of a study's statistics from its trials."""

import json
import os
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Self

import numpy as np

from mcsim.analysis.columns import LazyColumn, count_true
from mcsim.analysis.estimates import FEW_CARRIERS, Estimate, Sample, binomial_error
from mcsim.analysis.statistics import CATEGORY_FREQUENCY, STATISTICS, MetricStatistic, measure
from mcsim.analysis.trials import TrialReader
from mcsim.analysis.view import ESTIMATOR, INNER, KEPT, View, gather
from mcsim.core.arrays import Array, Bools, Floats, Ints
from mcsim.core.trial_sets import TrialSet
from mcsim.store import DONE, EXCLUDED, FAILED, NOT_RUN
from mcsim.store.layout import is_written

LEFT_OUT = 100
"""A batch gives this status to a trial that is done, and that a selection does not keep."""

_MOST_THREADS = 4


@dataclass(frozen=True)
class Estimates:
    """Estimates are one statistic's values and standard errors, one for each of a view's `indices`.

    `name` is the statistic's, or that of a comparison, which is `paired` or not.
    One is `lacking` where some trials succeeded, and none gave what the statistic needs. `carriers` are those of its
    `Estimate`. A comparison is `explained` where the trials that one side lost could account for it.
    With a `control` variate, `gain` and `uncontrolled` are as `controls.controlled` describes.
    A solve's answers have `remarks`.
    """

    measure: MetricStatistic
    name: str
    shared: bool
    per_model: bool
    indices: Ints
    value: Floats
    mcse: Floats
    trials: Ints
    failed: Ints
    paired: Bools
    lacking: Bools
    carriers: Floats
    explained: Bools
    gain: Floats
    uncontrolled: Bools
    left_out: Ints
    control: str | None = None
    remarks: Array | None = None

    @classmethod
    def blank(cls, view: View, measure: MetricStatistic, indices: Ints, name: str | None = None) -> Self:
        output = view.output(measure.metric)
        value, mcse = np.full((2, len(indices)), np.nan)
        trials, failed, left_out = np.zeros((3, len(indices)), dtype=np.int64)
        paired, lacking = np.ones(len(indices), dtype=bool), np.zeros(len(indices), dtype=bool)
        carriers, explained = np.full(len(indices), np.inf), np.zeros(len(indices), dtype=bool)
        gain, uncontrolled = np.full(len(indices), np.nan), np.zeros(len(indices), dtype=bool)
        columns = indices, value, mcse, trials, failed, paired, lacking, carriers, explained, gain, uncontrolled
        return cls(measure, name or measure.name, output.shared, bool(output.inner_dims), *columns, left_out)

    @property
    def heavy_tailed(self) -> Bools:
        """Tell whether the variance rests on a few trials."""
        return self.carriers < FEW_CARRIERS

    def fill(self, rows: Ints, estimate: Estimate, size: Ints, failed: Ints) -> None:
        self.value[rows], self.failed[rows] = estimate.value[:, 0], failed
        if self.measure.name == "exact":
            self.mcse[rows] = 0
        else:
            self.mcse[rows], self.trials[rows] = estimate.mcse[:, 0], size[:, 0]
        self.carriers[rows] = np.ravel(estimate.carriers)

    def where(self, rows: Bools | Ints) -> Self:
        columns = [name for name, value in vars(self).items() if isinstance(value, np.ndarray)]
        return replace(self, **{name: getattr(self, name)[rows] for name in columns})

    def offered(self) -> Self:
        """Leave out the methods that give this estimate in no cell, as one with no interval, unless none gives it."""
        methods = self.indices[:, ESTIMATOR]
        without = np.isin(methods, methods[self.lacking]) & ~np.isin(methods, methods[self.trials > 0])
        return self if without.all() else self.where(~without)


class Batch:
    """A batch is the first `count` trials at some indices, with how many are `done`, `failed` and `left_out`."""

    def __init__(self, trials: TrialReader, metric: str, indices: Ints, count: int) -> None:
        self._trials, self._indices = trials, indices
        self._read = partial(trials.column, indices=indices, count=count)
        view = trials.view
        self._columns: dict[str, LazyColumn] = {}
        self._samples: dict[tuple[tuple[str, ...], bool], Sample] = {}
        self.status = self._status(metric)
        if (kept := KEPT + view.output(metric).name) in view.variables:
            self.status = _leaving_out(self.status, self._read(kept))
        self.done, self.failed, excluded, self.left_out = np.sum(list(map(_tally, self.status)), axis=0)
        if trials.shared and view.is_labelled:  # A NaN may be an absent label, so only the record tells a failure.
            recorded = [_failures_in(text, metric, count) for text in view.records(indices, shared=True).tolist()]
            self.failed = np.minimum(recorded, count - self.done - self.left_out)
        self._conditions = [] if (self.done == count).all() else [self.status == DONE]
        self.present = self.done + self.failed + self.left_out > 0
        if view.has(metric, "trial") and not self.present.all():
            asked = view.requested(indices, shared=trials.shared) > 0
            self.present |= asked & (view.records(indices, shared=trials.shared) != "") & (excluded == 0)

    def _status(self, metric: str) -> LazyColumn:
        view, shared = self._trials.view, self._trials.shared
        # Shared metrics have no status. A NaN that was computed is a failure, unless it is an inadmissible model's.
        can_fail = view.has(metric, "trial") and not view.output(metric).inner_dims

        def implied(values: Floats) -> Array:
            status, lacking = np.full(values.shape, DONE, dtype=np.int8), np.isnan(values)
            status[lacking] = np.where(can_fail & is_written(values[lacking]), FAILED, NOT_RUN)
            return status

        if not view.has(metric, "trial"):
            return self.column(metric).map(implied)
        status = self.column(metric).map(implied) if shared else self._read("status")
        requested = view.requested(self._indices, shared=shared)[:, None]
        if (requested >= status.count).all():
            return status
        return LazyColumn(
            lambda t: np.where(np.arange(t.start, t.stop) < requested, status.at(t), NOT_RUN), status.count
        )

    def column(self, name: str) -> LazyColumn:
        if name not in self._columns:
            self._columns[name] = self._read(name).map(lambda part: part.astype(float, copy=False))
        return self._columns[name]

    def sample(self, measure: MetricStatistic, beside: "Batch | None" = None) -> Sample:
        """Return the sample of the trials that count, and that count in the one batch `beside` it too.

        Statistics of the same variables share their sample, and so its sorting.
        """
        if (key := (measure.variables, beside is not None)) not in self._samples:
            columns = [self.column(name) for name in measure.variables]
            if beside:
                self._samples[key] = Sample(columns, [self.sample(measure).counts, beside.sample(measure).counts])
            else:
                self._samples[key] = self._narrowed(measure.variables, columns) or Sample(columns, self._conditions)
        return self._samples[key]

    def _narrowed(self, names: tuple[str, ...], columns: list[LazyColumn]) -> Sample | None:
        """Return a sample of these columns that saves reading them again, if one of more variables has every trial."""
        for (others, paired), sample in self._samples.items():
            if not paired and set(names) <= set(others) and (narrow := sample.narrowed(columns)):
                return narrow
        return None

    def having(self, name: str) -> LazyColumn:
        """Tell whether each trial is done and has a value of that variable."""
        return Sample([self.column(name)], self._conditions).counts

    def has_label(self, metric: str) -> Bools:
        """Tell which rows of a labelled metric some trial has returned, or could have if any had succeeded."""
        returned = self.having(metric).true()[:, 0] > 0
        return np.asarray(returned | ((self.done == 0) & (not self._trials.shared)))

    def lacks(self, measure: MetricStatistic) -> Bools:
        return np.asarray((self.sample(measure).size[:, 0] == 0) & (self.done > 0))


def _tally(status: Array) -> Ints:
    """Count each row's trials that are done, failed, excluded and left out, as (4, rows)."""
    tally, left = np.zeros((4, len(status)), dtype=np.int64), status.size
    for counts, code in zip(tally, (DONE, FAILED, EXCLUDED, LEFT_OUT), strict=True):
        counts[:] = count_true(status == code)[:, 0]
        if not (left := left - counts.sum()):
            break
    return tally


def _leaving_out(status: LazyColumn, kept: LazyColumn) -> LazyColumn:
    def compute(trials: range) -> Array:
        return np.where((status.at(trials) == DONE) & (kept.at(trials) != 1), LEFT_OUT, status.at(trials))

    return LazyColumn(compute, status.count)


@lru_cache(maxsize=64)
def _failures_in(record: str, metric: str, count: int) -> int:
    """Count those of the first trials in which a shared metric failed, by the text of its record."""
    failed = TrialSet()
    for failure in json.loads(record or "{}").get("failures", ()):
        if failure.get("metric", "") in ("", metric):
            failed |= TrialSet(tuple(failure["trials"]))
    return (failed & TrialSet.span(0, count)).count


def measures(view: View, metric: str, statistics: Collection[str] = ()) -> list[MetricStatistic]:
    """List those of the statistics that apply to the metric, or with none named all that mean something for it."""
    if metric not in view.metrics and metric not in view.derived:
        return []
    if view.is_category(metric):
        applies = not statistics or "frequency" in statistics
        return [MetricStatistic(metric, "frequency", CATEGORY_FREQUENCY, (metric,))] if applies else []
    names = statistics or (["frequency"] if view.is_selection(metric) else STATISTICS)
    if not (view.is_selection(metric) and view.has_all_models):
        names = [name for name in names if name != "frequency"]
    found = (
        measure(metric, name, view.readable, exact=view.output(metric).exact, implied=view.implied) for name in names
    )
    return [one for one in found if one and (one.name != "size" or at_null(view, one, indices_of(view, metric)).any())]


def at_null(view: View, measure: MetricStatistic, indices: Ints) -> Bools:
    """Tell where the study states that the truth is 0, which is what a test is taken to be of."""
    if measure.truth not in view.variables or view.has(measure.truth, "trial"):
        return np.zeros(len(indices), dtype=bool)
    return np.asarray(gather(view.table(measure.truth), indices) == 0)


def defined_at(view: View, measure: MetricStatistic, indices: Ints) -> Bools:
    """Tell where a statistic has a meaning: size at the null, and any other everywhere."""
    return at_null(view, measure, indices) if measure.name == "size" else np.ones(len(indices), dtype=bool)


def indices_of(view: View, metric: str) -> Ints:
    return view.indices(shared=view.output(metric).shared, per_model=bool(view.output(metric).inner_dims))


def counts_of(view: View, metric: str, indices: Ints) -> Ints:
    """Return how many values to read of each index."""
    if not view.has(metric, "trial"):
        return np.ones(len(indices), dtype=np.int64)
    return view.requested(indices, shared=not view.has(metric, "estimator"))


def for_each_batch(
    view: View, metric: str, indices: Ints, action: Callable[[Ints, Batch], None], *, ordered: bool = False
) -> None:
    """Call `action` on the trials of all indices, a few rows of `indices` at a time. Long rows take a few threads."""
    trials = TrialReader(view, metric, ordered=ordered)

    @np.errstate(all="ignore")
    def act(rows: Ints, count: int, trials: TrialReader) -> None:
        action(rows, Batch(trials, metric, indices[rows], count))

    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        long = []
        for rows, count in trials.batches(indices, counts_of(view, metric, indices)):
            if trials.suits_a_thread(len(rows), count):
                long.append((rows, count))
            else:
                act(rows, count, trials)
        list(pool.map(lambda batch: act(batch[0], batch[1], TrialReader(view, metric, ordered=ordered)), long))


@np.errstate(all="ignore")
def estimates_of(view: View, wanted: Sequence[MetricStatistic]) -> list[Estimates]:
    """Estimate each statistic wherever its method is not excluded."""
    found = {
        one: _frequencies(view, one) for one in wanted if one.name == "frequency" and view.is_selection(one.metric)
    }
    groups: dict[tuple[str, bool], list[MetricStatistic]] = {}
    for one in wanted:
        if one not in found:
            groups.setdefault((one.metric, one.statistic.ordered), []).append(one)
    for group in groups.values():
        found |= zip(group, _estimates(view, group), strict=True)
    return [found[one] for one in wanted]


def _estimates(view: View, group: Sequence[MetricStatistic]) -> list[Estimates]:
    """Estimate statistics of one metric, of which all or none are ordered."""
    metric, indices = group[0].metric, indices_of(view, group[0].metric)
    blanks, present = [Estimates.blank(view, one, indices) for one in group], np.ones(len(indices), bool)

    def fill(rows: Ints, batch: Batch) -> None:
        for estimates in blanks:
            sample = batch.sample(estimates.measure)
            estimates.fill(rows, estimates.measure.estimate(sample), sample.size, batch.failed)
            estimates.lacking[rows] = batch.lacks(estimates.measure)
            estimates.left_out[rows] = batch.left_out
        present[rows] = batch.present
        if view.is_labelled:
            present[rows] &= batch.has_label(metric)
        if view.output(metric).role == "selection" and batch.lacks(group[0]).any():
            present[rows] = _selects(batch, batch.having(view.output(metric).name).true()[:, 0])

    for_each_batch(view, metric, indices, fill, ordered=group[0].statistic.ordered)
    return [estimates.where(present & defined_at(view, estimates.measure, indices)) for estimates in blanks]


def _selects(batch: Batch, selections: Array) -> Bools:
    """Tell which rows have estimates about their selection. A method that averages never selects, and has none."""
    return np.asarray(batch.present & ((selections > 0) | (batch.done == 0)))


def _frequencies(view: View, measure: MetricStatistic) -> Estimates:
    """Estimate how often each model is selected.

    It counts, since a comparison with each model in turn would cost as much as a metric for each model.
    """
    indices, models = indices_of(view, measure.metric), view.shape[INNER]
    counts, failed = np.zeros((len(indices), models)), np.zeros(len(indices), dtype=np.int64)
    present, left_out = np.zeros(len(indices), dtype=bool), np.zeros(len(indices), dtype=np.int64)

    def count(rows: Ints, batch: Batch) -> None:
        for positions, known in zip(batch.column(measure.metric), batch.having(measure.metric), strict=True):
            bins = (positions + models * np.arange(len(rows))[:, None])[known & (positions >= 0)]
            counts[rows] += np.bincount(bins.astype(int), minlength=len(rows) * models).reshape(-1, models)
        failed[rows], present[rows] = batch.failed, _selects(batch, counts[rows].sum(axis=1))
        left_out[rows] = batch.left_out

    for_each_batch(view, measure.metric, indices, count)
    row, model = np.nonzero(present[:, None] & gather(view.members, indices[:, :INNER]))
    sizes = counts.sum(axis=1).astype(np.int64)[row]
    share = counts[row, model] / sizes
    blank = Estimates.blank(view, measure, np.column_stack([indices[row, :INNER], model]))
    mcse = binomial_error(share, sizes)
    return replace(
        blank, per_model=True, value=share, mcse=mcse, trials=sizes, failed=failed[row], left_out=left_out[row]
    )
