"""The public transformations, written in the subset over `linearize` and its forward twin.

A call of a transformed function, from Python or from inside another, is compiled as a call of one
of these. That is why they nest.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from srcad.library.tools import implements, intrinsic, static
from srcad.library.tools.interpreter import (
    Step,
    callbacks,
    differentiate_forwards,
    enter,
    float_leaves,
    has_effects,
    lifting,
    linearize,
    registry,
    select,
    specialising,
    structures,
    with_float_leaves,
)
from srcad.library.tools.ir import Value, ops
from srcad.library.tools.public import ENTRY_POINTS, Transformed, api, markers
from srcad.library.tools.semantics import iteration
from srcad.library.tools.values import Bound, is_numeric


def jit(f: Any, /, *args: Any, **kwargs: Any) -> Any:
    return enter(f)(*args, **kwargs)


def value_and_grad(f: Any, argnums: Any, has_aux: bool, /, *args: Any, **kwargs: Any) -> Any:
    restricted, primals = select(f, argnums, args, kwargs)
    value, aux, pull_back = linearize(restricted, primals, has_aux, scalar=True)
    gradients = pull_back()
    gradient = gradients if isinstance(argnums, tuple) else gradients[0]
    return ((value, aux) if has_aux else value), gradient


def grad(f: Any, argnums: Any, has_aux: bool, /, *args: Any, **kwargs: Any) -> Any:
    value, gradient = value_and_grad(f, argnums, has_aux, *args, **kwargs)
    return (gradient, value[1]) if has_aux else gradient


@implements(api.jvp)
def jvp(f: Any, primals: Any, tangents: Any, *, backend: str = "auto") -> Any:
    return differentiate_forwards(enter(f), primals, tangents)


@implements(api.vjp)
def vjp(f: Any, *primals: Any, backend: str = "auto") -> Any:
    out, _, pull_back = linearize(enter(f), primals, reusable=True)
    return out, pull_back


def value_of(f: Any, primals: Any) -> Any:
    return linearize(enter(f), primals)[0]


def pulled_back(f: Any, primals: Any, cotangent: Any) -> Any:
    return linearize(enter(f), primals)[2](cotangent)


def hvp(f: Any, x: Any, v: Any, /, *rest: Any, **kwargs: Any) -> Any:
    return differentiate_forwards(lambda at: grad(f, 0, False, at, *rest, **kwargs), (x,), (v,))[1]


def hessian(f: Any, argnums: Any, /, *args: Any, **kwargs: Any) -> Any:
    restricted, primals = select(f, argnums, args, kwargs)
    places = tuple(range(len(primals))) if isinstance(argnums, tuple) else 0
    return jacobian(bind(grad, restricted, places, False), places, "forward", *primals)


def jacobian(f: Any, argnums: Any, mode: str, /, *args: Any, **kwargs: Any) -> Any:
    restricted, primals = select(f, argnums, args, kwargs)
    out, _, pull_back = linearize(restricted, primals, reusable=True, one_hot=True)
    inputs, outputs = float_leaves(primals), float_leaves(out)
    blocks = [[_block(y, x) for x in inputs] for y in outputs]
    rows, columns = sum([np.size(y) for y in outputs]), sum([np.size(x) for x in inputs])
    # Forward mode runs the function once for each column, so its effects would repeat.
    if mode == "reverse" or has_effects(restricted, primals):
        _fill_rows(blocks, out, pull_back)
    elif mode == "forward" or (rows > 1 and columns < rows):
        _fill_columns(blocks, restricted, primals)
    else:
        _fill_rows(blocks, out, pull_back)
    per_output = []
    for y, row in zip(outputs, blocks):
        shaped = [b.reshape(np.shape(y) + np.shape(x))[()] for x, b in zip(inputs, row)]
        per_input = with_float_leaves(primals, shaped)
        per_output.append(per_input if isinstance(argnums, tuple) else per_input[0])
    return with_float_leaves(out, per_output)


def _block(y: Any, x: Any) -> Any:
    return np.zeros((np.size(y), np.size(x)), np.result_type(np.asarray(y), np.asarray(x)))


def _one_hot(tree: Any, which: int, k: Any) -> Any:
    leaves = float_leaves(tree)
    seed = np.zeros(np.size(leaves[which]), np.asarray(leaves[which]).dtype)
    seed[k] = 1.0
    seed = seed.reshape(np.shape(leaves[which]))[()]
    return with_float_leaves(tree, [seed if i == which else None for i, _ in enumerate(leaves)])


def _fill_rows(blocks: Any, out: Any, pull_back: Any) -> None:
    for i, row in enumerate(blocks):
        for k in range(np.size(float_leaves(out)[i])):
            for block, gradient in zip(row, float_leaves(pull_back(_one_hot(out, i, k)))):
                block[k] = np.ravel(gradient)


def _fill_columns(blocks: Any, f: Any, primals: Any) -> None:
    for j, x in enumerate(float_leaves(primals)):
        for k in range(np.size(x)):
            _, tangents = differentiate_forwards(f, primals, _one_hot(primals, j, k), one_hot=True)
            for row, tangent in zip(blocks, float_leaves(tangents)):
                row[j][:, k] = np.ravel(tangent)


@intrinsic()
def bind(function: Any, *leading: Any) -> Bound:
    return Bound(function, leading)


@implements(api.grad)
def make_grad(
    f: Any = None, argnums: Any = 0, *, has_aux: bool = False, backend: str = "auto"
) -> Any:
    return _transformed(grad, f, static(argnums), has_aux)


@implements(api.value_and_grad)
def make_value_and_grad(
    f: Any = None, argnums: Any = 0, *, has_aux: bool = False, backend: str = "auto"
) -> Any:
    return _transformed(value_and_grad, f, static(argnums), has_aux)


@implements(api.jit)
def make_jit(f: Any = None, *, backend: str = "auto") -> Any:
    return _transformed(jit, f)


@implements(api.jacobian)
def make_jacobian(
    f: Any = None, argnums: Any = 0, *, mode: str = "auto", backend: str = "auto"
) -> Any:
    return _transformed(jacobian, f, static(argnums), mode)


@implements(api.hessian)
def make_hessian(f: Any = None, argnums: Any = 0, *, backend: str = "auto") -> Any:
    return _transformed(hessian, f, static(argnums))


@implements(api.hvp)
def make_hvp(f: Any = None, *, backend: str = "auto") -> Any:
    return _transformed(hvp, f)


def _transformed(transformation: Any, f: Any, *options: Any) -> Any:
    if f is None:
        return lambda later: bind(transformation, later, *options)
    return bind(transformation, f, *options)


@registry.lifter(Transformed)
def _lift_transformed(step: Step) -> Bound:
    made = step.example
    lifting.attribute(step, "kind").check("equal", made.kind)
    lifting.attribute(step, "options").check("equal", made.options)
    primal = lifting.lift(lifting.attribute(step, "primal"))
    return Bound(lifting.lift_constant(ENTRY_POINTS[made.kind]), (primal, *made.options))


@intrinsic(markers.stop_gradient)
def stop_gradient(x: Any) -> Any:
    def stopped(leaf: Any) -> Any:
        leaf = callbacks.typed(leaf)
        if not (isinstance(leaf, Value) and is_numeric(leaf) and leaf.dtype.kind in "fc"):
            return leaf
        result = ops.stop_gradient(leaf)
        if leaf.is_array:
            ops.detached(result, leaf, "`stop_gradient`")
        return result

    return structures.map_leaves(stopped, x)


@intrinsic(markers.begin_checkpoint)
def begin_checkpoint() -> None:
    ops.checkpoint(begins=True)


@intrinsic(markers.end_checkpoint)
def end_checkpoint() -> None:
    ops.checkpoint(begins=False)


@registry.lifter(markers.Checkpointed)
def _lift_checkpointed(step: Step) -> Any:
    return lifting.lift(lifting.attribute(step, "function"))


@implements(markers.checkpoint)
def checkpoint(step: Any) -> Any:
    return lambda *args, **kwargs: markers.call_checkpointed(step, args, kwargs)


@implements(markers.checkpointed)
def checkpointed(iterable: Any, every: Any = None) -> Iterator[Any]:
    items = iterable if isinstance(iterable, (range, np.ndarray)) else _by_position(iterable)
    count = len(items)
    stride = max(1, math.ceil(math.sqrt(count))) if every is None else every
    if stride < 1:
        raise ValueError("`every` must be at least 1")
    for first in range(0, count, stride):
        markers.begin_checkpoint()
        try:
            for k in range(first, min(first + stride, count)):
                yield _at(items, k)
        finally:
            markers.end_checkpoint()


@intrinsic()
def _by_position(iterable: Any) -> Any:
    return iteration.indexable(iterable)


@intrinsic()
def _at(items: Any, k: Any) -> Any:
    """`items[k]` for a `k` that is known to be in range."""
    positions = iteration.indexable(items)
    return positions.at(
        specialising.static(k, "the position in this list") if positions.is_static else k
    )


_PUBLIC = (jit, grad, value_and_grad, jacobian, hessian, hvp, jvp, vjp, value_of, pulled_back)
registry.TRANSFORMATIONS.update(_PUBLIC)
ENTRY_POINTS.update((function.__name__, function) for function in _PUBLIC)
