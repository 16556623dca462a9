"""Factors and their levels."""

import json
import keyword
import math
from collections.abc import Collection
from dataclasses import dataclass

from mcsim.arrays import Level
from mcsim.formula import CONSTANTS, FUNCTIONS, is_coordinate
from mcsim.scenario.nodes import Node
from mcsim.scenario.scope import Scope, is_range, rounded

RESERVED = {
    "the store": {"estimator", "trial", "model", "status", "requested", "records", "shared_records"},
    "the summaries": {"study", "metric", "statistic", "value", "mcse", "trials", "failed"},
    "xarray's sel": {"method", "drop", "tolerance", "indexers", "self"},
    "formulas": {*CONSTANTS, *FUNCTIONS, *keyword.kwlist} - {"lambda"},
    "scenarios": {"seed", "plugins", "studies", "task", "grid", "exclude", "methods", "metrics", "precision", "type"},
}


@dataclass(frozen=True)
class Choice:
    """One level: its coordinate in the store, whether that is a label the user chose, and the variables it sets."""

    level: Level
    labelled: bool
    variables: dict[str, Node]


def check_name(name: str, node: Node, metrics: Collection[str]) -> None:
    """Refuse a name for a factor or a linked variable that means something else already."""
    if not name.isidentifier() or name.startswith("__"):
        raise node.error("a factor's name must be made of letters, digits and _, and begin with a letter")
    users = [user for user, names in RESERVED.items() if name in names]
    users += ["formulas"] * is_coordinate(name) + ["the store"] * (name in metrics or name.startswith("model_"))
    if users:
        raise node.error(f"the name {name} is taken by {users[0]}. Choose another, such as my_{name}")


def read_factor(name: str, node: Node, *, is_study_key: bool) -> list[Choice]:
    """The levels of a list, a range, or a mapping from label to level."""
    if is_range(node):
        entries: list[tuple[str | None, Node]] = [(None, level) for level in Scope({}).expand(node)]
    elif isinstance(node.value, dict) and "type" not in node.value:
        entries = list(node.value.items())
    else:
        entries = [(None, level) for level in node.items()]
    if not entries or node.value is None:
        raise node.error("has no levels. Give it some, as in [10, 20], or remove it")
    choices: dict[Level, Choice] = {}
    for label, entry in entries:
        if isinstance(entry.value, float):
            if math.isnan(entry.value):
                raise entry.error("a level cannot be NaN")
            entry = Node(rounded(entry.value), entry.where)
        level = _label(entry) if label is None else label
        if level in choices:
            raise entry.error(f"the level {level} is given twice. Keep one")
        choices[level] = Choice(level, label is not None, variables_of(name, entry, is_study_key=is_study_key))
    return list(choices.values())


def variables_of(factor: str, level: Node, *, is_study_key: bool) -> dict[str, Node]:
    """A level sets its factor, and if it is a mapping of variables, each of those."""
    linked = isinstance(level.value, dict) and not (is_study_key or "type" in level.value or is_range(level))
    return {factor: level} | (level.value if linked else {})


def _label(node: Node) -> Level:
    """A scalar labels itself. Anything else gets a text that does not depend on the order of its keys."""
    value = node.value
    if isinstance(value, bool | str | float) or (isinstance(value, int) and abs(value) < 2**63):
        return value
    if isinstance(value, list):
        return "[" + ", ".join(str(_label(item)) for item in value) + "]"
    if isinstance(value, dict):
        labels = {key: _label(Node(rounded(item.value), item.where)) for key, item in sorted(value.items())}
        kind, inside = labels.pop("type", ""), ", ".join(f"{key}={label}" for key, label in labels.items())
        return f"{kind}({inside})" if kind and inside else str(kind) or inside
    return str(getattr(value, "__name__", None) or json.dumps(value, default=str))
