"""What it costs to keep outputs that are vectors, or that have many keys."""

import os
import shutil
import time

from measuring import REPEATS, row, table

from mcsim.core.trial_sets import TrialSet
from mcsim.engine.allocation import allocate, work_unit
from mcsim.engine.planning import plan
from mcsim.engine.recording import record_result
from mcsim.runtime.simulation import simulate
from mcsim.scenario import read_scenario
from mcsim.store import StoreLocation, StoreWriter

SCALE = float(os.environ.get("MCSIM_SCALE", 1))
_UNIT = 256  # Trials in a work unit.


def outputs() -> None:
    """Microseconds a trial in one process, but for drawing: to call a method and collect its result, and to write."""
    table("Returned", "Trials", "Collecting", "Writing", "Both", "Beyond one number")
    totals = []
    for name, method, size, trials in [
        ("One number", _first, 1, 8192),
        ("A vector of 2,000", _vector, 2000, 8192),
        ("200 keys", _keys, 200, 256),
        ("2,000 keys", _keys, 2000, 256),
    ]:
        count = max(int(trials * SCALE), 2)
        runs = [_measure(method, size, count) for _ in range(REPEATS)]
        drawing, computing, writing = (1e6 * min(seconds) / count for seconds in zip(*runs, strict=True))
        collecting = computing - drawing
        totals.append(collecting + writing)
        row(name, count, collecting, writing, totals[-1], totals[-1] - totals[0])


def _draw(rng, *, size: int):
    return rng.random(size)


def _first(data):
    return data[0]


def _vector(data):
    return data


def _keys(data):
    return {f"key{number}": value for number, value in enumerate(data.tolist())}


def _measure(method, size: int, trials: int) -> tuple[float, float, float]:
    """Return the seconds to draw these trials alone, to compute them whole, and to store them."""
    source = {"task": "custom", "generate": {"type": _draw, "size": size}, "methods": {"m": method}}
    (study,) = read_scenario({"trials": trials, "studies": {"s": source}}).studies
    (cell,) = study.cells
    shutil.rmtree("store.zarr", ignore_errors=True)
    drawing = computing = writing = 0.0
    with StoreWriter.opened(StoreLocation("store.zarr")) as store:
        stored = store.study("s", "custom", [])
        allocate(study, stored)
        (group,) = plan(study, stored)
        store.flush()
        for start in range(0, trials, _UNIT):
            part = TrialSet.span(start, min(start + _UNIT, trials))
            drawing += simulate(work_unit(study, cell.config, [], part)).seconds
            unit = work_unit(study, cell.config, cell.methods.values(), part)
            began = time.perf_counter()
            result = simulate(unit)
            computed = time.perf_counter()
            record_result(stored, group, result, list(group.deliveries(unit, part, result)))
            store.spill()
            if part.stop == trials:
                store.flush()
            computing += computed - began
            writing += time.perf_counter() - computed
    return drawing, computing, writing
