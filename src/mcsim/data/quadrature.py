"""Integrals over many intervals at once, of functions that may jump anywhere."""

from collections.abc import Callable

import numpy as np
from numpy.polynomial import legendre

from mcsim.arrays import Floats
from mcsim.errors import InputError

_PANELS = 2048  # To begin with. A feature narrower than about 1e-5 can fall between the nodes.
_MOST_PANELS = 1 << 20
_TOLERANCE = 1e-14  # For one panel, relative to the integral of the absolute value over all of them.


def _lobatto(count: int) -> tuple[Floats, Floats]:
    """Nodes and weights on [0, 1]. Nodes at the ends, unlike Gauss's, see a jump however close to an end it is."""
    polynomial = legendre.Legendre.basis(count - 1)
    nodes = np.r_[-1, polynomial.deriv().roots().real, 1]
    return (nodes + 1) / 2, 1 / (count * (count - 1) * polynomial(nodes) ** 2)


_NODES, _WEIGHTS = _lobatto(8)


def integrate(functions: Callable[[Floats], Floats], edges: Floats) -> Floats:
    """The integrals (k, len(edges) − 1) between sorted `edges` of `functions`, which maps points (m,) to (k, m).

    A panel is halved until its halves add up to it. No function is evaluated at a panel's very ends, so that the
    side of an edge on which a jump falls, or a value such as 0 log 0, does not matter.
    """

    def rule(low: Floats, high: Floats) -> Floats:
        x = low[:, None] + (high - low)[:, None] * _NODES
        x[:, 0], x[:, -1] = np.maximum(np.nextafter(low, high), low + 1e-18), np.nextafter(high, low)
        return np.asarray((functions(x.ravel()).reshape(-1, *x.shape) * _WEIGHTS).sum(axis=-1) * (high - low))

    cuts = np.union1d(edges, np.linspace(edges[0], edges[-1], _PANELS + 1))
    low, high = cuts[:-1], cuts[1:]
    owner = np.searchsorted(edges, low, "right") - 1
    whole = rule(low, high)
    limit = _TOLERANCE * np.abs(whole).sum(axis=1, keepdims=True)
    totals = np.zeros((len(whole), len(edges) - 1))
    for _ in range(60):
        middle = (low + high) / 2
        left, right = rule(low, middle), rule(middle, high)
        rough = ~(np.abs(left + right - whole) <= limit).all(axis=0)
        np.add.at(totals.T, owner[~rough], (left + right).T[~rough])
        if not rough.any():
            return totals
        low, high = np.r_[low[rough], middle[rough]], np.r_[middle[rough], high[rough]]
        owner, whole = np.tile(owner[rough], 2), np.c_[left[:, rough], right[:, rough]]
        if len(low) > _MOST_PANELS + len(cuts):
            break
    raise InputError(f"cannot be integrated near x = {low[0]:.6g}: it is unbounded or oscillates too fast there")
