"""These kernels apply nearest-neighbour filters whose windows slide, as they do on equally spaced points in order.

The neighbours of i are then i, i − 1, i + 1, i − 2, ..., so the window of size k has k // 2 points below i. Where that
would reach beyond an end, the window is the k points at that end. Arrays are as in `neighbour_sums`, whose results
these equal up to rounding, with fewer operations.

An end is described by the position of its outermost point, the `origin`, and the `step` ±1 that leads inwards.
"""

from mcsim.core.arrays import Array, Floats, Ints
from mcsim.estimators.smoothers.neighbour_sums import fetch_shares, inverses_to, largest, sum_tails
from mcsim.kernels import inlined, kernel
from mcsim.kernels.lanes import WIDTH, Lanes, aligned, constant, fetch, load, maximum, scratch, store


@kernel
def slide(neighbours: Array) -> bool:
    """Tell whether the windows of a table of neighbours slide."""
    n, depth = neighbours.shape
    for i in range(n):
        for m in range(depth):
            start = min(max(i - (m + 1) // 2, 0), n - m - 1)
            if not start <= neighbours[i, m] <= start + m:  # A row has no point twice, so this fills the window.
                return False
    return True


@kernel
def residual_sums(k: Ints, y: Floats) -> Floats:
    """Return ‖y − A_k y‖² for each k, from squared differences, in which no offset of y can cancel.

    For a window W of k points, (y_i − their mean)² = Σ_{j∈W} (y_i − y_j)²/k − Σ_{j<l∈W} (y_j − y_l)²/k². Summed over i,
    both follow from the variogram V(d) = Σ_j (y_j − y_{j+d})², with corrections for the ends.
    """
    n, depth = len(y), largest(k)
    out, values, variogram = aligned(len(k), y.shape[1]), scratch(n), scratch(depth + 3)
    to_mth, within, means, spreads = scratch(depth), scratch(depth), scratch(depth + 1), scratch(depth + 1)
    inverses = inverses_to(depth)
    for first in range(0, y.shape[1], WIDTH):
        fetch(y, first, values)
        _variogram(values, depth, variogram)
        up_to_lag = pairs = constant(0.0)
        for m in range(depth):
            up_to_lag += load(variogram, m, 0)
            pairs += up_to_lag
            store(to_mth, m, 0, load(variogram, (m + 1) // 2, 0))
            store(within, m, 0, pairs)
        for origin, step in (0, 1), (n - 1, -1):
            _running_moments(values, origin, step, inverses, means, spreads)
            _correct_squares(values, origin, step, means, spreads, to_mth, within)
        to_all = constant(0.0)
        for m in range(depth):
            to_all += load(to_mth, m, 0)
            store(within, m, 0, maximum((to_all - load(within, m, 0) * inverses[m]) * inverses[m], 0.0))
        for member in range(len(k)):
            store(out, member, first, load(within, k[member] - 1, 0))
    return out


@inlined
def _variogram(values: Floats, lags: int, variogram: Floats) -> None:
    """Set V(d) for d < `lags`, four lags at a time, and so for up to three more."""
    n = len(values)
    for lag in range(1, lags, 4):
        common = max(n - lag - 3, 0)
        a = _squared_gaps(values, common, n - lag - common, lag)
        b = _squared_gaps(values, common, n - lag - common - 1, lag + 1)
        c = _squared_gaps(values, common, n - lag - common - 2, lag + 2)
        d = constant(0.0)
        for j in range(common):
            own = load(values, j, 0)
            a += _square(own - load(values, j + lag, 0))
            b += _square(own - load(values, j + lag + 1, 0))
            c += _square(own - load(values, j + lag + 2, 0))
            d += _square(own - load(values, j + lag + 3, 0))
        store(variogram, lag, 0, a)
        store(variogram, lag + 1, 0, b)
        store(variogram, lag + 2, 0, c)
        store(variogram, lag + 3, 0, d)


@kernel
def _square(value: Lanes) -> Lanes:
    return value * value


@inlined
def _squared_gaps(values: Floats, start: int, count: int, lag: int) -> Lanes:
    """Return that many terms of V(lag), from j = `start`."""
    total = constant(0.0)
    for j in range(start, start + count):
        total += _square(load(values, j, 0) - load(values, j + lag, 0))
    return total


@inlined
def _running_moments(values: Floats, origin: int, step: int, inverses: Floats, means: Floats, spreads: Floats) -> None:
    """Set means[c] to the mean of the c points at an end, and spreads[c] to their sum of squares about it."""
    outermost = load(values, origin, 0)
    total = squares = constant(0.0)
    for m in range(len(inverses)):
        gap = load(values, origin + step * m, 0) - outermost
        total += gap
        squares += gap * gap
        mean = total * inverses[m]
        store(means, m + 1, 0, outermost + mean)
        store(spreads, m + 1, 0, squares - total * mean)


@inlined
def _correct_squares(
    values: Floats, origin: int, step: int, means: Floats, spreads: Floats, to_mth: Floats, within: Floats
) -> None:
    """Correct for one end the sums over i of (y_i − y_j(i,m))², `to_mth`, and of the squares `within` m + 1 points.

    As they come from the variogram, the first pairs each point with the one that an unhindered window would add. The
    second counts once every window that the end cuts short, and once only the full window at the end.
    """
    cut_short = constant(0.0)
    for m in range(1, len(within)):
        held, lag = _held(m + 1, step), (m + 1) // 2
        actual = load(spreads, held, 0) + _square(load(values, origin + step * m, 0) - load(means, held, 0)) * held
        if (m % 2 == 0) == (step > 0):  # An unhindered window would grow away from this end.
            actual -= _squared_gaps(values, 0 if step > 0 else origin - m + 1, held, lag)
        store(to_mth, m, 0, load(to_mth, m, 0) + actual)
        cut_short += load(spreads, m, 0) * m
        store(within, m, 0, load(within, m, 0) + load(spreads, m + 1, 0) * (held * (m + 1)) - cut_short)


@kernel
def _held(k: int, step: int) -> int:
    """Return the number of points whose windows of size k an end holds back."""
    return k // 2 if step > 0 else (k - 1) // 2


@kernel
def mix(k: Ints, y: Floats, weights: Floats) -> Floats:
    """Return Σ w_k A_k y, from the middle outwards: at two points a > b and their mirror images c < d at a time.

    The first 2i + 1 neighbours of the point i lie around it. Those beyond are the same for all points near that end.
    """
    n, most = len(y), largest(k)
    out, values, shares, tails = aligned(n, y.shape[1]), scratch(n), scratch(most), scratch(most + 1)
    beyond, mirror_beyond = scratch(n + 1), scratch(n + 1)
    for first in range(0, y.shape[1], WIDTH):
        fetch(y, first, values)
        fetch_shares(k, weights, first, shares)
        reach, own = sum_tails(shares, tails) // 2, load(tails, 0, 0)
        total = mirror_total = constant(0.0)
        for m in range(most - 1, 0, -1):
            total += load(tails, m, 0) * load(values, m, 0)
            mirror_total += load(tails, m, 0) * load(values, n - 1 - m, 0)
            store(beyond, m, 0, total)
            store(mirror_beyond, m, 0, mirror_total)
        for a in range((n - 1) // 2, -1, -2):
            b = max(a - 1, 0)
            c, d = n - 1 - a, n - 1 - b
            above_a, below_b = load(values, a, 0), load(values, b, 0)
            below_c, above_d = load(values, c, 0), load(values, d, 0)
            at_a, at_c = load(beyond, 2 * a + 1, 0) + own * above_a, load(mirror_beyond, 2 * a + 1, 0) + own * below_c
            at_b, at_d = load(beyond, 2 * b + 1, 0) + own * below_b, load(mirror_beyond, 2 * b + 1, 0) + own * above_d
            for lag in range(1, min(b, reach) + 1):  # What is loaded for one point serves the other at the next lag.
                lower, upper = load(tails, 2 * lag - 1, 0), load(tails, 2 * lag, 0)
                at_a, at_b = at_a + lower * below_b, at_b + upper * above_a
                at_c, at_d = at_c + upper * above_d, at_d + lower * below_c
                above_a, below_b = load(values, a + lag, 0), load(values, b - lag, 0)
                below_c, above_d = load(values, c - lag, 0), load(values, d + lag, 0)
                at_a, at_b = at_a + upper * above_a, at_b + lower * below_b
                at_c, at_d = at_c + lower * below_c, at_d + upper * above_d
            if b < a <= reach:
                lower, upper = load(tails, 2 * a - 1, 0), load(tails, 2 * a, 0)
                at_a = at_a + lower * below_b + upper * load(values, 2 * a, 0)
                at_c = at_c + upper * above_d + lower * load(values, c - a, 0)
            store(out, a, first, at_a)
            store(out, b, first, at_b)
            store(out, c, first, at_c)
            store(out, d, first, at_d)
    return out


@kernel
def symmetrized_mix(k: Ints, y: Floats, weights: Floats) -> Floats:
    """Return Σ w_k (A_k + A_kᵀ − A_kᵀA_k)y.

    If y went on as zeros beyond both ends, this would be one symmetric convolution, in which A_kᵀA_k has the weight
    (k − d)/k² at the distance d < k. The ends are corrected afterwards.
    """
    n, most = len(y), largest(k)
    out, padded, fitted = aligned(n, y.shape[1]), scratch(n + 2 * most + 3), scratch(n + 3)
    shares, tails, taps, sums = scratch(most), scratch(2 * most), scratch(most), scratch(most + 1)
    values, inverses = padded[most : most + n], inverses_to(most)
    for first in range(0, y.shape[1], WIDTH):
        fetch(y, first, values)
        fetch_shares(k, weights, first, shares)
        depth = sum_tails(shares, tails)
        slope = triangles = constant(0.0)
        for d in range(most - 1, -1, -1):
            store(shares, d, 0, load(shares, d, 0) * inverses[d])
            slope += load(shares, d, 0)
            triangles += slope
            store(taps, d, 0, load(tails, 2 * d, 0) + load(tails, max(2 * d - 1, 0), 0) - triangles)
        _convolve(padded, most, taps[: max(depth, 1)], fitted)
        for origin, step in (0, 1), (n - 1, -1):
            _correct_fit(values, origin, step, shares[:depth], tails, sums, fitted)
        for i in range(n):
            store(out, i, first, load(fitted, i, 0))
    return out


@kernel
def _convolve(padded: Floats, margin: int, taps: Floats, fitted: Floats) -> None:
    """Set fitted[i] to Σ_d taps[|d|] padded[margin + i + d], four points at a time.

    The values at the distance d below and above the four stay in registers, and all but two serve again at d + 1.
    """
    for i in range(0, len(fitted) - 3, 4):
        at, tap = margin + i, load(taps, 0, 0)
        low_a, low_b, low_c = load(padded, at, 0), load(padded, at + 1, 0), load(padded, at + 2, 0)
        high_b, high_c, high_d = low_b, low_c, load(padded, at + 3, 0)
        a, b, c, d = tap * low_a, tap * low_b, tap * low_c, tap * high_d
        for lag in range(1, len(taps)):
            tap = load(taps, lag, 0)
            low_a, low_b, low_c, low_d = load(padded, at - lag, 0), low_a, low_b, low_c
            high_a, high_b, high_c, high_d = high_b, high_c, high_d, load(padded, at + 3 + lag, 0)
            a += tap * (low_a + high_a)
            b += tap * (low_b + high_b)
            c += tap * (low_c + high_c)
            d += tap * (low_d + high_d)
        store(fitted, i, 0, a)
        store(fitted, i + 1, 0, b)
        store(fitted, i + 2, 0, c)
        store(fitted, i + 3, 0, d)


@inlined
def _correct_fit(
    values: Floats, origin: int, step: int, squared_shares: Floats, tails: Floats, sums: Floats, fitted: Floats
) -> None:
    """Correct the convolution of `symmetrized_mix` for one end. `squared_shares` are w_k/k², and `sums` is space."""
    depth, total = len(squared_shares), constant(0.0)
    for m in range(depth):
        total += load(values, origin + step * m, 0)
        store(sums, m + 1, 0, total)

    # In A and Aᵀ, the m-th neighbour of a point i < m/2 is the m-th point from the end. In AᵀA, the window at the end
    # counts again for each point that is held back, and the windows that are cut short do not count.
    beyond = longer = windows = constant(0.0)
    for m in range(depth - 1, -1, -1):
        at, tail, share = origin + step * m, load(tails, m, 0), load(squared_shares, m, 0)
        windows += (longer - share * _held(m + 1, step)) * load(sums, m + 1, 0)
        longer += share
        store(fitted, at, 0, load(fitted, at, 0) + windows + tail * load(sums, (m + 1) // 2, 0))
        beyond += tail * load(values, at, 0)
        if m % 2:
            at = origin + step * (m // 2)
            store(fitted, at, 0, load(fitted, at, 0) + beyond)

    # For those neighbours, the convolution has instead paired i with the point that lies d > i further in.
    for i in range(depth // 2):
        near = origin + step * i
        own, surplus = load(values, near, 0), constant(0.0)
        for d in range(i + 1, depth // 2 + 1):
            tail, far = load(tails, 2 * d - (step < 0), 0), near + step * d
            surplus += tail * load(values, far, 0)
            store(fitted, far, 0, load(fitted, far, 0) - tail * own)
        store(fitted, near, 0, load(fitted, near, 0) - surplus)
