"""Lowers callbacks for LAPACK, transforms, sorts and ufuncs to routines, which need no Python.

The callback says what is meant, and stays wherever the routine cannot be had.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.linalg import LinAlgError

from srcad import ops
from srcad.ir.nodes import Const, Op, Value
from srcad.ir.primitive import Effect
from srcad.ir.types import OBJECT
from srcad.lower import arrays
from srcad.lower.arrays import Array, Formula
from srcad.lower.context import Lowering, Target, rule
from srcad.lower.sites import Site
from srcad_codegen.ir.expressions import (
    INT,
    ONE,
    ZERO,
    Affine,
    Expr,
    Index,
    View,
    is_zero,
    nonnegative,
)
from srcad_codegen.ir.routines import NumpyKernel
from srcad_codegen.ir.statements import Check, If
from srcad_codegen.toolchain import inner_loops, numpy_kernels

F = TypeVar("F")
_DOUBLE = {"float32": "float64", "complex64": "complex128"}
_FAMILIES = {"eigh": "spectra", "spectrum": "spectra", "exponential": "exponential"}
_FAMILIES |= dict.fromkeys(
    ("svd", "qr", "eig", "lu", "solve_bands", "cholesky_bands"), "decompositions"
)
_MISMATCH = "the operands differ in a dimension ({} and {})"


class ThisProcess(Target):
    """Code for this target may call into the NumPy that is loaded."""


@dataclasses.dataclass(frozen=True)
class Kernel:
    """A kernel of the runtime over LAPACK, for stacks of operands of one batch shape."""

    name: str
    signature: str  # a letter for each core axis, as in "nn,nk->nk"; r is the lesser of m and n
    option: Callable[..., int] = int  # from the constants that follow the arrays
    message: str = "Singular matrix"
    with_option: str = ""  # the signature where the option is not zero, if that is another
    rejection: tuple[type[Exception], str] | None = None  # for operands that it does not take

    @property
    def library(self) -> str:
        return f"lapack_{_FAMILIES.get(self.name, 'systems')}"


_KERNELS: dict[Any, Kernel] = {
    np.linalg.solve: Kernel("solve", "nn,nk->nk"),
    np.linalg.inv: Kernel("inverse", "nn->nn"),
    np.linalg.det: Kernel("determinant", "nn->"),
    np.linalg.slogdet: Kernel("determinant", "nn->,", lambda: True),
    np.linalg.cholesky: Kernel("cholesky", "nn->nn", message="Matrix is not positive definite"),
    np.linalg.eigh: Kernel(
        "eigh", "nn->n,nn", lambda side: side == "L", "Eigenvalues did not converge"
    ),
    np.linalg.svd: Kernel("svd", "mn->mr,r,rn", bool, "SVD did not converge", "mn->mm,r,nn"),
    np.linalg.qr: Kernel("qr", "mn->mr,rn", lambda mode: mode == "complete", "", "mn->mm,mn"),
}
_IS_STABLE: dict[tuple[str, ...], bool] = {(): False, ("quicksort",): False}
_IS_STABLE |= {("stable",): True, ("mergesort",): True}
_TRANSFORMS = ("fft", "ifft", "rfft", "irfft")


def native_kernel(*args: Any, **kwargs: Any) -> Callable[[F], F]:
    """Declare that the `Kernel` with these fields does a callback's work."""

    def declare(callback: F) -> F:
        _KERNELS[callback] = Kernel(*args, **kwargs)
        return callback

    return declare


def has_lapack() -> bool:
    return bool(numpy_kernels.lapack())


def _kernel_for(op: Op) -> Kernel | None:
    callee = ops.callee(op)
    return next((kernel for known, kernel in _KERNELS.items() if known is callee), None)


def _transform_for(op: Op) -> str | None:
    callee = ops.callee(op)
    return next((kind for kind in _TRANSFORMS if getattr(np.fft, kind) is callee), None)


def likely_library(op: Op) -> str | None:
    if not op.is_a(ops.Callback):
        return None
    if _transform_for(op):
        return "fourier"
    if ops.callee(op) is np.argsort:
        return "numpy_loops"
    if _is_search(op):
        return "search"
    kernel = _kernel_for(op)
    return kernel.library if kernel else None


@rule(ops.Callback)
def lower_callback(lowering: Lowering, op: Op) -> None:
    kernel, kind = _kernel_for(op), _transform_for(op)
    is_typed = bool(op.results) and not any(result.type == OBJECT for result in op.results)
    if not (isinstance(lowering.target, ThisProcess) and is_typed and op.effect is Effect.PURE):
        lowering.delegate(op)
    elif kernel and has_lapack():
        _lower_lapack(lowering, op, kernel)
    elif kind and numpy_kernels.fourier_loops() and _is_plain_transform(op, kind):
        _lower_transform(lowering, op, kind)
    elif _is_search(op):
        _lower_search(lowering, op)
    elif name := _sort_name(op):
        _lower_argsort(lowering, op, name)
    else:
        lowering.delegate(op)


def _lower_lapack(lowering: Lowering, op: Op, kernel: Kernel) -> None:
    count = 1 + kernel.signature.partition("->")[0].count(",")
    values, constants = op.args[1 : 1 + count], op.args[1 + count :]
    option = int(kernel.option(*map(_constant, constants)))
    signature = kernel.with_option if option and kernel.with_option else kernel.signature
    given, wanted = (side.split(",") for side in signature.split("->"))
    sources = [_in_double(lowering, value) for value in values]
    batch = sources[0].shape[: -len(given[0])]
    extents: dict[int | str, Affine] = {}
    for source, core in zip(sources, given):
        axes: list[int | str] = [*range(len(batch)), *core]
        for axis, extent in zip(axes, source.shape, strict=True):
            lowering.require_equal(extents.setdefault(axis, extent), extent, _MISMATCH)
    if "r" in signature:
        extents["r"] = lowering.integer("minimum", extents["m"], extents["n"])
    shapes = [(*batch, *(extents[axis] for axis in core)) for core in wanted]
    failures = [Site(lowering.position, LinAlgError, kernel.message)]
    failures += [Site(lowering.position, *kernel.rejection)] if kernel.rejection else []

    def run(targets: Sequence[View]) -> None:
        routine = functools.partial(
            NumpyKernel, name=kernel.name, option=option, part=kernel.library
        )
        lowering.nest(
            batch, functools.partial(_call, lowering, routine, failures, targets, sources)
        )

    _define(lowering, op.results, shapes, run)


def _is_plain_transform(op: Op, kind: str) -> bool:
    """What NumPy rejects is left to it."""
    _, x, n, _, norm = op.args
    is_known = isinstance(norm, Const) and norm.value in (None, "backward", "ortho", "forward")
    is_count = not n.is_array and getattr(n.type, "dtype", None) == np.int64
    return is_known and is_count and (kind != "rfft" or x.dtype.kind == "f")


def _lower_transform(lowering: Lowering, op: Op, kind: str) -> None:
    _, x, count, _, norm = op.args
    n = lowering.index(count)
    lowering.require([n - 1], ValueError, "Invalid number of FFT data points ({}) specified.", n)
    source = _in_double(lowering, x, None if kind == "rfft" else "complex128")
    is_scaled = (_constant(norm) == "forward") != kind.startswith("i")
    power = 1 if _constant(norm) == "ortho" else 2 * is_scaled
    failure = Site(lowering.position, MemoryError, "out of memory in a Fourier transform")
    half = lowering.integer("floor_divide", n, Affine.of(2))

    def transform(loop: str, targets: Sequence[View]) -> None:
        option = 3 * numpy_kernels.FOURIER_LOOPS.index(loop) + power
        routine = functools.partial(NumpyKernel, name="fourier", option=option, part="fourier")
        call = functools.partial(_call, lowering, routine, [failure], targets, [source])
        lowering.nest(source.shape[:-2], call)

    def run(targets: Sequence[View]) -> None:
        if kind != "rfft":
            return transform(kind, targets)
        with lowering.nested() as even:
            transform("rfft_n_even", targets)
        with lowering.nested() as odd:
            transform("rfft_n_odd", targets)
        lowering.emit(If(lowering.let(is_zero(n - half * 2)), even, odd))

    _define(lowering, op.results, [(*source.shape[:-1], half + 1 if kind == "rfft" else n)], run)


def _is_search(op: Op) -> bool:
    """Whether it looks up a vector of doubles in another."""
    if ops.callee(op) is not np.searchsorted or len(op.args) != 4:
        return False
    _, *vectors, side = op.args
    is_known = isinstance(side, Const) and side.value in ("left", "right")
    return is_known and all(v.is_array and v.ndim == 1 and v.dtype == np.float64 for v in vectors)


def _lower_search(lowering: Lowering, op: Op) -> None:
    sources = [lowering.memory(lowering.array(vector)) for vector in op.args[1:3]]
    is_right = int(_constant(op.args[3]) == "right")
    routine = functools.partial(NumpyKernel, name="search", option=is_right, part="search")
    _call(lowering, routine, [], [lowering.new(op.result, sources[1].shape)], sources, ())


def _sort_name(op: Op) -> str | None:
    if ops.callee(op) is not np.argsort or len(op.args) < 3:
        return None
    _, x, axis, *kinds = op.args
    if not all(isinstance(value, Const) for value in (axis, *kinds)) or not x.ndim:
        return None
    is_stable = _IS_STABLE.get(tuple(map(_constant, kinds)))
    is_plain = is_stable is not None and _constant(axis) in range(-x.ndim, x.ndim)
    return inner_loops.argsort_name(x.dtype.name, bool(is_stable)) if is_plain else None


def _lower_argsort(lowering: Lowering, op: Op, name: str) -> None:
    x, axis = op.args[1], int(_constant(op.args[2])) % op.args[1].ndim
    order = [*(other for other in range(x.ndim) if other != axis), axis]
    source = lowering.memory(arrays.permuted(lowering, lowering.array(x), order))
    is_last = axis == x.ndim - 1
    target = (
        lowering.new(op.result, source.shape) if is_last else lowering.allocate(INT, source.shape)
    )
    routine = functools.partial(NumpyKernel, name="argsort", option=name, part="numpy_loops")
    failure = Site(lowering.position, MemoryError, "out of memory in a sort")
    call = functools.partial(_call, lowering, routine, [failure], [target], [source])
    lowering.nest(source.shape[:-2], call)
    if not is_last:
        lowering.define(op.result, arrays.permuted(lowering, target, np.argsort(order).tolist()))


def lower_by_inner_loop(lowering: Lowering, op: Op, dtypes: Sequence[str]) -> None:
    """An element-wise operation that C cannot spell. Python's own arithmetic is left to Python."""
    ufunc, name = ops.function_of(op), None
    is_numpys = isinstance(ufunc, np.ufunc) and not op.result.is_weak
    if isinstance(lowering.target, ThisProcess) and is_numpys and op.result.dtype.kind in "fc":
        name = inner_loops.ufunc_name(ufunc, (*dtypes, op.result.dtype.name))
    if name is None:
        lowering.delegate(op)
        return
    given = [
        lowering.memory(_converted(lowering, lowering.array(arg), dtype))
        if arg.ndim
        else lowering.copy(arrays.stretched(lowering, lowering.array(arg, dtype), (ONE,)))
        for arg, dtype in zip(op.args, dtypes, strict=True)
    ]
    shape = arrays.common_shape(lowering, [view.shape for view in given])
    sources = [lowering.memory(arrays.stretched(lowering, view, shape)) for view in given]
    dtype = op.result.dtype.name
    target = lowering.new(op.result, shape) if op.result.ndim else lowering.allocate(dtype, shape)
    routine = functools.partial(NumpyKernel, name="ufunc", option=name, part="numpy_loops")
    failure = Site(lowering.position, RuntimeError, f"cannot find the loop of `{op.name}`")
    call = functools.partial(_call, lowering, routine, [failure], [target], sources)
    lowering.nest(shape[:-2], call)
    if not op.result.ndim:
        lowering.define(op.result, arrays.filled(arrays.read(lowering, target, (ZERO,))))


def _constant(value: Value) -> Any:
    assert isinstance(value, Const)
    return value.value


def _converted(lowering: Lowering, array: Array, dtype: str) -> Array:
    def evaluate(index: Index) -> Expr:
        return lowering.cast(arrays.read(lowering, array, index), dtype)

    return array if array.dtype == dtype else Formula(dtype, array.shape, evaluate, [array])


def _in_double(lowering: Lowering, value: Value, dtype: str | None = None) -> View:
    array = lowering.array(value)
    dtype = dtype or _DOUBLE.get(array.dtype, array.dtype)
    return lowering.memory(_converted(lowering, array, dtype))


def _define(
    lowering: Lowering,
    results: Sequence[Value],
    shapes: Sequence[Index],
    run: Callable[[Sequence[View]], None],
) -> None:
    """Has `run` fill in the results, by way of double precision."""
    views = []
    for result, shape in zip(results, shapes, strict=True):
        if not result.is_array:
            views.append(lowering.allocate(result.dtype.name, (ONE,)))
            continue
        known = zip(result.dims, shape, strict=True)
        views.append(
            lowering.new(result, tuple(n if d is None else Affine.of(d) for d, n in known))
        )
    targets = [
        lowering.allocate(_DOUBLE[view.dtype], view.shape) if view.dtype in _DOUBLE else view
        for view in views
    ]
    run(targets)
    for result, view, target in zip(results, views, targets):
        if view is not target:
            arrays.assign(lowering, view, target)
        if not result.is_array:
            lowering.values[result] = arrays.read(lowering, view, (ZERO,))


def _call(
    lowering: Lowering,
    kernel: Callable[..., NumpyKernel],
    failures: Sequence[Site],
    targets: Sequence[View],
    sources: Sequence[View],
    member: Index,
) -> None:
    """One call, for one member of the batch. A second failure is for a status below zero."""
    status = lowering.allocate(INT, (ONE,), "failed")
    planes = [_plane(view, member) for view in (*targets, *sources)]
    lowering.emit(kernel(operands=(status, *planes), outputs=len(targets)))
    code = Affine.of(arrays.read(lowering, status, (ZERO,)))
    for failure, test in reversed(list(zip(failures, (is_zero, nonnegative)))):
        lowering.emit(Check(lowering.let(test(code)), lowering.site(failure)))


def _plane(view: View, member: Index) -> View:
    """The matrix at this index. A vector becomes one row, and a number one entry."""
    rank, outer = len(view.shape), len(member)
    axes = [None, None, *range(outer, rank)][-2:]
    origin = (*member, *[ZERO] * (rank - outer))
    steps = [arrays.along(axis, rank) for axis in axes]
    return arrays.window(view, (ONE, ONE, *view.shape[outer:])[-2:], origin, steps)
