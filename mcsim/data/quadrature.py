"""This module integrates functions that may jump anywhere, over many intervals or boxes at once."""

from collections.abc import Callable, Iterator
from functools import reduce

import numpy as np
from numpy.polynomial import legendre

from mcsim.core.arrays import Floats, Function
from mcsim.core.errors import InputError
from mcsim.kernels import kernel

Functions = Callable[[Floats], Floats]
"""Maps points (m,) or (m, d) to the values (k, m) of k functions."""

PANELS = 2048  # To begin with. A feature narrower than about 1e-5 can fall between the nodes.
_MOST_PANELS = 1 << 20
_TOLERANCE = 1e-14  # For one panel, relative to the integral of the absolute value over all of them.
_AT_ONCE = 1 << 18  # Points in one call of the functions.
_BUDGET = 1 << 24  # Points for refining boxes.


def _lobatto(count: int) -> tuple[Floats, Floats]:
    """Return nodes and weights on [0, 1].

    Nodes at the ends, unlike Gauss's, see a jump however close to an end it is.
    """
    polynomial = legendre.Legendre.basis(count - 1)
    nodes = np.r_[-1, polynomial.deriv().roots().real, 1]
    return (nodes + 1) / 2, 1 / (count * (count - 1) * polynomial(nodes) ** 2)


_NODES, WEIGHTS = _lobatto(8)


def nodes_of(low: Floats, high: Floats, nodes: Floats = _NODES) -> Floats:
    """Return the points (..., nodes) that go with WEIGHTS on each panel.

    None is at a panel's very ends, so that the side of an edge on which a jump falls, or a value such as 0 log 0,
    does not matter.
    """
    return _nodes(low.ravel(), high.ravel(), nodes).reshape(*low.shape, len(nodes))


@kernel
def _nodes(low: Floats, high: Floats, nodes: Floats) -> Floats:
    x = np.empty((len(low), len(nodes)))
    for panel in range(len(low)):
        start, stop = low[panel], high[panel]
        for node in range(1, len(nodes) - 1):
            x[panel, node] = start + (stop - start) * nodes[node]
        x[panel, 0], x[panel, -1] = max(np.nextafter(start, stop), start + 1e-18), np.nextafter(stop, start)
    return x


def panels(
    functions: Functions,
    edges: Floats,
    count: int = PANELS,
    tolerance: float = _TOLERANCE,
    negligible: Floats | float = 0,
) -> Iterator[tuple[Floats, Floats, Floats, Floats]]:
    """Return batches of panels on which the functions are smooth: their two ends, and the integrals (k, m)
    of their halves.

    It begins with `count` equal panels, cut at the sorted `edges`, and halves each until its halves add up to it.
    """

    def rule(low: Floats, high: Floats) -> Floats:
        x = nodes_of(low, high)
        return np.asarray(functions(x.ravel()).reshape(-1, *x.shape) @ WEIGHTS * (high - low))

    def integrals(*pieces: tuple[Floats, Floats]) -> list[Floats]:
        """Return the integrals (k, m) over each of some sets of m panels. A call of the functions is dear."""
        lows, highs = map(np.concatenate, zip(*pieces, strict=True))
        values = _in_batches(rule, lows, highs, len(WEIGHTS))
        return list(values.reshape(len(values), len(pieces), -1).swapaxes(0, 1))

    cuts = np.union1d(edges, np.linspace(edges[0], edges[-1], count + 1))
    low, high = cuts[:-1], cuts[1:]
    middle = (low + high) / 2
    whole, left, right = integrals((low, high), (low, middle), (middle, high))
    limit = tolerance * np.abs(whole).sum(axis=1, keepdims=True) + negligible
    for _ in range(60):
        smooth = (np.abs(left + right - whole) <= limit).all(axis=0)
        if smooth.all():
            yield low, high, left, right
            return
        yield low[smooth], high[smooth], left[:, smooth], right[:, smooth]
        rough = ~smooth
        low, high = np.concatenate([low[rough], middle[rough]]), np.concatenate([middle[rough], high[rough]])
        whole = np.concatenate([left[:, rough], right[:, rough]], axis=1)
        if len(low) > _MOST_PANELS + len(cuts):
            break
        middle = (low + high) / 2
        left, right = integrals((low, middle), (middle, high))
    raise InputError(f"cannot be integrated near x = {low[0]:.6g}: it is unbounded or oscillates too fast there")


def integrate(
    functions: Functions,
    edges: Floats,
    count: int = PANELS,
    tolerance: float = _TOLERANCE,
    negligible: Floats | float = 0,
) -> Floats:
    """Return the integrals (k, len(edges) − 1) between sorted `edges`."""
    batches = list(panels(functions, edges, count, tolerance, negligible))
    owners = np.searchsorted(edges[:-1], np.concatenate([low for low, *_ in batches]), "right") - 1
    values = np.concatenate([left + right for *_, left, right in batches], axis=1)
    return np.array([np.bincount(owners, row, len(edges) - 1) for row in values])


def integrate_line(function: Function, edges: Floats) -> float:
    """Return the integral over the real line of a function that is not negative, and lies mostly within the `edges`.

    Beyond them it takes stretches of doubling length on both sides, until they add nothing.
    """

    def over(cuts: Floats, count: int, negligible: float) -> float:
        return float(integrate(lambda x: function(x)[None], cuts, count, 1e-8, negligible).sum())

    total = over(edges, 256, 0)
    low, high = edges[0], edges[-1]
    for doubling in range(40):
        length = (edges[-1] - edges[0]) * 2.0 ** (doubling - 2)
        added = sum(over(np.array([start, start + length]), 16, 1e-9 * total) for start in (low - length, high))
        low -= length
        high += length
        total += added
        if added <= 1e-8 * total:
            return total
    raise InputError("has no finite integral over the real line: an estimate must fall to 0 far from the data")


def integrate_boxes(functions: Functions, low: Floats, high: Floats) -> Floats:
    """Return the integrals (k, boxes) over the boxes with the corners `low` and `high` (boxes, d).

    The roughest boxes are halved along their roughest axis. That is exact to about 1e-9 for smooth functions and for
    jumps across one axis. A slanted or curved jump ends the refinement at a budget of points.
    """
    (boxes, dimension), (nodes, weights) = low.shape, _lobatto(5)
    positions = np.indices([len(nodes)] * dimension).reshape(dimension, -1).T
    products, axes = reduce(np.multiply.outer, [weights] * dimension).ravel(), np.eye(dimension, dtype=bool)

    def rule(low: Floats, high: Floats) -> Floats:
        x = nodes_of(low, high, nodes)[:, np.arange(dimension), positions]
        values = functions(x.reshape(-1, dimension)).reshape(-1, *x.shape[:2])
        return np.asarray(values @ products * (high - low).prod(axis=1))

    def halves(low: Floats, high: Floats, along: Floats) -> tuple[Floats, Floats]:
        middle = (low + high) / 2
        return np.r_[low, np.where(along, middle, low)], np.r_[np.where(along, middle, high), high]

    def assess(low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """Return each box's integrals (k, m), and what halving it along each axis adds to them (k, m, d)."""
        whole = _in_batches(rule, low, high, len(products))
        halved = [sum(np.hsplit(_in_batches(rule, *halves(low, high, axis), len(products)), 2)) for axis in axes]
        changes = np.stack(halved, axis=-1) - whole[..., None]
        return whole + changes.sum(axis=-1), changes

    owners, spent = np.arange(boxes), 0
    while len(low) * len(products) < _AT_ONCE // 16:  # So that few features fall between the nodes.
        widest = axes[(high - low).argmax(axis=1)]
        (low, high), owners = halves(low, high, widest), np.tile(owners, 2)
    values, changes = assess(low, high)
    scale = np.abs(values).sum(axis=1)[:, None, None] + np.finfo(float).tiny
    errors, cost = (np.abs(changes) / scale).max(axis=0), 2 * (2 * dimension + 1) * len(products)
    while (worst := errors.max()) > 1e-12 and spent + cost <= _BUDGET:
        rough = np.flatnonzero(errors.max(axis=1) > max(worst / 8, 1e-12))[: (_BUDGET - spent) // cost]
        rest, spent = np.delete(np.arange(len(low)), rough), spent + cost * len(rough)
        new_low, new_high = halves(low[rough], high[rough], axes[errors[rough].argmax(axis=1)])
        new_values, changes = assess(new_low, new_high)
        low, high, values = np.r_[low[rest], new_low], np.r_[high[rest], new_high], np.c_[values[:, rest], new_values]
        owners = np.r_[owners[rest], owners[rough], owners[rough]]
        errors = np.r_[errors[rest], (np.abs(changes) / scale).max(axis=0)]
    return np.array([np.bincount(owners, row, boxes) for row in values])


def _in_batches(rule: Callable[[Floats, Floats], Floats], low: Floats, high: Floats, points: int) -> Floats:
    step = max(_AT_ONCE // points, 1)
    return np.concatenate([rule(low[i : i + step], high[i : i + step]) for i in range(0, len(low), step)], axis=1)
