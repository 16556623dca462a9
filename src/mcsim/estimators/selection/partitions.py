"""Collections of partitions of [0, 1]. Bins are [a, b), and the last one is closed.

A *piece* is a run of bins. A model is one piece, or a piece on the left joined to a piece on the right. Criteria add
over bins, so the best of all pairs is the best left with the best right, and 325 models need only 37 pieces.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from mcsim.arrays import Array, Floats, Ints
from mcsim.errors import InputError
from mcsim.estimators.members import Members, join
from mcsim.kernels import kernel
from mcsim.lazy import lazy
from mcsim.registry import AtMost, Count, Default, decorator

partition = decorator("partition")

Product = tuple[Sequence[Floats], Sequence[Floats]]
"""The edges of some left pieces and of some right pieces. Every pair is a model; with no right piece, every left."""


@dataclass(frozen=True)
class ByPiece:
    """A quantity that adds over a model's pieces: `values` is (trials, pieces), or (1, pieces) if it is not random."""

    values: Floats


class Partitions:
    """The models of some `products`, in order, with the right piece varying fastest."""

    def __init__(self, products: Sequence[Product], members: Members | None = None) -> None:
        self.products = products
        pieces = [piece for product in products for side in product for piece in side]
        self.sizes = np.array([len(piece) - 1 for piece in pieces])
        self.starts = np.r_[0, self.sizes.cumsum()]
        self.edges = np.unique(np.concatenate(pieces))
        self.first = np.searchsorted(self.edges, np.concatenate([piece[:-1] for piece in pieces]))
        self.last = np.searchsorted(self.edges, np.concatenate([piece[1:] for piece in pieces]))
        self._sides = np.cumsum([0] + [len(side) for product in products for side in product])
        pairs = [
            (left, right)
            for begin, middle, end in zip(self._sides[:-1:2], self._sides[1::2], self._sides[2::2], strict=True)
            for left in range(begin, middle)
            for right in range(middle, end) or [-1]
        ]
        self.left, self.right = np.array(pairs).T.copy()
        self.members = members or {"dimension": self.by_model(ByPiece(self.sizes[None]))[0]}

    def __len__(self) -> int:
        return len(self.left)

    @staticmethod
    def union(parts: Sequence["Partitions"]) -> "Partitions":
        if len(parts) == 1:
            return parts[0]
        return Partitions([product for part in parts for product in part.products], join([p.members for p in parts]))

    @lazy
    def guide(self) -> Array:
        """For `interval_of`: the interval in which each of many equal steps of [0, 1] begins."""
        steps = 1 << min((16 * len(self.edges)).bit_length(), 22)
        return (np.searchsorted(self.edges[:-1], np.arange(steps + 1) / steps, "right") - 1).astype(np.uint32)

    @lazy
    def upper(self) -> Floats:
        """For `interval_of`: where each interval between neighbouring edges ends. The last holds 1 too."""
        return np.append(self.edges[1:-1], np.inf)

    def by_bin(self, intervals: Floats) -> Floats:
        """Sums (..., bins) of values (..., intervals) on the intervals between neighbouring edges."""
        running = np.cumulative_sum(intervals, axis=-1, include_initial=True)
        return np.asarray(running[..., self.last] - running[..., self.first])

    def by_piece(self, bins: Floats) -> ByPiece:
        """Sums of values (trials, bins)."""
        return ByPiece(_sum_runs(np.ascontiguousarray(bins.T), self.starts).T)

    def by_model(self, quantity: ByPiece | Floats) -> Floats:
        """The values (trials, models)."""
        if not isinstance(quantity, ByPiece):
            return quantity
        return quantity.values[:, self.left] + np.where(self.right < 0, 0, quantity.values[:, self.right])

    def at(self, quantity: ByPiece, models: Ints) -> Floats:
        """Each trial's value (trials,) for its own model, and NaN where that is −1."""
        return _at(np.ascontiguousarray(quantity.values.T), self.left, self.right, models)

    def minimize(self, risk: ByPiece, penalty: ByPiece | Floats | None = None, factor: float = 1) -> Ints:
        """The first model (trials,) with the least risk + factor × penalty, or −1 where none is below infinity."""
        if penalty is None or isinstance(penalty, ByPiece):
            terms, sides = (risk.values, penalty.values if penalty else np.zeros((1, len(self.sizes)))), self._sides
        else:
            terms, sides = (self.by_model(risk), penalty), np.array([0, len(self), len(self)])
        return _minimize(np.ascontiguousarray(terms[0].T), np.ascontiguousarray(terms[1].T), float(factor), sides)


def _equal_bins(count: int, start: int = 0, stop: int = 1, out_of: int = 1) -> Floats:
    """Edges on [start/out_of, stop/out_of]. Each is one division of integers, so equal fractions are equal floats."""
    return (start * count + (stop - start) * np.arange(count + 1)) / (count * out_of)


Bins = Sequence[Annotated[Count, AtMost("n")]]


@partition
def regular(*, bins: Annotated[Bins, Default({"from": 1, "to": "n // log(n)"})]) -> Partitions:
    """Equal bins, one model for each number of `bins`."""
    return Partitions([([_equal_bins(count) for count in _counts(bins)], [])])


@partition
def two_sizes(*, bins: Annotated[Bins, Default({"from": 1, "to": "n // (2 * log(n))"})]) -> Partitions:
    """The constant model, then equal bins on each half of [0, 1], for every pair of numbers of `bins`."""
    counts = _counts(bins)
    left, right = np.repeat(counts, len(counts)), np.tile(counts, len(counts))
    halves = [_equal_bins(count, 0, 1, 2) for count in counts], [_equal_bins(count, 1, 2, 2) for count in counts]
    members = {"dimension": np.r_[1, left + right], "left": np.r_[np.nan, left], "right": np.r_[np.nan, right]}
    return Partitions([([_equal_bins(1)], []), halves], members)


def _counts(bins: Bins) -> list[int]:
    counts = np.array(bins, ndmin=1)
    if counts.dtype.kind not in "iu" or counts.min() < 1:
        raise InputError("must be positive whole numbers", key="bins")
    return list(counts)


@kernel
def interval_of(x: float, guide: Array, upper: Floats) -> int:
    """The interval between neighbouring edges that holds x, which must lie in [0, 1]."""
    interval: int = guide[np.uint32(x * (len(guide) - 1))]
    while x >= upper[interval]:
        interval += np.uint32(1)  # type: ignore[assignment]
    return interval


@kernel
def _sum_runs(bins: Floats, starts: Ints) -> Floats:
    sums = np.zeros((len(starts) - 1, bins.shape[1]))
    for piece in range(len(sums)):
        for bin_ in range(starts[piece], starts[piece + 1]):
            for t in range(bins.shape[1]):
                sums[piece, t] += bins[bin_, t]
    return sums


@kernel
def _at(values: Floats, left: Ints, right: Ints, models: Ints) -> Floats:
    found = np.empty(len(models))
    for t, model in enumerate(models):
        other = values[right[model], t] if right[model] >= 0 else 0.0
        found[t] = values[left[model], t] + other if model >= 0 else np.nan
    return found


@kernel
def _least(risk: Floats, penalty: Floats, factor: float, begin: int, end: int, least: Floats, position: Ints) -> None:
    for t in range(len(least)):
        least[t], position[t] = np.inf if end > begin else 0.0, 0
    for piece in range(begin, end):
        for t in range(len(least)):
            value = risk[piece, t] + factor * (penalty[piece, t] if penalty.shape[1] > 1 else penalty[piece, 0])
            so_far, where = least[t], position[t]
            least[t] = value if value < so_far else so_far
            position[t] = piece - begin if value < so_far else where


@kernel
def _minimize(risk: Floats, penalty: Floats, factor: float, sides: Ints) -> Ints:
    trials = risk.shape[1]
    best, selected, offset = np.full(trials, np.inf), np.full(trials, -1), 0
    least, position = np.empty((2, trials)), np.empty((2, trials), np.int64)
    for side in range(0, len(sides) - 1, 2):
        begin, middle, end = sides[side], sides[side + 1], sides[side + 2]
        _least(risk, penalty, factor, begin, middle, least[0], position[0])
        _least(risk, penalty, factor, middle, end, least[1], position[1])
        rights = max(end - middle, 1)
        for t in range(trials):
            if least[0, t] + least[1, t] < best[t]:
                best[t], selected[t] = least[0, t] + least[1, t], offset + position[0, t] * rights + position[1, t]
        offset += (middle - begin) * rights
    return selected
