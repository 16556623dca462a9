"""The settings that all methods of a cell share."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

from mcsim.lazy import lazy
from mcsim.registry import Spec, canonical
from mcsim.tasks.base import TASKS, Task
from mcsim.tasks.seeds import Seeds


@dataclass(frozen=True, eq=False)
class Setup:
    """The seed, and the task with a value for each of its study keys."""

    seed: int
    spec: Spec

    @property
    def task(self) -> type[Task]:
        return TASKS[self.spec.component.name]

    @lazy
    def definition(self) -> dict[str, Any]:
        """All that results depend on, apart from the method."""
        settings = dict(self.spec.definition)
        return {"seed": self.seed, "task": settings.pop("type"), **settings}

    @lazy
    def key(self) -> str:
        """Equal for setups that give equal results."""
        return json.dumps(self.definition)

    @lazy
    def data_settings(self) -> dict[str, Any]:
        """Equal, under one seed, for setups that see the same data."""
        settings = canonical(self.spec)
        return {key: settings[key] for key in self.task.data_keys if key in settings}

    @lazy
    def data_key(self) -> str:
        return hashlib.sha256(json.dumps([self.seed, self.task.name, self.data_settings]).encode()).hexdigest()[:16]

    def prepare(self) -> Task:
        """Build the task, or raise InputError at the key that is at fault."""
        with self.spec.located():
            seeds = Seeds(self.seed, self.task.name, self.data_settings)
            task: Task = self.spec.component.function(seeds, **self.spec.arguments)
        return task
