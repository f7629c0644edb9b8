"""A lower bound on the statements that a function runs, read from its syntax."""

from __future__ import annotations

import ast
import types
from collections.abc import Iterator

from srcad.errors import UnsupportedError
from srcad.frontend.syntax.scopes import scope_of
from srcad.frontend.syntax.source import source_of

_SIMPLE = ast.Assign, ast.AugAssign, ast.Expr, ast.Return
_ALWAYS_EVALUATE = (*_SIMPLE, ast.Call, ast.BinOp, ast.UnaryOp, ast.Tuple, ast.keyword)


def least_statements(function: types.FunctionType, known: dict[object, int]) -> int:
    """Counts its leading simple statements, and those of the global functions that they call."""
    if function in known:
        return known[function]
    known[function] = 0
    try:
        node = source_of(function).node
    except UnsupportedError:
        return 0
    scope, count = scope_of(node), 0
    for statement in () if scope.is_generator else node.body:
        if not isinstance(statement, _SIMPLE):
            break
        names = [name for name in _called(statement) if name in function.__code__.co_names]
        callees = [function.__globals__.get(name) for name in names if name not in scope.locals]
        count += 1 + sum(
            least_statements(f, known) for f in callees if isinstance(f, types.FunctionType)
        )
    known[function] = count
    return count


def _called(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
        yield node.func.id
    if isinstance(node, _ALWAYS_EVALUATE):
        for child in ast.iter_child_nodes(node):
            yield from _called(child)
