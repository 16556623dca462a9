"""These methods average smoothers with exponential weights on their unbiased risk estimates (Dalalyan &
Salmon 2011).
"""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from mcsim.components import Positive, method
from mcsim.core.arrays import Floats
from mcsim.core.errors import InputError
from mcsim.estimators.smoothers.covariance import Covariance, as_covariance
from mcsim.estimators.smoothers.family import Fits, SignalEstimate, estimate_of
from mcsim.estimators.smoothers.priors import Continuous, Prior, check_prior, coarse_log_prior, log_prior
from mcsim.estimators.smoothers.selectors import at_positions, for_each_member
from mcsim.estimators.smoothers.theory import OracleInequality, projection_inequality, temperature
from mcsim.kernels import kernel
from mcsim.kernels.lanes import WIDTH, aligned, constant, exp, load, minimum, store, to_columns


@method(
    tasks=("denoising",), batched=True, exclusive=("beta", "factor"), check=check_prior, bounds=projection_inequality
)
def ewa(
    fits: Fits,
    covariance: Covariance | ArrayLike,
    *,
    beta: Positive | None = None,
    factor: Positive = 1,
    prior: Prior = None,
    continuous: Continuous = None,
) -> SignalEstimate:
    """Average the members' fits as Σ w_λ A_λy, with the weights w ∝ π exp(−n r̂/β) and β = factor × 4‖Σ‖ by default.

    Choose it to average rather than select, above all among projections, for which it has a sharp oracle inequality
    (Leung & Barron 2006).

    Parameters
    ----------
    fits
        The family fitted to the data, as its `fit` returns it.
    covariance
        The noise's Σ: a variance, n variances, a matrix, or an estimate such as that of `differences`.
    beta
        The temperature β. A larger one spreads the weight over more members.
    factor
        What multiplies 4‖Σ‖ to give β, if `beta` is not given.
    prior
        π: a weight for each member, or a formula of their parameters such as `1 / k ** 2`. None is uniform.
    continuous
        The parameters over which `prior` is a density. The integral is the trapezoidal rule on the members.

    Examples
    --------
    >>> import numpy as np
    >>> from mcsim.estimators import smoothers
    >>> x = np.linspace(0, 1, 100)
    >>> truth = np.sin(6 * x)
    >>> y = truth + np.random.default_rng(0).normal(scale=0.3, size=100)
    >>> fits = smoothers.knn(x, k=range(1, 30)).fit(y)
    >>> estimate = smoothers.ewa(fits, 0.3**2)
    >>> print(estimate.weights.shape, estimate.weights.sum().round(6))
    (29,) 1.0
    >>> print(np.mean((estimate.fitted - truth) ** 2) < np.mean((y - truth) ** 2) / 2)
    True
    """
    return _aggregate(fits, covariance, beta, factor, prior, continuous, symmetrized=False)


@method(tasks=("denoising",), batched=True, exclusive=("beta", "factor"), check=check_prior, bounds=OracleInequality)
def sewa(
    fits: Fits,
    covariance: Covariance | ArrayLike,
    *,
    beta: Positive | None = None,
    factor: Positive = 1,
    prior: Prior = None,
    continuous: Continuous = None,
) -> SignalEstimate:
    """Average the symmetrized fits (A_λ + A_λᵀ − A_λᵀA_λ)y, with the weights of `ewa`.

    Choose it to average smoothers that are not symmetric, as Dalalyan & Salmon (2011) propose. Their bound is a theorem
    only where the metric `guaranteed` is 1.

    Parameters
    ----------
    fits
        The family fitted to the data, as its `fit` returns it.
    covariance
        The noise's Σ: a variance, n variances, a matrix, or an estimate such as that of `differences`.
    beta
        The temperature β. A larger one spreads the weight over more members.
    factor
        What multiplies 4‖Σ‖ to give β, if `beta` is not given.
    prior
        π: a weight for each member, or a formula of their parameters such as `1 / k ** 2`. None is uniform.
    continuous
        The parameters over which `prior` is a density. The integral is the trapezoidal rule on the members.

    Examples
    --------
    >>> import numpy as np
    >>> from mcsim.estimators import smoothers
    >>> x = np.linspace(0, 1, 100)
    >>> truth = np.sin(6 * x)
    >>> y = truth + np.random.default_rng(0).normal(scale=0.3, size=100)
    >>> fits = smoothers.knn(x, k=range(1, 30)).fit(y)
    >>> estimate = smoothers.sewa(fits, smoothers.differences(x, y), prior="1 / k")
    >>> estimate.fitted.shape
    (100,)
    >>> print(np.mean((estimate.fitted - truth) ** 2) < np.mean((y - truth) ** 2) / 2)
    True
    """
    return _aggregate(fits, covariance, beta, factor, prior, continuous, symmetrized=True)


@method(tasks=("denoising",), batched=True, exclusive=("beta", "factor"), check=check_prior)
def random_member(
    fits: Fits,
    covariance: Covariance | ArrayLike,
    rng: np.random.Generator | int,
    *,
    beta: Positive | None = None,
    factor: Positive = 1,
    prior: Prior = None,
    continuous: Continuous = None,
) -> SignalEstimate:
    """Take one member, drawn with the weights of `ewa`.

    Choose it to see what averaging gains: its mean loss is that of `ewa` plus the members' spread about that average.

    Parameters
    ----------
    fits
        The family fitted to the data, as its `fit` returns it.
    covariance
        The noise's Σ: a variance, n variances, a matrix, or an estimate such as that of `differences`.
    rng
        The generator from which the member is drawn, or its seed.
    beta
        The temperature β. A larger one spreads the weight over more members.
    factor
        What multiplies 4‖Σ‖ to give β, if `beta` is not given.
    prior
        π: a weight for each member, or a formula of their parameters such as `1 / k ** 2`. None is uniform.
    continuous
        The parameters over which `prior` is a density. The integral is the trapezoidal rule on the members.
    """
    weights, _ = _posterior(fits, covariance, beta, factor, _logs(fits, prior, continuous))
    totals = weights.T.cumsum(axis=0)
    return at_positions(fits, (totals[:-1] <= np.random.default_rng(rng).random(fits.trials) * totals[-1]).sum(axis=0))


def average(fits: Fits, weights: ArrayLike) -> SignalEstimate:
    """Combine the members' fits as Σ w_λ A_λy, with one's own weights.

    Parameters
    ----------
    fits
        The family fitted to the data, as its `fit` returns it.
    weights
        A weight for each member, (K,) or (trials, K). They are used as they are, whatever their sum.
    """
    values = for_each_member(fits, weights, "the weights")
    if not np.isfinite(values).all():
        raise InputError("the weights must be finite")
    return estimate_of(fits, fits.mix(values), values)


def _logs(fits: Fits, prior: Prior, continuous: Continuous) -> Floats | None:
    """Return log π (K,), or None if it is uniform."""
    if prior is None and not continuous:
        return None
    return log_prior(fits.family, prior, continuous)


def _aggregate(
    fits: Fits,
    covariance: Covariance | ArrayLike,
    beta: float | None,
    factor: float,
    prior: Prior,
    continuous: Continuous,
    symmetrized: bool,
) -> SignalEstimate:
    mix = fits.symmetrized_mix if symmetrized else fits.mix
    weights, betas = _posterior(fits, covariance, beta, factor, _logs(fits, prior, continuous))
    fitted = mix(weights)
    risk = partial(_risk_estimate, fits, weights, betas, fitted, symmetrized)
    estimate = estimate_of(fits, fitted, weights, risk=risk)
    if not continuous:
        return estimate

    def quadrature_error() -> Floats:
        coarse, _ = _posterior(fits, covariance, beta, factor, coarse_log_prior(fits.family, prior, continuous))
        errors = np.linalg.norm(mix(coarse) - fitted, axis=1)
        return np.asarray(errors[0] if fits.single else errors)

    return replace(estimate, quadrature_error=quadrature_error)


def _posterior(
    fits: Fits, given: Covariance | ArrayLike, fixed: float | None, factor: float, logs: Floats | None
) -> tuple[Floats, Floats]:
    """Return the weights (trials, K) of equation (7), and their temperature β."""
    covariance = as_covariance(given, fits.family.n)
    if not min(factor, 1 if fixed is None else fixed) > 0:
        raise InputError("beta and factor must be positive")

    def compute() -> tuple[Floats, Floats]:
        beta = covariance.shared((fixed, factor), lambda: temperature(covariance, fixed, factor))
        if (weights := fits.exponential_weights(covariance, beta, logs)) is not None:
            return weights, beta
        risks = fits.risk_estimates(covariance)
        if logs is not None:
            risks = (risks.T - logs[:, None] * beta).T
        rates = np.ones((1, fits.columns.shape[1]))
        rates[:, : fits.trials] = 1 / beta
        return _softmin(to_columns(risks), rates).T[: fits.trials], beta

    return fits.shared((covariance, fixed, factor, logs is None or logs.tobytes()), compute)


def _risk_estimate(
    fits: Fits,
    weights: Floats,
    beta: Floats,
    fitted: Floats,
    symmetrized: bool,
    true_covariance: Covariance | ArrayLike,
) -> Floats:
    """Return Stein's estimate (trials,) of Lemma 2 for f̂ = Σ w_λ B_λy, where B is A or Ã = A + Aᵀ − AᵀA.

    As n r̂_λ has the gradient 2(y − Ã_λy), Tr Σ∇f̂ = Σ w_λ (Tr ΣB_λ + (2/β)⟨Ã_λy − Σ w Ãy, Σ(B_λy − f̂)⟩).
    """
    family = fits.family
    covariance = as_covariance(true_covariance, family.n)
    traces = family.traces(covariance)
    if symmetrized:
        traces = 2 * traces - family.variances(covariance)
    dispersion = fits.dispersion(weights, fitted, covariance, symmetrized)
    divergence = (weights * traces).sum(axis=1) + 2 * dispersion / beta
    return np.asarray(np.asarray(((fits.y - fitted) ** 2).sum(axis=1) + 2 * divergence - covariance.trace) / family.n)


@kernel
def _softmin(risks: Floats, rates: Floats) -> Floats:
    weights = aligned(len(risks), risks.shape[1])
    for first in range(0, risks.shape[1], WIDTH):
        least, total, rate = constant(np.inf), constant(0.0), load(rates, 0, first)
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
