"""This module computes SHAKE128 (FIPS 202) of many short messages at once.

A compiled trial is seeded from such a hash, and `hashlib` takes longer over one than many a trial takes to run.
"""

from typing import Any, cast

import numba
import numpy as np

from mcsim.kernels import F, kernel

_TOGETHER = 64  # Messages, whose states then fit in the fastest cache.
_SPARE = 25 * _TOGETHER
"""A state is 25 words for each message, word by word. From this place on, its array has room for a second."""
_LAST_WORD = 20  # Of the 168 bytes that one permutation absorbs.


def _unfolded(function: F) -> F:
    """Make a function part of its callers' machine code, where its constant arguments fold away."""
    return cast(F, numba.njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)(function))


def _round_constants() -> Any:
    constants, register = [0] * 24, 1
    for step in range(24 * 7):
        constants[step // 7] |= (register & 1) << (2 ** (step % 7) - 1)
        register = (register << 1) ^ (0x171 if register & 0x80 else 0)
    return np.array(constants, np.uint64)


def _rotations() -> Any:
    rotations, x, y = np.zeros(25, np.uint64), 1, 0
    for step in range(24):
        rotations[x + 5 * y] = (step + 1) * (step + 2) // 2 % 64
        x, y = y, (2 * x + 3 * y) % 5
    return rotations


_ROUND_CONSTANTS, _ROTATIONS = _round_constants(), _rotations()


@kernel
def hashed_numbers(prefix: Any, first: int, count: int) -> Any:
    """Return three words (count, 3) of the hash of the four words in `prefix` and then each number in decimal."""
    words = np.empty((count, 3), np.uint64)
    state = np.empty(2 * _SPARE, np.uint64)
    for start in range(0, count, _TOGETHER):
        for word in range(25):
            for lane in range(_TOGETHER):
                state[word * _TOGETHER + lane] = prefix[word] if word < 4 else np.uint64(0)
        for lane in range(_TOGETHER):
            _append_decimal(state, lane, first + start + lane)
            state[_LAST_WORD * _TOGETHER + lane] = np.uint64(0x80) << np.uint64(56)
        _permute(state)
        for lane in range(min(_TOGETHER, count - start)):
            for word in range(3):
                words[start + lane, word] = state[word * _TOGETHER + lane]
    return words


@kernel
def _append_decimal(state: Any, lane: int, number: int) -> None:
    """Write a number's digits after the prefix, and then the byte with which the padding begins."""
    digits, rest = 1, number // 10
    while rest:
        digits, rest = digits + 1, rest // 10
    byte = 0x1F
    for place in range(digits, -1, -1):
        state[(4 + place // 8) * _TOGETHER + lane] |= np.uint64(byte) << np.uint64(8 * (place % 8))
        byte, number = ord("0") + number % 10, number // 10


@_unfolded
def _rotated(word: Any, bits: Any) -> Any:
    return (word << bits) | (word >> (-bits & np.uint64(63)))


@kernel
def _permute(state: Any) -> None:
    """Apply Keccak-f[1600] to the state of each message. The rounds go into the spare room and back in turn."""
    for number in range(0, 24, 2):
        _round(state, 0, _SPARE, _ROUND_CONSTANTS[number])
        _round(state, _SPARE, 0, _ROUND_CONSTANTS[number + 1])


@_unfolded
def _round(state: Any, source: int, target: int, constant: Any) -> None:
    """Apply one round. The compiler puts the messages in vector lanes only if this loop holds no other."""
    for lane in range(_TOGETHER):
        at, to = source + lane, target + lane
        parities = (
            _parity(state, at, 0),
            _parity(state, at, 1),
            _parity(state, at, 2),
            _parity(state, at, 3),
            _parity(state, at, 4),
        )
        _plane(state, at, to, parities, 0)
        _plane(state, at, to, parities, 1)
        _plane(state, at, to, parities, 2)
        _plane(state, at, to, parities, 3)
        _plane(state, at, to, parities, 4)
        state[to] ^= constant


@_unfolded
def _parity(state: Any, at: int, x: int) -> Any:
    """Return the parity of the words (x, ·) of the message whose first word is `at` that place."""
    top, step = at + x * _TOGETHER, 5 * _TOGETHER
    return state[top] ^ state[top + step] ^ state[top + 2 * step] ^ state[top + 3 * step] ^ state[top + 4 * step]


@_unfolded
def _plane(state: Any, at: int, to: int, parities: Any, y: int) -> None:
    """Write the words (·, y) as they are after the step χ."""
    a, b, c = _moved(state, at, parities, 0, y), _moved(state, at, parities, 1, y), _moved(state, at, parities, 2, y)
    d, e = _moved(state, at, parities, 3, y), _moved(state, at, parities, 4, y)
    first = to + 5 * y * _TOGETHER
    state[first] = a ^ (~b & c)
    state[first + _TOGETHER] = b ^ (~c & d)
    state[first + 2 * _TOGETHER] = c ^ (~d & e)
    state[first + 3 * _TOGETHER] = d ^ (~e & a)
    state[first + 4 * _TOGETHER] = e ^ (~a & b)


@_unfolded
def _moved(state: Any, at: int, parities: Any, x: int, y: int) -> Any:
    """Return the word that the steps θ, ρ and π bring to (x, y)."""
    column = (x + 3 * y) % 5
    word = column + 5 * x
    neighbours = parities[(column + 4) % 5] ^ _rotated(parities[(column + 1) % 5], np.uint64(1))
    return _rotated(state[at + word * _TOGETHER] ^ neighbours, _ROTATIONS[word])
