"""Planning and recording, each without the other and without a cluster."""

from dataclasses import replace

import numpy as np
import pytest

from mcsim.core.failures import FailureReason
from mcsim.core.trial_sets import TrialSet
from mcsim.engine.allocation import allocate
from mcsim.engine.planning import MOST_VALUES, Backlog, CellGroup
from mcsim.engine.recording import record_result
from mcsim.runtime.results import MethodResult, WorkResult
from mcsim.scenario import read_scenario
from mcsim.store import ResultKey, StoreLocation, StoreWriter

from support.own_code import first_cell, scenario

KEY, NONE = ResultKey((), "mean"), TrialSet()


def group_lacking(trials, asked=100):
    study, cell = first_cell(scenario(asked))
    group = CellGroup(study, cell, batched=False)
    group.add(KEY, cell.methods["mean"], trials, asked, NONE)
    return group


def answer(start, stop, *, error=False):
    part = MethodResult(start, stop - start, {"estimate": np.arange(start, stop, dtype=float)})
    if error:
        part.fail(FailureReason("ValueError", bug=True), list(range(start, stop)))
    return WorkResult(start, stop, [part], MethodResult(start, stop - start), None, 1e-3 * (stop - start))


def drain(group, respond):
    """The trials that are delivered, one set for each delivery."""
    delivered = []
    backlog = Backlog([group], lambda group, result, deliveries: delivered.extend(one[1] for one in deliveries))
    while batch := backlog.take(0.25, 2):
        backlog.settle(batch, [respond(unit) for _, unit in batch[:1]])
    return delivered


def test_each_missing_trial_is_delivered_once_though_workers_hand_work_back():
    lacking = TrialSet((3, 10, 40, 41, 60, 100))
    delivered = drain(group_lacking(lacking), lambda unit: answer(unit.start, min(unit.start + 7, unit.stop)))
    assert [trial for trials in delivered for run in trials for trial in run] == [t for run in lacking for t in run]


def test_a_method_that_raises_in_its_first_trials_gets_no_more():
    delivered = drain(group_lacking(TrialSet.span(0, 100)), lambda unit: answer(unit.start, unit.stop, error=True))
    assert sum(trials.count for trials in delivered) == delivered[-1].stop == 20


def test_a_work_unit_is_sized_by_its_cost_and_bounded_by_its_values():
    group = group_lacking(TrialSet.span(20, 10**8), 10**8)
    assert group.take(1, None).trials == TrialSet.span(20, 21)
    assert group.take(1, 1 / 128).trials.count == 128
    assert group.take(1, 1e-12).trials.count == MOST_VALUES


@pytest.mark.parametrize(("threads", "share"), [(1, 1), (2, 1), (4, 0.5), (8, 0.25), (500, 0.25)])
def test_the_more_threads_there_are_the_fewer_values_a_task_holds(threads, share):
    group = group_lacking(TrialSet.span(20, 10**9), 10**9)
    group.cost, group.width = 1e-12, 1
    batch = Backlog([group], lambda *arguments: None).take(0.25, threads)
    assert 0.99 < sum(unit.trials.count for _, unit in batch) / (share * MOST_VALUES) <= 1


def test_recording_keeps_values_failures_and_warnings_and_replaces_nothing(tmp_path):
    group = group_lacking(TrialSet.span(0, 100))
    with StoreWriter.opened(StoreLocation(tmp_path / "store.zarr")) as store:
        stored = store.study("s", "custom", [])
        allocate(group.study, stored)
        result = answer(0, 4)
        (part,) = result.results
        part.fail(FailureReason("Failed: no fit"), [2])
        part.warn("careful")
        notices = record_result(stored, group, result, [(KEY, TrialSet.span(0, 3), part, 100)])
        part.values["estimate"] += 10
        record_result(stored, group, result, [(KEY, TrialSet((1, 2, 3, 4)), part, 100)])
        store.flush()
        np.testing.assert_equal(stored.read("estimate")[0, :5], [0, 1, np.nan, 13, np.nan])
        assert stored.read("status")[0, :5].tolist() == [1, 1, 2, 1, 0]
        assert [failure.trials for failure in stored.records[KEY].failures.values()] == [TrialSet.span(2, 3)]
    assert notices == {("s: mean warned", "time(s): careful"): 1}


def test_cells_with_less_than_a_block_of_trials_fill_a_task_by_their_measured_cost():
    study = {"task": "denoising", "n": 20, "grid": {"a": list(range(100))}, "signal": "a", "family": "knn"}
    (study,) = read_scenario({"trials": 20, "studies": {"s": study | {"methods": ["erm"]}}}, (), None).studies
    groups = [CellGroup(study, cell, batched=True) for cell in study.cells]
    for group in groups:
        group.add(KEY, group.cell.methods["erm"], TrialSet.span(0, 20), 20, NONE)
    backlog = Backlog(groups, lambda *arguments: None)
    backlog.settle(backlog.take(0.25, 1), [replace(answer(0, 20), seconds=0.01)])
    assert 20 <= len(backlog.take(0.25, 1)) <= 25
