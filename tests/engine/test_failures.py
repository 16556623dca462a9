"""A failure is a result: it is that method's and that trial's alone."""

import shlex

import numpy as np
import pytest

import mcsim
from mcsim.scenario import read_scenario
from mcsim.tasks.simulation import prepared

from support.commands import invoke
from support.plugins import assert_same_bits, write_scenario


def first_observations(scenario, trials):
    (cell,) = read_scenario(scenario).studies[0].cells
    return prepared(cell.setup).draw(0).y[:trials, 0]


@pytest.mark.parametrize(
    ("method", "error"),
    [
        ({"type": "fragile", "how": "raise"}, "ValueError: y is"),
        ({"type": "fragile", "how": "failed"}, "Failed: no convergence"),
        ({"type": "fragile", "how": "nan"}, "not finite"),
        ({"type": "fragile", "how": "kill"}, "killed by SIGKILL"),
        ({"type": "fragile", "how": "exit"}, "exited with status 3"),
        ({"type": "fragile_batch"}, "ValueError: too large"),
    ],
    ids=lambda value: value.get("how", "batched") if isinstance(value, dict) else "",
)
def test_only_that_method_in_that_trial_fails(run, tmp_path, method, error):
    y = first_observations(write_scenario(tmp_path, methods=["erm"]), 30)
    limit = float(np.sort(y)[-3])
    scenario = write_scenario(tmp_path, 30, methods={"own": "shrink", "bad": method | {"above": limit}, "erm": "erm"})
    study = run(scenario)["s"]
    assert study.status.values.tolist() == [[1] * 30, np.where(y > limit, 2, 1).tolist(), [1] * 30]
    assert (study.loss.notnull() == (study.status == 1)).all()
    report = invoke("status", tmp_path / "store.zarr").stdout
    assert "s: complete" in report and "bad failed in 2 trial(s)" in report and report.count("Replay:") == 1
    assert error in report and f"--trial {np.argmax(y > limit)}" in report
    assert set(mcsim.summarize(study).query("estimator == 'bad'").failed) == {2}


def test_status_shows_the_users_line_and_a_command_that_replays_it(run, tmp_path):
    folder = tmp_path / "with space"
    folder.mkdir()
    grid = {"noise": {"it's $loud": {"type": "gaussian", "sd": 3}}}
    run(write_scenario(folder, grid=grid, methods=[{"type": "fragile", "how": "raise"}]))
    report = invoke("status", tmp_path / "store.zarr").stdout
    assert "methods.py" in report and 'raise ValueError(f"y is {y[0]}")' in report
    words = shlex.split(report.partition("Replay: ")[2])
    assert words[:4] == ["python", "-m", "mcsim", "replay"]
    assert report.partition("cell(s): ")[2].splitlines()[0] in invoke(*words[3:]).output


def test_failed_trials_are_tried_again_only_on_request(run, tmp_path):
    mended = tmp_path / "mended"
    scenario = write_scenario(tmp_path, 50, methods=[{"type": "fragile", "how": "raise", "unless": str(mended)}])
    assert (run(scenario)["s"].status == 2).any()
    mended.touch()
    assert (run(scenario)["s"].status == 2).any()
    assert (run(scenario, retry_failed=True)["s"].status == 1).all()
    run(scenario, "whole.zarr")
    assert_same_bits(tmp_path / "store.zarr", tmp_path / "whole.zarr")


@pytest.mark.parametrize(
    "method", [{"type": "fragile", "how": "raise"}, {"type": "fragile_batch"}], ids=["single", "batched"]
)
def test_a_method_that_always_raises_is_stopped_in_that_cell(tmp_path, method):
    methods = {"bad": method | {"above": "limit"}, "erm": "erm"}
    scenario = write_scenario(tmp_path, 1500, grid={"limit": [-100, 100]}, methods=methods)
    for _ in range(2):
        result = invoke("run", scenario, "--out", tmp_path / "store.zarr")
        assert result.exit_code == 1
        assert "bad at limit=-100: ValueError" in result.stderr and "erm" in result.stdout
        with pytest.warns(UserWarning, match="incomplete"):
            status = mcsim.load(tmp_path / "store.zarr")["s"].status.values
        assert status[0, 0].tolist() == [2] * 20 + [0] * 1480
        assert (status[0, 1] == 1).all() and (status[1] == 1).all()
    assert "Running" not in result.stderr


def test_an_expected_failure_never_stops_a_cell(run, tmp_path):
    scenario = write_scenario(tmp_path, 60, methods=[{"type": "fragile", "how": "failed", "above": -100}])
    assert (run(scenario)["s"].status == 2).all()


def test_a_trial_without_an_admissible_model_fails_with_that_reason(run, tmp_path):
    family = {"type": "regressogram", "bins": 4}
    study = {"task": "regression", "n": 12, "signal": "x", "family": family, "methods": ["mallows"]}
    stored = run({"trials": 200, "studies": {"s": study}})["s"]
    assert 0 < (stored.status == 2).sum() < 200
    assert ((stored.status == 2) == stored.oracle_loss.isnull()).all()
    report = invoke("status", tmp_path / "store.zarr").stdout
    assert "s: complete" in report and "no model is admissible" in report
