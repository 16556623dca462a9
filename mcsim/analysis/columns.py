"""Lazy columns are arrays (rows, trials) computed a stretch of trials at a time, so they need not fit in memory."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from mcsim.core.arrays import Array, Ints

STRETCH = 1 << 14
"""A stretch is the trials that are summed at once. Its length is fixed, since a sum's last bits depend on it."""


class LazyColumn(NDArrayOperatorsMixin):
    """A lazy column is an array (rows, trials) that computes its values when they are asked for.

    Operators and NumPy's elementwise functions give further columns. Their other operands are (rows, 1).

    `compute` gives the values in a range of the `count` trials, or (rows, 1) if all trials have the same.
    """

    def __init__(self, compute: Callable[[range], Array], count: int) -> None:
        self._compute, self.count = compute, count
        self._last: tuple[range, Array] | None = None

    def at(self, trials: range) -> Array:
        if self._last is None or self._last[0] != trials:
            self._last = trials, self._compute(trials)
        return self._last[1]

    @property
    def stretches(self) -> Iterator[range]:
        return (range(start, min(start + STRETCH, self.count)) for start in range(0, self.count, STRETCH))

    def __iter__(self) -> Iterator[Array]:
        return map(self.at, self.stretches)

    def map(self, function: Callable[[Array], Array]) -> "LazyColumn":
        return LazyColumn(lambda trials: function(self.at(trials)), self.count)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if method != "__call__" or options:
            return NotImplemented
        return LazyColumn(
            lambda trials: ufunc(*(x.at(trials) if isinstance(x, LazyColumn) else x for x in operands)), self.count
        )

    def fixed(self) -> "LazyColumn":
        """Return a column of truth values that remembers each as it was first computed, though the store may change.

        A row that is all true or all false in a stretch is kept as one flag, and any other as a bit for each trial.
        """
        if self.count <= STRETCH:
            return self
        seen: dict[range, tuple[Array, Array, Array]] = {}

        def compute(trials: range) -> Array:
            if trials in seen:
                always, mixed, bits = seen[trials]
                events = always.repeat(len(trials)).reshape(len(always), -1)
                events[mixed] = np.unpackbits(bits, axis=1, count=len(trials))
            else:
                events = self.at(trials)
                always = np.asarray(events.all(axis=1))
                mixed = ~always if always.all() else events.any(axis=1) & ~always
                seen[trials] = always, mixed, np.packbits(events[mixed], axis=1)
            return events

        return LazyColumn(compute, self.count)

    def true(self) -> Ints:
        """Count the trials that are true in each row, as (rows, 1)."""
        return sum(map(count_true, self), np.zeros((1, 1), dtype=np.int64))


def count_true(events: Array) -> Ints:
    """Count the true values of each row, as (rows, 1). Mostly all are alike, which is quicker to see than to count."""
    if (everywhere := events.all()) or not events.any():
        return np.full((len(events), 1), events.shape[1] * everywhere)
    return np.asarray(events.sum(axis=1, keepdims=True))
