"""This module turns what a compiled function is handed into arguments that Numba takes, and code that unpacks them."""

import ctypes
from collections import namedtuple
from collections.abc import Callable, Mapping
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from mcsim.components.component import Component
from mcsim.usercode.compiled.callbacks import callback
from mcsim.usercode.compiled.refusals import refusal

# This is how NumPy seeds SFC64: three words and a counter, no half-used word, and twelve draws that are thrown away.
_SEEDING = """
    {state}[0], {state}[1], {state}[2] = {words}[{row}, 0], {words}[{row}, 1], {words}[{row}, 2]
    {state}[3], {state}[4] = 1, 0
    for _ in range(12):
        {rng}.random()
"""


class LoopArguments:
    """These are the arguments of a compiled loop, with the source code that turns them into one trial's arguments.

    The loop takes `values` as its parameters `value0`, `value1` and so on. `seeding` is the code that seeds each `rng`
    before a trial, and `names` has the named tuples and callbacks that the code mentions. The callbacks stand for the
    `functions` among the arguments. The arrays among the values are valid only as long as this object lives.
    """

    def __init__(self, component: Component) -> None:
        self._component = component
        self.values: list[Any] = []
        self._arrays: list[Any] = []
        self.names: dict[str, Any] = {}
        self.functions: list[Callable[[Any], Any]] = []
        self.seeding = ""

    def _name(self, value: Any) -> str:
        if type(value) is np.ndarray:
            # After an exception Numba never lets go of an argument, so it gets a view that keeps no memory alive.
            self._arrays.append(value)
            value = np.asarray(base := SimpleNamespace(__array_interface__=value.__array_interface__))
            vars(base).clear()
        self.values.append(value)
        return f"value{len(self.values) - 1}"

    def generator(self, rng: np.random.Generator, words: Any, row: str) -> str:
        """Add a random number generator, and return its name. Each trial seeds it from `words[row]`; `row` is code."""
        state = np.ctypeslib.as_array((ctypes.c_uint64 * 5).from_address(rng.bit_generator.ctypes.state_address))
        name = self._name(rng)
        self.seeding += _SEEDING.format(rng=name, state=self._name(state), words=self._name(words), row=row)
        return name

    def add(self, name: str, value: Any, *, per_trial: bool) -> str:
        """Add an argument, and return the expression for its value in a trial."""
        if per_trial and _are_texts(value):  # Numba compiles anew for each width of an array of text.
            texts = np.array(value)
            return f"str({self._name(texts.astype(np.result_type(texts, 'U200')))}[row])"
        if isinstance(value, list) and per_trial:  # A batch holds in a list what is no number or array.
            if len(value) > 1:
                raise ValueError("its trials must be run one by one")
            return self.add(name, value[0], per_trial=False)
        if isinstance(value, list) and all(isinstance(item, int | float) for item in value):
            value = np.array(value)
        if type(value) is np.ndarray and value.dtype.kind in "biufc":
            if per_trial and value.ndim:
                return f"{self._name(np.ascontiguousarray(value))}[row]"
            return self._name(value) + (".copy()" if value.flags.writeable else "")
        if value is None or isinstance(value, int | float | complex | str | np.number | np.bool_):
            return self._name(value)
        if isinstance(value, Mapping):
            entries = (f"{key!r}: {self.add(name, item, per_trial=per_trial)}" for key, item in value.items())
            return f"{{{', '.join(entries)}}}"
        if isinstance(value, tuple | list):
            items = "".join(f"{self.add(name, item, per_trial=per_trial)}, " for item in value)
            if not (keys := getattr(value, "_fields", None)):
                return f"({items})"
            kind = "_".join(["fields", *keys])
            self.names[kind] = named_tuple(type(value).__name__, keys)
            return f"{kind}({items})"
        if callable(value):
            position = len(self.functions)
            self.functions.append(value)
            self.names[f"callback{position}"] = callback(position)
            return f"callback{position}"
        found = f"an array of {value.dtype}" if type(value) is np.ndarray else f"a {type(value).__name__}"
        takes = "numbers, text, arrays of numbers, functions of x, and tuples or dicts of them"
        raise refusal(self._component, f"Its `{name}` holds {found}, and compiled code takes only {takes}")


def _are_texts(value: Any) -> bool:
    if isinstance(value, list):
        return all(isinstance(item, str) for item in value)
    return type(value) is np.ndarray and value.ndim == 1 and value.dtype.kind == "U"


@cache
def named_tuple(name: str, keys: tuple[str, ...]) -> Any:
    """Return the one class of named tuple with these keys, since Numba compiles anew for each class."""
    return namedtuple(name, keys)
