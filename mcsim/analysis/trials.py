"""This module reads trials within a memory budget, whole chunks at a time where they fit."""

import math
from collections import OrderedDict
from collections.abc import Callable, Iterator
from functools import cache

import numpy as np

from mcsim.analysis.columns import STRETCH, LazyColumn
from mcsim.analysis.computed import stored_chunks
from mcsim.analysis.view import INNER, View, gather
from mcsim.core.arrays import Array, Floats, Ints

BLOCK = 1 << 22  # The most values of one variable that are read at once.
SORTED = 1 << 22  # The most that a thread holds for their quantiles, unless one row has more.
BATCH = 1 << 16  # How many are best computed on at once, so that they stay in the processor's cache.
KEPT = 1 << 23  # Bytes of blocks that are kept for reuse, beside those that one batch needs.
_MOST_ROWS = 32  # In a batch that a thread takes, unless they are to be ordered.


class TrialReader:
    """A trial reader reads the trials of a metric, and of the variables that go with it, and keeps the latest blocks.

    For a quantile the trials are `ordered`. A comparison reads two `sides` at a time.
    """

    def __init__(self, view: View, metric: str, *, ordered: bool = False, sides: int = 1) -> None:
        self.view, self.shared, self._ordered, self._sides = view, not view.has(metric, "estimator"), ordered, sides
        self._block = np.array(_block_shape(view, view.output(metric).name, ordered))
        self._kept: OrderedDict[tuple[str, tuple[int, ...], int], Array] = OrderedDict()

    def batches(self, indices: Ints, counts: Ints) -> Iterator[tuple[Ints, int]]:
        """Yield rows of `indices` that lie in one block and have the same of these `counts`, with that count.

        No row is padded, so an estimate's last bits do not depend on what else is stored. Long rows stay together,
        since each batch reads their chunks anew, unless they are to be ordered.
        """
        keys = np.column_stack([indices // self._block, counts])
        for rows in _groups(keys):
            count = int(counts[rows[0]])
            step = max(BATCH // count if count <= STRETCH else SORTED // count if self._ordered else len(rows), 1)
            yield from ((rows[start : start + step], count) for start in range(0, len(rows), step))

    def suits_a_thread(self, rows: int, count: int) -> bool:
        """Tell whether a batch is long enough to repay a thread, and small enough for each thread to hold one."""
        return count > STRETCH and (count <= SORTED if self._ordered else rows <= _MOST_ROWS)

    def column(self, name: str, indices: Ints, count: int) -> LazyColumn:
        """Return the first `count` values of each index, or its one value of a variable without trials."""
        view = self.view
        if name in view.derived:
            position, descriptor = view.derived[name]
            return _described(gather(view.table(descriptor), indices[:, :INNER]), self.column(position, indices, count))
        if not view.has(name, "trial"):
            return LazyColumn(lambda _: gather(view.table(name), indices)[:, None], count)
        indices = indices * [axis in view.variables[name].dims for axis in view.axes]
        groups, within = _groups(indices // self._block), indices % self._block
        places = [(tuple((indices - within)[rows[0]].tolist()), _picker(within[rows])) for rows in groups]
        length = min(stored_chunks(view.variables[name]).get("trial", 1), BLOCK // math.prod(self._block.tolist()))
        length = STRETCH * max(length // STRETCH, 1)

        def values(trials: range) -> Array:
            first = trials.start - trials.start % length
            around = range(first, min(first + length, count))
            parts = [pick(self._read(name, corner, trials, around)) for corner, pick in places]
            return parts[0] if len(parts) == 1 else np.concatenate(parts)[np.argsort(np.concatenate(groups))]

        return LazyColumn(values, count)

    def _read(self, name: str, corner: tuple[int, ...], trials: range, around: range) -> Array:
        """Return some trials of a block. Those `around` them, which are in the same chunks, are read too and kept."""
        first = around.start
        block = self._kept.pop((name, corner, first), None)
        if block is None or first + block.shape[-1] < trials.stop:
            needed = self._sides * len({name, *(key[0] for key in self._kept)})
            while len(self._kept) >= needed and sum(kept.nbytes for kept in self._kept.values()) > KEPT:
                self._kept.popitem(last=False)
            region = {axis: range(i, i + n) for axis, i, n in zip(self.view.axes, corner, self._block, strict=True)}
            region["trial"] = around
            block = np.ascontiguousarray(self.view.read(name, region))
        self._kept[name, corner, first] = block
        return block[..., trials.start - first : trials.stop - first]


def _picker(indices: Ints) -> Callable[[Array], Array]:
    """Return a function that picks these indices from a block (*axes, trial).

    Nothing is copied if they are all the same, or are consecutive rows.
    """

    @cache
    def rows_in(shape: tuple[int, ...]) -> Ints | slice:
        rows = gather(np.arange(math.prod(shape)).reshape(shape), indices)
        steps = np.diff(rows)
        return slice(rows[0], rows[-1] + 1) if (steps == 1).all() or not steps.any() else rows

    def pick(block: Array) -> Array:
        rows = block.reshape(-1, block.shape[-1])[rows_in(block.shape[:-1])]
        return rows if len(rows) == len(indices) else np.broadcast_to(rows, (len(indices), rows.shape[1]))

    return pick


def _groups(keys: Ints) -> list[Ints]:
    """Return the positions of each distinct row, in order, but with the greatest last column first."""
    if not len(keys) or (keys == keys[0]).all():
        return [np.arange(len(keys))] if len(keys) else []
    order = np.lexsort([-keys[:, -1], *keys.T[-2::-1]])
    return np.split(order, 1 + np.flatnonzero(np.diff(keys[order], axis=0).any(axis=1)))


def _described(descriptors: Floats, positions: LazyColumn) -> LazyColumn:
    """Look up the descriptor (rows, models) of the model at each position, and NaN where there is none."""
    table = np.pad(descriptors.astype(float), [(0, 0), (1, 0)], constant_values=np.nan)
    offsets = 1.0 + table.shape[1] * np.arange(len(table))[:, None]
    return positions.map(lambda part: table.take((np.fmax(part, -1) + offsets).astype(np.intp)))


def _block_shape(view: View, name: str, ordered: bool) -> list[int]:
    """Return a chunk's shape, cut from the outermost axis if too large, or repeated from the innermost if small."""
    variable = view.variables[name]
    sizes = [size if axis in variable.dims else 1 for axis, size in zip(view.axes, view.shape, strict=True)]
    block = [min(stored_chunks(variable).get(axis, 1), size) for axis, size in zip(view.axes, sizes, strict=True)]
    most = max(BLOCK // min(view.trials, STRETCH), 1)
    least = min(BATCH // (view.trials if ordered else min(view.trials, STRETCH)), most)
    for axis in range(len(block)):
        parts = -(-block[axis] // max(most * block[axis] // math.prod(block), 1))
        block[axis] = -(-block[axis] // parts)
    for axis in reversed(range(len(block))):
        block[axis] = min(block[axis] * max(least // math.prod(block), 1), sizes[axis])
    return block
