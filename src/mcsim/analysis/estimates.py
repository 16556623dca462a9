"""Estimates with Monte Carlo standard errors, for many samples at once: one sample a row.

To first order an estimate is the mean of its trials' *influences*. Their spread gives its standard error, and their
differences, trial by trial, give that of any paired comparison (the delta method). One trial gives no standard error.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import cast

import numpy as np

from mcsim.analysis.streams import Stream, count_true
from mcsim.arrays import Array, Floats, Ints


@dataclass(frozen=True)
class Estimate:
    """`value` and `mcse` are (rows, 1). `influence()` has that of each trial that counts."""

    value: Floats
    mcse: Floats
    influence: Callable[[], Stream]

    def root(self) -> "Estimate":
        value = np.sqrt(self.value)
        slope = np.where(value == 0, 0, 0.5 / value)
        return Estimate(value, slope * self.mcse, lambda: self.influence() * slope)


class Sample:
    """`columns` are the variables that a statistic needs. A trial counts if it meets the `conditions` and has them all.

    Each estimate goes through the trials once or a few times. Only quantiles hold them all. The same ones
    count each time, though a run may be adding to the store.
    """

    def __init__(self, columns: Sequence[Stream], conditions: Sequence[Stream]) -> None:
        self.columns = columns
        self.counts: Stream = reduce(operator.and_, [*conditions, *(column == column for column in columns)]).fixed()
        self._size: Ints | None = None

    @property
    def size(self) -> Ints:
        """(rows, 1). Whatever goes through the trials first notes it."""
        if self._size is None:
            self._size = self.counts.true()
        return self._size

    def _stretches(self, values: Stream, filler: float) -> Iterator[tuple[Array, Ints, Array | None]]:
        """The values with `filler` for the trials that do not count; how many count; and which, unless all do."""
        sizes = []
        for part, counts in zip(values, self.counts, strict=True):
            sizes.append(count_true(counts))
            if sizes[-1].sum() == counts.size:
                yield np.broadcast_to(part, counts.shape), sizes[-1], None
            else:
                yield np.where(counts, part, filler), sizes[-1], counts
        self._size = sum(sizes[1:], sizes[0])

    def mean(self, values: Stream) -> Estimate:
        """Squares are summed about each stretch's own mean, and then pooled (Chan, Golub & LeVeque 1979)."""
        sums = []
        for part, size, counts in self._stretches(values, 0):
            total = part.sum(axis=1, keepdims=True)
            gaps = part - total / size if counts is None else np.where(counts, part - total / size, 0)
            sums.append((size, total, np.square(gaps, out=gaps).sum(axis=1, keepdims=True)))
        sizes, totals, squares = (np.hstack(column) for column in zip(*sums, strict=True))
        value = totals.sum(axis=1, keepdims=True) / self.size
        squares = (squares + np.where(sizes > 0, sizes * (totals / sizes - value) ** 2, 0)).sum(axis=1, keepdims=True)
        mcse = np.where(self.size > 1, np.sqrt(squares / self.size / (self.size - 1)), np.nan)
        return Estimate(value, mcse, lambda: values - value)

    def linear(self, value: Floats, influence: Stream) -> Estimate:
        return Estimate(value, self.mean(influence).mcse, lambda: influence)

    def proportion(self, events: Stream) -> Estimate:
        share = sum(count_true(part) for part, _, _ in self._stretches(events, False)) / self.size
        return Estimate(share, binomial_error(share, self.size), lambda: events - share)

    def sd(self, values: Stream) -> Estimate:
        """Var s² = (μ₄ − σ⁴)/N + 2σ⁴/N(N − 1), which assumes no normality."""
        gaps, n = self.mean(values).influence(), self.size
        variance = self.mean(gaps * gaps * (n / (n - 1)))
        mcse = np.hypot(variance.mcse, variance.value * np.sqrt(2 / n / (n - 1)))
        return Estimate(variance.value, mcse, variance.influence).root()

    def difference(self, one: Estimate, other: Estimate) -> Estimate:
        return self.linear(one.value - other.value, one.influence() - other.influence())

    def ratio(self, one: Estimate, other: Estimate) -> Estimate:
        value = one.value / other.value
        return self.linear(value, (one.influence() - other.influence() * value) / other.value)

    def quantile(self, p: float) -> Estimate:
        """NumPy's default quantile of the first column."""
        value, mcse = self._quantile(p), self._quantile_error(p)

        def influence() -> Stream:
            below = self.mean(self.columns[0] <= value)
            # Scaled to the standard error, which ties at the quantile would otherwise lower.
            return cast(Stream, below.influence() * np.where(below.mcse > 0, -mcse / below.mcse, 0))

        return Estimate(value, mcse, influence)

    def iqr(self) -> Estimate:
        """The two sample quartiles have the correlation 1/3."""
        low, high = self.quantile(0.25), self.quantile(0.75)
        mcse = np.sqrt(low.mcse**2 + high.mcse**2 - 2 / 3 * low.mcse * high.mcse)
        return Estimate(high.value - low.value, mcse, lambda: high.influence() - low.influence())

    @cached_property
    def _sorted(self) -> Floats:
        ordered, done = np.empty(0), 0
        for part, _, _ in self._stretches(self.columns[0], np.inf):
            ordered = ordered if done else np.empty((len(part), self.counts.count))
            ordered[:, done : (done := done + part.shape[1])] = part
        ordered.sort(axis=1)
        return ordered

    def _quantile(self, p: float | Floats) -> Floats:
        ordered = self._sorted
        below, share = np.divmod(np.nan_to_num(p * np.maximum(self.size - 1, 0)), 1)
        low, high = (np.take_along_axis(ordered, at.astype(int), axis=1) for at in (below, below + (share > 0)))
        between = np.where((low == high) | np.isinf(low), low, low + share * (high - low))
        return np.where(self.size > 0, between, np.nan)

    def _quantile_error(self, p: float) -> Floats:
        """√(p(1 − p)/N)/density, from the order statistics that bound a 95% interval for the p-quantile.

        The slope between them is taken against logit p, on which scale quantiles lie near a line in the tails too.
        """
        n = self.size

        def logit(share: float | Floats) -> Floats:
            """Of the probability that NumPy's quantile at this share really has below it."""
            return np.asarray(np.log((share * (n - 1) + 0.5) / ((1 - share) * (n - 1) + 0.5)))

        spread = 2 * np.cosh(logit(p) / 2) / np.sqrt(n)
        low, high = (1 / (1 + (1 - p) / p * np.exp(z * spread)) for z in (1.96, -1.96))
        slope = (self._quantile(high) - self._quantile(low)) / (logit(high) - logit(low))
        # Beyond the quartiles, a quantile that is expected to lie outside the sample has no standard error.
        return np.where((n > 1) & ((n * round(min(p, 1 - p), 12) >= 1) | (0.25 <= p <= 0.75)), slope * spread, np.nan)


def binomial_error(share: Floats, size: Array) -> Floats:
    return np.where(size > 1, np.sqrt(share * (1 - share) / size), np.nan)
