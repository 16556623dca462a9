"""This module gets a Dask client: the caller's, one to a running scheduler, or one to a cluster that it starts."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import dask.config
from dask.system import CPU_COUNT
from distributed import Client, SpecCluster

from mcsim.core.errors import InputError, RunError
from mcsim.engine.clusters.dask_internals import SchedulerWithoutHttp, WorkerWithoutHttp, in_process_protocol, silenced
from mcsim.engine.clusters.jobs import submitted

_LOCAL_SETTINGS: dict[str, Any] = {
    "distributed.worker.profile.enabled": False,
    # Nobody reads what these measure, and at Dask's own pace they take 3% of a core.
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "60s",
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    # These go by the wall clock, which runs on while the process is suspended. Nothing would replace the worker.
    "distributed.scheduler.worker-ttl": None,
    "distributed.scheduler.idle-timeout": None,
    "distributed.worker.lifetime.duration": None,
}


@dataclass(frozen=True)
class ClusterConfig:
    """A cluster config says where to compute.

    The default is the scheduler in Dask's configuration, or else this machine.
    """

    client: Client | None = None
    workers: int | None = None
    scheduler: str | None = None
    scheduler_file: str | None = None
    cluster: str | None = None
    jobs: int | None = None
    cluster_options: Mapping[str, Any] = field(default_factory=dict)
    wait: float = 600
    """Seconds without any worker, or any job in a queue, after which a run gives up."""

    def __post_init__(self) -> None:
        ways = [
            name
            for name in ("client", "workers", "scheduler", "scheduler_file", "cluster")
            if getattr(self, name) is not None
        ]
        if len(ways) > 1:
            raise InputError(f"give only one of {' and '.join(ways)}: each says where to compute")
        if self.cluster is None and (self.jobs is not None or self.cluster_options):
            raise InputError("jobs and cluster options need a cluster, as in --cluster slurm")
        if any(count is not None and count < 1 for count in (self.workers, self.jobs)):
            raise InputError("the number of workers or jobs must be at least 1")


@dataclass(frozen=True)
class Connection:
    """A connection is a client, and what is known of workers that have yet to come."""

    client: Client
    tend: Callable[[], bool] = lambda: False
    """It is called about every second, and tells whether more workers are known to be on their way."""
    obstacle: Callable[[], str | None] = lambda: None
    """It tells what keeps workers from coming, if that is known."""


@contextmanager
def connect(where: ClusterConfig, notice: Callable[[str], None]) -> Iterator[Connection]:
    """Connect to the cluster, and stop at the end whatever was started for that.

    The caller's own client is left open.
    """
    scheduler, file = where.scheduler, where.scheduler_file
    if where == ClusterConfig(wait=where.wait):
        scheduler, file = dask.config.get("scheduler-address", None), dask.config.get("scheduler-file", None)
    if where.client:
        yield Connection(where.client)
    elif where.cluster:
        with (
            submitted(where.cluster, where.jobs or 1, where.cluster_options, notice) as jobs,
            Client(jobs.cluster, set_as_default=False) as client,
        ):
            yield Connection(client, jobs.tend, jobs.obstacle)
    elif scheduler or file:
        # What Dask would log of a lost scheduler, in tracebacks, the run says in a sentence.
        with silenced(), _client_of(scheduler, file) as client:
            yield Connection(client)
    else:
        with _local(where.workers or CPU_COUNT) as client:
            yield Connection(client)


def _client_of(scheduler: str | None, file: str | None) -> Client:
    if file and not Path(file).is_file():
        raise RunError(f"there is no scheduler file {file}. Start `dask scheduler --scheduler-file {file}` first")
    try:
        return Client(scheduler, scheduler_file=file, set_as_default=False)
    except OSError as error:
        raise RunError(f"cannot reach the scheduler of {scheduler or file}: {error}. Is it running there?") from None
    except ValueError as error:
        raise InputError(f"cannot use the scheduler of {scheduler or file}: {error}") from None


@contextmanager
def _local(threads: int) -> Iterator[Client]:
    """Start a cluster inside this process. It opens no socket, so nobody else can send it work.

    Threads are enough: kernels release the GIL, and users' code has processes of its own.
    """
    protocol = in_process_protocol()
    scheduler = {"cls": SchedulerWithoutHttp, "options": {"protocol": protocol, "dashboard": False}}
    worker = {"cls": WorkerWithoutHttp, "options": {"protocol": protocol, "nthreads": threads, "memory_limit": 0}}
    with (
        dask.config.set(_LOCAL_SETTINGS),
        SpecCluster({0: worker}, scheduler, silence_logs=logging.CRITICAL) as cluster,
        Client(cluster, set_as_default=False, direct_to_workers=True) as client,
    ):
        yield client
