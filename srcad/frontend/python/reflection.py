"""`locals()`, and `eval` of a text that is known while compiling."""

from __future__ import annotations

import ast
import builtins
import functools
import sys
import types
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from srcad.frontend.model import flow, lifting, specialising
from srcad.frontend.model.trace import fail, refuse, trace
from srcad.frontend.model.values import UNBOUND, Datum, Ref
from srcad.frontend.python import namespaces, operators, subscripts
from srcad.frontend.syntax.scopes import Comprehension

if TYPE_CHECKING:
    from srcad.frontend.python.expressions import Evaluator

_SNAPSHOT = ".locals"  # before Python 3.13, a frame has one such dict, which each call updates
_WAY_OUT = "Write the code out."


def _codes_within(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes_within(constant)


def _variable_names(scope: Evaluator) -> list[str]:
    node = scope.node
    line = min(part.lineno for part in (node, *node.decorator_list))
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


@functools.lru_cache(maxsize=256)
def _parsed(text: str, call: ast.Call) -> ast.expr:
    """Each part of it is quoted as the call."""
    expression = ast.parse(text.strip(), mode="eval").body
    for node in ast.walk(expression):
        if isinstance(node, Comprehension | ast.Lambda | ast.NamedExpr):
            refuse("cannot follow an `eval` that has variables of its own", _WAY_OUT)
        ast.copy_location(node, call)
    return expression


def evaluated(scope: Evaluator, call: ast.Call, args: Sequence[Datum]) -> Any:
    text, outer, inner = (*args, None, None)[:3]
    text = specialising.static(text, "the text that `eval` gets")
    if not isinstance(text, str):
        refuse("cannot see what `eval` reads and writes", _WAY_OUT)
    if outer is None:
        outer, inner = globals_of(scope), locals_of(scope) if inner is None else inner
    try:
        expression = _parsed(text, call)
    except SyntaxError as error:
        fail(SyntaxError, error.msg)

    def load(name: str, mappings: Sequence[Datum]) -> Any:
        if not mappings:
            if not hasattr(builtins, name) or name in ("eval", "globals", "locals", "vars"):
                refuse(f"cannot find `{name}` for `eval`", _WAY_OUT)
            return lifting.lift_constant(getattr(builtins, name))
        return flow.branch(
            operators.compare(ast.In(), name, mappings[0]),
            lambda: subscripts.get(mappings[0], name),
            lambda: load(name, mappings[1:]),
        )

    given = [mapping for mapping in (inner, outer) if mapping is not None]
    within: Any = type(scope)(scope.frame)
    within._caller, within.load = scope._caller, lambda name: load(name, given)
    return within.evaluate(expression)
