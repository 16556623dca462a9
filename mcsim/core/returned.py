"""This module takes apart what users' functions return: the numbers in it, and the rows of a batch.

A batch is what batched functions take and return: arrays with the trials on their first axis, alone or in containers.
"""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

import numpy as np

from mcsim.core.arrays import Floats


@dataclass(frozen=True)
class Draw:
    """A draw is one trial's data with their truth. A generator returns one where the truth is random or a vector.

    Parameters
    ----------
    data : object
        What the methods are handed.
    truth : object
        What only metrics are handed. A number, an array or a Series with an entry for each term, or a mapping from
        estimand to those, is also stored, and gives statistics such as bias and coverage.
    """

    data: Any
    truth: Any


def entries_of(value: Any) -> Any:
    """Return the (key, value) pairs of a mapping, named tuple, dataclass or pandas Series; for anything else None."""
    if hasattr(value, "items"):
        return value.items()
    if hasattr(value, "_asdict"):
        return [(key, item) for key, item in value._asdict().items() if key[0] != "_"]  # SciPy's hold such keys.
    if is_dataclass(value):
        return [(field.name, getattr(value, field.name)) for field in fields(value)]
    return None


def as_numbers(value: Any, trials: int | None) -> Floats | None:
    """Return one number as (1,), or with `trials` that many or one for all as (trials,).

    None if it is something else.
    """
    if trials is None and isinstance(value, float | int):
        return np.array((float(value),))
    try:
        array = np.asarray(np.nan if is_missing(value) else unmasked(value))
    except (ValueError, TypeError):
        return None
    if array.dtype.kind not in "biuf" or array.shape not in ((), (trials,)):
        return None
    return np.full(trials or 1, array, dtype=float)


def unmasked(value: Any) -> Any:
    """Return the value with NaN where it is masked. `np.asarray` would give the numbers that lie under the mask."""
    if type(value) is not np.ndarray and isinstance(value, np.ndarray) and hasattr(value, "mask"):
        return np.ma.filled(value.astype(float), np.nan) if value.dtype.kind in "biuf" else value
    return value


def is_missing(value: Any) -> bool:
    """Tell whether a value stands for none."""
    return value is None or type(value).__name__ == "NAType"  # pandas' NA, without importing pandas.


def map_leaves(change: Callable[[Any], Any], value: Any) -> Any:
    """Apply `change` to what tuples, mappings and dataclasses hold."""
    if type(value) is np.ndarray:  # Most are, and the tests below take longer than many a change.
        return change(value)
    if isinstance(value, tuple):
        items = [map_leaves(change, item) for item in value]
        return value._make(items) if hasattr(value, "_make") else tuple(items)
    if isinstance(value, Mapping):
        return {key: map_leaves(change, item) for key, item in value.items()}
    if is_dataclass(value) and not isinstance(value, type):
        changed = copy.copy(value)
        for field in fields(value):
            object.__setattr__(changed, field.name, map_leaves(change, getattr(value, field.name)))
        return changed
    return change(value)


def _has_rows(leaf: Any) -> bool:
    is_array = isinstance(leaf, np.ndarray) or type(leaf).__name__ == "DataArray"
    return isinstance(leaf, list) or (is_array and leaf.ndim > 0)


def rows_of(value: Any, index: int | slice) -> Any:
    """Return one trial of a batch, or a slice of them. A plain number is the same in all trials."""
    return map_leaves(lambda leaf: leaf[index] if _has_rows(leaf) else leaf, value)


@dataclass(frozen=True)
class Rows:
    """These are the `count` trials of a `batch`, as a sequence that takes the batch apart only where it must."""

    batch: Any
    count: int

    def __getitem__(self, index: int | slice) -> Any:
        part = rows_of(self.batch, index)
        return Rows(part, len(range(self.count)[index])) if isinstance(index, slice) else part


def stacked(trials: Any) -> Any:
    """Return a sequence of trials as a batch."""
    if isinstance(trials, Rows):
        return map_leaves(lambda leaf: _column(leaf, trials.count), trials.batch)
    if isinstance(trials, np.ndarray):
        return trials
    columns: list[list[Any]] = [[] for _ in trials]
    for trial, leaves in zip(trials, columns, strict=True):
        map_leaves(leaves.append, trial)
    rows = zip(*columns, strict=True)
    return map_leaves(lambda leaf: _joined(next(rows)) if _is_plain(leaf) else list(next(rows)), trials[0])


def _joined(rows: tuple[Any, ...]) -> Any:
    """Return numbers or arrays as one array, with their masks if they have any."""
    return np.ma.stack(rows) if any(hasattr(row, "mask") for row in rows) else np.array(rows)


def _column(leaf: Any, trials: int) -> Any:
    """Return what `stacked` makes of a leaf of a batch, once its rows have been taken apart."""
    if type(leaf) is np.ndarray and leaf.ndim and not leaf.dtype.hasobject:
        return leaf
    return stacked(list(leaf) if _has_rows(leaf) else [leaf] * trials)


def require_rows(value: Any, trials: int, *, constants: bool = False) -> None:
    """Refuse a batch that lacks a row for each trial. With `constants`, it may be plain numbers alone."""
    leaves: list[Any] = []
    map_leaves(leaves.append, value)
    for leaf in leaves:
        if len(leaf) != trials if _has_rows(leaf) else not (leaf is None or _is_plain(leaf)):
            found = f"the shape {np.shape(leaf)}" if isinstance(leaf, np.ndarray) else f"a {type(leaf).__name__}"
            raise ValueError(f"a batched function must return arrays with its {trials} trials first, not {found}")
    if not (constants or any(map(_has_rows, leaves))):
        raise ValueError(f"a batched function must return a row for each of its {trials} trials, not one value for all")


def _is_plain(leaf: Any) -> bool:
    return np.isscalar(leaf) or isinstance(leaf, np.ndarray)
