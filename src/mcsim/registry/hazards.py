"""Refusing a function that draws from a generator made outside it, as in `rng = default_rng(1)` at a file's top.

Each worker would begin that stream anew, so trials would repeat each other, and none could be replayed.
"""

import random
from collections.abc import Iterator
from functools import partial
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any

import numpy as np

from mcsim.errors import InputError
from mcsim.registry.blame import defined_at
from mcsim.registry.components import Component
from mcsim.registry.fingerprints import is_local, reached_by
from mcsim.registry.global_state import by_name

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


def refuse_outside_generators(component: Component) -> None:
    """It looks into the user's own functions that the component calls, and into the objects that those use."""
    own = getattr(component.function, "func", component.function)
    reached, seen = [(own, component.name, component.function)], set[int]()
    for user, name, value in reached:
        if isinstance(value, _GENERATORS) and by_name(value) is NotImplemented:
            problem = (
                f"{getattr(user, '__name__', component.name)} draws from `{name}`, a generator that is made outside it"
            )
            remedy = "Every worker would repeat its numbers. Add `rng` to the arguments, and draw from that"
            raise InputError(f"{problem}. {remedy}", defined_at(user))
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, FunctionType) and is_local(value.__globals__.get("__name__", "__main__")):
            handed = component.needs if value is own else ()
            reached += [(value, key, inner) for key, inner in reached_by(value) if key not in handed]
        else:
            reached += [(user, name + step, inner) for step, inner in _held_by(value)]


def _held_by(value: Any) -> Iterator[tuple[str, Any]]:
    """What a container or an object holds, each with the step to it.

    Of a library's objects only `random_state` counts, since a fitted model may keep a generator that it no longer uses.
    """
    kind = value if isinstance(value, type) else type(value)
    if isinstance(value, dict | list | tuple):
        entries = value.items() if isinstance(value, dict) else enumerate(value)
        yield from ((f"[{key!r}]", item) for key, item in entries if not np.isscalar(item))
    elif isinstance(value, partial):
        yield from [("", value.func), (".args", value.args), (".keywords", value.keywords)]
    elif isinstance(value, MethodType | BuiltinMethodType | staticmethod | classmethod):
        yield from (("", getattr(value, part, None)) for part in ("__self__", "__func__"))
    elif kind.__module__ != "builtins" and is_local(kind.__module__):
        yield from ((f".{key}", item) for key, item in getattr(value, "__dict__", {}).items())
        yield from (("", base) for base in kind.__mro__)
    elif "random_state" in getattr(value, "__dict__", ()) or isinstance(getattr(kind, "random_state", None), property):
        yield ".random_state", value.random_state
