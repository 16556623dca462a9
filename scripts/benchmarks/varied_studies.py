"""Quick plain functions with each feature of users' code, beside the seeded loop that does the same."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import varied_plugin as own
from measuring import least, marginal_seconds, row, scenario_file, table, timed

import mcsim

_X = np.arange(1, 101) / 100
_SINE = np.sin(2 * np.pi * _X)
_NOISY = {"n": 100, "signal": "sin(2 * pi * x)", "noise": {"type": "gaussian", "sd": 0.5}, "metrics": ["loss"]}
_TWO = {"generate": "gammas", "methods": ["mean", "median"]}


def _both(generate: Any, first: Any, second: Any, rng: np.random.Generator) -> Any:
    return first(data := generate(rng)), second(data)


def _scored(rng: np.random.Generator) -> Any:
    return [(result, own.pinball(result, 2)) for result in _both(own.gammas, own.mean, own.median, rng)]


def _timed(rng: np.random.Generator) -> Any:
    data, clock = own.gammas(rng), time.perf_counter
    return clock(), own.mean(data), clock(), own.median(data), clock()


def _failing(rng: np.random.Generator) -> Any:
    with suppress(mcsim.Failed):
        return _both(own.gammas, own.mean, own.choosy, rng)


def _coefficients(rng: np.random.Generator) -> Any:
    return (draw := own.linear(rng)).truth, own.coefficients(draw.data)


def _denoising(rng: np.random.Generator) -> Any:
    return ((own.smooth(_SINE + rng.normal(0, 0.5, 100)) - _SINE) ** 2).mean()


_changes = ["mean_change", "median_change"]
CASES: dict[str, tuple[dict[str, Any], Callable[[np.random.Generator], Any]]] = {
    "A metric": (_TWO | {"truth": 2, "metrics": ["estimate", "pinball"]}, _scored),
    "`seconds`": (_TWO | {"metrics": ["estimate", "seconds"]}, _timed),
    "A `timeout`": (
        _TWO | {"methods": [{"type": name, "timeout": 10} for name in _TWO["methods"]]},
        partial(_both, own.gammas, own.mean, own.median),
    ),
    "Text in a result": (_TWO | {"methods": ["mean", "verdict"]}, partial(_both, own.gammas, own.mean, own.verdict)),
    "One trial in eleven fails": (_TWO | {"methods": ["mean", "choosy"]}, _failing),
    "A step": (
        _TWO | {"steps": {"trimmed": "trim"}, "methods": ["trimmed_mean", "trimmed_range"]},
        partial(_both, lambda rng: own.trim(own.gammas(rng)), own.trimmed_mean, own.trimmed_range),
    ),
    "Vectors of estimates, and a drawn truth": ({"generate": "linear", "methods": ["coefficients"]}, _coefficients),
    "Data in a dataclass": (
        {"generate": "pairs", "methods": _changes},
        partial(_both, own.pairs, own.mean_change, own.median_change),
    ),
    "Data in a DataFrame": (
        {"generate": "frame", "methods": _changes},
        partial(_both, own.frame, own.mean_change, own.median_change),
    ),
    "A method in `denoising`": ({"task": "denoising", "methods": ["smooth"], **_NOISY}, _denoising),
}
"""Each is a study, and one trial of it as the loop runs it."""


def seeded_loop(trial: Callable[[np.random.Generator], Any], trials: int) -> float:
    return timed(lambda: [trial(np.random.default_rng(seed)) for seed in np.random.SeedSequence(1).spawn(trials)])


def varied_studies() -> None:
    """Microseconds a trial on one core, start-up aside. mcsim also stores and summarises the trials."""
    table("The study has", "Seeded loop", "mcsim", "Ratio")
    for name, (study, trial) in CASES.items():
        path = scenario_file({"task": "custom"} | study, plugins=[own.__file__])
        trials = int(3 * 500 / seeded_loop(trial, 500))
        loop, ours = least(partial(seeded_loop, trial, trials), partial(marginal_seconds, path, trials))
        row(name, 1e6 * loop / trials, 1e6 * ours / trials, loop / ours)
