"""Nearest-neighbour filters: (A_k y)_i is the mean of y over the k points nearest to x_i.

With j(i, m) the m-th neighbour of i, a running sum over m gives every k at once, so all filters together cost
O(n max k) a trial.
"""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike

from mcsim.arrays import Array, Floats, Ints
from mcsim.errors import InputError
from mcsim.estimators.smoothers.covariance import Covariance
from mcsim.estimators.smoothers.family import Family
from mcsim.kernels import kernel
from mcsim.kernels.lanes import WIDTH, constant, fetch, load, scratch, store, to_columns
from mcsim.lazy import lazy
from mcsim.registry import AtMost, Count, Default, family


@family(tasks=("denoising",))
def knn(
    x: ArrayLike,
    *,
    k: Annotated[Sequence[Annotated[Count, AtMost("n")]], Default({"from": 1, "to": "maximum(n // 2, 1)"})],
) -> Family:
    """The k-nearest-neighbour filter for each k. A point is its own first neighbour; ties go to the lower index."""
    return NearestNeighbours(np.asarray(x, dtype=float), np.array(k, dtype=np.int64, ndmin=1))


class NearestNeighbours(Family):
    def __init__(self, x: Floats, k: Ints) -> None:
        self.x, self.k, self.n = x.reshape(len(x), -1), k, len(x)
        if not 1 <= k.min() <= k.max() <= self.n:
            raise InputError(f"must lie between 1 and the number of points, {self.n}", key="k")
        self.members = {"k": k}

    @lazy
    def neighbours(self) -> Array:
        """j(i, m) (n, max k). Distances that differ only by the rounding of x are ties."""
        rounding = 8 * np.finfo(float).eps * np.abs(self.x).max()
        neighbours = np.empty((self.n, self.k.max()), dtype=np.uint32)
        for rows in np.array_split(np.arange(self.n), 1 + self.n**2 // 2**20):
            distances = np.linalg.norm(self.x[rows, None] - self.x, axis=-1)
            distances[np.arange(len(rows)), rows] = -np.inf
            order = distances.argsort(axis=1)
            gaps = np.diff(np.take_along_axis(distances, order, 1), axis=1) > rounding
            rank = np.c_[np.zeros(len(rows), dtype=int), gaps.cumsum(axis=1)]
            neighbours[rows] = np.sort(rank * self.n + order, axis=1)[:, : self.k.max()] % self.n
        return neighbours

    def distances(self, y: Floats, target: Floats) -> Floats:
        return _distances(self.neighbours, self.k, to_columns(y), to_columns(target)).T[: len(y)]

    def mix(self, y: Floats, weights: Floats) -> Floats:
        return _mix(self.neighbours, self.k, to_columns(y), to_columns(weights)).T[: len(y)]

    def symmetrized_mix(self, y: Floats, weights: Floats) -> Floats:
        return _symmetrized_mix(self.neighbours, self.k, to_columns(y), to_columns(weights)).T[: len(y)]

    def traces(self, covariance: Covariance) -> Floats:
        return covariance.trace / self.k


@kernel
def _distances(neighbours: Array, k: Ints, y: Floats, target: Floats) -> Floats:
    n, depth = neighbours.shape
    out, values, sums = np.empty((len(k), y.shape[1])), scratch(n), scratch(depth)
    shares = np.empty(depth)
    for m in range(depth):
        shares[m] = 1 / (m + 1)
    for first in range(0, y.shape[1], WIDTH):
        fetch(y, first, values)
        for m in range(depth):
            store(sums, m, 0, 0.0)
        for i in range(n):
            aim, total = load(target, i, first), constant(0.0)
            for m in range(depth):
                total += load(values, neighbours[i, m], 0)
                gap = aim - total * shares[m]
                store(sums, m, 0, load(sums, m, 0) + gap * gap)
        for member in range(len(k)):
            store(out, member, first, load(sums, k[member] - 1, 0))
    return out


@kernel
def _fetch_shares(k: Ints, weights: Floats, first: int, shares: Floats) -> None:
    """shares[k − 1] = w_k/k, and 0 for a k that is not in the family."""
    for m in range(len(shares)):
        store(shares, m, 0, 0.0)
    for member in range(len(k)):
        store(shares, k[member] - 1, 0, load(shares, k[member] - 1, 0) + load(weights, member, first) * (1 / k[member]))


@kernel
def _mix(neighbours: Array, k: Ints, y: Floats, weights: Floats) -> Floats:
    """The m-th neighbour has the weight Σ_{k>m} w_k/k."""
    n, depth = neighbours.shape
    out, values, tails = np.empty_like(y), scratch(n), scratch(depth)
    for first in range(0, y.shape[1], WIDTH):
        fetch(y, first, values)
        _fetch_shares(k, weights, first, tails)
        for m in range(depth - 2, -1, -1):
            store(tails, m, 0, load(tails, m, 0) + load(tails, m + 1, 0))
        for i in range(0, n, 2):  # Two points at a time share each load of a weight, and hide each other's latency.
            other = min(i + 1, n - 1)
            total = other_total = constant(0.0)
            for m in range(depth):
                tail = load(tails, m, 0)
                total += tail * load(values, neighbours[i, m], 0)
                other_total += tail * load(values, neighbours[other, m], 0)
            store(out, i, first, total)
            store(out, other, first, other_total)
    return out


@kernel
def _symmetrized_mix(neighbours: Array, k: Ints, y: Floats, weights: Floats) -> Floats:
    """With r_k = y − A_k y this is Σ w_k (y − r_k + A_kᵀr_k). The last term adds Σ_{k>m} w_k r_ki/k at j(i, m)."""
    n, depth = neighbours.shape
    out, values, fitted = np.empty_like(y), scratch(n), scratch(n)
    shares, terms = scratch(depth), scratch(depth)
    inverses = np.empty(depth)
    for m in range(depth):
        inverses[m] = 1 / (m + 1)
    for first in range(0, y.shape[1], WIDTH):
        fetch(y, first, values)
        _fetch_shares(k, weights, first, shares)
        for i in range(n):
            own, total, mixed = load(values, i, 0), constant(0.0), constant(0.0)
            for m in range(depth):
                share = load(shares, m, 0)
                total += load(values, neighbours[i, m], 0)
                mixed += share * total
                store(terms, m, 0, share * (own - total * inverses[m]))
            store(fitted, i, 0, load(fitted, i, 0) + mixed)
            tail = constant(0.0)
            for m in range(depth - 1, -1, -1):
                tail += load(terms, m, 0)
                store(fitted, neighbours[i, m], 0, load(fitted, neighbours[i, m], 0) + tail)
        for i in range(n):
            store(out, i, first, load(fitted, i, 0))
            store(fitted, i, 0, 0.0)
    return out
