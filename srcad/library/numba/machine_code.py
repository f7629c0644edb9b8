"""Where Numba's machine code may part from its source, whatever the arithmetic.

It keeps the globals that the function had when it was compiled, and it updates an array in place
with no regard for an operand that overlaps it.
"""

from __future__ import annotations

import ast
import contextlib
import copy
import inspect
import textwrap
import types
from collections.abc import Iterator
from typing import Any

import numpy as np
from numba.core import ir
from numba.core.dispatcher import Dispatcher
from numba.np.ufunc.dufunc import DUFunc
from numba.np.ufunc.gufunc import GUFunc

from srcad.library.tools import UnsupportedError, host, stop_gradient
from srcad.library.tools.interpreter import Step, lifting, refuse, trace

_COMPILED = (Dispatcher, DUFunc, GUFunc)
_WAY_OUT = "Pass it as an argument, or call the function's `recompile()`."


def dispatcher_of(step: Step) -> Step:
    """What holds the source, the options and the machine code."""
    step.check("is", step.example)
    if isinstance(step.example, DUFunc):
        return lifting.attribute(step, "_dispatcher")
    if isinstance(step.example, GUFunc):
        return lifting.attribute(lifting.attribute(step, "gufunc_builder"), "nb_func")
    return step


def may_differ(compiled: Step, seen: set[int]) -> bool:
    """Whether only a run can tell that the machine code, and that of its helpers, fits the source.

    It refuses where Numba's own records show that it does not.
    """
    if id(compiled.example) in seen:
        return False
    seen.add(id(compiled.example))
    dispatcher = dispatcher_of(compiled)
    versions, function = (lifting.attribute(dispatcher, name) for name in ("overloads", "py_func"))
    is_doubtful = _updates_from_itself(function.example)
    for name, step in _outer_names(function):
        value = step.example
        is_code = callable(value) or isinstance(value, types.ModuleType)
        if is_code and not isinstance(value, _COMPILED):
            continue
        versions.check("length", len(versions.example))
        for version in versions.example.values():
            kept = _kept(version, name)
            if not (kept or is_code) or _has_arrays(value):
                is_doubtful = True
            elif any(old is not value and (is_code or old != value) for old in kept):
                refuse(f"Numba has compiled this function with an earlier `{name}`", _WAY_OUT)
            else:
                _guard(step)
        if isinstance(value, _COMPILED):
            is_doubtful |= may_differ(step, seen)
    return is_doubtful


def _updates_from_itself(function: Any) -> bool:
    """As in `a[1:] += a[:-1]` or `a -= a[0]`."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    except (OSError, SyntaxError):
        return True
    for node in ast.walk(tree):
        if isinstance(node, ast.AugAssign) and _array_in(node.target) == _array_in(node.value):
            are_items = all(isinstance(side, ast.Subscript) for side in (node.target, node.value))
            if not are_items or any(isinstance(part, ast.Slice) for part in ast.walk(node)):
                return True
    return False


def _array_in(node: ast.expr) -> object:
    while isinstance(node, ast.Subscript | ast.Attribute):
        node = node.value
    return node.id if isinstance(node, ast.Name) else node


def _guard(step: Step) -> None:
    step.check("equal" if isinstance(step.example, float | int | tuple) else "is", step.example)


def _has_arrays(value: Any) -> bool:
    """Numba's records hold the array itself, and not the entries that it had."""
    return any(map(_has_arrays, value)) if isinstance(value, tuple) else np.ndim(value) > 0


def _kept(version: Any, name: str) -> list[Any]:
    """Code from Numba's cache on disk has no such records."""
    blocks = getattr(version.type_annotation, "blocks", {}).values()
    values = [assignment.value for block in blocks for assignment in block.find_insts(ir.Assign)]
    return [v.value for v in values if isinstance(v, ir.Global | ir.FreeVar) and v.name == name]


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _names_in(inner)


def _outer_names(function: Step) -> Iterator[tuple[str, Step]]:
    """Its globals and captured variables, and what it may read of the user's modules among them."""
    code, namespace = function.example.__code__, lifting.attribute(function, "__globals__")
    names = list(dict.fromkeys(_names_in(code)))
    found = [(name, lifting.item(namespace, name)) for name in names if name in namespace.example]
    for place, name in enumerate(code.co_freevars):
        with contextlib.suppress(ValueError):  # the cell is empty
            cell = lifting.item(lifting.attribute(function, "__closure__"), place)
            found.append((name, lifting.attribute(cell, "cell_contents")))
    for name, step in found:
        yield name, step
        if isinstance(step.example, types.ModuleType) and not lifting.is_platform(step.example):
            for member in (member for member in names if member in vars(step.example)):
                yield f"{name}.{member}", trace.signature.step(step, "attribute", member)


def compared(compiled: Any, follow: Any, args: Any, kwargs: Any) -> Any:
    """The result of `follow()`, in a run where Numba's machine code gives the same."""
    before = copy.deepcopy(stop_gradient((args, kwargs)))
    result = follow()
    ours = stop_gradient((result, args))
    if not host(_gives, (compiled, before, ours), like=((), np.bool_)):
        raise UnsupportedError(
            "this Numba function does not give what its source does",
            "Pass it the globals that change, and copy an operand that an update overlaps.",
        )
    return result


def _gives(compiled: Any, call: Any, expected: Any) -> np.bool_:
    args, kwargs = copy.deepcopy(call)
    return np.bool_(_are_close((compiled(*args, **kwargs), args), expected))


def _are_close(theirs: Any, ours: Any) -> bool:
    if isinstance(theirs, tuple | list):
        return len(theirs) == len(ours) and all(map(_are_close, theirs, ours))
    a, b = np.asarray(theirs), np.asarray(ours)
    if a.dtype.kind not in "biufc":
        return True
    digits = np.sqrt(np.finfo(b.dtype).eps) if b.dtype.kind in "fc" else 0.0
    size = np.max(np.abs(a[np.isfinite(a)] * 1.0), initial=1e-4)
    return a.shape == b.shape and np.allclose(a, b, 0.0, 10.0 * digits * size, equal_nan=True)
