"""Opening a store with xarray."""

import xarray as xr
from xarray.backends import ZarrStore

from mcsim.store.backend import Address
from mcsim.store.layout import coordinate
from mcsim.store.study import studies_of


def open_tree(address: Address) -> xr.DataTree:
    """The store, lazily. A damaged chunk reads as NaN, or as a status of not run."""
    root = address.open()
    studies = {}
    for name, group in studies_of(root).items():
        study = xr.open_dataset(
            ZarrStore(group, mode="r", use_zarr_fill_value_as_mask=False), cache=False, engine="store"
        )
        studies[name] = study.assign_coords({dim: _labels(levels) for dim, levels in study.attrs["levels"].items()})
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=dict(root.attrs)), **studies})


def _labels(levels: list[bool | int | float | str]) -> object:
    values = coordinate(levels)
    return values.astype(object) if values.dtype.kind == "T" else values
