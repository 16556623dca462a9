"""Each signal, design, noise, partition and metric of the tasks with a random design, beside batched NumPy.

The NumPy versions hold every bin of every model in one array (trials, bins). What the true distribution says of each
bin is computed once a cell.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from denoising import LAWS, RNG
from selection import FORMULA, GRID, bin_sums, smooth_signal

from mcsim.estimators import selection

SIZES = 60, 1000
PLACES = np.array([0.1, 0.13, 0.15, 0.23, 0.25, 0.40, 0.44, 0.65, 0.76, 0.78, 0.81])
LEVELS = np.cumsum([0, 4, -5, 3, -4, 5, -4.2, 2.1, 4.3, -3.1, 2.1, -4.2])
HEIGHTS = [4, 5, 3, 4, 5, 4.2, 2.1, 4.3, 3.1, 5.1, 4.2]
WIDTHS = [0.005, 0.005, 0.006, 0.01, 0.01, 0.03, 0.01, 0.01, 0.005, 0.008, 0.005]
ON_THE_PLANE = "0.5 + 0.4 * sin(7 * x1) * x2"

SIGNALS = {
    "sine": lambda x: np.sin(2 * np.pi * x),
    "heavisine": lambda x: 4 * np.sin(4 * np.pi * x) - np.sign(x - 0.3) - np.sign(0.72 - x),
    "wave": lambda x: 0.5 + 0.2 * np.cos(4 * np.pi * x) + 0.1 * np.cos(24 * np.pi * x),
    "doppler": lambda x: np.sqrt(x * (1 - x)) * np.sin(2.1 * np.pi / (x + 0.05)),
    "ramp": lambda x: x - (x >= 0.37),
    "blocks": lambda x: LEVELS[np.searchsorted(PLACES, x)],
    "bumps": lambda x: sum(
        g / np.square(np.square(1 + np.abs(x - t) / w)) for t, g, w in zip(PLACES, HEIGHTS, WIDTHS, strict=True)
    ),
}
FUNCTIONS = SIGNALS | {FORMULA: smooth_signal, ON_THE_PLANE: lambda x: 0.5 + 0.4 * np.sin(7 * x[..., 0]) * x[..., 1]}


class Design(NamedTuple):
    """`quantile` maps uniform values to points."""

    written: object
    quantile: Callable[[np.ndarray], np.ndarray]
    dimension: int = 1


DESIGNS = {
    "uniform": Design("uniform", lambda u: u),
    "density": Design({"type": "density", "formula": "0.5 + x"}, lambda u: np.sqrt(0.25 + 2 * u) - 0.5),
    "plane": Design({"type": "uniform", "dimension": 2}, lambda u: u, 2),
}


class Cell:
    def __init__(self, n, design="uniform", signal=FORMULA, partition="regular"):
        self.n, self.design, self.signal = n, DESIGNS[design], FUNCTIONS[signal]
        self.models = models = getattr(selection, partition)(n, self.design.dimension)
        self.pieces = np.array([[*models.pieces_of(model), -1][:2] for model in range(len(models))]).T
        side = (np.arange(840) + 0.5) / 840
        grid = GRID if self.design.dimension == 1 else np.dstack(np.meshgrid(side, side)).reshape(-1, 2)
        s = self.signal(points := self.design.quantile(grid)[None])
        self.mass, total, squares, self.margin = self.sums(points, None, s, s**2, np.abs(2 * s - 1)) / s.size
        self.level, self.bias = total / self.mass, squares - total**2 / self.mass

    def draw(self, trials):
        return self.design.quantile(RNG.random((trials, self.n, 2)[: 1 + self.design.dimension]))

    def sums(self, x, *columns):
        """Each column's sums (trials, bins)."""
        models = self.models
        if self.design.dimension == 2:
            squares = [((x[..., 0] * k).astype(int) * k + (x[..., 1] * k).astype(int), k * k) for k in models.bins]
            return np.array([np.hstack([bin_sums(*each, values) for each in squares]) for values in columns])
        cells, (low, high) = np.searchsorted(models.edges, x, "right"), models.ends.T
        running = [bin_sums(cells, len(models.edges), values).cumsum(axis=1) for values in columns]
        return np.array([each[:, high] - each[:, low] for each in running])

    def by_model(self, bins):
        pieces = np.add.reduceat(bins, self.models.starts[:-1], axis=1)
        if (self.pieces[1] < 0).all():
            return pieces
        pieces = np.pad(pieces, ((0, 0), (0, 1)))
        return pieces[:, self.pieces[0]] + pieces[:, self.pieces[1]]


cell_of = cache(Cell)


def regression(cell, trials, every_metric, noise="gaussian"):
    x = cell.draw(trials)
    y = cell.signal(x) + ((0.5 + x) * RNG.standard_normal(x.shape) if noise == "growing" else LAWS[noise](x.shape[:2]))
    count, total = cell.sums(x, None, y)
    mean = np.where(count < 2, np.nan, total / count)
    risk, gaps = (np.vecdot(y, y)[:, None] - cell.by_model(total * mean)) / cell.n, (mean - cell.level) ** 2
    p1, bias = cell.by_model(cell.mass * gaps), cell.by_model(cell.bias)
    if not every_metric:
        return risk, p1 + bias
    p2 = cell.by_model(count * gaps) / cell.n
    return risk, p1 + bias, p1 + p2, p1, p2, risk + p2 - bias - 1


def density(cell, trials, every_metric):
    """The cell's design is the density, ½ + x."""
    share, widths = cell.sums(cell.draw(trials), None)[0] / cell.n, np.diff(cell.models.edges[cell.models.ends]).T
    error = cell.by_model((share - cell.mass) ** 2 / widths)
    risk, loss = -cell.by_model(share**2 / widths), error + 13 / 12 - cell.by_model(cell.mass**2 / widths)
    return (risk, loss, 2 * error) if every_metric else (risk, loss)


def classification(cell, trials, every_metric):
    x = cell.draw(trials)
    count, ones = cell.sums(x, None, RNG.random((trials, cell.n)) < cell.signal(x))
    risk = cell.by_model(np.minimum(ones, count - ones)) / cell.n
    loss = cell.by_model(cell.margin + np.where(2 * ones > count, -1, 1) * cell.mass * (2 * cell.level - 1)) / 2
    return (risk, loss, loss + (1 - cell.by_model(cell.margin)) / 2 - risk) if every_metric else (risk, loss)


def _select(cell, every_metric, risk, loss, *others):
    """The metrics of the penalty 2D/n."""
    dimensions, rows = cell.models.dimensions, np.arange(len(risk))
    criteria = risk + (2 * dimensions / cell.n + 1e-12 * np.arange(len(dimensions)))  # Ties go to the first model.
    selected, oracle = np.nanargmin(criteria, axis=1), np.nanargmin(loss, axis=1)
    metrics = [loss[rows, selected], loss[rows, oracle]]
    if every_metric:  # Of regular partitions, each of which has a dimension of its own.
        metrics += [selected, oracle, 2 * dimensions / cell.n + 0 * risk, np.isfinite(risk) * 1.0, *others]
    return metrics


@np.errstate(all="ignore")
def numpy_metrics(task, n, settings, every_metric, trials):
    cell, size = cell_of(n, **settings), max(2**16 // n, 64)
    batches = (task(cell, min(size, trials - first), every_metric) for first in range(0, trials, size))
    return [np.concatenate(parts) for parts in zip(*(_select(cell, every_metric, *b) for b in batches), strict=True)]


_EVERY_METRIC = ["loss", "oracle_loss", "selected", "oracle_selected", "penalty", "selectable", "ideal_penalty"]
_NOISES = {"student": {"type": "student", "df": 5}, "growing": {"type": "gaussian", "sd": "0.5 + x"}}


def cases(n):
    def case(task, name, noise=None, metrics=None, **settings):
        study = {"task": task.__name__, "n": n, "methods": [{"type": "dimension", "constant": 2}]}
        if task is density:
            study["density"], settings["design"] = "0.5 + x", "density"
        else:
            study["signal"] = settings.get("signal", FORMULA)
            study["design"] = DESIGNS[settings.get("design", "uniform")].written
        family = "regressogram" if task is regression else "histogram"
        study["family"] = {"type": family, "partition": settings.get("partition", "regular")}
        study |= ({"noise": _NOISES.get(noise, noise)} if noise else {}) | ({"metrics": metrics} if metrics else {})
        version = partial(task, noise=noise) if noise else task
        return f"{task.__name__} {name}", study, partial(numpy_metrics, version, n, settings, bool(metrics))

    for signal in SIGNALS:
        yield case(regression, f"signal {signal}", signal=signal)
    for noise in "growing", "laplace", "student", "uniform", "rademacher":
        yield case(regression, f"{noise} noise", noise)
    for task in regression, classification:
        yield case(task, "design density", design="density")
        yield case(task, "on the plane", design="plane", signal=ON_THE_PLANE)
    for task in regression, density, classification:
        for partition in "two_sizes", "dyadic_two_sizes", "dyadic_split":
            yield case(task, f"partition {partition}", partition=partition)
        yield case(task, "every metric", metrics=_EVERY_METRIC + ["p1", "p2", "delta"] * (task is regression))
