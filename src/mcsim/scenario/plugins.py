"""Loading the Python files that a scenario lists under `plugins`."""

import hashlib
import sys
from pathlib import Path
from types import ModuleType

import cloudpickle

from mcsim.registry import Component, component_of
from mcsim.scenario.nodes import Node


def load_plugins(node: Node | None, folder: Path) -> tuple[list[Component], dict[str, str]]:
    """The components that the files define, and each file's text."""
    components, sources = [], {}
    for entry in node.items() if node else ():
        path = folder / str(entry.value)
        try:
            sources[str(entry.value)] = source = path.read_text(encoding="utf-8-sig")
        except (OSError, UnicodeError) as error:
            raise entry.error(f"cannot read {path}: {error}") from None
        version = hashlib.sha256(source.encode()).hexdigest()[:16]
        module = sys.modules[f"mcsim_plugin_{version}"] = ModuleType(f"mcsim_plugin_{version}")
        exec(compile(source, path, "exec"), vars(module))
        cloudpickle.register_pickle_by_value(module)
        for component in filter(None, map(component_of, vars(module).values())):
            object.__setattr__(component, "version", version)
            components.append(component)
    return components, sources
