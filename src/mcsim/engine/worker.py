"""What runs on a Dask worker: pieces, in the worker's thread or in that thread's sandbox."""

import pickle
import socket
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

from mcsim.engine import sandbox
from mcsim.engine.environment import numerical_versions, one_blas_thread
from mcsim.errors import RunError
from mcsim.memory import keep_freed_memory
from mcsim.registry import portable
from mcsim.tasks.outcomes import Outcome
from mcsim.tasks.simulation import Piece, simulate


@dataclass(frozen=True)
class Parcel:
    """A piece as bytes, so that neither the scheduler nor the worker imports users' code.

    Users' code always runs in a process of its own. `builtin` code that is to `spread` does so in all threads of a
    worker but one, which then has the GIL to itself.
    """

    content: bytes
    builtin: bool
    spread: bool

    @classmethod
    def of(cls, piece: Piece, *, spread: bool = False) -> "Parcel":
        builtin = piece.builtin
        return cls(pickle.dumps(piece) if builtin else portable.dumps(piece), builtin, spread)

    def run(self, run: str, seconds: float) -> Outcome:
        """Simulate what can be begun in that many seconds."""
        if not self.builtin or (self.spread and threading.get_ident() != _thread_that_stays()):
            return sandbox.simulate(run, self.content, seconds)
        return simulate(pickle.loads(self.content), time.perf_counter() + seconds)


@cache
def _thread_that_stays() -> int:
    return threading.get_ident()


def work(content: bytes, versions: Mapping[str, str], seconds: float, run: str) -> list[Outcome]:
    """The outcomes of the first of some pickled parcels: at least one, and all that are begun within `seconds`.

    They are pickled so that the versions are compared before anything of another version is loaded.
    """
    if others := {name: version for name, version in numerical_versions().items() if versions.get(name) != version}:
        listed = ", ".join(f"{name} {version} (the run has {versions.get(name)})" for name, version in others.items())
        raise RunError(f"a worker on {socket.gethostname()} has {listed}. Install the same versions everywhere")
    one_blas_thread()
    keep_freed_memory()
    outcomes, deadline = [], time.perf_counter() + seconds
    for parcel in pickle.loads(content):
        outcomes.append(parcel.run(run, deadline - time.perf_counter()))
        if time.perf_counter() > deadline:
            break
    return outcomes
