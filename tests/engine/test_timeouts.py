"""A stopwatch finds the invocation that stays on a board for its timeout."""

import numba
import pytest
from numba.extending import overload

from mcsim.engine.workers.timeouts import Stopwatch, open_board
from mcsim.runtime.invocations import Invocation


@pytest.fixture
def pair():
    stopwatches = []
    with open_board(1, lambda opened: stopwatches.append(Stopwatch(opened))) as board:
        yield board, stopwatches[0]


def ticks_until_overdue(stopwatch, most=100):
    return next(((tick, found) for tick in range(most) if (found := stopwatch.overdue())), None)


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


def test_up_to_a_minute_of_compiling_does_not_count(pair):
    board, stopwatch = pair
    board.post(invocation := Invocation(0, 0, 1), 1)
    found = []

    def slow_to_compile():
        raise NotImplementedError

    @overload(slow_to_compile)
    def _():
        found.append(ticks_until_overdue(stopwatch, 2000))
        return lambda: 1

    numba.njit(lambda: slow_to_compile())()
    assert found[0] == (pytest.approx(61 / stopwatch.tick, abs=1), invocation)
    board.post(invocation := Invocation(0, 1, 1), 1)
    assert ticks_until_overdue(stopwatch) == (round(1 / stopwatch.tick), invocation)
