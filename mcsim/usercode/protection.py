"""Users' code is handed values through which it can change nothing that another function sees."""

import copy
import io
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import is_dataclass
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from mcsim.core.global_generators import by_name

_IMMUTABLE = frozenset({int, float, bool, str, bytes, complex, type(None), np.float64, np.int64})
_are_immutable = _IMMUTABLE.issuperset
_PLAIN = _IMMUTABLE | {np.ndarray, tuple, list, dict}
_PICKLING = ("__reduce_ex__", "__reduce__", "__getstate__", "__setstate__", "__slots__", "__new__")


class Uncopyable(Exception):
    """This error says that a value holds something, such as a closure or an iterator, that a copy would share."""


class _CopyingPickler(pickle.Pickler):
    """This pickler refers to the global generators by name, so that a copy still draws from them."""

    def reducer_override(self, value: object) -> Any:
        return by_name(value)


def copied(value: Any) -> Any:
    """Return a copy that shares nothing with the value."""
    kind: Any = type(value)
    if kind is np.ndarray and not value.dtype.hasobject:
        return value.copy()
    if kind in _IMMUTABLE:
        return value
    if (kind is dict and _are_immutable(map(type, value.values()))) or (
        kind is list and _are_immutable(map(type, value))
    ):
        return value.copy()
    try:
        return _copier(kind)(value)
    except Exception as error:
        raise Uncopyable from error


@lru_cache
def _copier(kind: Any) -> Callable[[Any], Any]:
    """Return the function that copies values of a class. Pickling serves all, but takes longer than many a trial."""
    if kind is tuple or kind is list:
        return lambda value: kind(map(copied, value))
    if kind is dict:
        return lambda value: {key: copied(item) for key, item in value.items()}
    if issubclass(kind, tuple) and hasattr(kind, "_make") and not kind.__dictoffset__:
        return lambda value: kind._make(map(copied, value))
    if kind is SimpleNamespace or (
        is_dataclass(kind) and all(getattr(kind, name, None) is getattr(object, name, None) for name in _PICKLING)
    ):
        return _copied_record
    pandas = sys.modules.get("pandas")
    if pandas and kind in (pandas.DataFrame, pandas.Series):
        return _copied_table
    return _unpickled


def _unpickled(value: Any) -> Any:
    _CopyingPickler(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(value)
    return pickle.loads(file.getvalue())


def _copied_record(record: Any) -> Any:
    """Copy an object that is no more than its attributes. An array that two of them hold stays one."""
    kind: Any = type(record)
    twin = kind.__new__(kind)
    attributes, copies = vars(twin), {}
    for name, value in vars(record).items():
        if type(value) is np.ndarray and not value.dtype.hasobject:
            if id(value) not in copies:
                copies[id(value)] = value.copy("A")
            value = copies[id(value)]
        elif type(value) not in _IMMUTABLE:
            return _unpickled(record)
        attributes[name] = value
    return twin


def _copied_table(table: Any) -> Any:
    """Copy a DataFrame or a Series. Its own `copy` would share its labels, and the objects in its cells."""
    if any(dtype.type is np.object_ for dtype in (table.dtypes.values if table.ndim == 2 else [table.dtype])):
        return _unpickled(table)
    twin = table.copy()
    twin.index = _copied_labels(table.index)
    # Nothing can write to Arrow's text, and new columns take long to look up.
    if table.ndim == 2 and not (table.columns.dtype.name == "str" and table.columns.dtype.storage == "pyarrow"):
        twin.columns = _copied_labels(table.columns)
    return twin


def _copied_labels(index: Any) -> Any:
    if type(index).__name__ == "RangeIndex":  # Even its deep copy shares the array of its numbers.
        return type(index)(index.start, index.stop, index.step, name=index.name)
    return index.copy(deep=True) if type(index).__name__ == "Index" else _unpickled(index)


def copy_if_possible(value: Any) -> Any:
    """Copy a value if that can be done. A function stays: it may hold a whole block, and calling it changes nothing."""
    if callable(value):
        return value
    try:
        return copied(value)
    except Uncopyable:
        return value


def with_own_parameters(function: "partial[Any]") -> Callable[..., Any]:
    """Return a function that is handed copies of its mutable parameters, so that no call sees what another did."""
    mutable = {name: value for name, value in function.keywords.items() if type(value) not in _IMMUTABLE}
    if not mutable:
        return function if function.keywords else function.func

    def call(*arguments: Any, **keywords: Any) -> Any:
        return function(*arguments, **keywords, **{name: copy_if_possible(value) for name, value in mutable.items()})

    return call


def _is_ours(value: Any) -> bool:
    return type(value).__module__.startswith("mcsim.") and hasattr(value, "__dict__")


class Guard:
    """A guard protects the values that one function is handed. Data are copied.

    mcsim's own objects, such as a family, can be too large to copy in every trial. The function gets a twin of each
    with read-only views of its arrays, and the same twin as long as it is handed the same object.
    """

    def __init__(self) -> None:
        self._twins: dict[int, tuple[Any, Any]] = {}
        self._earlier: dict[int, tuple[Any, Any]] = {}
        self.in_use = False

    def next_call(self) -> None:
        """Forget the twins that the last call did not need."""
        self._twins, self._earlier = {}, self._twins

    def protect(self, value: Any) -> Any:
        """Return a twin of one of mcsim's own objects, and a copy of anything else."""
        if type(value) in _PLAIN or not _is_ours(value):
            return copied(value)
        self.in_use = True
        return self._twin(value)

    def _twin(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            view = value.view()
            view.flags.writeable = False
            return view
        if type(value) in (tuple, list):
            return type(value)(map(self._twin, value))
        if type(value) is dict:
            return {key: self._twin(item) for key, item in value.items()}
        if type(value) in _IMMUTABLE:
            return value
        if known := self._twins.get(id(value)) or self._earlier.get(id(value)):
            self._twins[id(value)] = known
            return known[1]
        twin = value
        with suppress(TypeError, copy.Error):
            twin = copy.copy(value) if _is_ours(value) else copy.deepcopy(value)
        self._twins[id(value)] = value, twin
        if _is_ours(value) and twin is not value:
            vars(twin).update(self._twin(vars(value)))
        return twin
