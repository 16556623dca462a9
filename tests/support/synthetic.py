"""Studies made from arrays, for tests of the analysis that need known laws or chosen failures."""

import json

import numpy as np
import xarray as xr

AWKWARD = ["a_b & 50%", "$x$", "<script>", "a|b", "σ²", "=1+1", "_hidden", "[*\\bf{x}#~^--]"]


def study(own, shared=None, *, methods=None, levels=None, status=None, data=None, **others):
    """A study with one factor, `c`. `own` are (c, estimator, trial) and `shared` are (c, trial), both maybe by model.

    `data` names each cell's data, equal where it is shared. `others` are variables as xarray takes them.
    """
    cells, count, trials = next(iter(own.values())).shape[:3]
    variables = {name: (("c", "estimator", "trial", "model")[: v.ndim], v) for name, v in own.items()}
    variables |= {name: (("c", "trial", "model")[: v.ndim], v) for name, v in (shared or {}).items()}
    status = np.ones((cells, count, trials), np.int8) if status is None else status
    variables |= {"status": (("c", "estimator", "trial"), status), "requested": ("c", np.full(cells, trials))}
    variables["shared_records"] = "c", [json.dumps({"data": str(key)}) for key in data or range(cells)]
    coordinates = {"c": levels or list(range(cells)), "estimator": methods or list("ABCDEFGH"[:count])}
    return xr.Dataset(variables | others, coordinates, {"name": "s", "factors": ["c"]})
