"""A stopwatch finds the invocation that stays on a board for its timeout."""

import pytest

from mcsim.engine.workers.timeouts import Board, Stopwatch
from mcsim.runtime.invocations import Invocation


@pytest.fixture
def pair():
    stopwatches = []
    board = Board(1, lambda timed: stopwatches.append(Stopwatch(timed)))
    return board, stopwatches[0]


def ticks_until_overdue(stopwatch):
    return next(((tick, found) for tick in range(100) if (found := stopwatch.overdue())), None)


def test_an_invocation_is_overdue_after_its_timeout_from_when_it_was_first_seen(pair):
    board, stopwatch = pair
    board.post(invocation := Invocation(2, 10**9, 1, "größe", 3), 2)
    assert ticks_until_overdue(stopwatch) == (round(2 / stopwatch.tick), invocation)


def test_many_short_invocations_are_never_overdue(pair):
    board, stopwatch = pair
    for trial in range(100):
        board.post(Invocation(0, trial, 1), 1)
        assert [stopwatch.overdue() for _ in range(15)] == [None] * 15


def test_nothing_is_overdue_without_a_timeout_or_an_invocation(pair):
    board, stopwatch = pair
    board.post(Invocation(0, 0, 1), 0)
    assert ticks_until_overdue(stopwatch) is None
    board.post(Invocation(0, 0, 1), 1)
    board.clear()
    assert ticks_until_overdue(stopwatch) is None
