"""Which place in the palette each method has, so that it keeps its colour in every figure of a store."""

import itertools

import xarray as xr


def with_palette(tree: xr.DataTree) -> xr.DataTree:
    """Give each study the attribute `palette`. A label takes the first place that none it ever appears with has."""
    studies = [[str(name) for name in study.attrs["levels"]["estimator"]] for study in tree.children.values()]
    places: dict[str, int] = {}
    for name in dict.fromkeys(itertools.chain(*studies)):
        taken = {places.get(other) for names in studies if name in names for other in names}
        places[name] = next(place for place in itertools.count() if place not in taken)
    for study, names in zip(tree.children.values(), studies, strict=True):
        study.attrs["palette"] = {name: places[name] for name in names}
    return tree
