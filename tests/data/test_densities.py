import numpy as np
import pytest
from scipy import stats

from mcsim.data.densities import Density


@pytest.mark.parametrize(
    ("function", "distribution"),
    [
        (lambda x: x**4 * (1 - x), stats.beta(5, 2).cdf),
        (np.sqrt, stats.beta(1.5, 1).cdf),
        (lambda x: 7.0 * (np.abs(x - 0.4) < 0.1), stats.uniform(0.3, 0.2).cdf),
        (lambda x: np.exp(-((x - 0.5) ** 2) / 2e-4), stats.norm(0.5, 0.01).cdf),
    ],
)
def test_points_are_the_quantiles_of_uniform_ones(function, distribution):
    x = Density(function).draw(np.random.default_rng(0), 50_000)
    np.testing.assert_allclose(distribution(x), np.random.default_rng(0).random(50_000), rtol=0, atol=1e-6)
