"""This module computes estimates with Monte Carlo standard errors, for many samples at once: one sample a row.

To first order an estimate is the mean of its trials' *influences*. Their spread gives its standard error, and their
differences, trial by trial, give that of any paired comparison (the delta method). One trial gives no standard error.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import cast

import numpy as np

from mcsim.analysis.columns import LazyColumn, count_true
from mcsim.core.arrays import Array, Bools, Floats, Ints
from mcsim.core.memo import lazy

FEW_CARRIERS = 25
"""A variance that rests on fewer trials than this is not to be trusted, if they are also a small part of all."""
_SMALL_PART = 1 / 30  # Of normal values 1 in 2.5 carry the variance, of exponential 1 in 6, and of χ²₁ 1 in 9.
_ROUNDING = 1e-12  # A standard error of less than this part of a value is that of the arithmetic.
_LAST_DIGITS = 1e-14  # Two estimates that differ by less than this part of their size are equal.


@dataclass(frozen=True)
class Estimate:
    """An estimate is a value with its Monte Carlo standard error, for each of several samples.

    `value` and `mcse` are (rows, 1). `influence()` has that of each trial that counts.

    `carriers` is the number of trials that the variance in effect rests on, where they are a small part of all, and
    elsewhere infinite. For influences d it is (Σd²)³/(Σ|d|³)², which is k if k trials have equal influence and the
    rest none. It is N/skewness² for a long tail on one side, and its root divides the Berry–Esseen bound.
    An estimate from `bounded` influences, such as a share or a quantile, has no tail for a rare trial to come from.
    """

    value: Floats
    mcse: Floats
    influence: Callable[[], LazyColumn]
    carriers: Floats | float = np.inf
    bounded: Bools | bool = False

    def of_bounded_values(self, where: Bools | bool = True) -> "Estimate":
        return replace(self, carriers=np.where(where, np.inf, self.carriers), bounded=where)

    def root(self) -> "Estimate":
        value = np.sqrt(self.value)
        slope = np.where(value == 0, 0, 0.5 / value)
        return replace(self, value=value, mcse=slope * self.mcse, influence=lambda: self.influence() * slope)


class Sample:
    """A sample is the trials that count towards a statistic, for several rows at once.

    `columns` are the variables that a statistic needs. A trial counts if it meets the `conditions` and has them all.

    Each estimate goes through the trials once or a few times. Only quantiles hold them all. The same ones
    count each time, though a run may be adding to the store.
    """

    def __init__(self, columns: Sequence[LazyColumn], conditions: Sequence[LazyColumn]) -> None:
        self.columns = columns
        have_values = [column == column for column in columns]
        self.counts: LazyColumn = reduce(operator.and_, [*conditions, *have_values]).fixed()
        self._size: Ints | None = None
        self._means: dict[int, Estimate] = {}

    def narrowed(self, columns: Sequence[LazyColumn]) -> "Sample | None":
        """Return the sample of some of its columns, if every trial is known to count. The two share their means."""
        if not self._is_whole:
            return None
        narrow = Sample(columns, [])
        narrow.counts, narrow._size, narrow._means = self.counts, self._size, self._means
        return narrow

    @property
    def _is_whole(self) -> bool:
        """Tell whether every trial is known to count."""
        return self._size is not None and bool((self._size == self.counts.count).all())

    @property
    def size(self) -> Ints:
        """Count each row's trials, as (rows, 1). Whatever goes through the trials first notes it."""
        if self._size is None:
            self._size = self.counts.true()
        return self._size

    def _stretches(self, values: LazyColumn, filler: float) -> Iterator[tuple[Array, Ints, Array | None]]:
        """Yield the values with `filler` for trials that do not count; how many count; and which, unless all do."""
        sizes, is_whole = [], self._is_whole
        for trials in values.stretches:
            part, counts = values.at(trials), None if is_whole else self.counts.at(trials)
            if counts is None or counts.all():
                shape = len(self.size if counts is None else counts), len(trials)
                sizes.append(np.full((shape[0], 1), shape[1]))
                yield part if part.shape == shape else np.broadcast_to(part, shape), sizes[-1], None
            else:
                sizes.append(count_true(counts))
                yield np.where(counts, part, filler), sizes[-1], counts
        self._size = np.sum(sizes, axis=0)

    def mean(self, values: LazyColumn) -> Estimate:
        """Estimate the mean. That of one of the sample's own columns is kept."""
        if not any(values is column for column in self.columns):
            return self._mean(values)
        if id(values) not in self._means:
            self._means[id(values)] = self._mean(values)
        return self._means[id(values)]

    def _mean(self, values: LazyColumn) -> Estimate:
        """Estimate the mean from the trials.

        Squares are summed about each stretch's own mean, and then pooled (Chan, Golub & LeVeque 1979)."""
        sums = [(size, *_central_sums(part, size, counts)) for part, size, counts in self._stretches(values, 0)]
        sizes, totals, squares, cubes = (np.hstack(column) for column in zip(*sums, strict=True))
        value = totals.sum(axis=1, keepdims=True) / self.size
        shifts = np.where(sizes > 0, np.abs(totals / sizes - value), 0)
        squares = (squares + sizes * shifts**2).sum(axis=1, keepdims=True)
        cubes = (cubes + sizes * shifts**3).sum(axis=1, keepdims=True)  # Near enough, as stretches are long.
        mcse = np.where(self.size > 1, np.sqrt(squares / self.size / (self.size - 1)), np.nan)
        carriers = (squares / cubes) ** 2 * squares
        few = (carriers > 0) & (carriers < _SMALL_PART * self.size) & (mcse > _ROUNDING * np.abs(value))
        # Zeros and ones have the variance p(1 − p), and their mean is a share.
        is_share = np.abs(squares / self.size - value * (1 - value)) < 1e-9 * value * (1 - value)
        estimate = Estimate(value, mcse, lambda: values - value, np.where(few, carriers, np.inf))
        return estimate.of_bounded_values(is_share | ((squares == 0) & ((value == 0) | (value == 1))))

    def extremes(self, values: LazyColumn) -> tuple[Floats, Floats]:
        """Return the least and the greatest of each row."""
        least, greatest = [], []
        for part, _, _ in self._stretches(values, np.nan):
            least.append(np.fmin.reduce(part, axis=1, keepdims=True))
            greatest.append(np.fmax.reduce(part, axis=1, keepdims=True))
        return np.fmin.reduce(least), np.fmax.reduce(greatest)

    def _combined(self, value: Floats, influence: LazyColumn, bounded: Bools | bool, scale: Floats) -> Estimate:
        """Make an estimate from the influence of two others combined.

        `scale` is the size of the numbers whose rounding errors are in the influences."""
        spread = self.mean(influence)
        carriers = np.where(spread.mcse > _ROUNDING * scale, spread.carriers, np.inf)
        return Estimate(value, spread.mcse, lambda: influence, carriers).of_bounded_values(bounded)

    def proportion(self, events: LazyColumn) -> Estimate:
        share = sum(count_true(part) for part, _, _ in self._stretches(events, False)) / self.size
        return Estimate(share, binomial_error(share, self.size), lambda: events - share, bounded=True)

    def sd(self, values: LazyColumn) -> Estimate:
        """Estimate the standard deviation, with Var s² = (μ₄ − σ⁴)/N + 2σ⁴/N(N − 1), which assumes no normality."""
        mean = self.mean(values)
        gaps, n = mean.influence(), self.size
        variance = self.mean(gaps * gaps * (n / (n - 1)))
        mcse = np.hypot(variance.mcse, variance.value * np.sqrt(2 / n / (n - 1)))
        return replace(variance, mcse=mcse).of_bounded_values(mean.bounded).root()

    def difference(self, one: Estimate, other: Estimate) -> Estimate:
        influence = one.influence() - other.influence()
        found = self._combined(one.value - other.value, influence, one.bounded & other.bounded, np.abs(one.value))
        # Rounding alone would otherwise give a difference of several standard errors.
        is_zero = np.abs(found.value) + found.mcse < _LAST_DIGITS * (np.abs(one.value) + one.mcse)
        return replace(found, value=np.where(is_zero, 0, found.value), mcse=np.where(is_zero, 0, found.mcse))

    def ratio(self, one: Estimate, other: Estimate) -> Estimate:
        value = one.value / other.value
        influence = (one.influence() - other.influence() * value) / other.value
        return self._combined(value, influence, one.bounded & other.bounded, np.abs(value))

    def quantile(self, p: float) -> Estimate:
        """Estimate NumPy's default quantile of the first column."""
        value, mcse = self._quantile(p), self._quantile_error(p)

        def influence() -> LazyColumn:
            below = self.mean(self.columns[0] <= value)
            # Scaled to the standard error, which ties at the quantile would otherwise lower.
            return cast(LazyColumn, below.influence() * np.where(below.mcse > 0, -mcse / below.mcse, 0))

        return Estimate(value, mcse, influence, bounded=True)

    def iqr(self) -> Estimate:
        """Estimate the interquartile range. The two sample quartiles have the correlation 1/3."""
        low, high = self.quantile(0.25), self.quantile(0.75)
        mcse = np.sqrt(low.mcse**2 + high.mcse**2 - 2 / 3 * low.mcse * high.mcse)
        return Estimate(high.value - low.value, mcse, lambda: high.influence() - low.influence(), bounded=True)

    @lazy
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
        """Return √(p(1 − p)/N)/density, from the order statistics that bound a 95% interval for the p-quantile.

        The slope between them is taken against logit p, on which scale quantiles lie near a line in the tails too.
        """
        n = self.size

        def logit(share: float | Floats) -> Floats:
            """Return the logit of the probability that NumPy's quantile at this share really has below it."""
            return np.asarray(np.log((share * (n - 1) + 0.5) / ((1 - share) * (n - 1) + 0.5)))

        spread = 2 * np.cosh(logit(p) / 2) / np.sqrt(n)
        low, high = (1 / (1 + (1 - p) / p * np.exp(z * spread)) for z in (1.96, -1.96))
        slope = (self._quantile(high) - self._quantile(low)) / (logit(high) - logit(low))
        # Beyond the quartiles, a quantile that is expected to lie outside the sample has no standard error.
        return np.where((n > 1) & ((n * round(min(p, 1 - p), 12) >= 1) | (0.25 <= p <= 0.75)), slope * spread, np.nan)


def _central_sums(values: Floats, size: Ints, counts: Bools | None) -> Sequence[Floats]:
    """Return each row's sum, and its sums of squared and of cubed distances from its mean, each as (rows, 1).

    `counts` tells which `size` values count, unless all do. The others are 0.
    """
    if len(values) > 1 and not values.strides[0]:  # All rows are one, as for a metric that the methods share.
        return [one.repeat(len(values), axis=0) for one in _central_sums(values[:1], size[:1], None)]
    total = values.sum(axis=1, keepdims=True)
    gaps = values - total / size if counts is None else np.where(counts, values - total / size, 0)
    squared = np.square(gaps)
    cubes = np.einsum("ij,ij->i", squared, np.abs(gaps, out=gaps))[:, None]
    return total, squared.sum(axis=1, keepdims=True), cubes


def binomial_error(share: Floats, size: Array) -> Floats:
    return np.where(size > 1, np.sqrt(share * (1 - share) / size), np.nan)
