"""Each method on a user's own x and y, against its plain definition."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.neighbors import KNeighborsRegressor

from mcsim.estimators import smoothers as sm

from support import dense_smoothers as dense

CLOSE = {"rtol": 1e-8, "atol": 1e-10}
N = 24
RNG = np.random.default_rng(1)
X = RNG.random(N)
Y = np.sin(6 * X) + 0.4 * RNG.normal(size=(21, N))
SIGMA = np.outer(0.2 + X, 0.2 + X) * 0.5 ** np.abs(np.arange(N)[:, None] - np.arange(N)) / 3
FAMILIES = {
    "knn": lambda x: sm.knn(x, k=range(1, N + 1)),
    "spline": lambda x: sm.spline(x, lambda_=np.geomspace(1e-7, 1, 15)),
    "projection": lambda x: sm.projection(x, dimension=range(1, N + 1)),
    "windows": lambda x: sm.nadaraya_watson(x, bandwidth=np.geomspace(0.01, 1, 8)),
    "union with repeats": lambda x: sm.union(
        sm.nadaraya_watson(x, bandwidth=[0.02, 0.1, 0.1]),
        sm.projection(x, basis=["fourier", "piecewise_constant"], dimension=[1, 3, 5]),
        sm.convolution(x, power=[1, 9]),
        sm.pinsker(x, cutoff=[1.5, 1.7, 2, 6]),
    ),
}


@pytest.fixture(params=FAMILIES, scope="module")
def case(request):
    family = FAMILIES[request.param](X)
    return family, np.array([family.matrix(position) for position in range(len(family))])


def assert_selects_the_least(estimate, matrices, criteria):
    criteria = np.array(criteria)
    np.testing.assert_allclose(criteria[np.arange(len(Y)), estimate.selected], criteria.min(axis=1), **CLOSE)
    np.testing.assert_allclose(estimate.fitted, np.einsum("tij,tj->ti", matrices[estimate.selected], Y), **CLOSE)


def test_erm_gcv_and_one_member(case):
    family, matrices = case
    fits, freedom = family.fit(Y), N - np.einsum("kii->k", matrices)
    assert_selects_the_least(sm.erm(fits, SIGMA), matrices, [dense.risk_estimates(matrices, y, SIGMA) for y in Y])
    scores = [
        [np.sum((y - a @ y) ** 2) / d**2 if d > 1e-6 else np.inf for a, d in zip(matrices, freedom, strict=True)]
        for y in Y
    ]
    assert_selects_the_least(sm.gcv(fits), matrices, scores)
    np.testing.assert_allclose(sm.member(fits, position=4).fitted, Y @ matrices[4].T, **CLOSE)


def test_aggregates_with_a_prior_and_a_temperature(case):
    family, matrices = case
    prior, beta = np.arange(len(family)) % 3, 0.5 * 4 * np.linalg.norm(SIGMA, 2)
    weights = np.array([dense.weights(matrices, y, SIGMA, beta, prior) for y in Y])
    for method, members in (sm.ewa, matrices), (sm.sewa, matrices + matrices.mT - matrices.mT @ matrices):
        estimate = method(family.fit(Y), SIGMA, factor=0.5, prior=prior)
        np.testing.assert_allclose(estimate.weights, weights, **CLOSE)
        np.testing.assert_allclose(estimate.fitted, np.einsum("tk,kij,tj->ti", weights, members, Y), **CLOSE)


def test_priors_and_members_by_formula():
    fits = sm.union(sm.knn(X, k=[1, 2, 4]), sm.spline(X, lambda_=[0.5])).fit(Y[0])
    weights = sm.ewa(fits, 1, beta=np.inf, prior="where(family == 'knn', 1 / k, lambda / 2)").weights
    np.testing.assert_allclose(weights, [1 / 2, 1 / 4, 1 / 8, 1 / 8])
    assert sm.member(fits, where="k == 4").selected == 2
    assert sm.ewa(fits, 0, prior=[0, 0, 1, 0]).weights.tolist() == [0, 0, 1, 0]


@pytest.mark.parametrize("method", [sm.ewa, sm.sewa])
@pytest.mark.parametrize("sigma", [0.2 * np.eye(N), SIGMA])
def test_lemma_2_is_steins_estimate_with_a_numerical_derivative(case, method, sigma):
    family, y, step = case[0], Y[0], 1e-5

    def fit(y):
        return method(family.fit(y), sigma, factor=0.3)

    jacobian = (fit(y + step * np.eye(N)).fitted - fit(y - step * np.eye(N)).fitted) / (2 * step)
    stein = np.sum((y - fit(y).fitted) ** 2) + 2 * np.trace(sigma @ jacobian) - np.trace(sigma)
    assert fit(y).risk_estimate(sigma) == pytest.approx(stein / N, abs=1e-8)


@pytest.mark.parametrize(
    ("family", "models"),
    [
        (lambda: sm.knn(X, k=[1, 3, 8]), [KNeighborsRegressor(k) for k in (1, 3, 8)]),
        (lambda: sm.knn(X, k=[1, 3], include_self=False), [KNeighborsRegressor(k) for k in (1, 3)]),
        (
            lambda: sm.kernel_ridge(X, lambda_=[0.01, 1], bandwidth=0.1),
            [KernelRidge(alpha, kernel="rbf", gamma=50) for alpha in (0.01, 1)],
        ),
        (
            lambda: sm.nadaraya_watson(X, bandwidth=[0.05, 0.2]),
            [KNeighborsRegressor(N - 1, weights=lambda d, h=h: np.exp(-((d / h) ** 2) / 2)) for h in (0.05, 0.2)],
        ),
    ],
)
def test_leave_one_out_agrees_with_scikit_learn(family, models):
    predictions = [cross_val_predict(model, X[:, None], Y.T, cv=LeaveOneOut()) for model in models]
    sums, fits = ((predictions - Y.T) ** 2).sum(axis=1).T, family().fit(Y)
    computed = np.isfinite(found := fits.left_out_sums())
    np.testing.assert_allclose(found[computed], sums[computed], **CLOSE)
    np.testing.assert_array_equal(sm.leave_one_out(fits).selected, sums.argmin(axis=1))


@pytest.mark.parametrize("design", [np.arange(40) / 40, np.random.default_rng(1).random(40) ** 3])
@pytest.mark.parametrize(
    "build",
    [
        lambda x: sm.spline(x, lambda_=np.geomspace(1e-9, 10, 30)),
        lambda x: sm.kernel_ridge(x, lambda_=np.geomspace(1e-4, 10, 12), bandwidth=[0.02, 0.5]),
        lambda x: sm.pinsker(x, cutoff=np.geomspace(1, 30, 20)),
        lambda x: sm.convolution(x, power=range(1, 30), weights=[1, 0, 1]),
        lambda x: sm.projection(x, dimension=[40, 2, 12, 3, 9, 1]),
    ],
)
def test_leave_one_out_never_rules_out_the_best_member(build, design):
    family, y = build(design), np.sin(6 * design) + 0.3 * np.random.default_rng(2).standard_normal((300, 40))
    sums = np.full((len(y), len(family)), np.inf)
    for member in np.flatnonzero(family.can_leave_out()):
        matrix = family.matrix(member)
        sums[:, member] = (((y - y @ matrix.T) / (1 - matrix.diagonal())) ** 2).sum(axis=1)
    np.testing.assert_array_equal(sm.leave_one_out(family.fit(y)).selected, sums.argmin(axis=1))


def test_leave_one_out_of_projections_refits_and_passes_over_those_that_interpolate():
    sizes, others = [5, 2, 3, 8], ~np.eye(N, dtype=bool)
    left_out = [
        [np.polyval(np.polyfit(X[rest], Y[0, rest], d - 1), x) for x, rest in zip(X, others, strict=True)]
        for d in sizes
    ]
    sums = ((left_out - Y[0]) ** 2).sum(axis=1)
    fits = sm.projection(X, basis="polynomial", dimension=[N, *sizes]).fit(Y[0])
    np.testing.assert_allclose(fits.left_out_sums()[0, 1:], sums, rtol=1e-6)
    assert sm.leave_one_out(fits).selected == 1 + sums.argmin()


def plain_path(matrices, y):
    """Every C > 0 at which two members tie, and Tr A of the choice before the first, and after each."""
    sums, degrees = ((y - matrices @ y) ** 2).sum(axis=1), np.einsum("kii->k", matrices)
    shapes = 2 * degrees - (matrices**2).sum(axis=(1, 2))
    ties = np.unique(
        [
            (s - t) / (q - p)
            for s, p in zip(sums, shapes, strict=True)
            for t, q in zip(sums, shapes, strict=True)
            if q > p + 1e-9 and s > t + 1e-9
        ]
    )
    between = np.r_[ties[0] / 2, (ties[1:] + ties[:-1]) / 2, 2 * ties[-1]]
    return ties, degrees[(sums + between[:, None] * shapes).argmin(axis=1)]


def test_minimal_penalties_follow_the_whole_path(case):
    family, matrices = case
    largest, first_below = [], []
    for y in Y:
        ties, degrees = plain_path(matrices, y)
        largest.append(ties[np.flatnonzero(-np.diff(degrees) > -np.diff(degrees).min() - 1e-8)[-1]])
        first_below.append(ties[np.argmax(degrees[1:] <= 6.5)])
    fits = family.fit(Y)
    np.testing.assert_allclose(sm.jump_variance(fits), largest, rtol=1e-6)
    np.testing.assert_allclose(sm.jump_variance(fits, threshold=6.5), first_below, rtol=1e-6)
    criteria = [dense.risk_estimates(matrices, y, c * np.eye(N)) for y, c in zip(Y, largest, strict=True)]
    assert_selects_the_least(sm.minimal_penalty(fits), matrices, criteria)


def test_the_jump_is_near_the_variance():
    x = np.arange(1, 401) / 400
    y = np.sin(6 * x) + 0.5 * np.random.default_rng(2).normal(size=(50, 400))
    for family in sm.knn(x, k=range(1, 100)), sm.projection(x, dimension=range(1, 401)):
        assert np.median(sm.jump_variance(family.fit(y))) == pytest.approx(0.25, rel=0.1)


def test_constant_data_come_back_unchanged(case):
    for level in 0, 3:
        fits = case[0].fit(np.full(N, level))
        for estimate in sm.minimal_penalty(fits), sm.q_aggregation(fits, 0), sm.sewa(fits, 0), sm.gcv(fits):
            np.testing.assert_allclose(estimate.fitted, level, atol=1e-9)


def assert_q_optimal(matrices, ys, sigma, estimate):
    """The criterion is convex, so it is least where no vertex lies downhill. Central differences are exact for it."""
    penalties = 2 * np.einsum("ij,kji->k", sigma, matrices)
    for y, theta, fitted in zip(ys, estimate.weights, estimate.fitted, strict=True):
        each = matrices @ y

        def criterion(theta, y=y, each=each):
            mixed = theta @ each
            return np.sum((mixed - y) ** 2) + theta @ penalties + theta @ ((each - mixed) ** 2).sum(axis=1) / 2

        slopes = [(criterion(vertex) - criterion(2 * theta - vertex)) / 2 for vertex in np.eye(len(theta))]
        assert theta.min() >= 0 and theta.sum() == pytest.approx(1)
        assert min(slopes) > -1e-8
        np.testing.assert_allclose(fitted, theta @ each, **CLOSE)


def test_q_aggregation_minimizes_its_criterion(case):
    family, matrices = case
    estimate = sm.q_aggregation(family.fit(Y), SIGMA)
    assert np.count_nonzero(estimate.weights, axis=1).max() > 1
    assert_q_optimal(matrices, Y, SIGMA, estimate)


@given(n=st.integers(1, 6), members=st.integers(1, 25), variance=st.sampled_from([0, 0.1, 3]), seed=st.integers(0, 99))
def test_q_aggregation_with_more_members_than_points(n, members, variance, seed):
    rng = np.random.default_rng(seed)
    matrices, ys = rng.integers(-1, 2, (members, n, n)).astype(float), rng.integers(-2, 3, (3, n)).astype(float)
    assert_q_optimal(matrices, ys, variance * np.eye(n), sm.q_aggregation(sm.from_matrices(matrices).fit(ys), variance))


def test_q_aggregation_meets_the_inequality_behind_its_oracle_bound(case):
    """In every trial ‖f̂ − f‖² ≤ ‖A_k y − f‖² + max_j (Δ_jk − ½‖A_j y − A_k y‖²), where Δ_jk has mean zero."""
    (family, matrices), f = case, np.sin(6 * X)
    for y, fitted in zip(Y, sm.q_aggregation(family.fit(Y), 0.16).fitted, strict=True):
        each = matrices @ y
        centred = 2 * each @ (y - f) - 2 * 0.16 * np.einsum("kii->k", matrices)
        margins = centred[:, None] - centred - ((each[:, None] - each) ** 2).sum(axis=2) / 2
        assert np.sum((fitted - f) ** 2) <= np.min(((each - f) ** 2).sum(axis=1) + margins.max(axis=0)) + 1e-9


def test_differences_follow_the_order_of_x():
    expected = (np.diff(Y[:, np.argsort(X)]) ** 2).sum(axis=1) / (2 * (N - 1))
    np.testing.assert_allclose(sm.differences(X, Y).variance, expected)


@pytest.mark.parametrize("name", FAMILIES)
def test_the_order_of_the_points_does_not_matter(name):
    def fitted(x, y):
        fits, variance = FAMILIES[name](x).fit(y), sm.differences(x, y)
        estimates = [method(fits, variance) for method in (sm.erm, sm.ewa, sm.sewa, sm.q_aggregation)]
        return np.array([each.fitted for each in [*estimates, sm.gcv(fits), sm.leave_one_out(fits)]])

    order = np.argsort(X)
    np.testing.assert_allclose(fitted(list(X), list(Y[0]))[:, order], fitted(X[order], Y[0, order]), atol=1e-7)


def test_leave_one_out_on_splines_needs_no_pass_over_their_entries():
    rng = np.random.default_rng(0)
    x = rng.random(40_000)
    y = np.sin(6 * x) + rng.normal(size=len(x))
    fits = sm.spline(x, lambda_=[1e-9, 1e-2, 1e5]).fit(y)
    assert sm.leave_one_out(fits).selected == sm.gcv(fits).selected == 1
