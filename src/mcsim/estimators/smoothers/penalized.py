"""Penalized least squares. Along an eigenvector of the kernel with eigenvalue μ, the fit shrinks by μ/(μ + λ)."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from mcsim.arrays import Floats
from mcsim.errors import InputError
from mcsim.estimators.smoothers.family import Family
from mcsim.estimators.smoothers.limits import require_memory, require_time
from mcsim.estimators.smoothers.low_rank import gaussian_factor, gaussian_rank
from mcsim.estimators.smoothers.points import as_points, choices, on_a_line, positive
from mcsim.estimators.smoothers.spectral import Basis, Spectral, Stored
from mcsim.estimators.smoothers.unions import union
from mcsim.registry import Positive, family

RidgeKernel = Literal["gaussian", "laplacian"]


@family(tasks=("denoising",))
def kernel_ridge(
    x: ArrayLike,
    *,
    lambda_: Sequence[Positive],
    bandwidth: Sequence[Positive] | Positive,
    kernel: RidgeKernel = "gaussian",
) -> Family:
    """A = G(G + λI)⁻¹ for each bandwidth h and each λ, which is scikit-learn's `alpha`.

    G_ij is exp(−‖x_i − x_j‖₂²/2h²) for the gaussian kernel, and exp(−‖x_i − x_j‖₁/h) for the laplacian.
    """
    points, (name,) = as_points(x), choices(kernel, RidgeKernel, "kernel")
    n, penalties, bandwidths = len(points), positive(lambda_, "lambda"), positive(bandwidth, "bandwidth").tolist()
    ranks = [gaussian_rank(points, h) if name == "gaussian" else n for h in bandwidths]
    ranks = [rank if 2 * rank < n else n for rank in ranks]
    _require_eigenvectors("kernel_ridge", n, ranks, len(penalties))

    def diagonalize(h: float, rank: float) -> tuple[Basis, Floats]:
        eigenvalues, rows = _thin_spectrum(points, h) if rank < n else _spectrum(_gram(points, name, h))
        return Stored(rows), eigenvalues / (eigenvalues + penalties[:, None])

    traits = {"family": "kernel_ridge", "kernel": name}
    described = ({"lambda": penalties, "bandwidth": np.full(len(penalties), h)} for h in bandwidths)
    parts = zip(bandwidths, ranks, described, strict=True)
    return union(*(Spectral(n, rank, partial(diagonalize, h, rank), members, traits) for h, rank, members in parts))


@family(tasks=("denoising",))
def spline(x: ArrayLike, *, lambda_: Sequence[Positive]) -> Family:
    """The cubic smoothing spline for each λ: g minimizes Σ(y_i − g(x_i))² + λ∫g″². λ is SciPy's `lam`."""
    line, penalties = on_a_line(x, "family spline"), positive(lambda_, "lambda")
    if len(np.unique(line)) < 3:
        raise InputError("family spline needs three distinct points, and this design has fewer")
    _require_eigenvectors("spline", len(line), [len(line)], len(penalties))

    def diagonalize() -> tuple[Basis, Floats]:
        """Straight lines are free. Beside them the kernel is |x_i − x_j|³/12, which has no 1/gap to lose digits to."""
        straight = np.linalg.qr(np.c_[np.ones(len(line)), line - line.mean()], mode="complete").Q
        curved = straight[:, 2:]
        eigenvalues, rows = _spectrum(curved.T @ (np.abs(line[:, None] - line) ** 3 / 12) @ curved)
        factors = np.c_[np.ones((len(penalties), 2)), eigenvalues / (eigenvalues + penalties[:, None])]
        return Stored(np.r_[straight[:, :2].T, rows @ curved.T]), factors

    return Spectral(len(line), len(line), diagonalize, {"lambda": penalties}, {"family": "spline"})


def _require_eigenvectors(name: str, n: int, ranks: Sequence[float], members: int) -> None:
    what, remedy = f"family {name} at n = {n:,}", "Use fewer points, or knn or nadaraya_watson"
    require_time(what, sum((2 if rank == n else 6) * n * rank**2 for rank in ranks), remedy)
    require_memory(what, n * (sum(ranks) + 2 * max(ranks) + members * len(ranks)), remedy)


def _gram(points: Floats, kernel: str, bandwidth: float) -> Floats:
    from scipy.spatial.distance import cdist

    if kernel == "gaussian":
        return np.exp(-((cdist(points, points) / bandwidth) ** 2) / 2)
    return np.exp(-cdist(points, points, "cityblock") / bandwidth)


def _spectrum(gram: Floats) -> tuple[Floats, Floats]:
    """The eigenvalues, with 0 for those that are only rounding, and the eigenvectors as rows."""
    eigenvalues, vectors = np.linalg.eigh(gram)
    return np.where(eigenvalues > np.finfo(float).eps * eigenvalues[-1], eigenvalues, 0), vectors.T


def _thin_spectrum(points: Floats, bandwidth: float) -> tuple[Floats, Floats]:
    _, roots, rows = np.linalg.svd(gaussian_factor(points, bandwidth), full_matrices=False)
    return np.square(roots, dtype=float), np.asarray(rows, dtype=float)
