import numpy as np
import pytest

from mcsim import InputError
from mcsim.estimators.selection import delta, resampled_variance
from mcsim.scenario import read_scenario

from support.trials import assert_mean, trials_of

N = 12


@pytest.mark.parametrize(
    ("weights", "factor"),
    [
        ({"weights": "efron", "m": 5}, lambda: (N - 1) / 5),
        ({"weights": "rademacher", "p": 0.2}, lambda: (1 + delta(N, 0.2)) / 0.2 - 1),
        ({"weights": "hold_out", "q": 4}, lambda: N / 4 - 1),
        ({"weights": "leave_one_out"}, lambda: 1 / (N - 1)),
    ],
)
def test_the_estimate_is_its_factor_times_the_unbiased_one(weights, factor):
    rng = np.random.default_rng(0)
    sample = 1e6 + rng.exponential(size=N)
    expected = factor() * sample.var(ddof=1)
    assert resampled_variance(sample, **weights) == pytest.approx(expected)
    assert resampled_variance(sample, rescale=True, **weights) == pytest.approx(sample.var(ddof=1))
    assert_mean(resampled_variance(np.tile(sample, (2000, 1)), rng, resamples=30, **weights), expected)


def test_the_estimate_is_over_concentrated_as_the_lecture_says():
    methods = {"W": {"type": "resampled_variance", "rescale": True}, "imitated": "scaled_mean_error"}
    generate = {"type": "iid_sample", "size": N, "law": {"type": "laplace", "sd": 2}}
    values = trials_of({"task": "custom", "generate": generate, "methods": methods}, 100_000)[1]
    for label, variance in {"W": 5 / N + 2 / (N * (N - 1)), "imitated": 2 + 3 / N}.items():
        assert_mean(values[label]["estimate"] / 4, 1)
        assert_mean((values[label]["estimate"] / 4 - 1) ** 2, variance)


@pytest.mark.parametrize(
    ("size", "method", "message"),
    [
        (10, {"type": "resampled_variance", "weights": "hold_out", "q": 10}, r"\.q: must be above 0 and below 10"),
        (1, "resampled_variance", "at least 2 numbers"),
        (1, "sample_variance", "at least 2 numbers"),
    ],
)
def test_a_sample_that_is_too_small_is_refused_before_the_run(size, method, message):
    study = {"task": "custom", "generate": {"type": "iid_sample", "size": size}, "methods": [method]}
    with pytest.raises(InputError, match=message):
        read_scenario({"trials": 1, "studies": {"s": study}})
