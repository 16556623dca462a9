"""A bundle is a scenario's plugin files and the user's modules that they import, as text that any process can load.

The modules of each folder load as a package whose name is made from the bundle's hash. So they need no file system, two
files of one name do not collide, and a file that is edited is never mistaken for the one that was read.
"""

import builtins
import hashlib
import os
import pickle
import shutil
import sys
import tempfile
import uuid
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, lru_cache
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

import psutil

from mcsim.components.annotations import File
from mcsim.components.component import Component, component_of
from mcsim.core import tracebacks
from mcsim.core.global_generators import borrowed_global_state, seed_global_state
from mcsim.core.tracebacks import PREFIX, remember_lines
from mcsim.kernels.numba_internals import never_cache
from mcsim.usercode import inputs
from mcsim.usercode.calls import supervised
from mcsim.usercode.r.process import RFiles, end_r
from mcsim.usercode.sources import Source, search_order

_MOST_BYTES = 100_000
_STUBS = Path(tempfile.gettempdir(), f"mcsim-{uuid.uuid4().hex}")

Listed = tuple[int, str]
"""A plugin file, as the number of its folder and the name of its module."""


@dataclass(frozen=True, eq=False)
class Bundle:
    """A bundle is all the plugin code of one scenario, whose `folder` it is.

    See `SourceFinder` for the modules. `r_texts` has the path and the text of each R file.
    """

    folder: str
    listed: Sequence[Listed] = ()
    beside: Sequence[Mapping[str, Source]] = ()
    on_path: Mapping[str, Source] = field(default_factory=dict)
    r_texts: tuple[tuple[str, str], ...] = ()

    @cached_property
    def r_files(self) -> RFiles:
        return RFiles(self.folder, self.r_texts)

    @cached_property
    def name(self) -> str:
        content = repr([self.folder, self.listed, [sorted(modules.items()) for modules in self.beside]])
        return PREFIX + hashlib.sha256(content.encode()).hexdigest()[:16]

    @property
    def texts(self) -> dict[str, str]:
        """Return the text of each file beside a plugin, by its path from the scenario's folder."""
        sources = [source for modules in self.beside for source in modules.values() if source.text]
        files = [*((source.path, source.text) for source in sources), *self.r_texts]
        return {tracebacks.relative_path(path, self.folder): text for path, text in files}

    @cached_property
    def text_hash(self) -> str:
        """Return a hash of all the text, wherever the folder is."""
        on_path = sorted((name, source.text) for name, source in self.on_path.items())
        return hashlib.sha256(repr([self.listed, sorted(self.texts.items()), on_path]).encode()).hexdigest()[:16]

    @property
    def _folders(self) -> list[str]:
        """Return the plugins' folders. Last on Python's path, they serve imports by a name that is worked out."""
        return list(dict.fromkeys(str(Path(self.beside[home][name].path).parent) for home, name in self.listed))

    @cached_property
    def _pickled(self) -> bytes:
        return pickle.dumps((self.folder, self.listed, self.beside, self.on_path, self.r_texts))

    @cached_property
    def _packed(self) -> bytes | File:
        return self._pickled if len(self._pickled) < _MOST_BYTES else File("plugins", self._pickled)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the bundle. A large one travels as a file, which is sent to each worker once."""
        return _unpacked, (self._packed,)

    def module(self, listed: Listed) -> ModuleType:
        """Return a plugin's module, which is run if this process has not done so."""
        return import_module(f"{self.name}_{listed[0]}.{listed[1]}")

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Run the files anew in this context. A change of folder that they make holds in their own calls alone."""
        finder, before = _finder(), Path.cwd()
        for name in [name for name in sys.modules if name.startswith(self.name)]:
            del sys.modules[name]
        finder.bundles[self.name] = self
        inputs.note_caller(inputs.LOADING)
        try:
            with redirect_stdout(sys.stderr):
                yield
                finder.directories[self.name] = None if Path.cwd() == before else str(Path.cwd())
        except BaseException:
            del finder.bundles[self.name]
            raise
        finally:
            if not before.samefile(os.curdir):  # After any `chdir`, every call would have to look where it is.
                os.chdir(before)

    def load(self) -> None:
        """Run every listed file in order, unless this process has done so, and leave the bundle `active` for good."""
        if self.name not in _finder().bundles:
            _finder().active = self
            tracebacks.show_paths_from(self.folder)
            self._write_stubs()
            sys.path += self._folders
            with self.loading():
                for listed in self.listed:
                    self.module(listed)

    @contextmanager
    def active(self) -> Iterator[None]:
        """Let any import in this context, as by `pickle`, find the user's modules as read, by their own names.

        Paths are shown from the scenario's folder, and what is printed goes to standard error. R ends with the context.
        """
        finder, edited = _finder(), self._edited_packages()
        hidden = {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in edited}
        outer, finder.active = finder.active, self
        outer_folder = tracebacks.show_paths_from(self.folder)
        folders = [folder for folder in self._folders if folder not in sys.path]
        sys.path += folders
        try:
            self._write_stubs()
            with redirect_stdout(sys.stderr):
                yield
        finally:
            end_r()
            if outer is None:
                shutil.rmtree(_STUBS, ignore_errors=True)
            sys.path[:] = [folder for folder in sys.path if folder not in folders]
            finder.active = outer
            tracebacks.show_paths_from(outer_folder)
            for name in list(sys.modules):
                if name in finder.aliases or name.partition(".")[0] in edited:
                    del sys.modules[name]
            finder.aliases.clear()
            sys.modules.update(hidden)

    def _edited_packages(self) -> set[str]:
        """Return the packages on Python's path of which this process, a notebook's say, may hold an older text."""
        started = psutil.Process().create_time() - 1
        files = {name: Path(source.path) for name, source in self.on_path.items() if source.text}
        return {name.partition(".")[0] for name, file in files.items() if file.stat().st_mtime > started}

    def _write_stubs(self) -> None:
        """Let a process that users' code starts, as joblib does, import the bundle's modules."""
        if not self.beside:
            return
        _STUBS.mkdir(0o700, exist_ok=True)
        if str(_STUBS) not in sys.path:
            sys.path.append(str(_STUBS))  # multiprocessing and joblib hand the path on.
        stub = f"from {__name__} import load_in_child\nload_in_child({self._pickled!r}, __name__)\n"
        for home in range(len(self.beside)):
            (_STUBS / f"{self.name}_{home}.py").write_text(stub)


@lru_cache(maxsize=4)
def _unpacked(packed: bytes | File) -> Bundle:
    return Bundle(*pickle.loads(packed.content if isinstance(packed, File) else packed))


def load_in_child(pickled_bundle: bytes, package: str) -> None:
    """Replace the stub that is being imported as `package` with the bundle's package of that name."""
    del sys.modules[package]
    _unpacked(pickled_bundle).load()
    import_module(package)


@dataclass(frozen=True)
class FromBundle:
    """This is the origin of a component that a plugin file defines."""

    bundle: Bundle


@dataclass(frozen=True)
class InBundle(FromBundle):
    """This is the origin of a component that is an attribute of a plugin's module."""

    listed: Listed
    attribute: str
    version: str

    def __call__(self) -> Component:
        self.bundle.load()
        component = component_of(getattr(self.bundle.module(self.listed), self.attribute))
        assert component
        directory = _finder().directories.get(self.bundle.name)
        component = replace(component, version=self.version, origin=self, directory=directory, supervisor=supervised)
        component.where  # noqa: B018  It is worked out while paths are shown from the scenario's folder.
        return component


class _Finder(MetaPathFinder):
    """This finder serves the loaded `bundles` by their packages' names, and the `active` one by its modules' own."""

    def __init__(self) -> None:
        self.bundles: dict[str, Bundle] = {}
        self.directories: dict[str, str | None] = {}
        self.active: Bundle | None = None
        self.aliases: set[str] = set()

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package, _, name = fullname.partition(".")
        bundle_name, _, number = package.rpartition("_")
        if bundle := self.bundles.get(bundle_name):
            source = bundle.beside[int(number)].get(name) if name else Source(bundle.folder, "", is_package=True)
            return _spec(fullname, source, _PluginLoader(source, bundle, int(number))) if source else None
        if self.active is None:
            return None
        for home, modules in enumerate(self.active.beside):
            if source := modules.get(fullname):
                self.aliases.add(fullname)
                return _spec(fullname, source, _AliasLoader(f"{self.active.name}_{home}.{fullname}"))
        if (source := self.active.on_path.get(fullname)) and source.text:
            if (found := PathFinder.find_spec(fullname, path)) and found.origin:  # A worker may have it elsewhere.
                source = replace(source, path=found.origin)
            return _spec(fullname, source, _TextLoader(source))
        return None


@cache
def _finder() -> _Finder:
    sys.meta_path.insert(0, finder := _Finder())
    return finder


def _spec(name: str, source: Source, loader: Loader) -> ModuleSpec | None:
    folders = [str(source.folder)] if source.is_package else None
    file = source.folder / "__init__.py" if source.is_package else source.path
    return spec_from_file_location(name, os.fspath(file), loader=loader, submodule_search_locations=folders)


class _TextLoader(Loader):
    """This loader runs a module from the text that was read."""

    def __init__(self, source: Source) -> None:
        self._source = source

    def get_source(self, fullname: str) -> str:
        return self._source.text

    def get_resource_reader(self, fullname: str) -> Any:
        return SourceFileLoader(fullname, self._source.path).get_resource_reader(fullname)

    def exec_module(self, module: ModuleType) -> None:
        never_cache(_TextLoader)
        remember_lines(self._source.path, self._source.text)
        exec(compile(self._source.text, self._source.path, "exec", dont_inherit=True), vars(module))


class _PluginLoader(_TextLoader):
    """This loader runs a module of the bundle's folder `home`, whose imports look beside it first."""

    def __init__(self, source: Source, bundle: Bundle, home: int) -> None:
        super().__init__(source)
        self._bundle, self._home = bundle, home

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}
        with borrowed_global_state():  # What a file draws as it loads is the same in every process.
            seed_global_state(zlib.crc32(module.__name__.partition(".")[2].encode()))
            super().exec_module(module)

    def _import(self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        beside = self._bundle.beside
        # A library's C code imports through its caller's `__import__`, and then passes a list.
        if not level and not isinstance(fromlist, list):
            for home in search_order(self._home, len(beside)):
                if name.partition(".")[0] in beside[home]:
                    return builtins.__import__(name, {"__package__": f"{self._bundle.name}_{home}"}, None, fromlist, 1)
        return builtins.__import__(name, globals, locals, fromlist, level)


class _AliasLoader(Loader):
    """This loader gives a bundle's module a second name."""

    def __init__(self, target: str) -> None:
        self._target = target

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(self._target)
