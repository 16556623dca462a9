"""A component with values for its parameters, and the canonical form that seeds and definitions are made from."""

import inspect
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from mcsim.errors import InputError, Location, unknown
from mcsim.registry.components import Component


@dataclass(frozen=True, eq=False)
class Spec:
    """`arguments` holds every parameter, also those that the task adds, such as `factor`.

    `defining` names those that differ from their default. Only they enter the canonical form, so spelling out a
    default changes nothing, and neither does a release that gives a component one more parameter.
    """

    component: Component
    arguments: Mapping[str, Any]
    defining: frozenset[str]
    where: Location | None = None
    places: Mapping[str, Location] = field(default_factory=dict)

    @cached_property
    def definition(self) -> dict[str, Any]:
        """All that results depend on: the canonical form, and under `(code)` the version of each component in it."""
        code = {f"{spec.component.kind} {spec.component.name}": spec.component.version for spec in self.walk()}
        return {**canonical(self), "(code)": dict(sorted(code.items()))}

    @cached_property
    def key(self) -> str:
        """Equal for specs that give equal results."""
        return json.dumps(self.definition)

    @cached_property
    def builtin(self) -> bool:
        """Whether it is free of users' code."""
        return all(spec.component.builtin for spec in self.walk())

    def bind(self, resources: Mapping[str, Any]) -> Callable[..., Any]:
        """The function with its parameters filled in, checked against the cell's `resources`."""
        component = self.component
        with self.located():
            values = {name: build(self.arguments[name], resources) for name in component.parameters}
            if component.check:
                known = {**resources, **values}
                component.check(**{name: known[name] for name in inspect.signature(component.check).parameters})
        return partial(component.function, **{component.keywords[name]: value for name, value in values.items()})

    def build(self, resources: Mapping[str, Any]) -> Any:
        """What the function returns when handed the `resources` that it names. A signal stays a function of x."""
        function = self.bind(resources)
        if self.component.kind == "signal":
            return function
        self.require(resources.keys())
        with self.located():
            return function(*(resources[name] for name in self.component.needs))

    def require(self, available: Any) -> None:
        """Refuse a function that wants something other than the `available` names."""
        for name in self.component.needs:
            if name not in available:
                problem = unknown("argument", name, sorted(available))
                hint = "A scenario parameter goes after a `*` in the signature."
                raise InputError(f"{self.component.kind} {self.component.name}: {problem} {hint}", self.where)

    @contextmanager
    def located(self) -> Iterator[None]:
        """Give an InputError raised inside the line of this component, or of the parameter that it names."""
        try:
            yield
        except InputError as error:
            error.where = error.where or self.places.get(error.key or "", self.where)
            raise

    def walk(self) -> Iterator["Spec"]:
        """This and the components among its arguments."""
        yield self
        for value in self.arguments.values():
            for item in value if isinstance(value, list) else [value]:
                if isinstance(item, Spec):
                    yield from item.walk()


def build(value: Any, resources: Mapping[str, Any]) -> Any:
    """`value` with the components in it built."""
    if isinstance(value, list):
        return [build(item, resources) for item in value]
    return value.build(resources) if isinstance(value, Spec) else value


def canonical(value: Any) -> Any:
    """`value` as JSON data that is equal where the meaning is. Components count by name: seeds are made from this."""
    if isinstance(value, Spec):
        arguments = {name: value.arguments[name] for name in value.defining}
        return {"type": value.component.name, **canonical(arguments)}
    if isinstance(value, np.ndarray | np.generic):
        return canonical(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): canonical(value[key]) for key in sorted(value, key=str)}
    if isinstance(value, list | tuple):
        return [canonical(item) for item in value]
    value = getattr(value, "canonical", value)
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**63 else value
