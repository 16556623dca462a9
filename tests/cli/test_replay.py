"""`mcsim.replay` and `mcsim replay`."""

import numpy as np
import pytest

import mcsim

from support.commands import command, invoke
from support.own_code import scenario, write
from support.paths import SCENARIOS

FILES = {
    "s.yaml": """
        plugins: [mine.py]
        studies:
          s:
            task: custom
            trials: 9
            grid: {size: [2, 3], law: {a=b: 0.5, c: 1}}
            generate: {type: sample, size: size, centre: law}
            methods: [fragile, total]
    """,
    "mine.py": """
        @mcsim.generator
        def sample(*, size: int, centre: float):
            return {"x": np.full(size, centre), "note": "bell\\a"}

        @mcsim.method
        def fragile(data):
            secret = 6 * 7
            raise ValueError("broken")

        @mcsim.method
        def total(data):
            return {"estimate": data["x"].sum(), "log": np.log(0)}
    """,
}


def test_a_replayed_trial_equals_the_stored_one(run):
    def noisy(y, rng):
        return y + rng.random() + np.random.random()  # noqa: NPY002

    study = {"task": "denoising", "grid": {"n": [8, 12]}, "signal": "sine", "family": "knn", "methods": ["erm", noisy]}
    source = scenario(
        30, **study, metrics={"loss": "loss", "oracle_loss": "oracle_loss", "top": lambda result: max(result)}
    )
    stored, trial = run(source)["s"].to_dataset().sel(n=12, trial=17), mcsim.replay(source, at={"n": 12}, trial=17)
    for name in "loss", "oracle_loss", "top", "status":
        np.testing.assert_array_equal(trial[name], stored[name])
    np.testing.assert_allclose(((trial.fitted - trial.truth) ** 2).mean("point"), stored.loss)
    assert trial.weight.sum("model").values.tolist() == [1, 0]


def test_any_data_and_their_truth_are_returned():
    trial = mcsim.replay(SCENARIOS / "lasso.yaml", at={"active": 3}, methods="Ridge")
    assert trial.data[0].shape == (60, 100) and np.count_nonzero(trial.truth) == 3
    assert trial.support_recovery.to_series().to_dict() == {"Ridge": 0.03}


def test_a_trial_whose_data_fail_is_told():
    trial = mcsim.replay(scenario(generate=lambda: 1 / 0))
    assert trial.status == 2 and trial.failures["mean"].startswith("ZeroDivisionError")


def test_the_command_prints_data_metrics_failures_and_warnings(tmp_path):
    result = invoke("replay", write(tmp_path, FILES), "--at", "size=3.0", "--at", "law=a=b", "--trial", 4)
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert result.exit_code == 0 and lines[0] == "Study s, size = 3, law = a=b, trial 4"
    assert {
        "data['x'] = [0.5 0.5 0.5], shape (3,)",
        "data['note'] = bell\\x07",
        "fragile failed - -",
        "total done 1.5 -inf",
        "fragile failed: ValueError: broken (mine.py:9)",
        'raise ValueError("broken")',
        "total warned: RuntimeWarning: divide by zero encountered in log",
    } <= set(lines)


def test_the_command_draws_the_trial(tmp_path):
    arguments = (
        "replay",
        SCENARIOS / "own_method.yaml",
        "--study",
        "against_sewa",
        "--at",
        "n=64",
        "--at",
        "noise=white",
    )
    assert invoke(*arguments, "--plot", tmp_path / "trial.svg").exit_code == 0
    assert "<svg" in (tmp_path / "trial.svg").read_text()


def test_the_debugger_opens_at_the_failure(tmp_path):
    result = command(
        "replay", write(tmp_path, FILES), "--at", "size=2", "--at", "law=c", "--pdb", input="p secret\nq\n"
    )
    assert result.returncode == 0 and "mine.py(9)fragile()" in result.stdout and "(Pdb) 42" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "give a level of size, one of: 2, 3; law, one of"),
        ("--at size", "as in --at n=50"),
        ("--at size=2 --at size=3", "each factor once"),
        ("--at sise=2", "Did you mean 'size'"),
        ("--at size=4 --at law=c", "unknown level of size"),
        ("--at size=2 --at law=c --method totl", "Did you mean 'total'"),
        ("--study t", "unknown study"),
        ("--trial -1", "--trial"),
    ],
)
def test_bad_arguments_are_refused(tmp_path, arguments, message):
    result = invoke("replay", write(tmp_path, FILES), *arguments.split())
    assert result.exit_code == 2 and message in result.stderr
