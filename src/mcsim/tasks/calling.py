"""The one adapter through which every method is called, whether it sees one trial or a whole block."""

from typing import Any

import numpy as np

from mcsim.registry import Spec, canonical
from mcsim.tasks.base import Block, Method, Task


def prepare_method(task: Task, spec: Spec) -> Method:
    """Fill in a method's parameters for a cell. One that is not batched must be run on blocks of one trial."""
    function, component = spec.bind(task.resources), spec.component
    stream = task.seeds.stream("method", canonical(spec)) if "rng" in component.needs else None

    def hand(block: Block, name: str) -> Any:
        if stream and name == "rng":
            return stream(block.first)
        value = getattr(block, name)
        if not component.batched and name in block.per_trial:
            value = value[0]
        return value.copy() if not component.builtin and isinstance(value, np.ndarray) else value

    return Method(spec, lambda block: function(*(hand(block, name) for name in component.needs)))
