"""The engine and the store know a task only through the interface that this module defines."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Protocol, Self

import numpy as np

from mcsim.components import Component, Parameter, Positive, Spec, Varying
from mcsim.core.arrays import Array, Floats, Function
from mcsim.core.errors import InputError
from mcsim.core.formula import Formula
from mcsim.core.memo import Memo, lazy
from mcsim.core.outputs import Output
from mcsim.core.returned import entries_of
from mcsim.core.seeds import Seeds
from mcsim.estimators.members import Members
from mcsim.kernels.lanes import WIDTH

Signal = Annotated[Formula | Spec, Varying()]
Values = dict[str, Any]
"""Values hold an array for each metric, (trials,) or (trials, models)."""
RESULT = "(result)"
"""This name, among the `metrics` of `Task.evaluate`, asks for what the method returned, as users' metrics get it:
under this key, a sequence with one entry a trial."""


@dataclass(frozen=True)
class Metric(Output):
    """A metric is an output that a study can ask for. `spec` is the function that computes one of a user's."""

    spec: Spec | None = None


SECONDS = Metric("seconds", "the time that the method took; for a batched one, its block's time a trial")


class Block(ABC):
    """A block holds the data of `size` trials from number `first`, and the work on them that methods share.

    A method is handed the attributes that it names. Those in `per_trial` have the trials on their first axis.
    """

    per_trial: ClassVar[frozenset[str]]
    volatile: ClassVar[frozenset[str]] = frozenset()
    """Attributes that are drawn again for each user's function, where they cannot be copied."""
    first: int
    size: int

    @lazy
    def memo(self) -> Memo:
        """The memo keeps the work that methods share on these trials. A component's result is under its spec's key."""
        return Memo()

    def hand(self, name: str, *, batched: bool) -> Any:
        """Return an attribute for a native function, which sees the whole block or else its one trial."""
        value = getattr(self, name)
        return value[0] if not batched and name in self.per_trial else value

    def plain(self, name: str, *, batched: bool) -> Any:
        """Return an attribute for a function that is not native, and may want a plainer form than mcsim's own."""
        return self.hand(name, batched=batched)

    def part(self, trials: range) -> Self:
        """Return the block of those trials. Only a task that sets `trials_together` is asked for one."""
        raise NotImplementedError

    @abstractmethod
    def take(self, trial: int) -> Self:
        """Return a block of that trial alone."""

    @abstractmethod
    def data(self) -> dict[str, Any]:
        """Return what `replay` shows of the block's first trial, from which its digest is also made."""


class Method(Protocol):
    """A method is a spec that is ready for one cell. Calling it with a block gives what its function returns."""

    spec: Spec

    def __call__(self, block: Block) -> Any: ...


TASKS: dict[str, type["Task"]] = {}


class Task(ABC):
    """A task is a kind of study, and an instance is one cell made ready to run trials. A subclass registers itself.

    The keyword-only parameters of `__init__` are the task's study keys, with components as Specs. It checks them,
    and leaves costly work until first use: it runs for every cell before any trial.
    """

    name: ClassVar[str]
    version: ClassVar[int] = 1
    """Raise the version whenever the task's data or metrics change beyond rounding."""
    data_keys: ClassVar[tuple[str, ...]]
    """The study keys that draw the data. Cells that agree in them see the same data."""
    method_kinds: ClassVar[tuple[str, ...]] = ("method",)
    handed: ClassVar[frozenset[str]]
    """The attributes of its blocks that a method may name."""
    hidden: ClassVar[frozenset[str]] = frozenset({"truth"})
    """The attributes that only a user's metric may name."""
    descriptive_keys: ClassVar[tuple[str, ...]] = ()
    """The study keys that reach only `constants` and `hidden`, so that changing one changes no method's trials."""
    metrics: ClassVar[tuple[Metric, ...]]
    default_metrics: ClassVar[tuple[str, ...]] = ("loss", "oracle_loss")
    open_metrics: ClassVar[bool] = False
    """Whether methods name their own metrics, by returning them."""

    mcsim_component: ClassVar[Component]
    """The task as a component whose parameters are its study keys."""

    seeds: Seeds
    n: int
    block_size: int
    """Trials drawn from one generator. It may depend on the data settings alone."""
    trial_by_trial = False
    """Whether a trial costs so much that batched functions, too, get blocks of one. Then none is computed unasked."""
    trials_together = 1
    """How many such trials built-ins may still take at once, as a `part` of a block. Each keeps its own generator."""
    former_block_size: int | None = None
    """The block size in stores of format 1, if that is not the same."""
    draws_spans = False
    """Whether `draw_span` can draw any run of trials at once, with the data that each has alone."""
    resources: Mapping[str, Any]
    """What the components among a method's parameters, and its `check`, may name."""

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            TASKS[cls.name] = cls
            cls.mcsim_component = Component("task", cls.name, cls, version=cls.version, native=True, trusted=True)

    @classmethod
    def options(cls, component: Component) -> dict[str, Parameter]:
        """Return the scenario parameters that this task adds to a method's own. An override adds to these."""
        return {} if component.trusted else {"timeout": Parameter(Positive | None, None)}

    @classmethod
    def defaults(cls, keys: Collection[str]) -> tuple[str, ...]:
        """Return the metrics of a study that lists none, and that gives these study keys."""
        return cls.default_metrics

    def sizes(self) -> tuple[int, ...]:
        """Return what decides how many random numbers of a block go to each trial. A task with no `n` overrides it."""
        return (self.n,)

    @abstractmethod
    def draw(self, number: int) -> Block:
        """Draw the block with that number."""

    def draw_span(self, trials: range) -> Block:
        """Draw those trials as one block, if the task `draws_spans`."""
        raise NotImplementedError

    @abstractmethod
    def evaluate(self, block: Any, method: Method, metrics: Collection[str]) -> Values:
        """Run a method and score it. It may return more than `metrics`, and must return what `unusable` needs."""

    def measure(self, block: Any, metrics: Collection[str]) -> Values:
        """Compute the metrics that belong to the trials of a block, and to no method."""
        return {}

    def unusable(self, values: Values) -> dict[str, Any]:
        """Return each reason to fail trials, with the trials (trials,) that it fails. This runs for every block."""
        loss = values["loss"]
        return {} if all_finite(loss) else {"the fit or its loss is not finite": ~np.isfinite(loss)}

    def takes_blocks(self, method: Spec) -> bool:
        """Tell whether a method is run on a whole block at once, and not trial by trial."""
        return method.component.batched

    def is_estimand(self, name: str, values: Values) -> bool:
        """Tell whether what a method returned under that name, among these `values`, is an estimate with a truth."""
        return False

    def resources_for(self, method: Spec) -> Mapping[str, Any]:
        """Return the `resources` as that method or metric sees them."""
        return self.resources

    def check_data(self) -> None:
        """Refuse data that it takes long to find unfit. Unlike `__init__`, this runs only as the scenario is read."""
        return

    def check(self, method: Spec, metrics: Collection[str]) -> None:
        """Refuse a method that makes no sense in this cell, or for these metrics."""
        method.require(self.handed | {"rng"})

    def details(self, block: Any, method: Method) -> dict[str, Any]:
        """Return what `replay` shows of a method in a block of one trial: `weight` (models,), and others (n,)."""
        return {}

    def members(self) -> Members:
        """Return the parameters of each model."""
        return {}

    def constants(self) -> dict[str, Array | float]:
        """Return what is stored of every cell, whatever its metrics: each a number, or one value for each model."""
        return {f"model_{name}": values for name, values in self.members().items()}

    def exact(self, metrics: Collection[str], method: Spec | None) -> dict[str, Array | float]:
        """Compute those `metrics` that need no trials: a method's, or without a method the shared ones."""
        return {}


def only_data(data: Any) -> dict[str, Any]:
    """Stand in for the methods of a study that has none. The numbers that the generator names can be its metrics."""
    entries = entries_of(data) or []
    return {"drawn": 1} | {str(name): value for name, value in entries if isinstance(value, int | float | np.number)}


only_data.mcsim_component = Component("method", "data", only_data, trusted=True)  # type: ignore[attr-defined]


def all_finite(values: Floats) -> bool:
    """Tell quickly whether all values are finite. The answer may also be no if their sum overflows."""
    return math.isfinite(values[0] if values.shape == (1,) else np.add.reduce(values))


def block_size(n: int, values: int) -> int:
    """Return about as many trials of size n as hold that many `values`, and at most 1,008.

    An odd multiple of the kernels' width keeps the rows of an array from competing for the same cache lines.
    """
    return WIDTH * (min(values // (n * WIDTH), 63) | 1)


def signal_values(signal: Function, x: Floats) -> Floats:
    """Evaluate the signal (m,) at the points x, and refuse a wrong shape or a value that is not finite."""
    with np.errstate(all="ignore"):
        values = np.asarray(signal(x), dtype=float)
    if values.shape != (len(x),):
        raise InputError(f"must give one value for each of {len(x)} points, not the shape {values.shape}", key="signal")
    if not np.isfinite(values).all():
        bad = np.argmin(np.isfinite(values))
        raise InputError(f"must be finite, but is {values[bad]} at x = {x[bad]}", key="signal")
    return values


def norm_of(mean_square: float) -> float:
    """Return what `normalize` divides a signal by. Refuse one that is zero up to rounding, as sin 2πx at n = 2 is."""
    if not 1e-26 < mean_square < np.inf:
        raise InputError("cannot be normalized: it is zero on the design, or too large to square", key="signal")
    return float(np.sqrt(mean_square))
