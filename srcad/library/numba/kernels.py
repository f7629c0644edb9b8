"""Calls of `@njit`, `@vectorize` and `@guvectorize` functions. Where these refuse, Numba runs."""

from __future__ import annotations

import contextlib
import functools
import inspect
import re
from collections.abc import Iterator
from typing import Any

import numba
import numpy as np
from numba.core.dispatcher import Dispatcher
from numba.np.numpy_support import as_dtype
from numba.np.ufunc.dufunc import DUFunc
from numba.np.ufunc.gufunc import GUFunc

from srcad.library.numba import arithmetic, machine_code
from srcad.library.tools import UnsupportedError, implements, method
from srcad.library.tools.interpreter import flow, lifting, recipe, refuse, trace, values_in
from srcad.library.tools.ir import BOOL, COMPLEX, FLOAT, INT, as_value, builder, is_inexact, ops
from srcad.library.tools.semantics import calls
from srcad.library.tools.values import (
    Choice,
    Host,
    Intrinsic,
    is_array,
    is_numeric,
    plain,
    same_tuple,
)

_MAY_WRAP = (np.add, np.subtract, np.multiply, np.power, np.square, np.left_shift, np.negative)


@implements(numba.prange)
def prange(*args: Any) -> Any:
    return range(*args)


def _kernel_call(follow: Any) -> Any:
    """A `__call__` made of `follow(real, source, *args)`, which may assume Numba's arithmetic."""

    def call(compiled: Any, /, *args: Any, **kwargs: Any) -> Any:
        has_floats = any(is_inexact(v.type) for v in values_in(recipe((args, *kwargs.values()))))
        # A kernel's helpers are followed even on constants: an opaque call would have it refused.
        is_helper = trace.dialect is not None
        if not isinstance(compiled, Host) or not (has_floats or is_helper):
            refuse("this Numba function needs no derivative, or was made inside the function")
        real, dispatcher = compiled.origin.example, machine_code.dispatcher_of(compiled.origin)
        if dispatcher.example.locals:
            refuse("cannot follow a Numba function that declares `locals`", "Convert them in it.")
        source = lifting.lift(lifting.attribute(dispatcher, "py_func"))

        def result() -> Any:
            with _within_kernel(_dialect(real)):
                found = follow(real, source, *args, **kwargs)
            is_boxed = isinstance(real, Dispatcher) and not is_helper and _dialect(real)
            return _as_returned(found) if is_boxed else found

        if is_helper or not machine_code.may_differ(compiled.origin, set()):
            return result()
        named = calls.call(dict, [], kwargs)
        return calls.call(machine_code.compared, [compiled, Intrinsic(result), args, named])

    return call


def _dialect(real: Any) -> Any:
    if not isinstance(real, Dispatcher):
        return functools.partial(arithmetic.binary, False)
    options = real.targetoptions
    if options.get("forceobj"):
        return None
    raises = options.get("error_model", "python") == "python" and not options.get("parallel")
    return functools.partial(arithmetic.binary, raises)


@contextlib.contextmanager
def _within_kernel(dialect: Any) -> Iterator[None]:
    block, start = builder.cursor.block, len(builder.cursor.block.ops)
    outer, trace.dialect = trace.dialect, dialect
    try:
        yield
    finally:
        trace.dialect = outer
    if outer is not None:  # the caller's checks cover it
        return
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


def _require_no_wrap(op: Any) -> None:
    """In a call such as `sum`, too, Numba works on booleans and short integers in 64 bits."""
    if op.result.dtype.kind in "biu" and op.result.dtype.itemsize < 4:
        with builder.after(op):
            *operands, narrow = (ops.cast(x, np.dtype(np.int64)) for x in (*op.args, op.result))
            wide = ops.apply(ops.function_of(op).__name__, *operands)
            reason = "cannot follow Numba where it widens short integers: convert them with `int`"
            ops.require(ops.apply("equal", wide, narrow), UnsupportedError, reason)


def _as_declared(value: Any, declared: Any) -> Any:
    if isinstance(value, tuple) and isinstance(declared, numba.types.BaseTuple):
        return same_tuple(value, list(map(_as_declared, value, declared.types)))
    if is_numeric(value) and isinstance(declared, numba.types.Number | numba.types.Boolean):
        return ops.cast(as_value(value), as_dtype(declared))
    return value


def _as_machine_number(value: Any) -> Any:
    """Numba has no weak scalars: a Python float is a float64, also beside a float32 array.

    A constant integer must not be taken for a literal, whose arithmetic is Python's.
    """
    is_weak = is_numeric(value) and as_value(value).is_weak and as_value(value).dtype.kind == "f"
    if is_weak or type(value) is int:
        return plain(ops.cast(as_value(value), as_value(value).dtype))
    return value


def _as_returned(value: Any) -> Any:
    """Numba hands a number to Python as one of Python's own."""
    if isinstance(value, tuple):
        return same_tuple(value, list(map(_as_returned, value)))
    if isinstance(value, Choice) and all(map(is_numeric, value.options)):  # Numba unifies them
        dtype = np.result_type(*(as_value(option).dtype for option in value.options))
        return flow.each_option(lambda one: _as_returned(ops.cast(as_value(one), dtype)), value)
    if not is_numeric(value) or is_array(value) or as_value(value).dtype == np.uint64:
        return value
    widest = {"b": BOOL, "f": FLOAT, "c": COMPLEX}.get(as_value(value).dtype.kind, INT)
    return plain(ops.cast(as_value(value), widest.dtype, weak=True))


def _declared_signature(real: Any, args: Any) -> Any:
    """The one that Numba picks, if the function has declared some."""
    signatures = real.nopython_signatures
    if real._can_compile or not signatures:
        return None
    if all(map(is_numeric, args)):
        for layout in "CF":
            types = tuple(arithmetic.numba_type(as_value(arg), layout) for arg in args)
            if found := arithmetic.typing_context().resolve_overload(real, signatures, types, {}):
                return found
    if len(signatures) > 1 or not all(map(_has_declared_dtype, args, signatures[0].args)):
        refuse("cannot tell which of this Numba function's signatures fits", "Convert them first.")
    return signatures[0]


def _has_declared_dtype(value: Any, declared: Any) -> bool:
    is_both = is_array(value) and isinstance(declared, numba.types.Array)
    return not is_both or (value.dtype, value.ndim) == (as_dtype(declared.dtype), declared.ndim)


@method(Dispatcher, "__call__", native=True)
@_kernel_call
def call_jitted(real: Any, source: Any, /, *args: Any, **kwargs: Any) -> Any:
    if trace.dialect is None:
        return calls.call(source, args, kwargs)
    bound = inspect.signature(real.py_func).bind(*args, **kwargs)
    given, named = list(bound.args), bound.kwargs
    if declared := _declared_signature(real, given):
        given[: len(declared.args)] = map(_as_declared, given, declared.args)
    named = {name: _as_machine_number(value) for name, value in named.items()}
    result = calls.call(source, [_as_machine_number(arg) for arg in given], named)
    if declared:
        result = _as_declared(result, declared.return_type)
    return result


def _declared_dtypes(real: Any, arrays: Any, outputs: int) -> Any:
    return real.ufunc.resolve_dtypes((*(array.dtype for array in arrays), *[None] * outputs))


@method(DUFunc, "__call__", native=True)
@_kernel_call
def call_vectorized(real: Any, source: Any, /, *args: Any, **kwargs: Any) -> Any:
    if len(args) != real.nin or kwargs:
        refuse("cannot follow a `@vectorize` function that is given options", "Assign it.")
    arrays = tuple(calls.call(np.asarray, [arg]) for arg in args)
    dtypes = _declared_dtypes(real, arrays, 1) if real._frozen else None
    return calls.call(_each_entry, [source, arrays, dtypes])


def _each_entry(kernel: Any, arrays: Any, dtypes: Any) -> Any:
    if dtypes is not None:
        arrays = [array.astype(dtype) for array, dtype in zip(arrays, dtypes)]
    shape = np.broadcast_shapes(*[array.shape for array in arrays])
    flat = [np.broadcast_to(array, shape).flatten() for array in arrays]
    results = np.array([kernel(*[array[k] for array in flat]) for k in range(len(flat[0]))])
    return (results if dtypes is None else results.astype(dtypes[-1])).reshape(shape)[()]


@method(GUFunc, "__call__", native=True)
@_kernel_call
def call_generalised(real: Any, source: Any, /, *args: Any, **kwargs: Any) -> Any:
    if kwargs:
        refuse("cannot follow a `@guvectorize` function that is given options", "Leave them out.")
    definition = real.gufunc_builder
    inputs, outputs = (
        tuple(tuple(re.findall(r"\w+", axes)) for axes in re.findall(r"\((.*?)\)", side))
        for side in definition.signature.partition("->")[::2]
    )
    arrays = tuple(calls.call(np.asarray, [arg]) for arg in args)
    if len(args) == len(inputs) + len(outputs):
        dtypes = tuple(array.dtype for array in arrays)
    elif len(args) == len(inputs) and not real.is_dynamic:
        dtypes = _declared_dtypes(real, arrays, len(outputs))
    else:
        refuse("cannot follow this call of a `@guvectorize` function", "Pass all its outputs.")
    declared = definition._sigs[0].args if definition._sigs else [None] * len(inputs)
    boxed = tuple(isinstance(kind, numba.types.Array) for kind in declared)
    return calls.call(_each_core, [source, arrays, inputs, outputs, dtypes, boxed])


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
    given = [row.copy() for row in rows[: len(inputs)]]
    for i in range(count):
        kernel(*[row[i] for row in rows])
    for before, after in zip(given, rows):
        if not np.array_equal(before, after, equal_nan=True):
            raise UnsupportedError("cannot follow a `@guvectorize` function that changes an input")
    results = []
    for k in range(len(inputs), len(cores)):
        result = rows[k].reshape(batch + cores[k])
        if k < len(arrays):
            arrays[k][...] = result
        results.append(arrays[k] if k < len(arrays) else result[()])
    return results[0] if len(results) == 1 else tuple(results)
