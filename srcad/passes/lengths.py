"""Recognises Euclidean lengths, so that their kink at zero reaches no derivative that exists."""

from __future__ import annotations

import numpy as np

from srcad import ops
from srcad.analysis.storage import Storage
from srcad.ir import builder
from srcad.ir.nodes import Block, Const, Op, Value, is_const
from srcad.ops import LoopParts
from srcad.ops.ufuncs import is_length, length_like

_DEPTH = 24  # of a search. One that stops leaves a plain root, whose slope at 0 is infinite.
# Of the even functions: the coefficients of the second and fourth powers.
_SERIES: dict[object, tuple[float, float]] = {np.cos: (-1 / 2, 1 / 24), np.cosh: (1 / 2, 1 / 24)}


def recognise_lengths(block: Block) -> None:
    """The root of a sum of squares has slope 0 at 0, and its square is that sum again."""
    written = [op for op in block.walk() if not op.derived]
    candidates = [op for op in written if _exponent(op) is not None or _is_even(op)]
    if not candidates:
        return
    storage = Storage.of(block)
    for op in candidates:
        exponent = _exponent(op)
        if (
            exponent == 0.5
            and not is_length(op)
            and _is_sum_of_squares(op.args[0], storage, _DEPTH)
        ):
            op.primitive = length_like(op.as_a(ops.Elementwise))
        elif exponent == 2 and _has_kink(op.args[0], storage):
            with builder.before(op):
                square = ops.cast(_square(op.args[0], storage), op.result.dtype, op.result.is_weak)
            op.primitive, op.args = ops.Copy(keeps_order=True), [square]
        elif _is_even(op) and _has_kink(op.args[0], storage):
            with builder.before(op):
                smooth = _smooth_at_zero(op, storage)
            op.primitive, op.args = ops.Copy(keeps_order=True), [smooth]


def _is_even(op: Op) -> bool:
    return ops.function_of(op) in _SERIES and op.result.dtype.kind == "f"


def _smooth_at_zero(op: Op, storage: Storage) -> Value:
    """An even function of a length is a series in its square, which has no kink."""
    (length,), (second, fourth) = op.args, _SERIES[ops.function_of(op)]
    square = _square(length, storage)
    series = 1.0 + square * (second + fourth * square)
    chosen = ops.where(ops.apply("equal", length, 0), series, builder.repeat(op, [length]).result)
    return ops.cast(chosen, op.result.dtype, op.result.is_weak)


def _exponent(op: Op) -> float | None:
    """The power to which an operation raises its first operand, if that is 2 or a half."""
    function = ops.function_of(op)
    if function is None or op.result.dtype.kind != "f":
        return None
    if function is np.square or (function is np.multiply and _are_same(*op.args)):
        return 2
    if function is np.sqrt:
        return 0.5
    if function is np.power:
        return next((power for power in (2, 0.5) if is_const(op.args[1], power)), None)
    return None


def is_square(op: Op) -> bool:
    """Whether it multiplies its first operand by itself, entry by entry or as a dot product."""
    if op.is_a(ops.Matmul):
        return op.result.ndim == 0 and op.result.dtype.kind == "f" and _are_same(*op.args)
    return _exponent(op) == 2


def _are_same(a: Value, b: Value, *, depth: int = 4) -> bool:
    """Whether they are one value, or one formula that was written twice."""
    if isinstance(a, Const) and isinstance(b, Const):
        return is_const(a, b.value)
    if a is b or a.op is None or b.op is None or not depth:
        return a is b
    is_formula = a.op.is_a(ops.Elementwise, ops.Index) and a.op.primitive == b.op.primitive
    if not is_formula or not _nothing_written_between(a.op, b.op):
        return False
    return all(_are_same(x, y, depth=depth - 1) for x, y in zip(a.op.args, b.op.args))


def _nothing_written_between(first: Op, second: Op) -> bool:
    block = first.block
    if block is None or block is not second.block:
        return False
    if first not in block.ops or second not in block.ops:
        return False
    start, stop = sorted(map(block.ops.index, (first, second)))
    return not any(op.regions or op.primitive.written(op) for op in block.ops[start:stop])


def _is_sum_of_squares(value: Value, storage: Storage, depth: int) -> bool:
    """Squares may be weighted: such a sum is stationary wherever each of its terms is zero."""
    op = value.op
    if op is None or not depth or storage.is_written(value):
        return is_const(value, 0)

    def holds(operand: Value) -> bool:
        return _is_sum_of_squares(operand, storage, depth - 1)

    function = ops.function_of(op)
    if is_square(op):
        return True
    if op.is_a(ops.Loop):
        return _accumulates_squares(LoopParts(op), value, storage, depth - 1)
    if function is np.add:
        return all(map(holds, op.args))
    if function is np.multiply:
        weights = [arg for arg in op.args if isinstance(arg, Const)]
        return len(weights) == 1 and any(map(holds, op.args))
    if function is np.divide:
        return holds(op.args[0])
    is_sum = isinstance(op.primitive, ops.Reduce) and op.primitive.kind == "sum"
    return (is_sum or op.is_view or op.is_a(ops.Copy, ops.Cast)) and holds(op.args[0])


def _accumulates_squares(loop: LoopParts, final: Value, storage: Storage, depth: int) -> bool:
    if final not in loop.final:
        return False
    slot = loop.final.index(final)
    step = loop.following[slot].op
    if step is None or ops.function_of(step) is not np.add or loop.carried[slot] not in step.args:
        return False
    terms = [loop.initial[slot], *(arg for arg in step.args if arg is not loop.carried[slot])]
    return all(_is_sum_of_squares(term, storage, depth) for term in terms)


def _has_kink(value: Value, storage: Storage, depth: int = 4) -> bool:
    """Whether it is a length or an absolute value, or a multiple of one."""
    op = value.op
    if op is None or op not in storage.start or not depth or storage.is_written(value):
        return False
    if value.dtype.kind != "f" or any(storage.overwritten_after(arg, op) for arg in op.args):
        return False
    function = ops.function_of(op)
    if is_length(op) or function in (np.absolute, np.fabs, np.hypot):
        return True
    if function is np.multiply:
        return any(_has_kink(arg, storage, depth - 1) for arg in op.args)
    scales = function is np.divide or op.is_a(ops.Copy, ops.Cast)
    return scales and _has_kink(op.args[0], storage, depth - 1)


def _square(value: Value, storage: Storage) -> Value:
    """`value ** 2`, without the kink."""
    op = value.op
    if op is None or not _has_kink(value, storage):
        real = ops.cast(value, np.result_type(value.dtype, 1.0), value.is_weak)
        return real * real
    function = ops.function_of(op)
    if function is np.hypot:
        return _square(op.args[0], storage) + _square(op.args[1], storage)
    if function in (np.absolute, np.fabs):
        (x,) = op.args
        mirrored = ops.apply("conjugate", x) if x.dtype.kind == "c" else x
        return ops.cast(x * mirrored, value.dtype, value.is_weak)
    if function is np.multiply:
        kinked, factor = op.args if _has_kink(op.args[0], storage) else op.args[::-1]
        return _square(kinked, storage) * factor * factor
    if function is np.divide:
        return _square(op.args[0], storage) / op.args[1] / op.args[1]
    return op.args[0] if is_length(op) else _square(op.args[0], storage)
