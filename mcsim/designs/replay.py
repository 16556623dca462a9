"""A replay runs one trial in this process, without a store."""

import pdb
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from types import TracebackType
from typing import Any

import numpy as np
import xarray as xr

from mcsim.analysis.labels import palette_of, position_among
from mcsim.core import file_cache
from mcsim.core.arrays import Level
from mcsim.core.errors import InputError, unknown
from mcsim.core.global_generators import borrowed_global_state
from mcsim.core.labelled import Axes, Labelled, decoded, form_problem, labelled, united
from mcsim.core.tracebacks import PACKAGE
from mcsim.engine.workers.environment import one_blas_thread, single_threaded
from mcsim.runtime.calling import Call, draw_block, own_steps
from mcsim.runtime.invocations import DATA, NO_STEP, Invocation, Watcher
from mcsim.runtime.results import MethodResult, WorkResult
from mcsim.runtime.simulation import prepared, simulate
from mcsim.runtime.warnings import Listener
from mcsim.runtime.work_units import WorkUnit
from mcsim.scenario import Cell, ScenarioSource, Study, read_scenario
from mcsim.scenario.model import Interval
from mcsim.scenario.scope import rounded
from mcsim.store import DONE, FAILED
from mcsim.store.layout import coordinate
from mcsim.tasks import Block

SHARED = "the shared metrics"


def replay(
    scenario: ScenarioSource,
    study: str | None = None,
    at: Mapping[str, Any] | None = None,
    trial: int = 0,
    *,
    methods: str | Collection[str] = (),
    watcher: Watcher | None = None,
) -> xr.Dataset:
    """Run one trial again: its data, and every metric of the study, equal to the stored ones.

    `at` gives a level of each factor that has several. `methods` limits it to those labels.

    The result's `status` tells which methods failed, and its attributes `failures` and `warnings` what they said.
    Data that are not an array of numbers, as a generator's may be, are among the attributes too.
    """
    if not isinstance(trial, int | np.integer) or not 0 <= trial < 2**63:
        raise InputError(f"trials are numbered from 0, so there is no trial {trial}")
    with single_threaded(), file_cache.holding():
        read = read_scenario(scenario, [study] if study else [])
        studies = read.studies
        if len(studies) > 1:
            raise InputError(f"name the study to replay: {', '.join(study.name for study in studies)}")
        cell = _cell_at(studies[0], at or {})
        if cell.config is None:
            raise InputError(f"the cell {cell.label} is excluded")
        cell = _limited(cell, [methods] if isinstance(methods, str) else methods)
        one_blas_thread()
        places = palette_of(read.labels)
        with read.plugins.active():
            replayed = _Replay(studies[0], cell, int(trial)).dataset(watcher)
        return replayed.assign_attrs(palette={label: places.get(label, 0) for label in cell.methods})


def _limited(cell: Cell, labels: Collection[str]) -> Cell:
    for label in labels:
        if label not in cell.methods:
            raise InputError(unknown("method", label, cell.methods))
    return replace(cell, methods={label: cell.methods[label] for label in labels}) if labels else cell


def _cell_at(study: Study, at: Mapping[str, Any]) -> Cell:
    for factor in at:
        if factor not in study.factors:
            raise InputError(unknown("factor", factor, study.factors))
    if study.interval:
        return _point_at(study, study.interval, at)
    chosen = _levels_at(study.factors, at)
    return next(cell for cell in study.cells if cell.levels == chosen)


def _point_at(study: Study, interval: Interval, at: Mapping[str, Any]) -> Cell:
    """Return the cell at any value of the variable that a study solves for."""
    variable = interval.variable
    others = {factor: levels for factor, levels in study.factors.items() if factor != variable}
    chosen = _levels_at(others, at)
    try:
        level = rounded(float(at[variable]))
    except (KeyError, TypeError, ValueError):
        raise InputError(f"give a level of {variable}: a number from {interval.low:g} to {interval.high:g}") from None
    return study.cells_at([chosen | {variable: level}])[0]


def _levels_at(factors: Mapping[str, list[Level]], at: Mapping[str, Any]) -> dict[str, Level]:
    if lacking := {factor: levels for factor, levels in factors.items() if factor not in at and len(levels) > 1}:
        choices = "; ".join(f"{factor}, one of: {', '.join(map(str, levels))}" for factor, levels in lacking.items())
        raise InputError(f"give a level of {choices}")
    return {
        factor: levels[position_among(levels, at.get(factor, levels[0]), f"level of {factor}")]
        for factor, levels in factors.items()
    }


class _Replay:
    """A replay gathers all that one trial shows into a dataset."""

    def __init__(self, study: Study, cell: Cell, trial: int) -> None:
        assert cell.config
        self.study, self.cell, self.trial, self.task = study, cell, trial, prepared(cell.config)
        methods, factors = tuple(cell.methods.values()), tuple(study.factors)
        self.unit = WorkUnit(cell.config, methods, study.metrics, trial, trial + 1, study.open_metrics, factors=factors)

    def dataset(self, watcher: Watcher | None) -> xr.Dataset:
        work_result = simulate(self.unit, watcher=watcher)
        results = [*work_result.results, work_result.shared]
        variables: dict[str, Any] = {
            name: _stated(name, values) if isinstance(values, Labelled) else (["model"] * np.ndim(values), values)
            for name, values in self.cell.constants.items()
        }
        axes = united(labelled(values).axes for result in results for values in result.values.values())
        variables |= self._metrics(work_result, axes)
        variables["status"] = (
            ["estimator"],
            np.array([FAILED if r.failed else DONE for r in work_result.results], np.int8),
        )
        attributes = self._attributes(work_result)
        # What fails or warns from here on has done so above.
        with borrowed_global_state(), Listener().listening(), suppress(Exception, SystemExit):
            block = draw_block(self.task, self.trial // self.task.block_size).take(self.trial)
            for name, value in block.data().items():
                if name not in variables and (dims := self._dims(name, value)) is not None:
                    variables[name] = dims, value
                else:
                    attributes[name] = value
            attributes |= self._steps(block)
            variables = self._details(block, work_result) | variables
        coordinates: dict[str, Any] = {dim: coordinate(labels).tolist() for dim, labels in axes.items()}
        return xr.Dataset(variables, {"estimator": list(self.cell.methods)} | coordinates, attributes)

    def _steps(self, block: Block) -> dict[str, Any]:
        """Return the result of each step that has not failed, under `step <label>`."""
        assert self.cell.config
        specs = [*self.cell.methods.values(), *self.cell.config.metrics.values()]
        steps = {label: step for spec in specs for part in reversed(spec.walk()) for label, step in part.steps.items()}
        results = {}
        for label, step in steps.items():
            with suppress(Exception, SystemExit):
                results[f"step {label}"] = own_steps(self.task).value(label, step, block, batched=False)
        return results

    def _dims(self, name: str, value: Any) -> list[str] | None:
        """Return the dimensions of some data, or None if they are not an array of numbers."""
        if not isinstance(value, np.ndarray | np.generic | int | float) or np.asarray(value).dtype.kind not in "biufc":
            return None
        if self.task.open_metrics:
            return [f"{name}_axis{axis}" for axis in range(np.ndim(value))]
        return ["point", "axis"][: np.ndim(value)]

    def _metrics(self, work_result: WorkResult, axes: Axes) -> dict[str, Any]:
        metrics = {metric.name: metric for metric in self.study.metrics}
        exact = [metric.name for metric in self.study.metrics if metric.exact]
        shared = _first_trial(work_result.shared) | self.task.exact(exact, None)
        own = [
            _first_trial(result) | self.task.exact(exact, method)
            for result, method in zip(work_result.results, self.unit.methods, strict=True)
        ]
        variables = {}
        for name in dict.fromkeys([*metrics, *(name for values in own for name in values)]):
            dims = list(metrics[name].inner_dims) if name in metrics else []
            absent = np.full((self.cell.models,) * len(dims), np.nan)
            is_shared = name in metrics and metrics[name].shared
            given = [values.get(name, np.nan) for values in ([shared] if is_shared else own)]
            if any(isinstance(value, Labelled) for value in given):
                dims, rows = _by_label(name, given, axes)
                variables[name] = (dims, rows[0]) if is_shared else (["estimator", *dims], rows)
            elif is_shared:
                variables[name] = dims, shared.get(name, absent)
            else:
                variables[name] = ["estimator", *dims], np.array([values.get(name, absent) for values in own])
        return variables

    def _details(self, block: Block, work_result: WorkResult) -> dict[str, Any]:
        """Return what the task shows of each method beside its metrics, such as its fit. NaN where it has none."""
        own = [
            {} if result.failed else self.task.details(block, Call(self.task, method, "method"))
            for result, method in zip(work_result.results, self.unit.methods, strict=True)
        ]
        absent = {name: np.full(np.shape(value), np.nan) for details in own for name, value in details.items()}
        return {
            name: (["estimator", "model" if name == "weight" else "point"], [details.get(name, nan) for details in own])
            for name, nan in absent.items()
        }

    def _attributes(self, work_result: WorkResult) -> dict[str, Any]:
        results = [*zip(self.cell.methods, work_result.results, strict=True), (SHARED, work_result.shared)]
        causes = {label: cause for label, result in results for cause, _ in result.failures.values()}
        return {
            "study": self.study.name,
            "at": dict(self.cell.levels),
            "trial": self.trial,
            "failures": {label: f"{cause.error}\n{cause.traceback}".rstrip() for label, cause in causes.items()},
            "warnings": {label: list(result.warnings) for label, result in results if result.warnings},
        }


def _first_trial(result: MethodResult) -> dict[str, Any]:
    return {name: values if isinstance(values, Labelled) else values[0] for name, values in result.values.items()}


def _stated(name: str, truth: Labelled) -> Any:
    """Return a vector that the scenario states, along a dimension of its own."""
    (labels,) = truth.axes.values()
    return xr.DataArray(truth.values[0], {f"{name}_index": list(labels)})


def _by_label(name: str, given: list[Any], axes: Axes) -> tuple[list[str], Any]:
    """Return the dimensions of an output that has labels or text, and a row for each of the `given` values."""
    forms = {labelled(one).form for one in given if isinstance(one, Labelled) or not np.isnan(one)}
    if len(forms) > 1:
        raise InputError(form_problem(name, *list(forms)[:2]))
    ((dims, is_text),) = forms
    absent = np.full([len(axes[dim]) for dim in dims], np.nan)
    rows = np.array([one.along(axes)[0] if isinstance(one, Labelled) else absent for one in given])
    codes = {text: code for one in given if isinstance(one, Labelled) for text, code in (one.categories or {}).items()}
    return list(dims), decoded(rows, codes) if is_text else rows


class Debugger(Watcher):
    """A debugger collects the exceptions of a replayed trial, but not those of a block that another may have spoilt."""

    def __init__(self) -> None:
        self.errors: list[BaseException] = []
        self._relevant = False

    def begin(self, invocation: Invocation) -> None:
        self._relevant = invocation.trials == 1 or (invocation.position == DATA and invocation.step == NO_STEP)

    def failed(self, error: BaseException) -> None:
        if self._relevant:
            self.errors.append(error)

    def open(self) -> None:
        """Open a session of pdb for each exception, in the frame that raised it."""
        for error in self.errors:
            pdb.post_mortem(_from_users_code(error.__traceback__))


def _from_users_code(traceback: TracebackType | None) -> TracebackType | None:
    while traceback and traceback.tb_next and traceback.tb_frame.f_code.co_filename.startswith(PACKAGE):
        traceback = traceback.tb_next
    return traceback
