import numpy as np
import pytest

from mcsim.data import signals


@pytest.mark.parametrize(
    ("name", "x", "expected"),
    [
        ("sine", 0.25, 1),
        ("heavisine", 0.125, 4),
        ("heavisine", 0.375, -6),
        ("heavisine", 0.3, 4 * np.sin(1.2 * np.pi) - 1),
        ("wave", 0.25, 0.4),
        ("doppler", 0.55, -np.sqrt(0.55 * 0.45)),
        ("ramp", 0.37, -0.63),
        ("ramp", 0.3, 0.3),
        ("blocks", 0.1, 2),
        ("blocks", 0.5, 0.9),
        ("blocks", 0.9, 0),
    ],
)
def test_values_worked_out_by_hand(name, x, expected):
    assert getattr(signals, name)(np.array([x])) == pytest.approx([expected], abs=1e-12)


def test_each_bump_has_its_height():
    assert signals.bumps(np.array([0.4, 0.65, 0.81])) == pytest.approx([4.2, 4.3, 4.2], abs=0.02)
