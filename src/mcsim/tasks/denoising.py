"""`task: denoising`: recover f from y = f + ξ on a fixed design (Dalalyan & Salmon 2011)."""

from collections.abc import Collection
from typing import Annotated, Any, Self

import numpy as np

from mcsim.arrays import Floats
from mcsim.data.designs import DesignLaw
from mcsim.errors import InputError
from mcsim.estimators.members import Members
from mcsim.estimators.smoothers import Covariance, Estimate, Family, Fits, union
from mcsim.kernels import kernel
from mcsim.lazy import lazy
from mcsim.registry import Count, Default, Kind, Spec, build
from mcsim.tasks.base import Block, Method, Metric, Signal, Task, Values, block_size, norm_of, signal_values
from mcsim.tasks.seeds import Seeds


class DenoisingBlock(Block):
    per_trial = frozenset({"y"})

    def __init__(self, task: "Denoising", first: int, y: Floats) -> None:
        self.task, self.first, self.size, self.y = task, first, len(y), y
        self.n, self.x, self.family, self.covariance = task.n, task.x, task.family, task.covariance

    @lazy
    def fits(self) -> Fits:
        assert self.family
        return self.family.fit(self.y)

    def take(self, trial: int) -> Self:
        return type(self)(self.task, trial, self.y[trial - self.first][None].copy())

    def data(self) -> dict[str, Any]:
        return {"x": self.x, "y": self.y[0], "truth": self.task.truth}


class Denoising(Task):
    name = "denoising"
    data_keys = ("n", "design", "signal", "normalize", "noise")
    handed = frozenset({"n", "x", "y", "family", "fits", "covariance"})
    metrics = (
        Metric("loss", "‖f̂ − f‖²/n"),
        Metric("error", "‖f̂ − f‖₂"),
        Metric("oracle_loss", "the least loss of any member of the family in that trial", shared=True),
        Metric("selected", "the position of the selected member"),
    )

    def __init__(
        self,
        seeds: Seeds,
        *,
        n: Count,
        signal: Signal,
        normalize: bool = False,
        design: Annotated[Spec, Kind("design"), Default("regular")],
        noise: Annotated[Spec, Kind("noise"), Default("gaussian")],
        family: list[Annotated[Spec, Kind("family")]] | None = None,
    ) -> None:
        self.seeds, self.n, self.block_size, self._data = seeds, n, block_size(n, 1 << 16), seeds.stream("data")
        rng = seeds.stream("design", only=("n", "design"))()
        points = design.build({"n": n, "rng": rng})
        self.x = points.draw(rng, n) if isinstance(points, DesignLaw) else points
        self.resources = {"n": n, "x": self.x}
        self.truth = signal_values(build(signal, self.resources), self.x)
        if normalize:
            self.truth = self.truth / norm_of(float(np.mean(self.truth**2)))
        self.noise = noise.build(self.resources)
        self._scale = self.noise.scale(self.x)
        self.covariance = Covariance(self._scale**2)
        self.family: Family | None = union(*build(family, self.resources)) if family else None

    def check(self, method: Spec, metrics: Collection[str]) -> None:
        super().check(method, metrics)
        if self.family is None and {"family", "fits"} & set(method.component.needs):
            raise InputError(
                f"{method.component.name} needs a `family` in its study, such as `family: knn`", method.where
            )

    def members(self) -> Members:
        return self.family.members if self.family else {}

    def draw(self, number: int) -> Block:
        y = self.noise.standard(self._data(number), self.block_size, self.n)
        _scale_and_shift(y.T, self._scale, self.truth)
        return DenoisingBlock(self, number * self.block_size, y)

    def evaluate(self, block: DenoisingBlock, method: Method, metrics: Collection[str]) -> Values:
        result = method.run(block)
        estimate = result if isinstance(result, Estimate) else Estimate(np.asarray(result, dtype=float))
        expected = block.y.shape if method.spec.component.batched else (self.n,)
        if estimate.fitted.shape not in (expected, block.y.shape):
            raise ValueError(
                f"the method must return the fitted values, of shape {expected}, not {estimate.fitted.shape}"
            )
        squared_error = _squared_errors(np.ascontiguousarray(np.atleast_2d(estimate.fitted).T), self.truth)
        values = {"loss": squared_error / self.n, "error": np.sqrt(squared_error)}
        return values if estimate.selected is None else values | {"selected": np.atleast_1d(estimate.selected)}

    def measure(self, block: DenoisingBlock, metrics: Collection[str]) -> Values:
        if self.family is None:
            return {}
        truth = np.repeat(self.truth[:, None], block.size, axis=1).T
        return {"oracle_loss": self.family.distances(block.y, truth).min(axis=1) / self.n}


@kernel
def _scale_and_shift(columns: Floats, scale: Floats, shift: Floats) -> None:
    for i in range(len(columns)):
        factor, offset = scale[i], shift[i]
        for t in range(columns.shape[1]):
            columns[i, t] = offset + factor * columns[i, t]


@kernel
def _squared_errors(columns: Floats, truth: Floats) -> Floats:
    sums = np.zeros(columns.shape[1])
    for i in range(len(columns)):
        value = truth[i]
        for t in range(columns.shape[1]):
            sums[t] += (columns[i, t] - value) ** 2
    return sums
