"""A real SLURM, with its controller and one node on loopback."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from support.plugins import assert_same_bits, write_scenario
from support.processes import free_port, running, started, stored_trials, until

SEARCH = os.environ.get("PATH", "") + ":/usr/sbin"
PROGRAMS = {name: shutil.which(name, path=SEARCH) for name in ("munged", "slurmctld", "slurmd", "sbatch")}
pytestmark = pytest.mark.skipif(
    not (all(PROGRAMS.values()) and os.geteuid() == 0) and not os.environ.get("MCSIM_REQUIRE_SLURM"),
    reason="needs SLURM's daemons, and root to start them",
)

CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={folder}/munge.sock
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/node.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=p Nodes=ALL Default=YES State=UP
"""
ON_LOOPBACK = [
    *("--cluster", "slurm"),
    *("--cluster-option", "scheduler_options={host: 127.0.0.1}"),
    *("--cluster-option", "worker_extra_args=[--host, 127.0.0.1]"),
]


def ask(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.split()


def jobs():
    return ask("squeue", "--noheader", "--format=%i")


@pytest.fixture
def slurm(monkeypatch):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))  # A socket's path must be short.
        (folder / "state").mkdir()
        (folder / "spool").mkdir()
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o600)
        host, ports = socket.gethostname().partition(".")[0], (free_port(), free_port())
        (folder / "slurm.conf").write_text(CONFIGURATION.format(host=host, ports=ports, folder=folder))
        monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        files = {"key-file": "key", "socket": "sock", "pid-file": "pid", "seed-file": "seed"}
        munge = [f"--{option}={folder}/munge.{suffix}" for option, suffix in files.items()]
        stack.enter_context(started([PROGRAMS["munged"], "-F", "-f", *munge], stderr=subprocess.DEVNULL))
        until((folder / "munge.sock").exists)
        for daemon in "slurmctld", "slurmd":
            stack.enter_context(started([PROGRAMS[daemon], "-D"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))
        until(lambda: ask("sinfo", "--noheader", "--format=%T") == ["idle"])
        yield
        for job in jobs():
            ask("scancel", job)
        until(lambda: not jobs())


def test_a_cancelled_job_is_replaced_and_no_job_outlives_the_run(slurm, run, tmp_path):
    scenario, store = (
        write_scenario(tmp_path, 100, methods=[{"type": "shrink", "pause": 0.04}]),
        tmp_path / "store.zarr",
    )
    with running(scenario, store, *ON_LOOPBACK, "--jobs", 1, cwd=tmp_path) as driver:
        until(lambda: stored_trials(store))
        (first,) = jobs()
        assert "tls://127.0.0.1" in " ".join(ask("scontrol", "write", "batch_script", first, "-"))
        assert {link.laddr.ip for link in driver.net_connections()} == {"127.0.0.1"}
        ask("scancel", first)
        until(lambda: set(jobs()) - {first})
        errors = driver.communicate()[1]
    assert driver.returncode == 0 and "Traceback" not in errors, errors
    assert until(lambda: not jobs(), 30)
    assert not list(tmp_path.glob(".dask-jobqueue*"))
    run(scenario, "whole.zarr")
    assert_same_bits(store, tmp_path / "whole.zarr")


def test_sigterm_cancels_jobs_that_are_still_queued(slurm, tmp_path):
    scenario = write_scenario(tmp_path, methods=["erm"])
    held = "--cluster-option", "job_extra_directives=[--hold]"
    with running(scenario, tmp_path / "store.zarr", *ON_LOOPBACK, *held, "--jobs", 3, cwd=tmp_path) as driver:
        until(lambda: len(jobs()) == 3)
        driver.send_signal(signal.SIGTERM)
        driver.communicate()
    assert driver.returncode == 130 and jobs() == []


def test_a_job_that_slurm_refuses_gives_its_reason(slurm, tmp_path):
    scenario = write_scenario(tmp_path, methods=["erm"])
    with running(
        scenario, tmp_path / "store.zarr", *ON_LOOPBACK, "--cluster-option", "queue=absent", cwd=tmp_path
    ) as driver:
        errors = driver.communicate()[1]
    assert driver.returncode == 1 and "invalid partition" in errors.lower() and "Traceback" not in errors, errors
