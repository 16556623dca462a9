"""Families whose members share no structure, so that each is applied on its own."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from mcsim.arrays import Array, Floats
from mcsim.estimators.members import Members
from mcsim.estimators.smoothers.covariance import Correlated
from mcsim.estimators.smoothers.family import Family, Fits, leverage_scales
from mcsim.estimators.smoothers.limits import require_memory
from mcsim.kernels import kernel
from mcsim.kernels.lanes import to_columns
from mcsim.lazy import lazy

Triplets = tuple[Array, Array, Floats]
"""The rows, columns and values of some entries of a matrix."""


class Operator(ABC):
    """One matrix A. `columns` and `out` are (n, trials), as kernels take them."""

    n: int
    entries: int
    """How many are not zero."""

    @abstractmethod
    def apply(self, columns: Floats, out: Floats) -> None:
        """Set `out` to A times `columns`."""

    @abstractmethod
    def apply_transposed(self, columns: Floats, out: Floats) -> None:
        """Set `out` to Aᵀ times `columns`, which it may overwrite."""

    @abstractmethod
    def diagonal(self) -> Floats:
        """a_ii (n,)."""

    @abstractmethod
    def triplets(self) -> Iterator[Triplets]:
        """Every entry that is not zero, once, a part at a time."""


def require_room_for_fits(name: str, members: int, n: int, key: str | None) -> None:
    """Refuse more members than the fits of one block of trials leave room for."""
    what = f"the fits of {members:,} members of {name} at n = {n:,}"
    require_memory(what, members * min(max(16 * n, 2**16), 1024 * n), "Use fewer members", key)


class Operators(Family):
    def __init__(self, operators: Sequence[Operator], members: Members, traits: Mapping[str, str | float]) -> None:
        self.operators, self.members, self.traits = operators, members, traits
        self.n, self.entries = operators[0].n, sum(operator.entries for operator in operators)

    def apply(self, y: Floats) -> Fits:
        return OperatorFits(self, y)

    def diagonals(self) -> Floats:
        return self.shared("diagonals", lambda: np.array([operator.diagonal() for operator in self.operators]))

    def column_squares(self) -> Floats:
        def squares(operator: Operator) -> Floats:
            return np.asarray(sum(np.bincount(j, values**2, self.n) for _, j, values in operator.triplets()))

        return self.shared("column squares", lambda: np.array([squares(each) for each in self.operators], dtype=float))

    def correlated_traces(self, covariance: Correlated) -> Floats:
        return np.array(
            [sum(covariance.entries(i, j) @ values for i, j, values in each.triplets()) for each in self.operators]
        )


class OperatorFits(Fits):
    family: Operators

    @lazy
    def _fitted(self) -> Floats:
        """Every A_λy (K, n, trials)."""
        fitted = np.empty((len(self.family), *self.columns.shape))
        for operator, out in zip(self.family.operators, fitted, strict=True):
            operator.apply(self.columns, out)
        return fitted

    def distances(self, target: Floats) -> Floats:
        scales = np.ones((len(self.family), self.family.n))
        return scaled_distances(self._fitted, self.spread(target.T), scales).T[: self.trials]

    def left_out_sums(self) -> Floats:
        return scaled_distances(self._fitted, self.columns, leverage_scales(self.family)).T[: self.trials]

    def mix(self, weights: Floats) -> Floats:
        return _mix(self._fitted, to_columns(weights)).T[: self.trials]

    def symmetrized_mix(self, weights: Floats) -> Floats:
        """Σ w_λ A_λy + Σ A_λᵀ w_λ(y − A_λy)."""
        shares = to_columns(weights)
        mixed, residuals, term = _mix(self._fitted, shares), np.empty_like(self.columns), np.empty_like(self.columns)
        for operator, fitted, share in zip(self.family.operators, self._fitted, shares, strict=True):
            _weigh_residuals(self.columns, fitted, share, residuals)
            operator.apply_transposed(residuals, term)
            mixed += term
        return mixed.T[: self.trials]

    def member(self, member: int) -> Floats:
        fitted = np.empty_like(self.columns)
        self.family.operators[member].apply(self.columns, fitted)
        return fitted.T[: self.trials]

    def symmetrized_member(self, member: int) -> Floats:
        fitted, term = self._fitted[member], np.empty_like(self.columns)
        self.family.operators[member].apply_transposed(self.columns - fitted, term)
        term += fitted
        return term.T[: self.trials]


class Projections(Operators):
    """Orthogonal projections, for which AᵀA = Aᵀ = A."""

    def apply(self, y: Floats) -> Fits:
        return ProjectionFits(self, y)

    def column_squares(self) -> Floats:
        return self.diagonals()

    def correlated_variances(self, covariance: Correlated) -> Floats:
        return self.traces(covariance)

    def residual_norms(self) -> Floats:
        return (self.degrees() < self.n - 0.5).astype(float)

    def require_correlated_variances(self, user: str) -> None:
        """They are the traces."""

    def require_residual_norms(self, user: str) -> None:
        """They cost nothing."""


class ProjectionFits(OperatorFits):
    def symmetrized_mix(self, weights: Floats) -> Floats:
        return self.mix(weights)


@kernel
def scaled_distances(fitted: Floats, target: Floats, scales: Floats) -> Floats:
    """Σ_i (scales_λi (target_i − fitted_λi))² (K, trials), from (K, n, trials), (n, trials) and (K, n)."""
    sums = np.zeros((len(fitted), target.shape[1]))
    for member in range(len(fitted)):
        total = sums[member]
        for i in range(len(target)):
            scale, aim, row = scales[member, i], target[i], fitted[member, i]
            for t in range(len(total)):
                total[t] += (scale * (aim[t] - row[t])) ** 2
    return sums


@kernel
def _mix(fitted: Floats, weights: Floats) -> Floats:
    mixed = np.zeros(fitted.shape[1:])
    for member in range(len(fitted)):
        share = weights[member]
        for i in range(len(mixed)):
            total, row = mixed[i], fitted[member, i]
            for t in range(len(share)):
                total[t] += share[t] * row[t]
    return mixed


@kernel
def _weigh_residuals(y: Floats, fitted: Floats, share: Floats, out: Floats) -> None:
    for i in range(len(y)):
        for t in range(len(share)):
            out[i, t] = share[t] * (y[i, t] - fitted[i, t])
