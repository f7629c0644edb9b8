"""What only a function's real code tells: `globals()`, `locals()`, its constants and its name."""

from __future__ import annotations

import ast
import sys
import types
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from srcad.frontend.model import lifting
from srcad.frontend.model.trace import refuse, trace
from srcad.frontend.model.values import UNBOUND, Closure, Datum, Ref, is_static
from srcad.frontend.python import attributes, namespaces
from srcad.frontend.syntax.scopes import mentioned, scope_of
from srcad.frontend.syntax.source import compile_nested

if TYPE_CHECKING:
    from srcad.frontend.python.expressions import Evaluator

_SNAPSHOT = ".locals"  # before Python 3.13, a frame has one such dict, which each call updates
_WAY_OUT = "Make the dict by hand."


def _codes_within(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes_within(constant)


def _variable_names(scope: Evaluator) -> list[str]:
    node = scope.node
    line = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
    codes = _codes_within(scope.function.function.__code__)
    found = [code for code in codes if (code.co_name, code.co_firstlineno) == (node.name, line)]
    if len(found) != 1 or not scope.scope.reflects or scope.enclosing is not scope.frame:
        refuse("cannot list the variables here", _WAY_OUT)
    return list(dict.fromkeys(found[0].co_varnames + found[0].co_cellvars + found[0].co_freevars))


def globals_of(scope: Evaluator) -> Ref:
    namespace = trace.signature.constant(scope.function.function.__globals__)
    return namespaces.view(lifting.variables_of(namespace))


def locals_of(scope: Evaluator) -> Any:
    names, variables = _variable_names(scope), trace.heap[scope.frame]
    own = scope.scope.locals
    held = {
        name: variables.get(name, UNBOUND) if name in own else scope.load(name) for name in names
    }
    snapshot = variables.get(_SNAPSHOT) if sys.version_info < (3, 13) else None
    if snapshot is None:
        snapshot = trace.new(dict, {})
        trace.heap[scope.frame] = {**trace.heap[scope.frame], _SNAPSHOT: snapshot}
    if not isinstance(snapshot, Ref):
        refuse("cannot tell which dict `locals()` gives on this path", _WAY_OUT)
    merged = lifting.contents(snapshot) | held
    lifting.write(snapshot, {name: one for name, one in merged.items() if one is not UNBOUND})
    return snapshot


def folded_set(scope: Evaluator, node: ast.Set, items: tuple[Datum, ...]) -> Any:
    """The constant from which Python makes a set of literals, and which decides their order."""
    if len(items) < 3 or mentioned(node) or not is_static(items):
        return None
    codes = _codes_within(scope.function.function.__code__)
    stored = (one for code in codes for one in code.co_consts if isinstance(one, frozenset))
    texts = set(map(repr, items))
    return next((one for one in stored if set(map(repr, one)) == texts), None)


def attribute_of(function: Closure, name: str) -> Any:
    if name == "__dict__" or function.is_real:
        if function.is_real and name == "__globals__":
            namespace = trace.signature.constant(function.function.__globals__)
            return namespaces.view(lifting.variables_of(namespace))
        return attributes.stored(function, name)
    found = UNBOUND if function.attributes is None else attributes.stored(function, name)
    assert function.node is not None
    if found is not UNBOUND or not hasattr(lifting.lift, name):
        return found
    if name in ("__doc__", "__module__"):
        wrapped = attributes.stored(function, "__wrapped__") if function.attributes else UNBOUND
        if wrapped is not UNBOUND:
            return attributes.get(wrapped, name)
        if name == "__module__":
            return function.function.__globals__.get("__name__")
        code = compile_nested(
            function.node, sorted(scope_of(function.node).nonlocals), function.home.file
        )
        cells = tuple(types.CellType() for _ in code.co_freevars)
        return types.FunctionType(code, {}, closure=cells).__doc__
    if name not in ("__name__", "__qualname__"):
        refuse(f"cannot read `{name}` of a nested function", "Define it at the top level.")
    return function.node.name if name == "__name__" else function.qualified_name


def require_own_defaults(function: Closure) -> None:
    holder = (
        trace.namespaces.get(id(function.function)) if function.is_real else function.attributes
    )
    held = trace.heap.get(holder) if holder else None
    if isinstance(held, dict) and not held.keys().isdisjoint(("__defaults__", "__kwdefaults__")):
        refuse("cannot follow defaults that have been assigned", "Use `functools.partial`.")
