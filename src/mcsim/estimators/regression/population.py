"""What the true distribution says about each bin, from integrals computed once."""

import numpy as np

from mcsim.arrays import Floats, Ints
from mcsim.estimators.regression.regressograms import RegressogramFits
from mcsim.estimators.selection import inverse_moments
from mcsim.estimators.selection.partitions import ByPiece, Partitions
from mcsim.kernels import kernel
from mcsim.lazy import lazy


class Population:
    """Each bin's `probabilities` p_λ, `means` β_λ, and `variances` σ_λ² of Y, for samples of size n.

    `integrals` (4, intervals) are those of 1, s − centre, (s − centre)² and σ² under the law of X, between
    neighbouring edges. Any `centre` near the mean of s keeps a large offset from cancelling the variances away.
    """

    def __init__(self, partitions: Partitions, n: int, integrals: Floats, centre: float) -> None:
        self.partitions, self.n = partitions, n
        self.probabilities, total, squares, noise = partitions.by_bin(integrals)
        mass = np.where(self.probabilities > 0, self.probabilities, np.inf)
        self.means = total / mass + centre
        approximation = np.maximum(squares - total**2 / mass, 0)
        self.variances = (approximation + noise) / mass
        self.bias = partitions.by_piece(approximation[None])
        """ℓ(s, s_m)."""

    @lazy
    def expected_ideal_penalty(self) -> ByPiece:
        """(1/n) Σ_λ (2 + δ_{n,p_λ}) σ_λ²."""
        inflation = inverse_moments.binomial(self.n, np.clip(self.probabilities, 0, 1))
        return self.partitions.by_piece(((1 + inflation) * self.variances / self.n)[None])

    def p1(self, fits: RegressogramFits) -> ByPiece:
        """Σ_λ p_λ (β̂_λ − β_λ)²."""
        means = np.ascontiguousarray(fits.means.T)
        return ByPiece(_weighted_errors(means, self.means, self.probabilities, self.partitions.starts).T)

    def p2(self, fits: RegressogramFits) -> ByPiece:
        """Σ_λ p̂_λ (β̂_λ − β_λ)²."""
        return self.partitions.by_piece(fits.counts / self.n * (fits.means - self.means) ** 2)

    def loss(self, fits: RegressogramFits) -> ByPiece:
        """The excess loss E(ŝ_m(X) − s(X))², and infinity for a model that is not admissible."""
        return ByPiece(self.p1(fits).values + self.bias.values + fits.barrier.values)


@kernel
def _weighted_errors(means: Floats, true_means: Floats, probabilities: Floats, starts: Ints) -> Floats:
    sums = np.zeros((len(starts) - 1, means.shape[1]))
    for piece in range(len(sums)):
        for bin_ in range(starts[piece], starts[piece + 1]):
            true_mean, probability = true_means[bin_], probabilities[bin_]
            for t in range(means.shape[1]):
                sums[piece, t] += probability * (means[bin_, t] - true_mean) ** 2
    return sums
