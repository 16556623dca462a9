"""Plugin files and the local modules that they import, as text that any process can load.

A bundle loads as a package whose name is made from its hash. So it needs no file system, two files of one name do not
collide, and an edited file is never mistaken for the one that is loaded.
"""

import builtins
import hashlib
import linecache
import sys
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from mcsim.registry.compiling import never_cache
from mcsim.registry.components import Component, component_of
from mcsim.registry.global_state import borrowed_global_state, seed_global_state

PREFIX = "mcsim_plugins_"


@dataclass(frozen=True)
class Source:
    """A module's file and text. A package without `__init__.py` has its folder, and no text."""

    path: str
    text: str
    is_package: bool = False


@dataclass(frozen=True, eq=False)
class Bundle:
    """`modules` go by the names under which they import each other."""

    modules: Mapping[str, Source]

    @cached_property
    def package(self) -> str:
        return PREFIX + hashlib.sha256(repr(sorted(self.modules.items())).encode()).hexdigest()[:16]

    def load(self, module: str) -> ModuleType:
        """Run the module, unless this process has done so."""
        never_cache(PREFIX)
        _finder().bundles.setdefault(self.package, self)
        return import_module(f"{self.package}.{module}")


@dataclass(frozen=True)
class InBundle:
    """The origin of a component that is an attribute of a bundle's module."""

    bundle: Bundle
    module: str
    attribute: str
    version: str

    def __call__(self) -> Component:
        component = component_of(getattr(self.bundle.load(self.module), self.attribute))
        assert component
        return replace(component, version=self.version, origin=self)


def remember_lines(path: str, text: str) -> None:
    """Let tracebacks show the lines that ran, whether or not this machine has the file."""
    linecache.cache[path] = len(text), None, text.splitlines(keepends=True), path


class _Finder(MetaPathFinder):
    def __init__(self) -> None:
        self.bundles: dict[str, Bundle] = {}

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package, _, name = fullname.partition(".")
        bundle = self.bundles.get(package)
        source = (bundle.modules.get(name) if name else Source("", "", is_package=True)) if bundle else None
        return (
            ModuleSpec(fullname, _Loader(bundle, source), is_package=source.is_package) if bundle and source else None
        )


@cache
def _finder() -> _Finder:
    sys.meta_path.insert(0, finder := _Finder())
    return finder


@dataclass
class _Loader(Loader):
    bundle: Bundle
    source: Source

    def exec_module(self, module: ModuleType) -> None:
        path, text = self.source.path, self.source.text
        vars(module).update(__file__=path, __builtins__=vars(builtins) | {"__import__": self._import})
        if text:
            remember_lines(path, text)
            with borrowed_global_state():  # What a file draws as it loads is the same in every process.
                seed_global_state(zlib.crc32(module.__name__.partition(".")[2].encode()))
                exec(compile(text, path, "exec", dont_inherit=True), vars(module))

    def _import(self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        """The `import` statement, with the bundle's modules before all others."""
        top = name.partition(".")[0]
        # A library's C code imports through its caller's `__import__`, and then passes a list.
        if level or top not in self.bundle.modules or isinstance(fromlist, list):
            return builtins.__import__(name, globals, locals, fromlist, level)
        return builtins.__import__(name, {"__package__": self.bundle.package}, None, fromlist, 1)
