"""Reading results."""

import os
import warnings
from collections.abc import Collection

import pandas as pd
import xarray as xr

from mcsim.analysis.comparing import Versus
from mcsim.analysis.opening import Results, views_of
from mcsim.analysis.palette import add_palette
from mcsim.analysis.question import Question
from mcsim.analysis.summary import tidy
from mcsim.analysis.tables import Layout, formatted
from mcsim.store import Address
from mcsim.store.reading import open_tree

Names = str | Collection[str]


class IncompleteWarning(UserWarning):
    """The store is being written, or its run was cut short."""


def load(store: str | os.PathLike[str]) -> xr.DataTree:
    """Open a store lazily, with one child for each study. This never runs code."""
    tree = opened(Address(store))
    if unfinished := [name for name, study in tree.children.items() if not study.attrs["finished"]]:
        message = f"{os.fspath(store)} is incomplete: {', '.join(unfinished)} lacks trials. `status` tells which count"
        warnings.warn(message, IncompleteWarning, stacklevel=2)
    return tree


def opened(address: Address) -> xr.DataTree:
    tree = open_tree(address)
    add_palette([study.attrs for study in tree.children.values()])
    return tree


def summarize(
    results: Results, *, metric: Names = (), statistic: Names = (), versus: Versus | None = None
) -> pd.DataFrame:
    """One figure a row, with its Monte Carlo standard error, for a store's tree or for one study, sliced or not.

    `versus` is a method's label, `"C=1"` or `{"C": 1}`. The figures are then paired comparisons with that.
    """
    return tidy(views_of(results), Question(_names(metric), _names(statistic), versus)).infer_objects()


def tabulate(
    results: Results,
    *,
    metric: Names = (),
    statistic: Names = (),
    versus: Versus | None = None,
    rows: Names = (),
    columns: Names = (),
    best: str | None = None,
    format: str = "text",
) -> str:
    """The tables of `mcsim summary`, as text, csv, markdown, latex or html."""
    question, layout = Question(_names(metric), _names(statistic), versus), Layout(_names(rows), _names(columns), best)
    return formatted(views_of(results), question, layout, format)


def _names(names: Names) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)
