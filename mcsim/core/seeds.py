"""Every random stream is a function of the seed, the settings that draw the data, a purpose and a number."""

import hashlib
import itertools
import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.random import SFC64, Generator
from numpy.random.bit_generator import ISpawnableSeedSequence

from mcsim.core.global_generators import seed_global_state
from mcsim.core.memo import lazy
from mcsim.kernels.shake import hashed_numbers

_AHEAD = 512  # Numbers that are hashed at once.
_WORTH_HASHING_AHEAD = 32  # From this number on.
_WORTH_A_KERNEL = 20_000  # Hashes in this process, which take about as long as it does to load the kernel.
_hashes = itertools.count()


class _HashedSeed(ISpawnableSeedSequence):
    """This is a seed sequence whose words are those of a hash of its key: the `prefix`, and the `number` in decimal.

    `words` are the first three, if they are known already.
    """

    n_children_spawned = 0

    def __init__(self, prefix: bytes, number: int, words: Any = None) -> None:
        self._prefix = prefix
        self._number = number
        self._words = words

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        words, self._words = self._words, None  # The bit generator asks first, and for those three.
        if words is not None:
            return words
        digest = hashlib.shake_128(b"%b%d" % (self._prefix, self._number)).digest(8 * n_words)
        return np.frombuffer(digest, dtype, n_words)

    def spawn(self, n_children: int) -> list[Any]:
        first, self.n_children_spawned = self.n_children_spawned, self.n_children_spawned + n_children
        prefix = b"%b%d/" % (self._prefix, self._number)
        return [_HashedSeed(prefix, child) for child in range(first, self.n_children_spawned)]


class RandomStream:
    """A random stream gives independent generators, one for each number."""

    def __init__(self, key: object) -> None:
        self._key = key
        self._previous = -1
        self._ahead: dict[int, Any] = {}

    @lazy
    def _digest(self) -> bytes:
        return hashlib.sha256(json.dumps(self._key, sort_keys=True).encode()).digest()

    @lazy
    def _words(self) -> Any:
        return np.frombuffer(self._digest, "<u4", 4).tolist()

    def __call__(self, number: int = 0) -> Generator:
        # A fixed number of 32-bit words, since SeedSequence confuses keys of different lengths.
        words = np.array([*self._words, *divmod(number, 1 << 32)], dtype=np.uint32)
        return Generator(SFC64(words))

    def quick(self, number: int) -> Generator:
        """Return another generator for that number, cheap enough to build for every trial."""
        words = self._ahead.get(number)
        if words is None and number == self._previous + 1 >= _WORTH_HASHING_AHEAD and next(_hashes) >= _WORTH_A_KERNEL:
            numbers = range(number, number + _AHEAD)
            self._ahead = dict(zip(numbers, self.quick_words(numbers), strict=True))
        self._previous = number
        return Generator(SFC64(_HashedSeed(self._digest, number, words)))  # type: ignore[arg-type]

    def quick_words(self, numbers: range) -> Any:
        """Return the three words (numbers, 3) from which `quick` seeds the generator of each number."""
        return hashed_numbers(np.frombuffer(self._digest, np.uint64), numbers.start, len(numbers))

    def seed_global_state(self, number: int) -> None:
        """Seed the global generators. No two of 2³² successive numbers get the same seed."""
        seed_global_state(self._global_seed(number))

    def global_seeds(self, numbers: range) -> Any:
        """Return the seeds (numbers,) that `seed_global_state` uses."""
        return self._global_seed(np.arange(numbers.start, numbers.stop))  # An overflow spares the low 32 bits.

    def _global_seed(self, number: Any) -> Any:
        return ((self._words[0] | 1) * number + self._words[1]) & 0xFFFFFFFF


class Seeds:
    """Seeds give the random streams of one cell. `settings` are those that draw its data, in canonical form."""

    def __init__(self, seed: int, task: str, settings: Mapping[str, Any]) -> None:
        self._seed, self._task, self._settings = seed, task, settings

    @lazy
    def global_stream(self) -> RandomStream:
        """Return the stream that seeds the global generators while data are drawn."""
        return self.stream("global state")

    def stream(self, *purpose: object, only: Iterable[str] | None = None) -> RandomStream:
        """Return the stream for a `purpose`. With `only`, cells that agree in those settings share it."""
        settings = {key: value for key, value in self._settings.items() if only is None or key in only}
        return RandomStream([self._seed, self._task, settings, purpose])
