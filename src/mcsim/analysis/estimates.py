"""Estimates with Monte Carlo standard errors, for many samples at once: one sample a row.

To first order an estimate is the mean of its trials' *influences*. Their spread gives its standard error, and their
differences, trial by trial, give that of any paired comparison (the delta method). One trial gives no standard error.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mcsim.arrays import Array, Bools, Floats


@dataclass(frozen=True)
class Estimate:
    """`value` and `mcse` are (rows, 1). `influence()` is (rows, trials), and 0 for the trials that do not count."""

    value: Floats
    mcse: Floats
    influence: Callable[[], Floats]

    def root(self) -> "Estimate":
        value = np.sqrt(self.value)
        slope = np.where(value == 0, 0, 0.5 / value)
        return Estimate(value, slope * self.mcse, lambda: slope * self.influence())


class Sample:
    """`columns` are the variables that a statistic needs. A trial counts if it is `eligible` and has them all."""

    def __init__(self, columns: Sequence[Floats], eligible: Bools) -> None:
        self.columns, self.counts = columns, eligible
        for column in columns:
            self.counts = self.counts & ~np.isnan(column)
        self._whole = bool(self.counts.all())
        width = self.counts.shape[1]
        self.size = np.full((len(self.counts), 1), width) if self._whole else self.counts.sum(axis=1, keepdims=True)

    def masked(self, values: Array, filler: float = 0) -> Floats:
        values = np.broadcast_to(values, self.counts.shape)
        return values if self._whole else np.where(self.counts, values, filler)

    def _average(self, values: Array) -> Floats:
        return np.asarray(self.masked(values).sum(axis=1, keepdims=True) / self.size)

    def linear(self, value: Floats, influence: Floats) -> Estimate:
        squares = np.square(influence).sum(axis=1, keepdims=True)
        mcse = np.where(self.size > 1, np.sqrt(squares / self.size / (self.size - 1)), np.nan)
        return Estimate(value, mcse, lambda: influence)

    def mean(self, values: Array) -> Estimate:
        value = self._average(values)
        return self.linear(value, self.masked(values - value))

    def proportion(self, events: Bools) -> Estimate:
        share = self._average(events)
        return Estimate(share, binomial_error(share, self.size), lambda: self.masked(events - share))

    def sd(self, values: Floats) -> Estimate:
        """Var s² = (μ₄ − σ⁴)/N + 2σ⁴/N(N − 1), which assumes no normality."""
        n = self.size
        variance = self.mean(np.square(values - self._average(values)) * (n / (n - 1)))
        mcse = np.hypot(variance.mcse, variance.value * np.sqrt(2 / n / (n - 1)))
        return Estimate(variance.value, mcse, variance.influence).root()

    def difference(self, one: Estimate, other: Estimate) -> Estimate:
        return self.linear(one.value - other.value, one.influence() - other.influence())

    def ratio(self, one: Estimate, other: Estimate) -> Estimate:
        value = one.value / other.value
        return self.linear(value, (one.influence() - value * other.influence()) / other.value)

    def quantile(self, p: float) -> Estimate:
        """NumPy's default quantile of the first column."""
        value, mcse = self._quantile(p), self._quantile_error(p)

        def influence() -> Floats:
            below = self.mean(self.columns[0] <= value)
            # Scaled to the standard error, which ties at the quantile would otherwise lower.
            return np.asarray(np.where(below.mcse > 0, -mcse / below.mcse, 0) * below.influence())

        return Estimate(value, mcse, influence)

    def iqr(self) -> Estimate:
        """The two sample quartiles have the correlation 1/3."""
        low, high = self.quantile(0.25), self.quantile(0.75)
        mcse = np.sqrt(low.mcse**2 + high.mcse**2 - 2 / 3 * low.mcse * high.mcse)
        return Estimate(high.value - low.value, mcse, lambda: high.influence() - low.influence())

    @cached_property
    def _sorted(self) -> Floats:
        return np.sort(self.masked(self.columns[0], np.inf), axis=1)

    def _quantile(self, p: float | Floats) -> Floats:
        below, share = np.divmod(np.nan_to_num(p * np.maximum(self.size - 1, 0)), 1)
        low, high = (np.take_along_axis(self._sorted, at.astype(int), axis=1) for at in (below, below + (share > 0)))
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
