"""Finding the local modules that a plugin file imports, without running it."""

import ast
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import PathFinder
from importlib.util import decode_source
from pathlib import Path

from mcsim.errors import InputError, Location
from mcsim.registry.blame import as_input_error
from mcsim.registry.bundles import Source


def imported(statement: ast.AST, module: str, source: Source) -> Iterator[str]:
    """The full name of all that an import statement in `module` may load, packages first."""
    if isinstance(statement, ast.Import):
        names = [alias.name.split(".") for alias in statement.names]
    elif isinstance(statement, ast.ImportFrom):
        here = module.split(".") + ["__init__"] * source.is_package
        base = (here[: -statement.level] if statement.level else []) + (statement.module or "").split(".")
        names = [[*filter(None, base), alias.name] for alias in statement.names]
    else:
        return
    yield from (".".join(parts[:length]) for parts in names for length in range(1, len(parts) + 1))


def parsed(source: Source) -> ast.Module:
    try:
        return ast.parse(source.text, source.path)
    except (SyntaxError, ValueError, RecursionError) as error:
        raise as_input_error(error, Location(source.path, None, "")) from None


def read_source(path: Path) -> Source:
    try:
        return Source(str(path.absolute()), decode_source(path.read_bytes()), path.name == "__init__.py")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Paths are relative to the scenario file") from None
    except (SyntaxError, UnicodeError):
        raise InputError(f"{path} is not Python text. Save it as UTF-8") from None


class LocalModules:
    """The modules of one bundle. As in a script, a file in one of the `folders` hides an installed module."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self._folders = folders
        self.modules: dict[str, Source] = {}

    def add_plugin(self, path: Path) -> str:
        """Take in a file and all that it imports, and return its module's name."""
        name = path.stem.replace(".", "-")
        if _is_elsewhere(name, self._folders) or name in sys.stdlib_module_names or name == "mcsim":
            name += "-plugin"  # So that a plugin named statistics.py can import statistics.
        self.modules[name] = read_source(path)
        self.add_imports(self.modules[name], name)
        return name

    def add_imports(self, source: Source, name: str) -> None:
        """Take in all that the module of that name imports."""
        for other in (other for node in ast.walk(parsed(source)) for other in imported(node, name, source)):
            if other not in self.modules and (found := self._find(other)) and found.path != source.path:
                self.modules[other] = found
                self.add_imports(found, other)

    def _find(self, name: str) -> Source | None:
        package, _, last = name.rpartition(".")
        if package:
            parent = self.modules.get(package)
            folders = [_folder_of(parent)] if parent and parent.is_package else []
        else:
            folders = [] if name == "mcsim" or name in sys.builtin_module_names else list(self._folders)
        for folder in folders:
            for path in folder / last / "__init__.py", folder / f"{last}.py":
                if path.is_file():
                    return read_source(path)
        for folder in folders:
            if (folder / last).is_dir() and (package or not _is_elsewhere(name, self._folders)):
                return Source(str((folder / last).absolute()), "", is_package=True)
        return None


def _folder_of(package: Source) -> Path:
    path = Path(package.path)
    return path.parent if path.name == "__init__.py" else path


def _is_elsewhere(name: str, folders: Sequence[Path]) -> bool:
    """Whether Python would find a top-level module of that name outside the `folders`."""
    own = {folder.resolve() for folder in folders}
    spec = PathFinder.find_spec(name, [entry for entry in sys.path if Path(entry).resolve() not in own])
    return spec is not None and spec.origin is not None
