"""This module writes tables for a terminal. One that is too wide is split, and no digit is ever cut."""

import itertools
import textwrap
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache

from rich.cells import cell_len, chop_cells

from mcsim.analysis.marking import BEST, TIED
from mcsim.reporting.tables.table import Alignment, Entry, Number, Table

WIDTH = 80
_GAP = 2
_LONGEST_LABEL = 24  # Longer labels of columns are folded.


def paragraph(text: str) -> str:
    lines = [line for given in text.splitlines() for line in textwrap.wrap(given, WIDTH)]
    return "".join(f"{part}\n" for line in lines for part in chop_cells(line, WIDTH))


def render(table: Table) -> str:
    return paragraph(table.title) + "\n".join(_panels(table)) + paragraph(table.legend("*"))


def _panels(table: Table) -> Iterator[str]:
    """Yield the parts of a table that each fit the width. Rows' labels that leave no room become headings."""
    stubs = [max(cell_len(row[i]) for row in [table.stubs, *table.rows]) + _GAP for i in range(len(table.stubs))]
    room = WIDTH + _GAP - sum(stubs)
    columns, widths = _columns(table, " ± ")
    if max(widths) > room and stubs:
        for heading, part in table.by_first_stub():
            yield paragraph(heading) + "\n".join(_panels(part))
        return
    bands = table.bands(widths, room)
    if len(bands) > 1 and len(table.bands((tight := _columns(table, "±"))[1], room)) == 1:
        (columns, widths), bands = tight, [slice(None)]
    for band in bands:
        yield "".join(
            f"{line.rstrip()}\n" for line in _lines(table.part(columns=band), stubs, columns[band], widths[band])
        )


def _columns(table: Table, sign: str) -> tuple[list[list[list[str]]], list[int]]:
    """Return the lines of each entry of each column, and the columns' widths with the gap after them."""
    columns = [_column(entries, sign) for entries in zip(*table.entries, strict=True)]
    widths = [
        max(
            *(min(cell_len(label), _LONGEST_LABEL) for label in labels),
            *(len(line) for lines in column for line in lines),
        )
        + _GAP
        for labels, column in zip(table.columns, columns, strict=True)
    ]
    return columns, widths


def _column(entries: Sequence[Entry | None], sign: str) -> list[list[str]]:
    alignment = Alignment(entries)
    inset = " " if any(entry and entry.spread for entry in entries) else ""

    @cache  # A long column has the same few digits many times.
    def line(number: Number, opening: str, closing: str) -> str:
        before, after, _ = alignment.padding(number)
        error = " " * after + number.joint(sign) + number.error if number.error else ""
        return " " * before + opening + number.value + error + closing

    def lines(entry: Entry) -> list[str]:
        found = [line(entry.number, inset, {BEST: "*", TIED: "†"}.get(entry.mark, "") + entry.signs)]
        if entry.spread:
            found.append(line(entry.spread, "(", ")"))
        if entry.basis:
            found.append(entry.basis)
        return found

    return [lines(entry) if entry else [""] for entry in entries]


def _lines(table: Table, stubs: list[int], columns: list[list[list[str]]], widths: list[int]) -> Iterator[str]:
    rule = "-" * (sum(stubs) + sum(widths) - _GAP)
    yield rule
    for number, spans in enumerate(head := table.head(), 1):
        rooms = [sum(widths[span]) for _, span in spans]
        folded = [chop_cells(label, room - _GAP) for (label, _), room in zip(spans, rooms, strict=True)]
        yield from _row([[stub if number == len(head) else ""] for stub in table.stubs] + folded, stubs + rooms)
    yield rule
    for labels, *entries in zip(table.stub_labels(), *columns, strict=True):
        yield from _row([[label] for label in labels] + entries, stubs + widths)
    yield rule


def _row(cells: Sequence[Sequence[str]], widths: Sequence[int]) -> Iterator[str]:
    for parts in itertools.zip_longest(*cells, fillvalue=""):
        yield "".join(map(_padded, parts, widths))


@lru_cache(maxsize=4096)
def _padded(text: str, width: int) -> str:
    return text + " " * (width - cell_len(text))
