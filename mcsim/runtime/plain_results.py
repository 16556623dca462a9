"""This module collects the plain results of a custom study's method, so that they are scored at once.

To score a result is to name its outputs and check them. For a few numbers that takes longer than computing them.
"""

import warnings
from array import array
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from mcsim.core.arrays import Floats
from mcsim.core.errors import InputError
from mcsim.core.labelled import labelled, side_by_side
from mcsim.core.returned import entries_of
from mcsim.tasks.base import Values
from mcsim.tasks.custom import Custom, CustomBlock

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


Score = Callable[[CustomBlock, Any], Values]
"""This scores a batch of results, given a block with their truths."""


class _Group:
    """A group has the results that share their `forms`, as rows of `numbers` end to end.

    A row has the trial's number, the result and the truth. Each of the `tests` is a rule, with the places in a row of
    the one or two numbers that it is about.
    """

    def __init__(self, forms: tuple[Form, Form], width: int) -> None:
        self.forms, self.width = forms, width
        self.numbers = array("d")
        self.tests: list[tuple[Callable[..., Any], int, int | None]] = []

    def batch(self, rows: Floats) -> tuple[CustomBlock, Any]:
        """Return a block with the truths in these rows, and their results as a batch."""
        columns = iter(rows.T[1:])
        result, truth = (_batch(form, columns) for form in self.forms)
        return CustomBlock(0, len(rows), None, truth, None, batched=True), result

    def find_tests(self, task: Custom, score: Score) -> None:
        """Score a row that holds its own places, to see where the task's rules find their numbers."""
        try:
            with warnings.catch_warnings(action="ignore"):
                values = score(*self.batch(np.arange(self.width, dtype=float)[None]))
            for rule in task.rules(values):
                columns = [values[key] for key in rule.keys]
                if not any(labelled(column).categories for column in columns):
                    places = np.concatenate(side_by_side(*columns)).T.tolist()
                    self.tests += [
                        (rule.is_broken, int(each[0]), int(each[1]) if each[1:] else None) for each in places
                    ]
        except (ValueError, InputError):  # It cannot be scored, or a rule is about a missing number.
            self.tests = [(lambda _: True, 0, None)]


class PlainResults:
    """These are plain results of single trials, which wait to be scored together as a batch.

    Numbers, short vectors, text and None are plain, alone or in dicts and named tuples. Given a way to `score`, it
    takes only results that will not fail their trials, so that users' metrics can be computed on them at once.
    """

    def __init__(self, task: Custom, score: Score | None) -> None:
        self._task, self._score = task, score
        self._groups: dict[tuple[Form, Form], _Group] = {}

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
        if (group := self._groups.get(forms)) is None:
            group = self._groups[forms] = _Group(forms, len(row))
            if self._score:
                group.find_tests(self._task, self._score)
            return False
        for is_broken, first, second in group.tests:
            if is_broken(float(row[first])) if second is None else is_broken(float(row[first]), float(row[second])):
                return False
        group.numbers.fromlist(row)
        return True

    def batches(self) -> Iterator[tuple[list[int], CustomBlock, Any]]:
        """Yield the trials with the same forms, a block with their truths, and their results as a batch."""
        for group in self._groups.values():
            if group.numbers:
                rows = np.array(group.numbers).reshape(-1, group.width)
                yield rows[:, 0].astype(int).tolist(), *group.batch(rows)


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
