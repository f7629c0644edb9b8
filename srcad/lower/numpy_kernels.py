"""Lowers callbacks for LAPACK and Fourier transforms to routines, which need no Python.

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
from srcad_codegen.ir.expressions import INT, ONE, ZERO, Affine, Expr, Index, View, is_zero
from srcad_codegen.ir.routines import NumpyKernel
from srcad_codegen.ir.statements import Check, If
from srcad_codegen.toolchain import numpy_kernels

F = TypeVar("F")
_DOUBLE = {"float32": "float64", "complex64": "complex128"}
_MISMATCH = "the operands differ in a dimension ({} and {})"


class ThisProcess(Target):
    """Code for this target may call into the NumPy that is loaded."""


@dataclasses.dataclass(frozen=True)
class Kernel:
    """A kernel of `runtime/numpy_kernels.c`, for stacks of operands of one batch shape."""

    name: str
    signature: str  # a letter for each core axis, as in "nn,nk->nk"
    option: Callable[..., int] = int  # from the constants that follow the arrays
    message: str = "Singular matrix"


_KERNELS: dict[Any, Kernel] = {
    np.linalg.solve: Kernel("solve", "nn,nk->nk"),
    np.linalg.inv: Kernel("inverse", "nn->nn"),
    np.linalg.det: Kernel("determinant", "nn->"),
    np.linalg.slogdet: Kernel("determinant", "nn->,", lambda: True),
    np.linalg.cholesky: Kernel("cholesky", "nn->nn", message="Matrix is not positive definite"),
    np.linalg.eigh: Kernel(
        "eigh", "nn->n,nn", lambda side: side == "L", "Eigenvalues did not converge"
    ),
}
_TRANSFORMS = ("fft", "ifft", "rfft", "irfft")


def native_kernel(name: str, signature: str, option: Callable[..., int] = int) -> Callable[[F], F]:
    """Declare that this kernel does a callback's work."""

    def declare(callback: F) -> F:
        _KERNELS[callback] = Kernel(name, signature, option)
        return callback

    return declare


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
    return "numpy_kernels" if _kernel_for(op) else None


@rule(ops.Callback)
def lower_callback(lowering: Lowering, op: Op) -> None:
    kernel, kind = _kernel_for(op), _transform_for(op)
    is_typed = bool(op.results) and not any(result.type == OBJECT for result in op.results)
    if not (isinstance(lowering.target, ThisProcess) and is_typed and op.effect is Effect.PURE):
        lowering.delegate(op)
    elif kernel and numpy_kernels.lapack():
        _lower_lapack(lowering, op, kernel)
    elif kind and numpy_kernels.fourier_loops() and _is_plain_transform(op, kind):
        _lower_transform(lowering, op, kind)
    else:
        lowering.delegate(op)


def _lower_lapack(lowering: Lowering, op: Op, kernel: Kernel) -> None:
    given, wanted = (side.split(",") for side in kernel.signature.split("->"))
    values, constants = op.args[1 : 1 + len(given)], op.args[1 + len(given) :]
    sources = [_in_double(lowering, value) for value in values]
    batch = sources[0].shape[: -len(given[0])]
    extents: dict[int | str, Affine] = {}
    for source, core in zip(sources, given):
        axes: list[int | str] = [*range(len(batch)), *core]
        for axis, extent in zip(axes, source.shape, strict=True):
            lowering.require_equal(extents.setdefault(axis, extent), extent, _MISMATCH)
    shapes = [(*batch, *(extents[axis] for axis in core)) for core in wanted]
    option = int(kernel.option(*map(_constant, constants)))
    failure = Site(lowering.position, LinAlgError, kernel.message)

    def run(targets: Sequence[View]) -> None:
        routine = functools.partial(NumpyKernel, name=kernel.name, option=option)
        lowering.nest(batch, functools.partial(_call, lowering, routine, failure, targets, sources))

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
        call = functools.partial(_call, lowering, routine, failure, targets, [source])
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
    failure: Site,
    targets: Sequence[View],
    sources: Sequence[View],
    member: Index,
) -> None:
    """One call, for one member of the batch."""
    status = lowering.allocate(INT, (ONE,), "failed")
    planes = [_plane(view, member) for view in (*targets, *sources)]
    lowering.emit(kernel(operands=(status, *planes), outputs=len(targets)))
    succeeded = lowering.let(is_zero(Affine.of(arrays.read(lowering, status, (ZERO,)))))
    lowering.emit(Check(succeeded, lowering.site(failure)))


def _plane(view: View, member: Index) -> View:
    """The matrix at this index. A vector becomes one row, and a number one entry."""
    rank, outer = len(view.shape), len(member)
    axes = [None, None, *range(outer, rank)][-2:]
    origin = (*member, *[ZERO] * (rank - outer))
    steps = [arrays.along(axis, rank) for axis in axes]
    return arrays.window(view, (ONE, ONE, *view.shape[outer:])[-2:], origin, steps)
