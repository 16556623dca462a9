"""The global generators are those that code uses when it is handed none: NumPy's, Python's, Numba's and PyTorch's."""

import os
import pickle
import random
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from importlib import import_module
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

import numpy as np

from mcsim.core.errors import MustRepeat
from mcsim.kernels import numba_internals


def seed_global_state(seed: int) -> None:
    """Seed the global generators that are in `seeded` from 32 bits, each to a stream of its own."""
    for name in seeded:
        _SEEDERS[name](seed)


def seed_for_r() -> int:
    """Return the seed for R's generator, which is in another process."""
    _used.add("r")
    return _r_seed


def _seed_r(seed: int) -> None:
    global _r_seed
    _r_seed = seed


def _seed_torch(seed: int) -> None:
    _torch.seed = seed ^ 0x3C6EF372
    if generator := _torch.generator():
        generator.manual_seed(_torch.seed)


_SEEDERS: dict[str, Callable[[int], None]] = {
    "numpy": np.random.seed,
    "random": random.seed,  # Python expands a seed in another way than the others do.
    "numba": lambda seed: numba_internals.seed_generators(*numba_seeds(seed)),
    "torch": _seed_torch,
    "r": _seed_r,
}
seeded = tuple(_SEEDERS)
"""These are the names of the generators that are being seeded: all, except within `unseeded`."""
_used: set[str] = set()
"""These are the names of the generators that this process has been seen to use. They are always seeded."""
_IDLE_SEED = 0xC0A7_51D3  # Any will do that users' code does not choose.
_r_seed = 0


def numba_seeds(seed: Any) -> tuple[Any, Any]:
    """Return the seeds of Numba's two generators, for one seed or an array of them."""
    return seed ^ 0x9E3779B9, seed ^ 0x7F4A7C15


def global_state() -> dict[str, object]:
    """Return the state of each generator, to tell whether anything has drawn from it."""
    torch = _torch.generator()
    return {
        "numpy": pickle.dumps(np.random.get_state(legacy=False)),  # noqa: NPY002
        "random": random.getstate(),
        "numba": numba_internals.generator_states(),
        "torch": torch and torch.get_state().numpy().tobytes(),
    }


@contextmanager
def unseeded() -> Iterator[None]:
    """Skip the seeding of the idle generators: those that this process has not been seen to use.

    If one is used after all, this raises MustRepeat at its end, and that one is seeded from then on. A generator counts
    as used if its state has changed, and also if its state was read or the process forked, since a copy may have been
    drawn from.
    """
    if _torch.generator():  # Nothing tells whether its state is read.
        _used.add("torch")
    if "numpy" not in _used and _numpy_is_held():
        _used.add("numpy")
    idle = _SEEDERS.keys() - _used
    for name in idle:  # Or else a function that seeds one itself would leave it as it was, and so hide every use.
        _SEEDERS[name](_IDLE_SEED)
    before = global_state()
    with (
        _seeding(_used),
        _watching_numpy() if "numpy" in idle else nullcontext(),
        _watching_python() if "random" in idle else nullcontext(),
    ):
        yield
    _used.update(name for name, state in global_state().items() if state != before[name])
    if idle & _used:
        raise MustRepeat


def _numpy_is_held() -> bool:
    """Tell whether any code holds NumPy's global bit generator, and so would not follow it to a stand-in."""
    own, unheld = np.random.mtrand.get_bit_generator(), np.random.SFC64(0)
    _holder = np.random.RandomState(unheld)  # As the global RandomState holds its own.
    return sys.getrefcount(own) > sys.getrefcount(unheld)


def _note_fork() -> None:
    """Count the unseeded generators as used, since nothing shows what a forked process draws from its copies."""
    _used.update(_SEEDERS.keys() - seeded)


if sys.platform != "win32":
    os.register_at_fork(before=_note_fork)


@contextmanager
def _seeding(names: Iterable[str]) -> Iterator[None]:
    """Have `seed_global_state` seed the generators of these names alone."""
    global seeded
    before, seeded = seeded, tuple(names)
    try:
        yield
    finally:
        seeded = before


class _WatchedRandom(random.Random):
    """Python's generator has this class while it goes unseeded, to notice code that reads or copies its state."""

    def __getattribute__(self, name: str) -> Any:
        _used.add("random")
        return super().__getattribute__(name)


class MT19937(np.random.MT19937):
    """This class stands in for NumPy's bit generator while that goes unseeded, to notice code that reads its state.

    It has its base's name because `np.random.get_state` and `set_state` accept no other.
    """

    watched = False

    def __getattribute__(self, name: str) -> Any:
        if MT19937.watched:
            _used.add("numpy")
        return super().__getattribute__(name)


@contextmanager
def _watching_python() -> Iterator[None]:
    generator = _generator("random")
    generator.__class__ = _WatchedRandom
    try:
        yield
    finally:
        generator.__class__ = random.Random


@contextmanager
def _watching_numpy() -> Iterator[None]:
    own, stand_in = np.random.mtrand.get_bit_generator(), MT19937(0)
    first_draw = np.random.RandomState(np.random.MT19937(0)).random()
    np.random.mtrand.set_bit_generator(stand_in)
    MT19937.watched = True
    try:
        yield
    finally:
        MT19937.watched = False
        if np.random.random() != first_draw:  # noqa: NPY002
            _used.add("numpy")
        np.random.mtrand.set_bit_generator(own)
        reference = weakref.ref(stand_in)
        del stand_in
        if (kept := reference()) is not None:  # Users' code holds it as the global one, so it must be the one seeded.
            _used.add("numpy")
            np.random.mtrand.set_bit_generator(kept)


class _TorchSeeder(MetaPathFinder):
    """This finder seeds PyTorch as soon as it is imported, which may be in the middle of a call."""

    seed: int | None = None

    def generator(self) -> Any:
        return getattr(sys.modules.get("torch"), "default_generator", None)

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if fullname != "torch" or self.seed is None or not (spec := PathFinder.find_spec(fullname)) or not spec.loader:
            return None
        run = spec.loader.exec_module

        def run_and_seed(module: ModuleType) -> None:
            with borrowed_global_state():
                run(module)
            if generator := self.generator():
                generator.manual_seed(self.seed)

        spec.loader.exec_module = run_and_seed  # type: ignore[method-assign]
        return spec


sys.meta_path.insert(0, _torch := _TorchSeeder())


def by_name(value: object) -> Any:
    """Pickle a global generator by its name, so that it stays that of the process that loads the pickle.

    A copy, as inside a frozen SciPy distribution or `from random import gauss`, would never be seeded.
    """
    name = _NAMES.get(id(value))
    return (_generator, (name,)) if name else NotImplemented


def _generator(name: str) -> object:
    return import_module(name).uniform.__self__


_NAMES = {id(_generator(name)): name for name in ("random", "numpy.random")}


@contextmanager
def borrowed_global_state() -> Iterator[None]:
    """Put NumPy's, Python's and PyTorch's generators back at the end, so that the calling program's draws go on.

    Meanwhile no generator goes unseeded, even within `unseeded`.
    """
    numpy_state, python_state = np.random.get_state(legacy=False), random.getstate()  # noqa: NPY002
    torch_seed, torch_generator = _torch.seed, _torch.generator()
    torch_state = torch_generator and torch_generator.get_state()
    try:
        with _seeding(_SEEDERS):  # What is drawn here may be cached, which a repeat would not undo.
            yield
    finally:
        _torch.seed = torch_seed
        if torch_generator:
            torch_generator.set_state(torch_state)
        np.random.set_state(numpy_state)  # noqa: NPY002
        random.setstate(python_state)
