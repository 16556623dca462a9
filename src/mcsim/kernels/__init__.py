"""What compiled loops are made of."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compile on first use and keep the result on disk. It releases the GIL, and divides by zero as NumPy does."""
    return cast(F, numba.njit(nogil=True, cache=True, error_model="numpy")(function))
