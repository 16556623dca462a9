"""Laws of exchangeable resampling weights W₁, ..., W_n, with the constants of Arlot (2009)."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Annotated

from annotated_types import Gt, Lt

from mcsim.arrays import Floats
from mcsim.estimators.selection import inverse_moments
from mcsim.registry import AtMost, Count, Default, decorator

weights = decorator("weights")


@dataclass(frozen=True)
class Weights(ABC):
    """A law of weights on n points. Below, `c` holds numbers of points in a bin, from 2 to n."""

    n: int

    @property
    @abstractmethod
    def constant(self) -> float:
        """C_{W,∞}, which makes the penalty unbiased for full bins."""

    @abstractmethod
    def r1(self, c: Floats) -> Floats:
        """R₁ = E[(W₁ − Ŵ_λ)²/Ŵ_λ² | Ŵ_λ > 0], where Ŵ_λ is the bin's mean weight."""

    def r2(self, c: Floats) -> Floats:
        """R₂ = E[(W₁ − Ŵ_λ)²/Ŵ_λ]. For subsampling it is 1/C at every count."""
        return 0 * c + 1 / self.constant


@dataclass(frozen=True)
class Efron(Weights):
    m: int

    @property
    def constant(self) -> float:
        return self.m / self.n

    def r1(self, c: Floats) -> Floats:
        return self.r2(c) * inverse_moments.binomial(self.m, c / self.n)

    def r2(self, c: Floats) -> Floats:
        return (1 - 1 / c) / self.constant


@dataclass(frozen=True)
class Rademacher(Weights):
    p: float

    @property
    def constant(self) -> float:
        return self.p / (1 - self.p)

    def r1(self, c: Floats) -> Floats:
        return inverse_moments.binomial(c, self.p) / self.p - 1


@dataclass(frozen=True)
class HoldOut(Weights):
    q: int

    @property
    def constant(self) -> float:
        return self.q / (self.n - self.q)

    def r1(self, c: Floats) -> Floats:
        return self.n / self.q * inverse_moments.hypergeometric(self.n, c, self.q) - 1


@weights
def efron(n: int, *, m: Annotated[Count | None, Default("n")] = None) -> Weights:
    """The bootstrap: m draws with replacement."""
    return Efron(n, m or n)


@weights
def rademacher(n: int, *, p: Annotated[float, Gt(0), Lt(1)] = 0.5) -> Weights:
    """Each point is kept with probability p."""
    return Rademacher(n, p)


@weights
def hold_out(n: int, *, q: Annotated[Count | None, AtMost("n - 1"), Default("n // 2")] = None) -> Weights:
    """A random subset of q points."""
    return HoldOut(n, q or n // 2)


@weights
def leave_one_out(n: int) -> Weights:
    """All points but one."""
    return HoldOut(n, n - 1)
