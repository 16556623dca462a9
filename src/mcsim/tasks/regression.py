"""`task: regression`: estimate s from i.i.d. pairs with Y = s(X) + σ(X)ε (Arlot 2011)."""

import json
from collections.abc import Collection
from functools import lru_cache
from typing import Annotated, Any, Self

import numpy as np
from annotated_types import Ge

from mcsim.arrays import Floats
from mcsim.data.quadrature import integrate
from mcsim.errors import InputError
from mcsim.estimators.members import Members
from mcsim.estimators.regression import Population, RegressogramFits, Regressograms
from mcsim.estimators.selection import ByPiece
from mcsim.lazy import lazy
from mcsim.registry import Component, Default, Kind, NonNegative, Parameter, Spec, build
from mcsim.tasks.base import Block, Method, Metric, Signal, Task, Values, block_size, norm_of, signal_values
from mcsim.tasks.seeds import Seeds


@lru_cache(maxsize=1024)
def _without_factor(key: str) -> str:
    return json.dumps({name: value for name, value in json.loads(key).items() if name != "factor"})


class RegressionBlock(Block):
    per_trial = frozenset({"x", "y"})

    def __init__(self, task: "Regression", first: int, x: Floats, y: Floats) -> None:
        self.task, self.first, self.size, self.x, self.y = task, first, len(y), x, y
        self.n, self.family, self.population = task.n, task.family, task.population
        self._penalties: dict[str, ByPiece | Floats] = {}

    @lazy
    def fits(self) -> RegressogramFits:
        return self.family.fit(self.x, self.y)

    @lazy
    def losses(self) -> ByPiece:
        return self.population.loss(self.fits)

    def penalty(self, method: Method) -> ByPiece | Floats:
        """The method's penalty before its `factor`. Methods that differ only in that share it."""
        if "rng" in method.spec.component.needs:
            return method.run(self)  # type: ignore[no-any-return]
        key = _without_factor(method.spec.key)
        if key not in self._penalties:
            self._penalties[key] = method.run(self)
        return self._penalties[key]

    def where_admissible(self, quantity: ByPiece | Floats) -> Floats:
        """Values (trials, models), NaN where the model is not admissible."""
        by_model = self.family.partitions.by_model
        return np.where(by_model(self.fits.barrier) == 0, by_model(quantity), np.nan)

    def take(self, trial: int) -> Self:
        rows = slice(trial - self.first, trial - self.first + 1)
        return type(self)(self.task, trial, self.x[rows], self.y[rows])

    def data(self) -> dict[str, Any]:
        return {"x": self.x[0], "y": self.y[0], "truth": self.task.signal(self.x[0])}


class Regression(Task):
    name = "regression"
    data_keys = ("n", "design", "signal", "normalize", "noise")
    method_kinds = ("penalty",)
    handed = frozenset({"n", "x", "y", "family", "fits", "population"})
    metrics = (
        Metric("loss", "E(ŝ(X) − s(X))², exactly"),
        Metric("oracle_loss", "the least loss of any admissible model in that trial", shared=True),
        Metric("selected", "the position of the selected model"),
        Metric("penalty", "each model's penalty, with the method's factor", per_model=True),
        Metric("ideal_penalty", "each model's p₁ + p₂", shared=True, per_model=True),
    )

    def __init__(
        self,
        seeds: Seeds,
        *,
        n: Annotated[int, Ge(2)],
        signal: Signal,
        normalize: bool = False,
        design: Annotated[Spec, Kind("design"), Default("uniform")],
        noise: Annotated[Spec, Kind("noise"), Default("gaussian")],
        family: Annotated[list[Annotated[Spec, Kind("family")]], Default("regressogram")],
    ) -> None:
        self.seeds, self.n, self.block_size, self._data = seeds, n, block_size(n, 1 << 17), seeds.stream("data")
        self.resources = {"n": n}
        self.design, self.noise = design.build(self.resources), noise.build(self.resources)
        self.family = Regressograms.union(build(family, self.resources))
        self._signal, self._norm = build(signal, self.resources), 1.0
        if normalize:
            self._norm = norm_of(self._integrals(np.array([0.0, 1.0]), 0)[2, 0])
        centre = float(self.signal((np.arange(256) + 0.5) / 256).mean())
        partitions = self.family.partitions
        self.population = Population(partitions, n, self._integrals(partitions.edges, centre), centre)

    def signal(self, x: Floats) -> Floats:
        values = signal_values(self._signal, x)
        return values if self._norm == 1 else values / self._norm

    def _integrals(self, edges: Floats, centre: float) -> Floats:
        def moments(x: Floats) -> Floats:
            s = self.signal(x) - centre
            return np.asarray(self.design.density(x) * np.array([np.ones_like(s), s, s**2, self.noise.scale(x) ** 2]))

        try:
            return integrate(moments, edges)
        except InputError as error:
            error.key = error.key or "signal"
            raise

    @classmethod
    def options(cls, component: Component) -> dict[str, Parameter]:
        return {"factor": Parameter(NonNegative, 1)}

    def members(self) -> Members:
        return self.family.partitions.members

    def draw(self, number: int) -> Block:
        rng, count = self._data(number), self.block_size * self.n
        x = self.design.draw(rng, count)
        y = self.noise.law(rng, count)
        y *= self.noise.scale(x)
        y += self.signal(x)
        return RegressionBlock(self, number * self.block_size, x.reshape(-1, self.n), y.reshape(-1, self.n))

    def evaluate(self, block: RegressionBlock, method: Method, metrics: Collection[str]) -> Values:
        penalty, factor = block.penalty(method), method.spec.arguments["factor"]
        selected = block.fits.select(penalty, factor)
        values = {"loss": self.family.partitions.at(block.losses, selected), "selected": selected}
        if "penalty" in metrics:
            values["penalty"] = factor * block.where_admissible(penalty)
        return values

    def unusable(self, values: Values) -> dict[str, Any]:
        if not (reasons := super().unusable(values)):
            return {}
        none = values["selected"] < 0
        others = {reason: failed & ~none for reason, failed in reasons.items()}
        return {"no model is admissible and has a finite criterion": none, **others}

    def measure(self, block: RegressionBlock, metrics: Collection[str]) -> Values:
        partitions, population = self.family.partitions, self.population
        values = {"oracle_loss": partitions.at(block.losses, partitions.minimize(block.losses))}
        if "ideal_penalty" in metrics:
            ideal = ByPiece(population.p1(block.fits).values + population.p2(block.fits).values)
            values["ideal_penalty"] = block.where_admissible(ideal)
        return values
