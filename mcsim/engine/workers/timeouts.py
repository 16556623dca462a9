"""A child process posts each invocation in memory that it shares with its parent, which ends one that runs too long.

A message for each would take longer than many a trial. The parent only looks now and then.
"""

import mmap
import struct
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from numba.core import event

from mcsim.runtime.invocations import Invocation

_POSTING = struct.Struct("d qqqq 400s")  # The timeout or 0, and the invocation. A metric's name has up to 100 letters.
_COMPILING = _POSTING.size  # The place of a byte that tells whether Numba is at work.
_COMPILING_SECONDS = 60  # So much of that does not count towards an invocation's timeout.
_LOOKS = 20  # In the shortest timeout.
LONGEST_TICK = 0.1  # Seconds


@dataclass(frozen=True)
class BoardOpened:
    """This message tells the parent the `file` of a board, and the `shortest` timeout. It waits for a go-ahead."""

    file: str
    shortest: float


def _mapped(file: str) -> mmap.mmap:
    with Path(file).open("r+b") as opened:
        return mmap.mmap(opened.fileno(), 0)


class Board(event.Listener):  # type: ignore[misc]
    """A board is the shared memory in which a child process posts the invocation that it is running.

    It also shows whether Numba is compiling or loading code, which any call may be the first to need.
    """

    def __init__(self, memory: mmap.mmap) -> None:
        self._memory = memory
        self._depth = 0

    def post(self, invocation: Invocation, timeout: float) -> None:
        """Post an invocation that is about to begin. A `timeout` of 0 stands for none."""
        position, first, trials, metric, step = invocation
        _POSTING.pack_into(self._memory, 0, timeout, position, first, trials, step, metric.encode())

    def clear(self) -> None:
        self._memory[:_COMPILING] = bytes(_POSTING.size)

    def on_start(self, _: object) -> None:
        self._depth += 1
        self._memory[_COMPILING] = True

    def on_end(self, _: object) -> None:
        self._depth -= 1
        self._memory[_COMPILING] = self._depth > 0


@contextmanager
def open_board(shortest_timeout: float, send: Callable[[BoardOpened], None]) -> Iterator[Board]:
    """Make a board, and `send` the parent the message that shows it."""
    with tempfile.NamedTemporaryFile(delete=False) as file:
        file.write(bytes(_COMPILING + 1))
    board = Board(_mapped(file.name))
    send(BoardOpened(file.name, shortest_timeout))
    with suppress(OSError):  # Windows removes no file that is mapped. The keeper will.
        Path(file.name).unlink()
    try:
        with event.install_listener("numba:compiler_lock", board):
            yield board
    finally:
        board.clear()


class Stopwatch:
    """A stopwatch times the invocations on a child's board, and is to be read every `tick` seconds.

    It counts ticks, so that a suspension of any length counts as one.
    """

    def __init__(self, board: BoardOpened) -> None:
        self.tick = min(LONGEST_TICK, board.shortest / _LOOKS)
        self._memory = _mapped(board.file)
        self._posting = b""
        self._ticks = self._compiling_ticks = 0

    def overdue(self) -> Invocation | None:
        """Return the invocation that has run past its timeout, if there is one."""
        if (posting := self._memory[:_COMPILING]) != self._posting:
            self._posting, self._ticks, self._compiling_ticks = posting, 0, 0
        elif self._memory[_COMPILING] and self._compiling_ticks * self.tick < _COMPILING_SECONDS:
            self._compiling_ticks += 1
        else:
            self._ticks += 1
        timeout, position, first, trials, step, metric = _POSTING.unpack(posting)
        if not 0 < timeout <= self._ticks * self.tick:
            return None
        return Invocation(position, first, trials, metric.rstrip(b"\0").decode(), step)
