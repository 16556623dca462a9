"""Random streams, each a function of the seed, the settings that draw the data, a purpose and a number."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np


class Stream:
    """Independent generators, one for each number."""

    def __init__(self, key: object) -> None:
        digest = hashlib.sha256(json.dumps(key, sort_keys=True).encode()).digest()
        self._words = np.frombuffer(digest, "<u4", 4).tolist()

    def __call__(self, number: int = 0) -> np.random.Generator:
        # A fixed number of 32-bit words, since SeedSequence confuses keys of different lengths.
        words = np.array([*self._words, *divmod(number, 1 << 32)], dtype=np.uint32)
        return np.random.Generator(np.random.SFC64(words))


class Seeds:
    """The streams of one cell. `settings` are those that draw its data, in canonical form."""

    def __init__(self, seed: int, task: str, settings: Mapping[str, Any]) -> None:
        self._seed, self._task, self._settings = seed, task, settings

    def stream(self, *purpose: object, only: Iterable[str] | None = None) -> Stream:
        """The stream for a `purpose`. With `only`, cells that agree in those settings share it."""
        settings = {key: value for key, value in self._settings.items() if only is None or key in only}
        return Stream([self._seed, self._task, settings, purpose])
