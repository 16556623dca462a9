"""This module is the program of a child process, which runs users' code for a worker thread."""

import math
import os
import pickle
import queue
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from typing import IO, Any, Literal

import psutil

from mcsim.core.errors import MachineError, NotCompilable, RunError
from mcsim.core.failures import FailureReason
from mcsim.core.keeper import die_with_parent, end_descendants
from mcsim.core.memory import keep_freed_memory
from mcsim.engine.workers.environment import one_blas_thread
from mcsim.engine.workers.timeouts import Board, BoardOpened, open_board
from mcsim.runtime.batches import simulate_batch
from mcsim.runtime.invocations import Invocation, Watcher
from mcsim.runtime.probes import Probe
from mcsim.runtime.results import WorkResult, cause_of
from mcsim.runtime.simulation import simulate
from mcsim.runtime.work_units import WorkUnit
from mcsim.usercode import inputs
from mcsim.usercode.copies import use_copies

_IDLE_SECONDS = 120

Spread = Literal["none", "all but one", "all"]
"""The spread tells which of a worker's threads hand trusted code to their child processes."""


@dataclass(frozen=True)
class Request:
    """A request asks a child process to run a pickled work unit, up to the trial `stop` at most.

    `files` are the hashes of the files that the work unit names. The `doomed` invocations have ended a process before,
    and fail without being run. With `announce`, each invocation waits for a go-ahead. A `probe` is run in place of the
    work unit's trials. A `batch` is a list of that many work units, of which all are run or `only` one.
    """

    unit: bytes
    files: frozenset[str]
    seconds: float = math.inf
    trusted: bool = False
    spread: Spread = "none"
    stop: int | None = None
    doomed: dict[Invocation, FailureReason] = field(default_factory=dict)
    announce: bool = False
    probe: Probe | None = None
    batch: int = 0
    only: int | None = None

    def dooming(self, invocation: Invocation, cause: FailureReason) -> "Request":
        """Return a copy of the request in which that invocation fails without being run.

        The work stops after its trials, so that further failures do not hold up the result.
        """
        return replace(self, doomed=self.doomed | {invocation: cause}, stop=invocation.first + invocation.trials)


@dataclass(frozen=True)
class Announcement:
    """An announcement tells the parent that an invocation is about to begin, and waits for a go-ahead.

    With no `invocation`, it says that the last one is over.
    """

    invocation: Invocation | None


class _Announcer(Watcher):
    """An announcer tells the parent of each invocation, so that it can time it, and knows what crashed."""

    def __init__(self, unit: WorkUnit, request: Request, send: Callable[[object], None]) -> None:
        self.request, self.send = request, send
        self.allows_short_cuts = not (request.announce or request.doomed)
        self.timeouts = unit.timeouts
        metrics = {metric.name: spec for metric in unit.metrics if (spec := unit.config.bound(metric).spec)}
        self.compiled = {name for name, spec in (unit.callers | metrics).items() if spec.component.compiled}
        self.board: Board | None = None

    @property
    def is_needed(self) -> bool:
        return bool(self.request.announce or self.timeouts or self.request.doomed)

    @contextmanager
    def announcing(self) -> Iterator[None]:
        """Keep a board if there are timeouts. At the end, say that what goes wrong next is no invocation's fault."""
        with open_board(min(self.timeouts.values()), self.send) if self.timeouts else nullcontext() as self.board:
            yield
        if self.request.announce:
            self.send(Announcement(None))

    def begin(self, invocation: Invocation) -> FailureReason | None:
        if self.request.announce:
            self.send(Announcement(invocation))
        if self.board:
            caller = invocation.position, invocation.step
            # Any one trial of a compiled loop may be the slow one. If the loop times out, they are run one by one.
            trials = 1 if (invocation.metric or caller) in self.compiled else invocation.trials
            self.board.post(invocation, self.timeouts.get(caller, 0) * trials)
        return self.request.doomed.get(invocation)

    def end(self) -> None:
        if self.board:
            self.board.clear()


def receive(pipe: IO[bytes], messages: "queue.SimpleQueue[Any]") -> None:
    """Pass on what comes through the pipe, and None when it closes."""
    with pipe, suppress(EOFError, OSError, pickle.UnpicklingError):
        while True:
            messages.put(pickle.load(pipe))
    messages.put(None)


def serve() -> None:
    """Answer requests on standard input. Users' code reads nothing there, and what it prints goes to standard error."""
    die_with_parent()
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    keep_freed_memory()
    inputs.watch()
    requests: queue.SimpleQueue[Request | None] = queue.SimpleQueue()

    def send(message: object) -> None:
        pickle.dump(message, outgoing, protocol=5)  # From this protocol on, arrays are not copied first.
        outgoing.flush()
        if isinstance(message, Announcement | BoardOpened):
            requests.get()

    def listen() -> None:
        receive(incoming, requests)
        _leave()  # The worker is gone, perhaps in the middle of a long trial.

    threading.Thread(target=listen, daemon=True).start()
    with suppress(queue.Empty, BrokenPipeError):
        while request := requests.get(timeout=_IDLE_SECONDS):
            send(_answer(request, send))
    _leave()


def _leave() -> None:
    if sys.platform == "win32":  # Elsewhere the keeper does this.
        end_descendants(psutil.Process())
    os._exit(0)


def _load(units: list[WorkUnit]) -> None:
    """Load the plugins of these work units, which is no part of a trial's time."""
    for unit in units:
        if unit.plugins:
            unit.plugins.load()
            if unit.plugins.r_texts:
                unit.plugins.r_files.start()
    one_blas_thread()


def _with_inputs(unit: WorkUnit, result: WorkResult) -> WorkResult:
    return replace(result, inputs=inputs.seen) if unit.plugins else result


def _answer(request: Request, send: Callable[[object], None]) -> object:
    try:
        use_copies(request.files, only=True)
        units: list[WorkUnit] = pickle.loads(request.unit) if request.batch else [pickle.loads(request.unit)]
        _load(units)
        if request.batch and request.only is None:
            return list(map(_with_inputs, units, simulate_batch(units, request.seconds)))
        unit = units[request.only or 0]
        if request.probe:
            unit = request.probe.narrow(unit)
        unit = replace(unit, stop=max(min(unit.stop, request.stop or unit.stop), min(unit.start + 1, unit.stop)))
        announcer = _Announcer(unit, request, send)
        with announcer.announcing():
            if request.probe:
                return request.probe.run(unit, request.seconds, announcer)
            watcher = announcer if announcer.is_needed else None
            return _with_inputs(unit, simulate(unit, time.perf_counter() + request.seconds, watcher))
    except (MachineError, NotCompilable) as error:
        return error
    except Exception as error:
        return RunError(f"a worker could not set up the study:\n{cause_of(error).traceback}".rstrip())
