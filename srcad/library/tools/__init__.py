"""The library's one door to the compiler: no other library file imports from outside the library.

This module serves code in the subset, and none of it runs as plain Python. The modules beside it
serve intrinsics, which run inside the compiler.
"""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np

from srcad import ops
from srcad.backends.cupy_twins import cupy_twin
from srcad.errors import UnsupportedError
from srcad.frontend.foreign import callbacks
from srcad.frontend.model import deferring, specialising
from srcad.frontend.model import trace as tracing
from srcad.frontend.model.registry import F, add_rule, getter, implements, intrinsic, method
from srcad.frontend.model.values import is_array, is_static, plain
from srcad.frontend.numpy import arrays, identity, overlaps, result_types, stand_in_views
from srcad.frontend.python import attributes, iteration
from srcad.ir.primitive import Effect
from srcad.ir.types import Array, Scalar
from srcad.lower.numpy_kernels import has_lapack, native_kernel
from srcad.markers import stop_gradient
from srcad.ops.shapes import static_dims
from srcad.runtime import portable


@intrinsic()
def refuse(reason: str, way_out: str = "") -> NoReturn:
    """Give up. The real function then gets the call, unless a derivative is needed."""
    tracing.refuse(reason, way_out)


@intrinsic()
def static(value: Any, what: str = "this argument") -> Any:
    """`value` as a constant, with lists as tuples. It may specialise the program."""
    result = specialising.static(value, what)
    return _frozen(result)


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if type(value) in (list, tuple) else value


@intrinsic()
def is_constant(value: Any) -> bool:
    return is_static(value)


@intrinsic()
def is_native() -> Any:
    """Whether the target is C or CUDA, where scalar loops are fast and callbacks are slow.

    The answer comes after differentiation, so both sides of a branch on it are compiled. They must
    give the same result, and neither may refuse. A rule spares them from being differentiated.
    A `.copy()` of what `host` gives keeps the result's layout known, and goes if nothing needs it.
    """
    return ops.target_in(*ops.NATIVE)


@intrinsic()
def is_sequential() -> Any:
    """Whether the target is C, where even a long loop with dependent steps beats a callback."""
    return ops.target_in("c")


@intrinsic()
def has_kernels() -> Any:
    """Whether the callbacks that `native_kernel` declares will run as C, with no Python."""
    return has_lapack() and ops.target_in("kernels")


@intrinsic()
def is_unused(seed: Any) -> bool:
    """In a rule: whether this seed is zeros that only stand in for a derivative nothing needs."""
    return seed in tracing.trace.unused_seeds


@intrinsic()
def needs_derivative(topic: str) -> bool:
    """Whether to take a way that is only worth its cost if a derivative has to pass.

    It is False until differentiation has refused a line that asked about the same `topic`.
    """
    return tracing.trace.offer(topic)


@intrinsic()
def unexpectedly(condition: Any) -> Any:
    """`condition`, for a branch that is compiled only once a run has needed it."""
    if is_static(condition) or "rule" in tracing.trace.path:  # a pullback cannot start over
        return condition
    check = specialising.assumption()
    if check is None:
        return condition
    check(ops.apply("logical_not", condition))
    return False


@intrinsic()
def rehearse(function: Any, args: Any, kwargs: Any = None) -> None:
    """Have the running program raise what a real, pure function does, if anything."""
    named = {} if kwargs is None else attributes.dict_entries(kwargs)
    result_types.rehearse(function, iteration.unpack(args), named)


@intrinsic()
def operand(value: Any) -> Any:
    """Like `np.asarray`, except that numbers stay numbers, and Python's stay weak."""
    return arrays.operand(value)


@intrinsic()
def host(function: Any, args: Any, kwargs: Any = None, like: Any = None) -> Any:
    """Call a pure function back while the program runs, even if the library implements it.

    `like` is `(shape, dtype)`, or a list of those for a tuple of results: the function must return
    fresh arrays of those types, and NumPy scalars for a shape of `()`. Extents may be None. Without
    `like`, the types are found by a trial call. Differentiating through the call is refused, unless
    the function around it has a rule.
    """
    positional = iteration.unpack(args)
    named = {} if kwargs is None else attributes.dict_entries(kwargs)
    if like is None:
        return callbacks.call_back(function, positional, named, effect=Effect.PURE)
    several = not isinstance(like, tuple)
    types = [_type_of(*spec) for spec in (iteration.unpack(like) if several else [like])]
    op = ops.callback(
        callbacks.passed(function),
        [callbacks.passed(arg) for arg in positional],
        {key: callbacks.passed(value) for key, value in named.items()},
        types,
        unpacks=several,
        refusal=callbacks.refusal_for(function),
    )
    return tuple(op.results) if several else op.result


def reads_object(function: F) -> F:
    """Mark a function for `host` that reads an object which opaque code may go on to change."""
    function.reads_object = True  # type: ignore[attr-defined]
    return function


def _type_of(shape: Any, dtype: Any) -> Scalar | Array:
    dims = tuple(
        n if n is None else static_dims(arrays.extents(n))[0] for n in iteration.unpack(shape)
    )
    return Array(np.dtype(dtype), dims) if dims else Scalar(np.dtype(dtype))


@intrinsic()
def detach_view(copy: Any, base: Any, what: str) -> Any:
    """Return `copy`, where NumPy's `what` gives a view of `base`. Writes that tell are refused."""
    if is_array(copy) and is_array(base):
        ops.detached(copy, base, what)
    return plain(copy)


@intrinsic()
def read_only(view: Any, base: Any) -> Any:
    """Another object for `view`, which shows entries of `base`. A write to it raises."""
    if not is_array(view):
        return view
    return stand_in_views.read_only(identity.another_object(view), base)


may_share: Any = intrinsic()(overlaps.may_share)


@intrinsic()
def with_gaps(array: Any, field_axes: int = 0) -> Any:
    """Return `array`, which would not be contiguous in NumPy."""
    return identity.with_gaps(array, field_axes) if is_array(array) and array.ndim else array
