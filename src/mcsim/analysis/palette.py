"""Which place in the palette each method has, so that it keeps its colour in every figure of a store."""

import itertools
from collections.abc import Sequence

import xarray as xr


def palette_of(studies: Sequence[Sequence[str]]) -> dict[str, int]:
    """For the labels of each study. A label takes the first place that none it ever appears with has."""
    places: dict[str, int] = {}
    for name in dict.fromkeys(itertools.chain(*studies)):
        taken = {places.get(other) for names in studies if name in names for other in names}
        places[name] = next(place for place in itertools.count() if place not in taken)
    return places


def with_palette(tree: xr.DataTree) -> xr.DataTree:
    """Give each study the attribute `palette`."""
    studies = list(tree.children.values())
    labels = [[str(name) for name in study.attrs["levels"]["estimator"]] for study in studies]
    places = palette_of(labels)
    for study, names in zip(studies, labels, strict=True):
        study.attrs["palette"] = {name: places[name] for name in names}
    return tree
