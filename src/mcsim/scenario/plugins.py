"""Loading the Python files that a scenario lists under `plugins`."""

import os
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

from mcsim.errors import InputError
from mcsim.registry import Component, component_of
from mcsim.registry.blame import as_input_error, raised_at
from mcsim.registry.bundles import PREFIX, Bundle, InBundle
from mcsim.registry.definitions import Definitions
from mcsim.registry.imports import LocalModules
from mcsim.scenario.nodes import Node
from mcsim.scenario.problems import Problems


def load_plugins(node: Node | None, folder: Path, problems: Problems) -> tuple[list[Component], dict[str, str]]:
    """The components that the files define, and the text of each file and of the local modules that it imports.

    The files of one folder are one bundle, so that they share the modules that they import.
    """
    if any(frame.f_globals.get("__name__", "").startswith(PREFIX) for frame, _ in traceback.walk_stack(None)):
        raise InputError('a plugin cannot run a scenario as it loads. Put that under `if __name__ == "__main__":`')
    groups: dict[Path, LocalModules] = {}
    plugins: list[tuple[Node, Path, str]] = []
    found: dict[tuple[str, str], list[Component]] = {}
    with problems.all_or_nothing():
        for entry in node.items() if node and node.value is not None else ():
            with problems.collecting(), _blaming(entry):
                path = _path(entry, folder)
                group = groups.setdefault(path.parent, LocalModules([path.parent, folder]))
                plugins.append((entry, path.parent, group.add_plugin(path)))
        bundles = {home: Bundle(group.modules) for home, group in groups.items()}
        for entry, home, module in plugins:
            with problems.collecting(), _blaming(entry):
                for component in _components(bundles[home], module):
                    _add(component, found.setdefault((component.kind, component.name), []))
    files = [source for bundle in bundles.values() for source in bundle.modules.values() if source.text]
    sources = {os.path.relpath(source.path, folder): source.text for source in files}
    return [component for namesakes in found.values() for component in namesakes], sources


def _path(entry: Node, folder: Path) -> Path:
    if not isinstance(entry.value, str | os.PathLike) or Path(entry.value).suffix != ".py":
        raise entry.error(f"must be the path of a Python file, such as my_methods.py, not {entry.describe()}")
    return (folder / entry.value).resolve()


@contextmanager
def _blaming(entry: Node) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise error if error.where else InputError(error.message, raised_at(error) or entry.where) from None
    except (Exception, SystemExit) as error:
        mistake = as_input_error(error, entry.where)
        mistake.message = re.sub(rf"{PREFIX}\w+\.", "", mistake.message)
        if isinstance(error, ModuleNotFoundError):
            mistake.message += ". Install it, or put it beside the plugin"
        raise mistake from None


def _components(bundle: Bundle, module: str) -> Iterator[Component]:
    with redirect_stdout(sys.stderr):  # Standard output is for results.
        attributes = dict(vars(bundle.load(module)))
    definitions = Definitions(bundle.modules)
    for attribute, value in attributes.items():
        if (component := component_of(value)) and not component.builtin:
            yield InBundle(bundle, module, attribute, definitions.of(module, attribute))()


def _add(component: Component, namesakes: list[Component]) -> None:
    """A component that one plugin imports from another counts as that of the file in which it is written."""
    for position, other in enumerate(namesakes):
        if other.function is component.function:
            namesakes[position] = component if _is_at_home(component) and not _is_at_home(other) else other
            return
        if not (other.tasks and component.tasks) or set(other.tasks) & set(component.tasks):
            problem = f"the {component.kind} {component.name} is also defined at {other.where}. Rename one"
            raise InputError(problem, component.where)
    namesakes.append(component)


def _is_at_home(component: Component) -> bool:
    origin = component.origin
    return isinstance(origin, InBundle) and component.function.__module__ == f"{origin.bundle.package}.{origin.module}"
