"""However a scenario is typed or saved, it means what the clean one does."""

import codecs

import numpy as np
import pytest

from mcsim.scenario import read_scenario

from support.scenarios import meaning, written

CLEAN = """\
seed: 3
trials: 10000
studies:
  Étude 1:
    task: denoising
    grid:
      n: [10, 20]
      s: [0.001, 1]
    signal: x ** 2
    normalize: true
    noise: {type: gaussian, sd: s}
    family: [{type: knn, k: [2]}]
    methods:
      à peu près: {type: ewa, beta: 4}
      B: {type: sewa, beta: 4}
    metrics: [loss]
"""
RESPELLINGS = [
    ("10000", "1e4"),
    ("10000", "1E+4"),
    ("10000", "10_000"),
    ("10000", "10000.0"),
    ("10000", '"10000"'),
    ("10000", "10^4"),
    ("0.001", "1e-3"),
    ("0.001, 1]", "0.001, 1.0,]"),
    ("[10, 20]", "[10,20]"),
    ("[10, 20]", "[1e1, 2e1]"),
    ("[10, 20]", "{from: 10, to: 25, step: 10}"),
    ("[10, 20]", "\n        - 10\n        - 20"),
    ("denoising", "Denoising"),
    ("gaussian", "GAUSSIAN"),
    ("knn", "kNN"),
    ("[loss]", "Loss"),
    ("x ** 2", "x^2"),
    ("x ** 2", "x^(1 + 1)  # a comment"),
    ("x ** 2", ">\n      x **\n      2"),
    ("true", "TRUE"),
    ("true", "yes"),
    ("sd: s", "sd: $s"),
    ("[{type: knn, k: [2]}]", "{k: 2, type: knn}"),
    ("[2]", "{from: 2, to: 2}"),
    ("    normalize", "    design: regular\n    normalize"),
    ("    normalize", "    n: $n\n    exclude:\n    normalize"),
    ("{type: ewa, beta: 4}\n      B: {type: sewa, beta: 4}", "&a {type: ewa, beta: 4}\n      B: {type: sewa, <<: *a}"),
    ("{type: ewa, beta: 4}\n      B: {type: sewa, beta: 4}", "&a {type: ewa, beta: 4}\n      B: {<<: *a, type: sewa}"),
    ("studies:\n  Étude 1:\n    task: denoising\n", "task: denoising\nstudies:\n  Étude 1:\n"),
    ("trials: 10000", "_many: &many 10000\ntrials: *many"),
    ("seed: 3", "%YAML 1.2\n---\nseed: 3"),
]


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return meaning(read_scenario(written(tmp_path_factory.mktemp("clean"), CLEAN)))


@pytest.mark.parametrize(("old", "new"), RESPELLINGS)
def test_typed_otherwise(old, new, clean, tmp_path):
    assert old in CLEAN
    assert meaning(read_scenario(written(tmp_path, CLEAN.replace(old, new)))) == clean


@pytest.mark.parametrize(
    "content",
    [codecs.BOM_UTF8 + CLEAN.encode(), CLEAN.replace("\n", "\r\n").encode(), CLEAN.encode("utf-16")],
    ids=["byte-order mark", "Windows line ends", "UTF-16"],
)
def test_saved_otherwise(content, clean, tmp_path):
    scenario = read_scenario(written(tmp_path, content, "mon étude.yaml"))
    assert meaning(scenario) == clean
    assert scenario.text.splitlines() == CLEAN.splitlines()


def test_a_dict_with_numpy_values(clean):
    study = {
        "task": "denoising",
        "grid": {"n": range(10, 30, 10), "s": np.array([0.001, 1])},
        "signal": "x^2",
        "normalize": np.True_,
        "noise": {"type": "gaussian", "sd": "s"},
        "family": {"type": "knn", "k": (np.int64(2),)},
        "methods": {"à peu près": {"type": "ewa", "beta": 4.0}, "B": {"type": "sewa", "beta": 4}},
    }
    assert meaning(read_scenario({"seed": 3, "trials": 1e4, "studies": {"Étude 1": study}})) == clean
