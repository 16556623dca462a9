"""Quick functions with each feature of users' code, plain and compiled, beside the seeded loop that does the same."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import varied_plugin as own
from measuring import fresh_run, least, marginal_seconds, row, scenario_file, table, timed

import mcsim

_X = np.arange(1, 101) / 100
_SINE = np.sin(2 * np.pi * _X)
_MIDPOINTS = (np.arange(1000) + 0.5) / 1000
_TRUTH = np.sin(2 * np.pi * _MIDPOINTS)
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


def _regression(rng: np.random.Generator) -> Any:
    x = rng.random(100)
    estimate = own.straight_line(x, np.sin(2 * np.pi * x) + rng.normal(0, 0.5, 100))
    return ((estimate(_MIDPOINTS) - _TRUTH) ** 2).mean()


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
    "A method in `regression`": ({"task": "regression", "methods": ["straight_line"], **_NOISY}, _regression),
}
"""Each is a study, and one trial of it as the loop runs it."""


def seeded_loop(trial: Callable[[np.random.Generator], Any], trials: int) -> float:
    return timed(lambda: [trial(np.random.default_rng(seed)) for seed in np.random.SeedSequence(1).spawn(trials)])


def varied_studies() -> None:
    """Microseconds a trial on one core, start-up and compiling aside. mcsim also stores and summarises the trials."""
    table("The study has", "Seeded loop", "Plain", "Ratio", "Compiled", "Ratio")
    Path("compiled.py").write_text(Path(own.__file__).read_text().replace("COMPILED = False", "COMPILED = True"))
    for name, (study, trial) in CASES.items():

        def ours(plugin: str, trials: int, study: dict[str, Any] = study) -> float:
            return marginal_seconds(scenario_file({"task": "custom"} | study, plugins=[plugin]), trials) / trials

        trials = int(3 * 500 / seeded_loop(trial, 500))
        loop, plain = least(partial(seeded_loop, trial, trials), partial(ours, own.__file__, trials))
        cells = [1e6 * loop / trials, 1e6 * plain, loop / trials / plain]
        if study.get("generate") not in ("pairs", "frame"):  # Numba takes neither.
            fresh_run(scenario_file({"task": "custom"} | study, plugins=["compiled.py"]), "--trials", 100)
            trials = int(2 / max(ours("compiled.py", trials), 1e-6))
            (compiled,) = least(partial(ours, "compiled.py", trials))
            cells += 1e6 * compiled, cells[0] / (1e6 * compiled)
        row(name, *cells, *[""] * (5 - len(cells)))
