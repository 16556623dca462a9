"""This module collects the plain results of a custom study's method, so that they are scored at once.

To score a result is to name its outputs and check them. For a few numbers that takes longer than computing them.
"""

import math
from array import array
from collections.abc import Iterator
from typing import Any

import numpy as np

from mcsim.core.arrays import Floats
from mcsim.core.returned import entries_of
from mcsim.tasks.custom import CustomBlock

_NUMBERS = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.int32, np.bool_})
_LONGEST_VECTOR = 256  # To list a longer one's numbers takes longer than to score it.

Form = tuple[Any, ...]
"""A form is all of a value but its numbers. It is one of these:

- ("number",)
- ("vector", its length)
- ("constant", a text or None)
- ("numbers", and then each key of a dict of numbers)
- ("dict", the keys of any other dict, the form of each entry)
"""
_NUMBER: Form = ("number",)
_NONE: Form = ("constant", None)


class _NotPlain(Exception):
    """This exception says that a value has no form."""


class PlainResults:
    """These are plain results of single trials, which wait to be scored together as a batch.

    Numbers, short vectors, text and None are plain, alone or in dicts and named tuples. With `finite_only`, a result
    that holds NaN or infinity is not.
    """

    def __init__(self, *, finite_only: bool) -> None:
        self._finite_only = finite_only
        self._by_form: dict[tuple[Form, Form], array[float]] = {}
        """Under their forms, these are rows end to end: the trial's number, the result and the truth."""
        self._widths: dict[tuple[Form, Form], int] = {}

    def take(self, block: CustomBlock, result: Any) -> bool:
        """Keep one trial's result and return True, or return False if the caller must score it now.

        That is so for all but plain results, and for the first result of its form: outputs are stored in the order in
        which they are first scored.
        """
        row: list[Any] = [block.first]
        try:
            form = _flatten(result, row)
            if len(row) == 1:  # A batch must have a column.
                return False
            forms = form, _NONE if block.truth is None else _flatten(block.hand("truth", batched=False), row)
        except _NotPlain:
            return False
        if (numbers := self._by_form.get(forms)) is None:
            self._by_form[forms], self._widths[forms] = array("d"), len(row)
            return False
        if self._finite_only and not all(map(math.isfinite, row)):
            return False
        numbers.fromlist(row)
        return True

    def batches(self) -> Iterator[tuple[list[int], CustomBlock, Any]]:
        """Yield the trials with the same forms, a block with their truths, and their results as a batch."""
        for (form, truth_form), numbers in self._by_form.items():
            if numbers:
                columns = iter(np.array(numbers).reshape(-1, self._widths[form, truth_form]).T)
                trials = next(columns).astype(int).tolist()
                result, truth = _batch(form, columns), _batch(truth_form, columns)
                yield trials, CustomBlock(0, len(trials), None, truth, None, batched=True), result


def _flatten(value: Any, row: list[Any]) -> Form:
    """Add a value's numbers to the row, and return its form."""
    kind = type(value)
    if kind is dict:
        for item in value.values():
            if type(item) not in _NUMBERS:
                return "dict", tuple(value), tuple([_flatten(item, row) for item in value.values()])
        row += value.values()
        return "numbers", *value
    if kind in _NUMBERS:
        row.append(value)
        return _NUMBER
    if kind is str or value is None:
        return "constant", value
    if kind is np.ndarray and value.ndim == 1 and 0 < len(value) <= _LONGEST_VECTOR and value.dtype.kind in "biuf":
        row += value.tolist()
        return "vector", len(value)
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return _flatten(dict(entries_of(value)), row)
    raise _NotPlain


def _batch(form: Form, columns: Iterator[Floats]) -> Any:
    """Undo `_flatten`, with a column in place of each number."""
    match form:
        case "vector", length:
            return np.column_stack([next(columns) for _ in range(length)])
        case "constant", value:
            return value
        case "numbers", *keys:
            return {key: next(columns) for key in keys}
        case "dict", keys, forms:
            return {key: _batch(inner, columns) for key, inner in zip(keys, forms, strict=True)}
    return next(columns)
