"""Columns collect what a compiled function returns in each trial, as arrays with the trials on their first axis.

They are nested as the returned value is. A container's columns are (its kind, its keys, the columns of its entries).
Only a process that compiles imports this module, since it needs all of Numba.
"""

from collections import namedtuple
from collections.abc import Callable
from dataclasses import fields
from typing import Any

import numpy as np
from numba import types
from numba.core.errors import TypingError
from numba.extending import overload

from mcsim.core.returned import Draw

RETURNABLE = "numbers, arrays, text, and tuples, named tuples or dicts of them, or a function that uses only those"


def columns_for(value: Any, count: int) -> Any:
    """Return empty columns for `count` values like this one. It exists in compiled code alone."""
    raise NotImplementedError


def fill(columns: Any, row: int, value: Any) -> bool:
    """Put a value in a row, and tell whether it had the columns' shapes and keys. It exists in compiled code alone."""
    raise NotImplementedError


def _entries(value: Any) -> tuple[str, list[str], list[str]] | None:
    """Return the kind, the keys and the expressions for the entries of a container whose type fixes its keys."""
    if isinstance(value, types.LiteralStrKeyDict):
        return "dict", list(value.fields), [f"value[{key!r}]" for key in value.fields]
    if isinstance(value, types.BaseTuple):
        entries = [f"value[{position}]" for position in range(len(value))]
        if isinstance(value, types.BaseNamedTuple):
            return value.instance_class.__name__, list(value.fields), entries
        return "tuple", [], entries
    return None


def _function(source: str) -> Callable[..., Any]:
    function: Callable[..., Any] = eval(source, globals())
    return function


@overload(columns_for)
def _columns_for(value, count):  # type: ignore[no-untyped-def]  # Numba wants the signature of the lambdas.
    if isinstance(value, types.Number | types.Boolean):
        dtype = types.unliteral(value)
        return lambda value, count: np.empty(count, dtype)
    if isinstance(value, types.Array):
        return lambda value, count: np.empty((count,) + value.shape, value.dtype)  # noqa: RUF005
    if isinstance(value, types.UnicodeType | types.StringLiteral):
        return lambda value, count: [value] * count
    if isinstance(value, types.NoneType):
        return lambda value, count: None
    if container := _entries(value):
        kind, keys, entries = container
        inner = "".join(f"columns_for({entry}, count), " for entry in entries)
        return _function(f"lambda value, count: ({kind!r}, {tuple(keys)!r}, ({inner}))")
    if isinstance(value, types.DictType):
        return lambda value, count: ("dict", list(value.keys()), [columns_for(item, count) for item in value.values()])
    raise TypingError(
        f"It returns a value of type {value}, or a function that uses one, and may return only {RETURNABLE}"
    )


@overload(fill)
def _fill(columns, row, value):  # type: ignore[no-untyped-def]
    def number(columns, row, value):  # type: ignore[no-untyped-def]
        columns[row] = value
        return True

    def array(columns, row, value):  # type: ignore[no-untyped-def]
        if value.shape != columns.shape[1:]:
            return False
        for index in np.ndindex(value.shape):  # It compiles in a tenth of the time that assigning a slice takes.
            columns[(row,) + index] = value[index]  # noqa: RUF005
        return True

    def mapping(columns, row, value):  # type: ignore[no-untyped-def]
        _, keys, inner = columns
        if len(value) != len(keys):
            return False
        for position, (key, item) in enumerate(value.items()):
            if key != keys[position] or not fill(inner[position], row, item):
                return False
        return True

    if isinstance(value, types.NoneType):
        return lambda columns, row, value: True
    if container := _entries(value):
        fills = [f"fill(columns[2][{position}], row, {entry})" for position, entry in enumerate(container[2])]
        return _function(f"lambda columns, row, value: {' and '.join(fills) or True}")
    return mapping if isinstance(value, types.DictType) else array if isinstance(value, types.Array) else number


_CompiledDraw = namedtuple("_CompiledDraw", [field.name for field in fields(Draw)])  # type: ignore[misc]


@overload(Draw)
def _draw(data, truth):  # type: ignore[no-untyped-def]
    return lambda data, truth: _CompiledDraw(data, truth)  # type: ignore[call-arg]
