"""A nearest-neighbour filter makes (A_k y)_i the mean of y over the k points nearest to x_i.

The m-th neighbour of i is j(i, m). Distances that differ only by rounding are ties, and go to the lower index.
"""

from collections.abc import Callable, Sequence
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike

from mcsim.components import AtMost, Count, Default, family
from mcsim.core.arrays import Array, Bools, Floats, Ints
from mcsim.core.formula import Formula
from mcsim.core.memo import lazy
from mcsim.estimators.smoothers import neighbour_sums, sliding_windows
from mcsim.estimators.smoothers.covariance import Correlated
from mcsim.estimators.smoothers.distances import Distance, checked_distances, formula_distance
from mcsim.estimators.smoothers.family import Family, Fits
from mcsim.estimators.smoothers.limits import MOST_ENTRIES, chunks, require_memory, require_time
from mcsim.estimators.smoothers.points import POWERS, Metric, as_points, choices, counts, rounding_of
from mcsim.estimators.smoothers.unions import union
from mcsim.kernels.lanes import to_columns

_FEW = 300  # Up to here all distances cost less than importing SciPy's tree.

Search = Callable[[Ints, int], tuple[Floats, Ints]]
"""For the points at those rows, the distances and indices of that many nearest candidates, by distance."""


@family(tasks=("denoising",), exclusive=("metric", "distance"))
def knn(
    x: ArrayLike,
    *,
    k: Annotated[Sequence[Annotated[Count, AtMost("n")]], Default({"from": 1, "to": "maximum(n // 2, 1)"})],
    metric: Annotated[Sequence[Metric] | Metric, Default("euclidean")] = "euclidean",
    include_self: bool = True,
    distance: Formula | str | None = None,
) -> Family:
    """Smooth by the k-nearest-neighbour filter, for each metric and each k. Ties go to the lower index.

    With `include_self` a point is its own first neighbour, and otherwise it has no weight in its own fit.

    Parameters
    ----------
    x
        The design points (n,) or (n, d), in any order.
    k
        The numbers of neighbours, one for each filter.
    metric
        The distance between points, or several.
    include_self
        Whether a point is one of its own neighbours.
    distance
        In place of `metric`, a formula of two points x and z, or of their coordinates x1, z1, x2, z2, ...
    """
    if distance is not None:
        name = distance if isinstance(distance, str) else distance.text
        return knn_by(formula_distance(distance), x, k=k, include_self=include_self, name=name)
    points = as_points(x)
    (n, dimension), metrics = points.shape, choices(metric, Metric, "metric")
    sizes = counts(k, "k", n - (not include_self))
    what = f"knn with k up to {sizes.max():,} at n = {n:,}"
    require_memory(what, len(metrics) * n * max(int(sizes.max()), len(sizes)), "Use a smaller k", "k")
    searched = min(n, 2.0**dimension * (sizes.max() + 10))  # A tree looks at about this many points for each one.
    require_time(f"{what} in {dimension} dimensions", 4 * n * searched * dimension, "Use fewer points", "k")
    return union(*(NearestNeighbours(points, sizes, name, include_self) for name in metrics))


def knn_by(
    distance: Distance, x: ArrayLike, *, k: Sequence[int], include_self: bool = True, name: str | None = None
) -> Family:
    """Build the k-nearest-neighbour filters for a distance of one's own. Ties go to the lower index.

    Parameters
    ----------
    distance
        A function of points (m, d) and (n, d) that returns their distances (m, n), as SciPy's `cdist` does.
    x
        The design points (n,) or (n, d), in any order.
    k
        The numbers of neighbours, one for each filter.
    include_self
        Whether a point is one of its own neighbours.
    name
        The members' `metric` in a union; by default, the function's name.
    """
    points = as_points(x)
    n = len(points)
    sizes = counts(k, "k", n - (not include_self))
    what = f"knn with a distance of your own at n = {n:,}"
    require_memory(what, n * max(int(sizes.max()), len(sizes)), "Use a smaller k", "k")
    require_time(what, n**2, "Use fewer points", "distance", most=MOST_ENTRIES)
    label = name or str(getattr(distance, "__name__", "own"))
    filters = NearestNeighbours(points, sizes, label, include_self, distance)
    filters.set_up()  # A distance that is no such is then refused before any trial.
    return filters


class NearestNeighbours(Family):
    """A family of nearest-neighbour filters has a member for each k, and one `metric`, which may name a `distance`."""

    def __init__(self, x: Floats, k: Ints, metric: str, include_self: bool, distance: Distance | None = None) -> None:
        self.x, self.k, self.n, self.metric, self.include_self = x, k, len(x), metric, include_self
        self._distance = distance
        self.members, self.entries = {"k": k}, self.n * int(k.max())
        self.traits = {"family": "knn", "metric": metric, "include_self": int(include_self)}

    @lazy
    def neighbours(self) -> Array:
        """Return j(i, m) (n, max k)."""
        return self._nearest(int(self.k.max()), self.include_self)

    def _nearest(self, depth: int, include_self: bool) -> Array:
        if self._distance is None:
            return nearest(self.x, depth, POWERS[self.metric], include_self=include_self)
        return _nearest_by(self._distance, self.x, depth, include_self)

    def outside(self, folds: Ints, k: Ints) -> "NearestNeighbours":
        """Return the filters that predict each point from its k nearest in other folds than its own."""
        wanted = depth = int(k.max())
        while True:
            depth = min(2 * depth, self.n - 1)
            require_memory(f"cross_validation with knn at n = {self.n:,}", 2 * self.n * depth, "Use a smaller k")
            table = self._nearest(depth, False)
            usable = folds[table] != folds[:, None]
            if usable.sum(axis=1).min() >= wanted:
                break
        filters = NearestNeighbours(self.x, k, self.metric, False, self._distance)
        vars(filters)["neighbours"] = table[usable & (usable.cumsum(axis=1) <= wanted)].reshape(self.n, wanted)
        return filters

    @lazy
    def left_out(self) -> "NearestNeighbours":
        """Return the filters that predict each point from its k nearest others."""
        if not self.include_self:
            return self
        return NearestNeighbours(self.x, np.minimum(self.k, self.n - 1), self.metric, False, self._distance)

    def apply(self, y: Floats) -> Fits:
        return SlidingFits(self, y) if self._slides else NeighbourFits(self, y)

    @lazy
    def _slides(self) -> bool:
        return sliding_windows.slide(self.neighbours)

    def degrees(self) -> Floats:
        return self.n * self.include_self / self.k

    def squares(self) -> Floats:
        return self.n / self.k

    def diagonals(self) -> Floats:
        return self.shared("diagonals", lambda: np.repeat(self.include_self / self.k[:, None], self.n, axis=1))

    def column_squares(self) -> Floats:
        def squares() -> Floats:
            values, uses = np.empty((len(self), self.n)), np.zeros(self.n)
            for k, column in enumerate(self.neighbours.T, 1):
                uses += np.bincount(column, minlength=self.n)
                values[self.k == k] = uses / k**2
            return values

        return self.shared("column squares", squares)

    def correlated_traces(self, covariance: Correlated) -> Floats:
        rows = np.arange(self.n)
        sums = np.cumsum([covariance.entries(rows, column).sum() for column in self.neighbours.T])
        return np.asarray(sums[self.k - 1] / self.k)

    def can_leave_out(self) -> Bools:
        return self.k < self.n


class NeighbourFits(Fits):
    """Neighbour fits apply all the filters at once, by running sums over each point's neighbours."""

    family: NearestNeighbours

    def distances(self, target: Floats) -> Floats:
        aims = self.columns if target is self.y else self.spread(target.T)
        return neighbour_sums.distances(self.family.neighbours, self.family.k, self.columns, aims).T[: self.trials]

    def mix(self, weights: Floats) -> Floats:
        return neighbour_sums.mix(self.family.neighbours, self.family.k, self.columns, to_columns(weights)).T[
            : self.trials
        ]

    def symmetrized_mix(self, weights: Floats) -> Floats:
        mixed = neighbour_sums.symmetrized_mix(self.family.neighbours, self.family.k, self.columns, to_columns(weights))
        return mixed.T[: self.trials]

    def member(self, member: int) -> Floats:
        weights = np.ones((1, self.columns.shape[1]))
        return neighbour_sums.mix(self.family.neighbours, self.family.k[[member]], self.columns, weights).T[
            : self.trials
        ]

    def symmetrized_member(self, member: int) -> Floats:
        return neighbour_sums.symmetrized(self.family.neighbours, self.family.k[member], self.columns).T[: self.trials]

    def left_out_sums(self) -> Floats:
        return self.family.left_out.apply(self.y).residual_sums


class SlidingFits(NeighbourFits):
    """Sliding fits are those on equally spaced points in order, where the filters are convolutions but for the ends."""

    @lazy
    def residual_sums(self) -> Floats:
        return sliding_windows.residual_sums(self.family.k, self.columns).T[: self.trials]

    def mix(self, weights: Floats) -> Floats:
        return sliding_windows.mix(self.family.k, self.columns, to_columns(weights)).T[: self.trials]

    def symmetrized_mix(self, weights: Floats) -> Floats:
        return sliding_windows.symmetrized_mix(self.family.k, self.columns, to_columns(weights)).T[: self.trials]


def nearest(points: Floats, depth: int, power: float, *, include_self: bool) -> Array:
    """Return j(i, m) (n, depth) in the ℓ^power norm. With `include_self` each point is its own first neighbour."""
    n, others = len(points), depth - include_self
    table = np.empty((n, depth), dtype=np.uint32)
    table[:, 0] = np.arange(n)
    if not others:
        return table
    search, candidates = _every_distance(points, power) if n <= _FEW else _tree(points, power, others + 1)
    pending, rounding = np.arange(n), rounding_of(points)
    count = candidates if n <= _FEW else others + 3
    while len(pending):  # Rows whose last tie may go on beyond the candidates are searched again, with more.
        count, unsure = min(count, candidates), []
        for part in chunks(len(pending), count):
            rows = pending[part]
            distances, indices = search(rows, count)
            ranks = np.diff(distances, axis=1, prepend=distances[:, :1]) > rounding
            ranks = ranks.cumsum(axis=1)
            keys = np.where(indices == rows[:, None], np.iinfo(np.int64).max, ranks * n + indices)
            table[rows, depth - others :] = np.sort(keys, axis=1)[:, :others] % n
            unsure.append(rows[(ranks[:, others] == ranks[:, -1]) & (count < candidates)])
        pending, count = np.concatenate(unsure), 2 * count
    return table


def _nearest_by(distance: Distance, points: Floats, depth: int, include_self: bool) -> Array:
    """Return j(i, m) (n, depth) for a user's distance. Its scale is unknown, so ties are those to ten digits."""
    n = len(points)
    table = np.empty((n, depth), dtype=np.uint32)
    for part in chunks(n, points.size):
        distances = checked_distances(distance, points[part], points)
        indices = distances.argsort(axis=1)
        ordered = np.take_along_axis(distances, indices, 1)
        ranks = (np.diff(ordered, axis=1, prepend=ordered[:, :1]) > 1e-10 * ordered).cumsum(axis=1)
        keys = np.where(indices == np.arange(n)[part, None], -n, ranks * n) + indices
        first = 0 if include_self else 1
        table[part] = np.sort(keys, axis=1)[:, first : first + depth] % n
    return table


def _every_distance(points: Floats, power: float) -> tuple[Search, int]:
    def search(rows: Ints, count: int) -> tuple[Floats, Ints]:
        distances = np.linalg.norm(points[rows, None] - points, ord=power, axis=-1)
        order = distances.argsort(axis=1)
        return np.take_along_axis(distances, order, 1), order

    return search, len(points)


def _tree(points: Floats, power: float, most: int) -> tuple[Search, int]:
    """Return a search in a k-d tree, and how many points that holds.

    Of equal points only the first `most` can be anyone's neighbours, and only those are searched.
    """
    from scipy.spatial import KDTree

    order = np.lexsort(points.T)
    surplus = (points[order[most:]] == points[order[:-most]]).all(axis=1)
    kept = np.delete(order, most + np.flatnonzero(surplus))
    tree = KDTree(points[kept])

    def search(rows: Ints, count: int) -> tuple[Floats, Ints]:
        distances, positions = tree.query(points[rows], count, p=power)
        return np.asarray(distances), kept[positions]

    return search, len(kept)
