"""What compiled loops are made of."""

import sys
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.extending import is_jitted

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compile on first use and keep the result on disk. It releases the GIL, and divides by zero as NumPy does.

    Numba's cache watches the kernel's own file, but not those of the kernels that it calls. It files a kernel under
    its qualified name, so that name gets a checksum of them all.
    """
    function.__qualname__ += f"_{_checksum(function.__module__):08x}"
    return cast(F, numba.njit(nogil=True, cache=True, error_model="numpy")(function))


@cache
def _checksum(module: str) -> int:
    """Of the module's source, those of the modules from which it imports kernels, and those of this package."""
    names = vars(sys.modules[module])
    called = sorted({value.__module__ for value in names.values() if is_jitted(value)} - {module})
    return zlib.crc32(Path(names["__file__"]).read_bytes() + bytes(str([*map(_checksum, called)]), "ascii"), _own())


@cache
def _own() -> int:
    return zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))
