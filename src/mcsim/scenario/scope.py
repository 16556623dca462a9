"""The variables that formulas see in one cell."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcsim.arrays import Array
from mcsim.errors import InputError, unknown
from mcsim.formula import Formula, is_coordinate, parse
from mcsim.scenario.nodes import Node

MAX_RANGE = 100_000


@dataclass(frozen=True)
class Variable:
    """A value, and the factor that it comes from, if any."""

    node: Node
    factor: str | None


def rounded(number: float) -> float:
    """To 12 significant digits, and an int if it is whole: 0.1 * 3 is 0.3, and 0.1 * 30 is 3."""
    if isinstance(number, float) and math.isfinite(number) and abs(number) < 2**53:
        number = number if number.is_integer() else float(f"{number:.12g}")
        return int(number) if number.is_integer() else number
    return number


def is_range(node: Node) -> bool:
    return isinstance(node.value, dict) and "type" not in node.value and bool({"from", "to"} & node.value.keys())


class Scope:
    """It notes in `used` each factor that is looked at. `consulted` is for those that only a default looked at."""

    def __init__(self, variables: Mapping[str, Variable]) -> None:
        self.variables = variables
        self.used: set[str] = set()
        self.consulted: set[str] = set()
        self._open: set[str] = set()

    def lookup(self, name: str) -> Node:
        variable = self.variables[name]
        if variable.factor:
            self.used.add(variable.factor)
        return variable.node

    def follow(self, node: Node) -> Node:
        """What `$name` stands for; any other node is itself."""
        seen = set()
        while isinstance(node.value, str) and node.value.startswith("$") and (name := node.value[1:]).isidentifier():
            if name not in self.variables:
                raise node.error(unknown("factor", name, self.variables))
            if name in seen:
                raise node.error(f"${name} stands for itself")
            seen.add(name)
            node = self.lookup(name)
        return node

    def value(self, name: str) -> Any:
        """A variable as a formula sees it: a number, a formula of x, or text."""
        node = self.follow(self.lookup(name))
        if not isinstance(node.value, str | int | float):
            raise InputError(f"{name} is {node.describe()}, not a number. To use all of it, write ${name} alone")
        if name in self._open:
            raise InputError(f"{name} is defined in terms of itself")
        self._open.add(name)
        try:
            return self.formula(node, is_coordinate) if self.is_formula(node, is_coordinate) else node.value
        finally:
            self._open.discard(name)

    def is_formula(self, node: Node, free: Callable[[str], bool] = lambda name: False) -> bool:
        """Whether it is text that reads as a formula of the variables and the `free` names."""
        try:
            names = parse(node.value).names if isinstance(node.value, str) else None
        except InputError:
            return False
        return names is not None and all(name in self.variables or free(name) for name in names)

    def formula(self, node: Node, free: Callable[[str], bool] = lambda name: False) -> Formula:
        """The formula with the variables put in. Only `free` names may remain."""
        node = self.follow(node)
        if isinstance(node.value, bool) or not isinstance(node.value, str | int | float):
            raise node.error(f"must be a number or a formula, not {node.describe()}")
        try:
            if not isinstance(node.value, str):
                return parse("_").bind({"_": node.value})
            formula = parse(node.value)
            formula = formula.bind({name: self.value(name) for name in formula.names if name in self.variables})
            if strangers := sorted(name for name in formula.names if not free(name)):
                if is_coordinate(strangers[0]):
                    raise InputError(f"cannot depend on {strangers[0]}: it is one number for the whole design")
                raise InputError(unknown("name", strangers[0], [*self.variables, *filter(free, ["x"]), "pi"]))
            if not formula.names and formula.texts:
                raise InputError(f"must be a number, not the text {formula.texts[0]!r}")
        except InputError as error:
            raise InputError(error.message, error.where or node.where) from None
        except OverflowError:
            raise node.error("is too large") from None
        return formula

    def number(self, node: Node) -> float:
        node = self.follow(node)
        if type(node.value) is int and node.value.bit_length() < 1000:
            return node.value
        number = node.value if type(node.value) is float else float(self.formula(node).evaluate({}))
        if math.isnan(number) or (math.isinf(number) and isinstance(node.value, str)):
            raise node.error(f"must be a finite number, but {node.value} is {number}")
        return number

    def integer(self, node: Node) -> int:
        number = rounded(self.number(node))
        if not isinstance(number, int):
            hint = ". Use // to divide and round down" if "/" in str(node.value) else ""
            raise node.error(f"must be a whole number, not {number:g}{hint}")
        return number

    def expand(self, node: Node) -> list[Node]:
        """The values of `{from, to}`, with `step`, or with `count` and optionally `log`."""
        keys = node.value
        for key in keys.keys() - (known := ["from", "to", "step", "count", "log"]):
            raise keys[key].error(unknown("key of a range", key, known))
        if not {"from", "to"} <= keys.keys() or {"step", "count"} <= keys.keys() or ("log" in keys) > ("count" in keys):
            raise node.error("a range is {from, to}, with either `step`, or `count` and optionally `log: true`")
        read = self.integer if len(keys) == 2 else self.number
        start, stop = float(read(keys["from"])), float(read(keys["to"]))
        step = self.number(keys["step"]) if "step" in keys else 1
        if step == 0 or not math.isfinite((stop - start) / step):
            raise node.error("a range needs finite ends, and a step that is not 0")
        count = self.integer(keys["count"]) if "count" in keys else math.floor((stop - start) / step + 1e-9) + 1
        if not 1 <= count <= MAX_RANGE:
            raise node.error(
                f"the range from {start:g} to {stop:g} must have 1 to {MAX_RANGE:,} values, not {max(count, 0):,}"
            )
        log = keys["log"].value if "log" in keys else False
        if not isinstance(log, bool) or (log and min(start, stop) <= 0):
            raise keys["log"].error("must be true or false, and true needs positive ends")
        values: Array
        if log:
            values = np.geomspace(start, stop, count)
        else:
            values = np.linspace(start, stop, count) if "count" in keys else start + step * np.arange(count)
            values[np.abs(values) < 1e-14 * max(abs(start), abs(stop))] = 0
        return [Node(rounded(value), node.where) for value in values.tolist()]
