"""This module reads the values of a cell by their annotations, and its components with a value for each parameter."""

import json
import re
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cache
from pathlib import Path, PurePath
from typing import Any, get_args

import numpy as np

from mcsim.components import BUILTINS, REQUIRED, AtMost, Component, File, Parameter, Spec, canonical, component_of
from mcsim.core.arrays import Array
from mcsim.core.errors import InputError, Location, unknown
from mcsim.core.formula import Formula, is_coordinate
from mcsim.scenario import annotations
from mcsim.scenario.annotations import BOUNDS, Declared, Form, declared
from mcsim.scenario.files import read_file
from mcsim.scenario.lookup import find_component, sendable, serving
from mcsim.scenario.nodes import Node, Tally, from_python, inside
from mcsim.scenario.problems import Problems
from mcsim.scenario.scope import MAX_RANGE, Scope, expand_range, is_range
from mcsim.usercode.copies import LOCAL_COPY
from mcsim.usercode.portable import installed_components

Options = Callable[[Component], Mapping[str, Parameter]]

NOT_DEFINING = frozenset({"timeout"})
"""These options change when a trial is given up, and never its result."""

_DRAWING = ("generator", "step", "signal", "noise", "design")

MAX_VALUES = 3 * MAX_RANGE
"""This bounds the values in one method, or in the other keys of a cell, once ranges and `$name` are written out."""


@dataclass(frozen=True)
class _ParameterValue:
    """A parameter value comes with whether it differs from the default, and the names used to tell."""

    value: Any
    defining: bool
    used_for_value: set[str]
    used_for_default: set[str]


_Arguments = dict[Hashable, dict[tuple[str, ...], dict[Hashable, _ParameterValue]]]
"""A study keeps the arguments that it has read by the parameter, the names that it depends on, and their values."""


@dataclass(kw_only=True)
class ValueReader:
    """A value reader turns nodes into what a function's parameters expect, with the variables of one cell.

    A scenario has one, of which each study and cell takes a copy with its own `task` and `scope`. The copies share the
    `problems`, the `files` that were read from `folder`, and the components that are `found`. In `loaded` users'
    components come first, so that no new built-in breaks a scenario. `installed` imports those of packages, once.
    """

    folder: Path
    problems: Problems
    task: str = ""
    steps: Collection[str] = ()
    scope: Scope = field(default_factory=lambda: Scope({}, {}))
    loaded: list[Component] = field(default_factory=BUILTINS.copy)
    installed: Callable[[], list[Component]] = field(default_factory=lambda: cache(installed_components))
    found: dict[tuple[int, str], Component] = field(default_factory=dict)
    files: dict[tuple[str, type[File]], File] = field(default_factory=dict)
    arguments: _Arguments = field(default_factory=dict)
    tally: Tally = field(default_factory=lambda: Tally(MAX_VALUES))
    depth: int = 0

    def in_scope(self, scope: Scope) -> "ValueReader":
        """Return a copy that sees other variables, and counts its values anew."""
        return replace(self, scope=scope, tally=Tally(MAX_VALUES))

    def names(self, kinds: Collection[str]) -> list[str]:
        """Return the names of the task's components of these kinds, also those of installed packages."""
        return [component.name for component in serving([*self.loaded, *self.installed()], kinds, self.task)]

    def read(self, node: Node, annotation: Any) -> Any:
        """Read a node as a value of the annotated type."""
        return self._read(node, declared(annotation))

    def _read(self, node: Node, kind: Declared) -> Any:
        node = self.scope.follow(node)
        if node.value is None and kind.optional:
            return None
        self.tally.add(node.where, self.depth)
        self.depth += 1
        try:
            value = _READERS[kind.form](self, node, kind)
        finally:
            self.depth -= 1
        for mark in kind.marks:
            annotations.check_mark(node, self.scope, value, mark)
        return value

    def _file(self, node: Node, kind: type[File]) -> File:
        """Return the file that a node names. Each is read once, so that all cells see the same content."""
        name = annotations.text_of(node, "a file's path")
        if (name, kind) not in self.files:
            self.files[name, kind] = read_file(node, self.folder, name, kind)
        return self.files[name, kind]

    def _path(self, node: Node) -> Spec:
        return Spec(LOCAL_COPY, {"file": self._file(node, File)}, frozenset({"file"}), node.where)

    def _list(self, node: Node, kind: Declared) -> Any:
        """Read a list. A single value is a list of one, and a range stands for its values, also among others."""
        items = []
        item = declared(kind.argument(0))
        for part in map(self.scope.follow, node.items()):
            splices = is_range(part) and item.form not in annotations.SEVERAL | {Form.MAPPING}
            items += self._range(part, item) if splices else [self._read(part, item)]
        return kind.origin(items) if kind.origin in (tuple, set, frozenset) else items

    def _range(self, node: Node, item: Declared) -> list[Any]:
        """Read the values of a range. Numbers that have only bounds are checked at the two ends."""
        values = expand_range(node, self.scope)
        bounded = all(isinstance(mark, AtMost) or type(mark) in BOUNDS for mark in item.marks)
        whole = item.form is Form.INTEGER and set(map(type, values)) == {int}
        if not (bounded and (whole or item.form in (Form.NUMBER, Form.ANY))):
            return [self._read(Node(value, node.where), item) for value in values]
        self.tally.add(node.where, self.depth, len(values))
        for end in values[0], values[-1]:
            self._read(Node(end, node.where), item)
        return list(map(float, values)) if item.form is Form.NUMBER else values

    def _tuple(self, node: Node, kind: Declared) -> tuple[Any, ...]:
        if len(node.items()) != len(kind.arguments):
            raise node.error(f"must be a list of {len(kind.arguments)} values, not of {len(node.items())}")
        return tuple(map(self.read, node.items(), kind.arguments))

    def _array(self, node: Node, kind: Declared) -> Array:
        form = declared((*get_args(kind.argument(1)), float)[0]).form  # NDArray[T] is ndarray[shape, dtype[T]].
        dtype = {Form.INTEGER: int, Form.BOOLEAN: bool}.get(form, float)
        nested = any(isinstance(self.scope.follow(item).value, list) for item in node.items())
        try:
            return np.array(self.read(node, list[kind.base if nested else dtype]), dtype)  # type: ignore[misc]
        except InputError:
            raise
        except (ValueError, OverflowError):
            raise node.error("must have rows of equal length, and numbers that fit an array") from None

    def _mapping(self, node: Node, kind: Declared) -> dict[Any, Any]:
        return {
            self._key(Node(key, entry.where), kind.argument(0)): self.read(entry, kind.argument(1))
            for key, entry in node.mapping("names to values").items()
        }

    def _key(self, key: Node, annotation: Any) -> Any:
        if declared(annotation).form is not Form.ANY:
            return self.read(key, annotation)
        return int(key.value) if re.fullmatch(r"0|-?[1-9]\d{0,17}", key.value) else key.value

    def _either(self, node: Node, members: list[Declared]) -> Any:
        """Read a union as the first member that fits, among those that suit the way in which the value is written."""
        forms = annotations.suitable_forms(node, self.scope) | {Form.ANY, Form.OTHER, Form.UNION}
        if any(member.form is Form.PATH for member in members):
            forms.discard(Form.TEXT)  # `str | Path` is a path, and as text it would not count by its content.
        suited = [member for member in members if member.form in forms]
        suited = suited or [member for member in members if member.form is not Form.MAPPING] or members
        first = {Form.CHOICE}
        if Form.TEXT not in forms:
            first.add(Form.NUMBER if annotations.has_point(node) else Form.INTEGER)
        errors = []
        for member in sorted(suited, key=lambda member: member.form not in first):
            try:
                return self._read(node, member)
            except InputError as error:
                errors.append(error)
        if {member.form for member in suited} == {Form.CHOICE} and any(
            member.form in annotations.NUMERIC for member in members
        ):
            choices = [spelling for member in suited for spelling, _ in member.choices]
            raise node.error(f"{unknown('name', node.plain(), [*choices, *self.scope.variables])} Or give a number.")
        raise errors[-1]

    def untyped(self, node: Node, like: object = None) -> Any:
        """Read a value as written, with formulas and ranges worked out. `like` is the parameter's default, if any."""
        node = annotations.level_named(self.scope.follow(node), self.scope, like)
        if node.value is None:
            return None
        if isinstance(like, Enum | PurePath) or (isinstance(like, bool) and annotations.is_truth(node, self.scope)):
            return self.read(node, type(like))
        if isinstance(node.value, list) or is_range(node):
            return self.read(node, type(like) if type(like) in (tuple, np.ndarray) else list)
        if isinstance(node.value, dict):
            return self.read(node, dict)
        return self._path(node) if isinstance(node.value, Path) else annotations.untyped_scalar(node, self.scope, like)

    def component(self, node: Node, kinds: Collection[str], options: Options = lambda component: {}) -> Spec:
        """Read a component of one of these kinds, written as `name` or `{type: name, parameter: value}`."""
        node = self.scope.follow(node)
        given = dict(node.value) if isinstance(node.value, dict) else {"type": node}
        if "type" not in given:
            raise node.error(self._lacks_type(given, kinds))
        component = self._find(given.pop("type"), kinds)
        return self.spec(component, given, node.where, options(component))

    def unbound(self, node: Node, kinds: Collection[str]) -> Spec:
        """Find the component that a node names, and leave its parameters for each cell to read."""
        given = node.value if isinstance(node.value, dict) else {"type": node}
        if "type" not in given:
            raise node.error(self._lacks_type(given, kinds))
        return Spec(self._find(given["type"], kinds), {}, frozenset(), node.where)

    def _lacks_type(self, given: dict[str, Node], kinds: Collection[str]) -> str:
        names = self.names(kinds)
        named = [text for key, node in given.items() for text in (key, node.value) if isinstance(text, str)]
        example = next((name for name in named if name in names), names[0] if names else "name")
        return f"needs a `type`, as in {{type: {example}, ...}}"

    def _find(self, node: Node, kinds: Collection[str]) -> Component:
        node = self.scope.follow(node)
        try:
            component = find_component(node, kinds, self.task, self.loaded, self.installed, self.steps)
            if component.trusted:
                return component
            if (key := (id(component.function), component.kind)) not in self.found:
                self.found[key] = sendable(component, node)
            return self.found[key]
        except InputError:
            if isinstance(node.value, str) and node.value in self.scope.variables:
                raise node.error(f"write ${node.value} for the level of that factor") from None
            raise

    def spec(
        self, component: Component, given: dict[str, Node], where: Location, options: Mapping[str, Parameter]
    ) -> Spec:
        """Bind a component to the `given` values, and to its defaults for the rest."""
        parameters = {**options, **component.parameters}
        arguments = {}
        with self.problems.all_or_nothing():
            if given.keys() - parameters.keys():
                given = self._nest(component, parameters, given, where)
            if len(clash := [key for key in component.exclusive if key in given and given[key].value is not None]) > 1:
                self.problems.add(given[clash[1]].error(f"give either {' or '.join(clash)}, not both"))
            for name, parameter in parameters.items():
                with self.problems.collecting():
                    if name not in given:
                        self._refuse_unpassed(component, name, parameter, where)
                    arguments[name] = self._remembered(component, name, parameter, given.get(name), where)
        ignored = NOT_DEFINING - component.parameters.keys()
        defining = frozenset(name for name, argument in arguments.items() if argument.defining) - ignored
        values = {name: argument.value for name, argument in arguments.items()}
        return Spec(component, values, defining, where, {key: node.where for key, node in given.items()})

    def _refuse_unpassed(self, component: Component, name: str, parameter: Parameter, where: Location) -> None:
        """Refuse to leave out a parameter that is named like a factor, lest default data be filed under its levels."""
        draws = component.kind in _DRAWING and not component.native
        if name in self.scope.factor_of and (draws or parameter.default is REQUIRED):
            problem = f"{component.name} is not handed the factor {name} by itself"
            remedy = f"Write `{{type: {component.name}, {name}: {name}}}`, or give it another value"
            raise InputError(f"{problem}. {remedy}", inside(where, name, where.line))

    def _nest(
        self, component: Component, parameters: Mapping[str, Parameter], given: dict[str, Node], where: Location
    ) -> dict[str, Node]:
        """Move parameters of an inner component inside it: `weights: efron, m: 9` is `weights: {type: efron, m: 9}`.

        Keys that belong to neither are reported.
        """
        inner: dict[str, tuple[Node, list[str]]] = {}
        for name, parameter in parameters.items():
            kind = declared(parameter.annotation)
            if kind.form is Form.COMPONENT and (name in given or parameter.written):
                node = self.scope.follow(given.get(name) or from_python(parameter.default, where, fixed_key=True))
                node = annotations.spelt_out(node, self.scope, kind)
                if node.value is not None and not isinstance(node.value, dict):
                    keys = [key for key in self._find(node, [kind.kind]).parameters if key not in parameters]
                    inner[name] = node, keys
        known = [*parameters, *(key for _, keys in inner.values() for key in keys)]
        if not component.native:
            for key in given.keys() & component.needs:
                problem = f"to be set here, {key} must follow a `*` in {component.name}'s signature"
                self.problems.add(given.pop(key).error(problem))
        given = self.problems.known_keys(given, known, f"parameter of {component.name}")
        for name, (node, keys) in inner.items():
            if moved := {key: given.pop(key) for key in keys if key in given}:
                given[name] = Node({"type": node} | moved, node.where)
        return given

    def _remembered(
        self, component: Component, name: str, parameter: Parameter, node: Node | None, where: Location
    ) -> _ParameterValue:
        """Read an argument, once for each combination of the variables that it looks at."""
        variables = self.scope.variables
        memo = self.arguments.setdefault((component, name, node or where, *variables), {})
        for names, known in memo.items():
            if argument := known.get(tuple(map(variables.get, names))):
                break
        else:
            scope = Scope(variables, self.scope.factor_of)
            value, defining = replace(self, scope=scope)._argument(component, name, parameter, node, where)
            argument = _ParameterValue(value, defining, scope.used_for_value, scope.used_for_default)
            names = tuple(sorted(argument.used_for_value | argument.used_for_default))
            memo.setdefault(names, {})[tuple(map(variables.get, names))] = argument
        self.scope.used_for_value |= argument.used_for_value
        self.scope.used_for_default |= argument.used_for_default
        return argument

    def _argument(
        self, component: Component, name: str, parameter: Parameter, node: Node | None, where: Location
    ) -> tuple[Any, bool]:
        """Return a parameter's value, and whether it differs from the default. `where` is the component's place."""
        place = node.where if node else inside(where, name, where.line)
        if node is None and parameter.default is REQUIRED:
            raise InputError(f"{component.name} needs `{name}`. Add it", place)
        if node is None and _names_file(parameter):
            node = from_python(parameter.default, place, fixed_key=True)
        if node is None:
            return self._default(parameter, place), False
        if not component.native and isinstance(node.value, str) and node.value == name in self.scope.variables:
            node = self.scope.lookup(name)  # `law: law` passes the factor, also to a parameter that takes text.
        if parameter.annotation is Any:
            value = self.untyped(node, parameter.default)
        else:
            value = self.read(node, parameter.annotation)
        if component.native and isinstance(value, list | tuple) and not value:
            raise node.error("is an empty list. Give at least one value")
        if (recorded := _recorded(value)) is None:
            remedy = "Give numbers, text, lists, mappings or a file's path"
            raise node.error(f"a {type(value).__name__} like this cannot be recorded in the store. {remedy}")
        return value, recorded != self._recorded_default(component, name, parameter, where)

    def _default(self, parameter: Parameter, where: Location) -> Any:
        if not parameter.written:
            return parameter.default
        return self.read(from_python(parameter.default, where, fixed_key=True), parameter.annotation)

    def _recorded_default(self, component: Component, name: str, parameter: Parameter, where: Location) -> str | None:
        """Return a parameter's default as a definition has it, or None if it has none that a value could equal."""
        if parameter.default is REQUIRED or _names_file(parameter):
            return None
        if not parameter.written:
            return _recorded(parameter.default)
        aside = replace(self.in_scope(Scope(self.scope.variables, self.scope.factor_of)), problems=Problems())
        recorded = None
        with aside.problems.collecting():
            recorded = _recorded(aside._remembered(component, name, parameter, None, where).value)
        self.scope.used_for_default |= aside.scope.used_for_value | aside.scope.used_for_default
        return recorded

    def _curve(self, node: Node) -> Formula | Spec:
        """Read a number, a formula of x, or a signal. A factor's name stands for a level of any of these forms."""
        name = node.value.strip() if isinstance(node.value, str) else ""
        if name in self.scope.variables:
            level = self.scope.follow(self.scope.lookup(name))
            if self._is_signal(level):
                return self.component(level, ["signal"])
        elif self._is_signal(node):
            return self.component(node, ["signal"])
        if name.isidentifier() and not self.scope.is_formula(node, is_coordinate):
            raise node.error(unknown("name", name, [*self.scope.variables, "x", *self.names(["signal"])]))
        return replace(self.scope.formula(node, is_coordinate), where=node.where)

    def _is_signal(self, node: Node) -> bool:
        if not isinstance(node.value, str):
            return isinstance(node.value, dict) or callable(node.value) or component_of(node.value) is not None
        signals = (component for component in self.loaded if component.kind == "signal")
        return any(component.name.casefold() == node.value.casefold() for component in signals)


_READERS: dict[Form, Callable[[ValueReader, Node, Declared], Any]] = {
    Form.ANY: lambda reader, node, kind: reader.untyped(node),
    Form.BOOLEAN: lambda reader, node, kind: annotations.boolean(node, reader.scope),
    Form.INTEGER: lambda reader, node, kind: reader.scope.integer(node),
    Form.NUMBER: lambda reader, node, kind: float(reader.scope.number(node)),
    Form.TEXT: lambda reader, node, kind: annotations.text_of(node),
    Form.CHOICE: lambda reader, node, kind: annotations.choice(node, reader.scope, kind, reader.untyped),
    Form.FORMULA: lambda reader, node, kind: reader.scope.formula(node, lambda name: True),
    Form.FILE: lambda reader, node, kind: reader._file(node, kind.origin),
    Form.PATH: lambda reader, node, kind: reader._path(node),
    Form.LIST: ValueReader._list,
    Form.TUPLE: ValueReader._tuple,
    Form.ARRAY: ValueReader._array,
    Form.MAPPING: ValueReader._mapping,
    Form.UNION: lambda reader, node, kind: reader._either(node, [declared(member) for member in kind.arguments]),
    Form.COMPONENT: lambda reader, node, kind: reader.component(
        annotations.spelt_out(node, reader.scope, kind), [kind.kind]
    ),
    Form.CURVE: lambda reader, node, kind: reader._curve(node),
    Form.OTHER: lambda reader, node, kind: annotations.validated(node, reader.untyped(node), kind.base),
}


def _names_file(parameter: Parameter) -> bool:
    """Tell whether a parameter's default is a path, which must be read as any other, and count by its content."""
    if isinstance(parameter.default, str):
        return declared(parameter.annotation).form in (Form.PATH, Form.FILE)
    return isinstance(parameter.default, PurePath)


def _recorded(value: Any) -> str | None:
    """Return a value as a definition has it, if one can. That is text, since to Python true is 1."""
    try:
        return json.dumps(canonical(value))
    except (TypeError, ValueError):
        return None
