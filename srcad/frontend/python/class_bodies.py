"""Interprets `class` statements."""

from __future__ import annotations

import ast
import dataclasses
import functools
from typing import Any

from srcad.frontend.model.trace import refuse, trace
from srcad.frontend.model.values import UNBOUND, Frame
from srcad.frontend.python import calls, local_classes, statements
from srcad.frontend.syntax.source import definition, parameters


def define(around: statements.Executor, node: ast.ClassDef) -> Any:
    decorators = [around.evaluate(decorator) for decorator in node.decorator_list]
    bases = [around.evaluate(base) for base in node.bases]
    if any(keyword.arg is None for keyword in node.keywords):
        refuse("cannot unpack the keywords of a class", "Write them out.")
    keywords = {str(keyword.arg): around.evaluate(keyword.value) for keyword in node.keywords}
    cell_node, body_node = _as_functions(node)
    cell = _frame(around, cell_node, around.frame, {"__class__": UNBOUND})
    body = statements.ClassBody(_frame(around, body_node, cell, {}), cell, around)
    with trace.within(id(node)):
        body.block(node.body)
    namespace = {"__doc__": ast.get_docstring(node, clean=False), **trace.heap.pop(body.frame)}
    if body.annotations:
        namespace = {**namespace, "__annotations__": body.annotations}
    made: Any = local_classes.define(node.name, bases, namespace, keywords)
    trace.heap[cell] = {"__class__": made}
    for decorator in reversed(decorators):
        made = calls.call(decorator, [made])
    return made


@functools.cache
def _as_functions(node: ast.ClassDef) -> tuple[ast.FunctionDef, ast.FunctionDef]:
    """The scope that gives methods their `__class__`, and that of the body, which they skip."""
    cell = definition(node.name, parameters("__class__"), [ast.Pass()], node)
    return cell, definition(node.name, parameters(), node.body, node)


def _frame(
    around: statements.Executor, node: ast.FunctionDef, parent: Frame, held: dict[str, Any]
) -> Frame:
    closure = dataclasses.replace(around.function, node=node, parent=parent, defaults={})
    frame = Frame(dict, closure=closure)
    parent.captured, trace.heap[frame] = True, held
    return frame
