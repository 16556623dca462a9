"""Estimates from more trials than are summed at once."""

import tracemalloc
from collections import Counter

import numpy as np
import pytest
from scipy import stats

import mcsim
from mcsim.analysis import trials
from mcsim.analysis.columns import STRETCH
from mcsim.analysis.view import View

from support.synthetic import study


@pytest.fixture(scope="module")
def long():
    """With a large offset, a drift, a stretch in which nothing succeeded, and one in which everything did."""
    rng, count = np.random.default_rng(0), 3 * STRETCH + 1234
    oracle = 1e6 + rng.exponential(size=(1, count)) + np.linspace(0, 5, count)
    loss = oracle[:, None] + rng.exponential(size=(1, 2, count))
    status = rng.choice(np.array([0, 1, 2], np.int8), loss.shape, p=[0.1, 0.7, 0.2])
    status[0, 0, :STRETCH], status[..., STRETCH : 2 * STRETCH] = 2, 1
    return study({"loss": loss}, status=status, oracle_loss=(("c", "trial"), oracle))


@pytest.mark.parametrize("method", ["A", "B"])
def test_they_are_the_plain_definitions(long, method):
    one = long.sel(estimator=method).isel(c=0)
    loss, oracle = (one[name].values[one.status == 1] for name in ("loss", "oracle_loss"))
    frame = mcsim.summarize(long, metric="loss").query("estimator == @method").set_index("statistic")
    ratio = loss.mean() / oracle.mean()
    expected = {"mean": loss.mean(), "sd": loss.std(ddof=1), "median": np.median(loss), "oracle_ratio": ratio}
    assert frame.value[list(expected)].to_dict() == pytest.approx(expected, rel=1e-10)
    assert frame.mcse["mean"] == pytest.approx(stats.sem(loss), rel=1e-9)
    assert frame.mcse["oracle_ratio"] == pytest.approx(stats.sem(loss - ratio * oracle) / oracle.mean(), rel=1e-8)
    assert set(zip(frame.trials, frame.failed, strict=True)) == {(len(loss), int((one.status == 2).sum()))}


def test_so_are_paired_comparisons(long):
    status, loss = long.status.values[0], long.loss.values[0]
    gaps = (loss[1] - loss[0])[(status == 1).all(axis=0)]
    frame = mcsim.summarize(long, metric="loss", versus="A").set_index("statistic")
    assert frame.value["difference"] == pytest.approx(gaps.mean(), abs=1e-8)
    assert frame.mcse["difference"] == pytest.approx(stats.sem(gaps), rel=1e-9)
    assert frame.value["win_rate"] == pytest.approx((gaps < 0).mean())
    assert set(zip(frame.trials, frame.failed, strict=True)) == {(len(gaps), (status == 2).any(axis=0).sum())}


def test_no_bit_depends_on_the_rows_that_are_read_together(long, monkeypatch):
    together = mcsim.summarize(long)
    monkeypatch.setattr(trials, "BLOCK", 1)
    assert mcsim.summarize(long).equals(together)


@pytest.mark.parametrize(("statistic", "share"), [("mean", 0.1), ("sd", 0.1), ("median", 0.6)])
def test_only_a_quantile_holds_one_cell_and_method(monkeypatch, statistic, share):
    values = np.random.default_rng(0).random((1, 2, 2_000_000))
    results = study({"loss": values})
    monkeypatch.setattr(trials, "KEPT", 0)
    monkeypatch.setattr(trials, "SORTED", 1_000_000)
    mcsim.summarize(study({"loss": values[..., :100]}), statistic=statistic)  # Imports take memory too.
    tracemalloc.start()
    mcsim.summarize(results, statistic=statistic)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < share * values.nbytes


def test_an_estimate_rests_on_one_set_of_trials_while_a_run_adds_more(monkeypatch):
    """Each reading of the first status finds a further 1,000 trials done."""
    oracle = 1 + np.random.default_rng(0).random((1, 5 * STRETCH))
    status, read = np.zeros((1, 2, 5 * STRETCH), np.int8), View.read
    results = study(
        {"loss": np.stack([2 * oracle, 6 * oracle], axis=1)}, status=status, oracle_loss=(("c", "trial"), oracle)
    )

    def reading(view, name, region):
        if name == "status" and region["trial"].start == 0:
            status[..., : status[0, 0].sum() + 1000] = 1
        return read(view, name, region).copy()

    monkeypatch.setattr(View, "read", reading)
    monkeypatch.setattr(trials, "KEPT", 0)
    frame = mcsim.summarize(results, metric="loss", statistic=["mean", "oracle_ratio", "iqr", "q99"])
    own = frame.query("estimator == 'A'").set_index("statistic")
    assert own.value["oracle_ratio"] == pytest.approx(2, rel=1e-12)
    assert own.value["mean"] == pytest.approx(2 * oracle[0, : own.trials["mean"]].mean(), rel=1e-12)
    assert own.value["q99"] == pytest.approx(2 * np.quantile(oracle[0, : own.trials["q99"]], 0.99), rel=1e-12)
    versus = mcsim.summarize(results, metric="loss", versus="A").set_index("statistic")
    assert versus.value["ratio"] == pytest.approx(3, rel=1e-12)


@pytest.mark.parametrize("versus", [None, {"c": 0}])
def test_large_blocks_are_read_once_however_many_variables_a_statistic_needs(monkeypatch, versus):
    values = np.random.default_rng(0).random((4, 2, 8, STRETCH))
    results = study(dict(zip(["estimate", "se", "lower", "upper"], values, strict=True)), true_value=("c", [0.5, 0.5]))
    for variable in results.data_vars.values():
        variable.encoding["preferred_chunks"] = {"c": 1, "estimator": 8} if "trial" in variable.dims else {}
    reads, read = Counter(), View.read

    def reading(view, name, region):
        reads[name, region.get("c")] += bool(region)
        return read(view, name, region)

    monkeypatch.setattr(View, "read", reading)
    monkeypatch.setattr(trials, "KEPT", 0)
    mcsim.summarize(results, metric="estimate", statistic=["se_ratio", "coverage"], versus=versus)
    assert max(reads.values()) == 1
