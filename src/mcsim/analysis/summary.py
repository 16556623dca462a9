"""The tidy summary: one figure a row."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from mcsim.analysis.statistics import STATISTICS, Figure, Sample
from mcsim.arrays import Bools, Floats
from mcsim.errors import InputError, unknown
from mcsim.store import DONE, EXCLUDED, FAILED

FIGURE_COLUMNS = ["metric", "statistic", "value", "mcse", "trials", "failed"]


def metrics_of(study: xr.Dataset) -> list[str]:
    return [str(name) for name, values in study.data_vars.items() if "trial" in values.dims and name != "status"]


def summarize_studies(
    studies: dict[str, xr.Dataset], metrics: Collection[str] = (), statistics: Collection[str] = ()
) -> pd.DataFrame:
    """All figures that apply, or those of the named metrics and statistics."""
    stored = dict.fromkeys(metric for study in studies.values() for metric in metrics_of(study))
    for kind, names, known in ("metric", metrics, stored), ("statistic", statistics, STATISTICS):
        for name in set(names).difference(known):
            raise InputError(unknown(kind, name, known))
    rows = [row for name, study in studies.items() for row in _rows(name, study, metrics, statistics or STATISTICS)]
    factors = dict.fromkeys(factor for study in studies.values() for factor in study.attrs["factors"])
    model = ["model"] * any("model" in row for row in rows)
    frame = pd.DataFrame(rows, columns=["study", *factors, "estimator", *model, *FIGURE_COLUMNS], dtype=object)
    return frame.astype({"value": float, "mcse": float, "trials": int, "failed": int}).infer_objects()


def _rows(
    name: str, study: xr.Dataset, metrics: Collection[str], statistics: Collection[str]
) -> Iterator[dict[str, Any]]:
    """Only the first `requested` trials count, and of those the ones that are done."""
    factors = study.attrs["factors"]
    study = study.expand_dims([dim for dim in [*factors, "estimator"] if dim not in study.dims])
    names = metrics_of(study)
    for index in np.ndindex(*(study.sizes[factor] for factor in factors)):
        cell = study.isel(dict(zip(factors, index, strict=True)))
        cell = cell.isel(trial=slice(int(cell["requested"].max())))
        levels = {"study": name} | {factor: cell[factor].item() for factor in factors}
        cell = cell[["status", *names]].load()
        shared = {metric: cell[metric].values for metric in names if "estimator" not in cell[metric].dims}
        for position, label in enumerate(cell["estimator"].values):
            status = cell["status"].values[position]
            if not len(status) or (status == EXCLUDED).all():
                continue
            own = {metric: cell[metric].values[position] for metric in names if metric not in shared}
            for metric in own.keys() & (metrics or names):
                for row in _figures(metric, own | shared, status == DONE, statistics):
                    yield {**levels, "estimator": label, **row, "failed": int((status == FAILED).sum())}
        for metric in shared.keys() & (metrics or names):
            for row in _figures(metric, shared, np.ones(cell.sizes["trial"], dtype=bool), statistics):
                yield {**levels, "estimator": None, **row, "failed": 0}


def _figures(
    metric: str, values: dict[str, Floats], done: Bools, statistics: Collection[str]
) -> Iterator[dict[str, Any]]:
    for model in np.ndindex(values[metric].shape[1:]):
        samples: dict[str | None, Sample] = {}
        for name in statistics:
            statistic = STATISTICS[name]
            if statistic.metric not in (None, metric) or statistic.partner not in (None, *values):
                continue
            if statistic.partner not in samples:
                columns = [values[key][:, *model] for key in (metric, statistic.partner) if key]
                counts = done & ~np.isnan(columns).any(axis=0)
                samples[statistic.partner] = Sample(*(column[counts] for column in columns))
            sample = samples[statistic.partner]
            with np.errstate(all="ignore"):
                figure = statistic.compute(sample) if sample.size else Figure(np.nan, np.nan)
            position = {"model": model[0]} if model else {}
            yield {**position, "metric": metric, "statistic": name, **figure._asdict(), "trials": sample.size}
