"""Simulation against theory, and exact metrics against their formulas."""

import numpy as np
import pytest
from scipy.special import logsumexp

import mcsim

from support import dense_smoothers as dense
from support.trials import assert_mean, trials_of

BOUNDS = ["oracle_bound", "remainder", "discrete_bound"]
HYPOTHESES = ["holds_c", "holds_beta", "holds_norm", "holds_gaussian", "guaranteed"]
N = 16
X = np.arange(1, N + 1) / N
LAGS = np.abs(np.arange(N)[:, None] - np.arange(N))
STUDY = {"task": "denoising", "n": N, "signal": "wave", "normalize": True, "family": {"type": "knn", "k": [1, 3, 8]}}
NOISE = {"type": "gaussian", "sd": "0.2 + x", "ar1": 0.6}
SIGMA = np.outer(0.2 + X, 0.2 + X) * 0.6**LAGS


def exactly(study, metrics):
    return mcsim.replay({"trials": 1, "studies": {"s": study | {"metrics": metrics}}})


def noise_of(study, trials):
    data = trials_of(study | {"methods": ["gcv"], "metrics": ["loss"]}, trials)[0]
    return np.array([trial["y"] - trial["truth"] for trial in data])


def assert_covariance(noise, sigma):
    assert_mean(noise @ np.ones(N), 0)
    for direction in np.ones(N), np.eye(N)[0], np.eye(N)[-1], (-1.0) ** np.arange(N):
        assert_mean((noise @ direction) ** 2, direction @ sigma @ direction)


@pytest.mark.parametrize(
    "law",
    [{"type": name} for name in ("gaussian", "laplace", "uniform", "rademacher")] + [{"type": "student", "df": 9}],
)
def test_every_law_has_the_covariance_that_it_is_given(law, tmp_path):
    assert_covariance(noise_of(STUDY | {"noise": NOISE | law}, 3000), SIGMA)
    np.savetxt(tmp_path / "sigma.csv", singular := SIGMA[:, :5] @ SIGMA[:5], delimiter=",", fmt="%.6g")
    assert_covariance(noise_of(STUDY | {"noise": law | {"covariance": str(tmp_path / "sigma.csv")}}, 3000), singular)


def test_exact_metrics_equal_their_formulas():
    method = {"type": "sewa", "prior": "1 / k ** 2", "factor": 1.5}
    members = ["risk", "oracle_risk", "epsilon", "residual_norm"]
    found = exactly(STUDY | {"noise": NOISE, "methods": [method, "erm"]}, members + BOUNDS + HYPOTHESES)
    f, matrices = found["truth"].values, dense.knn_matrices(np.arange(N), [1, 3, 8])
    risks = np.array([np.sum((a @ f - f) ** 2) + np.trace(a @ SIGMA @ a.T) for a in matrices]) / N
    epsilons = np.array([np.trace(SIGMA @ (a - a.T @ a)) for a in matrices])
    norms = [np.linalg.norm(np.eye(N) - a, 2) for a in matrices]
    prior, beta = np.array([1, 1 / 9, 1 / 64]) / (1 + 1 / 9 + 1 / 64), 6 * np.linalg.norm(SIGMA, 2)
    remainder = beta / N * logsumexp(2 * epsilons / beta, b=prior)
    expected = {
        "risk": risks,
        "oracle_risk": risks.min(),
        "epsilon": epsilons,
        "residual_norm": norms,
        "remainder": [remainder, np.nan],
        "oracle_bound": [remainder - beta / N * logsumexp(-N * risks / beta, b=prior), np.nan],
        "discrete_bound": [np.min(risks - beta / N * np.log(prior)), np.nan],
        "holds_c": [epsilons.max() <= 0, np.nan],
        "holds_norm": [max(norms) <= 1, np.nan],
    }
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, atol=1e-12, err_msg=name)


@pytest.mark.parametrize(
    ("change", "broken"),
    [
        ({}, []),
        ({"family": {"type": "spline", "lambda": [1e-4]}}, ["holds_c"]),
        ({"family": "knn"}, ["holds_norm", "guaranteed"]),
        ({"family": "knn", "methods": [{"type": "sewa", "prior": "k == 1"}]}, []),
        ({"methods": [{"type": "sewa", "beta": 3.9}]}, ["holds_beta", "guaranteed"]),
        ({"noise": "laplace"}, ["holds_gaussian", "guaranteed"]),
    ],
)
def test_each_hypothesis_is_reported(change, broken):
    found = exactly(STUDY | {"family": "projection", "methods": ["sewa"]} | change, HYPOTHESES)
    assert [name for name in HYPOTHESES if found[name].item() != 1] == broken


@pytest.mark.parametrize(
    "covariance", ["known", *({"type": "replicates", "count": 4, "structure": each} for each in ("diagonal", "full"))]
)
def test_risk_estimates_are_unbiased(covariance):
    family = [STUDY["family"], {"type": "spline", "lambda": [1e-4, 1e-2]}]
    methods = [{"type": name, "covariance": covariance, "factor": 0.2} for name in ("ewa", "sewa")]
    study = STUDY | {"noise": NOISE, "family": family, "methods": methods}
    metrics = ["loss", "risk_estimate", "member_loss", "member_risk_estimate"]
    _, values, shared = trials_of(study | {"metrics": metrics}, 20_000)
    risks = exactly(study, ["risk"])["risk"].values
    assert_mean(shared["member_loss"], risks)
    assert_mean(shared["member_risk_estimate"], risks)
    for each in values.values():
        assert_mean(each["risk_estimate"] - each["loss"], 0)


@pytest.mark.parametrize("noise", [{"type": "gaussian", "sd": 0.3}, NOISE])
@pytest.mark.parametrize(
    "family",
    [
        {"type": "projection", "basis": ["cosine", "piecewise_constant"]},
        {"type": "pinsker", "cutoff": [2, 4, 8, 16]},
        {"type": "convolution", "power": [1, 4, 16]},
        {"type": "kernel_ridge", "lambda": [0.01, 1], "bandwidth": [0.05, 0.3]},
        {"type": "spline", "lambda": [1e-5, 1e-3, 1e-1]},
    ],
    ids=lambda family: family["type"],
)
def test_the_oracle_bound_holds_where_its_hypotheses_do(family, noise):
    study = STUDY | {"n": 40, "signal": "heavisine", "noise": noise, "family": family, "methods": ["sewa"]}
    theory, loss = exactly(study, BOUNDS + HYPOTHESES), trials_of(study, 10_000)[1]["sewa"]["loss"]
    assert theory["guaranteed"].item() == 1
    assert loss.mean() - 4 * loss.std() / 100 <= theory["oracle_bound"].item()
    assert not theory["holds_c"].item() or theory["oracle_bound"].item() <= theory["discrete_bound"].item()


def test_the_bound_fails_for_a_filter_that_meets_only_the_papers_conditions():
    study = {"task": "denoising", "n": 40, "signal": 0, "family": {"type": "knn", "k": 5}, "methods": ["sewa"]}
    theory, (a,) = exactly(study, BOUNDS + HYPOTHESES), dense.knn_matrices(np.arange(40), [5])
    assert [theory[name].item() for name in HYPOTHESES] == [1, 1, 0, 1, 0]
    assert theory["oracle_bound"].item() == pytest.approx(0.2)
    risk = np.sum((a + a.T - a.T @ a) ** 2) / 40
    assert risk == pytest.approx(0.308, abs=5e-4)
    assert_mean(trials_of(study, 10_000)[1]["sewa"]["loss"], risk)


def test_replicates_are_unbiased_shared_and_leave_the_data_alone():
    seen = {"one": [], "batch": []}

    @mcsim.method
    def one(y, covariance):
        seen["one"].append(covariance)
        return y

    @mcsim.method(batched=True)
    def batch(y, covariance):
        seen["batch"] = covariance
        return y

    source = {"type": "replicates", "count": 3, "structure": "full"}
    methods = {"erm": "erm", "one": {"type": one, "covariance": source}, "batch": {"type": batch, "covariance": source}}
    data, values, _ = trials_of(STUDY | {"noise": NOISE, "methods": methods}, 1008)
    np.testing.assert_allclose(seen["one"], seen["batch"], atol=1e-12)
    assert_mean(seen["batch"][:, [0, 5, 5, 15], [0, 5, 7, 15]], SIGMA[[0, 5, 5, 15], [0, 5, 7, 15]])
    squares = np.array([(trial["y"][5] - trial["truth"][5]) ** 2 for trial in data])
    assert_mean(squares * seen["batch"][:, 5, 5], SIGMA[5, 5] ** 2)
    alone = trials_of(STUDY | {"noise": NOISE, "methods": ["erm"]}, 1008)[1]
    np.testing.assert_array_equal(values["erm"]["loss"], alone["erm"]["loss"])


def test_an_estimated_covariance_also_sets_the_temperature():
    data, values, _ = trials_of(STUDY | {"methods": [{"type": "sewa", "covariance": "differences"}]}, 5)
    for trial, loss in zip(data, values["sewa"]["loss"], strict=True):
        variance = np.mean(np.diff(trial["y"]) ** 2) / 2
        fitted = dense.sewa(dense.knn_matrices(np.arange(N), [1, 3, 8]), trial["y"], variance * np.eye(N), 4 * variance)
        assert loss == pytest.approx(np.mean((fitted - trial["truth"]) ** 2))
