"""Tallies are running sums over the cells of a collection of partitions, for WIDTH trials at a time (a *tile*).

`running[e]` holds the sums over the cells below e, side by side: of the weights, of weight × y and of weight × y².
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from mcsim.core.arrays import Array, Floats, Ints
from mcsim.core.memo import lazy
from mcsim.estimators.selection.partitions import Partitions
from mcsim.kernels import inlined, kernel
from mcsim.kernels.lanes import WIDTH, Lanes, aligned, constant, load, scratch, store

T = TypeVar("T")

COUNT, TOTAL, SQUARES = 0, WIDTH, 2 * WIDTH
_KEPT_BYTES = 1 << 25


@dataclass(frozen=True)
class Part:
    """A part holds some `rows` of the trials: their points' `cells`, their `y`, and `running` (tiles, cells
    + 1, 3 WIDTH).
    """

    rows: slice
    cells: Array
    y: Floats
    running: Floats


class Tallies:
    """Tallies hold the running sums of samples x and y.

    Those are kept if they are small, and else made again part by part.
    """

    def __init__(self, partitions: Partitions, x: Floats, y: Floats) -> None:
        self._cells, self._y, self._edges = partitions.locate(x), y, partitions.cells + 1
        self._step = WIDTH * max(_KEPT_BYTES // (self._edges * 3 * WIDTH * 8), 1)

    def collect(self, compute: Callable[[Part], Floats]) -> Floats:
        """Join the results (..., pieces, padded trials) for each part as (..., trials, pieces)."""
        trials = len(self._y)
        if trials <= self._step:
            whole = compute(self._whole)
        else:
            whole = np.concatenate([compute(self._part(first)) for first in range(0, trials, self._step)], axis=-1)
        return whole[..., :trials].swapaxes(-1, -2)

    @lazy
    def _whole(self) -> Part:
        return self._part(0)

    def _part(self, first: int) -> Part:
        rows = slice(first, first + self._step)
        cells, y = self._cells[rows], self._y[rows]
        return Part(rows, cells, y, _tally_all(cells, y, self._edges))


@kernel
def tally(
    cells: Array, y: Floats | None, weights: Floats | None, tile: int, points: tuple[int, int, int], running: Floats
) -> None:
    """Fill `running` for one tile, from the `points` (start, stop, step). Without y it holds the weights alone."""
    for edge in range(len(running)):
        for column in range(0, running.shape[1], WIDTH):
            store(running, edge, column, 0.0)
    above = running[1:]
    for lane in range(min(WIDTH, len(cells) - tile * WIDTH)):
        t = tile * WIDTH + lane
        for layer in range(cells.shape[1]):
            for position in range(*points):
                i = np.uint32(position)
                cell, weight = cells[t, layer, i], 1.0 if weights is None else weights[t, i]
                above[cell, COUNT + lane] += weight
                if y is not None:
                    value = y[t, i]
                    above[cell, TOTAL + lane] += weight * value
                    above[cell, SQUARES + lane] += weight * value * value
    for column in range(0, running.shape[1], WIDTH):
        so_far = load(running, 0, column)
        for edge in range(1, len(running)):
            so_far += load(running, edge, column)
            store(running, edge, column, so_far)


@kernel
def in_bin(running: Floats, ends: Array, bin_: int, column: int) -> Lanes:
    """Return a bin's COUNT, TOTAL or SQUARES."""
    return load(running, ends[bin_, 1], column) - load(running, ends[bin_, 0], column)


@inlined
def sum_over_bins(
    term: Callable[[Floats, Array, int, T], Lanes], tiles: Floats, ends: Array, starts: Ints, table: T
) -> Floats:
    """Return for each piece (pieces, padded trials) the sum over its bins of `term(a tile, ends, bin, table)`."""
    totals = np.empty((len(starts) - 1, len(tiles) * WIDTH))
    for tile in range(len(tiles)):
        sums = tiles[tile]
        for piece in range(len(totals)):
            total = constant(0.0)
            for bin_ in range(starts[piece], starts[piece + 1]):
                total += term(sums, ends, bin_, table)
            store(totals, piece, tile * WIDTH, total)
    return totals


@kernel
def room_for(edges: int) -> Floats:
    """Return space for one tile's running sums of y."""
    return scratch(3 * edges).reshape(edges, 3 * WIDTH)


@kernel
def _tally_all(cells: Array, y: Floats, edges: int) -> Floats:
    tiles = -(-len(y) // WIDTH)
    running = aligned(tiles * edges, 3 * WIDTH).reshape(tiles, edges, 3 * WIDTH)
    for tile in range(tiles):
        tally(cells, y, None, tile, (0, y.shape[1], 1), running[tile])
    return running
