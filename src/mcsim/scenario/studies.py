"""From a study's keys to its cells."""

import itertools
import json
import math
import re
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

from mcsim.arrays import Level
from mcsim.errors import InputError, unknown
from mcsim.formula import parse
from mcsim.registry import Count, File, Spec
from mcsim.scenario.catalogue import Catalogue
from mcsim.scenario.grid import Choice, check_name, read_factor, variables_of
from mcsim.scenario.metrics import read_metrics
from mcsim.scenario.model import Cell, Study
from mcsim.scenario.nodes import Node, from_python
from mcsim.scenario.precision import FIRST_TRIALS, Target, read_precision
from mcsim.scenario.problems import Problems
from mcsim.scenario.scope import Scope, Variable
from mcsim.scenario.values import Reader
from mcsim.tasks import TASKS, Setup
from mcsim.tasks.simulation import prepared

T = TypeVar("T")

COMMON_KEYS = ("task", "trials", "grid", "exclude", "methods", "metrics", "precision")
MAX_CELLS = 1_000_000
MAX_TRIALS = 10**10
MOST_BAD_CELLS = 200  # Reading stops after about as many: a mistake in one cell is usually in all.


@dataclass
class Context:
    """What all studies of a scenario share. `trials` overrides the scenario's own."""

    seed: int
    defaults: Mapping[str, Node]
    trials: int | None
    catalogue: Catalogue
    folder: Path
    problems: Problems
    files: dict[Path, File] = field(default_factory=dict)


def read_study(name: str, node: Node, context: Context) -> Study:
    if not re.fullmatch(r"\w([\w .+-]{0,98}[\w+-])?", name) or name.startswith("__") or name == "zarr.json":
        raise node.error("a study's name becomes a folder's: use up to 100 letters, digits, spaces and _ . + -")
    return _StudyReader(node, context).read(name)


class _StudyReader:
    def __init__(self, node: Node, context: Context) -> None:
        self.node, self.context, self.problems = node, context, context.problems
        self.own = node.mapping("study keys, such as task, n and methods")
        self.keys = {**context.defaults, **self.own}
        task = self._required("task")
        if str(task.value).lower() not in TASKS:
            raise task.error(unknown("task", task.plain(), TASKS))
        self.task = TASKS[task.value.lower()]
        self.task_keys = self.task.mcsim_component.parameters
        self.used: set[str] = set()
        self._memo: dict[Hashable, dict[tuple[str, ...], dict[tuple[Any, ...], Any]]] = {}

    def read(self, name: str) -> Study:
        known = [*COMMON_KEYS, *self.task_keys]
        with self.problems.all_or_nothing():
            for key in self.own.keys() - known:
                self.problems.add(self.own[key].error(unknown(f"key of a {self.task.name} study", key, known)))
            with self.problems.collecting():
                self.metrics, open_metrics = read_metrics(self.task, self.keys, self._reader(Scope({})))
            with self.problems.collecting():
                self.methods = self._methods()
            with self.problems.collecting():
                self.factors = self._factors()
        cells, before = [], self.problems.count
        with self.problems.all_or_nothing():
            for choices in itertools.product(*self.factors.values()):
                if self.problems.count > before + MOST_BAD_CELLS:
                    break
                with self.problems.collecting():
                    cells.append(self._cell(dict(zip(self.factors, choices, strict=True))))
        if not any(cell.methods for cell in cells):
            raise self.keys["exclude"].error("is true everywhere, so nothing would run")
        for factor in self.factors.keys() - self.used:
            problem = f"nothing uses {factor}, so its cells would all be the same. Use it in a formula or as ${factor}"
            self.problems.add(self.keys["grid"].value[factor].error(f"{problem}, or remove it"))
        levels = {factor: [choice.level for choice in choices] for factor, choices in self.factors.items()}
        written = {
            factor: [json.loads(choice.variables[factor].json()) for choice in choices]
            for factor, choices in self.factors.items()
        }
        methods, seed = list(self.methods), self.context.seed
        return Study(
            name, self.task.name, levels, methods, self.metrics, open_metrics, cells, seed, written, self._define
        )

    def _define(self, stored: Mapping[str, tuple[Level, Any]], label: str | None) -> tuple[Setup | None, Spec | None]:
        choices = {}
        for factor, (level, written) in stored.items():
            node = from_python(written, self.node.where)
            unlisted = Choice(level, True, variables_of(factor, node, is_study_key=factor in self.task_keys))
            choices[factor] = next((choice for choice in self.factors[factor] if choice.level == level), unlisted)
        setup = method = None
        with self.problems.collecting():
            setup = self._once(choices, "setup", self._setup)
        with self.problems.collecting():
            if label in self.methods:
                method = self._once(choices, ("method", label), partial(self._method, label))
        return setup, method

    def _required(self, key: str) -> Node:
        if key not in self.keys:
            example = {"task": "denoising", "trials": "1000", "methods": "{label: method}"}[key]
            raise self.node.error(f"needs `{key}`. Add a line such as `{key}: {example}`")
        return self.keys[key]

    def _methods(self) -> dict[str, Node]:
        node = self._required("methods")
        if not node.value:
            raise node.error("is empty. List at least one method")
        if isinstance(node.value, dict) and "type" not in node.value:
            return node.value
        methods: dict[str, Node] = {}
        for entry in node.items():
            name = (entry.value.get("type", entry) if isinstance(entry.value, dict) else entry).value
            label = str(getattr(name, "__name__", name))
            if label in methods:
                raise entry.error(f"{label} is listed twice. Label each, as in `methods: {{A: ..., B: ...}}`")
            methods[label] = entry
        return methods

    def _factors(self) -> dict[str, list[Choice]]:
        grid = self.keys["grid"].mapping("factors to their levels") if "grid" in self.keys else {}
        if "grid" in self.keys and not grid:
            raise self.keys["grid"].error("is empty. Add a factor, as in `n: [10, 20]`, or remove it")
        factors, owners = {}, dict[str, str]()
        metrics = [metric.name for metric in self.task.metrics]
        for name, node in grid.items():
            with self.problems.collecting():
                check_name(name, node, metrics)
                factors[name] = choices = read_factor(name, node, is_study_key=name in self.task_keys)
                for variable, place in {
                    key: item for choice in choices for key, item in choice.variables.items()
                }.items():
                    check_name(variable, place, metrics)
                    if owners.setdefault(variable, name) != name:
                        raise place.error(f"{variable} is also set by the factor {owners[variable]}. Rename one")
                    key = self.own.get(variable) if variable in self.task_keys else None
                    if key and key.value not in (variable, f"${variable}"):
                        raise key.error("is also a factor, which supplies it. Remove one of the two")
        if (cells := math.prod(map(len, factors.values()))) > MAX_CELLS:
            raise self.keys["grid"].error(f"has {cells:,} cells, and a study may have {MAX_CELLS:,}")
        return factors

    def _reader(self, scope: Scope) -> Reader:
        context = self.context
        return Reader(scope, context.catalogue, self.task.name, context.folder, self.problems, context.files)

    def _scope(self, choices: Mapping[str, Choice]) -> Scope:
        variables = {"n": Variable(self.keys["n"], None)} if "n" in self.keys and "n" in self.task_keys else {}
        for factor, choice in choices.items():
            variables |= {name: Variable(node, factor) for name, node in choice.variables.items()}
        return Scope(variables)

    def _cell(self, choices: dict[str, Choice]) -> Cell:
        levels, read = {factor: choice.level for factor, choice in choices.items()}, partial(self._once, choices)
        labels = [label for label in self.methods if not self._excluded(choices, label)]
        methods: dict[str, Spec] = {}
        with self.problems.all_or_nothing():
            with self.problems.collecting():
                trials, precision = (self.context.trials, ()) if self.context.trials else read("trials", self._trials)
            with self.problems.collecting():
                setup = read("setup", self._setup) if labels else None
            for label in labels:
                with self.problems.collecting():
                    methods[label] = read(("method", label), partial(self._method, label))
        cell = self._checked(levels, trials, setup, methods) if setup else Cell(levels, trials, None, {}, {}, 0, 1)
        return replace(cell, precision=precision) if precision else cell

    def _once(self, choices: Mapping[str, Choice], what: Hashable, how: Callable[[Reader], T]) -> T:
        """Read a value once for each combination of the levels that it looks at."""
        memo = self._memo.setdefault(what, {})
        for factors, found in memo.items():
            if (key := tuple(choices[factor].level for factor in factors)) in found:
                return cast(T, found[key])
        scope = self._scope(choices)
        value = how(self._reader(scope))
        if what != "trials":
            self.used |= scope.used
        linked = {
            factor for factor, levels in self.factors.items() if any(len(level.variables) > 1 for level in levels)
        }
        factors = tuple(sorted(scope.used | scope.consulted | linked))
        memo.setdefault(factors, {})[tuple(choices[factor].level for factor in factors)] = value
        return value

    def _trials(self, reader: Reader) -> tuple[int, tuple[Target, ...]]:
        """The trials of the first round, and the precision that further rounds must reach."""
        targets = read_precision(self.keys["precision"], MAX_TRIALS, reader) if "precision" in self.keys else ()
        cap = max((target.max_trials for target in targets), default=MAX_TRIALS)
        if targets and "trials" not in self.keys:
            return min(FIRST_TRIALS, cap), targets
        trials: int = reader.read(self._required("trials"), Count)
        if trials > MAX_TRIALS:
            raise self.keys["trials"].error(f"must be at most {MAX_TRIALS:,}, not {trials:,}")
        if trials > cap:
            raise self.keys["precision"].error(f"allows {cap:,} trials, and `trials` is {trials:,}. Raise max_trials")
        return trials, targets

    def _setup(self, reader: Reader) -> Setup:
        scope = reader.scope
        given = {key: self.keys[key] for key in self.task_keys if key in self.keys}
        given |= {key: scope.lookup(key) for key in self.task_keys if key in scope.variables}
        return Setup(self.context.seed, reader.spec(self.task.mcsim_component, given, self.node.where, {}))

    def _method(self, label: str, reader: Reader) -> Spec:
        return reader.component(self.methods[label], self.task.method_kinds, self.task.options)

    def _excluded(self, choices: Mapping[str, Choice], method: str) -> bool:
        node = self.keys.get("exclude")
        if node is None or node.value is False:
            return False
        try:
            formula = parse(node.value if isinstance(node.value, str) else str(node.plain()))
            labels = [*self.methods, *(str(choice.level) for choices in self.factors.values() for choice in choices)]
            for text in set(formula.texts).difference(labels) if formula.texts else ():
                raise InputError(unknown("label", text, labels))
            scope, values = self._scope(choices), dict[str, Any](method=method)
            for name in formula.names - {"method"}:
                if name not in scope.variables:
                    raise InputError(unknown("name", name, [*scope.variables, "method"]) + " Put a label in quotes.")
                choice = choices.get(name)
                is_label = choice and (choice.labelled or not scope.is_formula(scope.lookup(name)))
                values[name] = choice.level if choice and is_label else scope.value(name)
            return bool(formula.bind(values).evaluate({}))
        except InputError as error:
            raise node.error(error.message) from None

    def _checked(self, levels: Mapping[str, Level], trials: int, setup: Setup, methods: dict[str, Spec]) -> Cell:
        """Prepare the cell, which finds the mistakes that need its data: a signal that is not finite, say."""
        task = prepared(setup)
        for method in methods.values():
            with self.problems.collecting(), method.located():
                task.check(method, [metric.name for metric in self.metrics])
                method.bind(task.resources)
        models = len(next(iter(task.members().values()), ()))
        return Cell(levels, trials, setup, methods, task.constants(), models, task.block_size)
