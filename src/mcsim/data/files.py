"""Signals, designs and matrices from a user's files."""

from collections.abc import Sequence
from functools import cached_property, lru_cache

import numpy as np

from mcsim.arrays import Floats
from mcsim.data.sheets import Sheet, read_sheet
from mcsim.errors import InputError, unknown
from mcsim.registry import File, design, signal

Column = str | int
"""A column's name in any letter case, or its position from 1."""


class DataFile(File):
    """A file that holds a table. It counts by its header and numbers, and not by how they were saved."""

    @cached_property
    def canonical(self) -> str:
        return f"table with sha256 {_sheet(self).digest()}"


def read_column(file: File, column: Column | None = None) -> Floats:
    """The finite numbers (rows,) of one column, which need not be named if it is the only one."""
    names = _names(_sheet(file))
    if column is None and len(names) > 1:
        raise InputError(f"{file.name} has the columns {_listed(names)}. Choose one, as in `column: {names[-1]}`")
    return _numbers(file, [0 if column is None else _position(file, column, "column")])[:, 0]


def read_matrix(file: File) -> Floats:
    """The finite numbers (rows, columns), without a header or a first column of names."""
    values = _sheet(file).values
    has_names = values.shape[1] > 1 and np.isnan(values[:, 0]).all()
    return _numbers(file, range(1 if has_names else 0, values.shape[1]))


def _check_signal(n: int, path: File, column: Column | None) -> None:
    read_column(path, column)
    _check_rows(path, n)


@signal(name="file", tasks=("denoising",), check=_check_signal)
def signal_from_file(x: Floats, *, path: DataFile, column: Column | None = None) -> Floats:
    """A column of a CSV or .npy file, with one value for each design point."""
    return read_column(path, column)


@design(name="file", tasks=("denoising",))
def design_from_file(n: int, *, path: DataFile, columns: Sequence[Column] | None = None) -> Floats:
    """The rows of a CSV or .npy file, with one column for each coordinate."""
    header = _sheet(path).header
    if columns is None and len(header) > 1:
        raise InputError(f"say which columns of {path.name} are coordinates, as in `columns: [{_listed(header)}]`")
    points = _numbers(path, [_position(path, name, "columns") for name in columns]) if columns else read_matrix(path)
    _check_rows(path, n)
    return points[:, 0] if points.shape[1] == 1 else points


@lru_cache(maxsize=8)
def _sheet(file: File) -> Sheet:
    try:
        return read_sheet(file.content)
    except InputError as error:
        raise InputError(f"{file.name} {error.message}", key="path") from None


def _names(sheet: Sheet) -> list[str]:
    return [name or str(position) for position, name in enumerate(sheet.header or [""] * sheet.values.shape[1], 1)]


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:10]) + (", ..." if len(names) > 10 else "")


def _position(file: File, column: Column, key: str) -> int:
    names, wanted = _names(_sheet(file)), str(column).strip()
    found = [position for position, name in enumerate(names) if name == wanted]
    found = found or [position for position, name in enumerate(names) if name.casefold() == wanted.casefold()]
    if len(found) > 1:
        raise InputError(f"{file.name} has {len(found)} columns named {column}. Rename them", key=key)
    if not found and not (isinstance(column, int) and 1 <= column <= len(names)):
        raise InputError(unknown(f"column of {file.name}", column, names), key=key)
    return found[0] if found else int(column) - 1


def _numbers(file: File, columns: Sequence[int]) -> Floats:
    sheet = _sheet(file)
    values = np.ascontiguousarray(sheet.values[:, list(columns)])
    if np.isnan(values).any():
        row, position = np.argwhere(np.isnan(values))[0].tolist()
        text, name = sheet.texts[row, columns[position]], _names(sheet)[columns[position]]
        problem = f"{text[:40]!r} is not plainly a finite number" if text else "the cell is empty"
        remedy = "Write a number such as 1234.5, without units or thousands separators, or remove the row"
        raise InputError(f"{file.name}, line {sheet.lines[row]}, column {name}: {problem}. {remedy}", key="path")
    return values


def _check_rows(file: File, n: int) -> None:
    if len(lines := _sheet(file).lines) != n:
        problem = f"{file.name} has {len(lines):,} rows of numbers, on lines {lines[0]} to {lines[-1]}, but n is {n:,}"
        remedy = f"Write `n: {len(lines)}` if those are the data, or else remove totals and fill in what is missing"
        raise InputError(f"{problem}. {remedy}", key="path")
