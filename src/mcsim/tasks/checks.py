"""Catching a batched function whose rows depend on each other, which would make a trial depend on its neighbours.

What takes data is compared with itself among other neighbours. What draws is tested for rows that are more alike, or
less, within a block than between blocks.
"""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from mcsim.arrays import Floats
from mcsim.errors import InputError
from mcsim.registry import Spec
from mcsim.registry.global_state import borrowed_global_state
from mcsim.tasks.base import RESULT, Block, Method, Metric, Task, Values
from mcsim.tasks.calling import Call, Draws
from mcsim.tasks.digest import arrays_in
from mcsim.tasks.listening import Listener
from mcsim.tasks.rows import rows_of, stacked
from mcsim.tasks.scoring import MetricFunction, Scorer
from mcsim.tasks.setup import Setup
from mcsim.tasks.simulation import prepared

_BLOCKS = 30
_LEVEL = 1e-12  # Of each analysis of variance.
_DRAWN = "the rows of a block are not independent. Each row is a trial: draw anew for each"
_CHANGES = "a row's result changes with the other rows. Each row is a trial: reduce along axis=1"


def check_batched(setup: Setup, method_specs: Sequence[Spec], metrics: Sequence[Metric]) -> None:
    """Raise InputError for a user's batched function whose rows depend on each other.

    One that raises passes here: that is a failure of its trials.
    """
    task = prepared(setup)
    if task.block_size == 1:
        return
    with borrowed_global_state(), Listener().listening():
        for spec, how, depends in _suspicions(task, setup, method_specs, metrics):
            found = False
            with suppress(Exception, SystemExit):
                found = depends()
            if found:
                component = spec.component
                problem = f"the {component.kind} {component.name} makes trials depend on each other: {how}"
                raise InputError(problem, component.where or spec.where)


def _suspicions(
    task: Task, setup: Setup, methods: Sequence[Spec], metrics: Sequence[Metric]
) -> Iterator[tuple[Spec, str, Callable[[], bool]]]:
    for spec in filter(_is_suspect, setup.spec.walk()):
        if spec.component.kind in ("generator", "noise"):
            yield spec, _DRAWN, partial(_data_are_clustered, task)
    for spec in filter(_is_suspect, methods):
        yield spec, _CHANGES, partial(_method_sees_neighbours, task, spec)
        if "rng" in spec.component.needs:
            yield spec, _DRAWN, partial(_results_are_clustered, task, spec)
    for metric in metrics:
        if metric.spec and _is_suspect(metric.spec):
            for method in [None] if metric.shared else methods:
                yield metric.spec, _CHANGES, partial(_metric_sees_neighbours, task, metric, method)


def _is_suspect(spec: Spec) -> bool:
    return spec.component.batched and not spec.component.builtin


class _AmongStrangers(Call):
    """A call in which every trial but that in `row` is taken from the `other` block."""

    def __init__(self, task: Task, spec: Spec, row: int, other: Block) -> None:
        super().__init__(task, spec, "method")
        self.row, self.other, self.rng = row, other, np.random.default_rng(0)

    def __call__(self, block: Block, result: Any = None) -> Any:
        value = super().__call__(block, result)
        # At once: scoring takes long, and meanwhile another thread may draw from the global generators.
        self.draws = [self.rng.random(), *_global_draws()]
        return value

    def argument(self, block: Block, name: str, result: Any) -> Any:
        if name == "rng":
            return self.rng
        own = super().argument(block, name, result)
        if name not in block.per_trial:
            return own
        others = super().argument(self.other, name, result)
        return stacked([rows_of(own if row == self.row else others, row) for row in range(block.size)])

    def outcome(self, task: Task, spec: Spec, block: Block) -> tuple[Values, list[float]]:
        """The values in its row, and numbers that tell how much was drawn from each generator."""
        metrics = ["penalty"] if spec.component.kind == "penalty" else []
        values = _row(task.evaluate(block, Method(spec, self), metrics), self.row)
        return values, self.draws


def _global_draws() -> list[float]:
    return [np.random.random(), random.random()]  # noqa: NPY002


def _method_sees_neighbours(task: Task, spec: Spec) -> bool:
    block, other = Draws(task)(0), Draws(task)(1)
    for row in 0, block.size - 1:
        (own, draws), (mixed, others) = (
            _AmongStrangers(task, spec, row, neighbours).outcome(task, spec, block) for neighbours in (block, other)
        )
        # Where the data decide how much is drawn, a row gets other random numbers, which does no harm.
        if draws == others and _differ(own, mixed):
            return True
    # What is handed of mcsim's own, such as `fits`, cannot be mixed, so the trial is also run alone.
    alone, _ = _AmongStrangers(task, spec, 0, block.take(row)).outcome(task, spec, block.take(row))
    return _drew_nothing(task, spec, draws) and _differ(own, alone)


def _drew_nothing(task: Task, spec: Spec, draws: list[float]) -> bool:
    task.seeds.stream("method", spec.canonical).seed_global_state(0)
    return draws == [np.random.default_rng(0).random(), *_global_draws()]


def _metric_sees_neighbours(task: Task, metric: Metric, method: Spec | None) -> bool:
    assert metric.spec
    block, scorer = Draws(task)(0), Scorer(task, method, [metric])
    # The method may be slow, and any results that differ will do.
    few = [scorer.score(block.take(trial))[RESULT][0] for trial in range(3)] if method else [None]
    results, trials = [few[row % len(few)] for row in range(block.size)], [block.take(0), block.take(block.size - 1)]
    function, values = MetricFunction(task, metric.name, metric.spec), {RESULT: results}
    whole = function(block, block, values)
    alone = np.concatenate([function(trial, block, values) for trial in trials])
    return "rng" not in metric.spec.component.needs and _differ({"": whole[[0, -1]]}, {"": alone})


def _row(values: Values, row: int) -> Values:
    return {name: value[row] for name, value in values.items() if name != RESULT}


def _differ(first: Values, second: Values) -> bool:
    return any(not np.allclose(first[name], second[name], rtol=1e-7, atol=1e-12, equal_nan=True) for name in first)


def _data_are_clustered(task: Task) -> bool:
    def features(trial: Block) -> list[float]:
        arrays = [array.astype(float) for array in arrays_in(trial.data()) if array.size]
        return [value for array in arrays for value in (array.flat[0], array.flat[-1], array.mean(), (array**2).mean())]

    blocks = map(Draws(task), range(_BLOCKS))
    return _clustered(np.array([[features(b.take(b.first + row)) for row in range(b.size)] for b in blocks]))


def _results_are_clustered(task: Task, spec: Spec) -> bool:
    scorer, blocks = Scorer(task, spec, []), map(Draws(task), range(_BLOCKS))
    return _clustered(np.array([np.column_stack(list(scorer.score(block).values())) for block in blocks]))


def _clustered(values: Floats) -> bool:
    """Whether the F-test, on either side, finds that blocks matter in any feature of (blocks, trials, features)."""
    from scipy.special import fdtr, fdtrc

    blocks, trials, _ = values.shape
    varying = values.std(axis=(0, 1)) > 1e-9 * np.abs(values).max(axis=(0, 1)) + 1e-12
    values, degrees = values[:, :, varying], (blocks - 1, blocks * (trials - 1))
    with np.errstate(divide="ignore"):
        ratio = trials * values.mean(axis=1).var(axis=0, ddof=1) / values.var(axis=1, ddof=1).mean(axis=0)
    return bool((np.minimum(fdtr(*degrees, ratio), fdtrc(*degrees, ratio)) < _LEVEL).any())
