"""Where the signal is observed: fixed points, or a law to draw them from."""

from typing import Protocol, runtime_checkable

import numpy as np

from mcsim.arrays import Floats
from mcsim.registry import design


@runtime_checkable
class DesignLaw(Protocol):
    """A distribution on [0, 1]. Regression draws from it in every trial, and denoising once."""

    def draw(self, rng: np.random.Generator, count: int) -> Floats:
        """That many independent points."""

    def density(self, x: Floats) -> Floats:
        """The density (m,) at the points x."""


class Uniform:
    def draw(self, rng: np.random.Generator, count: int) -> Floats:
        return rng.random(count)

    def density(self, x: Floats) -> Floats:
        return np.ones(len(x))


@design(tasks=("denoising",))
def regular(n: int) -> Floats:
    """x_i = i/n for i = 1, ..., n."""
    return np.arange(1, n + 1) / n


@design
def uniform() -> DesignLaw:
    """Independent uniform points on [0, 1]."""
    return Uniform()
