"""Regressograms: the mean of y in each bin, for every model of a collection at once.

Counts, sums and sums of squares, accumulated over the union of all edges, give every bin by a difference.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike

from mcsim.arrays import Array, Floats, Ints
from mcsim.errors import InputError
from mcsim.estimators.selection.partitions import ByPiece, Partitions, interval_of
from mcsim.kernels import kernel
from mcsim.kernels.lanes import WIDTH, constant, load, maximum, minimum, scratch, store
from mcsim.lazy import lazy
from mcsim.registry import Count, Default, Kind, family


@dataclass(frozen=True, eq=False)
class Regressograms:
    """In a trial, a model is admissible if every bin of each of its pieces has that piece's `min_counts` points."""

    partitions: Partitions
    min_counts: Floats

    @staticmethod
    def union(parts: Sequence["Regressograms"]) -> "Regressograms":
        partitions = Partitions.union([part.partitions for part in parts])
        return Regressograms(partitions, np.concatenate([part.min_counts for part in parts]))

    def fit(self, x: ArrayLike, y: ArrayLike) -> "RegressogramFits":
        """Fit every model to one sample (n,), or to many (trials, n)."""
        points, values = (np.ascontiguousarray(np.atleast_2d(array), dtype=float) for array in (x, y))
        if points.ndim != 2 or points.shape != values.shape:
            raise InputError(f"x and y must both be (n,) or (trials, n), not {points.shape} and {values.shape}")
        if not 0 <= points.min() <= points.max() <= 1:
            raise InputError("x must lie in [0, 1]")
        return RegressogramFits(self, points, values)


@family(tasks=("regression",))
def regressogram(
    *, partition: Annotated[Partitions, Kind("partition"), Default("regular")], min_count: Count = 2
) -> Regressograms:
    """Regressograms on each model of `partition`. One with fewer than `min_count` points in a bin cannot be chosen."""
    return Regressograms(partition, np.full(len(partition.sizes), float(min_count)))


class RegressogramFits:
    """Each bin's `counts`, `means` and `residual_sums` (trials, bins), and P_nγ(ŝ_m) as `empirical_risk`.

    `barrier` is 0 for an admissible model and infinite for another.
    """

    def __init__(self, family: Regressograms, x: Floats, y: Floats) -> None:
        self.partitions = partitions = family.partitions
        self.x, self.y, self.n = x, y, x.shape[1]
        bins, pieces = _fit(
            x, y, partitions.guide, partitions.upper, partitions.first, partitions.last, partitions.starts
        )
        self.counts, self.means, self.residual_sums = (values.T[: len(x)] for values in bins)
        fewest, residual_sums = (values.T[: len(x)] for values in pieces)
        self.barrier = ByPiece(np.where(fewest < family.min_counts, np.inf, 0))
        self.empirical_risk = ByPiece(residual_sums / self.n + self.barrier.values)

    def select(self, penalty: ByPiece | Floats, factor: float = 1) -> Ints:
        """argmin P_nγ(ŝ_m) + factor × pen(m) (trials,) over the admissible models, or −1 if there is none."""
        return self.partitions.minimize(self.empirical_risk, penalty, factor)

    @lazy
    def fine_residuals(self) -> tuple[Floats, Floats]:
        """The residual sum of squares (trials,) on ⌊n/2⌋ equal bins, and how many of them are occupied."""
        edges = np.arange(self.n // 2 + 1) / (self.n // 2)
        return _fine_residuals(self.x, self.y, edges)


@kernel
def _centre(y: Floats) -> float:
    """A value amid y, to subtract before squaring: a large offset would cancel the sums of squares away."""
    return float(y[0] + y[len(y) // 3] + y[2 * len(y) // 3] + y[-1]) / 4


@kernel
def _fit(
    x: Floats, y: Floats, guide: Array, upper: Floats, first: Ints, last: Ints, starts: Ints
) -> tuple[Floats, Floats]:
    trials, n = x.shape
    padded, intervals = -(-trials // WIDTH) * WIDTH, len(upper)
    bins, pieces = np.empty((3, len(first), padded)), np.empty((2, len(starts) - 1, padded))
    counts, means, residual_sums, least_counts, piece_sums = bins[0], bins[1], bins[2], pieces[0], pieces[1]
    count, total, squares, centres = scratch(intervals + 1), scratch(intervals + 1), scratch(intervals + 1), scratch(1)
    for tile in range(0, trials, WIDTH):
        for edge in range(intervals + 1):
            store(count, edge, 0, 0.0)
            store(total, edge, 0, 0.0)
            store(squares, edge, 0, 0.0)
        for lane in range(min(WIDTH, trials - tile)):
            t = tile + lane
            centres[0, lane] = centre = _centre(y[t])
            for i in range(n):
                edge, value = interval_of(x[t, i], guide, upper) + 1, y[t, i] - centre
                count[edge, lane] += 1
                total[edge, lane] += value
                squares[edge, lane] += value * value
        for edge in range(1, intervals + 1):
            store(count, edge, 0, load(count, edge, 0) + load(count, edge - 1, 0))
            store(total, edge, 0, load(total, edge, 0) + load(total, edge - 1, 0))
            store(squares, edge, 0, load(squares, edge, 0) + load(squares, edge - 1, 0))
        for piece in range(len(starts) - 1):
            fewest, piece_sum = constant(np.inf), constant(0.0)
            for bin_ in range(starts[piece], starts[piece + 1]):
                low, high = first[bin_], last[bin_]
                c, sum_ = load(count, high, 0) - load(count, low, 0), load(total, high, 0) - load(total, low, 0)
                mean = sum_ / maximum(c, 1.0)
                residual_sum = maximum(load(squares, high, 0) - load(squares, low, 0) - sum_ * mean, 0.0)
                store(counts, bin_, tile, c)
                store(means, bin_, tile, mean + load(centres, 0, 0))
                store(residual_sums, bin_, tile, residual_sum)
                fewest, piece_sum = minimum(fewest, c), piece_sum + residual_sum
            store(least_counts, piece, tile, fewest)
            store(piece_sums, piece, tile, piece_sum)
    return bins, pieces


@kernel
def _fine_residuals(x: Floats, y: Floats, edges: Floats) -> tuple[Floats, Floats]:
    trials, n = x.shape
    bins = len(edges) - 1
    residual_sums, occupied, count, total = (
        np.empty(trials),
        np.empty(trials),
        np.zeros(bins, np.uint32),
        np.zeros(bins),
    )
    inverses = np.zeros(n + 1)
    for c in range(1, n + 1):
        inverses[c] = 1 / c
    for t in range(trials):
        centre, squares, explained, filled = _centre(y[t]), 0.0, 0.0, 0
        for i in range(n):
            bin_ = int(x[t, i] * bins)
            if bin_ == bins or x[t, i] < edges[bin_]:  # x is 1, or the product was rounded up.
                bin_ -= 1
            elif x[t, i] >= edges[bin_ + 1]:
                bin_ += 1
            count[bin_] += 1
            total[bin_] += y[t, i] - centre
            squares += (y[t, i] - centre) ** 2
        for bin_ in range(bins):
            explained += total[bin_] ** 2 * inverses[count[bin_]]
            filled += count[bin_] > 0
            count[bin_], total[bin_] = 0, 0.0
        residual_sums[t], occupied[t] = max(squares - explained, 0.0), filled
    return residual_sums, occupied
