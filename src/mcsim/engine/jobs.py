"""Workers as jobs of a batch system, through dask-jobqueue. It does not replace a job that ends, so this does."""

import itertools
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dask.config
from distributed import Status

from mcsim.errors import InputError, RunError, unknown

_GRACE = 10  # Seconds in which a job's nanny may bring its worker back.
_ASK_EVERY = 15  # Seconds between questions to a batch system, which many users share.
_FALSE_STARTS = 3  # For each job wanted: jobs in a row that end without having brought a worker.


@contextmanager
def submitted(kind: str, count: int, options: Mapping[str, Any]) -> Iterator["Jobs"]:
    """A cluster with that many jobs, which are cancelled at the end."""
    cluster_class = _cluster_class(kind)
    try:
        cluster = cluster_class(**_with_defaults(cluster_class.job_cls.config_name, options))
    except (ValueError, TypeError, ImportError) as error:
        raise InputError(f"cannot set up the {kind} cluster: {str(error).partition(' Very likely')[0]}") from None
    except (OSError, RuntimeError) as error:
        raise RunError(f"cannot start the {kind} cluster's scheduler: {error}") from None
    try:
        yield Jobs(cluster, count)
    finally:
        for job in cluster.workers.values():
            job.status = Status.closing  # Dask insists on it, also of a job that could not be submitted.
        cluster.close()


def _cluster_class(kind: str) -> Any:
    try:
        import dask_jobqueue
    except ImportError:
        raise InputError(
            "--cluster needs dask-jobqueue: install mcsim with its extra, as in `pip install '.[cluster]'`"
        ) from None
    classes = {name.removesuffix("Cluster").lower(): name for name in dir(dask_jobqueue) if name.endswith("Cluster")}
    classes.pop("jobqueue", None)
    if kind.lower() not in classes:
        raise InputError(unknown("cluster", kind, classes))
    return getattr(dask_jobqueue, classes[kind.lower()])


def _with_defaults(config_name: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """The options, then Dask's configuration, then defaults that leave nothing open to the cluster's network."""
    chosen = {key.replace("-", "_"): value for key, value in options.items()}
    section = f"jobqueue.{chosen.get('config_name', config_name)}"

    def setting(key: str, default: Any) -> Any:
        value = chosen.get(key, dask.config.get(f"{section}.{key}", None))
        return default if value is None else value

    # One process a job is enough: see `engine.sandbox`.
    for key, default in {"cores": 1, "memory": "2GB", "processes": 1, "shared_temp_directory": str(Path.cwd())}.items():
        chosen[key] = setting(key, default)
    # dask-jobqueue takes any value but None, even False, as asking for TLS.
    chosen["security"] = chosen.get("security", True) or None
    # Dashboards have no password, and show the tasks' arguments and logs.
    chosen["scheduler_options"] = {"dashboard_address": "127.0.0.1:0"} | setting("scheduler_options", {})
    chosen["worker_extra_args"] = ["--dashboard-address", "127.0.0.1:0", *setting("worker_extra_args", [])]
    return chosen


class Jobs:
    """Keeps `count` jobs queued or running."""

    def __init__(self, cluster: Any, count: int) -> None:
        self.cluster, self._count = cluster, count
        self._numbers = itertools.count()
        self._last_seen: dict[str, float] = {}
        self._asked, self._queued, self._false_starts = time.monotonic(), False, 0
        self._replace([])

    def tend(self) -> bool:
        """Replace the jobs that have ended. Tells whether any is known to be waiting in the queue."""
        now = time.monotonic()
        names = {worker["name"] for worker in list(self.cluster.scheduler_info["workers"].values())}
        working = names | {name.rpartition("-")[0] for name in names}  # A job's several workers are numbered.
        self._last_seen |= dict.fromkeys(working, now)
        if working:
            self._false_starts = 0
        absent = [job for job in self.cluster.worker_spec if job not in working]
        ended = [job for job in absent if self._last_seen.get(job, now) < now - _GRACE]
        if (unseen := [job for job in absent if job not in self._last_seen]) and now > self._asked + _ASK_EVERY:
            self._asked, ended = now, ended + self._never_started(unseen)
        if ended:
            self._replace(ended)
        return self._queued and bool(unseen)

    def _never_started(self, jobs: list[str]) -> list[str]:
        """Those that have left the queue. Only SLURM is asked: elsewhere a run gives up after `--wait`."""
        if self.cluster.job_cls.config_name != "slurm":
            return []
        numbers = {job: self.cluster.workers[job].job_id for job in jobs}
        try:
            command = ["squeue", "--noheader", "--all", "--format=%i", f"--name={self.cluster.job_name}"]
            listed = subprocess.run(command, capture_output=True, text=True, timeout=10, check=True).stdout.split()
        except (OSError, subprocess.SubprocessError):  # A busy controller says nothing of the jobs.
            return []
        gone = [job for job, number in numbers.items() if number not in listed]
        self._queued, self._false_starts = len(gone) < len(jobs), self._false_starts + len(gone)
        if self._false_starts >= _FALSE_STARTS * self._count:
            raise RunError(f"jobs keep ending before they bring a worker. See the log of job {numbers[gone[-1]]}")
        return gone

    def _replace(self, ended: list[str]) -> None:
        async def replace() -> None:
            await self.cluster.scale_down(ended)
            # Dask would give a new job the name of an ended one, and with it that one's history.
            while len(self.cluster.worker_spec) < self._count:
                self.cluster.worker_spec[f"mcsim-{next(self._numbers)}"] = self.cluster.new_spec
            await self.cluster

        try:
            self.cluster.sync(replace)
        except (OSError, RuntimeError, ValueError) as error:
            reason = str(error).rpartition("stderr:")[2].strip()
            raise RunError(f"cannot submit a job with {self.cluster.job_cls.submit_command}: {reason}") from None
