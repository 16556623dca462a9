"""These kernels apply nearest-neighbour filters on any design, from the table of `neighbours` j(i, m).

A running sum over m gives every k at once, so all filters together cost O(n max k) a trial. Arrays have the trials in
their columns, as `to_columns` makes them.
"""

import numpy as np

from mcsim.core.arrays import Array, Floats, Ints
from mcsim.kernels import kernel
from mcsim.kernels.lanes import WIDTH, aligned, constant, fetch, load, scratch, store


@kernel
def largest(k: Ints) -> int:
    """Return `k.max()`, which takes Numba far longer to compile."""
    most = 0
    for value in k:
        most = max(most, value)
    return most


@kernel
def inverses_to(count: int) -> Floats:
    """Return 1/k for k from 1 to `count`."""
    inverses = np.empty(count)
    for m in range(count):
        inverses[m] = 1 / (m + 1)
    return inverses


@kernel
def distances(neighbours: Array, k: Ints, y: Floats, target: Floats) -> Floats:
    """Return ‖target − A_k y‖² for each k."""
    n, depth = len(neighbours), largest(k)
    out, values, sums = aligned(len(k), y.shape[1]), scratch(n), scratch(depth)
    inverses = inverses_to(depth)
    for first in range(0, y.shape[1], WIDTH):
        fetch(y, first, values)
        for m in range(depth):
            store(sums, m, 0, 0.0)
        for i in range(0, n, 2):  # Two points at a time share each store of a sum. An odd one is paired with zeros.
            other, paired = min(i + 1, n - 1), 1.0 * (i + 1 < n)
            aim, other_aim = load(target, i, first), load(target, other, first) * paired
            total = other_total = constant(0.0)
            for m in range(depth):
                total += load(values, neighbours[i, m], 0)
                other_total += load(values, neighbours[other, m], 0) * paired
                gap, other_gap = aim - total * inverses[m], other_aim - other_total * inverses[m]
                store(sums, m, 0, load(sums, m, 0) + gap * gap + other_gap * other_gap)
        for member in range(len(k)):
            store(out, member, first, load(sums, k[member] - 1, 0))
    return out


@kernel
def fetch_shares(k: Ints, weights: Floats, first: int, shares: Floats) -> None:
    """Set shares[k − 1] to w_k/k, and to 0 for a k that is not in the family."""
    for m in range(len(shares)):
        store(shares, m, 0, 0.0)
    for member in range(len(k)):
        store(shares, k[member] - 1, 0, load(shares, k[member] - 1, 0) + load(weights, member, first) * (1 / k[member]))


@kernel
def _largest_with_weight(shares: Floats) -> int:
    for m in range(len(shares) - 1, -1, -1):
        for lane in range(WIDTH):
            if shares[m, lane] != 0:
                return m + 1
    return 0


@kernel
def sum_tails(shares: Floats, tails: Floats) -> int:
    """Set tails[m] to Σ_{k>m} w_k/k, which is the weight of the m-th neighbour in Σ w_k A_k.

    Return the largest k that has weight in one of the trials. After a selection it is often small.
    """
    tail = constant(0.0)
    for m in range(len(shares) - 1, -1, -1):
        tail += load(shares, m, 0)
        store(tails, m, 0, tail)
    return _largest_with_weight(shares)


@kernel
def mix(neighbours: Array, k: Ints, y: Floats, weights: Floats) -> Floats:
    """Return Σ w_k A_k y."""
    n = len(neighbours)
    out, values, shares, tails = aligned(n, y.shape[1]), scratch(n), scratch(largest(k)), scratch(largest(k))
    for first in range(0, y.shape[1], WIDTH):
        fetch(y, first, values)
        fetch_shares(k, weights, first, shares)
        depth = sum_tails(shares, tails)
        for a in range(0, n, 4):  # Four points share each load of a weight, and hide each other's latency.
            b, c, d = min(a + 1, n - 1), min(a + 2, n - 1), min(a + 3, n - 1)
            at_a = at_b = at_c = at_d = constant(0.0)
            for m in range(depth):
                tail = load(tails, m, 0)
                at_a += tail * load(values, neighbours[a, m], 0)
                at_b += tail * load(values, neighbours[b, m], 0)
                at_c += tail * load(values, neighbours[c, m], 0)
                at_d += tail * load(values, neighbours[d, m], 0)
            store(out, a, first, at_a)
            store(out, b, first, at_b)
            store(out, c, first, at_c)
            store(out, d, first, at_d)
    return out


@kernel
def symmetrized(neighbours: Array, k: int, y: Floats) -> Floats:
    """Return Ay + Aᵀ(y − Ay) for one k, which needs none of the running sums of a mix."""
    n = len(neighbours)
    out, values, fitted = aligned(n, y.shape[1]), scratch(n), scratch(n)
    for first in range(0, y.shape[1], WIDTH):
        fetch(y, first, values)
        for i in range(n):
            total = constant(0.0)
            for m in range(k):
                total += load(values, neighbours[i, m], 0)
            mean = total * (1 / k)
            store(fitted, i, 0, load(fitted, i, 0) + mean)
            term = (load(values, i, 0) - mean) * (1 / k)
            for m in range(k):
                store(fitted, neighbours[i, m], 0, load(fitted, neighbours[i, m], 0) + term)
        _hand_over(fitted, out, first)
    return out


@kernel
def _hand_over(fitted: Floats, out: Floats, first: int) -> None:
    """Move scratch space to the WIDTH trials from `first`, and leave it zero."""
    for i in range(len(fitted)):
        store(out, i, first, load(fitted, i, 0))
        store(fitted, i, 0, 0.0)


@kernel
def symmetrized_mix(neighbours: Array, k: Ints, y: Floats, weights: Floats) -> Floats:
    """Return Σ w_k (y − r_k + A_kᵀr_k), with r_k = y − A_k y. The last term adds Σ_{k>m} w_k r_ki/k at j(i, m)."""
    n, depth = len(neighbours), largest(k)
    out, values, fitted = aligned(n, y.shape[1]), scratch(n), scratch(n)
    shares, totals = scratch(depth), scratch(depth)
    inverses = inverses_to(depth)
    for first in range(0, y.shape[1], WIDTH):
        fetch(y, first, values)
        fetch_shares(k, weights, first, shares)
        for i in range(n):
            own, total = load(values, i, 0), constant(0.0)
            for m in range(depth):
                total += load(values, neighbours[i, m], 0)
                store(totals, m, 0, total)
            mixed = tail = constant(0.0)
            for m in range(depth - 1, -1, -1):
                j, share, total = neighbours[i, m], load(shares, m, 0), load(totals, m, 0)
                mixed += share * total
                tail += share * (own - total * inverses[m])
                store(fitted, j, 0, load(fitted, j, 0) + tail)
            store(fitted, i, 0, load(fitted, i, 0) + mixed)
        _hand_over(fitted, out, first)
    return out
