"""A child process posts each invocation in memory that it shares with its parent, which ends one that runs too long.

A message for each would take longer than many a trial. The parent only looks now and then.
"""

import mmap
import struct
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mcsim.runtime.invocations import Invocation

_POSTING = struct.Struct("d qqqq 400s")  # The timeout or 0, and the invocation. A metric's name has up to 100 letters.
_LOOKS = 20  # In the shortest timeout.
LONGEST_TICK = 0.1  # Seconds


@dataclass(frozen=True)
class Timed:
    """This message tells the parent the `file` of a board, and the `shortest` timeout. It waits for a go-ahead."""

    file: str
    shortest: float


def _mapped(file: str) -> mmap.mmap:
    with Path(file).open("r+b") as opened:
        return mmap.mmap(opened.fileno(), _POSTING.size)


class Board:
    """A board is where a child process posts the invocation that it is running. It is shown to the parent by `send`."""

    def __init__(self, shortest_timeout: float, send: Callable[[Timed], None]) -> None:
        with tempfile.NamedTemporaryFile(delete=False) as file:
            file.write(bytes(_POSTING.size))
        self._memory = _mapped(file.name)
        send(Timed(file.name, shortest_timeout))
        with suppress(OSError):  # Windows removes no file that is mapped. The keeper will.
            Path(file.name).unlink()

    def post(self, invocation: Invocation, timeout: float) -> None:
        """Post an invocation that is about to begin. A `timeout` of 0 stands for none."""
        position, first, trials, metric, step = invocation
        _POSTING.pack_into(self._memory, 0, timeout, position, first, trials, step, metric.encode())

    def clear(self) -> None:
        self._memory[:] = bytes(_POSTING.size)


class Stopwatch:
    """A stopwatch times the invocations on a child's board, and is to be read every `tick` seconds.

    It counts ticks, so that a suspension of any length counts as one.
    """

    def __init__(self, timed: Timed) -> None:
        self.tick = min(LONGEST_TICK, timed.shortest / _LOOKS)
        self._memory = _mapped(timed.file)
        self._posting, self._ticks = b"", 0

    def overdue(self) -> Invocation | None:
        """Return the invocation that has run past its timeout, if there is one."""
        posting = self._memory[:]
        self._posting, self._ticks = posting, self._ticks + 1 if posting == self._posting else 0
        timeout, position, first, trials, step, metric = _POSTING.unpack(posting)
        if not 0 < timeout <= self._ticks * self.tick:
            return None
        return Invocation(position, first, trials, metric.rstrip(b"\0").decode(), step)
