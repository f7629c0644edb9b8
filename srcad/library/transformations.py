"""The public transformations, written in the subset over `linearize` and its forward twin.

A call of a transformed function, from Python or from inside another, is compiled as a call of one
of these. That is why they nest.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from srcad.library import stopping  # noqa: F401
from srcad.library.tools import implements, intrinsic, static
from srcad.library.tools.differentiation import (
    Program,
    Pullback,
    Use,
    cotangent_from_caller,
    dense_jacobian,
    first_degeneracy,
    frozen_axes,
    marks_of,
    over_members,
    require_some_tangent,
    sparse_jacobian,
    traced_call,
)
from srcad.library.tools.interpreter import (
    Step,
    custom_rules,
    differentiate_forwards,
    enter,
    lifting,
    linearize,
    registry,
    select,
    specialising,
    structures,
)
from srcad.library.tools.ir import builder, ops
from srcad.library.tools.public import ENTRY_POINTS, Transformed, api, markers
from srcad.library.tools.semantics import calls, iteration, stepping
from srcad.library.tools.values import (
    Bound,
    Intrinsic,
    Wrapper,
)


def jit(f: Any, /, *args: Any, **kwargs: Any) -> Any:
    return enter(f)(*args, **kwargs)


def value_and_grad(
    f: Any, argnums: Any, has_aux: bool, allow_complex: bool, /, *args: Any, **kwargs: Any
) -> Any:
    restricted, primals = select(f, argnums, args, kwargs, may_be_complex=True)
    value, aux, pull_back = linearize(
        restricted, primals, has_aux, scalar=True, allow_complex=allow_complex
    )
    gradients = pull_back()
    gradient = gradients if isinstance(argnums, tuple) else gradients[0]
    return ((value, aux) if has_aux else value), gradient


def grad(
    f: Any, argnums: Any, has_aux: bool, allow_complex: bool, /, *args: Any, **kwargs: Any
) -> Any:
    value, gradient = value_and_grad(f, argnums, has_aux, allow_complex, *args, **kwargs)
    return (gradient, value[1]) if has_aux else gradient


@implements(api.jvp)
def jvp(f: Any, primals: Any, tangents: Any, *, backend: str = "auto") -> Any:
    return differentiate_forwards(enter(f), primals, tangents)


@implements(api.vjp)
def vjp(f: Any, *primals: Any, allow_complex: bool = False, backend: str = "auto") -> Any:
    out, _, pull_back = linearize(
        enter(f), primals, reusable=True, allow_complex=static(allow_complex)
    )
    return out, pull_back


def sweeps(f: Any, allow_complex: bool, primals: Any) -> Any:
    """`vjp` for a caller in Python, who gets the value before giving the cotangent."""
    out, _, pull_back = linearize(
        enter(f), primals, reusable=True, allow_complex=allow_complex, is_handed_over=True
    )
    return pull_back(cotangent_from_caller(out))


def hvp(f: Any, x: Any, v: Any, /, *rest: Any, **kwargs: Any) -> Any:
    def gradient(at: Any) -> Any:
        return grad(f, 0, False, False, at, *rest, **kwargs)

    return differentiate_forwards(gradient, (x,), (v,))[1]


def value_and_jacobian(
    f: Any, argnums: Any, mode: str, has_aux: bool, sparse: bool, /, *args: Any, **kwargs: Any
) -> Any:
    restricted, primals = select(f, argnums, args, kwargs)
    several = isinstance(argnums, tuple)
    value, aux, blocks = derivatives(restricted, primals, several, mode, has_aux, sparse)
    return ((value, aux) if has_aux else value), blocks


def jacobian(
    f: Any, argnums: Any, mode: str, has_aux: bool, sparse: bool, /, *args: Any, **kwargs: Any
) -> Any:
    value, blocks = value_and_jacobian(f, argnums, mode, has_aux, sparse, *args, **kwargs)
    return (blocks, value[1]) if has_aux else blocks


def hessian(f: Any, argnums: Any, has_aux: bool, sparse: bool, /, *args: Any, **kwargs: Any) -> Any:
    restricted, primals = select(f, argnums, args, kwargs)
    several = isinstance(argnums, tuple)
    gradient = bind(grad, restricted, tuple(range(len(primals))) if several else 0, has_aux, False)
    mode = "auto" if sparse else "forward"
    _, aux, blocks = derivatives(gradient, primals, several, mode, has_aux, sparse)
    return (blocks, aux) if has_aux else blocks


def vmap(f: Any, in_axes: Any, out_axes: Any, /, *args: Any, **kwargs: Any) -> Any:
    return over_members(f, in_axes, out_axes, args, kwargs)


@intrinsic()
def derivatives(
    f: Any, primals: Any, several: bool, mode: str, has_aux: bool, sparse: bool
) -> tuple[Any, Any, Any]:
    """`f(*primals)`, its auxiliary result, and a tree like the primals for each leaf of it."""
    chosen = marks_of(primals, structures.is_float)
    call = traced_call(
        lambda at: calls.call(f, at),
        primals,
        chosen,
        has_aux,
        is_output=structures.is_float,
        use=Use(mode, is_repeated=True, masks_seeds=True),
    )
    program, degeneracy = (
        Program(call.block, call.inputs, call.outputs),
        first_degeneracy(call.block),
    )
    with builder.stamped(builder.cursor.position, True):
        blocks = (sparse_jacobian if sparse else dense_jacobian)(program, mode)
    if degeneracy is not None and not sparse:
        require_some_tangent(degeneracy, call.outputs, [block for row in blocks for block in row])
    rows = [structures.with_leaves(primals, chosen, row) for row in blocks]
    per_output = rows if several else [row[0] for row in rows]
    marks = marks_of(call.out, structures.is_float)
    return call.out, call.aux, structures.with_leaves(call.out, marks, per_output)


@intrinsic()
def bind(function: Any, *leading: Any) -> Bound:
    return Bound(function, leading)


@implements(api.grad)
def make_grad(
    f: Any = None,
    argnums: Any = 0,
    *,
    has_aux: bool = False,
    allow_complex: bool = False,
    backend: str = "auto",
) -> Any:
    return _transformed(grad, f, static(argnums), static(has_aux), static(allow_complex))


@implements(api.value_and_grad)
def make_value_and_grad(
    f: Any = None,
    argnums: Any = 0,
    *,
    has_aux: bool = False,
    allow_complex: bool = False,
    backend: str = "auto",
) -> Any:
    return _transformed(value_and_grad, f, static(argnums), static(has_aux), static(allow_complex))


@implements(api.jit)
def make_jit(f: Any = None, *, backend: str = "auto") -> Any:
    return _transformed(jit, f)


@implements(api.jacobian)
def make_jacobian(
    f: Any = None,
    argnums: Any = 0,
    *,
    mode: str = "auto",
    has_aux: bool = False,
    sparse: bool = False,
    backend: str = "auto",
) -> Any:
    options = static(argnums), api.checked_mode(mode), static(has_aux), static(sparse)
    return _transformed(jacobian, f, *options)


@implements(api.value_and_jacobian)
def make_value_and_jacobian(
    f: Any = None,
    argnums: Any = 0,
    *,
    mode: str = "auto",
    has_aux: bool = False,
    sparse: bool = False,
    backend: str = "auto",
) -> Any:
    options = static(argnums), api.checked_mode(mode), static(has_aux), static(sparse)
    return _transformed(value_and_jacobian, f, *options)


@implements(api.hessian)
def make_hessian(
    f: Any = None,
    argnums: Any = 0,
    *,
    has_aux: bool = False,
    sparse: bool = False,
    backend: str = "auto",
) -> Any:
    return _transformed(hessian, f, static(argnums), static(has_aux), static(sparse))


@implements(api.vmap)
def make_vmap(f: Any, in_axes: Any = 0, out_axes: Any = 0, *, backend: str = "auto") -> Any:
    return bind(vmap, f, frozen_axes(in_axes, "in_axes"), frozen_axes(out_axes, "out_axes"))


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
    entry = lifting.lift_constant(ENTRY_POINTS[made.kind])
    return custom_rules.with_rule(step, Wrapper(entry, (primal, *made.options), step))


@registry.lifter(Pullback)
def _lift_pullback(step: Step) -> Any:
    """One that was made outside is compiled already, so it is called back."""
    return lifting.as_object(step)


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
def checkpointed(iterable: Any, every: Any = None) -> Any:
    if every is not None and every < 1:
        raise ValueError("`every` must be at least 1")
    if isinstance(iterable, Iterator):
        return _in_stretches(iterable, every)
    return _Checkpointed(iterable, every)


class _Checkpointed:
    """As plain Python it is the iterable itself, which has a length and serves many loops."""

    def __init__(self, iterable: Any, every: Any) -> None:
        self._iterable, self._every = iterable, every

    def __iter__(self) -> Iterator[Any]:
        return _for_each_kind(self._iterable, self._every)  # type: ignore[no-any-return]

    def __len__(self) -> int:
        return len(self._iterable)

    def __getitem__(self, key: Any) -> Any:
        return self._iterable[key]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._iterable, name)


@intrinsic()
def _for_each_kind(iterable: Any, every: Any) -> Any:
    """An intrinsic is called once for each thing that a branch may have chosen."""
    return calls.call(_in_stretches, [iterable, every])


def _in_stretches(iterable: Any, every: Any) -> Iterator[Any]:
    items = _by_position(iterable)
    if items is None:  # to count them would run its code ahead of the loop
        for item in iterable:
            markers.begin_checkpoint()
            try:
                yield item
            finally:
                markers.end_checkpoint()
        return
    count, check_length = len(items), _length_check(items)
    stride = max(1, math.ceil(math.sqrt(count))) if every is None else every
    for first in range(0, count, stride):
        markers.begin_checkpoint()
        try:
            for k in range(first, min(first + stride, count)):
                yield _at(items, k)
        finally:
            markers.end_checkpoint()
    check_length()


@intrinsic()
def _by_position(iterable: Any) -> Any:
    return None if stepping.is_stepped(iterable) else iteration.items_of(iterable)


@intrinsic()
def _length_check(items: Any) -> Any:
    return Intrinsic(iteration.length_check(iteration.indexable(items)))


@intrinsic()
def _at(items: Any, k: Any) -> Any:
    """`items[k]` for a `k` that is known to be in range."""
    positions = iteration.indexable(items)
    return positions.at(
        specialising.static(k, "the position in this list") if positions.is_static else k
    )


_PUBLIC = (
    jit,
    grad,
    value_and_grad,
    jacobian,
    value_and_jacobian,
    hessian,
    hvp,
    jvp,
    vjp,
    sweeps,
    vmap,
)
registry.TRANSFORMATIONS.update(_PUBLIC)
ENTRY_POINTS.update((function.__name__, function) for function in _PUBLIC)
