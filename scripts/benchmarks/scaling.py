"""How time and memory grow with trials, cells and workers, and what users' own code costs."""

import itertools
import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from distributed import Client, LocalCluster
from measuring import REPEATS, command, fresh_run, least, row, scenario_file, table, timed
from studies import knn_study

import mcsim

TINY = {"task": "denoising", "n": 2, "signal": 0, "family": "knn", "methods": ["erm"], "metrics": ["loss"]}

PLUGIN = """
import time
import mcsim

@mcsim.generator
def one(rng):
    return rng.random()

@mcsim.method
def same(data):
    return data

@mcsim.method
def sleep(data):
    time.sleep(0.05)
    return data

@mcsim.method
def spin(data):
    return data + sum(range(300_000))
"""


def own_study(method: str, trials: int) -> Path:
    Path("own.py").write_text(PLUGIN)
    return scenario_file({"task": "custom", "generate": "one", "methods": [method]}, trials, plugins=["own.py"])


def trials() -> None:
    """Trials that cost next to nothing, so that the driver and the store are what is measured."""
    table("Cells", "Trials in all", "`run`, s", "MB", "Trials stored a second", "`summary` with quantiles, s", "MB")
    for count, total in itertools.product((100, 1), (10**6, 10**7, 10**8)):
        path = scenario_file(TINY | {"grid": {"a": {"from": 1, "to": count}}, "signal": "a"})
        run = partial(fresh_run, path, "--trials", total // count)
        summary = partial(command, "summary", "store.zarr", "--format", "csv")
        ran, memory = run(), run(memory=True).megabytes
        summarised = summary().seconds, summary(memory=True).megabytes
        row(count, f"{total:,}", ran.seconds, memory, total / ran.running, *summarised)


_PLAIN_FUNCTIONS = """
import mcsim

@mcsim.generator
def normal(rng, *, mean: float, sd: float):
    return rng.normal(mean, sd, 20)

@mcsim.method
def average(data):
    return data.mean()

@mcsim.method
def midrange(data):
    return (data.min() + data.max()) / 2

@mcsim.method
def shrunken(data, *, by: float):
    return by * data.mean()
"""


def cells() -> None:
    """Grids of cells with n about 20 and 20 trials, with built-ins and with a user's generator and two methods."""
    table("Study", "Cells", "`run`, s", "Files", "Again, s")
    Path("own.py").write_text(_PLAIN_FUNCTIONS)
    knn = knn_study([]) | {"n": 20, "signal": "sin(a * x)"}
    generate = {"type": "normal", "mean": "a", "sd": "sigma2"}
    own = {"task": "custom", "generate": generate, "truth": "a", "methods": ["average", "midrange"]}
    knn_by_n = {key: value for key, value in knn.items() if key != "n"}
    by_method = own | {"generate": generate | {"sd": 1}, "methods": ["average", {"type": "shrunken", "by": "sigma2"}]}
    regression = {key: knn[key] for key in ("n", "signal", "noise")} | {"task": "regression", "methods": ["mallows"]}

    def grid(levels: int, variances: int, **others: object) -> dict[str, object]:
        return {"a": {"from": 1, "to": levels}, "sigma2": {"from": 0.1, "to": 2, "count": variances}, **others}

    for name, study, count, factors in [
        ("kNN", knn, 1000, grid(100, 10)),
        ("kNN", knn, 10_000, grid(100, 100)),
        ("kNN, with n as a third factor", knn_by_n, 10_000, grid(25, 20, n={"from": 10, "to": 29})),
        ("Plain functions", own, 1000, grid(100, 10)),
        ("Plain functions", own, 10_000, grid(100, 100)),
        ("Plain functions, with a factor of one method", by_method, 10_000, grid(100, 100)),
        ("Regressograms", regression, 1000, grid(100, 10)),
    ]:
        keys = {"plugins": ["own.py"]} if study["task"] == "custom" else {}
        path = scenario_file(study | {"grid": factors}, 20, **keys)
        seconds = min(fresh_run(path).seconds for _ in range(REPEATS))
        files = sum(file.is_file() for file in Path("store.zarr").rglob("*"))
        row(name, f"{count:,}", seconds, files, command("run", path, "--out", "store.zarr").seconds)


def sizes() -> None:
    """kNN with ERM, EWA and SEWA on one core. The method needs time in proportion to n × max k."""
    table("n", "max k", "µs a trial", "ns for each of n × max k", "MB")
    for n, k in (100, 10), (100, 100), (1000, 100), (1000, 1000), (100_000, 100):
        study = knn_study([]) | {"grid": {"sigma2": [1]}, "n": n, "signal": "sine"}
        path, count = (
            scenario_file(study | {"family": {"type": "knn", "k": {"from": 1, "to": k}}}),
            10**10 // (n * (k + 20)),
        )
        few, many = (fresh_run(path, "--trials", trials, "--workers", 1) for trials in (16, count + 16))
        seconds = (many.running - few.running) / count
        row(
            f"{n:,}",
            f"{k:,}",
            seconds * 1e6,
            seconds * 1e9 / (n * k),
            fresh_run(path, "--trials", 200, memory=True).megabytes,
        )


def own_code() -> None:
    """One-trial functions of a user's."""
    table("What", "Measured")

    def marginal(method: str, count: int, workers: int) -> float:
        path = own_study(method, 1)
        few, many = least(
            *(lambda t=t: fresh_run(path, "--trials", t, "--workers", workers).running for t in (40, count + 40))
        )
        return (many - few) / count

    row("A trivial generator and method on one core, µs a trial", marginal("same", 100_000, 1) * 1e6)
    row("A CPU-bound method: speed of two workers over one", marginal("spin", 4000, 1) / marginal("spin", 4000, 2))


def workers() -> None:
    """48 worker processes of one thread on loopback, and a method that sleeps 50 ms."""
    count, ideal = 48, 48 / 0.05
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=0, protocol="tcp://", **loopback) as cluster, Client(cluster) as client:
        words = [sys.executable, "-m", "dask", "worker", cluster.scheduler_address, "--nthreads", "1", "--no-nanny"]
        words += ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--memory-limit", "0"]
        processes = [subprocess.Popen(words, stderr=subprocess.DEVNULL) for _ in range(count)]
        try:
            client.wait_for_workers(count)

            def run(trials: int) -> tuple[float, float]:
                shutil.rmtree("store.zarr", ignore_errors=True)
                path, cpu = own_study("sleep", trials), time.process_time()
                return timed(
                    lambda: mcsim.run(path, "store.zarr", client=client, quiet=True)
                ), time.process_time() - cpu

            _, few, many = run(1000), run(20_000), run(60_000)
        finally:
            for process in processes:
                process.kill()
                process.wait()
    seconds, cpu = many[0] - few[0], many[1] - few[1]
    table(
        "Share of ideal throughput, start-up aside", "With start-up, in a minute's run", "Load of driver and scheduler"
    )
    row(f"{40_000 / seconds / ideal:.1%}", f"{60_000 / many[0] / ideal:.1%}", f"{cpu / seconds:.1%} of a core")
