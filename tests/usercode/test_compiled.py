"""A compiled function gives the trials of the plain one, fails one trial at a time, and is compiled once."""

import gc
import os
import pickle
import subprocess
import sys
import tracemalloc

import numba
import numpy as np
import pytest
from numba.core.event import install_recorder

import mcsim
from mcsim.core.errors import InputError
from mcsim.core.labelled import labelled
from mcsim.designs.dry_run import DryRunReport
from mcsim.engine.workers.tasks import request_for
from mcsim.reporting.runs import _dry_run_text
from mcsim.runtime.simulation import simulate
from mcsim.runtime.work_units import WorkUnit

from support.commands import invoke
from support.own_code import error_of, first_cell, results, scenario, write

PLUGIN = """
    from typing import NamedTuple

    class Fit(NamedTuple):
        estimate: float
        se: float

    @mcsim.generator(compiled=COMPILED)
    def groups(rng, fixed_rng, *, size: int = 6, weights: list[float] = [1.0, 2.0]):
        weights[0] += 1
        shift = rng.random()
        return mcsim.Draw({"x": rng.normal(shift, 1, size), "w": weights[0] * fixed_rng.random(size + 1)}, shift)

    @mcsim.step(compiled=COMPILED)
    def jitter(data, rng): return data["x"] + rng.standard_normal()

    @mcsim.method(compiled=COMPILED)
    def meddling(data, noisy, rng):
        data["x"][0] = 100 * rng.integers(0, 5)
        return Fit(data["x"].mean() + noisy[0], data["w"].sum())

    @mcsim.method
    def plain(data, noisy): return {"estimate": data["x"][0] + noisy[1], "se": 1}

    @mcsim.metric(compiled=COMPILED)
    def gap(noisy, truth): return noisy[0] - truth

    @mcsim.generator(compiled=COMPILED)
    def uneven(rng):
        count = rng.poisson(3)
        if count == 0:
            raise mcsim.Failed("an empty sample")
        return rng.random(count)

    @mcsim.generator(compiled=COMPILED)
    def uniform(rng): return rng.random()

    @mcsim.method(compiled=COMPILED)
    def third(data): return {"estimate": data[2], "se": data[0]}

    @mcsim.method(compiled=COMPILED)
    def unlucky(data):
        if data < 0.1:
            raise ValueError("too small")
        return data + np.random.random()

    @mcsim.method(compiled=COMPILED)
    def shrink(y, *, by: float = 0.5): return by * y

    @mcsim.method(compiled=COMPILED)
    def fickle(data, rng, *, share: float):
        if rng.random() < share:
            raise mcsim.Failed("no fit")
        return {"estimate": data * np.arange(3), "se": data - 0.2}

    @mcsim.metric(compiled=COMPILED)
    def spread(result): return result["estimate"].max()

    @mcsim.generator(compiled=COMPILED)
    def long(rng): return rng.random(1000)

    @mcsim.method(compiled=COMPILED)
    def picky(data):
        if data[0] < 0.05:
            raise mcsim.Failed("too small")
        return data[1]

    BUFFER = np.empty(3)

    @mcsim.generator
    def restless(rng):
        kind = int(rng.random() * 25)
        if kind == 0:
            raise mcsim.Failed("no data")
        first = rng.random(4) if kind == 1 else rng.random(out=BUFFER)
        second = rng.random(3)
        data = {"second": second, "first": first} if kind == 2 else {"first": first, "second": second}
        return mcsim.Draw(data, 1 if kind == 3 else rng.random())

    @mcsim.method(compiled=COMPILED)
    def total(data, rng): return data["first"].sum() - data["second"][0] + rng.random()

    import numba

    @numba.njit
    def bump(u): return np.exp(-u * u / 2) / np.sqrt(2 * np.pi)

    @mcsim.method(compiled=COMPILED)
    def smoothed(x, y, rng, *, width: float = 0.2, how: str = "weighted"):
        shift = rng.random() / 10
        def predict(at: np.ndarray | float) -> np.typing.NDArray[np.float64]:
            fitted = np.empty(len(at))
            for i in range(len(at)):
                weights = bump((at[i] - x) / width) if how == "weighted" else np.ones(len(x))
                fitted[i] = (weights * y).sum() / weights.sum() + shift
            return fitted
        shift -= predict(x)[int(x[0] * 12)] / 10  # Out of range in one trial in six.
        return predict

    @mcsim.method(compiled=COMPILED)
    def tilted(x):
        slope = x[x > 0.5].sum() / len(x)
        return lambda at: 1 + slope * (at - 0.5) * (1 if x[0] > 0.5 else -1)

    @mcsim.metric(compiled=COMPILED)
    def worst(result, truth):
        points = np.arange(1, 10) / 10
        return np.abs(result(points) - truth(points)).max()

    @mcsim.method(compiled=COMPILED)
    def sides(data): return {"estimate": data, "side": "high" if data > 0.5 else "low"}

    @mcsim.metric(compiled=COMPILED)
    def is_high(result): return result["side"] == "high"
"""


@pytest.fixture(scope="module")
def plugins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compiled")
    return {kind: write(folder, {f"own_{kind}.py": PLUGIN.replace("COMPILED", str(kind))}) for kind in (True, False)}


def both(plugins, trials, **study):
    compiled, plain = (results(scenario(trials, [plugins[kind]], **study)) for kind in (True, False))
    for label, result in plain.items():
        assert result.values.keys() == compiled[label].values.keys()
        for name, values in result.values.items():
            ours, theirs = labelled(compiled[label].values[name]), labelled(values)
            np.testing.assert_allclose(ours.values, theirs.values, rtol=1e-12, atol=1e-12)
            assert ours.categories == theirs.categories
        assert failed(compiled[label]) == failed(result)
    return compiled


def failed(result):
    return sorted(trial for _, trials in result.failures.values() for trial in trials)


def test_every_kind_gives_the_trials_of_its_plain_form(plugins):
    study = {"generate": "groups", "steps": {"noisy": "jitter"}, "methods": ["meddling", "plain"]}
    compiled = both(plugins, 300, metrics=["estimate", "se", "gap"], **study)
    assert not any(result.failures for result in compiled.values())
    assert len(set(compiled["meddling"].values["estimate"])) == 300
    assert len(set(compiled["meddling"].values["se"])) == 1


def test_a_method_of_a_built_in_task_gives_the_trials_of_its_plain_form(plugins):
    study = {"task": "denoising", "n": 10, "signal": "sine", "noise": {"type": "gaussian", "variance": 1}}
    assert np.isfinite(both(plugins, 50, methods=["shrink"], metrics=["loss"], **study)["shrink"].values["loss"]).all()


@pytest.mark.parametrize(
    ("study", "own", "built_in"),
    [
        ({"task": "regression", "signal": "sine"}, "smoothed", "mallows"),
        ({"task": "classification", "signal": "x"}, "smoothed", "cross_validation"),
        ({"task": "density", "density": "0.5 + x"}, "tilted", "cross_validation"),
    ],
)
def test_a_method_may_return_a_function_and_a_metric_may_call_one(plugins, study, own, built_in):
    compiled = both(plugins, 24, n=10, methods=[own, built_in], metrics=["loss", "worst"], **study)
    assert bool(failed(compiled[own])) == (own == "smoothed")
    assert all(np.isfinite(compiled[label].values["worst"]).sum() > 12 for label in (own, built_in))


def test_a_method_may_return_text(plugins):
    result = both(plugins, 50, generate="uniform", methods=["sides"], metrics=["side", "is_high"])["sides"]
    assert 0 < result.values["is_high"].mean() < 1
    assert result.values["side"].categories.keys() == {"high", "low"}


@pytest.mark.parametrize(
    ("body", "line", "reason"),
    [
        ("return lambda at: np.polyfit(x, y, 1)[0] * at", 5, "polyfit"),
        ("return lambda at, scale=2: scale * at", 5, "must have one parameter and no default"),
        ("twice = lambda at: 2 * at\n    return lambda at: twice(at)", 2, "have `@numba.njit`"),
        ("if y[0]: return lambda at: at\n    return lambda at: -at", 6, "the same `def` or `lambda`"),
        ("def f(at):\n        nonlocal y\n        y = at\n        return y\n    return f", 5, "`nonlocal`"),
        ("fit = {'slope': y[0]}\n    return lambda at: fit['slope'] * at", 2, "but no dict"),
        ("line = lambda at: slope * at\n    slope = y[0]\n    return line", 2, "first set after it"),
    ],
)
def test_a_returned_function_that_cannot_be_compiled_is_refused(tmp_path, body, line, reason):
    plugin = write(tmp_path, {"own.py": f"@mcsim.method(compiled=True)\ndef hard(x, y):\n    x = +x\n    {body}"})
    with pytest.raises(InputError, match=rf"own\.py:{line}: method hard cannot be compiled") as raised:
        results(scenario(plugins=[plugin], task="regression", n=10, signal="sine", methods=["hard"]))
    assert reason in str(raised.value)


def test_samples_may_differ_in_size_and_an_exception_fails_one_trial(plugins):
    result = both(plugins, 200, generate="uneven", methods=["third"])["third"]
    assert sorted(cause.bug for cause, _ in result.failures.values()) == [False, True]
    assert 50 < len(failed(result)) < 120  # A Poisson count of mean 3 is below 3 with probability 0.42.


@pytest.mark.parametrize("share", [0.3, 1])
def test_a_method_that_often_raises_keeps_its_other_trials_and_their_metrics(plugins, share):
    method = {"type": "fickle", "share": share}
    result = both(plugins, 300, generate="uniform", methods=[method], metrics=["estimate", "se", "spread"])["fickle"]
    raised = next(trials for cause, trials in result.failures.values() if "no fit" in cause.error)
    assert len(raised) == pytest.approx(300 * share, abs=4 * np.sqrt(300 * share * (1 - share)))
    assert len(result.failures) == (2 if share < 1 else 1)


def test_an_exception_does_not_keep_the_data_of_its_neighbours_in_memory(plugins):
    source = scenario(3000, [plugins[True]], generate="long", methods=["picky"])
    results(source)
    tracemalloc.start()
    try:
        assert 100 < len(failed(results(source)["picky"])) < 200
        gc.collect()
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 3000 * 8000 / 10


def test_a_plain_generators_trials_are_stacked_for_compiled_methods_whatever_their_form(plugins):
    result = both(plugins, 400, generate="restless", methods=["total"])["total"]
    assert 0 < len(failed(result)) < 40
    assert len(set(result.values["true_value"])) > 360


def test_the_global_generator_is_seeded_for_each_trial_however_trials_are_grouped(plugins):
    source = scenario(200, [plugins[True]], generate="uniform", methods=["unlucky"])
    whole, part = results(source)["unlucky"], results(source, start=77)["unlucky"]
    np.testing.assert_array_equal(whole.values["estimate"][77:], part.values["estimate"])
    assert error_of(whole).startswith("ValueError: too small")
    assert np.nanvar(whole.values["estimate"]) == pytest.approx((0.9**2 + 1) / 12, rel=0.25)


@pytest.mark.parametrize(
    ("body", "line", "reason"),
    [
        ("return helper(data)", 7, "Numba cannot use `helper`. A function of your own needs `@numba.njit`"),
        ("return np.median(data, axis=0)", 7, "Numba has no median("),
        ("return np.polyfit(data, data, 1)", 7, "polyfit"),
        ("import math", 7, "unsupported opcode (IMPORT_NAME) found. Change that"),
        ("return [data[0]]", 4, "may return only numbers, arrays"),
    ],
)
def test_what_numba_cannot_compile_is_refused_at_its_line(tmp_path, body, line, reason):
    text = f"def helper(data): return 1\n\n@mcsim.method(compiled=True)\ndef hard(data):\n    data = +data\n    {body}"
    with pytest.raises(InputError, match=rf"own\.py:{line}: method hard cannot be compiled") as raised:
        results(scenario(plugins=[write(tmp_path, {"own.py": text})], methods=["hard"]))
    assert reason in str(raised.value)
    assert "\n" not in str(raised.value)


def test_what_cannot_be_compiled_is_refused_before_any_study_runs(tmp_path):
    own = """
        @mcsim.generator
        def flat(rng): return {1, 2, rng.random()}
        @mcsim.method
        def easy(data): return len(data)
        @mcsim.method(compiled=True)
        def hard(data): return 1
    """
    text = """
        plugins: [own.py]
        trials: 10
        studies:
          first: {task: custom, generate: flat, methods: [easy]}
          second: {task: custom, generate: flat, methods: [easy, hard]}
    """
    write(tmp_path, {"own.py": own, "hard.yaml": text})
    done = invoke("run", tmp_path / "hard.yaml", "--out", tmp_path / "store.zarr")
    assert done.exit_code == 2
    assert "own.py:6: method hard cannot be compiled. Its `data` holds a set" in done.output
    assert not (tmp_path / "store.zarr" / "first").exists()


@pytest.mark.parametrize(("seconds", "hinted"), [(1, False), (300, True), (30_000, False)])
def test_check_suggests_compiling_where_a_long_study_is_mostly_overhead(seconds, hinted):
    study, _ = first_cell(scenario(10_000_000))
    assert ("compiled=True" in _dry_run_text(DryRunReport(study, [seconds], sizes=[8]))) == hinted


def test_machine_code_is_kept_on_disk_until_its_definition_changes(tmp_path):
    script = """
        import sys
        from numba.core.event import install_recorder
        from support.own_code import results, scenario
        SCALE = np.array([float(sys.argv[1])])
        @mcsim.method(compiled=True)
        def constant(data): return SCALE[0]
        with install_recorder("numba:compile") as compiling:
            value = results(scenario(methods=[constant]))["constant"].values["estimate"][0]
        print(value, bool(compiling.buffer))
    """
    path = write(tmp_path, {"script.py": script})
    env = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    said = [subprocess.check_output([sys.executable, path, scale], env=env, text=True).strip() for scale in "223"]
    assert said == ["2.0 True", "2.0 False", "3.0 True"]
    assert (tmp_path / "mcsim").stat().st_mode & 0o077 == 0


def test_a_process_loads_a_plugins_machine_code_once_for_all_work_units(plugins):
    study, cell = first_cell(scenario(5, [plugins[True]], generate="uniform", methods=["sides"]))
    request = request_for(WorkUnit(cell.config, tuple(cell.methods.values()), study.metrics, 0, 5, study.open_metrics))
    simulate(pickle.loads(request.unit))
    with install_recorder("numba:compiler_lock") as loading:
        (result,) = simulate(pickle.loads(request.unit)).results
    assert not loading.buffer and np.isfinite(result.values["estimate"]).all()


def test_a_slow_trial_times_out_alone_and_a_new_constant_is_no_change(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    own = """
        @mcsim.generator
        def flat(rng): return rng.random(2)
        @mcsim.method(compiled=True)
        def stuck(data):
            total = (data * 2).sum()
            while data[0] > 0.998 and total < 9:
                total = np.sin(total)
            return total
        @mcsim.method
        def first(data): return data[0]
    """
    text = """
        plugins: [own.py]
        studies: {s: {task: custom, generate: flat, methods: [{type: stuck, timeout: 2}, first]}}
    """
    write(tmp_path, {"own.py": own, "stuck.yaml": text})
    arguments = "run", tmp_path / "stuck.yaml", "--out", tmp_path / "store.zarr", "--trials"
    assert invoke(*arguments, 600).exit_code == 0
    with (tmp_path / "own.py").open("a") as plugin:
        plugin.write("\nCOLOUR = 1\n")
    assert invoke(*arguments, 601).exit_code == 0
    estimates = mcsim.load(tmp_path / "store.zarr")["s"]["estimate"]
    hanging = estimates.sel(estimator="first").values > 0.998
    assert hanging.any()
    np.testing.assert_array_equal(np.isnan(estimates.sel(estimator="stuck")), hanging)


def test_masked_data_are_refused_and_not_unmasked(plugins):
    def masked(rng):
        return np.ma.masked_less(rng.random(3), 0.5)

    with pytest.raises(InputError, match="holds a MaskedArray"):
        results(scenario(5, [plugins[True]], generate=masked, methods=["third"]))


def test_a_helper_that_was_compiled_before_a_value_changed_gives_the_new_value(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    scale = 2.0
    inner = numba.vectorize(lambda x: x * scale)
    outer = numba.njit(lambda: inner(1.0) + 1)
    assert outer() == 3  # As when it is tried in a notebook.
    scale = 5.0

    @mcsim.method(compiled=True)
    def constant(data):
        return outer()

    assert results(scenario(methods=[constant]))["constant"].values["estimate"][0] == 6
