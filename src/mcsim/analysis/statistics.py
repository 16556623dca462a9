"""Statistics of one cell and method, each with its Monte Carlo standard error. With one trial that is NaN."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mcsim.arrays import Floats


class Figure(NamedTuple):
    value: float
    mcse: float


class Sample:
    """The trials that count, with the `partner` value of each where a statistic compares two metrics."""

    def __init__(self, values: Floats, partner: Floats | None = None) -> None:
        self.values, self.partner, self.size = values, values if partner is None else partner, len(values)

    @cached_property
    def _sorted(self) -> Floats:
        return np.sort(self.values)

    def quantile(self, p: float) -> float:
        """NumPy's default quantile."""
        below, share = divmod(p * (self.size - 1), 1)
        low, high = self._sorted[int(below)], self._sorted[int(below) + (share > 0)]
        return float(low if low == high else low + share * (high - low))

    def sparsity(self, p: float) -> float:
        """1/density at the p-quantile, from the order statistics that bound a 95% interval for it."""
        reach = 1.96 * np.sqrt(p * (1 - p) / self.size)
        low, high = max(p - reach, 0), min(p + reach, 1)
        return (self.quantile(high) - self.quantile(low)) / (high - low) if self.size > 1 else np.nan


def mean(sample: Sample) -> Figure:
    spread = sample.values.std(ddof=1) if sample.size > 1 else np.nan
    return Figure(sample.values.mean(), spread / np.sqrt(sample.size))


def median(sample: Sample) -> Figure:
    return Figure(sample.quantile(0.5), sample.sparsity(0.5) / (2 * np.sqrt(sample.size)))


def iqr(sample: Sample) -> Figure:
    low, high = sample.sparsity(0.25), sample.sparsity(0.75)
    variance = (3 * low**2 + 3 * high**2 - 2 * low * high) / (16 * sample.size)
    return Figure(sample.quantile(0.75) - sample.quantile(0.25), np.sqrt(variance))


def ratio_of_means(sample: Sample) -> Figure:
    """The standard error is the delta method's, on the paired trials."""
    denominator = sample.partner.mean()
    ratio = sample.values.mean() / denominator
    return Figure(ratio, mean(Sample(sample.values - ratio * sample.partner)).mcse / abs(denominator))


def mean_of_ratios(sample: Sample) -> Figure:
    return mean(Sample(sample.values / sample.partner))


@dataclass(frozen=True)
class Statistic:
    """One that compares is filed under `metric` and needs the variable `partner` too. Any other suits every metric."""

    compute: Callable[[Sample], Figure]
    metric: str | None = None
    partner: str | None = None


STATISTICS = {
    "mean": Statistic(mean),
    "median": Statistic(median),
    "iqr": Statistic(iqr),
    "oracle_ratio": Statistic(ratio_of_means, "loss", "oracle_loss"),
    "mean_oracle_ratio": Statistic(mean_of_ratios, "loss", "oracle_loss"),
    "penalty_ratio": Statistic(ratio_of_means, "penalty", "ideal_penalty"),
}
