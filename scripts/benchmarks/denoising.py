"""Each denoising built-in beside the same losses in straightforward batched NumPy.

The NumPy versions stack a family's matrices, which they get once a cell, and apply all of them with one product.
"""

from functools import cache, partial

import numpy as np

from mcsim.estimators import smoothers

SD = 0.5
RNG = np.random.default_rng(0)


def _span(start, stop, count):
    return np.geomspace(start, stop, count).tolist()


def _family(name, n):
    """The family's type and parameters."""
    sizes, bandwidths = list(range(1, min(n // 2, 50) + 1)), _span(0.005, 0.2, 12)
    return {
        "knn": ("knn", {"k": sizes}),
        "knn without self": ("knn", {"k": sizes, "include_self": False}),
        "gaussian window": ("nadaraya_watson", {"bandwidth": bandwidths}),
        "rectangular window": ("nadaraya_watson", {"bandwidth": bandwidths, "kernel": "rectangular"}),
        "epanechnikov window": ("nadaraya_watson", {"bandwidth": bandwidths, "kernel": "epanechnikov"}),
        "projection": ("projection", {"dimension": sizes}),
        "bins": ("projection", {"dimension": sizes, "basis": "piecewise_constant"}),
        "pinsker": ("pinsker", {"cutoff": _span(2, n / 2, 20)}),
        "convolution": ("convolution", {"power": [2**j for j in range(12)]}),
        "kernel ridge": ("kernel_ridge", {"lambda": _span(1e-3, 10, 20), "bandwidth": 0.1}),
        "spline": ("spline", {"lambda": _span(1e-7, 1, 20)}),
    }[name]


class Cell:
    def __init__(self, family, n):
        kind, parameters = _family(family, n)
        self.n, self.x = n, np.arange(1, n + 1) / n
        built = getattr(smoothers, kind)(self.x, **{k.replace("lambda", "lambda_"): v for k, v in parameters.items()})
        self.f, self.matrices = np.sin(2 * np.pi * self.x), np.array([built.matrix(m) for m in range(len(built))])
        self.stacked = self.matrices.reshape(-1, n)
        self.diagonals = np.einsum("kii->ki", self.matrices)
        self.degrees, self.squares = self.diagonals.sum(axis=1), (self.matrices**2).sum(axis=(1, 2))
        sigma = SD**2 * 0.6 ** np.abs(np.arange(n)[:, None] - np.arange(n))
        self.ar1 = np.linalg.cholesky(sigma), np.einsum("ij,kij->k", sigma, self.matrices), np.linalg.norm(sigma, 2)


cell_of = cache(Cell)


class Batch:
    """Some trials' data, with every member's fit (trials, K, n)."""

    def __init__(self, cell, trials, noise, covariance):
        self.cell, shape = cell, (trials, cell.n)
        self.y = cell.f + (RNG.standard_normal(shape) @ cell.ar1[0].T if noise == "ar1" else SD * LAWS[noise](shape))
        self.fits = (self.y @ cell.stacked.T).reshape(trials, -1, cell.n)
        self.residuals = self.y[:, None] - self.fits
        self.sums = np.einsum("tki,tki->tk", self.residuals, self.residuals)
        variance = np.full((trials, 1), SD**2)
        if covariance == "differences":
            variance = np.mean(np.diff(self.y) ** 2, axis=1, keepdims=True) / 2
        if covariance == "replicates":
            variance = (SD * RNG.standard_normal((5, *shape))).var(axis=0, ddof=1).mean(axis=1, keepdims=True)
        traces, norm = cell.ar1[1:] if noise == "ar1" else (variance * cell.degrees, variance)
        self.risks, self.beta = self.sums + 2 * traces, 4 * norm

    def select(self, criteria):
        return self.fits[np.arange(len(self.y)), criteria.argmin(axis=1)]

    def mix(self, weights):
        return np.einsum("tk,tki->ti", weights, self.fits)

    def weights(self):
        weights = np.exp((self.risks.min(axis=1, keepdims=True) - self.risks) / self.beta)
        return weights / weights.sum(axis=1, keepdims=True)


LAWS = {
    "gaussian": RNG.standard_normal,
    "laplace": lambda shape: RNG.laplace(0, np.sqrt(0.5), shape),
    "student": lambda shape: RNG.standard_t(5, shape) * np.sqrt(3 / 5),
    "uniform": lambda shape: RNG.uniform(-np.sqrt(3), np.sqrt(3), shape),
    "rademacher": lambda shape: 2.0 * RNG.integers(0, 2, shape) - 1,
}


def sewa(batch):
    weights = batch.weights()
    return batch.mix(weights) + (weights[..., None] * batch.residuals).reshape(len(weights), -1) @ batch.cell.stacked


def gcv(batch):
    freedom = batch.cell.n - batch.cell.degrees
    return batch.select(np.where(freedom > 1e-7, batch.sums / np.maximum(freedom, 1e-7) ** 2, np.inf))


def leave_one_out(batch):
    rest = 1 - batch.cell.diagonals
    left_out = batch.residuals / np.maximum(rest, 1e-9)
    return batch.select(np.where(rest.min(axis=1) > 1e-9, np.einsum("tki,tki->tk", left_out, left_out), np.inf))


def minimal_penalty(batch):
    """Follow every trial's path from C = 0, one step at a time."""
    cell, rows = batch.cell, np.arange(len(batch.y))
    shapes, current = 2 * cell.degrees - cell.squares, batch.sums.argmin(axis=1)
    largest, variance = np.zeros(len(rows)), np.zeros(len(rows))
    while (lower := shapes[current, None] > shapes).any():
        gaps = np.where(lower, shapes[current, None] - shapes, 1)
        crossings = np.where(lower, (batch.sums - batch.sums[rows, current, None]) / gaps, np.inf)
        following = np.where(lower.any(axis=1), crossings.argmin(axis=1), current)
        drop = cell.degrees[current] - cell.degrees[following]
        variance = np.where((drop > 0) & (drop >= largest), crossings[rows, following], variance)
        largest, current = np.maximum(largest, drop), following
    return batch.select(batch.sums + 2 * variance[:, None] * cell.degrees)


def q_aggregation(batch):
    """Sixty steps of pairwise Frank-Wolfe on the Gram matrices, which is less exact than the built-in."""
    gram, rows = batch.residuals @ batch.residuals.mT, np.arange(len(batch.y))
    weights, first = np.zeros_like(batch.risks), batch.risks.argmin(axis=1)
    weights[rows, first] = 1
    gradient = batch.risks - batch.sums / 2 + gram[rows, first]
    for _ in range(60):
        gaining, losing = gradient.argmin(axis=1), np.where(weights > 0, gradient, -np.inf).argmax(axis=1)
        change = gram[rows, gaining] - gram[rows, losing]
        curvature = np.maximum(change[rows, gaining] - change[rows, losing], 1e-300)
        step = np.minimum((gradient[rows, losing] - gradient[rows, gaining]) / curvature, weights[rows, losing])
        weights[rows, gaining] += step
        weights[rows, losing] -= step
        gradient += step[:, None] * change
    return batch.mix(weights)


METHODS = {
    "erm": lambda batch: batch.select(batch.risks),
    "ewa": lambda batch: batch.mix(batch.weights()),
    **{method.__name__: method for method in (sewa, gcv, leave_one_out, minimal_penalty, q_aggregation)},
}


def numpy_losses(family, n, methods, noise, covariance, trials):
    """Each method's losses (trials,)."""
    cell, losses = cell_of(family, n), {method: [] for method in methods}
    size = max(2**20 // len(cell.stacked), 64)
    for first in range(0, trials, size):
        batch = Batch(cell, min(size, trials - first), noise, covariance)
        for method in methods:
            losses[method].append(np.mean((METHODS[method](batch) - cell.f) ** 2, axis=1))
    return {method: np.concatenate(parts) for method, parts in losses.items()}


def _case(name, n, family="knn", methods=("erm", "ewa", "sewa"), noise="gaussian", covariance="known"):
    kind, parameters = _family(family, n)
    law = {"ar1": {"type": "gaussian", "ar1": 0.6}, "student": {"type": "student", "df": 5}}.get(noise, {"type": noise})
    options = {"known": {}, "replicates": {"covariance": {"type": "replicates", "count": 5}}}
    study = {
        "task": "denoising",
        "n": n,
        "signal": "sine",
        "noise": law | {"sd": SD},
        "family": {"type": kind, **parameters},
        "methods": [{"type": method, **options.get(covariance, {"covariance": covariance})} for method in methods],
        "metrics": ["loss"],
    }
    return f"{name}, n = {n}", study, partial(numpy_losses, family, n, methods, noise, covariance)


_FAMILIES = ["knn", "knn without self", "gaussian window", "rectangular window", "epanechnikov window", "projection"]
_FAMILIES += ["bins", "pinsker", "convolution", "kernel ridge", "spline"]
_RIVALS = [("gcv", "knn"), ("leave_one_out", "projection"), ("leave_one_out", "spline")]
_RIVALS += [("minimal_penalty", "spline"), ("q_aggregation", "knn"), ("q_aggregation", "spline")]

CASES = [
    case
    for n in (64, 512)
    for case in [
        *(_case(family, n, family) for family in _FAMILIES),
        *(_case(f"{method} on {family}", n, family, (method,)) for method, family in _RIVALS),
        *(_case(f"{noise} noise", n, noise=noise) for noise in ("ar1", "laplace", "student", "uniform", "rademacher")),
        *(_case(f"covariance {source}", n, covariance=source) for source in ("differences", "replicates")),
    ]
]
