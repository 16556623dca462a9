"""This module makes a cell from a study's keys and one level of each factor."""

from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Annotated, Any, TypeVar, cast

from annotated_types import Le

from mcsim.components import REQUIRED, Spec
from mcsim.core.errors import InputError, nearest
from mcsim.runtime.cell_config import CellConfig
from mcsim.runtime.simulation import prepared
from mcsim.scenario.budgets import Budget, read_budget
from mcsim.scenario.common_numbers import stand_ins
from mcsim.scenario.grid import Choice, Exclusion
from mcsim.scenario.model import MAX_MODELS, MAX_N, Cell, Interval, most_and_fewer
from mcsim.scenario.nodes import Node
from mcsim.scenario.scope import Scope
from mcsim.scenario.solving import read_goals
from mcsim.scenario.values import ValueReader
from mcsim.tasks import Metric, Task

T = TypeVar("T")

Choices = Mapping[str, Choice]
"""The choices of a cell are one level of each factor."""

_STAND_INS = {"signal": 1, "density": 1, "noise": None, "family": None}
"""These study keys do not depend on each other. Each has a value that is never at fault, or None for its default."""


@dataclass
class CellReader:
    """A cell reader reads and checks the cells of one study.

    `node` is the study, and its `keys` include the scenario's defaults. `trials`, if given, overrides the scenario's
    own. `used` gathers the factors and variables that results depend on. `metric_nodes` are the user's own metrics.
    Cells that differ only in the `common` factors draw the same random numbers. A study that solves has an
    `interval`.
    """

    node: Node
    task: type[Task]
    keys: Mapping[str, Node]
    factors: Mapping[str, list[Choice]]
    methods: Mapping[str, Node]
    exclusion: Exclusion
    metrics: tuple[Metric, ...]
    seed: int
    trials: int | None
    values: ValueReader
    metric_nodes: Mapping[str, Node] = field(default_factory=dict)
    steps: Mapping[str, Node] = field(default_factory=dict)
    common: frozenset[str] = frozenset()
    interval: Interval | None = None

    def __post_init__(self) -> None:
        self.problems = self.values.problems
        self.used: set[str] = set()
        self.used_steps: set[str] = set()
        self._task_keys = self.task.mcsim_component.parameters
        self._metric_names = [metric.name for metric in self.metrics]
        self._linking = {name for name, levels in self.factors.items() if any(len(c.variables) > 1 for c in levels)}
        self._sound_sizes: set[Node] = set()
        self._sound_data: set[str] = set()
        self._parts: dict[Hashable, dict[tuple[str, ...], dict[Hashable, Any]]] = {}

    def cell(self, choices: Choices) -> Cell:
        """Read the cell at these levels. Each part is checked even if another is wrong, and then it raises Reported."""
        levels = {factor: choice.level for factor, choice in choices.items()}
        config = task = None
        methods = {}
        with self.problems.all_or_nothing():
            labels = self.exclusion.remaining(self.methods, choices, self._scope(choices))
            with self.problems.collecting():
                budget = self._once(choices, "trials", self._budget)
            if labels or not self.methods:
                with self.problems.collecting():
                    config = self.config(choices)
                    task = self._prepare(config)
                if task is None:
                    self._check_apart(choices)
            for label in labels:
                with self.problems.collecting():
                    methods[label] = self.method(choices, label)
                    if task:
                        self._check(task, methods[label])
        trials, fewer = most_and_fewer(budget.trials, methods)
        new_cell = partial(Cell, levels, trials, precision=budget.precision, fewer=fewer, goals=budget.goals)
        if task is None:
            return new_cell(None, {}, {}, 0, 1)
        return new_cell(config, methods, task.constants(), _models(task), task.block_size, task.trial_by_trial)

    def config(self, choices: Choices) -> CellConfig:
        """Read the cell config at these levels."""
        config = self._once(choices, "config", partial(self._seeded_config, choices))
        if self.interval:
            config = replace(config, point=choices[self.interval.variable].level)
        if not self.metric_nodes:
            return config
        return replace(config, metrics=self._once(choices, "metrics", self._metrics))

    def method(self, choices: Choices, label: str) -> Spec:
        """Read the method with this label at these levels."""
        return self._once(choices, ("method", label), partial(self._method, label))

    def _once(self, choices: Choices, part: Hashable, read: Callable[[ValueReader], T]) -> T:
        """Read a part once for each combination of the levels that it looks at."""
        memo = self._parts.setdefault(part, {})
        for factors, known in memo.items():
            if (key := tuple(map(choices.get, factors))) in known:
                return cast(T, known[key])
        scope = self._scope(choices)
        value = read(self.values.in_scope(scope))
        if part != "trials" or self.interval:  # A goal sets cells apart, and a number of trials does not.
            self.used |= scope.used_for_value | scope.factors(scope.used_for_value)
        consulted = scope.factors(scope.used_for_value | scope.used_for_default)
        factors = tuple(sorted(consulted | self._linking))  # Those decide which names exist.
        memo.setdefault(factors, {})[tuple(map(choices.get, factors))] = value
        return value

    def _scope(self, choices: Choices) -> Scope:
        variables = {"n": self.keys["n"]} if "n" in self.keys and "n" in self._task_keys else {}
        for choice in choices.values():
            variables |= choice.variables
        return Scope(variables, {name: factor for factor, choice in choices.items() for name in choice.variables})

    def _budget(self, reader: ValueReader) -> Budget:
        if self.interval:
            return read_goals(self.keys["solve"], self.methods, self.trials, reader)
        if self.trials:
            return Budget(dict.fromkeys(self.methods, self.trials))
        return read_budget(self.node, self.keys, self.methods, reader)

    def _seeded_config(self, choices: Choices, reader: ValueReader) -> CellConfig:
        config = self._config(reader)
        if not self.common:
            return config
        levels = {factor: choice.level for factor, choice in choices.items()}
        return replace(config, common=stand_ins(self.task, self.keys, levels, self.common, reader))

    def _check_apart(self, choices: Choices) -> None:
        """Prepare the task for each key that may have a fault, with the others set aside: it stops at the first."""
        keys = [key for key in _STAND_INS if key in self._task_keys]
        for key in keys:
            with self.problems.collecting():
                reader = self.values.in_scope(self._scope(choices))
                self._prepare(self._config(reader, aside=[other for other in keys if other != key]))

    def _config(self, reader: ValueReader, aside: Collection[str] = ()) -> CellConfig:
        """Read the cell config, with stand-ins for the keys that are set `aside`."""
        scope = reader.scope
        given = {key: self.keys[key] for key in self._task_keys if key in self.keys}
        given |= {key: scope.lookup(key) for key in self._task_keys if key in scope.variables}
        given = {key: node for key, node in given.items() if key not in aside}
        if "signal" in aside:  # Its stand-in is constant, and so has no standard deviation to scale.
            given.pop("normalize", None)
        given |= {key: Node(_STAND_INS[key], self.node.where) for key in aside if _STAND_INS[key]}
        if (n := self._task_keys.get("n")) and n.default is REQUIRED:  # First, since most other keys depend on it.
            if "n" not in given:
                raise self.node.error("needs `n`. Add a line such as `n: 100`, or make it a factor")
            if given["n"] not in self._sound_sizes:
                reader.read(given["n"], Annotated[n.annotation, Le(MAX_N)])
                if isinstance(given["n"].value, int):
                    self._sound_sizes.add(given["n"])
        return CellConfig(self.seed, reader.spec(self.task.mcsim_component, given, self.node.where, {}))

    def _method(self, label: str, reader: ValueReader) -> Spec:
        return self._with_steps(
            reader.component(self.methods[label], self.task.method_kinds, self.task.options), reader
        )

    def _metrics(self, reader: ValueReader) -> dict[str, Spec]:
        metrics = {}
        with self.problems.all_or_nothing():
            for name, node in self.metric_nodes.items():
                with self.problems.collecting():
                    metrics[name] = self._with_steps(reader.component(node, ["metric"]), reader)
                    metrics[name].require(self.task.handed | self.task.hidden | {"result", "rng"})
        return metrics

    def _with_steps(self, spec: Spec, reader: ValueReader, before: str | None = None) -> Spec:
        """Give a spec the steps that it names, which for a step are those that are listed `before` it."""
        labels, steps = list(self.steps), {}
        earlier = labels[: labels.index(before)] if before else labels
        for name in spec.component.needs:
            if name in earlier:
                self.used_steps.add(name)
                step = reader.component(self.steps[name], ["step"], Task.options)
                steps[name] = self._with_steps(step, reader, name)
                steps[name].require(self.task.handed | {"rng"})
            elif name in labels:
                raise self.steps[str(before)].error(f"names the step {name}, which must be listed before it")
            elif name not in self.task.handed | self.task.hidden and (close := nearest(name, earlier, 0.8)):
                problem = f"{spec.component.title} names {name}, which is no step. Did you mean '{close}'?"
                raise InputError(problem, spec.component.where or spec.where)
        return replace(spec, steps=steps) if steps else spec

    def _prepare(self, config: CellConfig) -> Task:
        """Prepare the task, which finds the mistakes that need the cell's data: a signal that is not finite, say."""
        task = prepared(config)
        if config.key not in self._sound_data:
            with config.spec.located():
                task.check_data()
            self._sound_data.add(config.key)
        if (models := _models(task)) > MAX_MODELS:
            problem = f"the family has {models:,} members, and may have {MAX_MODELS:,}. Thin it out"
            raise InputError(problem, config.spec.places.get("family", config.spec.where))
        return task

    def _check(self, task: Task, method: Spec) -> None:
        with method.located():
            task.check(method, self._metric_names)
            method.bind(task.resources_for(method))


def _models(task: Task) -> int:
    """Return the size of the task's family, or 0 if it has none."""
    return len(next(iter(task.members().values()), ()))
