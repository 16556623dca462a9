"""Selecting one smoother or averaging all of them, by their unbiased risk estimates (Dalalyan & Salmon 2011)."""

from dataclasses import dataclass

import numpy as np

from mcsim.arrays import Floats, Ints
from mcsim.estimators.smoothers.covariance import Covariance
from mcsim.estimators.smoothers.family import Fits
from mcsim.kernels import kernel
from mcsim.kernels.lanes import WIDTH, constant, exp, load, minimum, store, to_columns
from mcsim.registry import Positive, method


@dataclass(frozen=True)
class Estimate:
    """The `fitted` signal (trials, n), each member's weight in it (trials, K), and for a selection its position.

    From a single vector of observations they have no axis of trials.
    """

    fitted: Floats
    weights: Floats | None = None
    selected: Ints | None = None


@method(tasks=("denoising",), batched=True)
def erm(fits: Fits, covariance: Covariance | float) -> Estimate:
    """The member with the least risk estimate; the first of equals."""
    selected, weights = _least(np.ascontiguousarray(fits.risk_estimates(_covariance(fits, covariance)).T))
    return _estimate(fits, fits.family.mix(fits.y, weights.T), weights.T, selected)


@method(tasks=("denoising",), batched=True, exclusive=("beta", "factor"))
def ewa(fits: Fits, covariance: Covariance | float, *, beta: Positive | None = None, factor: Positive = 1) -> Estimate:
    """The exponentially weighted aggregate Σ w_λ A_λy, with w ∝ exp(−n r̂_λ/β) and β = factor × 4‖Σ‖ by default."""
    weights = exponential_weights(fits, _covariance(fits, covariance), beta, factor)
    return _estimate(fits, fits.family.mix(fits.y, weights), weights)


@method(tasks=("denoising",), batched=True, exclusive=("beta", "factor"))
def sewa(fits: Fits, covariance: Covariance | float, *, beta: Positive | None = None, factor: Positive = 1) -> Estimate:
    """The symmetrized aggregate: the weights of `ewa` on (A_λ + A_λᵀ − A_λᵀA_λ)y."""
    weights = exponential_weights(fits, _covariance(fits, covariance), beta, factor)
    return _estimate(fits, fits.family.symmetrized_mix(fits.y, weights), weights)


def exponential_weights(fits: Fits, covariance: Covariance, beta: float | None, factor: float) -> Floats:
    """Equation (7), (trials, K). Without noise β is 0, and the weight is shared among the best members."""
    temperature = max(beta or factor * 4 * covariance.norm, np.finfo(float).tiny)
    risks = fits.risk_estimates(covariance)
    return fits.shared((covariance, temperature), lambda: _softmin(to_columns(risks), 1 / temperature).T[: len(risks)])


def _covariance(fits: Fits, covariance: Covariance | float) -> Covariance:
    return covariance if isinstance(covariance, Covariance) else Covariance(np.full(fits.family.n, float(covariance)))


def _estimate(fits: Fits, fitted: Floats, weights: Floats, selected: Ints | None = None) -> Estimate:
    trials = 0 if fits.single else slice(None)
    return Estimate(fitted[trials], weights[trials], None if selected is None else selected[trials])


@kernel
def _least(risks: Floats) -> tuple[Ints, Floats]:
    members, trials = risks.shape
    selected, least, weights = np.zeros(trials, np.int64), risks[0].copy(), np.zeros((members, trials))
    for member in range(1, members):
        for t in range(trials):
            better = risks[member, t] < least[t]
            selected[t], least[t] = (member, risks[member, t]) if better else (selected[t], least[t])
    for t in range(trials):
        weights[selected[t], t] = 1
    return selected, weights


@kernel
def _softmin(risks: Floats, rate: float) -> Floats:
    weights = np.empty_like(risks)
    for first in range(0, risks.shape[1], WIDTH):
        least, total = constant(np.inf), constant(0.0)
        for member in range(len(risks)):
            least = minimum(least, load(risks, member, first))
        for member in range(len(risks)):
            weight = exp((least - load(risks, member, first)) * rate)
            store(weights, member, first, weight)
            total += weight
        scale = constant(1.0) / total
        for member in range(len(risks)):
            store(weights, member, first, load(weights, member, first) * scale)
    return weights
