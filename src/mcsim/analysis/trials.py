"""Reading trials within a memory budget: whole chunks at a time where they fit, and at the least one slot."""

import math
from collections import OrderedDict
from collections.abc import Iterator

import numpy as np

from mcsim.analysis.view import MODEL, View, gather
from mcsim.arrays import Array, Floats, Ints

BLOCK = 1 << 23  # The most values of one variable that are read at once.
BATCH = 1 << 18  # The most that are computed on at once, so that they stay in the processor's cache.
KEPT = 1 << 26  # Bytes of blocks that are kept for reuse.


class Trials:
    """The trials of a metric, and of the variables that go with it."""

    def __init__(self, view: View, metric: str) -> None:
        self.view, self.shared = view, not view.has(metric, "estimator")
        self._block = np.array(_block_shape(view, view.source(metric)))
        self._kept: OrderedDict[tuple[str, tuple[int, ...]], Array] = OrderedDict()

    def batches(self, slots: Ints, counts: Ints) -> Iterator[tuple[Ints, int]]:
        """Rows of `slots` that lie in one block and have one of these `counts` of trials, with that count.

        No row is padded, so a figure's last bits do not depend on what else is stored.
        """
        keys = np.column_stack([slots // self._block, counts])
        for rows in _groups(keys):
            count = int(counts[rows[0]])
            step = max(BATCH // count, 1)
            yield from ((rows[start : start + step], count) for start in range(0, len(rows), step))

    def fetch(self, name: str, slots: Ints, count: int) -> Array:
        """The first values (rows, count) of each slot, or (rows, 1) of a variable without trials."""
        view = self.view
        if name in view.derived:
            position, descriptor = view.derived[name]
            return _described(gather(view.table(descriptor), slots[:, :MODEL]), self.fetch(position, slots, count))
        if not view.has(name, "trial"):
            return gather(view.table(name), slots)[:, None]
        slots = slots * [axis in view.variables[name].dims for axis in view.axes]
        groups = _groups(slots // self._block)
        parts = [gather(self._read(name, slots[rows[0]], count), slots[rows] % self._block) for rows in groups]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)[np.argsort(np.concatenate(groups))]

    def _read(self, name: str, slot: Ints, count: int) -> Array:
        """The first `count` trials of the block that holds this slot."""
        corner = tuple((slot - slot % self._block).tolist())
        block = self._kept.pop((name, corner), None)
        if block is None or block.shape[-1] < count:
            while sum(kept.nbytes for kept in self._kept.values()) > KEPT:
                self._kept.popitem(last=False)
            region = {axis: slice(i, i + n) for axis, i, n in zip(self.view.axes, corner, self._block, strict=True)}
            block = np.ascontiguousarray(self.view.read(name, region | {"trial": slice(count)}))
        self._kept[name, corner] = block
        return block[..., :count]


def _groups(keys: Ints) -> list[Ints]:
    """The positions of each distinct row, in order, but with the greatest last column first."""
    if not len(keys) or (keys == keys[0]).all():
        return [np.arange(len(keys))] if len(keys) else []
    order = np.lexsort([-keys[:, -1], *keys.T[-2::-1]])
    return np.split(order, 1 + np.flatnonzero(np.diff(keys[order], axis=0).any(axis=1)))


def _described(descriptors: Floats, positions: Floats) -> Floats:
    """The descriptor (rows, models) of the model at each position (rows, trials)."""
    known = positions >= 0
    return np.where(known, np.take_along_axis(descriptors, np.where(known, positions, 0).astype(int), axis=1), np.nan)


def _block_shape(view: View, name: str) -> list[int]:
    """A chunk, cut from the outermost axis if it is too large, or repeated from the innermost if it is small."""
    variable = view.variables[name]
    sizes = [max(variable.sizes.get(axis, 1), 1) for axis in view.axes]
    chunks = variable.encoding.get("preferred_chunks", {})
    block = [min(chunks.get(axis, 1), size) for axis, size in zip(view.axes, sizes, strict=True)]
    most = max(BLOCK // max(view.trials, 1), 1)
    for axis in range(len(block)):
        parts = -(-block[axis] // max(most * block[axis] // math.prod(block), 1))
        block[axis] = -(-block[axis] // parts)
    for axis in reversed(range(len(block))):
        block[axis] = min(block[axis] * max(most // 4 // math.prod(block), 1), sizes[axis])
    return block
