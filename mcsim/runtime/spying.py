"""A spy watches the calls of users' functions, in a process that checks them."""

import hashlib
import pickle
import random
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcsim.components import Component
from mcsim.components.fingerprints import coarse_fingerprint
from mcsim.core.failures import FailureReason
from mcsim.core.global_generators import global_state
from mcsim.runtime.digest import digest
from mcsim.runtime.invocations import Invocation, Watcher
from mcsim.usercode import calls
from mcsim.usercode.portable import dumps

_MOST_NOTES = 4  # Of each function, for one spy. Taking a note costs more than many a call.


@dataclass(frozen=True)
class CallNote:
    """A note says what one call of a user's function returned, and which randomness it used.

    `key` is equal for calls that were handed the same, and `result` for those that returned the same. `invocation` is
    None while a cell is being prepared. `global_state` stands for the global generators that the call moved, if any.
    """

    title: str
    where: str
    invocation: Invocation | None
    key: tuple[object, ...]
    result: object
    used_rng: bool
    global_state: int | None
    seeded: bool
    asked_entropy: bool

    @property
    def drew(self) -> bool:
        return self.used_rng or self.seeded or self.global_state is not None


class Spy(Watcher):
    """A spy takes notes of calls, and passes each invocation on to another watcher.

    Within an invocation it stands in for the entropy that NumPy asks of the system, with bits that depend on the
    invocation and the `salt`. So a function that calls `default_rng()` can be tested like any other, and its entropy
    shows as a change with the salt. `drawn` is the pickle of what the generator returns: given, it replaces the call.
    """

    def __init__(
        self, watcher: Watcher, salt: int = 0, drawn: bytes | None = None, *, keep_drawn: bool = False
    ) -> None:
        self._watcher, self._salt, self._keep_drawn = watcher, salt, keep_drawn
        self.drawn = drawn
        self.notes: list[CallNote] = []
        self._invocation: Invocation | None = None
        self._counts: Counter[object] = Counter()
        self._title = ""
        self._seedings = self._requests = self._asks = 0

    def begin(self, invocation: Invocation) -> FailureReason | None:
        self._invocation, self._requests = invocation, 0
        return self._watcher.begin(invocation)

    def end(self) -> None:
        self._watcher.end()

    @contextmanager
    def watching(self) -> Iterator["Spy"]:
        seeding: Any = np.random.bit_generator
        before = seeding.randbits, seeding._coerce_to_uint32_array, random.Random.seed
        seeding.randbits = self._entropy
        seeding._coerce_to_uint32_array = self._counted(before[1])  # Every seed of a new generator passes here.
        random.Random.seed = self._counted(before[2])  # type: ignore[method-assign]
        calls.observer = self._call
        try:
            yield self
        finally:
            calls.observer = None
            seeding.randbits, seeding._coerce_to_uint32_array, random.Random.seed = before  # type: ignore[method-assign]

    def _entropy(self, bits: int) -> int:
        self._requests += 1
        # `RandomState(seed)` asks too, and then throws the bits away.
        self._asks += "RandomState" not in sys._getframe(1).f_code.co_names
        if self._invocation is None:
            return random.SystemRandom().getrandbits(bits)
        key = repr([self._salt, self._title, self._invocation.first, self._requests])
        return int.from_bytes(hashlib.shake_128(key.encode()).digest(bits // 8))

    def _counted(self, seed: Callable[..., Any]) -> Callable[..., Any]:
        def counted(*arguments: Any, **keywords: Any) -> Any:
            self._seedings += 1
            self._asks += arguments[-1] is None  # It is `random.Random()`.
            return seed(*arguments, **keywords)

        return counted

    def _call(self, component: Component, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        self._title = component.title
        if component.kind == "generator" and self.drawn:
            return pickle.loads(self.drawn)
        caller = component.title, self._invocation and self._invocation.position
        self._counts[caller] += 1
        if self._counts[caller] > _MOST_NOTES:
            return calls.function_of(component)(*arguments, **keywords)
        value = self._noted_call(component, arguments, keywords)
        if component.kind == "generator" and self._keep_drawn:
            with suppress(Exception):  # Not all data can be pickled.
                self.drawn = dumps(value)
        return value

    def _noted_call(self, component: Component, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        handed = dict(zip(component.needs, arguments, strict=False))
        rng = handed.get("rng")
        key = component.title, self._invocation and self._invocation.first, tuple(digest(handed)), _state_of(rng)
        states, seedings, asks = global_state(), self._seedings, self._asks
        value = calls.function_of(component)(*arguments, **keywords)
        seeded, asked = self._seedings > seedings, self._asks > asks
        moved = [state for name, state in global_state().items() if state != states[name]]
        self._counts[key] += 1
        note = CallNote(
            component.title,
            str(component.where or ""),
            self._invocation,
            (*key, self._counts[key]),
            _signature(value),
            used_rng=_state_of(rng) != key[-1],
            global_state=hash(repr(moved)) if moved else None,
            seeded=seeded,
            asked_entropy=asked,
        )
        self.notes.append(note)
        return value


def _state_of(rng: np.random.Generator | None) -> str:
    """Return text that changes when the generator is drawn from, or spawns another."""
    if rng is None:
        return ""
    return repr([rng.bit_generator.state, getattr(rng.bit_generator.seed_seq, "n_children_spawned", 0)])


def _signature(value: object) -> object:
    """Return something that is equal for equal values."""
    if numbers := digest({"": value}):
        return tuple(numbers)
    with suppress(Exception):  # A user's object may raise anything on being looked into.
        return coarse_fingerprint(value)
    return None
