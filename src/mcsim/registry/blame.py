"""Finding the user's own line behind an error."""

import inspect
import os
import sysconfig
import traceback
from functools import lru_cache
from pathlib import Path
from typing import Any

from mcsim.errors import InputError, Location

PACKAGE = f"{Path(__file__).parent.parent}{os.sep}"
_LIBRARIES = (PACKAGE, sysconfig.get_path("stdlib") + os.sep, "<frozen ")


@lru_cache(maxsize=4096)
def is_installed(file: str) -> bool:
    """Whether a file belongs to Python, to mcsim or to an installed package."""
    return file.startswith(_LIBRARIES) or bool({"site-packages", "dist-packages"}.intersection(Path(file).parts))


def defined_at(function: Any) -> Location | None:
    """The line at which a function's definition begins."""
    function = inspect.unwrap(getattr(function, "func", function))
    code = getattr(function, "__code__", None)
    return _place(code.co_filename, code.co_firstlineno) if code else None


def raised_at(error: BaseException) -> Location | None:
    """The last line of users' code that an exception passed through."""
    if isinstance(error, SyntaxError) and error.filename and not error.filename.startswith("<"):
        return _place(error.filename, error.lineno)
    lines = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    # Compiled extensions report the relative path of their source.
    own = [(file, line) for file, line in lines if not (is_installed(file) or file.endswith((".pyx", ".pxd")))]
    return _place(*own[-1]) if own else None


def described(error: BaseException) -> str:
    text = error.msg if isinstance(error, SyntaxError) else str(error)
    return f"{type(error).__name__}: {text}".removesuffix(": ")


def as_input_error(error: BaseException, where: Location | None) -> InputError:
    """An exception of users' code, at their own line if it passed through one, and otherwise at `where`."""
    return InputError(described(error), raised_at(error) or where)


def _place(file: str, line: int | None) -> Location:
    return Location(file.removeprefix(f"{Path.cwd()}{os.sep}"), line, "")
