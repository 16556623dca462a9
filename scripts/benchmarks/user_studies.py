"""Five studies of a user's functions, plain and compiled, beside the loops that the user would otherwise write."""

import time
from collections.abc import Callable
from functools import partial
from inspect import getsource
from pathlib import Path
from typing import Any

import joblib
import numba
import numpy as np
from measuring import fresh_run, least, marginal_seconds, row, scenario_file, table, timed


def two_groups(rng: np.random.Generator) -> Any:
    return rng.normal(0, 1, 15), rng.normal(0.5, 2, 25)


def welch(data: Any) -> Any:
    first, second = data
    se = np.sqrt(first.var() / (len(first) - 1) + second.var() / (len(second) - 1))
    return {"estimate": second.mean() - first.mean(), "se": se}


def median_gap(data: Any) -> Any:
    return np.median(data[1]) - np.median(data[0])


def skewed(rng: np.random.Generator) -> Any:
    return rng.exponential(1.0, 20)


def bootstrap(data: Any, rng: np.random.Generator) -> Any:
    means = np.empty(100)
    for resample in range(100):
        means[resample] = data[rng.integers(0, len(data), len(data))].mean()
    return {"estimate": data.mean(), "se": means.std()}


def line(rng: np.random.Generator) -> Any:
    x = rng.random(200)
    return x, 2 * x + rng.standard_t(5, 200)


def slope(data: Any) -> Any:
    x, y = data[0] - data[0].mean(), data[1] - data[1].mean()
    estimate = (x * y).sum() / (x * x).sum()
    return {"estimate": estimate, "se": np.sqrt(((y - estimate * x) ** 2).mean() / (x * x).sum())}


def sample(rng: np.random.Generator) -> Any:
    return rng.lognormal(0, 1, 50)


def log_mean(data: Any) -> Any:
    logs = np.log(data)
    return np.exp(logs.mean() + logs.var() / 2)


def plain_mean(data: Any) -> Any:
    estimate, half = data.mean(), 1.96 * data.std() / np.sqrt(len(data))
    return {"estimate": estimate, "se": half / 1.96, "lower": estimate - half, "upper": estimate + half}


def autoregression(rng: np.random.Generator) -> Any:
    series = rng.standard_normal(60)
    for step in range(1, 60):
        series[step] += 0.8 * series[step - 1]
    return series


def lag_one(data: Any) -> Any:
    return (data[1:] * data[:-1]).sum() / (data[:-1] ** 2).sum()


STUDIES: dict[str, tuple[Any, ...]] = {
    "Two groups, two methods": (two_groups, welch, median_gap),
    "A lognormal mean, two methods": (sample, log_mean, plain_mean),
    "A bootstrap of 100 resamples": (skewed, bootstrap),
    "A slope from 200 points": (line, slope),
    "An autoregression of length 60": (autoregression, lag_one),
}
"""Each is a generator and its methods."""


def _takes_rng(method: Any) -> bool:
    return method.__code__.co_argcount == 2


def seeded_loop(functions: tuple[Any, ...], trials: int) -> float:
    generate, methods = functions[0], [(method, _takes_rng(method)) for method in functions[1:]]
    began, results = time.perf_counter(), []
    for seed in np.random.SeedSequence(1).spawn(trials):
        data = generate(rng := np.random.default_rng(seed))
        results.append([method(data, rng) if takes_rng else method(data) for method, takes_rng in methods])
    return time.perf_counter() - began


def _trial(functions: tuple[Any, ...], seed: np.random.SeedSequence) -> list[Any]:
    data = functions[0](rng := np.random.default_rng(seed))
    return [method(data, rng) if _takes_rng(method) else method(data) for method in functions[1:]]


def _trials(functions: tuple[Any, ...], seed: np.random.SeedSequence, count: int) -> list[Any]:
    return [_trial(functions, child) for child in seed.spawn(count)]


def joblib_loop(functions: tuple[Any, ...], trials: int, together: int) -> float:
    """The seconds on two processes that are already running, where one job is that many trials."""
    seeds = np.random.SeedSequence(1).spawn(trials // together)
    return timed(lambda: joblib.Parallel(2)(joblib.delayed(_trials)(functions, seed, together) for seed in seeds))


def _number_from(method: Any) -> str:
    call = f"{method.__name__}(data{', rng' * _takes_rng(method)})"
    return f'{call}["se"]' if '"se"' in getsource(method) else call


def numba_loop(functions: tuple[Any, ...]) -> Callable[[int], object]:
    """Compile a loop that has one stream for all trials, and only adds up the results."""
    names = {function.__name__: numba.njit(function) for function in functions}
    calls = " + ".join(map(_number_from, functions[1:]))
    source = f"""
def loop(rng, trials):
    total = 0.0
    for _ in range(trials):
        data = {functions[0].__name__}(rng)
        total += {calls}
    return total
"""
    exec(source, names)
    loop = partial(numba.njit(names["loop"]), np.random.Generator(np.random.SFC64(1)))
    loop(1)
    return loop


def _plugin(functions: tuple[Any, ...], *, compiled: bool) -> Path:
    kinds = ["generator", *["method"] * (len(functions) - 1)]
    marks = [f"mcsim.{kind}(compiled={compiled})({f.__name__})" for kind, f in zip(kinds, functions, strict=True)]
    imports = "from typing import Any\nimport mcsim\nimport numpy as np"
    Path("own.py").write_text("\n".join([imports, *map(getsource, functions), *marks]))
    study = {"task": "custom", "generate": functions[0].__name__, "methods": [f.__name__ for f in functions[1:]]}
    return scenario_file(study, plugins=["own.py"])


def _through_mcsim(functions: tuple[Any, ...], trials: int, *, compiled: bool, cores: int = 1) -> float:
    return marginal_seconds(_plugin(functions, compiled=compiled), trials, cores)


def user_studies() -> None:
    """Microseconds a trial on one core, start-up and compiling aside. mcsim also stores and summarises the trials."""
    table("Study", "Seeded loop", "Plain", "Ratio", "Compiled", "Ratio", "Numba loop", "Compiled over Numba loop")
    for name, functions in STUDIES.items():
        loop = numba_loop(functions)
        few = int(4 * 200 / seeded_loop(functions, 200))
        many = int(2 * 2000 / timed(partial(loop, 2000)))
        fresh_run(_plugin(functions, compiled=True), "--trials", 100)
        seconds = least(
            partial(seeded_loop, functions, few),
            partial(_through_mcsim, functions, few, compiled=False),
            partial(_through_mcsim, functions, many, compiled=True),
            partial(timed, partial(loop, many)),
        )
        seeded, plain, compiled, by_hand = map(float, 1e6 * np.divide(seconds, [few, few, many, many]))
        row(name, seeded, plain, seeded / plain, compiled, seeded / compiled, by_hand, compiled / by_hand)


def beside_joblib() -> None:
    """Microseconds a trial on two cores, start-up aside. joblib keeps its results in a list."""
    table("Study", "mcsim", "joblib, a job a trial", "Ratio", "joblib, jobs of 500 trials", "Ratio")
    for name, functions in STUDIES.items():
        trials = 1000 * int(1 + 5 * 0.2 / seeded_loop(functions, 200))
        joblib_loop(functions, 1000, 500)
        seconds = least(
            partial(_through_mcsim, functions, trials, compiled=False, cores=2),
            partial(joblib_loop, functions, trials // 4, 1),
            partial(joblib_loop, functions, trials, 500),
        )
        ours, single, chunked = map(float, 1e6 * np.divide(seconds, [trials, trials // 4, trials]))
        row(name, ours, single, single / ours, chunked, chunked / ours)
