"""This module has a fast sine and cosine for long arrays.

NumPy's take one float64 at a time, which is a third of the cost of a regression trial.
"""

import math

import numpy as np

from mcsim.core.arrays import Floats
from mcsim.kernels import kernel
from mcsim.kernels.lanes import WIDTH, aligned, constant, load, maximum, rint, store, to_columns

_LONG = 10_000  # Shorter arrays are left to NumPy, so that reading a scenario compiles nothing.
_HALF_PI = 1.57079632673412561417, 6.07710050630396597660e-11, 2.02226624879595063154e-21  # Three parts of π/2
_REACH = 1e6  # Up to here, a whole multiple of either of the first two parts is exact.
_TAYLOR = tuple((-1) ** term / math.factorial(2 * term + 1) for term in range(11, 0, -1))


def sin(x: Floats) -> Floats:
    """Return the sine, within two units in the last place of `np.sin`."""
    return _in_lanes(x, 0) if np.size(x) >= _LONG else np.sin(x)


def cos(x: Floats) -> Floats:
    """Return the cosine, in the way of `sin`."""
    return _in_lanes(x, 1) if np.size(x) >= _LONG else np.cos(x)


def _in_lanes(x: Floats, quarter_turns: int) -> Floats:
    values = _shifted_sine(to_columns(x.reshape(-1, 1)).reshape(-1, WIDTH), quarter_turns)
    return values.ravel()[: x.size].reshape(x.shape)


@kernel
def _shifted_sine(x: Floats, quarter_turns: int) -> Floats:
    """Return sin(x + quarter_turns π/2) = ±sin r, with r = x + (quarter_turns − 2k)π/2 in [−π/2, π/2]."""
    values, largest = aligned(len(x), WIDTH), constant(0.0)
    for row in range(len(x)):
        angle = load(x, row, 0)
        k = rint(angle * (1 / np.pi) + quarter_turns / 2)
        turns, odd = k * 2 - quarter_turns, k - rint(k * 0.5) * 2
        r = angle - turns * _HALF_PI[0] - turns * _HALF_PI[1] - turns * _HALF_PI[2]
        series, square = constant(_TAYLOR[0]), r * r
        for term in range(1, len(_TAYLOR)):
            series = series * square + _TAYLOR[term]
        store(values, row, 0, (r + r * (series * square)) * (odd * odd * -2 + 1))
        largest = maximum(largest, angle * angle)
    squares = aligned(1, WIDTH)
    store(squares, 0, 0, largest)
    for lane in range(WIDTH):
        for row in range(len(x) if squares[0, lane] > _REACH**2 else 0):
            if abs(x[row, lane]) > _REACH:
                values[row, lane] = math.cos(x[row, lane]) if quarter_turns else math.sin(x[row, lane])
    return values
