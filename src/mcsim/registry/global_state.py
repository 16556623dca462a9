"""The generators that code draws from when it is handed none: NumPy's, Python's, and their twins in Numba."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import numpy as np

# Numba's public way to seed is to compile a function, which would cost every process a third of a second.
_numba = import_module("numba._helperlib")


def seed_global_state(seed: int) -> None:
    """Seed all four from 32 bits, each to a stream of its own."""
    np.random.seed(seed)  # noqa: NPY002
    random.seed(seed)  # Python expands a seed in another way than the others do.
    _numba.rnd_seed(_numba.rnd_get_np_state_ptr(), seed ^ 0x9E3779B9)
    _numba.rnd_seed(_numba.rnd_get_py_state_ptr(), seed ^ 0x7F4A7C15)


def by_name(value: object) -> Any:
    """For a pickler's `reducer_override`: a global generator stays that of the process that loads the pickle.

    A copy, as inside a frozen SciPy distribution or `from random import gauss`, would never be seeded.
    """
    name = _NAMES.get(id(value))
    return (_generator, (name,)) if name else NotImplemented


def _generator(name: str) -> object:
    return import_module(name).uniform.__self__


_NAMES = {id(_generator(name)): name for name in ("random", "numpy.random")}


@contextmanager
def borrowed_global_state() -> Iterator[None]:
    """Leave NumPy's and Python's generators as they were, for the caller's own process."""
    numpy_state, python_state = np.random.get_state(legacy=False), random.getstate()  # noqa: NPY002
    try:
        yield
    finally:
        np.random.set_state(numpy_state)  # noqa: NPY002
        random.setstate(python_state)
