"""These functions draw the very numbers that a NumPy generator would, and leave it in the same state, in less time.

NumPy and Numba call a bit generator through a pointer, and each call reads its state from memory and writes it back.
Here the state of SFC64, which all of mcsim's streams use, stays in registers.
"""

from collections.abc import Callable

import numpy as np

from mcsim.core.arrays import Array, Floats
from mcsim.kernels import kernel
from mcsim.kernels.numba_internals import ziggurat_tables

State = tuple[np.uint64, np.uint64, np.uint64, np.uint64]
"""The state of SFC64 is three words and a counter."""

_FEW = 2000  # For fewer values, reading and setting the state costs more than it saves.
_INNER, _WIDTHS, _HEIGHTS, _TAIL, _INVERSE_TAIL = ziggurat_tables()
_SIGNED_WIDTHS = np.concatenate([_WIDTHS, -_WIDTHS])


def standard_normal(rng: np.random.Generator, count: int) -> Floats:
    """Return `rng.standard_normal(count)`."""
    return _draw(rng, count, _normals, rng.standard_normal)


def unit_uniform(rng: np.random.Generator, count: int) -> Floats:
    """Return `rng.random(count)`."""
    return _draw(rng, count, _uniforms, rng.random)


def _draw(
    rng: np.random.Generator, count: int, fill: Callable[[Array, Floats], None], numpys: Callable[[int], Floats]
) -> Floats:
    if count < _FEW or type(rng.bit_generator) is not np.random.SFC64:
        return numpys(count)
    values, state = np.empty(count), rng.bit_generator.state
    fill(state["state"]["state"], values)
    rng.bit_generator.state = state
    return values


@kernel
def _next_bits(state: State) -> tuple[np.uint64, State]:
    """Return 64 random bits, and the state after them."""
    a, b, c, counter = state
    bits = a + b + counter
    rotated = (c << np.uint64(24)) | (c >> np.uint64(40))
    return bits, (b ^ (b >> np.uint64(11)), c + (c << np.uint64(3)), rotated + bits, counter + np.uint64(1))


@kernel
def _next_uniform(state: State) -> tuple[float, State]:
    bits, state = _next_bits(state)
    return np.int64(bits >> np.uint64(11)) * 2.0**-53, state


@kernel
def _uniforms(words: Array, values: Floats) -> None:
    state = words[0], words[1], words[2], words[3]
    for i in range(len(values)):
        values[i], state = _next_uniform(state)
    words[0], words[1], words[2], words[3] = state


@kernel
def _normals(words: Array, values: Floats) -> None:
    """Fill `values` by Marsaglia and Tsang's ziggurat.

    Of 64 bits, the lowest 8 choose a layer, the next a sign, and the next 52 a position along the layer.
    """
    state, filled = (words[0], words[1], words[2], words[3]), 0
    while filled < len(values):
        bits, state = _next_bits(state)
        layer, position = bits & np.uint64(255), (bits >> np.uint64(9)) & np.uint64(2**52 - 1)
        x = np.int64(position) * _SIGNED_WIDTHS[bits & np.uint64(511)]
        values[np.uint64(filled)] = x
        if position < _INNER[layer]:  # In all but one case in 70, the density covers the layer's whole height at x.
            filled += 1
        elif layer == 0:
            x, state = _next_in_tail(state)
            values[filled] = -x if position & np.uint64(256) else x
            filled += 1
        else:  # A rejected value is overwritten. A branch on it would be mispredicted every other time.
            uniform, state = _next_uniform(state)
            bottom, top = _HEIGHTS[layer], _HEIGHTS[layer - np.uint64(1)]
            filled += (top - bottom) * uniform + bottom < np.exp(-0.5 * x * x)
    words[0], words[1], words[2], words[3] = state


@kernel
def _next_in_tail(state: State) -> tuple[float, State]:
    """Return a normal value given that it exceeds _TAIL, by rejection from an exponential law."""
    while True:
        first, state = _next_uniform(state)
        second, state = _next_uniform(state)
        excess = -_INVERSE_TAIL * np.log1p(-first)
        if -2 * np.log1p(-second) > excess * excess:
            return _TAIL + excess, state
