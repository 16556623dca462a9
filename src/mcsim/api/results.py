"""Reading results."""

import os
import warnings
from collections.abc import Collection

import pandas as pd
import xarray as xr

from mcsim.analysis.summary import summarize_studies
from mcsim.errors import InputError, unknown
from mcsim.store import Address
from mcsim.store.reading import open_tree


class IncompleteWarning(UserWarning):
    """The store is being written, or its run was cut short."""


def load(store: str | os.PathLike[str]) -> xr.DataTree:
    """Open a store lazily, with one child for each study. This never runs code."""
    tree = open_tree(Address(store))
    if unfinished := [name for name, study in tree.children.items() if not study.attrs["finished"]]:
        message = f"{os.fspath(store)} is incomplete: {', '.join(unfinished)} lacks trials. `status` tells which count"
        warnings.warn(message, IncompleteWarning, stacklevel=2)
    return tree


def studies_in(results: xr.DataTree | xr.Dataset, names: Collection[str] = ()) -> dict[str, xr.Dataset]:
    """A store's studies, or those `names`, or a single study, by name."""
    if isinstance(results, xr.DataTree) and "status" not in results.data_vars:
        studies = {name: child.to_dataset() for name, child in results.children.items()}
    else:
        studies = {results.attrs["name"]: results.to_dataset() if isinstance(results, xr.DataTree) else results}
    for name in set(names).difference(studies):
        raise InputError(unknown("study", name, studies))
    return {name: study for name, study in studies.items() if not names or name in names}


def summarize(
    results: xr.DataTree | xr.Dataset, *, metric: str | Collection[str] = (), statistic: str | Collection[str] = ()
) -> pd.DataFrame:
    """One figure a row, with its Monte Carlo standard error, for a store's tree or for one study."""
    metrics, statistics = ([names] if isinstance(names, str) else names for names in (metric, statistic))
    return summarize_studies(studies_in(results), metrics, statistics)
