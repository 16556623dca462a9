"""Numba's `cache=True` is ignored in plugins.

Its cache needs the source file, which a worker may lack. And it watches that file alone, so after an edit to a helper
it would go on running the old code.
"""

from functools import cache
from importlib import import_module
from typing import Any

_DISPATCHERS = [("numba.core.dispatcher", "Dispatcher"), ("numba.np.ufunc.ufuncbuilder", "UFuncDispatcher")]


@cache
def never_cache(prefix: str) -> None:
    """From now on, compile anew the functions of modules whose names begin so."""
    for module, name in _DISPATCHERS:
        _exempt(getattr(import_module(module), name), prefix)


def _exempt(dispatcher: Any, prefix: str) -> None:
    enable = dispatcher.enable_caching
    dispatcher.enable_caching = lambda self: None if self.py_func.__module__.startswith(prefix) else enable(self)
