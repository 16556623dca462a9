"""Monte Carlo simulation studies: described in YAML, run on Dask, stored in zarr."""

from importlib import import_module
from typing import TYPE_CHECKING

from mcsim.errors import ChangedDefinition, Failed, InputError, McsimError, RunError
from mcsim.version import __version__

if TYPE_CHECKING:
    from mcsim.api import load, replay, run, summarize
    from mcsim.registry import design, family, generator, method, metric, noise, penalty, signal

# Imported on first use, so that `mcsim --help` and a plugin's process do not wait for Dask and xarray.
_LAZY = {
    "mcsim.api": ["load", "replay", "run", "summarize"],
    "mcsim.registry": ["design", "family", "generator", "method", "metric", "noise", "penalty", "signal"],
}

__all__ = [
    "ChangedDefinition",
    "Failed",
    "InputError",
    "McsimError",
    "RunError",
    "__version__",
    "design",
    "family",
    "generator",
    "load",
    "method",
    "metric",
    "noise",
    "penalty",
    "replay",
    "run",
    "signal",
    "summarize",
]


def __getattr__(name: str) -> object:
    for module, names in _LAZY.items():
        if name in names:
            return getattr(import_module(module), name)
    raise AttributeError(f"module 'mcsim' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
