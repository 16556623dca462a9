"""Every family against its matrices, which come from plain definitions, scikit-learn and SciPy."""

import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.interpolate import make_smoothing_spline
from scipy.sparse.linalg import LinearOperator, aslinearoperator
from scipy.spatial.distance import cdist
from sklearn.kernel_ridge import KernelRidge
from sklearn.neighbors import KNeighborsRegressor

from mcsim import InputError
from mcsim.estimators import smoothers as sm
from mcsim.estimators.smoothers.neighbours import SlidingFits

from support import dense_smoothers as dense

CLOSE = {"rtol": 1e-8, "atol": 1e-9}
N = 61
RNG = np.random.default_rng(1)
LINE, PLANE = RNG.random(N), RNG.random((N, 2))
TIED = RNG.integers(0, 13, N) / 12.5
OWN = RNG.normal(size=(3, N, N)) * (RNG.random((3, N, N)) < [[[0.02]], [[0.3]], [[1]]]) / 9


def ridge(x, kernel, h, penalty):
    name, gamma = ("rbf", 1 / (2 * h**2)) if kernel == "gaussian" else ("laplacian", 1 / h)
    points = np.reshape(x, (len(x), -1))
    return KernelRidge(alpha=penalty, kernel=name, gamma=gamma).fit(points, np.eye(len(x))).predict(points)


def scipy_spline(x, penalty):
    """Equal points count as their mean, with their number as its weight."""
    knots, copies, weights = np.unique(x, return_inverse=True, return_counts=True)
    means = (copies == np.arange(len(knots))[:, None]) / weights[:, None]
    return np.column_stack([make_smoothing_spline(knots, y, weights, penalty)(x) for y in means.T])


def sklearn_knn(x, k, metric):
    return KNeighborsRegressor(k, metric=metric).fit(x, np.eye(len(x))).predict(x)


def running_sum(vector):
    """It takes only the shape (n,), and overwrites its argument."""
    vector[:] = np.convolve(vector, np.ones(N))[:N] / N
    return vector


def running_sum_backwards(vector):
    return running_sum(vector[::-1])[::-1]


CASES = {
    "knn in two metrics": lambda: (
        sm.knn(PLANE, k=[7, 1, 20], metric=["manhattan", "euclidean"]),
        [sklearn_knn(PLANE, k, metric) for metric in ("manhattan", "euclidean") for k in (7, 1, 20)],
    ),
    "knn on a regular design": lambda: (
        sm.knn(np.arange(N), k=[7, 1, 20, N]),
        dense.knn_matrices(np.arange(N), [7, 1, 20, N]),
    ),
    "knn without self": lambda: (
        sm.knn(PLANE, k=[1, 4, N - 1], metric="chebyshev", include_self=False),
        dense.knn_matrices(PLANE, [1, 4, N - 1], "chebyshev", False),
    ),
    **{
        f"{kernel} window on {name}": lambda kernel=kernel, x=x, metric=metric: (
            sm.nadaraya_watson(x, kernel=kernel, bandwidth=[0.003, 0.05, 0.21, 3], metric=metric),
            dense.window_matrices(x, kernel, [0.003, 0.05, 0.21, 3], metric),
        )
        for kernel in ("gaussian", "rectangular", "epanechnikov")
        for name, x, metric in (
            ("a line", LINE, "euclidean"),
            ("ties", TIED, "euclidean"),
            ("a plane", PLANE, "manhattan"),
        )
    },
    **{
        f"{basis} projection on {name}": lambda basis=basis, x=x, sizes=sizes: (
            sm.projection(x, basis=basis, dimension=sizes),
            [dense.projection_matrix(x, basis, dimension) for dimension in sizes],
        )
        for basis in ("cosine", "fourier", "polynomial", "piecewise_constant")
        for name, x, sizes in (("a line", LINE, [4, 1, 2, 11]), ("ties", TIED, [3, 8, 40]))
    },
    **{
        f"pinsker in the {basis} basis": lambda basis=basis: (
            sm.pinsker(LINE, cutoff=[0.5, 3, 4.5], alpha=[1, 2.5], basis=basis),
            [dense.pinsker_matrix(LINE, basis, cutoff, alpha) for alpha in (1, 2.5) for cutoff in (0.5, 3, 4.5)],
        )
        for basis in ("cosine", "fourier")
    },
    **{
        f"convolution with {ends} ends": lambda ends=ends: (
            sm.convolution(LINE, power=[1, 2, 35], weights=[1, 3, 1, 3, 1], boundary=ends),
            [dense.convolution_matrix(LINE, [1, 3, 1, 3, 1], ends, power) for power in (1, 2, 35)],
        )
        for ends in ("reflect", "periodic")
    },
    **{
        f"{kernel} ridge on {name}": lambda kernel=kernel, x=x: (
            sm.kernel_ridge(x, lambda_=[1e-3, 2], bandwidth=[0.05, 0.4], kernel=kernel),
            [ridge(x, kernel, h, penalty) for h in (0.05, 0.4) for penalty in (1e-3, 2)],
        )
        for kernel in ("gaussian", "laplacian")
        for name, x in (("a line", LINE), ("a plane", PLANE))
    },
    **{
        f"{len(penalties)} splines on {name}": lambda x=x, penalties=penalties: (
            sm.spline(x, lambda_=penalties),
            [scipy_spline(x, penalty) for penalty in penalties],
        )
        for name, x in (("a line", RNG.permutation(N) / N + LINE / (2 * N)), ("ties", TIED))
        for penalties in ([1e-6, 1e-3], [1e-5])  # Two are diagonalized, and one is not.
    },
    **{
        f"{kernel} local polynomials on {name}": lambda kernel=kernel, x=x: (
            sm.local_polynomial(x, kernel=kernel, bandwidth=[0.03, 0.7], degree=[0, 1, 2]),
            dense.local_polynomial_matrices(x, kernel, [0.03, 0.7], [0, 1, 2]),
        )
        for kernel, name, x in [
            ("gaussian", "a line", LINE),
            ("rectangular", "a line", LINE),
            ("epanechnikov", "ties", TIED),
            ("epanechnikov", "a plane", PLANE),
        ]
    },
    "own operators": lambda: (
        sm.from_matrices([aslinearoperator(OWN[1]), LinearOperator((N, N), running_sum, running_sum_backwards)]),
        [OWN[1], np.tri(N) / N],
    ),
    "knn in a distance of one's own": lambda: (
        sm.knn_by(cdist, PLANE, k=[7, 1, 20]),
        [sklearn_knn(PLANE, k, "euclidean") for k in (7, 1, 20)],
    ),
    "own matrices": lambda: (
        sm.from_matrices([sparse.coo_matrix(OWN[0]), OWN[1].tolist(), LinearOperator((N, N), OWN[2].dot), 0 * OWN[0]]),
        [*OWN, 0 * OWN[0]],
    ),
    "union": lambda: (
        sm.union(sm.projection(LINE, dimension=[3, 5]), sm.from_matrices(OWN), sm.knn(LINE, k=[2, 3])),
        [*(dense.projection_matrix(LINE, "cosine", d) for d in (3, 5)), *OWN, *dense.knn_matrices(LINE, [2, 3])],
    ),
}


@pytest.fixture(params=CASES, scope="module")
def case(request):
    family, matrices = CASES[request.param]()
    return family, np.array(matrices)


def test_fits_equal_products_with_the_matrices(case):
    family, matrices = case
    rng = np.random.default_rng(2)
    y, target, w = rng.normal(size=(19, N)), rng.normal(size=(19, N)), rng.dirichlet(np.ones(len(family)), 19)
    fits, each = family.fit(y), np.einsum("kij,tj->tki", matrices, y)
    symmetrized = np.einsum("kij,tj->tki", matrices + matrices.mT - matrices.mT @ matrices, y)
    mixed = np.einsum("tk,tki->ti", w, each)
    for position, matrix in enumerate(matrices):
        np.testing.assert_allclose(family.matrix(position), matrix, **CLOSE)
        np.testing.assert_allclose(fits.only_member(position), each[:, position], **CLOSE)
        np.testing.assert_allclose(fits.symmetrized_member(position), symmetrized[:, position], **CLOSE)
    np.testing.assert_allclose(fits.mix(w), mixed, **CLOSE)
    np.testing.assert_allclose(fits.symmetrized_mix(w), np.einsum("tk,tki->ti", w, symmetrized), **CLOSE)
    for found, aim in [
        (fits.residual_sums, y),
        (fits.distances(target), target),
        (fits.distances(target[:1]), target[:1]),
        (fits.distances_from_mix(w), mixed),
    ]:
        np.testing.assert_allclose(found, ((aim[:, None] - each) ** 2).sum(axis=2), **CLOSE)


def test_members_without_weight_in_some_trials(case):
    family, matrices = case
    y, selected = np.random.default_rng(2).normal(size=(40, N)), np.arange(40) // 15 % len(family)
    fitted = family.fit(y).mix(np.eye(len(family))[selected])
    np.testing.assert_allclose(fitted, np.einsum("tij,tj->ti", matrices[selected], y), **CLOSE)


@pytest.mark.parametrize("n", [1, 2, 3, 4, 5, 8, 11, 14])
def test_sliding_windows_of_every_size_up_to_both_ends(n):
    rng = np.random.default_rng(6)
    y = rng.normal(size=(35, n))
    for most in range(1, n + 1):
        k = range(1, most + 1)
        fits, matrices = sm.knn(np.arange(n), k=k).fit(y), np.array(dense.knn_matrices(np.arange(n), k))
        w = rng.normal(size=(35, most))
        w[16:32, most // 2 :] = 0
        assert isinstance(fits, SlidingFits)
        np.testing.assert_allclose(fits.residual_sums, ((y.T - matrices @ y.T) ** 2).sum(axis=1).T, **CLOSE)
        for mix, each in (fits.mix, matrices), (fits.symmetrized_mix, matrices + matrices.mT - matrices.mT @ matrices):
            np.testing.assert_allclose(mix(w), np.einsum("tk,kij,tj->ti", w, each, y), **CLOSE)


@pytest.mark.parametrize("x", [[0, 1, 2, 3, 4.5, 5], [5, 4, 3, 2, 0, 1], [0, 1, 2, 3, 3, 4]])
def test_windows_on_an_uneven_design_do_not_slide(x):
    assert not isinstance(sm.knn(x, k=[1, 3]).fit(np.zeros(6)), SlidingFits)


@pytest.mark.parametrize(("offset", "slope"), [(1e6, 0), (0, 1e4)])
def test_a_large_signal_does_not_cancel_the_residuals_of_sliding_windows(offset, slope):
    x, k = np.arange(N), range(1, N + 1)
    y = offset + slope * x + np.random.default_rng(7).normal(size=N)
    residuals = [(matrix * (y[:, None] - y)).sum(axis=1) for matrix in dense.knn_matrices(x, k)]
    np.testing.assert_allclose(sm.knn(x, k=k).fit(y).residual_sums[0], np.square(residuals).sum(axis=1), **CLOSE)


def covariances():
    rng = np.random.default_rng(3)
    sd, root, repeats = 0.1 + rng.random(N), rng.normal(size=(N, 9)), rng.normal(size=(4, 3, N))
    lags = np.abs(np.arange(N)[:, None] - np.arange(N))
    samples = np.array([np.cov(repeats[:, trial].T) for trial in range(3)])
    yield sm.as_covariance(0.3, N), 0.3 * np.eye(N)
    yield sm.as_covariance(sd**2, N), np.diag(sd**2)
    yield sm.as_covariance(root @ root.T, N), root @ root.T
    yield sm.Autoregressive(sd, -0.7), np.outer(sd, sd) * (-0.7) ** lags
    yield sm.sample_covariance(repeats, structure="full"), samples
    yield sm.sample_covariance(repeats, structure="diagonal"), samples * np.eye(N)
    yield sm.sample_covariance(repeats), np.einsum("tii->t", samples)[:, None, None] / N * np.eye(N)


def test_traces_and_norms_equal_those_of_the_matrices(case):
    family, matrices = case
    for covariance, sigma in covariances():
        np.testing.assert_allclose(family.traces(covariance), np.einsum("...ij,kji->...k", sigma, matrices), **CLOSE)
        variances = np.einsum("...ij,kji->...k", sigma, matrices.mT @ matrices)
        np.testing.assert_allclose(family.variances(covariance), variances, **CLOSE)
    np.testing.assert_allclose(family.residual_norms(), np.linalg.norm(np.eye(N) - matrices, 2, axis=(1, 2)), **CLOSE)


def test_each_covariance_equals_its_matrix():
    vectors = np.random.default_rng(4).normal(size=(3, N))
    for covariance, sigma in covariances():
        np.testing.assert_allclose(covariance.matrix(), sigma, **CLOSE)
        np.testing.assert_allclose(covariance.times(vectors), (sigma @ vectors[..., None])[..., 0], **CLOSE)
        np.testing.assert_allclose(covariance.trace, np.einsum("...ii", sigma), **CLOSE)
        np.testing.assert_allclose(covariance.norm, np.linalg.eigvalsh(sigma)[..., -1], **CLOSE)


@given(
    sd=st.lists(st.sampled_from([0, 1e-30, 1e-12, 0.01, 1, 3, 1e4]), min_size=1, max_size=12),
    rho=st.sampled_from([-0.99, -0.3, 1e-9, 0.6, 0.9999]),
)
def test_the_norm_of_autoregressive_noise_at_any_scale(sd, rho):
    covariance = sm.Autoregressive(sd, rho)
    assert covariance.norm == pytest.approx(np.linalg.eigvalsh(covariance.matrix())[-1], rel=1e-9, abs=0)


@pytest.mark.parametrize("include_self", [True, False])
@pytest.mark.parametrize(
    ("values", "dimension", "metric"),
    [(1, 1, "euclidean"), (5, 1, "euclidean"), (400, 1, "manhattan"), (18, 2, "euclidean"), (6, 3, "chebyshev")],
)
@pytest.mark.parametrize("n", [40, 330])
def test_ties_go_to_the_lower_index_although_rounding_splits_them(n, values, dimension, metric, include_self):
    points = np.random.default_rng(5).integers(0, values, (n, dimension))
    family = sm.knn(points / 7 + 0.3, k=[1, 2, 9], metric=metric, include_self=include_self)
    expected = dense.knn_matrices(points, [1, 2, 9], metric, include_self)
    np.testing.assert_allclose([family.matrix(position) for position in range(3)], expected, **CLOSE)


def test_a_point_on_an_edge_up_to_rounding_is_inside():
    whole = np.arange(1, 101)
    windows = sm.nadaraya_watson(whole / 100, kernel="rectangular", bandwidth=[0.07])
    np.testing.assert_allclose(windows.matrix(0), dense.window_matrices(whole, "rectangular", [7])[0], **CLOSE)
    bins = np.minimum(whole // 2, 49)
    same = bins[:, None] == bins
    family = sm.projection(whole / 100, basis="piecewise_constant", dimension=[50])
    np.testing.assert_allclose(family.matrix(0), same / same.sum(axis=1), **CLOSE)


def test_gaussian_windows_of_low_rank_are_exact():
    x, bandwidths = np.random.default_rng(6).random((700, 2)) * [1, 0.01], [0.02, 0.2, 5]
    for points in x, x[:, 0]:
        fits = sm.nadaraya_watson(points, bandwidth=bandwidths).fit(y := np.cos(np.arange(700)))
        expected = dense.window_matrices(points, "gaussian", bandwidths) @ y
        np.testing.assert_allclose([fits.member(position)[0] for position in range(3)], expected, atol=1e-12)


@pytest.mark.parametrize("basis", ["cosine", "fourier", "polynomial"])
def test_as_many_functions_as_points_interpolate(basis):
    for x in np.arange(1, 121) / 120, np.arange(1900, 2020), np.random.default_rng(7).random(120):
        np.testing.assert_allclose(sm.projection(x, basis=basis, dimension=[120]).matrix(0), np.eye(120), **CLOSE)


def exact_spline(x, penalty):
    """In rational numbers: g = Σ c_j |x − x_j|³/12 plus a line, with c orthogonal to the lines and y − g = λc."""
    n, points, penalty = len(x), np.array([Fraction(point) for point in x]), Fraction(penalty)
    identity, lines = np.eye(n, dtype=object), np.c_[points**0, points]
    gram = np.abs(points[:, None] - points) ** 3 / 12 + penalty * identity
    system = np.block([[gram, lines, identity], [lines.T, np.zeros((2, n + 2), dtype=object)]])
    for j in range(n + 2):
        pivot = system[j] / system[j, j]
        system -= np.outer(system[:, j], pivot)
        system[j] = pivot
    return (identity - penalty * system[:n, n + 2 :]).astype(float)


@pytest.mark.parametrize(
    "x", [LINE[:8], 2000 + np.arange(8.0), np.array([1, 0, 1e-9, 1e-9, 0.3, 0.3 + 1e-12, 0.5, 0.5, 1 + 1e-7])]
)
def test_splines_are_exact_for_close_points_and_any_lambda(x):
    penalties = [1e-300, 1e-10, 1e-5, 1, 1e10, 1e300]
    fits = sm.spline(x, lambda_=penalties).fit(np.eye(len(x)))
    for position, penalty in enumerate(penalties):
        for found in fits.member(position), fits.only_member(position):
            np.testing.assert_allclose(found, exact_spline(x, penalty), rtol=0, atol=1e-9)


def test_splines_on_20_000_points_agree_with_scipy():
    x, penalties = np.arange(20_000.0), [0.1, 1e4]
    y = np.sin(x / 50) + np.random.default_rng(7).normal(size=len(x))
    family, moved = sm.spline(x, lambda_=penalties), y + (x == 1234)
    for position, penalty in enumerate(penalties):
        fitted, moved_fit = (make_smoothing_spline(x, values, lam=penalty)(x) for values in (y, moved))
        np.testing.assert_allclose(family.fit(y).member(position)[0], fitted, **CLOSE)
        assert family.diagonals()[position, 1234] == pytest.approx((moved_fit - fitted)[1234], rel=1e-8)


def test_a_large_mean_does_not_cancel_the_residuals():
    y = np.random.default_rng(8).normal(size=N)
    family = sm.union(
        sm.projection(LINE, dimension=[3]),
        sm.spline(LINE, lambda_=[0.01]),
        sm.nadaraya_watson(LINE, kernel="epanechnikov", bandwidth=[0.1]),
    )
    np.testing.assert_allclose(family.fit(y + 1e8).residual_sums, family.fit(y).residual_sums, rtol=1e-6)


def test_a_union_tells_its_members_apart():
    members = sm.union(sm.knn(PLANE, k=[3], metric=["euclidean", "chebyshev"]), sm.from_matrices({"a": OWN[0]})).members
    assert members["family"].tolist() == ["knn", "knn", "own"]
    assert members["metric"].tolist() == ["euclidean", "chebyshev", ""]
    assert members["name"].tolist() == ["", "", "a"]
    np.testing.assert_array_equal(members["k"], [3, 3, np.nan])


def test_knn_on_100_000_points_needs_little_memory():
    rng = np.random.default_rng(9)
    x, y = rng.random(100_000), rng.normal(size=(16, 100_000))
    sm.sewa(sm.knn(x[:200], k=range(1, 101)).fit(y[:, :200]), sm.Autoregressive(np.ones(200), 0.5))  # It compiles.
    tracemalloc.start()
    try:
        fits = sm.knn(x, k=range(1, 101)).fit(y)
        sm.sewa(fits, sm.Autoregressive(np.ones(len(x)), 0.5))
        fitted, peak = fits.member(99), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2**29
    np.testing.assert_allclose(fitted[:, 77_777], y[:, np.argsort(np.abs(x - x[77_777]))[:100]].mean(axis=1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sm.knn(LINE, k=[2.5]), "k: must be whole numbers from 1 to 61"),
        (lambda: sm.knn(LINE, k=[N], include_self=False), "k: must be whole numbers from 1 to 60"),
        (lambda: sm.knn(LINE, k=[2], metric="euclidian"), "Did you mean 'euclidean'"),
        (lambda: sm.knn([1, np.nan], k=[1]), "must be finite"),
        (lambda: sm.knn(LINE, k=[2]).fit(LINE[1:]), r"y must have shape \(61,\)"),
        (lambda: sm.knn(LINE, k=[2]).fit(LINE * np.nan), "y must be finite"),
        (lambda: sm.nadaraya_watson(LINE, bandwidth=[0]), "bandwidth: must be one or more finite positive"),
        (lambda: sm.convolution(LINE, power=[1], weights=[1, 2]), "weights: must be an odd number of symmetric"),
        (lambda: sm.spline([0, 1, 1], lambda_=[1]), "three distinct points"),
        (lambda: sm.from_matrices(OWN[0]), r"list or mapping of matrices, not the shape \(61, 61\)"),
        (lambda: sm.from_matrices([OWN[0], np.eye(3)]), r"member 1 of family own must be .* \(61, 61\)"),
        (lambda: sm.from_matrices({"a": OWN[0] * np.nan}), "member 'a' .* not finite"),
        (lambda: sm.union(sm.knn(LINE, k=[1]), sm.knn(LINE[1:], k=[1])), "on the same points"),
        (lambda: sm.as_covariance([[1, 2], [2, 1]], 2), "negative eigenvalue, but this one has -1"),
        (lambda: sm.as_covariance([[1, 0.5], [0, 1]], 2), "symmetric"),
        (lambda: sm.as_covariance(-1, 2), "cannot be negative"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()
