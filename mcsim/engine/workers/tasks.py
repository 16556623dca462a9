"""This module has the functions that Dask runs on a worker, for work units, for checks and at the end of a run."""

import pickle
import socket
import threading
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import cast

from distributed import Client, Scheduler, SchedulerPlugin
from distributed.protocol.pickle import dumps

from mcsim.core import file_cache
from mcsim.core.errors import RunError
from mcsim.core.memory import keep_freed_memory
from mcsim.engine.checks.examination import examine
from mcsim.engine.checks.findings import Examination, Report
from mcsim.engine.workers import deaths, parent, shipping
from mcsim.engine.workers.child import Request, Spread
from mcsim.engine.workers.environment import one_blas_thread, required_versions
from mcsim.runtime.batches import run_in_time, simulate_batch
from mcsim.runtime.results import WorkResult
from mcsim.runtime.simulation import simulate
from mcsim.runtime.work_units import WorkUnit
from mcsim.usercode import portable

_FEWEST_IN_BATCH = 8  # Work units with users' code.


def request_for(unit: WorkUnit) -> Request:
    """Pickle a work unit, so that neither the scheduler nor the worker imports users' code."""
    with file_cache.noting() as files:
        content = pickle.dumps(unit) if unit.trusted else portable.dumps(unit)
    return Request(content, frozenset(files), trusted=unit.trusted)


def requests_for(units: list[WorkUnit], *, spread: Spread) -> list[Request]:
    """Pickle the work units of a Dask task, if possible as one batch, in which what they share is pickled once.

    Users' code goes one unit at a time where that costs little, since a crash loses a whole batch. So it does with a
    timeout, and where the units name different files, each of which would be looked at after every call.
    """
    trusted = all(unit.trusted for unit in units)
    if trusted or (len(units) >= _FEWEST_IN_BATCH and not any(unit.timeouts for unit in units)):
        with file_cache.noting() as files:
            content = pickle.dumps(units) if trusted else portable.dumps(units)
        if trusted or files == request_for(units[0]).files:
            spread = spread if trusted else "all"
            return [Request(content, frozenset(files), trusted=trusted, spread=spread, batch=len(units))]
    return [request_for(unit) for unit in units]


def run_request(run: str, request: Request, seconds: float) -> WorkResult:
    """Simulate what can be begun of one work unit in that many seconds. Users' code runs in the thread's child."""
    if request.trusted:
        return simulate(pickle.loads(request.unit), time.perf_counter() + seconds)
    return cast(WorkResult, parent.simulate(run, replace(request, seconds=seconds)))


def _run_batch(run: str, request: Request, seconds: float) -> list[WorkResult]:
    """Simulate what can be begun of a batch in that many seconds.

    Its `spread` says whether in this thread or in its child process. If the child dies, the work units run one by
    one, so that a crash is put down to its trial.
    """
    if request.spread == "none" or (request.spread != "all" and threading.get_ident() == _thread_that_stays()):
        return simulate_batch(pickle.loads(request.unit), seconds)
    if results := parent.simulate_batch(run, replace(request, seconds=seconds)):
        return results

    def alone(position: int, deadline: float) -> WorkResult:
        one = replace(request, only=position, seconds=deadline - time.perf_counter())
        return cast(WorkResult, parent.simulate(run, one))

    return run_in_time(alone, range(request.batch), seconds)


@cache
def _thread_that_stays() -> int:
    return threading.get_ident()


def work(content: bytes, versions: Mapping[str, str], seconds: float, run: str) -> list[WorkResult]:
    """Run some pickled work units: at least one, and all that are begun within `seconds`."""
    requests = _unpack(content, versions, run)
    one_blas_thread()
    keep_freed_memory()
    with deaths.GATE.shared():
        if requests[0].batch:
            return _run_batch(run, requests[0], seconds)
        return run_in_time(
            lambda one, deadline: run_request(run, one, deadline - time.perf_counter()), requests, seconds
        )


def work_alone(content: bytes, versions: Mapping[str, str], case: str, run: str) -> list[WorkResult]:
    """Run pickled work units whose workers have died, so that `deaths` can find the cause."""
    return deaths.investigate(run, case, _unpack(content, versions, run))


def work_on_check(content: bytes, versions: Mapping[str, str], run: str) -> Report:
    """Return the report on a pickled examination."""
    _require_versions(versions)
    examination: Examination = pickle.loads(content)
    for digest in examination.files:
        shipping.fetch(run, digest)
    with deaths.GATE.shared():
        return examine(run, examination)


def _require_versions(versions: Mapping[str, str]) -> None:
    """Refuse a run with other versions, before anything of another one is unpickled."""
    if others := {name: version for name, version in required_versions().items() if versions.get(name) != version}:
        listed = ", ".join(f"{name} {version} (the run has {versions.get(name)})" for name, version in others.items())
        raise RunError(f"a worker on {socket.gethostname()} has {listed}. Install the same versions everywhere")


def _unpack(content: bytes, versions: Mapping[str, str], run: str) -> list[Request]:
    """Return the pickled work units, with their files in this worker's cache."""
    _require_versions(versions)
    requests: list[Request] = pickle.loads(content)
    for request in requests:
        for digest in request.files:
            shipping.fetch(run, digest)
    return requests


def end_run(run: str) -> None:
    """Leave nothing of a run on this worker."""
    parent.end_run(run)
    shipping.end_run(run)


class Tidier(SchedulerPlugin):
    """A tidier stays on the scheduler during a run, and ends the run on every worker if the driver goes away."""

    def __init__(self, run: str, client: str) -> None:
        self.name = f"mcsim-{run}"
        self._run, self._client = run, client

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        if client == self._client:
            scheduler.loop.add_callback(_tidy, scheduler, self._run)

    async def finish(self, client: Client) -> None:
        """End the run from the driver."""
        await client.run_on_scheduler(_tidy, run=self._run)


async def _tidy(dask_scheduler: Scheduler, run: str) -> None:
    dask_scheduler.plugins.pop(f"mcsim-{run}", None)
    dask_scheduler.task_metadata.pop(f"mcsim-{run}", None)  # The records of `isolation`.
    call = {"op": "run", "function": dumps(end_run), "args": dumps((run,)), "kwargs": dumps({})}
    await dask_scheduler.broadcast(msg=call, on_error="ignore")
