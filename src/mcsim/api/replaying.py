"""One trial in this process, without a store."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from mcsim.arrays import Level
from mcsim.engine.environment import one_blas_thread, single_threaded
from mcsim.errors import InputError, unknown
from mcsim.scenario import Cell, Source, Study, read_scenario
from mcsim.scenario.scope import rounded
from mcsim.store import DONE, FAILED
from mcsim.tasks.simulation import Piece, Watcher, prepared, simulate


def replay(
    scenario: Source,
    study: str | None = None,
    at: Mapping[str, Any] | None = None,
    trial: int = 0,
    *,
    watcher: Watcher | None = None,
) -> xr.Dataset:
    """Run one trial again: its data, and every metric of the study, equal to the stored ones.

    `at` gives a level of each factor that has several. The result's `status` tells which methods failed, and its
    attribute `failures` why.
    """
    if not 0 <= trial < 2**63:
        raise InputError(f"trials are numbered from 0, so there is no trial {trial}")
    with single_threaded():
        studies = read_scenario(scenario, [study] if study else []).studies
        if len(studies) > 1:
            raise InputError(f"name the study to replay: {', '.join(study.name for study in studies)}")
        cell = _cell_at(studies[0], at or {})
        if cell.setup is None:
            raise InputError(f"the cell {cell.label} is excluded")
        one_blas_thread()
        return _dataset(studies[0], cell, trial, watcher)


def _cell_at(study: Study, at: Mapping[str, Any]) -> Cell:
    for factor in at.keys() - study.factors.keys():
        raise InputError(unknown("factor", factor, study.factors))
    chosen = {}
    for factor, levels in study.factors.items():
        if factor not in at and len(levels) > 1:
            raise InputError(f"give a level of {factor}, one of: {', '.join(map(str, levels))}")
        chosen[factor] = _level(factor, at.get(factor, levels[0]), levels)
    return next(cell for cell in study.cells if cell.levels == chosen)


def _level(factor: str, wanted: Any, levels: list[Level]) -> Level:
    """The level that is `wanted`, or that is written so."""
    wanted = np.asarray(wanted).item()
    try:
        number = rounded(float(wanted))
    except ValueError:
        number = wanted
    truth = {"true": True, "false": False}.get(str(wanted).lower(), wanted)
    for spelling in wanted, number, truth, str(wanted):
        if spelling in levels:
            return levels[levels.index(spelling)]
    raise InputError(unknown(f"level of {factor}", wanted, levels))


def _dataset(study: Study, cell: Cell, trial: int, watcher: Watcher | None) -> xr.Dataset:
    assert cell.setup
    piece = Piece(cell.setup, tuple(cell.methods.values()), study.metrics, trial, trial + 1, study.open_metrics)
    outcome, task = simulate(piece, watcher=watcher), prepared(cell.setup)
    data = task.draw(trial // task.block_size).take(trial).data()
    variables: dict[str, Any] = {name: (("point", "axis")[: np.ndim(values)], values) for name, values in data.items()}
    variables |= {name: (["model"] * np.ndim(values), values) for name, values in cell.constants.items()}
    metrics = {metric.name: metric for metric in study.metrics}
    exact = [metric.name for metric in study.metrics if metric.exact]
    shared = {name: values[0] for name, values in outcome.shared.values.items()} | task.exact(exact, None)
    own = [
        {name: values[0] for name, values in result.values.items()} | task.exact(exact, method)
        for result, method in zip(outcome.results, piece.methods, strict=True)
    ]
    for name in dict.fromkeys([*metrics, *(name for values in own for name in values)]):
        dims = ["model"] * (name in metrics and metrics[name].per_model)
        absent = np.full((cell.models,) * len(dims), np.nan)
        if name in metrics and metrics[name].shared:
            variables[name] = dims, shared.get(name, absent)
        else:
            variables[name] = ["estimator", *dims], np.array([values.get(name, absent) for values in own])
    variables["status"] = (
        "estimator",
        np.array([FAILED if r.failures else DONE for r in outcome.results], dtype=np.int8),
    )
    failures = {
        label: cause.traceback or cause.error
        for label, result in zip(cell.methods, outcome.results, strict=True)
        for cause, _ in result.failures.values()
    }
    attributes = {"study": study.name, "at": dict(cell.levels), "trial": trial, "failures": failures}
    return xr.Dataset(variables, {"estimator": list(cell.methods)}, attributes)
