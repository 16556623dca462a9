"""This module stacks a plain generator's trials, since to call a compiled loop takes longer than a quick trial."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from mcsim.core.returned import map_leaves
from mcsim.tasks.custom import CustomBlock


def stacks(singles: Iterable[tuple[Any, range]]) -> Iterator[tuple[CustomBlock | None, range]]:
    """Join consecutive blocks of one trial whose numbers and arrays have the same types and shapes.

    Blocks come and go with their trials, and are None if they could not be drawn. Any other passes as it is.
    """
    stack: _Stack | None = None
    for block, trials in singles:
        form, leaves = _taken_apart(block) if block else (None, [])
        if stack and form != stack.form:
            yield stack.joined()
            stack = None
        if form is None:
            yield block, trials
            continue
        stack = stack or _Stack(block, form)
        stack.rows.append(leaves)
    if stack:
        yield stack.joined()


def _taken_apart(block: CustomBlock) -> tuple[Any, list[Any]]:
    """Return a block's form, or None if it holds more than numbers, and copies of its numbers and arrays.

    The form has the containers of its data and truth, with the place, type and shape of each leaf as text.
    """
    leaves: list[Any] = []

    def described(leaf: Any) -> str:
        if type(leaf) is not np.ndarray and not isinstance(leaf, int | float | np.number):
            raise TypeError
        leaves.append(copy := np.array(leaf))
        if copy.dtype.kind not in "biuf":
            raise TypeError
        return f"{len(leaves)} {copy.dtype.char} {copy.shape}"

    try:
        drawn = map_leaves(described, block.drawn)
        return (drawn, None if block.truth is None else map_leaves(described, block.truth)), leaves
    except TypeError:
        return None, []


class _Stack:
    """A stack has the leaves of some trials of one `form`, from that of the `first` block on."""

    def __init__(self, first: CustomBlock, form: Any) -> None:
        self._first, self.form = first, form
        self.rows: list[list[Any]] = []

    def joined(self) -> tuple[CustomBlock, range]:
        columns = map(np.array, zip(*self.rows, strict=True))
        drawn, truth = map_leaves(lambda leaf: None if leaf is None else next(columns), self.form)
        trials = range(self._first.first, self._first.first + len(self.rows))
        return CustomBlock(trials.start, len(trials), drawn, truth, self._first.stated, batched=True), trials
