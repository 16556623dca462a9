"""The definition of a function that is given as an object: its code, and every value that the code can reach.

It is made from the code that runs, since a notebook's or an imported file's text may be gone or edited since.
"""

import dis
import hashlib
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from itertools import filterfalse
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import numpy as np

from mcsim.registry.blame import is_installed
from mcsim.registry.components import Component, component_of
from mcsim.registry.global_state import by_name


def is_local(module: str | None) -> bool:
    """Whether a module is the user's own: a script, a notebook, or a file that is not installed."""
    if module == "__main__" or module not in sys.modules:
        return module is not None
    file = getattr(sys.modules[module], "__file__", None)
    file = file or next(iter(getattr(sys.modules[module], "__path__", ())), None)
    return bool(file) and not is_installed(f"{file}{os.sep}")


def fingerprint(value: object, package: str | None = None) -> str:
    """A hash that looks into the user's own modules and into that installed `package`. Other code counts by name."""
    digest = hashlib.sha256()
    for part in _Walk(package).parts(value):
        digest.update(b"%d:%b" % (len(data := part if isinstance(part, bytes) else ascii(part).encode()), data))
    return digest.hexdigest()[:16]


def home_of(module: str) -> Path | None:
    """The folder from which Python would import a module, if that is the user's own."""
    try:
        spec = find_spec(module.partition(".")[0])
    except (ImportError, ValueError):
        return None
    file = spec and next(iter(spec.submodule_search_locations or ()), spec.origin if spec.has_location else None)
    return Path(file).parent if file and not is_installed(f"{file}{os.sep}") else None


def _local_module(name: str) -> ModuleType | None:
    with suppress(Exception):  # What cannot be imported here fails where the user imports it.
        return import_module(name) if home_of(name) else None
    return None


class _Walk:
    def __init__(self, package: str | None) -> None:
        self._package = package
        self._seen: dict[int, tuple[int, object]] = {}

    def _is_own(self, module: str | None) -> bool:
        return is_local(module) or (module or "").partition(".")[0] == self._package

    def parts(self, value: Any) -> Iterator[object]:
        if value is None or type(value) in (bool, int, float, complex, str, bytes):
            yield type(value).__name__
            yield hex(value) if type(value) is int else value
        elif type(value) is tuple:
            yield from self._each("tuple", value)
        elif type(value) in (set, frozenset):
            yield sorted(fingerprint(item, self._package) for item in value)
        elif id(value) in self._seen:
            yield "as before", self._seen[id(value)][0]
        else:
            self._seen[id(value)] = len(self._seen), value
            yield from self._object(value)

    def _each(self, label: str, values: Any) -> Iterator[object]:
        yield label
        for value in values:
            yield from self.parts(value)
        yield "end"

    def _object(self, value: Any) -> Iterator[object]:
        if type(value) in (list, dict):
            yield from self._each(type(value).__name__, value.items() if type(value) is dict else value)
        elif type(value) is np.ndarray and not value.dtype.hasobject:
            yield from ((value.dtype, value.shape), value.tobytes())
        elif isinstance(value, Component):
            yield from self.parts((value.batched, value.version, value.check, value.covariance))
        elif isinstance(value, CodeType):
            yield from self._code(value)
        elif isinstance(value, FunctionType):
            yield from self._function(value)
        elif isinstance(value, ModuleType):
            yield value.__name__
            if self._is_own(value.__name__):
                yield from self._members(value, [name for name in vars(value) if not name.startswith("__")])
        elif isinstance(value, type):
            yield value.__qualname__
            if self._is_own(value.__module__):
                yield from self.parts(value.__bases__)
                yield from self._members(value, filterfalse(_BOOKKEEPING.fullmatch, vars(value)))
        else:
            yield from self.parts((type(value), _state(value)))

    def _members(self, owner: Any, names: Any) -> Iterator[object]:
        """A module's components count only where they are named."""
        members = ((name, vars(owner)[name]) for name in sorted(names))
        yield from self._each("members", (member for member in members if not component_of(member[1])))

    def _function(self, function: FunctionType) -> Iterator[object]:
        if self._is_own(function.__globals__.get("__name__", "__main__")):
            types = re.sub(r" at 0x\w+", "", str(function.__annotations__))
            yield from self.parts((function.__code__, types, vars(function), tuple(reached_by(function))))
        else:  # A library's decorator may hold the user's function.
            yield function.__module__, function.__qualname__
            yield from self._each("holds", (value for _, value in _closure(function) if type(value) is FunctionType))

    def _code(self, code: CodeType) -> Iterator[object]:
        yield code.co_argcount, code.co_kwonlyargcount, code.co_varnames, code.co_exceptiontable
        for step in dis.get_instructions(code):
            yield step.opname
            yield from self.parts(code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval)


_LOADING = ("LOAD_GLOBAL", "LOAD_NAME")
_TAKING = ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM")
_BOOKKEEPING = re.compile(
    r"__(module|doc|dict|weakref|firstlineno|slotnames|signature|pydantic_(?!fields_).*)__|_abc_impl"
)
"""What a class holds beside its definition, and may hold differently in each process."""


def reached_by(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """The defaults, closure, globals and imports of a function, and what it takes from the user's modules there."""
    used = [(step.opname, step.argval) for step in _instructions(function.__code__)]
    positional = function.__code__.co_varnames[: function.__code__.co_argcount]
    named = dict(zip(positional[::-1], (function.__defaults__ or ())[::-1], strict=False))
    values = [*named.items(), *(function.__kwdefaults__ or {}).items(), *_closure(function)]
    for operation, name in dict.fromkeys(step for step in used if step[0] in (*_LOADING, "IMPORT_NAME")):
        if operation == "IMPORT_NAME":
            values.append((name, _local_module(name)))
        elif name in function.__globals__:
            values.append((name, function.__globals__[name]))
    yield from values
    attributes = dict.fromkeys(name for operation, name in used if operation in _TAKING)
    for name, module in values:
        if isinstance(module, ModuleType) and is_local(module.__name__):
            yield from ((f"{name}.{key}", vars(module)[key]) for key in attributes if key in vars(module))


def _closure(function: FunctionType) -> Iterator[tuple[str, Any]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable has no value yet.
            yield name, cell.cell_contents


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)


def _state(value: Any) -> Any:
    """What makes an object what it is: the function that it wraps, or what pickling would keep of it."""
    if (named := by_name(value)) is not NotImplemented:
        return named
    if isinstance(value, property):
        return value.fget, value.fset
    if isinstance(value, MappingProxyType):
        return dict(value)
    for name in "py_func", "__wrapped__":
        if isinstance(inner := getattr(value, name, None), FunctionType):
            return inner
    try:
        reduced = value.__reduce_ex__(4)
    except Exception:
        return getattr(value, "__dict__", None) or getattr(value, "__name__", None)
    if isinstance(reduced, str):
        return reduced
    return tuple(list(part) if isinstance(part, Iterator) else part for part in reduced[1:])
