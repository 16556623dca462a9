"""This module describes a table apart from its format, and rounds its numbers."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, TypeVar

from mcsim.analysis.marking import BEST, TIED, UNDECIDED

Labels = tuple[str, ...]
T = TypeVar("T")

MISSING = "–"
WITHOUT_EXPONENT = range(-4, 7)  # Powers of ten of the first digit.
_UNCERTAIN_DIGITS = 4  # Of a value whose standard error is unknown or zero.


class Number(NamedTuple):
    """A number is a value and its standard error as text. `error` is empty for what is exact or missing."""

    value: str
    error: str

    @property
    def is_reason(self) -> bool:
        """Tell whether words on why there is no value stand in its place."""
        return self.value[:1].isalpha() and self.value != "inf"

    def joint(self, sign: str) -> str:
        """Return what stands between the value and the error: the `sign`, or a space before parentheses."""
        return " " if self.error.startswith("(") else sign


def rounded(value: float, mcse: float, *, exact: bool = False) -> Number:
    """Round an estimate to the digits that its standard error supports.

    The error keeps two digits up to 3.55 times a power of ten and one above, and the value ends where it does.
    """
    if not math.isfinite(value):
        return Number(MISSING if math.isnan(value) else str(value), "")
    if exact or not 1e-13 * abs(value) < mcse < math.inf:
        digits = max(_UNCERTAIN_DIGITS + exact, len(f"{value:.0f}") if abs(value) < 1e9 else 0)
        return Number(_tidy(f"{value + 0:.{digits}g}"), "" if exact else "0" if math.isfinite(mcse) else "?")
    first, last = digit_places(value, mcse)
    if first in WITHOUT_EXPONENT:
        return Number(*(f"{round(number, -last):z.{max(-last, 0)}f}" for number in (value, mcse)))
    return Number(*(f"{number / 10.0**first:z.{first - last}f}e{first}" for number in (value, mcse)))


def digit_places(value: float, mcse: float) -> tuple[int, int]:
    """Return the powers of ten of the first digit of an estimate that has an error, and of the last that is shown."""
    return math.floor(math.log10(max(abs(value), mcse))), math.floor(math.log10(mcse / 3.55))


def _tidy(text: str) -> str:
    mantissa, _, exponent = text.partition("e")
    return f"{mantissa}e{int(exponent)}" if exponent else "0" if text == "-0" else text


class Entry(NamedTuple):
    """An entry is what a table shows of one estimate.

    `spread` goes under the number in parentheses, and `basis` tells its trials where the table's notes do not.
    `signs` come after the mark, and stand for cautions.
    """

    number: Number
    mark: int
    spread: Number | None = None
    basis: str = ""
    signs: str = ""


@dataclass(frozen=True)
class Table:
    """A table is a grid of entries with its title, labels and notes.

    Each row has a label for each of the `stubs`, and each column one for each line of the head. `entries` is by row
    and then column, with None where nothing was run.
    """

    title: str
    stubs: Labels
    rows: Sequence[Labels]
    columns: Sequence[Labels]
    entries: Sequence[Sequence[Entry | None]]
    notes: Sequence[str] = ()
    best: str = "Best"

    def part(self, rows: slice = slice(None), columns: slice = slice(None)) -> Self:
        entries = [row[columns] for row in self.entries[rows]]
        return replace(self, rows=self.rows[rows], columns=self.columns[columns], entries=entries)

    def by_first_stub(self) -> Iterator[tuple[str, Self]]:
        """Yield a heading, and a table without the first stub, for each label of that stub."""
        for label, rows in runs([row[0] for row in self.rows]):
            part = self.part(rows)
            yield f"{self.stubs[0]} = {label}", replace(part, stubs=self.stubs[1:], rows=[row[1:] for row in part.rows])

    def stub_labels(self) -> list[Labels]:
        """Return the rows' labels, blank where they repeat the row above."""
        return [
            tuple("" if row[: i + 1] == above[: i + 1] else label for i, label in enumerate(row))
            for above, row in itertools.pairwise([(), *self.rows])
        ]

    def head(self) -> list[list[tuple[str, slice]]]:
        """Return for each line of the head its labels, with the columns that they span."""
        return [
            [(labels[-1], span) for labels, span in runs([column[: line + 1] for column in self.columns])]
            for line in range(len(self.columns[0]))
        ]

    def legend(self, best: str) -> str:
        """Return the notes, and on a second line what the marks mean. `best` is how the format marks the best."""
        marks = {entry.mark for row in self.entries for entry in row if entry}
        words = []
        if BEST in marks:
            words.append(f"{best} {self.best}.")
        if TIED in marks:
            words.append("† A paired test at 5% cannot tell it from the best.")
        if UNDECIDED in marks:
            words.append("No best is marked where trials that failed or have no value could explain the difference.")
        return "\n".join(filter(None, [" ".join(self.notes), " ".join(words)]))

    def bands(self, widths: Sequence[int], room: int) -> list[slice]:
        """Return the fewest runs of columns that fit the room: as even as may be, and whole groups where those fit."""
        units = [span for _, span in self.head()[0]]
        if any(sum(widths[span]) > room for span in units):
            units = [slice(i, i + 1) for i in range(len(widths))]
        fewest = len(_packed(units, widths, room))
        return next(bands for limit in range(room + 1) if len(bands := _packed(units, widths, limit)) <= fewest)


def _packed(units: Sequence[slice], widths: Sequence[int], room: int) -> list[slice]:
    bands: list[slice] = []
    for unit in units:
        if bands and sum(widths[bands[-1].start : unit.stop]) <= room:
            unit = slice(bands.pop().start, unit.stop)
        bands.append(unit)
    return bands


def runs(items: Sequence[T]) -> Iterator[tuple[T, slice]]:
    """Yield each run of equal items, as the item and its positions."""
    start = 0
    for item, run in itertools.groupby(items):
        stop = start + len(list(run))
        yield item, slice(start, stop)
        start = stop


class Alignment:
    """An alignment pads the numbers of a column so that their decimal points and their ± line up."""

    def __init__(self, entries: Sequence[Entry | None]) -> None:
        numbers = [number for entry in entries if entry for number in (entry.number, entry.spread) if number]
        numbers = [number for number in dict.fromkeys(numbers) if not number.is_reason]
        values, errors = dict.fromkeys(one.value for one in numbers), dict.fromkeys(one.error for one in numbers)
        self._whole = max(map(_whole, values), default=0)
        self._rest = max((len(value) - _whole(value) for value in values), default=0)
        self.longest = Number(
            max(values, key=lambda value: (_whole(value), "-" in value), default=""),
            max(errors, key=lambda error: (len(error), "<" in error), default=""),
        )

    def padding(self, number: Number) -> tuple[int, int, int]:
        """Return the numbers of digits missing before the value, after it, and after the error."""
        if number.is_reason:
            return 0, 0, 0
        whole = _whole(number.value)
        return self._whole - whole, self._rest - len(number.value) + whole, len(self.longest.error) - len(number.error)


def _whole(value: str) -> int:
    return len(value.partition(".")[0])
