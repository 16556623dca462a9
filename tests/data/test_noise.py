import numpy as np

from mcsim.data.noise import standard_normal


def test_the_compiled_normal_draws_are_numpys():
    first, second = (np.random.Generator(np.random.SFC64(5)) for _ in range(2))
    np.testing.assert_allclose(standard_normal(first, 100_000), second.standard_normal(100_000), rtol=1e-15)
    assert first.random() == second.random()
