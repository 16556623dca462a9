"""A cell config has the settings that all methods of a cell share."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

from mcsim.components import Spec
from mcsim.core.arrays import Level
from mcsim.core.global_generators import borrowed_global_state
from mcsim.core.memo import lazy
from mcsim.core.seeds import Seeds
from mcsim.tasks.base import TASKS, Metric, Task


@dataclass(frozen=True, eq=False)
class CellConfig:
    """A cell config is the seed, and the task with a value for each of its study keys.

    `block_size` is that of a stored cell, where the task would now choose another. `metrics` has each of the user's
    metrics with this cell's parameters. With common random numbers, `common` has what seeds the data in place of
    some settings. In a solve the `point` seeds them too, so that its points are independent whatever they set.
    """

    seed: int
    spec: Spec
    block_size: int | None = None
    metrics: Mapping[str, Spec] = field(default_factory=dict)
    common: Mapping[str, Any] = field(default_factory=dict)
    point: Level | None = None

    def bound(self, metric: Metric) -> Metric:
        """Return one of the study's metrics with this cell's parameters and steps."""
        return replace(metric, spec=self.metrics[metric.name]) if metric.name in self.metrics else metric

    @property
    def task(self) -> type[Task]:
        return TASKS[self.spec.component.name]

    @lazy
    def definition(self) -> dict[str, Any]:
        """Return all that results depend on, apart from the method."""
        settings = {key: value for key, value in self.spec.definition.items() if key not in self.task.descriptive_keys}
        if self.common:
            settings["common_random_numbers"] = dict(self.common)
        if self.point is not None:
            settings["solve"] = self.point
        return {"seed": self.seed, "task": settings.pop("type"), **settings}

    def definition_of(self, metric: Metric) -> dict[str, Any]:
        """Return what a metric's values depend on besides: a user's function, and the study keys that it is handed."""
        metric = self.bound(metric)
        if metric.spec is None:
            return {}
        handed = set(metric.spec.component.needs).intersection(self.task.descriptive_keys)
        return metric.spec.definition | {key: value for key, value in self.spec.canonical.items() if key in handed}

    @lazy
    def key(self) -> str:
        """Return text that is equal for cell configs that give equal results."""
        keys = [f"{self.seed} {self.block_size} {self.spec.key}", *(spec.key for spec in self.metrics.values())]
        if self.common or self.point is not None:
            keys.append(json.dumps([self.common, self.point]))
        return " ".join(keys)

    @lazy
    def data_settings(self) -> dict[str, Any]:
        """Return the settings that seed the data. Under one seed, cells that agree in them draw the same numbers."""
        settings = self.spec.canonical | dict(self.common)
        drawing = {key: settings[key] for key in self.task.data_keys if key in settings}
        return drawing if self.point is None else drawing | {"solve": self.point}

    @lazy
    def data_key(self) -> str:
        return hashlib.sha256(json.dumps([self.seed, self.task.name, self.data_settings]).encode()).hexdigest()[:16]

    def prepare(self) -> Task:
        """Build the task, or raise InputError at the key that is at fault."""
        seeds = Seeds(self.seed, self.task.name, self.data_settings)
        runs_users_code = self.prepares_with_users_code
        with self.spec.located(), borrowed_global_state() if runs_users_code else nullcontext():
            if runs_users_code:
                seeds.stream("preparation", only=("n", "design")).seed_global_state(0)
            task: Task = self.spec.component.function(seeds, **self.spec.arguments)
        if self.block_size:
            task.block_size = self.block_size
        return task

    @property
    def prepares_with_users_code(self) -> bool:
        """Tell whether building the task may call a user's function. Of a generator it calls only the `check`."""
        if self.spec.trusted:
            return False
        first, *others = self.spec.users_components
        return bool(others or first.kind != "generator" or first.check)
