"""Views of a store's studies, or of xarray objects. The first need no xarray, which is slow to import."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, Union

import numpy as np
import zarr

from mcsim.analysis.palette import add_palette
from mcsim.analysis.variables import Positions, Variable, whole
from mcsim.analysis.view import View
from mcsim.arrays import Array
from mcsim.errors import InputError
from mcsim.store import Address, StoredStudy, layout
from mcsim.store.chunks import Chunks
from mcsim.store.study import named, studies_of

if TYPE_CHECKING:
    import xarray as xr

Results = Union["xr.DataTree", "xr.Dataset"]


def stored_views(address: Address, names: Collection[str] = ()) -> list[View]:
    """A store's studies in the order in which they were first run, or those with these `names`."""
    studies = {name: StoredStudy(group) for name, group in studies_of(address.open()).items()}
    add_palette([study.attributes for study in studies.values()])
    return [_stored(study) for study in named(studies, names).values()]


def _stored(study: StoredStudy) -> View:
    levels = {dim: layout.coordinate(values).tolist() for dim, values in study.levels.items()}
    variables = {name: _stored_variable(array) for name, array in study.arrays.items() if name not in levels}
    return View(study.attributes, levels, variables)


def _stored_variable(array: "zarr.Array[Any]") -> Variable:
    dims, chunks = layout.dimensions(array), Chunks(array)
    return Variable(whole(dims, array.shape), array.dtype, chunks.read, dict(zip(dims, chunks.shape, strict=True)))


def views_of(results: Results) -> list[View]:
    """A tree's studies in the order in which they were first run, or a single study."""
    import xarray as xr

    if not isinstance(results, xr.DataTree | xr.Dataset):
        raise InputError(f"expected a study or a store's tree, as `mcsim.load` gives, not {type(results).__name__}")
    if isinstance(results, xr.Dataset):
        return [_view(results)]
    studies = [results] if results.data_vars else results.children.values()
    return [_view(study.to_dataset()) for study in sorted(studies, key=lambda study: study.attrs.get("position", 0))]


def _view(study: "xr.Dataset") -> View:
    levels = {str(name): np.atleast_1d(values).tolist() for name, values in study.coords.items() if values.ndim < 2}
    return View(study.attrs, levels, {str(name): _variable(study.variables[name]) for name in study.data_vars})


def _variable(variable: "xr.Variable") -> Variable:
    def source(positions: Sequence[Positions]) -> Array:
        index = tuple(slice(along.start, along.stop) if isinstance(along, range) else along for along in positions)
        return variable[index].values

    dims = [str(dim) for dim in variable.dims]
    return Variable(whole(dims, variable.shape), variable.dtype, source, variable.encoding.get("preferred_chunks", {}))
