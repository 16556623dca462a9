"""What every family of smoothers offers. Each works from its own structure, and none need hold an n × n matrix."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from mcsim.arrays import Floats
from mcsim.errors import InputError
from mcsim.estimators.members import Members, join
from mcsim.estimators.smoothers.covariance import Covariance
from mcsim.lazy import lazy


class Family(ABC):
    """K matrices A_λ of size n × n. Below, `y` is (trials, n) and `weights` is (trials, K)."""

    n: int
    members: Members

    def __len__(self) -> int:
        return len(next(iter(self.members.values())))

    def fit(self, y: ArrayLike) -> "Fits":
        """Apply the family to one vector of observations (n,), or to many (trials, n)."""
        values = np.asarray(y, dtype=float)
        if values.ndim not in (1, 2) or values.shape[-1] != self.n:
            raise InputError(f"y must have shape ({self.n},) or (trials, {self.n}), not {values.shape}")
        return Fits(self, values)

    @abstractmethod
    def distances(self, y: Floats, target: Floats) -> Floats:
        """‖target − A_λy‖² (trials, K), for a target (trials, n)."""

    @abstractmethod
    def mix(self, y: Floats, weights: Floats) -> Floats:
        """Σ w_λ A_λy (trials, n)."""

    @abstractmethod
    def symmetrized_mix(self, y: Floats, weights: Floats) -> Floats:
        """Σ w_λ (A_λ + A_λᵀ − A_λᵀA_λ)y (trials, n)."""

    @abstractmethod
    def traces(self, covariance: Covariance) -> Floats:
        """Tr ΣA_λ (K,)."""


class Fits:
    """A family applied to data. It holds the work that methods share, so that each piece is done once."""

    def __init__(self, family: Family, y: Floats) -> None:
        self.family = family
        self.single = y.ndim == 1
        self.y = np.atleast_2d(y)
        self._shared: dict[Hashable, Floats] = {}

    def shared(self, key: Hashable, compute: Callable[[], Floats]) -> Floats:
        """The result of `compute`, kept for any other method that asks with an equal key."""
        if key not in self._shared:
            self._shared[key] = compute()
        return self._shared[key]

    @lazy
    def residual_sums(self) -> Floats:
        """‖y − A_λy‖² (trials, K)."""
        return self.family.distances(self.y, self.y)

    def risk_estimates(self, covariance: Covariance) -> Floats:
        """n r̂_λ = ‖y − A_λy‖² + 2 Tr ΣA_λ − Tr Σ (trials, K): Dalalyan & Salmon (2011), equation (6)."""
        return self.shared(
            covariance, lambda: self.residual_sums + (2 * self.family.traces(covariance) - covariance.trace)
        )


class Union(Family):
    def __init__(self, parts: Sequence[Family]) -> None:
        self.parts = parts
        self.n = parts[0].n
        self.members = join([part.members for part in parts])
        self._cuts = np.cumsum([len(part) for part in parts])[:-1]

    def _shares(self, weights: Floats) -> list[tuple[Family, Floats]]:
        return list(zip(self.parts, np.split(weights, self._cuts, axis=1), strict=True))

    def distances(self, y: Floats, target: Floats) -> Floats:
        return np.concatenate([part.distances(y, target).T for part in self.parts]).T

    def mix(self, y: Floats, weights: Floats) -> Floats:
        return sum((part.mix(y, share) for part, share in self._shares(weights)), np.zeros_like(y))

    def symmetrized_mix(self, y: Floats, weights: Floats) -> Floats:
        return sum((part.symmetrized_mix(y, share) for part, share in self._shares(weights)), np.zeros_like(y))

    def traces(self, covariance: Covariance) -> Floats:
        return np.concatenate([part.traces(covariance) for part in self.parts], axis=-1)


def union(*families: Family) -> Family:
    """The members of all these families, in order."""
    return families[0] if len(families) == 1 else Union(families)
