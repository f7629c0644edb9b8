"""Gathers top-level definitions from many texts into one module that needs nothing of srcad."""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterable


class Bundle:
    def __init__(self) -> None:
        self.definitions: dict[str, str] = {}  # a text that defines several names is under each
        self.imports: dict[str, set[str]] = {}  # the statements that bind each name
        self._uses: dict[str, set[str]] = {}

    def add(self, text: str) -> None:
        """Offer the imports and definitions in `text`. The first of each name wins."""
        lines = text.split("\n")
        for node in ast.parse(text).body:
            if isinstance(node, ast.Import | ast.ImportFrom):
                self._add_import(node)
            elif defined := _defined_by(node):
                first = min(part.lineno for part in [node, *getattr(node, "decorator_list", [])])
                while first > 1 and lines[first - 2].startswith("#"):
                    first -= 1
                source = "\n".join(lines[first - 1 : node.end_lineno])
                self._uses[source] = _free_names(node)
                for name in defined:
                    self.definitions.setdefault(name, source)

    def _add_import(self, node: ast.Import | ast.ImportFrom) -> None:
        origin = getattr(node, "module", None)
        if origin and origin.startswith(("srcad", "__future__")):
            return
        for alias in node.names:
            statement = f"import {ast.unparse(alias)}"
            bound = alias.asname or alias.name.partition(".")[0]
            self.imports.setdefault(bound, set()).add(
                f"from {origin} {statement}" if origin else statement
            )

    def text(self, roots: Iterable[str]) -> tuple[str, list[str]]:
        """The imports, and the definitions in the order they were added, that `roots` need."""
        needed, pending = set(), list(roots)
        while pending:
            name = pending.pop()
            if name not in needed:
                needed.add(name)
                pending += self._uses[self.definitions[name]] if name in self.definitions else ()
        statements = {s for name in needed & self.imports.keys() for s in self.imports[name]}
        sources = [source for name, source in self.definitions.items() if name in needed]
        return _import_block(statements), list(dict.fromkeys(sources))


def _free_names(node: ast.AST) -> set[str]:
    if isinstance(node, ast.Name):
        return {node.id}
    names = set[str]().union(*map(_free_names, ast.iter_child_nodes(node)))
    if isinstance(node, ast.FunctionDef):
        inside = list(ast.walk(node))
        names -= {n.arg for n in inside if isinstance(n, ast.arg)}
        names -= {n.id for n in inside if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    return names


def _defined_by(node: ast.stmt) -> list[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return [node.name]
    targets = getattr(node, "targets", None) or [getattr(node, "target", ast.Pass())]
    return [n.id for target in targets for n in ast.walk(target) if isinstance(n, ast.Name)]


def _import_block(statements: set[str]) -> str:
    plain = sorted(statement for statement in statements if statement.startswith("import "))
    members: dict[str, list[str]] = {}
    for statement in sorted(statements - set(plain)):
        origin, _, name = statement.rpartition(" import ")
        members.setdefault(origin, []).append(name)
    lines = plain + sorted(
        f"{origin} import {', '.join(names)}" for origin, names in members.items()
    )
    standard = [line for line in lines if line.split()[1].split(".")[0] in sys.stdlib_module_names]
    others = [line for line in lines if line not in standard]
    return "\n\n".join("\n".join(group) for group in (standard, others) if group)
