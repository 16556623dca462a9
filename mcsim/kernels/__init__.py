"""This package holds the building blocks of compiled loops, which are called kernels."""

import sys
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.extending import is_jitted

from mcsim.kernels.numba_internals import keep_on_disk

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compile a function on first use, and keep the result on disk.

    The kernel releases the GIL, and divides by zero as NumPy does. It is filed under its qualified name, so that name
    gets a checksum of the kernel's own file and those of the kernels that it calls.
    """
    function.__qualname__ += f"_{_checksum(function.__module__):08x}"
    dispatcher = numba.njit(nogil=True, error_model="numpy")(function)
    keep_on_disk(dispatcher)
    return cast(F, dispatcher)


def inlined(function: F) -> F:
    """Compile a function into its callers, so that it is fitted to their constants.

    One that takes a kernel as an argument must be, or its callers could not be cached.
    """
    return cast(F, numba.njit(inline="always")(function))


@cache
def _checksum(module: str) -> int:
    """Return a checksum of the module's source, of the modules from which it imports kernels, and of this package."""
    names = vars(sys.modules[module])
    called = sorted({value.__module__ for value in names.values() if is_jitted(value)} - {module})
    text = Path(names["__file__"]).read_bytes() + str([*map(_checksum, called)]).encode()
    return zlib.crc32(text, _package_checksum())


@cache
def _package_checksum() -> int:
    return zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))
