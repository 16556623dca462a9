"""The part of a store that a scenario asks for."""

from typing import Any

import numpy as np
import xarray as xr

from mcsim.scenario import Study
from mcsim.store import Record
from mcsim.tasks.base import SECONDS


def asked(study: Study, stored: xr.Dataset) -> xr.Dataset:
    """The study's own levels, methods and metrics, in its order.

    `requested` becomes the scenario's own number of trials, for each cell and method: 0 where it is excluded.
    """
    levels: dict[str, list[Any]] = {**study.factors, "estimator": study.estimators}
    known = {dim: {level: i for i, level in enumerate(stored.attrs["levels"][dim])} for dim in levels}
    part = stored.isel({dim: _indexer([known[dim][level] for level in levels[dim]]) for dim in levels})
    names = {"status", "records", "shared_records", *(metric.name for metric in study.metrics)}
    names.update(name for cell in study.cells for name in cell.constants)
    names.update(_returned(part) if study.open_metrics else ())
    part = part.drop_vars([name for name in part.data_vars if name not in names])
    trials = [[cell.trials * (label in cell.methods) for label in study.estimators] for cell in study.cells]
    requested = np.array(trials).reshape([len(values) for values in levels.values()])
    return part.assign(requested=(list(levels), requested)).assign_attrs(factors=list(study.factors), finished=True)


def _returned(part: xr.Dataset) -> set[str]:
    """The stored metrics that the methods return, as opposed to those that an earlier scenario listed."""
    records = (Record.loads(text) for text in set(part["records"].values.ravel().tolist()) if text)
    return {name for record in records for name in record.returned} - {SECONDS.name}


def _indexer(positions: list[int]) -> slice | list[int]:
    """zarr reads a slice much faster than a list."""
    span = range(positions[0], positions[-1] + 1)
    return slice(span.start, span.stop) if positions == list(span) else positions
