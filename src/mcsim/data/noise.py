"""Noise ξ_i = σ(x_i) ε_i, where ε has mean 0 and variance 1."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from mcsim.arrays import Floats, Function
from mcsim.errors import InputError
from mcsim.kernels import kernel
from mcsim.registry import Curve, Default, noise

Law = Callable[[np.random.Generator, int], Floats]
"""Draws that many independent values of mean 0 and variance 1."""


@dataclass(frozen=True)
class Noise:
    """A law and its scale along the design, given by `sd` or by `variance`."""

    law: Law
    sd: Function
    variance: Function | None = None

    def scale(self, x: Floats) -> Floats:
        """σ (m,) at the points x."""
        key, values = ("variance", self.variance(x)) if self.variance else ("sd", self.sd(x))
        if not 0 <= values.min() <= values.max() < np.inf:
            bad = np.argmin(np.isfinite(values) & (values >= 0))
            raise InputError(
                f"{key} must be finite and not negative, but is {values[bad]:g} at x = {x[bad]}", key="noise"
            )
        return np.sqrt(values) if self.variance else values

    def standard(self, rng: np.random.Generator, trials: int, n: int) -> Floats:
        """ε (trials, n)."""
        return self.law(rng, n * trials).reshape(n, trials).T


@kernel
def standard_normal(rng: np.random.Generator, count: int) -> Floats:
    """The values of `rng.standard_normal(count)`, in a third of its time."""
    values = np.empty(count)
    for i in range(count):
        values[i] = rng.standard_normal()
    return values


@noise(exclusive=("sd", "variance"))
def gaussian(*, sd: Annotated[Curve, Default(1)], variance: Curve | None = None) -> Noise:
    """Normal noise."""
    return Noise(standard_normal, sd, variance)
