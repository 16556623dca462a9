"""This module defines `Lanes`, with which a kernel computes WIDTH trials at once in vector registers.

A running sum over neighbours is serial within a trial but parallel across trials. Numba's vectoriser would keep such
a sum in memory; a value of this type stays in registers, on any processor that LLVM knows. Every lane runs the same
instructions, so a trial's result does not depend on its place in a block.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, Protocol, Self

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from mcsim.core.arrays import Floats
from mcsim.kernels import inlined, kernel

WIDTH = 16


class Lanes(Protocol):
    """A value of this type is one float64 for each of WIDTH trials. It exists only inside a kernel."""

    def __add__(self, other: Self | float) -> Self: ...
    def __sub__(self, other: Self | float) -> Self: ...
    def __mul__(self, other: Self | float) -> Self: ...
    def __truediv__(self, other: Self | float) -> Self: ...


def to_columns(rows: Floats) -> Floats:
    """Transpose (trials, m) to (m, trials) in C order, padded with zeros to a multiple of WIDTH trials."""
    padding = -len(rows) % WIDTH
    return np.ascontiguousarray(np.pad(rows.T, ((0, 0), (0, padding))) if padding else rows.T, dtype=float)


class LanesType(types.Type):  # type: ignore[misc]
    """This class is the type of Lanes in Numba's type system."""


_LANES = LanesType("Lanes")
_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_INTEGERS = ir.VectorType(ir.IntType(64), WIDTH)
register_model(LanesType)(lambda manager, type_: models.PrimitiveModel(manager, type_, _VECTOR))


def _vector(context: Any, builder: Any, value: Any, type_: Any) -> Any:
    """Return Lanes as they are, and a number repeated in every lane."""
    if type_ == _LANES:
        return value
    first = builder.insert_element(_VECTOR(None), context.cast(builder, value, type_, types.float64), ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))


def _elementwise(emit: Callable[..., Any]) -> Any:
    """Make an operation on two operands, each Lanes or a number, from the function that emits its instructions."""

    def operation(typing: Any, a: Any, b: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return emit(builder, *(_vector(context, builder, *p) for p in zip(values, signature.args, strict=True)))

        return _LANES(a, b), generate

    return intrinsic(operation)


def _overload(instruction: str, *operators: Callable[..., Any]) -> None:
    operation = _elementwise(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))
    for python_operator in operators:
        overload(python_operator)(lambda a, b: (lambda a, b: operation(a, b)) if _LANES in (a, b) else None)


_overload("fadd", operator.add, operator.iadd)
_overload("fsub", operator.sub, operator.isub)
_overload("fmul", operator.mul, operator.imul)
_overload("fdiv", operator.truediv)

# Both give the first operand where either is NaN.
maximum: Callable[[Lanes, Lanes | float], Lanes] = _elementwise(
    lambda builder, a, b: builder.select(builder.fcmp_ordered(">", b, a), b, a)
)
minimum: Callable[[Lanes, Lanes | float], Lanes] = _elementwise(
    lambda builder, a, b: builder.select(builder.fcmp_ordered("<", b, a), b, a)
)


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array_type = signature.args[0]
    array = context.make_array(array_type)(context, builder, values[0])
    index = [context.cast(builder, values[i], signature.args[i], types.intp) for i in (1, 2)]
    return builder.bitcast(cgutils.get_item_pointer(context, builder, array_type, array, index), _VECTOR.as_pointer())


def _is_matrix(array: Any) -> bool:
    return bool(array.dtype == types.float64 and array.ndim == 2 and array.layout == "C")


def _load(typing: Any, array: Any, row: Any, column: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=8)

    return (_LANES(array, row, column), generate) if _is_matrix(array) else None


def _store(typing: Any, array: Any, row: Any, column: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, signature, values)
        builder.store(_vector(context, builder, values[3], value), address, align=8)

    return (types.none(array, row, column, value), generate) if _is_matrix(array) else None


load: Callable[[Floats, int, int], Lanes] = intrinsic(_load)
"""`load(array, row, column)` is `array[row, column : column + WIDTH]`."""

store: Callable[[Floats, int, int, Lanes | float], None] = intrinsic(_store)
"""`store(array, row, column, value)` sets `array[row, column : column + WIDTH]`."""

_first: Callable[[float, float], Lanes] = _elementwise(lambda builder, a, b: a)

_ROUNDER = 1.5 * 2**52  # Adding it leaves the nearest integer in a float's last bits.
_TAYLOR = tuple(1 / math.factorial(power) for power in range(13, -1, -1))
_times_two_to: Callable[[Lanes, Lanes], Lanes] = _elementwise(
    lambda builder, a, rounded: builder.fmul(
        a,
        builder.bitcast(
            builder.shl(builder.add(builder.bitcast(rounded, _INTEGERS), _INTEGERS(1023)), _INTEGERS(52)), _VECTOR
        ),
    )
)


@kernel
def constant(value: float) -> Lanes:
    """Return `value` in every lane."""
    return _first(value, value)


@kernel
def rint(x: Lanes) -> Lanes:
    """Return the nearest whole number, for |x| < 2⁵¹."""
    return x + _ROUNDER - _ROUNDER


@kernel
def exp(x: Lanes) -> Lanes:
    """Return exp x for x ≤ 0, to within two units in the last place, and 0 below about −708."""
    x = maximum(x, -709.0)
    rounded = x * (1 / math.log(2)) + _ROUNDER
    whole = rounded - _ROUNDER
    rest = x - whole * 0.693147180369123816490 - whole * 1.90821492927058770002e-10  # ln 2 in two parts
    value = constant(0.0)
    for coefficient in _TAYLOR:
        value = value * rest + coefficient
    return _times_two_to(value, rounded)


@kernel
def aligned(rows: int, columns: int) -> Floats:
    """Return an empty array that begins on a cache line, which halves the cost of a load. WIDTH divides `columns`."""
    space = np.empty(rows * columns + 8)
    skip = -(np.int64(space.ctypes.data) // 8) % 8
    return space[skip : skip + rows * columns].reshape(rows, columns)


@inlined
def scratch(rows: int) -> Floats:
    """Return aligned zeros (rows, WIDTH)."""
    space = _zeros(rows)
    assert space.shape[1] == WIDTH  # The compiler then knows how far apart the rows are.
    return space


@kernel
def _zeros(rows: int) -> Floats:
    space = aligned(rows, WIDTH)
    for row in range(rows):
        store(space, row, 0, 0.0)
    return space


@kernel
def fetch(columns: Floats, first: int, into: Floats) -> None:
    """Copy the WIDTH trials from `first` into scratch space, where they lie together."""
    for row in range(len(columns)):
        store(into, row, 0, load(columns, row, first))
