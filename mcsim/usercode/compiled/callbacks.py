"""A compiled function may be handed a Python function of x, such as an estimate or the truth, and calls back to it."""

import copy
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
from numba.extending import overload

from mcsim.core.arrays import Floats

handed: list[Callable[[Any], Any]] = []
"""These are the functions that the latest loop was handed. A process runs one loop at a time."""


def _call(position: int, points: Any) -> Floats:
    values = np.array(handed[position](copy.copy(points)), dtype=float)
    if values.ndim != 1:
        raise ValueError(f"a function that compiled code calls must return a vector, not the shape {values.shape}")
    return values


@cache
def callback(position: int) -> Callable[[Any], Floats]:
    """Return what compiled code calls in place of the function at that position in `handed`."""

    def in_python(points: Any) -> Floats:
        return _call(position, points)

    def compiled(points):  # type: ignore[no-untyped-def]  # Numba wants the same signature as the lambda's.
        with numba.objmode(values="float64[::1]"):
            values = _call(position, points)
        return values  # noqa: RET504  Numba needs the name.

    compiled.__qualname__ = in_python.__qualname__ = f"callback{position}"  # Machine code is linked by name.
    overload(in_python)(lambda points: compiled)
    return in_python
