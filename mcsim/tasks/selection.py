"""Regression, density estimation and classification share this protocol of model selection (Arlot 2011)."""

from abc import abstractmethod
from collections.abc import Collection, Mapping
from functools import partial
from typing import Annotated, Any, ClassVar, Self, cast

import numpy as np

from mcsim.components import Component, Kind, NonNegative, Parameter, Spec
from mcsim.core.arrays import Array, Floats, Function, Ints
from mcsim.core.errors import InputError, NotCompilable
from mcsim.core.memo import lazy
from mcsim.core.outputs import MODEL, TRIAL
from mcsim.core.seeds import RandomStream, Seeds
from mcsim.estimators.members import Members
from mcsim.estimators.selection import ByPiece, Estimators, Intervals, ModelFits, Quantity, Refits, from_estimators
from mcsim.estimators.selection.listed import as_function
from mcsim.estimators.selection.refitting import squared_norm_on_unit_interval
from mcsim.tasks.base import RESULT, Block, Method, Metric, Task, Values, block_size

Families = list[Annotated[Spec, Kind("family")]] | None

METRICS = (
    Metric("oracle_loss", "the least loss of any admissible model in that trial", owner="trial"),
    Metric("selected", "the position of the selected model", role="selection"),
    Metric("oracle_selected", "the position of the oracle's model", owner="trial", role="selection"),
    Metric("penalty", "each model's penalty, with the method's factor", dims=(TRIAL, MODEL)),
    Metric("empirical_risk", "each model's P_nγ(ŝ_m)", owner="trial", dims=(TRIAL, MODEL)),
    Metric("selectable", "1 for each model that a penalty F(D) can select", owner="trial", dims=(TRIAL, MODEL)),
    Metric("bias", "each model's least loss, ℓ(s, s_m)", owner="trial", dims=(MODEL,)),
)
RISK = Metric("risk", "each model's expected loss", owner="trial", dims=(MODEL,))

OF_THE_FAMILY = frozenset({"dimensions", "edges", "empirical_risk"})
_NATIVE = frozenset({"fits", "population", "losses"})
_REFITTING_METHODS = ("cross_validation", "vfold_penalty", "resampling")
_REFITTING_METRICS = ("penalty", "empirical_risk", "ideal_penalty")
"""Of the built-ins that need a family, and of the metrics of each model, these serve any estimators."""
_MOST_VALUES = 1 << 24  # In an array with one for each model and each trial of a block.
_FITTED_TOGETHER = 1 << 16  # Estimates at the points of some trials, which then stay in the processor's cache.


class SelectionBlock(Block):
    """A selection block holds the samples `drawn` (trials, n, ...), of which methods see `x`, and any responses `y`."""

    per_trial = frozenset({"x", "y", "empirical_risk"})

    def __init__(self, task: "SelectionTask", first: int, drawn: Floats, y: Floats | None = None) -> None:
        self.task, self.first, self.size, self.drawn, self.y = task, first, len(drawn), drawn, y
        self.x = task.observed(drawn)
        self.n, self.blocks = self.x.shape[1], task.resources.get("blocks")

    @lazy
    def fits(self) -> ModelFits:
        if self.task.refits:
            return self.task.fit_estimators(self)
        return cast(ModelFits, self.task.family.fit(self.x) if self.y is None else self.task.family.fit(self.x, self.y))

    @lazy
    def losses(self) -> ByPiece:
        if isinstance(self.fits, Refits):
            return ByPiece(self.task.losses_of(self.fits))
        return cast(ByPiece, self.population.loss(self.fits))

    @property
    def population(self) -> Any:
        return self.task.population

    @property
    def dimensions(self) -> Ints:
        return self.fits.models.dimensions

    @property
    def edges(self) -> tuple[Floats, ...]:
        return self.task.edges

    @lazy
    def empirical_risk(self) -> Floats:
        return self.fits.models.by_model(self.fits.empirical_risk)

    @property
    def truth(self) -> Function:
        return lambda x: self.task.truth(np.asarray(x, dtype=float))

    def penalty(self, method: Method) -> Quantity:
        """Return a penalty before its `factor`. Trusted ones that differ only in that share it, unless simulated."""
        simulated = method.spec.arguments.get("resamples") or (
            self.task.refits and "rng" in method.spec.component.needs
        )
        if method.spec.trusted and not simulated:
            return cast("Quantity", self.memo.shared(method.spec.function_key, partial(method, self)))
        penalty, pieces = method(self), len(self.fits.models.sizes)
        if not isinstance(penalty, ByPiece):
            return self.fits.for_each_model(penalty)
        if (shape := penalty.values.shape) not in ((1, pieces), (self.size, pieces)):
            raise ValueError(f"the penalty's ByPiece must have the shape ({self.size}, {pieces}), not {shape}")
        return penalty

    def selection(self, method: Method) -> Ints:
        """Return the positions (trials,) of the models that a method selects, with −1 for none."""
        selected, count = np.atleast_1d(method(self)), len(self.fits.models)
        are_positions = selected.shape == (self.size,) and selected.dtype.kind == "i"
        if not are_positions or not -1 <= selected.min() <= selected.max() < count:
            raise ValueError(f"a method that names `fits` must return each trial's model, from 0 to {count - 1}")
        return selected

    def take(self, trial: int) -> Self:
        return self.part(range(trial, trial + 1))

    def part(self, trials: range) -> Self:
        rows = slice(trials.start - self.first, trials.stop - self.first)
        return type(self)(self.task, trials.start, self.drawn[rows], None if self.y is None else self.y[rows])

    def data(self) -> dict[str, Any]:
        responses = {} if self.y is None else {"y": self.y[0]}
        return {"x": self.drawn[0], **responses, "truth": self.task.truth(self.drawn[0])}


class SelectionTask(Task):
    """In a selection task, a method is a penalty that selects a model of the `family`, or returns its own estimate."""

    method_kinds = ("penalty", "method")
    family_type: ClassVar[Any]
    """The class of its families, with their `models`, `fit` and `union`."""

    def __init__(self, seeds: Seeds, n: int) -> None:
        self.seeds, self.n = seeds, n
        self.block_size = block_size(n, 1 << 17)
        self._data = seeds.stream("data")
        self.family: Any = None
        self._no_family = "the study has `family: null`"

    def build_family(self, specs: list[Spec] | None, resources: Mapping[str, Any], default: str) -> None:
        """Build the family. If the `default` does not suit the data, that is a mistake only once it is needed."""
        self.resources = resources
        try:
            if specs:
                self.family = self._union(specs)
                self.resources = {**resources, "models": self.family.models}
                if self.refits:
                    self.trial_by_trial = True
                    if self.family.light:
                        self.trials_together = max(_FITTED_TOGETHER // (self.n * len(self.family.models)), 1)
                else:
                    self.suits()
        except InputError as error:
            error.key = error.key or "family"
            if not specs or [spec.canonical for spec in specs] != [{"type": default}]:
                raise
            self.family, self._no_family = None, f"the default, {default}, cannot be used: {error.message}"

    @property
    def refits(self) -> bool:
        """Tell whether the family is one of any estimators, which has no closed forms."""
        return isinstance(self.family, Estimators)

    def _union(self, specs: list[Spec]) -> Any:
        parts = [self._part(spec) for spec in specs]
        names = {isinstance(part, Estimators): spec.component.name for spec, part in zip(specs, parts, strict=True)}
        if len(names) > 1:
            raise InputError(
                f"the families {names[False]} and {names[True]} cannot be joined: the first has closed forms, and the "
                "second is fitted again for each penalty. Compare them as levels of a `grid`"
            )
        return Estimators.union(parts) if True in names else self.family_type.union(parts)

    def _part(self, spec: Spec) -> Any:
        part = spec.build(self.resources)
        if not spec.component.native and not isinstance(part, self.family_type | Estimators):
            with spec.located():
                return from_estimators(part, name=spec.component.name)
        if not isinstance(part, self.family_type | Estimators):
            raise InputError(
                f"family {spec.component.name} gives {type(part).__name__}, and task {self.name} needs a family of "
                f"mcsim.estimators.{self.name}. Write an estimator of your own as a @mcsim.method",
                spec.where,
            )
        return part

    def suits(self) -> None:
        """Refuse a family that cannot be fitted to this cell's data."""

    @lazy
    def population(self) -> Any:
        """The population is what the true law says of each model: at least its `bias`, and the `loss` of fits."""
        return self.build_population()

    @lazy
    def edges(self) -> tuple[Floats, ...]:
        return tuple(self.family.models.edges_of(model) for model in range(len(self.family.models)))

    @abstractmethod
    def build_population(self) -> Any: ...

    @abstractmethod
    def truth(self, x: Floats) -> Floats:
        """Evaluate the function that is estimated (m,) at the points x."""

    @abstractmethod
    def loss_of(self, estimate: Function, sample: Floats) -> float:
        """Compute the loss of any estimate that was fitted to the points `sample`."""

    @abstractmethod
    def by_piece(self, block: SelectionBlock, metric: str) -> ByPiece:
        """Compute one of the task's own shared metrics for each model."""

    @abstractmethod
    def least_risk(self) -> float:
        """Compute Pγ(s), by which an estimate's risk exceeds its loss."""

    def squared_norm(self, estimate: Function, sample: Floats) -> float:
        """Compute ‖t‖² for any estimate of a density that was fitted to the points `sample`."""
        return squared_norm_on_unit_interval(estimate, sample)

    def fit_estimators(self, block: SelectionBlock) -> Refits:
        """Fit a family of any estimators. Each fit in a trial finds the global generators in the same state."""
        return Refits(
            self.family,
            block.x,
            block.y,
            self.name,
            squared_norm=self.squared_norm,
            before_fit=lambda row: self._fitting.seed_global_state(block.first + row),
        )

    def losses_of(self, fits: Refits) -> Floats:
        """Compute the loss (trials, models) of each of any estimators."""
        members, pairs = range(len(fits.models)), zip(fits.trained, fits.x, strict=True)
        return np.array([[self.loss_of(trained.member(model), x) for model in members] for trained, x in pairs])

    @lazy
    def _fitting(self) -> RandomStream:
        return self.seeds.stream("fitting")

    @lazy
    def _least_risk(self) -> float:
        return self.least_risk()

    def observed(self, drawn: Floats) -> Floats:
        """Return those of the drawn points that methods see."""
        return drawn

    @classmethod
    def options(cls, component: Component) -> dict[str, Parameter]:
        own = {"factor": Parameter(NonNegative, 1)} if component.kind == "penalty" else {}
        return super().options(component) | own

    def members(self) -> Members:
        return self.family.models.members if self.family else {}

    def check(self, method: Spec, metrics: Collection[str]) -> None:
        component = method.component
        method.require(self.handed | {"rng"} | (_NATIVE if component.native else set()))
        per_model = [metric.name for metric in self.metrics if MODEL in metric.dims and metric.name in metrics]
        if self.family is None:
            if component.kind == "penalty" or (OF_THE_FAMILY | _NATIVE) & set(component.needs):
                raise InputError(f"{component.name} needs a `family`, but {self._no_family}")
            if per_model:
                raise InputError(f"the metric {per_model[0]} needs a `family`, but {self._no_family}")
            return
        models = self.family.models
        if self.refits:
            self._check_refitting(method, per_model)
        if "edges" in component.needs and not isinstance(models, Intervals):
            raise InputError(f"{component.name} asks for `edges`, and the family's models are not partitions of [0, 1]")
        if component.kind == "penalty" and not component.native:
            per_model.insert(0, component.name)
        if per_model and not self.refits and len(models) * self.block_size > _MOST_VALUES:
            raise InputError(
                f"{per_model[0]} has a value for each model, which at this n allows "
                f"{_MOST_VALUES // self.block_size:,} models, and the family has {len(models):,}. List fewer `bins`"
            )

    def _check_refitting(self, method: Spec, per_model: list[str]) -> None:
        """Refuse a method or a metric of each model that needs more of the family than to fit it."""
        component, family = method.component, f"family {self.family.name}"
        needs = set(component.needs)
        closed_form = component.trusted and needs & _NATIVE and component.name not in _REFITTING_METHODS
        if closed_form or needs & {"population", "dimensions", "edges"}:
            raise InputError(
                f"{component.name} needs models with a dimension or a closed form, and {family} has neither. "
                f"Use {', '.join(_REFITTING_METHODS)}, or another family"
            )
        for name in per_model:
            if name not in _REFITTING_METRICS:
                raise InputError(
                    f"the metric {name} needs models with a dimension or a closed form, and {family} has neither. "
                    f"Its metrics of each model are {', '.join(_REFITTING_METRICS)}"
                )
        if isinstance(law := method.arguments.get("weights"), Spec) and law.component.kind == "weights":
            weights = law.build(self.resources)
            drawn = weights.scale * weights.multiplicities(np.random.default_rng(0), 8)
            self.family.check_weights(drawn, law.component.name)

    def exact(self, metrics: Collection[str], method: Spec | None) -> dict[str, Array | float]:
        names = [name for name in ("bias", "risk") if name in metrics and method is None]
        return {name: self.family.models.by_model(getattr(self.population, name))[0] for name in names}

    def evaluate(self, block: SelectionBlock, method: Method, metrics: Collection[str]) -> Values:
        component, values = method.spec.component, Values()
        if component.kind == "penalty":
            # A user's penalty with a `factor` of its own has applied it.
            factor = 1 if "factor" in component.parameters else method.spec.arguments["factor"]
            penalty = block.penalty(method)
            selected = block.fits.select(penalty, factor)
            if "penalty" in metrics:
                values["penalty"] = factor * block.fits.by_model(penalty)
        elif "fits" in component.needs:
            selected = block.selection(method)
        else:
            return self.score(block, method, method(block))
        values |= {"loss": block.fits.models.at(block.losses, selected), "selected": selected}
        if RESULT in metrics:
            values[RESULT] = [partial(block.fits.predict, model, trial=t) for t, model in enumerate(selected)]
        return values

    def score(self, block: SelectionBlock, method: Method, result: Any) -> Values:
        """Return the `loss` and RESULT of a method that returns an estimate of its own."""
        if not method.spec.component.batched:
            result = [result]
        elif not isinstance(result, list | tuple | np.ndarray) or len(result) != block.size:
            raise ValueError(f"a batched method must return a list of {block.size} estimates, one for each trial")
        estimates = [as_function(one) for one in result]
        try:
            losses = [self.loss_of(estimate, sample) for estimate, sample in zip(estimates, block.x, strict=True)]
        except NotCompilable:
            raise
        except InputError as error:
            raise ValueError(f"its loss {error.message}") from None
        return {"loss": np.array(losses), RESULT: estimates}

    def takes_blocks(self, method: Spec) -> bool:
        """A compiled method gains nothing by blocks here, since each trial's loss is integrated alone."""
        return method.component.batched and not method.component.compiled

    def unusable(self, values: Values) -> dict[str, Any]:
        if not (reasons := super().unusable(values)) or "selected" not in values:
            return reasons
        none = values["selected"] < 0
        others = {reason: failed & ~none for reason, failed in reasons.items()}
        return {"no model is admissible and has a finite criterion": none, **others}

    def measure(self, block: SelectionBlock, metrics: Collection[str]) -> Values:
        if self.family is None:
            return {}
        fits = block.fits
        oracle = fits.models.minimize(block.losses)
        values = {"oracle_loss": fits.models.at(block.losses, oracle)}
        for name in metrics:
            if name == "oracle_selected":
                values[name] = np.where(oracle < 0, np.nan, oracle)
            elif name == "selectable":
                values[name] = fits.selectable().astype(float)
            elif name == "empirical_risk":
                values[name] = block.empirical_risk
            elif name == "ideal_penalty" and self.refits:
                values[name] = block.losses.values + self._least_risk - block.empirical_risk
            elif name not in values:
                values[name] = fits.by_model(self.by_piece(block, name))
        return values

    def details(self, block: SelectionBlock, method: Method) -> dict[str, Any]:
        (estimate,) = self.evaluate(block, method, [RESULT])[RESULT]
        return {"fitted": estimate(block.drawn[0])}
