"""Users' code runs in a process of its own beside each worker thread, one trial at a time.

So it has a GIL and a global random state to itself, a crash takes no worker down, and a `timeout` can end it. Its
parent is a keeper, which cleans up after it. When a process dies, the work unit is run again with each invocation
announced beforehand. If it dies again, that invocation is what failed; if not, something else killed it and no trial is
blamed. The built-ins of a long run go there too, for the GIL alone.
"""

import os
import pickle
import queue
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import IO, Any, cast

from mcsim.core import file_cache
from mcsim.core.errors import MachineError, McsimError, RunError
from mcsim.core.failures import FailureReason
from mcsim.core.keeper import Keeper
from mcsim.engine.workers.child import Announcement, Request, receive
from mcsim.engine.workers.timeouts import LONGEST_TICK, BoardOpened, Stopwatch
from mcsim.runtime.invocations import Invocation
from mcsim.runtime.results import WorkResult

Witness = Callable[[Invocation | None], None]
"""It is told of each invocation before that begins, and of None when no invocation is running."""

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
_PROGRAM = "import gc; gc.disable(); from mcsim.engine.workers.child import serve; gc.freeze(); gc.enable(); serve()"


def _environment(temporary: str) -> dict[str, str]:
    environment = os.environ | dict.fromkeys(_THREAD_VARIABLES, "1") | file_cache.environment()
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    environment["PYTHONHASHSEED"] = "0"  # The order of a set can reach a result.
    environment["TMPDIR"] = temporary
    # multiprocessing and joblib would warn of what they clean up when the process is ended.
    environment["PYTHONWARNINGS"] = environment.get("PYTHONWARNINGS", "") + ",ignore:resource_tracker"
    environment.pop("MALLOC_TRIM_THRESHOLD_", None)  # Dask's nanny sets it, against `keep_freed_memory`.
    return environment


def _start() -> Keeper:
    temporary = None
    try:
        temporary = tempfile.mkdtemp(prefix="mcsim-")
        return Keeper(temporary, [sys.executable, "-P", "-c", _PROGRAM], _environment(temporary))
    except OSError as error:
        if temporary:
            shutil.rmtree(temporary, ignore_errors=True)
        raise MachineError(f"a worker on {socket.gethostname()} cannot start a process: {error}") from None


class _Process:
    """This is a child process that answers requests. Its keeper ends all that it starts, and removes its files."""

    def __init__(self) -> None:
        self.keeper = _start()
        assert self.keeper.process
        self.process = self.keeper.process
        if sys.platform == "linux":
            import fcntl

            # Results pass a wide pipe sooner. By default all the pipes of a user may hold 64 MB, and then none grows.
            with suppress(OSError):
                fcntl.fcntl(cast(IO[bytes], self.process.stdout), fcntl.F_SETPIPE_SZ, 1 << 18)
        self.messages: queue.SimpleQueue[Any] = queue.SimpleQueue()
        threading.Thread(target=receive, args=(self.process.stdout, self.messages), daemon=True).start()

    def ask(
        self, request: Request, witness: Witness | None = None
    ) -> tuple[WorkResult | None, Invocation | None, bool]:
        """Send a request to the process, and wait for its answer.

        Return the result, the invocation that timed out or else the last that was announced, and whether one timed out.
        The result is None if the process has ended or timed out.
        """
        self._send(request)
        last: Invocation | None = None
        stopwatch: Stopwatch | None = None
        while True:
            try:
                message = self.messages.get(timeout=stopwatch.tick if stopwatch else LONGEST_TICK)
            except queue.Empty:
                if self.process.poll() is not None:  # A process that it forked may hold the pipe open.
                    return None, last, False
                if stopwatch and (overdue := stopwatch.overdue()):
                    return None, overdue, True
                continue
            if isinstance(message, McsimError):
                raise message
            # An invocation that has killed its parent process can get this far before it dies too.
            if message is None or not self.keeper.answers():
                return None, last, False
            if isinstance(message, BoardOpened):
                stopwatch = Stopwatch(message)
            elif isinstance(message, Announcement):
                last = message.invocation
                if witness:
                    witness(last)
            else:
                return message, last, False
            self._send("go ahead")

    def _send(self, message: object) -> None:
        pipe = cast(IO[bytes], self.process.stdin)
        with suppress(OSError, ValueError):
            pipe.write(pickle.dumps(message))
            pipe.flush()

    def end(self) -> str:
        """End it, with all that it started, and say how it ended."""
        ending = self.keeper.end()
        with suppress(OSError):
            cast(IO[bytes], self.process.stdin).close()
        return ending


_lock = threading.Lock()
_processes: dict[str, dict[int | str, _Process]] = defaultdict(dict)
"""By run, and by thread or name. A run has its own, so that no state of its plugins outlives it."""
_ended: set[str] = set()


def _process(run: str, name: str | None) -> _Process:
    with _lock:
        if run in _ended:
            raise RunError("the run has ended")
        known = _processes[run].get(owner := name or threading.get_ident())
        if known is None or known.process.poll() is not None:
            if known:
                known.end()
            _processes[run][owner] = _Process()
        return _processes[run][owner]


def end_process(run: str, name: str) -> None:
    """End the process of that name, if it was started."""
    with _lock:
        process = _processes.get(run, {}).pop(name, None)
    if process:
        process.end()


def end_run(run: str) -> None:
    """End this worker's processes for a run, and remove its files."""
    with _lock:
        _ended.add(run)
        processes = _processes.pop(run, {})
    for process in processes.values():
        process.keeper.let_go()
    for process in processes.values():
        process.end()
    file_cache.release(run)


def simulate_batch(run: str, request: Request) -> list[WorkResult] | None:
    """Answer the request for a batch in this thread's child process, or return None if that dies."""
    process = _process(run, None)
    results = process.ask(request)[0]
    if results is None:
        process.end()
    return cast("list[WorkResult] | None", results)


def simulate(run: str, request: Request, witness: Witness | None = None, name: str | None = None) -> Any:
    """Answer a request in this thread's child process, or in the one with that `name`.

    If an invocation crashes or times out, a new process takes over. The answer is the work unit's WorkResult, or what
    its probe returns.
    """
    suspicious = False
    while True:
        process = _process(run, name)
        announce = suspicious or bool(request.doomed) or witness is not None
        work_result, invocation, timed_out = process.ask(replace(request, announce=announce), witness)
        if work_result is not None:
            return work_result
        if not timed_out:
            with suppress(subprocess.TimeoutExpired):
                process.process.wait(1)
        ending = process.end()
        if witness:
            witness(None)
        if not (timed_out or suspicious):
            suspicious = True
            continue
        if invocation is None:
            raise MachineError(f"a worker's process {ending} outside any trial. Its messages are in the worker's log")
        if timed_out:
            request = request.dooming(invocation, FailureReason("Timeout: the method ran past its timeout"))
        else:
            request = request.dooming(invocation, FailureReason(f"Crash: its process {ending}", bug=True))
        suspicious = False
