"""The dispatcher keeps a bounded number of tasks in flight on a Dask cluster."""

import asyncio
import pickle
import time
import uuid
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, InvalidStateError, wait
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from distributed import KilledWorker

from mcsim.core.errors import McsimError, RunError
from mcsim.engine.checks.findings import Examination, Report
from mcsim.engine.clusters.clock import WakingClock
from mcsim.engine.clusters.connection import Connection
from mcsim.engine.progress import Reporter
from mcsim.engine.workers.child import Spread
from mcsim.engine.workers.environment import required_versions
from mcsim.engine.workers.shipping import Sender
from mcsim.engine.workers.tasks import Tidier, request_for, requests_for, work, work_alone, work_on_check
from mcsim.runtime.results import WorkResult
from mcsim.runtime.work_units import WorkUnit

T = TypeVar("T")

_MOST_KILLS = 3  # In a row with no result between. Dask reports one after a task has lost four workers.
_SAME_VERSION = "Do the scheduler and every worker have this version of mcsim?"
_TIDYING_SECONDS = 5  # That the end of a run waits for workers to end its processes and remove its files.
_LONG_RUN = 3  # Seconds still to go, times the threads of a worker, at which processes repay their start.


class WorkSource(Protocol[T]):
    """A work source hands out the work units of Dask tasks, and takes their results."""

    @property
    def share(self) -> float:
        """Return how much of the work is done, from 0 to 1."""

    @property
    def guess(self) -> float:
        """Return the seconds of one core that all the work would take if its trials were fast."""

    def take(self, seconds: float, threads: int) -> list[tuple[T, WorkUnit]]:
        """Return the work units of the next task, or none for now."""

    def settle(self, batch: list[tuple[T, WorkUnit]], work_results: list[WorkResult]) -> None:
        """Take the results of a task's first work units. The others were not run."""


@dataclass
class _DaskTask(Generic[T]):
    """This is a batch of work units on its way.

    Once its workers have died it gets a `case`, the name of their record.
    """

    batch: list[tuple[T, WorkUnit]]
    seconds: float
    case: str | None = None


class Dispatcher:
    """A dispatcher sends the work of one run to a cluster, and watches that workers are there to do it."""

    def __init__(self, connection: Connection, patience: float, reporter: Reporter) -> None:
        self._connection, self._client = connection, connection.client
        self._patience, self._reporter = patience, reporter
        self._run = uuid.uuid4().hex
        self._tidier: Tidier | None = None
        self._sender = Sender(self._client, self._run)
        self._workers: dict[str, int] = self._client.nthreads()
        self._mark: tuple[float, float] | None = None
        self._spread: Spread = "none"
        self._census: Future[dict[str, int]] | None = None
        self._clock = WakingClock()
        self._counted = self._staffed = self._told = self._clock.now()
        self._kills = 0

    @property
    def _threads(self) -> int:
        return sum(self._workers.values())

    def drain(self, source: WorkSource[T], tick: Callable[[], None], *, many_cells: bool = False) -> None:
        """Compute all that the source gives. `tick` is called ten times a second or more, and may raise to stop.

        With `many_cells`, the built-ins leave the threads at once, since the driver needs much of the GIL itself.
        """
        if many_cells and max(self._workers.values(), default=0) > 1:
            self._spread = "all"
        self._spread_for(source.guess / max(self._threads, 1))
        flying: dict[Future[list[WorkResult]], _DaskTask[T]] = {}
        self._mark = None
        try:
            while True:
                threads = max(self._threads, 1)
                # Longer tasks for more threads keep the driver's load level, but a crash must cost only seconds.
                seconds = min(max(threads / 40, 0.25), 1.5)
                while len(flying) < 2 * threads and (batch := source.take(seconds, threads)):
                    task = _DaskTask(batch, 2 * seconds)
                    flying[self._submit(task)] = task
                if not flying:
                    return
                wait(flying, 0.1, FIRST_COMPLETED)
                for future in [future for future in flying if future.done()]:
                    task = flying.pop(future)
                    if (work_results := self._result(future)) is not None:
                        source.settle(task.batch, work_results)
                    else:
                        task.case = task.case or uuid.uuid4().hex
                        flying[self._submit(task)] = task
                self._attend(tick)
                self._judge_length(source.share)
        finally:
            for future in flying:
                future.cancel()

    def start_processes(self, unit: WorkUnit) -> None:
        """Have the child process of every thread start on a work unit, whose result nobody waits for."""
        if max(self._workers.values(), default=0) > 1:
            self._spread = "all"
            for _ in range(self._threads):
                self._submit(_DaskTask([(None, unit)], 0))

    def examine(self, examination: Examination) -> "Future[Report]":
        """Start a check of users' code, beside whatever else is running."""
        self._check_scheduler()
        self._arrange_tidying()
        self._sender.offer(examination.files)
        future: Future[Report] = self._launch(work_on_check, pickle.dumps(examination), required_versions(), self._run)
        return future

    def await_report(self, future: "Future[Report]", examination: Examination, tick: Callable[[], None]) -> Report:
        """Wait for a check's report, and start the check again if its workers die."""
        try:
            while True:
                if not wait([future], 0.1).done:
                    self._attend(tick)
                elif (report := self._result(future)) is not None:
                    return report
                else:
                    future = self.examine(examination)
        finally:
            future.cancel()

    def _attend(self, tick: Callable[[], None]) -> None:
        self._sender.check()
        tick()
        self._count_threads()

    def close(self) -> None:
        if self._tidier and self._client.status == "running":
            self._sender.close()
            with suppress(OSError, TimeoutError):
                self._ask(self._tidier.finish, self._client).result(_TIDYING_SECONDS)

    def _ask(self, call: Callable[..., Any], *arguments: Any, **options: Any) -> "Future[Any]":
        """Call one of the client's methods without waiting, since a scheduler that is gone takes long to say so."""

        async def ask() -> Any:
            return await call(*arguments, **options)

        return asyncio.run_coroutine_threadsafe(ask(), self._client.loop.asyncio_loop)  # type: ignore[union-attr,unused-ignore]

    def _launch(self, function: Callable[..., Any], *arguments: Any) -> "Future[Any]":
        """Start a Dask task, and return the future of its result.

        Dask's own executor would never complete that if the result is lost with its worker, and the next try fails.
        """
        task = self._client.submit(function, *arguments, pure=False)
        future: Future[Any] = Future()
        future.add_done_callback(lambda _: task.release())  # That ends the gathering, which is noisy if cancelled.

        async def follow() -> None:
            with suppress(InvalidStateError):  # The future has been cancelled.
                try:
                    future.set_result(await self._client.gather(task))
                except (Exception, asyncio.CancelledError) as error:
                    future.set_exception(error)

        self._ask(follow)
        return future

    def _submit(self, task: _DaskTask[T]) -> "Future[list[WorkResult]]":
        self._check_scheduler()
        units = [unit for _, unit in task.batch]
        requests = [request_for(unit) for unit in units] if task.case else requests_for(units, spread=self._spread)
        if task.case or any(request.spread != "none" or request.files or not request.trusted for request in requests):
            self._arrange_tidying()
        for request in requests:
            self._sender.offer(request.files)
        content, versions = pickle.dumps(requests), required_versions()
        future: Future[list[WorkResult]]
        if task.case:
            future = self._launch(work_alone, content, versions, task.case, self._run)
        else:
            future = self._launch(work, content, versions, task.seconds, self._run)
        return future

    def _arrange_tidying(self) -> None:
        if self._tidier:
            return
        self._tidier = Tidier(self._run, self._client.id)
        try:
            self._client.register_plugin(self._tidier)
        except Exception as error:
            self._check_scheduler()
            problem = f"the scheduler could not take the run: {type(error).__name__}: {error}"
            raise RunError(f"{problem}. {_SAME_VERSION}") from error

    def _result(self, future: "Future[T]") -> T | None:
        """Return what a task returned, or None if its workers died."""
        try:
            result = future.result()
        except KilledWorker:
            self._kills += 1
            if self._kills > _MOST_KILLS * max(self._threads, 1):
                raise RunError("workers keep dying before they finish a task. Do they have enough memory?") from None
            return None
        except McsimError:
            raise
        except (CancelledError, asyncio.CancelledError):
            raise RunError("the scheduler is gone, or it cancelled the run's tasks") from None
        except Exception as error:
            self._check_scheduler()
            raise RunError(
                f"a worker could not run a task: {type(error).__name__}: {error}. {_SAME_VERSION}"
            ) from error
        self._kills = 0
        return result

    def _judge_length(self, share: float) -> None:
        """Follow the run's pace from its first result on, which leaves out loading the kernels."""
        now = time.monotonic()
        if share and self._mark is None:
            self._mark = now, share
        elif self._mark and now > self._mark[0] + 0.3 and share > self._mark[1]:
            self._spread_for((1 - share) * (now - self._mark[0]) / (share - self._mark[1]))

    def _spread_for(self, seconds: float) -> None:
        """Move the built-ins from threads, which are there at once, to processes if so many seconds repay that.

        Kernels release the GIL, but the Python between them costs two threads up to half of their time, and more
        threads more.
        """
        threads = max(self._workers.values(), default=0)
        if self._spread == "none" and threads > 1 and seconds * threads > _LONG_RUN:
            self._spread = "all but one"

    def _check_scheduler(self) -> None:
        if self._client.status != "running":
            raise RunError("the scheduler is gone")

    def _count_threads(self) -> None:
        """Follow workers as they come and go, and give up after long without any."""
        now = self._clock.now()
        self._check_scheduler()
        if self._census and self._census.done() and not self._census.exception():
            self._workers = self._census.result()
        if now < self._counted + 0.5:
            return
        self._counted = now
        if self._census is None or self._census.done():
            self._census = self._ask(self._client.nthreads)
        if self._connection.tend() or self._threads:
            self._staffed = now
        if self._threads:
            self._told = now - 55
        elif now > self._staffed + self._patience:
            advice = self._connection.obstacle() or "Start some, or raise --wait"
            raise RunError(f"the scheduler has had no worker for {self._patience:g} s. {advice}")
        elif now > self._told + 60:
            self._told = now
            self._reporter.notice("Waiting for workers")
