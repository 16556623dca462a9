"""These types hold a scenario once it is read, with every formula worked out, and the limits bound its size."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from mcsim.components import Spec
from mcsim.core.arrays import Array, Level
from mcsim.core.errors import Location
from mcsim.core.memo import lazy
from mcsim.core.outputs import MODEL, Output
from mcsim.runtime.cell_config import CellConfig
from mcsim.scenario.shards import Shard
from mcsim.tasks import Metric
from mcsim.usercode.bundles import Bundle

# Each limit is far above real use, and turns a slip of the finger into a message.
MAX_N = 1_000_000
MAX_MODELS = 100_000
MAX_FACTORS = 20
MAX_CELLS = 100_000
MAX_TRIALS = 10**9
MAX_CELL_MODELS = 20_000_000
"""This bounds cells times the largest family, as the process that runs the study holds a description of each."""
MAX_STORED_BYTES = 10**12


@dataclass(frozen=True)
class Target:
    """A target is the standard error at which a cell has had enough trials.

    It is reached when the standard error is at most `mcse`, or at most `relative_mcse` times the statistic. Either may
    be 0, for not given. `metric` may be None for a statistic that implies it. Only `mcsim.analysis` knows the
    statistics, so `places` is for it to report a wrong name at. The method `control` serves as a control variate.
    """

    metric: str | None
    statistic: str
    mcse: float
    relative_mcse: float
    max_trials: int
    places: Mapping[str, Location]
    control: str | None = None


@dataclass(frozen=True)
class Goal:
    """A goal is the `value` that a solve seeks of a statistic. Its `target` names that, and says when to stop."""

    value: float
    target: Target


FIRST_POSITIONS = tuple(step / 8 for step in range(9))
"""A solve's first trials run at these positions of its interval."""


@dataclass(frozen=True)
class Interval:
    """An interval is the values of a `variable` among which a study solves, or the `whole` numbers among them.

    Positions run along it from 0 to 1, on a logarithmic scale if it is positive.
    """

    variable: str
    low: float
    high: float
    whole: bool

    def level(self, position: float) -> float:
        """Return the value at a position, rounded to a level."""
        if position in (0, 1):
            return self.high if position else self.low
        if self.low > 0:
            value = self.low * math.pow(self.high / self.low, position)
        else:
            value = self.low + position * (self.high - self.low)
        digits = 0 if self.whole else math.ceil(6 + math.log10(self.density(value)))
        value = round(value, digits)
        return int(value) if value == int(value) else value

    def position(self, value: float) -> float:
        if self.low > 0:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)

    def density(self, value: float) -> float:
        """Return the derivative of the position."""
        return 1 / (value * math.log(self.high / self.low) if self.low > 0 else self.high - self.low)


@dataclass(frozen=True)
class Cell:
    """A cell is one combination of a study's levels, with all that is needed to run its trials.

    `methods` lacks the excluded ones, and with all excluded there is no `config`. With a `precision`, `trials` is at
    first the least number, and is raised until that is reached. It is the most that any method runs, and the methods
    in `fewer` stop earlier. Where the study solves, each method has one of the `goals`.
    """

    levels: Mapping[str, Level]
    trials: int
    config: CellConfig | None
    methods: Mapping[str, Spec]
    constants: Mapping[str, Array | float]
    models: int
    block_size: int
    trial_by_trial: bool = False
    precision: tuple[Target, ...] = ()
    fewer: Mapping[str, int] = field(default_factory=dict)
    goals: Mapping[str, Goal] = field(default_factory=dict)

    @property
    def stride(self) -> int:
        """Return how many trials of a batched method are computed together."""
        return 1 if self.trial_by_trial else self.block_size

    def trials_of(self, label: str | None) -> int:
        """Return the trials of a method, or with no label those of the shared metrics."""
        return self.trials if label is None else min(self.fewer.get(label, self.trials), self.trials)

    def with_trials(self, trials: Mapping[str, int]) -> "Cell":
        """Return the cell with these trials of its methods."""
        most, fewer = most_and_fewer(trials, self.methods)
        return replace(self, trials=most, fewer=fewer)

    def width_of(self, outputs: Iterable[Output]) -> int:
        """Return how many values these outputs have in one trial."""
        return sum([self.models ** output.dims.count(MODEL) for output in outputs])

    @property
    def label(self) -> str:
        """Return the levels as text, as in `n=10, sd=1`."""
        return ", ".join(f"{factor}={level}" for factor, level in self.levels.items())


def most_and_fewer(trials: Mapping[str, int], labels: Collection[str]) -> tuple[int, dict[str, int]]:
    """Return the most trials that any of a cell's methods runs, and the trials of those that run fewer."""
    most = max([trials[label] for label in labels or trials], default=0)
    return most, {label: trials[label] for label in labels if trials[label] < most}


@dataclass(frozen=True)
class Study:
    """A study is a grid of cells of one task, with the methods that it compares and the metrics that it stores.

    With `open_metrics`, all that the methods return is stored, beside `metrics`. `written` is what each level stands
    for, as plain data. `define` tells what the study now says of a cell and method that it may no longer list, given
    each factor's level and what that stands for: the cell config and the method, either of them None where it cannot
    be read. A `provisional` study may yet ask for more trials. With a `shard`, only its part of them is run.

    A study that solves has an `interval`, whose variable is its last factor. Its cells need not fill the grid, and
    `cells_at` reads further ones, given their levels.

    `about` and `as_written` are for readers, and no part of any definition.
    """

    name: str
    task: str
    factors: Mapping[str, list[Level]]
    estimators: list[str]
    metrics: tuple[Metric, ...]
    open_metrics: bool
    cells: list[Cell]
    seed: int
    written: Mapping[str, list[Any]]
    define: Callable[[Mapping[str, tuple[Level, Any]], str | None], tuple[CellConfig | None, Spec | None]]
    plugins: Bundle
    cells_at: Callable[[Sequence[Mapping[str, Level]]], list[Cell]]
    interval: Interval | None = None
    provisional: bool = False
    shard: Shard | None = None
    about: str | None = None
    as_written: Mapping[str, Mapping[str, Any]] | None = None

    @property
    def is_fixed_grid(self) -> bool:
        """Tell whether its trials are known beforehand, as they are without a `precision` or a `solve`."""
        return not self.interval and not any(cell.precision for cell in self.cells)

    @lazy
    def random_metrics(self) -> dict[bool, list[Metric]]:
        """These are the metrics that have a value in each trial, by whether methods share them."""
        random = [metric for metric in self.metrics if not metric.exact]
        return {shared: [metric for metric in random if metric.shared == shared] for shared in (False, True)}


@dataclass(frozen=True)
class Scenario:
    """A scenario is the studies of one YAML file or dict, with its plugins.

    `path` is as the user gave it, or None for a dict. `labels` are those of the methods in each study of the file, also
    in one that was not chosen.
    """

    path: str | None
    text: str
    studies: list[Study]
    plugins: Bundle
    labels: list[list[str]]


def stored_bytes(study: Study) -> int:
    """Return the size of a study's results before compression, which leaves random numbers almost as they are.

    It lacks metrics that the methods name themselves, and trials that a `precision` will add.
    """
    return sum(cell_bytes(cell, study.metrics) for cell in study.cells)


def cell_bytes(cell: Cell, metrics: Sequence[Metric]) -> int:
    """Return the size of a cell's results: eight bytes for each value, and one for each status."""
    if not cell.methods:
        return 0
    results = sum(map(cell.trials_of, cell.methods))
    drawn = (metric for metric in metrics if not metric.exact)
    values = sum((cell.trials if metric.shared else results) * cell.width_of([metric]) for metric in drawn)
    return 8 * values + results


def in_units(size: float) -> str:
    """Write a number of bytes with its unit, as in 1.2 GB."""
    for unit in "bytes", "kB", "MB", "GB":
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"
