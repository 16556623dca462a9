"""Every built-in family, method and task, beside a straightforward batched NumPy version."""

import os
from collections.abc import Callable
from functools import partial

import denoising
import selection
from measuring import least, row, table, timed

from mcsim.scenario import read_scenario
from mcsim.tasks.simulation import Piece, prepared, simulate

_SECONDS = 0.1


def per_trial(run: Callable[[int], object], trials: int) -> Callable[[], float]:
    """A measure of the seconds a trial, on a multiple of `trials` that takes long enough to time."""
    run(trials)
    while timed(partial(run, trials)) < _SECONDS:
        trials *= 2
    return lambda: timed(lambda: run(trials)) / trials


def components() -> None:
    """µs a trial on one core, once the cell is set up. MCSIM_CASES limits it to the names that contain that text."""
    table("Case", "mcsim", "NumPy", "Drawing the data", "NumPy over mcsim", "mcsim over drawing")
    for name, keys, numpy_version in [*denoising.CASES, *selection.CASES]:
        if os.environ.get("MCSIM_CASES", "") in name:
            ours, theirs, drawing = _measure(keys, numpy_version)
            row(name, ours * 1e6, theirs * 1e6, drawing * 1e6, theirs / ours, ours / drawing)


def _measure(keys: dict[str, object], numpy_version: Callable[[int], object]) -> list[float]:
    (study,) = read_scenario({"trials": 1, "studies": {"s": keys}}).studies
    (cell,) = study.cells
    task, methods = prepared(cell.setup), tuple(cell.methods.values())

    def ours(trials: int) -> None:
        outcome = simulate(Piece(cell.setup, methods, study.metrics, 0, trials, study.open_metrics))
        assert not any(cause.bug for result in outcome.results for cause, _ in result.failures.values())

    def draw(trials: int) -> None:
        for number in range(trials // task.block_size):
            task.draw(number)

    return least(*(per_trial(run, task.block_size) for run in (ours, numpy_version, draw)))
