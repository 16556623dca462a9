"""Results do not depend on where they are computed, or on who else comes and goes there."""

import os

import dask.config
import numpy as np
import pytest
import xarray as xr
from distributed import Client, KilledWorker

import mcsim
from mcsim.engine import session
from mcsim.engine.dispatch import Dispatcher
from mcsim.engine.planning import MOST_VALUES, Backlog
from mcsim.engine.workers import parent
from mcsim.engine.workers.tasks import requests_for

from support import own_code
from support.commands import invoke
from support.paths import SCENARIOS
from support.plugins import Dawdling, assert_same_bits, contents, write_scenario
from support.processes import DaskCluster, free_port, running, stored_trials, until

TABLES = SCENARIOS / "tables.yaml"


def test_one_worker_two_workers_and_a_scheduler_give_equal_bits(tables, tmp_path):
    with DaskCluster(tmp_path) as cluster:
        cluster.add_worker()
        for name, options in {"one": ["--workers", 1], "far": ["--scheduler", cluster.address]}.items():
            assert invoke("run", TABLES, "--out", tmp_path / name, *options).exit_code == 0
            assert_same_bits(tmp_path / name, tables)


def test_a_shorter_run_with_its_grid_reordered_gives_the_first_trials(run, tables, tmp_path):
    text = TABLES.read_text()
    for old, new in [
        ("      n: [30, 50, 100]\n", ""),
        ("      signal: [sine, heavisine, wave]\n", "      n: [100, 30, 50]\n      signal: [wave, sine, heavisine]\n"),
        ("C: [1, 1.25]", "C: [1.25, 1]"),
        ("      ERM: erm\n", ""),
        ("    metrics: [error]", "      ERM: erm\n    metrics: [error]"),
    ]:
        assert old in text
        text = text.replace(old, new)
    (tmp_path / "reordered.yaml").write_text(text)
    run(tmp_path / "reordered.yaml", trials=701)
    whole = contents(tables)
    for name, short in contents(tmp_path / "store.zarr").items():
        first = whole[name].isel(trial=slice(701)).reindex_like(short)
        assert_same_bits(first, short, ignore=["requested", "records", "shared_records"])


@pytest.mark.parametrize(
    ("study", "at"),
    [("knn", {"signal": "wave", "sigma2": 1.5, "n": 50}), ("resampling", {"C": 1.25}), ("penalty_bias", {})],
)
@pytest.mark.parametrize("trial", [0, 17, 9999])
def test_replay_gives_the_stored_values(tables, study, at, trial):
    stored = xr.open_zarr(tables, group=study).sel(at)
    replayed = mcsim.replay(TABLES, study, at=at, trial=trial)
    metrics = [name for name, values in stored.data_vars.items() if "trial" in values.dims]
    assert len(metrics) > 1 and replayed.x.shape == replayed.y.shape == replayed.truth.shape
    for name in metrics:
        np.testing.assert_array_equal(replayed[name], stored[name].isel(trial=trial))


def test_two_runs_share_a_scheduler_while_workers_come_and_go(run, tmp_path):
    """Their plugins have one file name and differ, and the workers cannot see the files."""
    slow = []
    for name, factor in ("a", "by"), ("b", "3 * by"):
        (tmp_path / name).mkdir()
        slow.append(Dawdling(tmp_path / name))
        plugin = tmp_path / name / "methods.py"
        plugin.write_text(plugin.read_text().replace("by * y", f"{factor} * y"))
    stores = [tmp_path / "a.zarr", tmp_path / "b.zarr"]
    with DaskCluster(tmp_path) as cluster:
        leaving = cluster.add_worker()
        with (
            running("scenario.yaml", stores[0], "--scheduler", cluster.address, cwd=tmp_path / "a") as first,
            running("scenario.yaml", stores[1], "--scheduler-file", cluster.file, cwd=tmp_path / "b") as second,
        ):
            until(lambda: all(map(stored_trials, stores)))
            leaving.kill()
            leaving.wait()
            for scenario in slow:
                scenario.hurry()
            staying = cluster.add_worker()
            for driver in first, second:
                errors = driver.communicate()[1]
                assert driver.returncode == 0, errors
        until(lambda: not staying.children())
        assert cluster.scheduler.poll() is None
    for scenario, store in zip(slow, stores, strict=True):
        run(scenario.path, f"whole-{store.name}")
        assert_same_bits(store, tmp_path / f"whole-{store.name}")
    np.testing.assert_allclose(contents(stores[1])["s"].loss, 9 * contents(stores[0])["s"].loss)


def test_sigkill_of_the_scheduler(run, tmp_path):
    slow = Dawdling(tmp_path)
    scenario, store = slow.path, tmp_path / "store.zarr"
    with DaskCluster(tmp_path) as cluster, running(scenario, store, "--scheduler", cluster.address) as driver:
        cluster.add_worker()
        until(lambda: stored_trials(store))
        cluster.scheduler.kill()
        errors = driver.communicate()[1]
    assert driver.returncode == 1 and "scheduler is gone" in errors and "Traceback" not in errors
    assert 0 < stored_trials(store) < slow.TRIALS
    slow.hurry()
    run(scenario)
    run(scenario, "whole.zarr")
    assert_same_bits(store, tmp_path / "whole.zarr")


def test_a_late_worker_with_another_numpy_is_caught(tmp_path):
    metadata = tmp_path / "other" / "numpy-1.0.dist-info" / "METADATA"
    metadata.parent.mkdir(parents=True)
    metadata.write_text("Name: numpy\nVersion: 1.0\n")
    path = os.pathsep.join(filter(None, [str(tmp_path / "other"), os.environ.get("PYTHONPATH")]))
    scenario, store = Dawdling(tmp_path).path, tmp_path / "store.zarr"
    with DaskCluster(tmp_path) as cluster, running(scenario, store, "--scheduler", cluster.address) as driver:
        cluster.add_worker()
        until(lambda: stored_trials(store))
        cluster.add_worker(env=os.environ | {"PYTHONPATH": path})
        errors = driver.communicate()[1]
    assert driver.returncode == 1 and "has numpy 1.0" in errors


def test_a_scheduler_from_dasks_configuration_without_workers_is_given_up(tmp_path):
    scenario = write_scenario(tmp_path, methods=["erm"])
    with DaskCluster(tmp_path) as cluster, dask.config.set(scheduler_address=cluster.address):
        result = invoke("run", scenario, "--out", tmp_path / "store.zarr", "--wait", 1)
    assert result.exit_code == 1 and "no worker for 1 s" in result.stderr


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (["--scheduler", "tcp://127.0.0.1:{port}"], 1, "cannot reach the scheduler"),
        (["--scheduler-file", "absent.json"], 1, "no scheduler file"),
        (["--scheduler", "carrier-pigeon://127.0.0.1:{port}"], 2, "cannot use the scheduler"),
        (["--workers", "2", "--cluster", "slurm"], 2, "only one of"),
        (["--jobs", "2"], 2, "need a cluster"),
        (["--cluster", "slurn"], 2, "Did you mean 'slurm'?"),
        (["--cluster", "slurm", "--cluster-option", "cpus=2"], 2, "'cpus'"),
    ],
)
def test_a_cluster_that_cannot_be_had_gives_a_message(tmp_path, monkeypatch, options, status, message):
    monkeypatch.chdir(tmp_path)
    options = [option.format(port=free_port()) for option in options]
    with dask.config.set({"distributed.comm.timeouts.connect": "0.5s"}):
        result = invoke("run", write_scenario(tmp_path, methods=["erm"]), *options)
    assert result.exit_code == status and message in result.stderr


def test_the_callers_client_is_left_open(run, client, tmp_path):
    run(write_scenario(tmp_path, methods=["shrink"]))
    assert client.submit(abs, -1).result() == 1


def test_slow_trials_of_one_cell_spread_over_all_workers(run, tmp_path):
    log = tmp_path / "log"
    run(write_scenario(tmp_path, 12, methods=[{"type": "shrink", "pause": 0.3, "log": str(log)}]))
    assert len(set(log.read_text().split())) == 2


def test_no_task_returns_more_than_a_bounded_number_of_values(run, monkeypatch):
    sizes, settle = [], Backlog.settle

    def measured(backlog, batch, outcomes):
        results = [result for outcome in outcomes for result in [*outcome.results, outcome.shared]]
        # A work unit of trials that were handed back may skip others in between, and has NaN for those.
        sizes.append(sum(np.isfinite(values).sum() for result in results for values in result.values.values()))
        settle(backlog, batch, outcomes)

    monkeypatch.setattr(Backlog, "settle", measured)
    study = {"task": "denoising", "n": 20, "grid": {"a": [1, 2, 3, 4]}, "signal": "a", "family": "knn"}
    run({"trials": 100_000, "studies": {"s": study | {"methods": ["ewa"], "metrics": ["weight", "member_loss"]}}})
    assert sum(sizes) == 8_000_000 and max(sizes) < 1.1 * MOST_VALUES


@pytest.mark.parametrize(("long_run", "expected"), [(0, "all but one"), (1000, "none")])
def test_the_number_of_trials_alone_can_move_built_ins_to_processes(run, monkeypatch, long_run, expected):
    spreads = []

    def noting(units, spread):
        spreads.append(spread)
        return requests_for(units, spread="none")

    monkeypatch.setattr("mcsim.engine.dispatch.requests_for", noting)
    monkeypatch.setattr("mcsim.engine.dispatch._LONG_RUN", long_run)
    study = {"task": "denoising", "n": 20, "signal": 0, "family": "knn", "methods": ["erm"]}
    run({"trials": 20, "studies": {"s": study}})
    assert spreads[0] == expected


def test_built_ins_give_equal_bits_in_child_processes_though_one_is_killed(run, tables, tmp_path, monkeypatch):
    killed, ask = [], parent._Process.ask

    def ask_the_dead(process, request, *arguments):
        if not killed:
            killed.append(request.batch > 0)
            process.keeper.end()
        return ask(process, request, *arguments)

    monkeypatch.setattr(parent._Process, "ask", ask_the_dead)
    monkeypatch.setattr("mcsim.engine.dispatch.requests_for", lambda units, spread: requests_for(units, spread="all"))
    run(TABLES)
    assert killed == [True]
    assert_same_bits(tmp_path / "store.zarr", tables)


def _noting_its_call(data, *, log: str):
    with open(log, "a") as file:  # noqa: PTH123
        file.write(".")
    return data.mean()


def test_processes_start_before_many_cells_are_allocated_and_run_no_extra_trial(tmp_path, monkeypatch):
    events, start, allocate = [], Dispatcher.start_processes, session.allocate
    monkeypatch.setattr(session, "_MANY_GROUPS", 1)
    monkeypatch.setattr(session, "allocate", lambda *given: events.append("allocate") or allocate(*given))
    monkeypatch.setattr(Dispatcher, "start_processes", lambda *given: events.append("start") or start(*given))
    method = {"type": mcsim.method(verify=False)(_noting_its_call), "log": str(tmp_path / "calls")}
    generate = {"type": own_code.normal, "size": "size"}
    source = own_code.scenario(3, grid={"size": [2, 3]}, generate=generate, methods={"m": method})
    for _ in range(2):
        study = mcsim.run(source, tmp_path / "store.zarr", quiet=True)["s"]
    assert events == ["start", "allocate", "allocate"]
    assert study.estimate.count() == len((tmp_path / "calls").read_text()) == 6


def test_a_run_goes_on_if_fetching_a_finished_result_finds_its_workers_killed(tmp_path, monkeypatch):
    gather, lost = Client._gather, []

    async def lose_the_first(self, futures, *arguments, **options):
        result = await gather(self, futures, *arguments, **options)
        if not lost:
            lost.append(result)
            raise KilledWorker("work", None, 0)
        return result

    monkeypatch.setattr(Client, "_gather", lose_the_first)
    study = {"task": "denoising", "n": 8, "signal": "sine", "family": "knn", "methods": ["erm"]}
    results = mcsim.run({"trials": 20, "studies": {"s": study}}, tmp_path / "store.zarr", quiet=True)
    assert lost and int(results["s"]["loss"].count()) == 20
