"""Errands are small work units that a run needs answered before its trials, and whose results it does not store."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from mcsim.components import Spec
from mcsim.core.trial_sets import TrialSet
from mcsim.engine.allocation import work_unit
from mcsim.engine.checks.samples import cells_with_users_code
from mcsim.runtime.results import WorkResult
from mcsim.runtime.work_units import WorkUnit
from mcsim.scenario import Study

RunErrands = Callable[[Mapping[str, WorkUnit]], dict[str, WorkResult]]
"""This runs named work units on the cluster, and returns their results under the same names."""


class Errands:
    """This work source hands out a fixed set of work units, and keeps their `results`."""

    share = guess = 0.0  # They are never worth starting processes for.

    def __init__(self, units: Mapping[str, WorkUnit]) -> None:
        self._waiting = list(units.items())
        self.results: dict[str, WorkResult] = {}

    def take(self, seconds: float, threads: int) -> list[tuple[str, WorkUnit]]:
        count = min(1 + len(self._waiting) // (2 * threads), 200)
        batch, self._waiting = self._waiting[:count], self._waiting[count:]
        return batch

    def settle(self, batch: list[tuple[str, WorkUnit]], work_results: list[WorkResult]) -> None:
        self.results |= {name: result for (name, _), result in zip(batch, work_results, strict=False)}
        self._waiting += batch[len(work_results) :]


def compile_first(studies: Sequence[Study], run: RunErrands) -> None:
    """Run one trial with each function that has `compiled=True`, so that what Numba refuses stops the run at once.

    Numba compiles for the types of a call's arguments, which only a trial shows.
    """
    units: dict[str, WorkUnit] = {}
    for study in studies:
        if not any(part.component.compiled for spec in _specs(study) for part in spec.walk()):
            continue
        covered: set[tuple[object, ...]] = set()
        for cell, _ in cells_with_users_code(study):
            assert cell.config
            for methods in [(), *((method,) for method in cell.methods.values())]:
                metrics = tuple(metric for metric in study.metrics if methods or metric.shared)
                unit = work_unit(study, cell.config, methods, TrialSet.span(0, 1), metrics=metrics)
                if compilations := _compilations(unit) - covered:
                    covered |= compilations
                    units[str(len(units))] = unit
    if units:
        run(units)


def _specs(study: Study) -> Iterator[Spec]:
    for cell in study.cells:
        if cell.config:
            yield from [cell.config.spec, *cell.methods.values(), *cell.config.metrics.values()]


def _compilations(unit: WorkUnit) -> set[tuple[object, ...]]:
    """Return a key for each compiled function of the work unit: itself, what draws its data, and its parameters' types.

    There are none if a plain function there has `verify=False`, since such a function is never run an extra time.
    """
    parts = [part for spec in unit.specs for part in spec.walk()]
    if not all(part.component.verify or part.component.compiled for part in parts):
        return set()
    drawn_by = tuple(part.component for part in unit.config.spec.walk())
    return {
        (part.component, drawn_by, *map(type, part.arguments.values())) for part in parts if part.component.compiled
    }
