"""This module lists what a reader should check before relying on a study's figures."""

from collections.abc import Iterator, Sequence

import numpy as np

from mcsim.analysis.cautions import Caution, in_words
from mcsim.analysis.labels import cell_label, label
from mcsim.analysis.measuring import Batch, estimates_of, for_each_batch, indices_of, measures
from mcsim.analysis.statistics import MetricStatistic
from mcsim.analysis.view import ESTIMATOR, View
from mcsim.core.arrays import Ints
from mcsim.reporting.plots.facets import varying
from mcsim.reporting.tables.choosing import headline, leading_metrics

_FAR = 10  # Interquartile ranges from the median, which is 13.5 standard deviations of a normal law.
_LEAST_TRIALS = 20  # Fewer have no quartiles to speak of.
_MOST_NAMED = 3


def review(view: View) -> dict[str, list[str]]:
    """Return the findings under each heading that has any, with the gravest first."""
    parts = view.parts()
    findings = {
        "Too few trials": list(_shortfalls(view)),
        "Failures": _failures(view),
        "Outliers": _gravest_first([found for part in parts for found in _outliers(part)]),
        "Heavy tails": [found for part in parts for found in _heavy_tails(part)],
        "Repeatability": _provisos(view),
    }
    return {heading: _shortened(found) for heading, found in findings.items() if found}


def _shortfalls(view: View) -> Iterator[str]:
    if not view.attrs.get("finished", True):
        yield "The study is unfinished."
    for cell in (view.attrs.get("precision") or {}).get("capped", []):
        yield f"{label(cell) or 'The study'} stopped at max_trials, short of its precision."


def _failures(view: View) -> list[str]:
    indices = indices_of(view, "status")
    found = {}

    def count(rows: Ints, batch: Batch) -> None:
        for row, failed, done in zip(rows, batch.failed, batch.done, strict=True):
            if failed:
                share = failed / (failed + done)
                words = f"failed in {failed:,} of {failed + done:,} trials ({share:.1%})."
                found[row] = share, f"{_place(view, indices[row])} {words}"

    for_each_batch(view, "status", indices, count)
    return _gravest_first([found[row] for row in sorted(found)])


def _outliers(view: View) -> Iterator[tuple[float, str]]:
    """Yield how far out the wild estimates and standard errors are, which often come of a fit that did not converge."""
    for name in view.metrics:
        if name.rpartition("_")[2] in ("estimate", "se") and view.has(name, "trial") and view.has(name, "estimator"):
            for measure in measures(view, name, ["median"]):
                yield from _outliers_of(view, measure)


def _outliers_of(view: View, measure: MetricStatistic) -> list[tuple[float, str]]:
    indices = indices_of(view, measure.metric)
    found = {}

    def search(rows: Ints, batch: Batch) -> None:
        sample = batch.sample(measure)
        median, iqr = sample.quantile(0.5).value, sample.iqr().value
        distance = np.abs(sample.columns[0] - median) / iqr
        # Values that are nearly all the same have no scale to be far on.
        is_far = sample.counts & (distance > _FAR) & (iqr > 1e-9 * np.abs(median)) & (sample.size >= _LEAST_TRIALS)
        counts = is_far.true()[:, 0]
        for row in np.flatnonzero(counts):
            distances = np.concatenate([np.where(far[row], d[row], 0) for far, d in zip(is_far, distance, strict=True)])
            trial = int(distances.argmax())
            value = sample.columns[0].at(range(trial, trial + 1))[row, 0]
            where = f" in trial {trial}" if view.trials == view.attrs.get("trials") else ""
            words = (
                f"{_place(view, indices[rows[row]])}: {label(measure.metric)} is over {_FAR} IQRs from its median in "
                f"{counts[row]:,} of {sample.size[row, 0]:,} trials, and reaches {value:.3g}{where}."
            )
            found[rows[row]] = distances[trial], words

    for_each_batch(view, measure.metric, indices, search, ordered=True)
    return [found[row] for row in sorted(found)]


def _heavy_tails(view: View) -> Iterator[str]:
    wanted = [one for name in leading_metrics(view) for one in headline(view, name) if not one.statistic.ordered]
    titles: dict[str, dict[str, None]] = {}
    for estimates in estimates_of(view, wanted):
        for index in estimates.indices[estimates.heavy_tailed]:
            titles.setdefault(_place(view, index, shared=estimates.shared), {})[label(estimates.measure.title)] = None
    for place, names in titles.items():
        yield f"{place}: the Monte Carlo error rests on a few trials, and may be much larger ({', '.join(names)})."


def _provisos(view: View) -> list[str]:
    found = set()
    for shared in (False, True):
        for _, provisos in view.provisos(view.indices(shared=shared, per_model=False), shared=shared):
            found |= {Caution(*proviso) for proviso in provisos}
    return list(in_words(found))


def _place(view: View, index: Ints, *, shared: bool = False) -> str:
    """Name a method and its cell, as in `Cox at n = 50`."""
    who = "The data" if shared else label(view.levels["estimator"][index[ESTIMATOR]])
    cell = cell_label({dim: view.levels[dim][index[view.axes.index(dim)]] for dim in varying(view)})
    return f"{who} at {cell}" if cell else who


def _gravest_first(found: Sequence[tuple[float, str]]) -> list[str]:
    return [words for _, words in sorted(found, key=lambda one: -one[0])]


def _shortened(found: list[str]) -> list[str]:
    if len(found) <= _MOST_NAMED + 1:
        return found
    return [*found[:_MOST_NAMED], f"… and {len(found) - _MOST_NAMED:,} more."]
