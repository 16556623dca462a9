"""A scenario's values, each with its place in the file."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import ruamel.yaml
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, ScalarNode, SequenceNode

from mcsim.errors import InputError, Location

MAX_DEPTH = 50
MAX_NODES = 200_000


@dataclass(frozen=True, eq=False)
class Node:
    """`value` is a scalar, a list of Nodes, or a dict from text to Nodes."""

    value: Any
    where: Location

    def error(self, message: str) -> InputError:
        return InputError(message, self.where)

    def mapping(self, what: str) -> dict[str, "Node"]:
        if not isinstance(self.value, dict):
            raise self.error(f"must be a mapping of {what}, not {self.describe()}")
        return self.value

    def items(self) -> list["Node"]:
        """The list, of which a single value is one too."""
        return self.value if isinstance(self.value, list) else [self]

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: node.plain() for key, node in self.value.items()}
        return [node.plain() for node in self.value] if isinstance(self.value, list) else self.value

    def json(self) -> str:
        """As JSON, with a function by its name."""
        return json.dumps(self.plain(), indent=2, default=lambda value: getattr(value, "__name__", str(value)))

    def describe(self) -> str:
        kinds = {dict: "a mapping", list: "a list", type(None): "empty"}
        return kinds.get(type(self.value), repr(self.value))


def from_python(value: Any, where: Location, *, fixed_key: bool = False, depth: int = 0) -> Node:
    """Nodes of plain data. With `fixed_key` all of them are said to be at `where`."""
    if depth > MAX_DEPTH:
        raise InputError(f"is nested more than {MAX_DEPTH} levels deep", where)

    def child(item: Any, key: str | int) -> Node:
        place = where if fixed_key else _inside(where, key, where.line)
        return from_python(item, place, fixed_key=fixed_key, depth=depth + 1)

    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return Node({str(key): child(item, str(key)) for key, item in value.items()}, where)
    if isinstance(value, list | tuple | range):
        return Node([child(item, position) for position, item in enumerate(value)], where)
    return Node(value, where)


def from_yaml(content: bytes, file: str) -> Node:
    """Nodes of a YAML 1.2 document. No tag builds anything but a scalar, a list or a mapping."""
    yaml = ruamel.yaml.YAML(typ="safe", pure=True)
    try:
        document = yaml.compose(content)
        start = Location(file, 1, "")
        return _Converter(yaml.constructor).convert(document, start, 0) if document else Node(None, start)
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        hint = " Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else ""
        problem = ": ".join(filter(None, [error.context, error.problem]))
        raise InputError(f"this is not valid YAML: {problem}.{hint}", Location(file, mark.line + 1, "")) from None
    except YAMLError as error:
        problem = str(error).splitlines()[0]
        raise InputError(f"this is not YAML text: {problem}. Save it as UTF-8.", Location(file, None, "")) from None
    except RecursionError:
        raise InputError(f"is nested more than {MAX_DEPTH} levels deep", Location(file, None, "")) from None


def _inside(where: Location, key: str | int, line: int | None) -> Location:
    path = f"{where.key}[{key}]" if isinstance(key, int) else f"{where.key}.{key}".removeprefix(".")
    return Location(where.file, line, path)


class _Converter:
    def __init__(self, constructor: Any) -> None:
        self.constructor, self.count = constructor, 0

    def convert(self, node: Any, where: Location, depth: int) -> Node:
        self.count += 1
        if depth > MAX_DEPTH:
            raise InputError(f"is nested more than {MAX_DEPTH} levels deep", where)
        if self.count > MAX_NODES:
            raise InputError(f"a scenario may hold {MAX_NODES:,} values, counting those that aliases repeat", where)
        tag = str(node.tag).removeprefix("tag:yaml.org,2002:")
        if isinstance(node, MappingNode) and tag == "map":
            return Node(self._mapping(node, where, depth), where)
        if isinstance(node, SequenceNode) and tag == "seq":
            places = (_inside(where, position, item.start_mark.line + 1) for position, item in enumerate(node.value))
            return Node([self.convert(*pair, depth + 1) for pair in zip(node.value, places, strict=True)], where)
        if isinstance(node, ScalarNode) and tag in ("str", "timestamp", "value"):
            return Node(node.value, where)
        if isinstance(node, ScalarNode) and tag in ("int", "float", "bool", "null"):
            if re.fullmatch(r"0\d\d(\.\d*)?", node.value):
                raise InputError(f"{node.value} looks like the end of a number such as 1,000. Write 1000", where)
            try:
                return Node(self.constructor.construct_object(node), where)
            except (ValueError, KeyError, IndexError):
                raise InputError(f"cannot read {node.value[:40]!r} as {tag}", where) from None
        raise InputError(f"the tag {tag} is not allowed. Put text that begins with ! in quotes", where)

    def _mapping(self, node: Any, where: Location, depth: int) -> dict[str, Node]:
        entries: dict[str, Node] = {}
        own: set[str] = set()
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                raise InputError("a key must be text", Location(where.file, key.start_mark.line + 1, where.key))
            place = _inside(where, key.value, key.start_mark.line + 1)
            if str(key.tag).endswith(":merge"):
                for merged in self.convert(value, where, depth + 1).items():
                    entries |= {name: item for name, item in merged.mapping("keys").items() if name not in entries}
            elif key.value in own:
                raise InputError(f"is given twice, first on line {entries[key.value].where.line}. Keep one", place)
            else:
                own.add(key.value)
                entries[key.value] = self.convert(value, place, depth + 1)
        return entries
