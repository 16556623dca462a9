"""The definition of a plugin's component: the syntax trees of its file and of the local modules that it imports.

Left out is what cannot reach its results: the other components that it does not name, the imports of libraries that
only those use, docstrings, and the file's `__main__` block.
"""

import ast
import hashlib
import symtable
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property

from mcsim.registry.bundles import Source
from mcsim.registry.components import KINDS
from mcsim.registry.fingerprints import home_of
from mcsim.registry.imports import LocalModules, imported, parsed

_DYNAMIC = frozenset({"globals", "eval", "exec", "(any name)"})
"""With one of these, code may use a component without naming it."""


@dataclass(frozen=True, eq=False)
class _Statement:
    """One at a module's top level. It counts only where `optional`, the name that it binds, is used; if it has one."""

    node: ast.stmt
    optional: str | None
    imports: frozenset[str]
    names: frozenset[str]

    @cached_property
    def text(self) -> str:
        return ast.unparse(self.node)


class Definitions:
    """Those of the components in one bundle."""

    def __init__(self, modules: Mapping[str, Source]) -> None:
        self._sources, self._outside = modules, cache(_texts_outside)
        self._statements = {name: list(self._read(name, source)) for name, source in modules.items()}

    def of(self, module: str, attribute: str) -> str:
        """A hash of the definition of the component that is this attribute of the module."""
        modules, names, kept = {module}, {attribute}, set[_Statement]()
        while found := [
            statement
            for name in modules
            for statement in self._statements[name]
            if statement not in kept and (statement.optional in (None, *names) or names & _DYNAMIC)
        ]:
            kept.update(found)
            names = names.union(*(statement.names for statement in found))
            modules = modules.union(*(statement.imports & self._sources.keys() for statement in found))
        texts = [
            self._text(module, kept),
            *(f"{name}\n{self._text(name, kept)}" for name in sorted(modules - {module})),
        ]
        outside = {
            name
            for statement in kept
            for name in statement.imports
            if name.split(".")[0] not in self._sources and "*" not in name
        }
        texts += [text for name in sorted(outside) for text in self._outside(name)]
        return hashlib.sha256(repr([attribute, texts]).encode()).hexdigest()[:16]

    def _text(self, module: str, kept: set[_Statement]) -> str:
        """Components and imports may move, unless one hides another of the same name."""
        statements = [statement for statement in self._statements[module] if statement in kept]
        statements = [statement for statement in statements if not isinstance(statement.node, ast.Pass)]
        bound = [name for statement in statements for name in _bound(statement.node)]
        movable = {statement for statement in statements if statement.optional and bound.count(statement.optional) == 1}
        fixed = [statement.text for statement in statements if statement not in movable]
        return "\n".join([*fixed, *sorted(statement.text for statement in movable)])

    def _read(self, module: str, source: Source) -> Iterator[_Statement]:
        tree = _without_docstrings(parsed(source))
        decorators, local = set[str](), set[str]()
        for node in (single for statement in ast.walk(tree) for single in _split(statement)):
            if isinstance(node, ast.Import | ast.ImportFrom):
                top, names = next(imported(node, module, source)), _bound(node)
                local.update(names if top in self._sources else ())
                if top == "mcsim" and names and isinstance(node, ast.Import):
                    decorators.update(f"{names[0]}.{kind}" for kind in KINDS)
                elif top == "mcsim" and node.names[0].name in KINDS:
                    decorators.update(names)
        for node in (single for statement in tree.body for single in _split(statement)):
            if not (
                isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'" and not node.orelse
            ):
                assert isinstance(node, ast.stmt)
                yield from self._statement(node, module, decorators, local)

    def _statement(self, node: ast.stmt, module: str, decorators: set[str], local: set[str]) -> Iterator[_Statement]:
        source = self._sources[module]
        imports = frozenset(name for inner in ast.walk(node) for name in imported(inner, module, source))
        if isinstance(node, ast.Import | ast.ImportFrom):
            name = next(iter(_bound(node)), None)
            if imports & self._sources.keys():  # The local module runs, whether or not the name is used.
                yield _Statement(ast.Pass(), None, imports, frozenset())
            yield _Statement(node, None if "__future__" in imports else name, imports, frozenset([node.names[0].name]))
        else:
            is_component = isinstance(node, ast.FunctionDef) and any(
                ast.unparse(mark.func if isinstance(mark, ast.Call) else mark) in decorators
                for mark in node.decorator_list
            )
            yield _Statement(node, _bound(node)[0] if is_component else None, imports, _names_used(node, local))


def _texts_outside(module: str) -> list[str]:
    """The code of a module that is neither installed nor in the bundle, such as one on PYTHONPATH, and its imports'."""
    if not (home := home_of(module)):
        return []
    local = LocalModules([home])
    local.add_imports(Source("", f"import {module}"), "")
    return [ast.unparse(_without_docstrings(parsed(source))) for _, source in sorted(local.modules.items())]


def _split(node: ast.AST) -> list[ast.AST]:
    """An import of several names as one of each."""
    if isinstance(node, ast.Import):
        return [ast.Import([alias]) for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        return [ast.ImportFrom(node.module, [alias], node.level) for alias in node.names]
    return [node]


def _bound(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Import | ast.ImportFrom):
        return [alias.asname or alias.name.partition(".")[0] for alias in node.names if alias.name != "*"]
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return [node.name]
    return [name.id for name in ast.walk(node) if isinstance(name, ast.Name) and isinstance(name.ctx, ast.Store)]


def _names_used(node: ast.stmt, local: set[str]) -> frozenset[str]:
    """The globals that a statement reads, and what it takes from the `local` modules."""
    names, tables = set[str](), [symtable.symtable(ast.unparse(node), "plugin", "exec")]
    for table in tables:
        tables += table.get_children()
        visible = (symbol for symbol in table.get_symbols() if symbol.is_global() or table.get_type() != "function")
        names.update(symbol.get_name() for symbol in visible if symbol.is_referenced())
    for inner in ast.walk(node):
        if isinstance(inner, ast.Call) and ast.unparse(inner.func) in ("getattr", "vars") and inner.args:
            owner = ast.unparse(inner.args[0])
            names.update(["(any name)"] if owner in local or owner.startswith("sys.modules") else [])
        elif isinstance(inner, ast.Attribute) and ast.unparse(inner.value).partition(".")[0] in local:
            names.add(inner.attr)
        elif isinstance(inner, ast.ImportFrom):
            names.update(alias.name for alias in inner.names)
    return frozenset(names)


def _without_docstrings(tree: ast.Module) -> ast.Module:
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) is not None:
            node.body = node.body[1:] or ([] if node is tree else [ast.Pass()])
    return tree
