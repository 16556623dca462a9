import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from mcsim.estimators.smoothers import as_covariance, knn

from support import dense_smoothers as dense
from support.trials import assert_mean, trials_of

CLOSE = {"rtol": 1e-9, "atol": 1e-12}


@st.composite
def sizes(draw):
    n = draw(st.integers(1, 41))
    return n, draw(st.lists(st.integers(1, n), min_size=1, max_size=6, unique=True))


@given(
    size=sizes(),
    sd=st.sampled_from(["0.01", "1", "30", "0.1 + x"]),
    beta=st.sampled_from([None, 0.001, 2.0, 1e6]),
    signal=st.sampled_from(["heavisine", "doppler", "100 + x"]),
    trials=st.integers(1, 19),
)
@example(size=(2, [1, 2]), sd="1", beta=None, signal="wave", trials=3)
@example(size=(33, list(range(1, 34))), sd="1", beta=None, signal="sine", trials=17)
def test_every_metric_equals_its_dense_definition(size, sd, beta, signal, trials):
    n, ks = size
    study = {
        "task": "denoising",
        "n": n,
        "signal": signal,
        "noise": {"type": "gaussian", "sd": sd},
        "family": {"type": "knn", "k": ks},
        "methods": ["erm", {"type": "ewa", "beta": beta}, {"type": "sewa", "beta": beta}],
        "metrics": ["loss", "error", "oracle_loss", "selected"],
    }
    data, values, shared = trials_of(study, trials)
    matrices, x = dense.knn_matrices(np.arange(n), ks), np.arange(1, n + 1) / n
    sigma = np.diag((0.1 + x if "x" in sd else np.full(n, float(sd))) ** 2)
    beta = beta or 4 * np.linalg.norm(sigma, 2)
    for t, trial in enumerate(data):
        y, f = trial["y"], trial["truth"]
        fits = {
            "erm": dense.erm(matrices, y, sigma),
            "ewa": dense.ewa(matrices, y, sigma, beta),
            "sewa": dense.sewa(matrices, y, sigma, beta),
        }
        for label, fit in fits.items():
            np.testing.assert_allclose(values[label]["error"][t], np.linalg.norm(fit - f), **CLOSE)
            np.testing.assert_allclose(values[label]["loss"][t], np.mean((fit - f) ** 2), **CLOSE)
        assert values["erm"]["selected"][t] == np.argmin(dense.risk_estimates(matrices, y, sigma))
        np.testing.assert_allclose(shared["oracle_loss"][t], np.mean((matrices @ y - f) ** 2, axis=1).min(), **CLOSE)


def test_a_union_is_the_family_of_all_its_members():
    study = {"task": "denoising", "n": 25, "signal": "sine", "methods": ["erm", "ewa", "sewa"]}
    _, whole, _ = trials_of(study | {"family": {"type": "knn", "k": [1, 2, 5, 9]}}, 40)
    _, parts, _ = trials_of(study | {"family": [{"type": "knn", "k": [1, 2]}, {"type": "knn", "k": [5, 9]}]}, 40)
    for label in whole:
        np.testing.assert_allclose(parts[label]["loss"], whole[label]["loss"], **CLOSE)


def test_without_noise_every_method_recovers_the_signal():
    noise = {"type": "gaussian", "sd": 0}
    study = {"task": "denoising", "n": 20, "signal": "ramp", "noise": noise, "family": "knn"}
    _, values, _ = trials_of(study | {"methods": ["erm", "ewa", "sewa"]}, 3)
    assert all(np.all(metrics["loss"] < 1e-28) for metrics in values.values())


@pytest.mark.parametrize("noise", [{"sd": "0.5 + x"}, {"variance": "(0.5 + x) ^ 2"}])
def test_noise_has_its_variance_and_the_risk_estimate_is_unbiased(noise):
    study = {"task": "denoising", "n": 12, "signal": "wave", "normalize": True, "noise": {"type": "gaussian", **noise}}
    trials = list(trials_of(study | {"family": "knn", "methods": ["erm"]}, 4000)[0])
    x, f, y = trials[0]["x"], trials[0]["truth"], np.array([trial["y"] for trial in trials])
    assert np.mean(f**2) == pytest.approx(1)
    assert_mean(y, f)
    assert_mean((y - f) ** 2, (0.5 + x) ** 2)
    matrices, sigma = dense.knn_matrices(np.arange(12), [1, 3, 8]), np.diag((0.5 + x) ** 2)
    risks = [np.sum((a @ f - f) ** 2) + np.trace(a @ sigma @ a.T) for a in matrices]
    assert_mean(knn(x, k=[1, 3, 8]).fit(y).risk_estimates(as_covariance((0.5 + x) ** 2, 12)), risks)
