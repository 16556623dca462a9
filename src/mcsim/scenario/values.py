"""Reading a value as the type that a signature declares for it."""

import collections.abc
import types
import typing
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import pydantic

from mcsim.data.files import DataFile
from mcsim.errors import InputError, Location, unknown
from mcsim.formula import Formula, is_coordinate
from mcsim.registry import REQUIRED, AtMost, Component, File, Kind, Parameter, Spec, Varying, canonical, component_of
from mcsim.scenario.catalogue import Catalogue
from mcsim.scenario.nodes import Node, from_python
from mcsim.scenario.problems import Problems
from mcsim.scenario.scope import Scope, is_range, rounded

Options = Callable[[Component], Mapping[str, Parameter]]

NOT_DEFINING = frozenset({"timeout"})
"""Options that change when a trial is given up, and never its result."""


@dataclass
class Reader:
    """Reads the values of one cell. Paths are relative to `folder`."""

    scope: Scope
    catalogue: Catalogue
    task: str
    folder: Path
    problems: Problems
    files: dict[Path, File]

    def component(self, node: Node, kinds: Collection[str], options: Options = lambda component: {}) -> Spec:
        """`name` or `{type: name, parameter: value}`."""
        node = self.scope.follow(node)
        given = dict(node.value) if isinstance(node.value, dict) else {"type": node}
        if "type" not in given:
            example = next((component.name for component in self.catalogue.of_kind(kinds, self.task)), "name")
            hint = " Leave a space after each colon." if any(":" in key for key in given) else ""
            raise node.error(f"needs a `type`, as in {{type: {example}, ...}}.{hint}")
        component = self.catalogue.find(self.scope.follow(given.pop("type")), kinds, self.task)
        return self.spec(component, given, node.where, options(component))

    def spec(
        self, component: Component, given: dict[str, Node], where: Location, options: Mapping[str, Parameter]
    ) -> Spec:
        """The component with the `given` values, and defaults for the rest."""
        parameters = {**options, **component.parameters}
        given = self._nest(parameters, given, where) if component.kind != "task" else given
        arguments, defining = {}, set()
        with self.problems.all_or_nothing():
            strangers = [key for key in given if key not in parameters]
            for key in strangers:
                hint = " Leave a space after the colon." if ":" in key else ""
                self.problems.add(given[key].error(unknown(f"parameter of {component.name}", key, parameters) + hint))
            if len(clash := [key for key in component.exclusive if key in given and given[key].value is not None]) > 1:
                self.problems.add(given[clash[1]].error(f"give either {' or '.join(clash)}, not both"))
            for name, parameter in parameters.items():
                inside = replace(where, key=f"{where.key}.{name}")
                with self.problems.collecting():
                    if name in given:
                        arguments[name] = self.read(given[name], parameter.annotation)
                        if not self._is_default(arguments[name], parameter, where):
                            defining.add(name)
                    elif parameter.default is not REQUIRED:
                        arguments[name] = self._default(parameter, inside)
                    elif not strangers:
                        raise InputError(f"{component.name} needs `{name}`. Add it", inside)
        defining -= NOT_DEFINING - component.parameters.keys()
        return Spec(component, arguments, frozenset(defining), where, {key: node.where for key, node in given.items()})

    def _nest(self, parameters: Mapping[str, Parameter], given: dict[str, Node], where: Location) -> dict[str, Node]:
        """Move parameters of an inner component inside it: `weights: efron, m: 9` is `weights: {type: efron, m: 9}`."""
        given = dict(given)
        for name, parameter in parameters.items():
            strangers = given.keys() - parameters.keys()
            kind = next((mark for mark in _split(parameter.annotation)[1] if isinstance(mark, Kind)), None)
            if kind and strangers and (name in given or parameter.default not in (REQUIRED, None)):
                inner = self.scope.follow(given.get(name) or from_python(parameter.default, where, fixed_key=True))
                if not isinstance(inner.value, dict):
                    known = self.catalogue.find(inner, [kind.name], self.task).parameters
                    for key in strangers - known.keys():
                        raise given[key].error(unknown("parameter", key, [*parameters, *known]))
                    given[name] = Node({"type": inner} | {key: given.pop(key) for key in strangers}, inner.where)
        return given

    def _default(self, parameter: Parameter, where: Location) -> Any:
        if not parameter.written:
            return parameter.default
        return self.read(from_python(parameter.default, where, fixed_key=True), parameter.annotation)

    def _is_default(self, value: Any, parameter: Parameter, where: Location) -> bool:
        if parameter.default is REQUIRED:
            return False
        aside, same = replace(self, scope=Scope(self.scope.variables), problems=Problems()), False
        with aside.problems.collecting():
            same = bool(canonical(value) == canonical(aside._default(parameter, where)))
        self.scope.consulted |= aside.scope.used
        return same

    def read(self, node: Node, annotation: Any) -> Any:
        node = self.scope.follow(node)
        base, marks = _split(annotation)
        if node.value is None and (base is Any or type(None) in get_args(base)):
            return None
        for mark in marks:
            if isinstance(mark, Kind):
                return self.component(node, [mark.name])
            if isinstance(mark, Varying):
                return self._varying(node)
        value = self._typed(node, base)
        for mark in marks:
            if isinstance(mark, AtMost) and value > (most := self.scope.number(Node(mark.formula, node.where))):
                raise node.error(f"must be at most {mark.formula}, which is {most:g} here, not {value:g}")
        constraints = tuple(mark for mark in marks if type(mark).__module__.startswith(("annotated_types", "pydantic")))
        return _validated(node, value, Annotated[(base, *constraints)]) if constraints else value

    def _typed(self, node: Node, base: Any) -> Any:
        origin, arguments = get_origin(base) or base, get_args(base)
        if origin in (types.UnionType, typing.Union):
            return self._either(node, [member for member in arguments if member is not type(None)])
        if origin in (list, collections.abc.Sequence) or (origin is tuple and arguments[1:] in ((), (...,))):
            items = [self.read(item, arguments[0] if arguments else Any) for item in self._sequence(node)]
            return tuple(items) if origin is tuple else items
        if origin is Literal:
            choices = {str(choice).casefold(): choice for choice in arguments}
            if str(node.value).casefold() not in choices:
                raise node.error(unknown("choice", node.plain(), arguments))
            return node.value if node.value in arguments else choices[str(node.value).casefold()]
        readers: dict[Any, Callable[[Node], Any]] = {
            int: self.scope.integer,
            float: lambda node: float(self.scope.number(node)),
            bool: self._boolean,
            str: lambda node: _validated(node, node.plain(), str),
            Formula: lambda node: self.scope.formula(node, lambda name: True),
            File: lambda node: self._file(node, File),
            DataFile: lambda node: self._file(node, DataFile),
            Any: self._untyped,
        }
        return readers[base](node) if base in readers else _validated(node, self._untyped(node), base)

    def _either(self, node: Node, members: list[Any]) -> Any:
        """The first member that fits; those of the value's own shape, list or scalar, are tried first."""
        many = isinstance(node.value, list) or is_range(node)
        errors = []
        for member in sorted(members, key=lambda member: bool(_is_sequence(member)) != many):
            try:
                return self.read(node, member)
            except InputError as error:
                errors.append(error)
        raise errors[0]

    def _sequence(self, node: Node) -> list[Node]:
        if node.value == []:
            raise node.error("is an empty list. Give at least one value")
        parts = [self.scope.follow(item) for item in node.items()]
        return [item for part in parts for item in (self.scope.expand(part) if is_range(part) else [part])]

    def _varying(self, node: Node) -> Formula | Spec:
        name = node.value.strip() if isinstance(node.value, str) else ""
        named = name.isidentifier() and not self.scope.is_formula(node, is_coordinate)
        if name in self.scope.variables and not self.scope.is_formula(level := self.scope.lookup(name), is_coordinate):
            return self._varying(self.scope.follow(level))
        if named or isinstance(node.value, dict) or component_of(node.value):
            try:
                return self.component(node, ["signal"])
            except InputError as error:
                if not named or not error.message.startswith("unknown signal"):
                    raise
                signals = [component.name for component in self.catalogue.of_kind(["signal"], self.task)]
                raise node.error(unknown("name", name, [*self.scope.variables, "x", *signals])) from None
        return self.scope.formula(node, is_coordinate)

    def _boolean(self, node: Node) -> bool:
        if self.scope.is_formula(node):
            return bool(self.scope.number(node))
        if not isinstance(node.value, bool):
            raise node.error(f"must be true or false, not {node.describe()}")
        return node.value

    def _file(self, node: Node, kind: type[File]) -> File:
        path = self.folder / (node.value if isinstance(node.value, Path) else _validated(node, node.plain(), str))
        try:
            return self.files.get(path) or self.files.setdefault(path, kind(str(node.value), path.read_bytes()))
        except OSError as error:
            raise node.error(f"cannot read {path}: {error.strerror}. Paths are relative to the scenario file") from None

    def _untyped(self, node: Node) -> Any:
        """Whatever is written, with formulas and ranges worked out."""
        if is_range(node):
            return [item.value for item in self.scope.expand(node)]
        if isinstance(node.value, dict):
            return {key: self.read(item, Any) for key, item in node.value.items()}
        if isinstance(node.value, list):
            return [self.read(item, Any) for item in node.value]
        if isinstance(node.value, str) and node.value in self.scope.variables:
            level = self.scope.follow(self.scope.lookup(node.value))
            return level.value if level.value == node.value else self._untyped(level)
        number = self.scope.number(node) if self.scope.is_formula(node) else node.value
        return rounded(number) if isinstance(number, float) and number.is_integer() else number


def _split(annotation: Any) -> tuple[Any, tuple[Any, ...]]:
    """The type, and its marks."""
    base, *marks = get_args(annotation) if get_origin(annotation) is Annotated else [annotation]
    return base, tuple(marks)


def _is_sequence(annotation: Any) -> bool:
    base = _split(annotation)[0]
    return (get_origin(base) or base) in (list, tuple, collections.abc.Sequence)


@cache
def _adapter(annotation: Any) -> "pydantic.TypeAdapter[Any]":
    try:
        return pydantic.TypeAdapter(annotation)
    except pydantic.PydanticUserError:
        raise InputError(f"a scenario cannot give a value of the type {annotation}") from None


def _validated(node: Node, value: Any, annotation: Any) -> Any:
    try:
        return _adapter(annotation).validate_python(value)
    except pydantic.ValidationError as error:
        shown = rounded(value) if isinstance(value, float) else value
        raise node.error(f"{error.errors()[0]['msg'].replace('Input should', 'must')}, not {shown!r}") from None
    except InputError as error:
        raise node.error(error.message) from None
