"""What a signature can say about a scenario parameter, beyond its type. These go inside `Annotated`."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated

from annotated_types import Ge, Gt

from mcsim.arrays import Function


@dataclass(frozen=True)
class Kind:
    """The value is a component of this kind, and the function is handed what that component builds."""

    name: str


@dataclass(frozen=True)
class Default:
    """The default as a scenario would write it, for one that is a formula of `n` or a component."""

    written: object = field(hash=False)


@dataclass(frozen=True)
class AtMost:
    """An upper limit that is a formula of `n`."""

    formula: str


@dataclass(frozen=True)
class Varying:
    """The value is a number, a formula of `x` or a signal, and the function is handed a function of x."""


@dataclass(frozen=True)
class File:
    """A file that a scenario names. It travels to the workers, and counts in definitions by its content alone."""

    name: str = field(compare=False)
    content: bytes = field(repr=False)

    @cached_property
    def canonical(self) -> str:
        return f"file with sha256 {hashlib.sha256(self.content).hexdigest()[:32]}"


Curve = Annotated[Function, Varying()]
Count = Annotated[int, Ge(1)]
Positive = Annotated[float, Gt(0)]
NonNegative = Annotated[float, Ge(0)]
