"""Signals and noise of extreme sizes give a right result or one clear message."""

import numpy as np
import pytest

import mcsim

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

PLANE = {"design": {"type": "uniform", "dimension": 2}, "signal": "x1"}
STUDIES = {
    "denoising": {"task": "denoising", "n": 30, "signal": "x", "family": "knn", "methods": ["sewa"]},
    "regression": {"task": "regression", "n": 30, "signal": "x", "methods": ["mallows"]},
    "plane": {"task": "regression", "n": 30, "methods": ["mallows"]} | PLANE,
}
each_study = pytest.mark.parametrize("study", STUDIES.values(), ids=STUDIES)


def scenario(study):
    return {"trials": 20, "studies": {"s": study}}


@each_study
@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"signal": 1e300}, "signal: its size may be at most 1e"),
        ({"signal": -1e160, "normalize": True}, "signal: its size may be at most 1e"),
        ({"noise": {"type": "gaussian", "sd": 1e300}}, "noise: the standard deviation may be at most 1e"),
        ({"noise": {"type": "laplace", "variance": 1e300}}, "noise: the standard deviation may be at most 1e"),
    ],
)
def test_what_would_overflow_is_refused_before_the_run(study, keys, message):
    with pytest.raises(mcsim.InputError, match=message):
        mcsim.replay(scenario(study | keys))


@each_study
def test_the_largest_noise_has_finite_standard_errors(study, run):
    summary = mcsim.summarize(run(scenario(study | {"noise": {"type": "student", "df": 3, "sd": 1e60}})))
    assert np.isfinite(summary[summary.statistic == "mean"][["value", "mcse"]].to_numpy(float)).all()


@pytest.mark.parametrize(
    ("task", "signal", "bias", "error"),
    [
        ("regression", "1e11 + sin(pi * x)", 1 / 2 - 4 / np.pi**2, 1e-5),
        ("regression", "sin(x) ** 2 + cos(x) ** 2", 0, 1e-20),
        ("classification", "sin(x) ** 2 + cos(x) ** 2 - 0.5", 0, 1e-15),
    ],
)
def test_rounding_is_not_taken_for_oscillation(task, signal, bias, error):
    study = {"task": task, "n": 30, "signal": signal, "methods": ["cross_validation"], "metrics": ["loss", "bias"]}
    assert mcsim.replay(scenario(study)).bias[0] == pytest.approx(bias, abs=error)
