"""The far side of the sandbox: the process that runs users' code."""

import ctypes
import os
import pickle
import queue
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import IO, Any

from mcsim.causes import Cause
from mcsim.engine.environment import one_blas_thread
from mcsim.errors import RunError
from mcsim.memory import keep_freed_memory
from mcsim.tasks.simulation import Piece, Step, Watcher, simulate

_IDLE_SECONDS = 120
_PR_SET_PDEATHSIG = 1


@dataclass(frozen=True)
class Request:
    """Run a pickled piece up to `stop` at most. The `doomed` steps have ended a process before, and fail unrun."""

    piece: bytes
    seconds: float
    stop: int | None
    doomed: dict[Step, Cause]
    announce: bool


@dataclass(frozen=True)
class Announcement:
    """A step is about to begin, and may take `timeout` seconds."""

    step: Step
    timeout: float | None


class _Announcer(Watcher):
    def __init__(self, piece: Piece, request: Request, send: Callable[[object], None]) -> None:
        self.request, self.send = request, send
        self.timeouts = {
            position: timeout
            for position, method in enumerate(piece.methods)
            if "timeout" not in method.component.parameters and (timeout := method.arguments.get("timeout"))
        }

    def begin(self, step: Step) -> Cause | None:
        if self.request.announce or self.timeouts:
            timeout = self.timeouts.get(step.position)
            self.send(Announcement(step, timeout and timeout * step.trials))
        return self.request.doomed.get(step)


def receive(pipe: IO[bytes], messages: "queue.SimpleQueue[Any]") -> None:
    """Pass on what comes through the pipe, and None when it closes."""
    with pipe, suppress(EOFError, OSError, pickle.UnpicklingError):
        while True:
            messages.put(pickle.load(pipe))
    messages.put(None)


def serve() -> None:
    """Answer requests on standard input. Users' code reads nothing there, and what it prints goes to standard error."""
    if sys.platform == "linux":  # Die with the worker, even in a call that holds the GIL.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    keep_freed_memory()
    requests: queue.SimpleQueue[Request | None] = queue.SimpleQueue()

    def send(message: object) -> None:
        pickle.dump(message, outgoing, protocol=5)  # From this protocol on, arrays are not copied first.
        outgoing.flush()

    def listen() -> None:
        receive(incoming, requests)
        os._exit(0)  # The worker is gone, perhaps in the middle of a long trial.

    threading.Thread(target=listen, daemon=True).start()
    with suppress(queue.Empty, BrokenPipeError):
        while request := requests.get(timeout=_IDLE_SECONDS):
            send(_answer(request, send))
    os._exit(0)


def _answer(request: Request, send: Callable[[object], None]) -> object:
    try:
        piece: Piece = pickle.loads(request.piece)
        piece = replace(piece, stop=max(min(piece.stop, request.stop or piece.stop), min(piece.start + 1, piece.stop)))
        one_blas_thread()
        return simulate(piece, time.perf_counter() + request.seconds, _Announcer(piece, request, send))
    except Exception:
        return RunError(f"a worker could not set up the study:\n{traceback.format_exc()}")
