"""Penalties pen(m) for regressograms. A method selects argmin P_nγ(ŝ_m) + factor × pen(m)."""

from functools import lru_cache
from typing import Annotated, Literal

import numpy as np

from mcsim.arrays import Floats, Ints
from mcsim.errors import InputError
from mcsim.estimators.regression.population import Population
from mcsim.estimators.regression.regressograms import RegressogramFits
from mcsim.estimators.selection.partitions import ByPiece
from mcsim.estimators.selection.weights import Weights
from mcsim.kernels import kernel
from mcsim.registry import Default, Kind, penalty


@penalty(tasks=("regression",), batched=True)
def mallows(fits: RegressogramFits, *, variance: Literal["residual", "nominal"] = "residual") -> ByPiece:
    """Mallows' C_p, 2σ̂²D/n, with σ̂² from the residuals on ⌊n/2⌋ equal bins.

    `residual` divides their sum of squares by n less the number of occupied bins, and `nominal` by n − ⌊n/2⌋.
    """
    residual_sums, occupied = fits.fine_residuals
    estimate = residual_sums / (fits.n - (occupied if variance == "residual" else fits.n // 2))
    return ByPiece(np.outer(2 * fits.partitions.sizes / fits.n, estimate).T)


@penalty(tasks=("regression",), batched=True)
def expected_ideal(population: Population) -> ByPiece:
    """The expectation of the ideal penalty, which needs the true distribution."""
    return population.expected_ideal_penalty


@penalty(tasks=("regression",), batched=True)
def resampling(fits: RegressogramFits, *, weights: Annotated[Weights, Kind("weights"), Default("efron")]) -> ByPiece:
    """Arlot's resampling penalty in closed form: (C/n) Σ_λ (R₁ + R₂) RSS_λ/(c − 1), over bins with c ≥ 2 points."""
    if weights.n != fits.n:
        raise InputError(f"these weights are for {weights.n} points, but the sample has {fits.n}")
    counts, residual_sums = np.ascontiguousarray(fits.counts.T), np.ascontiguousarray(fits.residual_sums.T)
    return ByPiece(_weigh_by_count(counts, residual_sums, _coefficients(weights), fits.partitions.starts).T)


@lru_cache(maxsize=64)
def _coefficients(weights: Weights) -> Floats:
    """What multiplies a bin's RSS, for each count from 0 to n."""
    c = np.arange(2.0, weights.n + 1)
    return np.append([0, 0], weights.constant / weights.n * (weights.r1(c) + weights.r2(c)) / (c - 1))


@kernel
def _weigh_by_count(counts: Floats, residual_sums: Floats, coefficients: Floats, starts: Ints) -> Floats:
    sums = np.zeros((len(starts) - 1, counts.shape[1]))
    for piece in range(len(sums)):
        for bin_ in range(starts[piece], starts[piece + 1]):
            for t in range(counts.shape[1]):
                sums[piece, t] += coefficients[np.uint32(counts[bin_, t])] * residual_sums[bin_, t]
    return sums
