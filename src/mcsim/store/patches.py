"""Gathering small writes, so that each chunk is rewritten once for all of them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import zarr

from mcsim.arrays import Array
from mcsim.store.layout import dimensions

_Patch = tuple[tuple[int, ...], int, Array]
"""A slot's index, a first trial, and values: (trials,) or (trials, models), or without trials () or (models,)."""


class Patches:
    def __init__(self) -> None:
        self._patches: dict[str, list[_Patch]] = defaultdict(list)
        self.bytes = 0

    def __bool__(self) -> bool:
        return bool(self._patches)

    def add(self, name: str, index: tuple[int, ...], start: int, values: Array) -> None:
        self._patches[name].append((index, start, values))
        self.bytes += values.nbytes

    def write(self, arrays: Mapping[str, "zarr.Array[Any]"], names: Iterable[str]) -> None:
        """Apply the patches of these variables, later ones over earlier ones."""
        jobs = [(arrays[name], *job) for name in names for job in _by_chunk(arrays[name], self._patches.get(name, []))]
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda job: _patch(*job), jobs))


def _by_chunk(array: "zarr.Array[Any]", patches: list[_Patch]) -> Iterable[tuple[tuple[int, ...], list[_Patch]]]:
    """Each chunk's corner, leaving out the axis of models, and the parts of the patches that fall in it."""
    chunks, has_trials = array.chunks, "trial" in dimensions(array)
    parts = defaultdict(list)
    for index, start, values in patches:
        corner = tuple(i - i % step for i, step in zip(index, chunks, strict=False))
        if has_trials:
            step = chunks[len(index)]
            for first in range(start - start % step, start + len(values), step):
                skip = max(first - start, 0)
                parts[*corner, first].append((index, start + skip, values[skip : first + step - start]))
        else:
            parts[corner].append((index, start, values))
    return parts.items()


def _patch(array: "zarr.Array[Any]", corner: tuple[int, ...], patches: list[_Patch]) -> None:
    region = tuple(slice(first, first + step) for first, step in zip(corner, array.chunks, strict=False))
    content = np.asarray(array[region] if region else array[...], dtype=array.dtype)
    has_trials = "trial" in dimensions(array)
    before = None if has_trials else content.copy()
    for index, start, values in patches:
        offsets = [start - corner[-1]] if has_trials else []
        offsets += [0] * (values.ndim - len(offsets))
        place: list[Any] = [i - first for i, first in zip(index, corner, strict=False)]
        content[
            (*place, *(slice(offset, offset + size) for offset, size in zip(offsets, values.shape, strict=True)))
        ] = values
    if before is None or not _identical(before, content):
        # Left to itself, zarr would take a chunk of computed NaNs for fill values and not write it.
        array.with_config({"write_empty_chunks": True})[region or ...] = content


def _identical(a: Array, b: Array) -> bool:
    return a.tobytes() == b.tobytes() if a.dtype.kind == "f" else np.array_equal(a, b)
