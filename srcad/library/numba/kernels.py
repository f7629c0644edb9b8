"""Calls of `@njit`, `@vectorize` and `@guvectorize` functions. Where these refuse, Numba runs."""

from __future__ import annotations

import contextvars
import re
from typing import Any

import numba
import numpy as np
from numba.core.dispatcher import Dispatcher
from numba.np.numpy_support import as_dtype
from numba.np.ufunc.dufunc import DUFunc
from numba.np.ufunc.gufunc import GUFunc

from srcad.library.tools import UnsupportedError, implements, method
from srcad.library.tools.interpreter import lifting, recipe, refuse, values_in
from srcad.library.tools.ir import as_value, builder, is_inexact, ops
from srcad.library.tools.semantics import calls
from srcad.library.tools.values import Host, is_numeric

# A kernel's helpers are followed even on constants, since an opaque call would have it refused.
_is_within_kernel = contextvars.ContextVar("is_within_kernel", default=False)
_MAY_WRAP = (np.add, np.subtract, np.multiply, np.power, np.square, np.left_shift, np.negative)


@implements(numba.prange)
def prange(*args: Any) -> Any:
    return range(*args)


def _source(compiled: Any, path: str, args: Any) -> Any:
    has_floats = any(is_inexact(value.type) for value in values_in(recipe(args)))
    if not isinstance(compiled, Host) or not (has_floats or _is_within_kernel.get()):
        refuse("this Numba function needs no derivative, or was made inside the function")
    step = compiled.origin
    step.check("is", step.example)
    for name in path.split("."):
        step = lifting.attribute(step, name)
    return lifting.lift(step)


def _follow(function: Any, args: Any, kwargs: Any) -> Any:
    block, start = builder.cursor.block, len(builder.cursor.block.ops)
    token = _is_within_kernel.set(True)
    try:
        result = calls.call(function, args, kwargs)
    finally:
        _is_within_kernel.reset(token)
    emitted = [inner for op in block.ops[start:] for inner in op.walk()]
    if any(op.effect.is_observable and ops.callee(op) is not print for op in emitted):
        refuse(
            "cannot follow a Numba function that draws from Numba's own generator, or that calls "
            "code with no source",
            "Draw outside it, and pass the numbers in.",
        )
    for op in emitted:
        if ops.function_of(op) in _MAY_WRAP and not op.result.ndim:
            _require_no_wrap(op)
    return result


def _require_no_wrap(op: Any) -> None:
    """Numba works on single booleans and short integers in 64 bits, where NumPy keeps the dtype."""
    if op.result.dtype.kind in "biu" and op.result.dtype.itemsize < 4:
        with builder.after(op):
            *operands, narrow = (ops.cast(x, np.dtype(np.int64)) for x in (*op.args, op.result))
            wide = ops.apply(ops.function_of(op).__name__, *operands)
            reason = "cannot follow Numba where it widens short integers: convert them with `int`"
            ops.require(ops.apply("equal", wide, narrow), UnsupportedError, reason)


def _as_declared(value: Any, declared: Any) -> Any:
    if is_numeric(value) and isinstance(declared, numba.types.Number):
        return ops.cast(as_value(value), as_dtype(declared), weak=declared == numba.float64)
    return value


def _as_machine_number(value: Any) -> Any:
    """Numba has no weak scalars: a Python float is a float64, also beside a float32 array."""
    is_weak = is_numeric(value) and as_value(value).is_weak and as_value(value).dtype.kind == "f"
    return ops.cast(as_value(value), as_value(value).dtype) if is_weak else value


@method(Dispatcher, "__call__", native=True)
def call_jitted(compiled: Any, /, *args: Any, **kwargs: Any) -> Any:
    source = _source(compiled, "py_func", (args, tuple(kwargs.values())))
    real = compiled.origin.example
    if real._can_compile or len(real.nopython_signatures) != 1 or kwargs:
        return _follow(source, [_as_machine_number(arg) for arg in args], kwargs)
    (declared,) = real.nopython_signatures
    given = [_as_machine_number(_as_declared(*pair)) for pair in zip(args, declared.args)]
    result = _follow(source, [*given, *args[len(given) :]], {})
    return _as_declared(result, declared.return_type)


def _declared_dtypes(real: Any, arrays: Any, outputs: int) -> Any:
    return real.ufunc.resolve_dtypes((*(array.dtype for array in arrays), *[None] * outputs))


@method(DUFunc, "__call__", native=True)
def call_vectorized(compiled: Any, /, *args: Any) -> Any:
    source = _source(compiled, "_dispatcher.py_func", args)
    real = compiled.origin.example
    if len(args) != real.nin:
        refuse("cannot follow a `@vectorize` function that is given its output", "Assign it.")
    arrays = tuple(calls.call(np.asarray, [arg]) for arg in args)
    dtypes = _declared_dtypes(real, arrays, 1) if real._frozen else None
    return _follow(_each_entry, [source, arrays, dtypes], {})


def _each_entry(kernel: Any, arrays: Any, dtypes: Any) -> Any:
    if dtypes is not None:
        arrays = [array.astype(dtype) for array, dtype in zip(arrays, dtypes)]
    shape = np.broadcast_shapes(*[array.shape for array in arrays])
    flat = [np.broadcast_to(array, shape).flatten() for array in arrays]
    results = np.array([kernel(*[array[k] for array in flat]) for k in range(len(flat[0]))])
    return (results if dtypes is None else results.astype(dtypes[-1])).reshape(shape)[()]


@method(GUFunc, "__call__", native=True)
def call_generalised(compiled: Any, /, *args: Any) -> Any:
    source = _source(compiled, "gufunc_builder.py_func", args)
    definition = compiled.origin.example.gufunc_builder
    inputs, outputs = (
        tuple(tuple(re.findall(r"\w+", axes)) for axes in re.findall(r"\((.*?)\)", side))
        for side in definition.signature.partition("->")[::2]
    )
    arrays = tuple(calls.call(np.asarray, [arg]) for arg in args)
    if len(args) == len(inputs) + len(outputs):
        dtypes = tuple(array.dtype for array in arrays)
    elif len(args) == len(inputs) and not compiled.origin.example.is_dynamic:
        dtypes = _declared_dtypes(compiled.origin.example, arrays, len(outputs))
    else:
        refuse("cannot follow this call of a `@guvectorize` function", "Pass all its outputs.")
    declared = definition._sigs[0].args if definition._sigs else [None] * len(inputs)
    boxed = tuple(isinstance(kind, numba.types.Array) for kind in declared)
    return _follow(_each_core, [source, arrays, inputs, outputs, dtypes, boxed], {})


def _each_core(kernel: Any, arrays: Any, inputs: Any, outputs: Any, dtypes: Any, boxed: Any) -> Any:
    """`boxed` says which scalar inputs the kernel takes as arrays of one entry."""
    extents: dict[str, int] = {}
    batches = []
    for array, axes in zip(arrays, inputs + outputs):
        batches.append(array.shape[: array.ndim - len(axes)])
        for name, extent in zip(axes, array.shape[array.ndim - len(axes) :]):
            if extents.setdefault(name, extent) != extent:
                raise ValueError("an operand has a mismatch in its core dimension")
    batch = np.broadcast_shapes(*batches)
    count = 1
    for extent in batch:
        count *= extent
    cores = [tuple([extents[name] for name in axes]) for axes in inputs + outputs]
    rows = []
    for k, core in enumerate(cores):
        whole = np.zeros(batch + core, dtypes[k])
        if k < len(arrays):
            whole[...] = arrays[k]
        is_scalar = not core and k < len(inputs) and not boxed[k]
        rows.append(whole.reshape((count,) if is_scalar else (count, *(core or (1,)))).copy())
    for i in range(count):
        kernel(*[row[i] for row in rows])
    results = []
    for k in range(len(inputs), len(cores)):
        result = rows[k].reshape(batch + cores[k])
        if k < len(arrays):
            arrays[k][...] = result
        results.append(arrays[k] if k < len(arrays) else result[()])
    return results[0] if len(results) == 1 else tuple(results)
