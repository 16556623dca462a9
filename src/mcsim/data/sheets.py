"""Finding the table in a file as spreadsheets, R and NumPy save it."""

import csv
import hashlib
import io
import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from statistics import mode

import numpy as np

from mcsim.arrays import Floats
from mcsim.errors import InputError

MAX_VALUES = 5_000_000
MAX_LINES = 1_100_000  # A spreadsheet has fewer.

_TOO_LARGE = f"has more than the {MAX_LINES:,} lines or {MAX_VALUES:,} cells that a data file may have"
_SAMPLE = 100  # Lines that decide the separator.
_SEPARATORS = "\t;|, "  # The later ones also occur inside the cells of files that use the earlier.
_MISSING = re.compile(r"n/?a|null|none|[-.?]|#[A-Z/0]+[!?]|#N/A", re.IGNORECASE)
_COMMA_NUMBER = re.compile(r"[-+]?\d*,\d+(e[-+]?\d+)?", re.IGNORECASE)
_POINT_NUMBER = re.compile(r"[-+]?\d*\.\d+(e[-+]?\d+)?", re.IGNORECASE)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")

Row = tuple[int, list[str]]
"""A line's number, and its cells."""


@dataclass(frozen=True, eq=False)
class Sheet:
    """A table without its title, row names and empty rows.

    `values` (rows, columns) is NaN where a cell is no finite number, and `texts` has those cells by row and column.
    `header` is empty if there is none. `lines` has the line of each row.
    """

    header: tuple[str, ...]
    values: Floats
    texts: dict[tuple[int, int], str]
    lines: Sequence[int]

    def digest(self) -> str:
        """Equal for equal tables, however they were saved."""
        names = [name.casefold() for name in self.header]
        numbers = (self.values + 0.0).astype("<f8").tobytes()  # The sum turns −0 into 0.
        return hashlib.sha256(json.dumps([names, self.values.shape]).encode() + numbers).hexdigest()[:32]


def read_sheet(content: bytes) -> Sheet:
    """The table in a .npy file, or in text with any usual separator and decimal mark."""
    if content.startswith(np.lib.format.MAGIC_PREFIX):
        return _from_npy(content)
    text = content.decode(json.detect_encoding(content), errors="replace").replace("−", "-")
    if "\0" in text:
        raise InputError("is neither text nor .npy. Save it as CSV")
    if max(text.count("\n"), text.count("\r")) > MAX_LINES:
        raise InputError(_TOO_LARGE)
    try:
        separator = _separator(text)
        header, rows = _table(_limited(_rows(text, separator)))
    except csv.Error as error:
        raise InputError(f"cannot be split into cells: {error}. Check its quotes") from None
    return _from_cells(header, rows)


def _from_npy(content: bytes) -> Sheet:
    try:
        array = np.load(io.BytesIO(content), allow_pickle=False)
    except (ValueError, EOFError, MemoryError):
        raise InputError("is cut short, or holds Python objects. Save an array of numbers") from None
    if array.dtype.kind not in "biuf" or array.ndim not in (1, 2) or not 1 <= array.size <= MAX_VALUES:
        wanted = f"1 to {MAX_VALUES:,} real numbers in one or two dimensions"
        raise InputError(f"must hold {wanted}, not an array of {array.dtype} with the shape {array.shape}")
    values = array.reshape(len(array), -1).astype(float)
    texts = {(row, column): str(values[row, column]) for row, column in np.argwhere(~np.isfinite(values)).tolist()}
    return Sheet((), np.where(np.isfinite(values), values, np.nan), texts, range(1, len(values) + 1))


def _rows(text: str, separator: str) -> Iterator[Row]:
    """The rows that are not empty, without the empty cells at their end."""
    lines = (line.strip() + "\n" if separator == " " else line for line in io.StringIO(text, newline=None))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    for row in reader:
        cells = [cell.strip() for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield reader.line_num, cells


def _limited(rows: Iterator[Row]) -> list[Row]:
    kept: list[Row] = []
    count = 0
    for row in rows:
        if (count := count + len(row[1])) > MAX_VALUES:
            raise InputError(_TOO_LARGE)
        kept.append(row)
    return kept


def _separator(text: str) -> str:
    """The first that splits the rows of numbers. A single column is read as if it had semicolons."""
    lines = list(islice(filter(None, map(str.strip, io.StringIO(text, newline=None))), _SAMPLE))
    start = next((position for position, line in enumerate(lines) if _is_value(line)), len(lines))
    if lines[start:] and all(map(_is_value, lines[start:])):
        if start and "," not in lines[start - 1]:
            return ";"
        if not start and len(lines) > 2 and "," in "".join(lines):
            raise InputError("may be two columns, or one with decimal commas. Add a first line that names the columns")
    for separator in _SEPARATORS:
        widths = [len(cells) for _, cells in islice(_rows(text, separator), _SAMPLE) if any(map(_is_value, cells))]
        if widths and mode(reversed(widths)) > 1:
            return separator
    return next((separator for separator in "\t;" if separator in text), ",")


def _is_value(cell: str) -> bool:
    """Whether it is a number, or what programs write for a missing one."""
    try:
        float(cell.replace(",", ".", 1))
    except ValueError:
        return _MISSING.fullmatch(cell) is not None
    return True


def _table(rows: list[Row]) -> tuple[list[str], list[Row]]:
    """The header, and the rows below it, all of one width and without row names."""
    header, rows = _split_header(rows)
    width = len(header) or mode(len(cells) for _, cells in rows)
    if width * len(rows) > MAX_VALUES:
        raise InputError(_TOO_LARGE)
    for line, cells in rows:
        if len(cells) > width:
            problem = f"has {len(cells)} cells on line {line}, but {width} column(s)"
            raise InputError(f"{problem}. Name every column, and put quotes around a cell that holds the separator")
        cells += [""] * (width - len(cells))
    kept = [column for column in range(width) if (header and header[column]) or any(row[column] for _, row in rows)]
    if header and not header[0] and width > 1 and _are_row_names(rows):
        kept = [column for column in kept if column > 0]
    if len(kept) < width:
        rows = [(line, [cells[column] for column in kept]) for line, cells in rows]
    return [header[column] for column in kept] if header else [], rows


def _split_header(rows: list[Row]) -> tuple[list[str], list[Row]]:
    """The header is the last line above the first number that is wide enough. Lines above it are titles."""
    start = next((position for position, (_, cells) in enumerate(rows) if any(map(_is_value, cells))), len(rows))
    if rows[start:] and rows[start][1] == ["", *map(str, range(len(rows[start][1]) - 1))]:
        start += 1  # That is how pandas heads unnamed columns.
    if not rows[start:]:
        raise InputError("holds no numbers. Write them without units or thousands separators, such as 1234.5")
    width = mode(len(cells) for _, cells in rows[start:])
    for position in reversed(range(start)):
        header, below = _uncommented(rows[position][1]), rows[position + 1 :]
        if len(header) == width - 1 and _are_row_names(below, counting=width == 2):
            return ["", *header], below  # R's write.table gives row names no heading.
        if len(header) >= width:
            return header, below
    if start and len(last := _uncommented(rows[start - 1][1])) > 1 and not rows[start - 1][1][0].startswith("#"):
        return last, rows[start:]  # Too narrow, which is then reported.
    return [], rows[start:]


def _uncommented(cells: list[str]) -> list[str]:
    """NumPy writes a `#` before the header."""
    return cells[1:] if cells[0] == "#" else [cells[0].removeprefix("# "), *cells[1:]]


def _are_row_names(rows: list[Row], *, counting: bool = False) -> bool:
    """Whether the first cells all differ, and each is a word or a whole number: if `counting`, the row's own."""
    names = [cells[0] for _, cells in rows]
    return len(set(names)) == len(names) and all(
        not _is_value(name) or (name == str(row) if counting else name.isdigit()) for row, name in enumerate(names, 1)
    )


def _from_cells(header: list[str], rows: list[Row]) -> Sheet:
    cells = [cell for _, row in rows for cell in row]
    spelled = cells
    if _has_decimal_commas(cells):
        swapped = str.maketrans(",.", ".,")
        spelled = [cell.translate(swapped) for cell in cells]
    values = np.array([_number(cell) for cell in spelled]).reshape(len(rows), -1)
    texts = {(row, column): rows[row][1][column] for row, column in np.argwhere(np.isnan(values)).tolist()}
    return Sheet(tuple(header), values, texts, [line for line, _ in rows])


def _has_decimal_commas(cells: list[str]) -> bool:
    """Where 1,234 may as well be 1234, it stays text, and is refused when its column is used."""
    commas = [cell for cell in cells if "," in cell and _COMMA_NUMBER.fullmatch(cell)]
    if not commas or any(_POINT_NUMBER.fullmatch(cell) and not _THOUSANDS.fullmatch(cell) for cell in cells):
        return False
    return not all(map(_THOUSANDS.fullmatch, commas))


def _number(cell: str) -> float:
    try:
        number = float(cell)
    except ValueError:
        return math.nan
    return number if math.isfinite(number) else math.nan
