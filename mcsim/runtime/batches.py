"""A batch is the work units of one Dask task, which run in order until its time is up."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TypeVar

from mcsim.core.errors import MustRepeat
from mcsim.core.global_generators import borrowed_global_state, unseeded
from mcsim.runtime.results import WorkResult
from mcsim.runtime.simulation import Simulation, are_quick, simulate
from mcsim.runtime.work_units import WorkUnit
from mcsim.usercode.calls import staying_home

T = TypeVar("T")


def simulate_batch(units: list[WorkUnit], seconds: float) -> list[WorkResult]:
    """Run some work units in order: at least one, and all that are begun within `seconds`.

    Small ones of users' code would end before their own short cuts begin (see `Simulation`). So if the first proves
    quick, the others take them together, and begin again together.
    """
    if not all(unit.may_repeat and not unit.config.prepares_with_users_code for unit in units):
        return run_in_time(simulate, units, seconds)
    deadline = time.perf_counter() + seconds
    first, others = simulate(units[0], deadline), units[1:]
    if not others or (left := deadline - time.perf_counter()) <= 0:
        return [first]
    if not are_quick(first.stop - first.start, first.seconds):
        return [first, *run_in_time(simulate, others, left)]
    while True:
        with suppress(MustRepeat), borrowed_global_state(), unseeded(), staying_home():
            return [first, *run_in_time(_simulate_within_short_cuts, others, left)]


def _simulate_within_short_cuts(unit: WorkUnit, deadline: float) -> WorkResult:
    return Simulation(unit, None, within_short_cuts=True).run(deadline)


def run_in_time(run: Callable[[T, float], WorkResult], jobs: Iterable[T], seconds: float) -> list[WorkResult]:
    """Call `run` with each job and the deadline, `seconds` from now, until that has passed. The first always runs."""
    deadline = time.perf_counter() + seconds
    results = []
    for job in jobs:
        results.append(run(job, deadline))
        if time.perf_counter() > deadline:
            break
    return results
