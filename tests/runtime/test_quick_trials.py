"""Quick trials take short cuts, which a watched run does not. The two must give the same results."""

import copy
import ctypes
import functools
import os
import random
import warnings
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np
import pytest

import mcsim
from mcsim.core import global_generators
from mcsim.core.labelled import labelled
from mcsim.runtime import simulation
from mcsim.runtime.batches import simulate_batch
from mcsim.runtime.invocations import Watcher
from mcsim.runtime.simulation import simulate
from mcsim.runtime.work_units import WorkUnit
from mcsim.usercode import inputs

from support.own_code import first_cell, scenario

TRIALS = 400


@pytest.fixture(autouse=True)
def fresh_process(monkeypatch):
    monkeypatch.setattr(global_generators, "_used", set())
    np.random.set_bit_generator(np.random.MT19937())  # One that no other test holds.
    monkeypatch.setattr(inputs, "has_moved", False)
    monkeypatch.setattr(simulation, "_QUICK_SECONDS", np.inf)


def uniform(rng):
    return rng.random()


def unit_of(**study):
    study, cell = first_cell(scenario(TRIALS, **({"generate": uniform} | study)))
    return WorkUnit(cell.config, tuple(cell.methods.values()), study.metrics, 0, TRIALS, study.open_metrics)


def outcomes(watcher=None, **study):
    return simulate(unit_of(**study), watcher=watcher).results


def axes_by_trial(values):
    return {trial: axes for run, axes in values.runs or () for trial in run}


def assert_equal_to_watched(**study):
    quick, watched = outcomes(**study), outcomes(Watcher(), **study)
    for ours, theirs in zip(quick, watched, strict=True):
        assert list(ours.values) == list(theirs.values)
        assert ours.problem == theirs.problem
        for name, values in ours.values.items():
            values, others = labelled(values), labelled(theirs.values[name])
            np.testing.assert_array_equal(values.values, others.values)
            assert (values.axes, values.categories) == (others.axes, others.categories)
            assert axes_by_trial(values) == axes_by_trial(others)
        assert {kind: sorted(trials) for kind, (_, trials) in ours.failures.items()} == {
            kind: trials for kind, (_, trials) in theirs.failures.items()
        }
        assert ours.warnings == theirs.warnings
    return quick


def peek_numpy():
    state, value = np.random.get_state(), np.random.normal()  # noqa: NPY002
    np.random.set_state(state)  # noqa: NPY002
    return value


def peek_python():
    state, value = random.getstate(), random.random()
    random.setstate(state)
    return value


DRAWS = {
    "numpy": np.random.normal,
    "python": random.random,
    "gauss": random.gauss,
    "numba": numba.njit(lambda: np.random.random()),  # noqa: NPY002
    "numpy, put back": peek_numpy,
    "python, put back": peek_python,
    "numpy, copied": lambda: copy.deepcopy(np.random.uniform.__self__).random(),
    "python, copied": lambda: copy.copy(random.uniform.__self__).random(),
    "r": global_generators.seed_for_r,
}


@pytest.mark.parametrize("name", DRAWS)
def test_a_rare_use_of_a_global_generator_is_seeded(name):
    def rare(data, *, draw: str):
        return DRAWS[draw]() if data > 0.97 else 0.0

    (result,) = assert_equal_to_watched(methods=[{"type": rare, "draw": name}])
    drawn = result.values["estimate"][simulation._FIRST_STAGE :]
    assert len(set(drawn[drawn != 0])) == np.count_nonzero(drawn) > 3


@pytest.mark.parametrize("name", ["numpy", "python, put back", "r"])
def test_the_small_work_units_of_a_batch_take_the_short_cuts_together(name):
    seeded = []

    def rare(data, *, draw: str):
        seeded.append(global_generators.seeded)
        return DRAWS[draw]() if data > 0.97 else 0.0

    unit = unit_of(methods=[{"type": rare, "draw": name}])
    batch = simulate_batch([replace(unit, start=start, stop=start + 4) for start in range(0, TRIALS, 4)], np.inf)
    assert len(seeded[-1]) == 1
    (watched,) = simulate(unit, watcher=Watcher()).results
    drawn = np.concatenate([each.results[0].values["estimate"] for each in batch])
    np.testing.assert_array_equal(drawn, watched.values["estimate"])
    assert drawn[4:].any()


SEEDS = {"python": random.seed, "numba": numba.njit(lambda seed: np.random.seed(seed))}  # noqa: NPY002


@pytest.mark.parametrize("name", SEEDS)
def test_a_method_that_seeds_a_global_generator_hides_no_use_of_it(name):
    def draws(*, draw: str):
        return DRAWS[draw]()

    def seeds_itself(data, *, draw: str):
        SEEDS[draw](42)
        return data + DRAWS[draw]()

    study = {"generate": {"type": draws, "draw": name}, "methods": [{"type": seeds_itself, "draw": name}]}
    (result,) = assert_equal_to_watched(**study)
    assert len(set(result.values["estimate"])) == TRIALS


@pytest.mark.skipif(not hasattr(os, "fork"), reason="It needs fork.")
def test_a_rare_fork_inherits_seeded_generators():
    def forks(data):
        if data < 0.98:
            return -1
        if child := os.fork():
            return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        os._exit(np.random.randint(256))  # noqa: NPY002

    (result,) = assert_equal_to_watched(methods=[forks])
    assert len(set(result.values["estimate"][simulation._FIRST_STAGE :])) > 3


@pytest.mark.parametrize("has_early", [False, True])
def test_handles_on_numpys_generator_are_seeded_whenever_they_were_taken(has_early):
    def new_handle():
        return np.random.Generator(np.random.get_bit_generator())

    late = functools.cache(new_handle)
    early = new_handle() if has_early else None

    def rare(data):
        return late().random() + (early.random() if early else 0) if data > 0.995 else 0.0

    try:
        (result,) = assert_equal_to_watched(methods=[rare])
    finally:
        late.cache_clear()
        early = None
    values = result.values["estimate"]
    assert values.any() and not values[: simulation._FIRST_STAGE].any()


def test_no_generator_is_seeded_for_functions_that_use_none():
    seen = []
    outcomes(methods=[lambda data: seen.append(global_generators.seeded) or data])
    assert "numpy" in seen[0] and "numpy" not in seen[-1]


def test_only_the_generators_in_use_go_on_being_seeded():
    seen = []

    def draws(data):
        seen.append(global_generators.seeded)
        return np.random.normal()  # noqa: NPY002

    outcomes(methods=[draws])
    assert "numpy" in seen[-1] and "random" not in seen[-1] and "numba" not in seen[-1]
    assert len(global_generators.seeded) == len(seen[0]) > len(seen[-1])


@pytest.mark.parametrize(("verify", "draw"), [(True, float), (False, random.random)])
def test_no_trial_is_repeated_without_need_or_against_a_functions_wish(verify, draw):
    calls = []

    @mcsim.method(verify=verify)
    def counted(data):
        calls.append(data)
        return draw()

    outcomes(methods=[counted])
    assert len(calls) == TRIALS


@pytest.mark.parametrize("move", [os.chdir, lambda path: ctypes.CDLL(None).chdir(path)])
def test_a_rare_change_of_directory_reaches_no_other_call(move, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("inner").mkdir()

    def wanders(data):
        return move(b"inner") or 0 if data > 0.97 else 0

    def at_home(data):
        return Path("inner").exists()

    assert outcomes(methods=[wanders, at_home])[1].values["estimate"].all()
    assert Path.cwd() == tmp_path


class Fit(NamedTuple):
    estimate: float
    se: float


def changeable(data):
    """Return numbers of many types under changing keys, some of them impossible, or fail or warn."""
    kind = int(data * 1000) % 11
    if kind == 0:
        raise mcsim.Failed("no fit")
    if kind == 1:
        warnings.warn("odd", stacklevel=1)
    return [
        data,
        np.float32(data),
        {"se": data - 0.2, "estimate": np.nan if data > 0.9 else data},
        {"estimate": 3**50, "lower": data, "upper": np.int64(data > 0.5), "ok": data > 0.5},
        {"estimate": 10**400 if data > 0.5 else 1},
        {"estimate": data, "extra": None},
        {"slope": data, "slope_se": 1},
        {"true_value": data},
        {"trial": data},
        {},
        {"nested": {"estimate": data, "empty": {}}, "slope": Fit(data, data - 0.5)} if data > 0.4 else Fit(1, data),
    ][kind]


def with_truth(rng):
    return mcsim.Draw(rng.random(), rng.random())


def with_truths(rng):
    data = rng.random()
    return mcsim.Draw(data, {"slope": data, "other": 1} if data < 0.8 else np.ones(2))


@pytest.mark.parametrize(
    "study",
    [{}, {"generate": with_truth}, {"generate": with_truths}, {"truth": {"slope": 1}}, {"metrics": ["se", "slope"]}],
)
def test_results_that_wait_are_scored_as_they_are_alone(study):
    (result,) = assert_equal_to_watched(methods=[changeable], **study)
    assert len(result.failures) > 3 and result.warnings and np.isfinite(result.values["se"]).any()


def shapely(data):
    """Return vectors of changing length, some of them impossible, and texts."""
    vector = np.arange(1 + int(data * 100) % 3) + data
    return {
        "estimate": np.where(vector > 2.9, np.inf, vector),
        "se": (vector - 0.1).astype(np.float32),
        "signs": vector > 1.5,
        "size": ["small", None, "large", "long" * 99][int(data * 3.1)],
    }


def with_vector(rng):
    return mcsim.Draw(rng.random(), rng.random(3))


@pytest.mark.parametrize("generate", [uniform, with_truth, with_vector])
def test_vectors_and_texts_that_wait_are_scored_as_they_are_alone(generate):
    (result,) = assert_equal_to_watched(methods=[shapely], generate=generate)
    assert len(result.failures) == 3 and list(result.values["size"].categories).count("large") == 1
    assert result.values["estimate"].axes == {"term": (0, 1, 2)}


def test_metrics_of_results_that_wait_are_computed_only_where_the_method_succeeds():
    seen = []

    def fit(data):
        return {"estimate": np.nan if data > 0.95 else data, "se": data - 0.2}

    def number(result):
        seen.append(result)
        if 0.1 < result["estimate"] < 0.3:
            warnings.warn("low", stacklevel=1)
        if 0.15 < result["estimate"] < 0.25:
            raise ValueError("too low")
        return result["se"]

    def text(result):
        return "negative" if result["se"] < 0 else "positive"

    (result,) = assert_equal_to_watched(methods=[fit], metrics=["estimate", number, text])
    assert all(each["se"] >= 0 and np.isfinite(each["estimate"]) for each in seen)
    estimates = result.values["estimate"]
    assert list(result.warnings.values()) == [np.count_nonzero(estimates < 0.3)]
    np.testing.assert_array_equal(result.values["number"], np.where(estimates < 0.25, np.nan, estimates - 0.2))
    assert list(result.values["text"].categories) == ["positive"]


@pytest.mark.parametrize("method", [changeable, shapely])
@pytest.mark.parametrize("generate", [with_truths, with_vector])
def test_a_metric_sees_no_result_that_fails_its_trial(method, generate):
    seen = []
    metrics = {"estimate": "estimate", "se": "se", "counted": lambda result: seen.append(result) or 1.0}
    (result,) = assert_equal_to_watched(methods=[method], generate=generate, metrics=metrics)
    failed = sum(len(trials) for _, trials in result.failures.values())
    assert failed and len(seen) == 2 * (TRIALS - failed)


def test_a_result_that_waits_has_its_seconds_unless_it_fails():
    (result,) = outcomes(methods=[lambda data: {"se": data - 0.5}], metrics=["se", "seconds"])
    assert 0 < np.isnan(result.values["se"]).sum() < TRIALS
    np.testing.assert_array_equal(result.values["seconds"] > 0, ~np.isnan(result.values["se"]))


@pytest.mark.parametrize("action", ["error", "ignore"])
def test_a_methods_warning_filters_do_not_reach_the_scoring_of_its_result(action):
    def filters(data, *, action: str):
        warnings.simplefilter(action)
        return {"estimate": data}

    (result,) = assert_equal_to_watched(methods=[{"type": filters, "action": action}], metrics=["estimate", "absent"])
    assert not result.failures and list(result.warnings.values()) == [TRIALS]
