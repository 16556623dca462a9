"""Refusing a function that draws from a generator made outside it, as in `rng = default_rng(1)` at a file's top.

Each worker would begin that stream anew, so trials would repeat each other, and none could be replayed.
"""

import random
from types import FunctionType

import numpy as np

from mcsim.errors import InputError
from mcsim.registry.blame import defined_at
from mcsim.registry.components import Component
from mcsim.registry.fingerprints import is_local, reached_by
from mcsim.registry.global_state import by_name

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


def refuse_outside_generators(component: Component) -> None:
    """It looks into the user's own functions that the component calls, too."""
    functions = [getattr(component.function, "func", component.function)]
    for function in functions:
        if isinstance(function, FunctionType) and is_local(function.__globals__.get("__name__", "__main__")):
            for name, value in reached_by(function):
                is_handed = function is functions[0] and name in component.needs
                if isinstance(value, _GENERATORS) and not is_handed and by_name(value) is NotImplemented:
                    problem = f"{function.__name__} draws from `{name}`, a generator that is made outside it"
                    remedy = "Every worker would repeat its numbers. Add `rng` to the arguments, and draw from that"
                    raise InputError(f"{problem}. {remedy}", defined_at(function))
                if isinstance(value, FunctionType) and value not in functions:
                    functions.append(value)
