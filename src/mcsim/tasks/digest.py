"""A few numbers that stand for a trial's data, to notice when the same settings begin to draw other data."""

from collections.abc import Mapping, Sequence

import numpy as np


def digest(data: Mapping[str, object]) -> list[float]:
    """For each array, the sum of its absolute values and a sum that depends on their order."""
    numbers = []
    for values in data.values():
        flat = np.nan_to_num(np.asarray(values, dtype=float).ravel(), posinf=0, neginf=0)
        numbers += [float(np.abs(flat).sum()), float((flat * np.cos(np.arange(len(flat)))).sum())]
    return numbers


def agree(first: Sequence[float], second: Sequence[float]) -> bool:
    """Whether two digests are of the same data, to 1e-9 of each array's size."""
    if len(first) != len(second):
        return False
    a, b = np.reshape(first, (-1, 2)), np.reshape(second, (-1, 2))
    return bool((np.abs(a - b) <= 1e-9 * a[:, :1]).all())
