"""Users' code runs in a process of its own beside each worker thread, one trial at a time.

So it has a GIL and a global random state to itself, a crash takes no worker down, and a `timeout` can end it.
When a process dies, the piece is run again with each step announced beforehand. If it dies again, that step is
what failed; if not, something else killed it and no trial is blamed.
The built-ins of a long run go there too, for the GIL alone.
"""

import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
from collections import defaultdict
from contextlib import suppress
from typing import IO, Any, cast

import psutil

from mcsim.causes import Cause
from mcsim.engine.sandboxed import Announcement, Request, receive
from mcsim.errors import RunError
from mcsim.tasks.outcomes import Outcome
from mcsim.tasks.simulation import Step


class _Process:
    def __init__(self) -> None:
        threads = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
        # A fixed hash seed, since the order of a set can reach a result.
        environment = os.environ | threads | {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONHASHSEED": "0"}
        # Its temporary files go where they can be removed after it has been killed.
        self._temporary = tempfile.TemporaryDirectory(prefix="mcsim-", ignore_cleanup_errors=True)
        environment["TMPDIR"] = self._temporary.name
        environment.pop("MALLOC_TRIM_THRESHOLD_", None)  # Dask's nanny sets it, against `keep_freed_memory`.
        program = "import gc; gc.disable(); from mcsim.engine.sandboxed import serve; gc.freeze(); gc.enable(); serve()"
        command = [sys.executable, "-P", "-c", program]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, start_new_session=True
        )
        if sys.platform == "linux":
            import fcntl

            # Results pass a wide pipe sooner. By default all the pipes of a user may hold 64 MB, and then none grows.
            with suppress(OSError):
                fcntl.fcntl(cast(IO[bytes], self.process.stdout), fcntl.F_SETPIPE_SZ, 1 << 18)
        self.messages: queue.SimpleQueue[Any] = queue.SimpleQueue()
        threading.Thread(target=receive, args=(self.process.stdout, self.messages), daemon=True).start()

    def ask(self, request: Request) -> tuple[Outcome | None, Announcement | None, bool]:
        """The outcome, or None if the process has ended; the last step announced; and whether that timed out."""
        pipe: IO[bytes] = self.process.stdin  # type: ignore[assignment]
        with suppress(OSError, ValueError):
            pipe.write(pickle.dumps(request))
            pipe.flush()
        last: Announcement | None = None
        while True:
            try:
                message = self.messages.get(timeout=last.timeout if last else None)
            except queue.Empty:
                return None, last, True
            if isinstance(message, RunError):
                raise message
            if not isinstance(message, Announcement):
                return message, last, False
            last = message

    def end(self) -> str:
        """End it, with all that it started, and say how it ended."""
        with suppress(psutil.Error):
            for process in (
                psutil.Process(self.process.pid).children(recursive=True) if self.process.poll() is None else ()
            ):
                process.kill()
        self.process.kill()
        status = self.process.wait()
        self._temporary.cleanup()
        with suppress(OSError):
            self.process.stdin.close()  # type: ignore[union-attr]
        return f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"


_lock = threading.Lock()
_processes: dict[str, dict[int, _Process]] = defaultdict(dict)
"""By run and by thread. A run has its own, so that no state of its plugins outlives it."""
_ended: set[str] = set()


def _process(run: str) -> _Process:
    with _lock:
        if run in _ended:
            raise RunError("the run has ended")
        known = _processes[run].get(thread := threading.get_ident())
        if known is None or known.process.poll() is not None:
            if known:
                known.end()
            _processes[run][thread] = _Process()
        return _processes[run][thread]


def end_run(run: str) -> None:
    """End this worker's processes for a run. Those of a run that died end by themselves when left idle."""
    with _lock:
        _ended.add(run)
        processes = _processes.pop(run, {})
    for process in processes.values():
        process.end()


def simulate(run: str, piece: bytes, seconds: float) -> Outcome:
    """Run a pickled piece for about that many seconds."""
    doomed: dict[Step, Cause] = {}
    stop, suspicious = None, False
    while True:
        process = _process(run)
        outcome, last, timed_out = process.ask(
            Request(piece, seconds, stop, doomed, announce=suspicious or bool(doomed))
        )
        if outcome:
            return outcome
        if not timed_out:
            with suppress(subprocess.TimeoutExpired):
                process.process.wait(1)
        ending = process.end()
        if not (timed_out or suspicious):
            suspicious = True
            continue
        if last is None:
            raise RunError(f"a worker's process {ending} before its first trial. Its messages are above")
        cause = (
            Cause("Timeout: the method ran past its timeout")
            if timed_out
            else Cause(f"Crash: its process {ending}", bug=True)
        )
        # The piece now ends with this step, so that its results are not held up by further failures.
        doomed[last.step], stop, suspicious = cause, last.step.first + last.step.trials, False
