"""This module has Numba compile a loop with a user's function, and keeps the machine code under its definition."""

import hashlib
import os
import random
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy as np
from numba.core import errors

from mcsim.components.component import Component
from mcsim.components.fingerprints import is_local, reached_by, version_of
from mcsim.kernels import numba_internals
from mcsim.usercode.compiled.closures import ClosureCompiler, standalone
from mcsim.usercode.compiled.refusals import refusal

_OWN_CODE = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))


def compiled_loop(component: Component, source: str, mentioned: dict[str, Any]) -> Callable[..., Any]:
    """Return the loop with that source, which Numba compiles on first use, unless it finds it on disk."""
    function = _function_of(component)
    key = _cache_key(component, function, source)
    # Machine code is linked by name, so each definition gets names of its own. Numba takes no keyword-only parameters.
    count = function.__code__.co_argcount + function.__code__.co_kwonlyargcount
    code = function.__code__.replace(co_argcount=count, co_kwonlyargcount=0)
    renamed = FunctionType(code, function.__globals__, closure=function.__closure__)
    renamed.__qualname__ = f"{function.__name__}_{key}"
    inner = {
        "error_model": "numpy",
        "no_cpython_wrapper": True,
        "no_cfunc_wrapper": True,
    }  # Python calls the loop alone.
    names: dict[str, Any] = {"__name__": __name__, "np": np, "random": random, **mentioned}
    names["function"] = numba.njit(boundscheck=True, pipeline_class=ClosureCompiler, **inner)(renamed)
    exec(compile(source, __file__, "exec"), names)
    for name in "trial", "loop":
        names[name].__qualname__ = f"{name}_{key}"
    names["trial"] = numba.njit(**inner)(names["trial"])
    return _cached(numba.njit(error_model="numpy", no_cfunc_wrapper=True)(names["loop"]), function, names)


def compiled_inner(component: Component, position: int) -> Callable[..., Any]:
    """Return the inner function of a `CompiledClosure`, which takes its argument and then the captured values."""
    function = _function_of(component)
    inner = standalone(function, position)
    inner.__qualname__ = f"inner_{_cache_key(component, function, str(position))}"
    return _cached(numba.njit(error_model="numpy", boundscheck=True, no_cfunc_wrapper=True)(inner), function, {})


def _function_of(component: Component) -> FunctionType:
    function = getattr(component.function, "py_func", component.function)
    if not isinstance(function, FunctionType):
        raise refusal(component, f"It is a {type(function).__name__}, and must be a plain function")
    return function


def _cached(dispatcher: Any, function: FunctionType, names: dict[str, Any]) -> Callable[..., Any]:
    """Have Numba keep on disk what it compiles of a user's `function`. The dispatcher's globals are the `names`."""
    numba_internals.keep_on_disk(dispatcher, _cache_folder())
    numba_internals.around_compiling(dispatcher, lambda: _compiling(function, names))
    return dispatcher  # type: ignore[no-any-return]


@contextmanager
def _compiling(function: FunctionType, names: dict[str, Any]) -> Iterator[None]:
    """Give a loop the `names` that only compiling needs, and keep Numba's remarks out of the trial's warnings."""
    from mcsim.usercode.compiled.columns import columns_for, fill

    names.update(columns_for=columns_for, fill=fill)
    with warnings.catch_warnings(action="ignore"):
        try:
            _recompile_helpers(function)
            yield
        except (NotImplementedError, AssertionError) as error:  # Numba refuses some code with these.
            raise errors.UnsupportedError(str(error) or type(error).__name__) from error


def _recompile_helpers(function: FunctionType) -> None:
    """Bring up to date the user's Numba helpers that this process has compiled before.

    A helper keeps the values that its globals had at its first call, and a notebook may have changed them since. The
    loop would take in that old code, and be kept on disk under the new definition.
    """
    for value in reached_by(function):
        numba_internals.recompile(value, is_local)


def _cache_key(component: Component, function: FunctionType, source: str) -> str:
    """Hash all that the machine code depends on: the definition, the libraries that its module names, and the loop."""
    modules = (getattr(value, "__module__", None) or getattr(value, "__name__", "") for value in _named(function))
    packages = sorted({"numpy", *(str(module).partition(".")[0] for module in modules)})
    versions = [(name, version) for name in packages if (version := getattr(sys.modules.get(name), "__version__", 0))]
    definition = version_of(component, (function.__module__ or "").partition(".")[0])
    return hashlib.sha256(
        repr([definition, versions, source, function.__code__.co_cellvars]).encode() + _OWN_CODE
    ).hexdigest()[:24]


def _named(function: FunctionType) -> list[Any]:
    return [function.__globals__[name] for name in function.__code__.co_names if name in function.__globals__]


def _cache_folder() -> Path:
    """Return a folder of the user's own, since machine code holds the values of the globals that it uses."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser(), "mcsim")
