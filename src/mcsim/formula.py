"""Formulas: arithmetic on names, parsed by Python's grammar and evaluated here, so that none can run code.

All arithmetic is in float64, which also bounds the cost of `9 ** 9 ** 9`.
"""

import ast
import operator
import re
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, reduce
from typing import Any

import numpy as np

from mcsim.arrays import Floats
from mcsim.errors import InputError, unknown
from mcsim.kernels.trigonometry import cos, sin

MAX_LENGTH = 10_000
MAX_DEPTH = 200

CONSTANTS = {"pi": np.pi}
_ALIASES = {"abs": "absolute", "min": "minimum", "max": "maximum", "ln": "log", "round": "rint"}
FUNCTIONS: dict[str, tuple[Callable[..., Any], int]] = {
    name: (ufunc, ufunc.nin)
    for name in [*dir(np), *_ALIASES]
    if isinstance(ufunc := vars(np).get(_ALIASES.get(name, name)), np.ufunc)
    and ufunc.nout == 1
    and ufunc.signature is None
    and any(types.startswith("d" * ufunc.nin + "->") for types in ufunc.types)
} | {"where": (np.where, 3), "clip": (np.clip, 3), "sinc": (np.sinc, 1), "sin": (sin, 1), "cos": (cos, 1)}

_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: operator.pow,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Not: np.logical_not,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda value, choices: sum(value == choice for choice in choices) > 0,
    ast.NotIn: lambda value, choices: sum(value == choice for choice in choices) == 0,
}
_LAMBDA = "λ__"  # Python reserves `lambda`, which statisticians use as a name.
_RESPELLED = re.compile(r"""("[^"]*"|'[^']*')|\^|\blambda\b|\s+""")
_COORDINATE = re.compile(r"x([1-9]\d*)?")


def is_coordinate(name: str) -> bool:
    """Whether `name` is `x`, or one of `x1`, `x2`, ..."""
    return _COORDINATE.fullmatch(name) is not None


@dataclass(frozen=True)
class Formula:
    """A checked expression. Equal formulas have equal `text`, whatever their spacing and spelling of numbers."""

    text: str
    tree: ast.expr = field(compare=False, repr=False)

    @cached_property
    def names(self) -> frozenset[str]:
        """The variables that it needs."""
        called = {id(node.func) for node in ast.walk(self.tree) if isinstance(node, ast.Call)}
        found = {_name(node) for node in ast.walk(self.tree) if isinstance(node, ast.Name) and id(node) not in called}
        return frozenset(found - CONSTANTS.keys())

    @property
    def texts(self) -> list[str]:
        """The quoted texts in it."""
        constants = (node.value for node in ast.walk(self.tree) if isinstance(node, ast.Constant))
        return [value for value in constants if isinstance(value, str)]

    @property
    def canonical(self) -> float | str:
        """What stands for it in a definition: its value if it has no variables."""
        return self.text if self.names else float(self.evaluate({}))

    def bind(self, variables: Mapping[str, Any]) -> "Formula":
        """This formula with `variables` put in, and every part that is then constant worked out."""
        with np.errstate(all="ignore"):
            return _formula(_fold(self.tree, variables))

    def evaluate(self, variables: Mapping[str, Any]) -> Any:
        """The value, elementwise. Comparisons give 0 or 1."""
        with np.errstate(all="ignore"):
            return _evaluate(self.tree, variables)

    def __call__(self, x: Floats) -> Floats:
        """The values (m,) at points (m,) or (m, d)."""
        columns = x.reshape(len(x), -1).T
        coordinates = {f"x{axis}": column for axis, column in enumerate(columns, 1)}
        if len(columns) == 1:
            coordinates["x"] = columns[0]
        return np.broadcast_to(np.asarray(self.evaluate(coordinates), dtype=float), len(x))


@lru_cache(maxsize=4096)
def parse(text: str) -> Formula:
    """Read a formula, or raise InputError."""
    if len(text) > MAX_LENGTH:
        raise InputError(f"a formula may have {MAX_LENGTH:,} characters, and this one has {len(text):,}")
    source = _RESPELLED.sub(lambda found: found[1] or {"^": "**", "lambda": _LAMBDA}.get(found[0], " "), text).strip()
    if re.fullmatch(r"[-+]?\d+(, ?\d+)+(\.\d*)?", source):
        raise InputError(f"{text!r} is not a number. Write 10000 or 10_000, and 0.5 with a point")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        unclosed = source.count("(") > source.count(")")
        hint = " Inside {...} or [...], put a formula that has commas in quotes." if unclosed else ""
        raise InputError(f"cannot read the formula {text!r}: {getattr(error, 'msg', error)}.{hint}") from None
    _check(tree, 0)
    return _formula(tree)


def _formula(tree: ast.expr) -> Formula:
    return Formula(re.sub(r"(?<![\w.])(\d+)\.0\b", r"\1", ast.unparse(tree)).replace(_LAMBDA, "lambda"), tree)


def _name(node: ast.Name) -> str:
    return "lambda" if node.id == _LAMBDA else node.id


def _operands(node: ast.expr) -> list[ast.expr]:
    if isinstance(node, ast.Call):
        return node.args
    return [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]


def _check(node: ast.expr, depth: int, *, choices: bool = False) -> None:
    """Refuse all but the forms that `_evaluate` knows. A list may only follow `in`."""
    if depth > MAX_DEPTH:
        raise InputError(f"a formula may nest {MAX_DEPTH} operations, and this one nests more")
    listed: list[ast.expr] = []
    match node:
        case ast.Name() | ast.Constant(value=str() | float()):
            pass
        case ast.Constant(value=int(number)):
            if number.bit_length() > 1023:
                raise InputError("a number in this formula is too large")
        case ast.BinOp(op=op) | ast.UnaryOp(op=op) | ast.BoolOp(op=op) if type(op) in _OPERATORS:
            pass
        case ast.Compare(ops=ops) if all(type(op) in _OPERATORS for op in ops):
            listed = [side for op, side in zip(ops, node.comparators, strict=True) if type(op) in (ast.In, ast.NotIn)]
            if not all(isinstance(side, ast.List | ast.Tuple) for side in listed):
                raise InputError("`in` needs a list after it, as in `n in [10, 20]`")
        case ast.List() | ast.Tuple() if choices:
            pass
        case ast.Call(func=ast.Name(id=name), keywords=[]):
            if name not in FUNCTIONS:
                raise InputError(unknown("function", name, FUNCTIONS))
            if len(node.args) != FUNCTIONS[name][1]:
                raise InputError(f"{name} takes {FUNCTIONS[name][1]} argument(s), not {len(node.args)}")
        case _:
            raise InputError(
                "a formula may hold numbers, names, + - * / // % ^, comparisons, and, or, not, in, "
                "and functions such as sin(x) and where(x < 0.5, 1, 2)"
            )
    for operand in _operands(node):
        _check(operand, depth + 1, choices=operand in listed)


def _fold(node: ast.expr, variables: Mapping[str, Any]) -> ast.expr:
    if isinstance(node, ast.Name) and _name(node) not in variables and node.id not in CONSTANTS:
        return node
    if isinstance(node, ast.Name) and isinstance(inner := variables.get(_name(node)), Formula):
        return inner.tree
    fields: dict[str, Any] = {
        key: [_fold(item, variables) if isinstance(item, ast.expr) else item for item in value]
        if isinstance(value, list)
        else _fold(value, variables)
        if isinstance(value, ast.expr) and key != "func"
        else value
        for key, value in ast.iter_fields(node)
    }
    node = type(node)(**fields)
    if isinstance(node, ast.List | ast.Tuple) or not all(isinstance(part, ast.Constant) for part in _operands(node)):
        return node
    value = _evaluate(node, variables)
    return ast.Constant(value if isinstance(value, str) else float(value))


def _evaluate(node: ast.expr, variables: Mapping[str, Any]) -> Any:
    operands = [_evaluate(operand, variables) for operand in _operands(node)]
    try:
        value = _apply(node, operands, variables)
    except TypeError:
        raise InputError(f"cannot compute with text in `{_formula(node).text}`") from None
    if isinstance(value, str | list):
        return value
    array = np.asarray(value)
    return array[()] if array.dtype.kind in "UT" else array.astype(float, copy=False)[()]


def _apply(node: ast.expr, operands: list[Any], variables: Mapping[str, Any]) -> Any:
    match node:
        case ast.Constant(value=value):
            return value
        case ast.Name():
            known = {**CONSTANTS, **variables}
            if _name(node) not in known:
                raise InputError(unknown("name", _name(node), known))
            return known[_name(node)]
        case ast.BinOp(op=op) | ast.UnaryOp(op=op):
            if any(isinstance(operand, str) for operand in operands):
                raise TypeError
            return _OPERATORS[type(op)](*operands)
        case ast.BoolOp(op=op):
            return reduce(_OPERATORS[type(op)], operands)
        case ast.Compare(ops=ops):
            pairs = zip(ops, operands, operands[1:], strict=False)
            return reduce(np.logical_and, [_OPERATORS[type(op)](left, right) for op, left, right in pairs])
        case ast.Call(func=ast.Name(id=name)):
            return FUNCTIONS[name][0](*operands)
    return operands
