"""A missing or damaged chunk is never read as a result."""

import shutil

import pytest

import mcsim

from support.commands import invoke
from support.plugins import assert_same_bits

SCENARIO = {
    "trials": 40,
    "studies": {
        "s": {
            "task": "regression",
            "grid": {"n": [20, 30]},
            "signal": "x",
            "family": {"type": "regressogram", "bins": [1, 5, 12]},
            "methods": ["mallows", "resampling"],
            "metrics": ["loss", "oracle_loss", "penalty"],
        }
    },
}
VARIABLES = [
    "loss",
    "oracle_loss",
    "penalty",
    "status",
    "records",
    "shared_records",
    "requested",
    "model_dimension",
    "n",
    "estimator",
]


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def flip(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 4
    path.write_bytes(content)


def delete(path):
    path.unlink()


@pytest.fixture(scope="module")
def whole(client, tmp_path_factory):
    path = tmp_path_factory.mktemp("damage") / "whole.zarr"
    mcsim.run(SCENARIO, path, client=client, quiet=True)
    return path


@pytest.mark.parametrize("damage", [truncate, flip, delete])
@pytest.mark.parametrize("variable", VARIABLES)
def test_damage_is_reported_and_mended(run, whole, tmp_path, variable, damage):
    store = shutil.copytree(whole, tmp_path / "store.zarr")
    damage(min(path for path in (store / "s" / variable).rglob("*") if path.is_file() and path.name != "zarr.json"))
    status, summary = invoke("status", store), invoke("summary", store, "--format", "csv")
    assert "s: incomplete" in status.stdout and "missing or damaged" in status.stdout
    assert summary.exit_code == 0 and "missing or damaged" in summary.stderr
    figures = mcsim.summarize(mcsim.load(store)).query("trials > 0")
    assert len(figures.merge(mcsim.summarize(mcsim.load(whole)))) == len(figures)
    run(SCENARIO)
    assert "s: complete" in invoke("status", store).stdout
    assert_same_bits(store, whole)


def test_a_lost_record_cannot_let_old_results_pass_for_new_ones(run, whole, tmp_path):
    store = shutil.copytree(whole, tmp_path / "store.zarr")
    for name in "records", "shared_records":
        (chunk,) = (store / "s" / name).glob("c.*")
        chunk.unlink()
    run(SCENARIO | {"seed": 5})
    run(SCENARIO | {"seed": 5}, "fresh.zarr")
    assert_same_bits(store, tmp_path / "fresh.zarr")


@pytest.mark.parametrize("damage", [truncate, delete])
@pytest.mark.parametrize("node", ["s", "s/loss"])
def test_damaged_metadata_is_restored(run, whole, tmp_path, node, damage):
    store = shutil.copytree(whole, tmp_path / "store.zarr")
    damage(store / node / "zarr.json")
    run(SCENARIO)
    assert_same_bits(store, whole)
