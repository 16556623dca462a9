"""`task: regression`: estimate s from i.i.d. pairs with Y = s(X) + σ(X)ε (Arlot 2011)."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import Annotated

import numpy as np
from annotated_types import Ge

from mcsim.components import Default, Kind, Spec
from mcsim.core.arrays import Floats
from mcsim.core.errors import InputError
from mcsim.core.outputs import MODEL, TRIAL
from mcsim.core.seeds import Seeds
from mcsim.data.curves import on_a_copy, require_moderate, require_pointwise
from mcsim.data.noise import Noise, build_noise
from mcsim.estimators.regression import RegressionPopulation, RegressogramFits, Regressograms
from mcsim.estimators.selection import ByPiece
from mcsim.tasks.base import Block, Metric, Signal, norm_of
from mcsim.tasks.selection import METRICS, RISK, Families, SelectionBlock
from mcsim.tasks.supervised import RandomDesign, Supervised


class Regression(Supervised):
    """This task scores an estimate by its mean squared distance from s under the design's law."""

    name = "regression"
    data_keys = ("n", "design", "signal", "normalize", "noise")
    family_type = Regressograms
    metrics = (
        Metric("loss", "E(ŝ(X) − s(X))²"),
        *METRICS,
        RISK,
        Metric(
            "ideal_penalty", "each model's p₁ + p₂; without bins, (P − P_n) γ(ŝ_m)", owner="trial", dims=(TRIAL, MODEL)
        ),
        Metric("p1", "each model's Σ p_λ (β̂_λ − β_λ)²", owner="trial", dims=(TRIAL, MODEL)),
        Metric("p2", "each model's Σ p̂_λ (β̂_λ − β_λ)²", owner="trial", dims=(TRIAL, MODEL)),
        Metric("delta", "each model's (P_n − P) γ(s_m)", owner="trial", dims=(TRIAL, MODEL)),
    )

    def __init__(
        self,
        seeds: Seeds,
        *,
        n: Annotated[int, Ge(2)],
        signal: Signal,
        normalize: bool = False,
        design: RandomDesign,
        noise: Annotated[Spec, Kind("noise"), Default("gaussian")],
        family: Annotated[Families, Default("regressogram")],
    ) -> None:
        super().__init__(seeds, n, signal, design)
        self.noise, self._noise_name = build_noise(noise, self.resources), noise.component.name
        self._norm = 1.0
        self._check_noise(noise)
        if isinstance(law := self.noise, Noise) and not noise.trusted:  # Its scale is a user's signal.
            self.noise = replace(law, sd=on_a_copy(law.sd), variance=law.variance and on_a_copy(law.variance))
            require_pointwise(self.noise.scale, self.design.probes, "noise")
        if normalize:
            self._norm = norm_of(self.integrals(partial(self._moments, centre=0))[2, 0])
        self._centre = float(self._moments(self.design.probes, 0)[1].mean())
        self.build_family(family, self.resources, "regressogram")

    def check_data(self) -> None:
        """Refuse a signal or a variance that has no integral. Beyond the line that would take too long."""
        if self.design.dimension == 1 and self._norm == 1:  # Normalizing has integrated them.
            self.integrals(partial(self._moments, centre=0))

    def _check_noise(self, spec: Spec) -> None:
        if isinstance(self.noise, Noise):
            correlated, self._variance_known = self.noise.correlated, True
        else:
            declared = self.noise.covariance(self.design.probes[: min(self.n, 100)])
            correlated, self._variance_known = np.ndim(declared) > 1, declared is not None  # type: ignore[arg-type]
        if correlated:
            raise InputError(
                f"noise {self._noise_name} is correlated here, and task regression draws independent pairs. "
                "Remove `ar1` or the covariance matrix, or use task denoising",
                spec.where,
            )

    def truth(self, x: Floats) -> Floats:
        values = super().truth(x)
        return values if self._norm == 1 else values / self._norm

    def _variance(self, x: Floats) -> Floats:
        """Return σ(x)². Where a user's noise does not declare it, `check` refuses all that would use it."""
        if isinstance(self.noise, Noise):
            require_moderate(sd := self.noise.scale(x), x, "noise", "the standard deviation")
            return sd**2
        declared = self.noise.covariance(x)
        return np.broadcast_to(0.0 if declared is None else declared, len(x))

    def _moments(self, x: Floats, centre: float) -> Floats:
        require_moderate(s := self.truth(x), x, "signal")
        s = s - centre
        return np.array([np.ones_like(s), s, s**2, self._variance(x)])

    def build_population(self) -> RegressionPopulation:
        partitions, (_, s, _, variances) = self.family.models, self._moments(self.design.probes, self._centre)
        error = float(np.spacing(abs(self._centre)))  # Under a large offset, s less its centre is only this exact.
        rounding = [0, error, error * (2 * np.abs(s).max() + error), 0]
        integrals = self.integrals(partial(self._moments, centre=self._centre), partitions, rounding)
        return RegressionPopulation(partitions, self.n, integrals, self._centre, float(variances.max()))

    def check(self, method: Spec, metrics: Collection[str]) -> None:
        super().check(method, metrics)
        needing = [f"the metric {name}" for name in ("risk", "delta") if name in metrics]
        if self.refits and "ideal_penalty" in metrics:
            needing.append(f"the metric ideal_penalty of family {self.family.name}")
        if "population" in method.component.needs and method.arguments.get("variance", "mean") in ("mean", "max"):
            needing.append(method.component.name)
        if needing and not self._variance_known:
            raise InputError(
                f"{needing[-1]} needs the true variance, which noise {self._noise_name} does not declare. "
                "Give it as @mcsim.noise(covariance=lambda x: ...)"
            )

    def draw(self, number: int) -> Block:
        rng = self._data(number)
        x = self.design.draw(rng, self.block_size, self.n)
        if isinstance(self.noise, Noise):
            y = self.noise.law(rng, len(x))
            y *= self.noise.scale(x)
        else:
            y = np.concatenate([self.noise.draw(rng, sample) for sample in np.split(x, self.block_size)])
        y += self.truth(x)
        return self.block(number, x, y)

    def excess(self, estimates: Floats, truth: Floats) -> Floats:
        return (estimates - truth) ** 2

    def least_risk(self) -> float:
        return float(self.integrals(lambda x: self._variance(x)[None])[0, 0])

    def by_piece(self, block: SelectionBlock, metric: str) -> ByPiece:
        population: RegressionPopulation = self.population
        assert isinstance(block.fits, RegressogramFits)
        if metric == "delta":
            return population.delta(block.fits)
        p1, p2 = population.errors(block.fits)
        return {"p1": p1, "p2": p2, "ideal_penalty": ByPiece(p1.values + p2.values)}[metric]
