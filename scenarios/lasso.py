"""Lasso against ridge: a truth that is a random vector, a design held fixed, and metrics of one's own."""

import numpy as np
from sklearn.linear_model import Lasso, Ridge

import mcsim


@mcsim.generator
def sparse_regression(rng, fixed_rng, *, size: int, predictors: int, active: int, sd: float = 1):
    """One Gaussian design for all trials. In each, `active` coefficients at random places are ±1."""
    design = fixed_rng.standard_normal((size, predictors))
    beta = np.zeros(predictors)
    beta[rng.choice(predictors, active, replace=False)] = rng.choice([-1, 1], active)
    return mcsim.Draw((design, design @ beta + sd * rng.standard_normal(size)), truth=beta)


@mcsim.method
def lasso(data, *, penalty: float):
    """The minimizer of ‖y − Xβ‖²/2n + penalty ‖β‖₁."""
    return Lasso(penalty, fit_intercept=False).fit(*data).coef_


@mcsim.method
def ridge(data, *, penalty: float):
    """The minimizer of ‖y − Xβ‖² + penalty ‖β‖²."""
    return Ridge(penalty, fit_intercept=False).fit(*data).coef_


@mcsim.metric
def prediction_error(result, truth):
    """The mean squared error of the prediction at a new standard Gaussian point, less the noise."""
    return np.sum((result - truth) ** 2)


@mcsim.metric
def support_recovery(result, truth):
    """Of the predictors that are selected or active, the share that are both."""
    selected, active = result != 0, truth != 0
    return np.sum(selected & active) / np.sum(selected | active)
