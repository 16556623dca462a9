from functools import cache
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

from support import plain_regressograms as plain
from support.trials import assert_mean, trials_of

CLOSE = {"rtol": 1e-9, "atol": 1e-12}
JUMP = 0.3141
CURVES = {
    "sin(pi * x)": lambda x: np.sin(np.pi * x),
    "1000 + x": lambda x: 1000 + x,
    f"where(x < {JUMP}, 2, x)": lambda x: 2 if x < JUMP else x,
    "x": lambda x: x,
    "0.5": lambda x: 0.5,
}


@cache
def moments(signal, sd, low, high):
    """The mean of s on a bin, its variance there, and the mean of σ²."""

    def average(function):
        return integrate.quad(function, low, high, points=[JUMP] if low < JUMP < high else None)[0] / (high - low)

    level = average(CURVES[signal])
    return level, average(lambda x: (CURVES[signal](x) - level) ** 2), average(lambda x: CURVES[sd](x) ** 2)


@cache
def inflation(n, p):
    return plain.e(stats.binom(n, p))


@st.composite
def settings_of(draw):
    n = draw(st.integers(2, 45))
    bins = draw(st.lists(st.integers(1, min(n, 6)), min_size=1, max_size=3, unique=True))
    return n, bins, draw(st.integers(1, 2 * n)), draw(st.integers(1, n - 1))


@settings(max_examples=40)
@given(
    sizes=settings_of(),
    partition=st.sampled_from(["regular", "two_sizes"]),
    min_count=st.integers(1, 3),
    signal=st.sampled_from(list(CURVES)[:3]),
    sd=st.sampled_from(list(CURVES)[2:]),
    p=st.sampled_from([0.1, 0.5, 0.95]),
    factor=st.sampled_from([1, 1.25]),
    trials=st.sampled_from([1, 3, 17]),
)
@example(
    sizes=(2, [1, 2], 2, 1), partition="regular", min_count=1, signal="1000 + x", sd="x", p=0.5, factor=1, trials=5
)
@example(sizes=(7, [6], 7, 3), partition="regular", min_count=2, signal="1000 + x", sd="x", p=0.5, factor=1, trials=3)
def test_every_metric_equals_its_plain_definition(sizes, partition, min_count, signal, sd, p, factor, trials):
    n, bins, m, q = sizes
    laws = {"efron": {"m": m}, "rademacher": {"p": p}, "hold_out": {"q": q}, "leave_one_out": {}}
    methods = {law: {"type": "resampling", "weights": law, **parameters} for law, parameters in laws.items()}
    methods |= {"mallows": {"type": "mallows"}, "nominal": {"type": "mallows", "variance": "nominal"}}
    methods |= {"ideal": {"type": "expected_ideal"}}
    study = {
        "task": "regression",
        "n": n,
        "signal": signal,
        "noise": {"type": "gaussian", "sd": sd},
        "family": {"type": "regressogram", "partition": partition, "bins": bins, "min_count": min_count},
        "methods": {label: method | {"factor": factor} for label, method in methods.items()},
        "metrics": ["loss", "oracle_loss", "selected", "penalty", "ideal_penalty"],
    }
    data, values, shared = trials_of(study, trials)
    models = getattr(plain, partition)(bins)
    for t, trial in enumerate(data):
        x, y = trial["x"], trial["y"]
        loss, risk, ideal = np.full((3, len(models)), np.nan)
        penalties = {label: np.full(len(models), np.nan) for label in methods}
        for model, edges in enumerate(models):
            groups, widths = plain.bins_of(edges, x, y), np.diff(edges)
            if min(map(len, groups)) < min_count:
                continue
            level, spread, noise = np.transpose([moments(signal, sd, *ends) for ends in pairwise(edges)])
            errors = (np.array([group.mean() for group in groups]) - level) ** 2
            loss[model], risk[model] = widths @ (errors + spread), sum(map(plain.rss, groups)) / n
            ideal[model] = (widths + np.array([len(group) for group in groups]) / n) @ errors
            for law, parameters in laws.items():
                penalties[law][model] = plain.resampling(edges, x, y, law, next(iter(parameters.values()), None))
            for label in "mallows", "nominal":
                penalties[label][model] = 2 * plain.variance_estimate(x, y, label == "nominal") * len(groups) / n
            penalties["ideal"][model] = np.array([1 + inflation(n, w) for w in widths]) @ (spread + noise) / n
        np.testing.assert_allclose(shared["ideal_penalty"][t], ideal, **CLOSE)
        np.testing.assert_allclose(shared["oracle_loss"][t], np.fmin.reduce(loss), **CLOSE)
        for label, penalty in penalties.items():
            np.testing.assert_allclose(values[label]["penalty"][t], factor * penalty, **CLOSE)
            if np.isnan(loss).all():
                assert np.isnan(values[label]["loss"][t])
                continue
            criterion, selected = risk + factor * penalty, int(values[label]["selected"][t])
            np.testing.assert_allclose(criterion[selected], np.nanmin(criterion), **CLOSE)
            np.testing.assert_allclose(values[label]["loss"][t], loss[selected], **CLOSE)


def test_the_expected_ideal_penalty_is_the_mean_of_the_ideal_one():
    family = {"type": "regressogram", "bins": [1, 3, 7]}
    study = {"task": "regression", "n": 200, "signal": "doppler", "noise": {"type": "gaussian", "sd": "x"}}
    _, values, shared = trials_of(
        study | {"family": family, "methods": ["expected_ideal"], "metrics": ["penalty", "ideal_penalty"]}, 20_000
    )
    assert_mean(shared["ideal_penalty"], values["expected_ideal"]["penalty"][0])


def test_normalize_gives_the_signal_a_mean_square_of_one():
    study = {"task": "regression", "n": 10, "signal": "5 * x", "normalize": True, "methods": ["mallows"]}
    (trial,) = trials_of(study, 1)[0]
    assert trial["truth"] == pytest.approx(np.sqrt(3) * trial["x"], rel=1e-12)
