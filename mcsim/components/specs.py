"""A spec binds a component to values, and its canonical form is what seeds and definitions are made from."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from enum import Enum
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from mcsim.components.annotations import File
from mcsim.components.component import Component
from mcsim.components.fingerprints import coarse_fingerprint
from mcsim.core.errors import InputError, Location, MachineError, unknown
from mcsim.core.memo import lazy
from mcsim.core.tracebacks import as_input_error

_SCALARS = frozenset({int, float, str, bool, type(None)})

ADAPTERS: dict[str, Callable[["Spec", Mapping[str, Any]], Any]] = {}
"""For some kinds, this builds mcsim's own object from a spec of a user's plain function and the cell's resources."""


class ParsedFile(File, ABC):
    """A parsed file counts by what is read from it. The parameters beside it that say how, its `options`, do not."""

    options: ClassVar[tuple[str, ...]]

    @abstractmethod
    def canonical_with(self, **options: Any) -> str: ...


@dataclass(frozen=True, eq=False)
class Spec:
    """A spec is a component with a value for each of its parameters.

    `arguments` holds every parameter, also those that the task adds, such as `factor`.

    `defining` names those that differ from their default. Only they enter the canonical form, so spelling out a
    default changes nothing, and neither does a release that gives a component one more parameter.

    `steps` are those that the function names, by their labels. They count in its definition, and not in its seeds.
    """

    component: Component
    arguments: Mapping[str, Any]
    defining: frozenset[str]
    where: Location | None = None
    places: Mapping[str, Location] = field(default_factory=dict)
    steps: Mapping[str, "Spec"] = field(default_factory=dict)

    @lazy
    def definition(self) -> dict[str, Any]:
        """The definition is all that results depend on: the canonical form, and under `(code)` each version in it."""
        code: dict[str, int | str] = {}
        for component in (spec.component for spec in self.walk()):
            name = component.title
            if code.setdefault(name, component.version) != component.version:  # Two lambdas, say.
                code[name] = f"{code[name]} {component.version}"
        return {**self._settings, "(code)": dict(sorted(code.items()))}

    @property
    def _settings(self) -> dict[str, Any]:
        return self.canonical | {f"step {label}": step._settings for label, step in self.steps.items()}

    @lazy
    def canonical(self) -> dict[str, Any]:
        values = {name: self.arguments[name] for name in self.defining}
        for name, value in list(values.items()):
            if isinstance(value, ParsedFile):
                values[name] = value.canonical_with(**{key: values.pop(key) for key in value.options if key in values})
        return {"type": self.component.name, **canonical(values)}

    @lazy
    def key(self) -> str:
        """The key is a text that is equal for specs that give equal results."""
        return json.dumps(self.definition)

    @lazy
    def function_key(self) -> str:
        """This key leaves out the options that the task adds, such as `factor`, which the function never sees."""
        return replace(self, defining=self.defining.intersection(self.component.parameters)).key

    @lazy
    def trusted(self) -> bool:
        """Tell whether the spec is free of users' code."""
        return not self.users_components

    @lazy
    def users_components(self) -> tuple[Component, ...]:
        """Return the components in it that are not mcsim's own."""
        return tuple([spec.component for spec in self.walk() if not spec.component.trusted])

    @lazy
    def may_draw(self) -> bool:
        """Tell whether building it may use random numbers: it names `rng`, or has users' code."""
        return not self.trusted or any("rng" in spec.component.needs for spec in self.walk())

    def bind(self, resources: Mapping[str, Any]) -> "partial[Any]":
        """Return the function with its parameters filled in, checked against the cell's `resources`."""
        component = self.component
        with self.located():
            values = {name: build(self.arguments[name], resources) for name in component.parameters}
            if component.check:
                known = {**resources, **values}
                component.check(**{name: known[name] for name in component.checked})
        function = component.supervisor(component) if component.supervisor else component.function
        return partial(function, **{component.keywords[name]: value for name, value in values.items()})

    def build(self, resources: Mapping[str, Any]) -> Any:
        """Call the function with the `resources` that it names. A signal is not called, and stays a function of x."""
        if not self.component.native and self.component.kind in ADAPTERS:
            return ADAPTERS[self.component.kind](self, resources)
        function = self.bind(resources)
        if self.component.kind == "signal":
            return function
        self.require(resources.keys())
        with self.located():
            return function(*(resources[name] for name in self.component.needs))

    def require(self, available: Any) -> None:
        """Refuse a function that wants something other than the `available` names."""
        for name in self.component.needs:
            if name not in available and name not in self.steps:
                problem = unknown("argument", name, sorted(available))
                hint = "A scenario parameter goes after a `*` in the signature."
                where = self.where if self.component.trusted else self.component.where or self.where
                raise InputError(f"{self.component.kind} {self.component.name}: {problem} {hint}", where)

    def located(self) -> Self:
        """Return a context that gives an InputError the line of this component, or of the parameter that it names.

        Any other exception that users' code may have caused becomes an InputError at their line.
        """
        return self

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            return
        if isinstance(error, InputError):
            if not error.where:
                error.where = self.places.get(error.key or "", self.where)
                error.message += self._users_lines(error.key)
        elif isinstance(error, Exception | SystemExit) and not (self.trusted or isinstance(error, MachineError)):
            mistake = as_input_error(error, self.where)
            if mistake.where is self.where:
                mistake.message += self._users_lines(None)
            raise mistake from None

    def _users_lines(self, key: str | None) -> str:
        """Say where the users' functions are that a parameter holds, or else that the whole spec holds."""
        specs = _specs_in([self.arguments[key]]) if key and key in self.arguments else self.walk()
        own = [spec.component for spec in specs if not spec.component.trusted and spec.component.where]
        places = dict.fromkeys(f"{component.name} at {component.where}" for component in own)
        return f" (see {', '.join(places)})" if places else ""

    def walk(self) -> tuple["Spec", ...]:
        """Return this spec and those among its arguments and steps."""
        return self, *self._inner

    @lazy
    def _inner(self) -> tuple["Spec", ...]:
        return tuple(_specs_in([*self.arguments.values(), *self.steps.values()]))


def _specs_in(values: Iterable[Any]) -> list[Spec]:
    found: list[Spec] = []
    for value in values:
        if isinstance(value, Spec):
            found += value.walk()
        elif type(value) in (list, tuple, dict):
            found += _specs_in(value.values() if isinstance(value, dict) else value)
    return found


def build(value: Any, resources: Mapping[str, Any]) -> Any:
    """Return `value` with the components in it built."""
    if type(value) in _SCALARS:
        return value
    if type(value) in (list, tuple):
        return type(value)(build(item, resources) for item in value)
    if type(value) is dict:
        return {key: build(item, resources) for key, item in value.items()}
    return value.build(resources) if isinstance(value, Spec) else value


def canonical(value: Any) -> Any:
    """Return `value` as JSON data that is equal where the meaning is. Components count by name, as seeds need."""
    if type(value) in _SCALARS:
        return _whole_if_possible(value)
    if isinstance(value, Spec):
        return value.canonical
    if isinstance(value, Enum):
        return value.name
    if isinstance(value, np.ndarray | np.generic):
        return canonical(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): canonical(value[key]) for key in sorted(value, key=str)}
    if isinstance(value, list | tuple):
        return [canonical(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(canonical, value), key=json.dumps)
    if hasattr(type(value), "canonical"):
        value = value.canonical
    elif is_dataclass(value) and not isinstance(value, type):
        return canonical({entry.name: getattr(value, entry.name) for entry in fields(value)})
    elif hasattr(type(value), "model_fields"):  # A pydantic model.
        return canonical(vars(value))
    elif callable(value):
        return f"function {getattr(value, '__name__', '')} with fingerprint {coarse_fingerprint(value)}"
    return _whole_if_possible(value)


def _whole_if_possible(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**63 else value
