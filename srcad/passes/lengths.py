"""Recognises Euclidean lengths, so that their kink at zero reaches no derivative that exists."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from srcad import ops
from srcad.analysis.storage import Storage
from srcad.ir import builder
from srcad.ir.nodes import Block, Const, Op, Value, is_const
from srcad.ops import LoopParts
from srcad.ops.ufuncs import is_length, length_like

Scaling = Callable[[Value], Value]

_DEPTH = 24  # of a search. One that stops leaves a plain root, whose slope at 0 is infinite.
# Of the even functions: the coefficients of the second and fourth powers.
_SERIES: dict[object, tuple[float, float]] = {np.cos: (-1 / 2, 1 / 24), np.cosh: (1 / 2, 1 / 24)}
# Of the odd functions with slope 1 at 0: the coefficient of the third power.
_CUBIC: dict[object, float] = {
    np.sin: -1 / 6,
    np.sinh: 1 / 6,
    np.tan: 1 / 3,
    np.tanh: -1 / 3,
    np.arcsin: 1 / 6,
    np.arcsinh: -1 / 6,
    np.arctan: -1 / 3,
    np.arctanh: 1 / 3,
}
_ANGLES: dict[object, float] = {np.arccos: -1.0, np.arccosh: 1.0}  # with the side of 1 they need


def recognise_lengths(block: Block) -> None:
    """The root of a sum of squares has slope 0 at 0, and a power that undoes a root has no kink."""
    written = [op for op in block.walk() if not op.derived]
    candidates = [op for op in written if _exponent(op) is not None or _is_even(op)]
    if not candidates:
        return
    storage = Storage.of(block)
    for op in candidates:
        exponent, base = _exponent(op), op.args[0]
        if exponent == 0.5 and not is_length(op) and _is_sum_of_squares(base, storage, _DEPTH):
            op.primitive = length_like(op.as_a(ops.Elementwise))
        elif exponent == 2 and _has_kink(base, storage, any_root=False):
            with builder.before(op):
                _replace(op, _square(base, storage, any_root=False))
        elif exponent == 2 and _has_kink(base, storage):
            with builder.before(op):
                _replace_at_zero(op, _square(base, storage))
        elif _is_even(op) and _has_kink(base, storage):
            with builder.before(op):
                _replace_at_zero(op, _series(op, storage))
        elif exponent and (radicand := _undone_root(base, exponent, storage)):
            with builder.before(op):
                _replace_at_zero(op, radicand)
    for op in candidates:
        if _exponent(op) == 0.5 and not is_length(op) and _is_quadratic_form(op, storage):
            with builder.before(op):
                _replace(op, _length_at_origin(op))


def flatten_powers(block: Block) -> None:
    """For a second derivative: `(x @ x) ** 1.5` has no curvature at 0, where its rules give NaN."""
    powers = [op for op in block.walk() if not op.derived and 1 < (_exponent(op) or 0) < 2]
    if powers:
        storage = Storage.of(block)
        for op in [op for op in powers if _is_sum_of_squares(op.args[0], storage, _DEPTH, False)]:
            with builder.before(op):
                _replace_at_zero(op, Const(0.0))


def _replace(op: Op, result: Value) -> None:
    converted = ops.cast(result, op.result.dtype, op.result.is_weak)
    op.primitive, op.args = ops.Copy(keeps_order=True), [converted]


def _replace_at_zero(op: Op, smooth: Value) -> None:
    original = builder.repeat(op, op.args)
    original.derived = True  # so that this is not done to it again
    _replace(op, ops.where(ops.apply("equal", op.args[0], 0), smooth, original.result))


def _undone_root(root: Value, exponent: float, storage: Storage) -> Value | None:
    """The `x` of `cbrt(x) ** 3` and the like, whose slope at 0 would be zero times infinity."""
    op = root.op
    if op is None or op not in storage.start or storage.is_written(root) or exponent <= 1:
        return None
    if _exponent(op) == 0.5:  # that is a kink, or never 0
        return None
    if ops.function_of(op) in _CUBIC:
        return _undone_root(op.args[0], exponent, storage)
    inner = 1 / 3 if ops.function_of(op) is np.cbrt else _exponent(op)
    if inner is None or inner * exponent != 1 or storage.overwritten_after(op.args[0], op):
        return None
    return op.args[0]


def quadratic_form(op: Op | None) -> tuple[Op, int] | None:
    """For `v @ (a @ v)` or `(v @ a) @ v`: the inner product, and the place of `v` in the outer."""
    if op is None or not op.is_a(ops.Matmul) or op.result.ndim or op.result.dtype.kind != "f":
        return None
    for place in (0, 1):
        inner = op.args[1 - place].op
        is_product = inner is not None and inner.is_a(ops.Matmul) and inner.args[place].ndim == 2
        if inner and is_product and _are_same(inner.args[1 - place], op.args[place], op):
            return inner, place
    return None


def _is_quadratic_form(root: Op, storage: Storage) -> bool:
    form = root.args[0].op
    found = quadratic_form(form)
    if form is None or found is None or found[0] not in storage.start:
        return False
    return not any(storage.overwritten_after(arg, found[0]) for arg in (*form.args, *found[0].args))


def _length_at_origin(root: Op) -> Value:
    """The root of a quadratic form is a length where the vector is 0, though not at other zeros."""
    form = root.args[0].op
    found = quadratic_form(form)
    assert form is not None and found is not None
    is_origin = ops.reduce("all", ops.apply("equal", form.args[found[1]], 0), [0])
    plain, flat = builder.repeat(root, root.args), builder.repeat(root, root.args)
    flat.primitive = length_like(root.as_a(ops.Elementwise))
    plain.derived = True  # so that this is not done to it again
    return ops.where(is_origin, flat.result, plain.result)


def _is_even(op: Op) -> bool:
    return ops.function_of(op) in _SERIES and op.result.dtype.kind == "f"


def _series(op: Op, storage: Storage) -> Value:
    """An even function of a length is a series in its square, which has no kink."""
    (length,), (second, fourth) = op.args, _SERIES[ops.function_of(op)]
    square = _square(length, storage)
    return 1.0 + square * (second + fourth * square)


def _exponent(op: Op) -> float | None:
    """The power to which an operation raises its first operand, if that is a constant."""
    function = ops.function_of(op)
    if function is None or op.result.dtype.kind != "f":
        return None
    if function is np.square or (function is np.multiply and _has_like_operands(op)):
        return 2
    if function is np.sqrt:
        return 0.5
    if function is np.power and isinstance(op.args[1], Const):
        return float(op.args[1].value)
    return None


def is_square(op: Op) -> bool:
    """Whether it multiplies its first operand by itself, entry by entry or as a dot product."""
    if op.is_a(ops.Matmul):
        return op.result.ndim == 0 and op.result.dtype.kind == "f" and _has_like_operands(op)
    return _exponent(op) == 2


def _has_like_operands(op: Op) -> bool:
    return _are_same(op.args[0], op.args[1], op)


def _are_same(a: Value, b: Value, reader: Op, depth: int = 4) -> bool:
    """Whether they are one value, or one formula that was written twice and left as it was."""
    if isinstance(a, Const) and isinstance(b, Const):
        return is_const(a, b.value)
    if a is b or a.op is None or b.op is None or not depth:
        return a is b
    is_formula = a.op.is_a(ops.Elementwise, ops.Index) and a.op.primitive == b.op.primitive
    if not is_formula or not all(_nothing_written_between(op, reader) for op in (a.op, b.op)):
        return False
    return all(_are_same(x, y, reader, depth - 1) for x, y in zip(a.op.args, b.op.args))


def _nothing_written_between(first: Op, second: Op) -> bool:
    block = first.block
    if block is None or block is not second.block:
        return False
    if first not in block.ops or second not in block.ops:
        return False
    start, stop = sorted(map(block.ops.index, (first, second)))
    return not any(op.regions or op.primitive.written(op) for op in block.ops[start:stop])


def _is_sum_of_squares(value: Value, storage: Storage, depth: int, any_sign: bool = True) -> bool:
    """Squares may be weighted: such a sum is stationary wherever each of its terms is zero.

    Unless it may have `any_sign`, no divisor may be negative.
    """
    op = value.op
    if op is None or not depth or storage.is_written(value):
        return is_const(value, 0)

    def holds(operand: Value) -> bool:
        return _is_sum_of_squares(operand, storage, depth - 1, any_sign)

    function = ops.function_of(op)
    if is_square(op):
        return True
    if op.is_a(ops.Loop):
        return _accumulates_squares(LoopParts(op), value, storage, depth - 1)
    if function is np.add:
        return all(map(holds, op.args))
    if function is np.multiply:
        weights = [arg for arg in op.args if isinstance(arg, Const) and arg.value.real >= 0]
        return len(weights) == 1 and any(map(holds, op.args))
    if function is np.divide:
        divisor = op.args[1]
        is_count = (
            divisor.value.real > 0 if isinstance(divisor, Const) else divisor.dtype.kind == "i"
        )
        return holds(op.args[0]) and (any_sign or is_count or holds(divisor))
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


def _has_kink(value: Value, storage: Storage, depth: int = 4, any_root: bool = True) -> bool:
    """Whether it is a square root or an absolute value, or a multiple of one."""
    op = value.op
    if op is None or op not in storage.start or not depth or storage.is_written(value):
        return False
    if value.dtype.kind != "f" or any(storage.overwritten_after(arg, op) for arg in op.args):
        return False
    function = ops.function_of(op)
    if is_length(op) or (any_root and _is_root(op)) or function in (np.absolute, np.fabs, np.hypot):
        return True
    if any_root and function in _ANGLES:
        return True
    if any_root and function in _CUBIC:  # the curvature through a length is found anyway
        inner = op.args[0]
        return _has_kink(inner, storage, depth) and not _has_kink(inner, storage, depth, False)
    if function is np.multiply:
        return any(_has_kink(arg, storage, depth - 1, any_root) for arg in op.args)
    source = op.args[0].op if op.is_a(ops.Index) else None
    is_picked = source is not None and source.block is op.block  # not again in each turn of a loop
    scales = function is np.divide or op.is_a(ops.Copy, ops.Cast) or is_picked
    return scales and _has_kink(op.args[0], storage, depth - 1, any_root)


def _square(
    value: Value, storage: Storage, any_root: bool = True, scaled: Scaling = lambda x: x
) -> Value:
    """`scaled(value) ** 2`, without the kink. Scaling first keeps the square in range."""
    op = value.op
    if op is None or not _has_kink(value, storage, any_root=any_root):
        real = scaled(ops.cast(value, np.result_type(value.dtype, 1.0), value.is_weak))
        return real * real

    def of(operand: Value, scaling: Scaling = scaled) -> Value:
        return _square(operand, storage, any_root, scaling)

    def promoted(x: Value) -> Value:
        """As this operation would have it, since Python's numbers scale by other rules."""
        return scaled(ops.cast(x, np.result_type(x.dtype, value.dtype), value.is_weak))

    function = ops.function_of(op)
    if function in _ANGLES or function in _CUBIC:
        square = ops.where(ops.apply("equal", value, 0), _small_square(op, storage), value * value)
        return scaled(promoted(square))
    if function is np.hypot:
        return of(op.args[0], promoted) + of(op.args[1], promoted)
    if function in (np.absolute, np.fabs):
        x = promoted(op.args[0])
        mirrored = ops.apply("conjugate", x) if x.dtype.kind == "c" else x
        return ops.cast(x * mirrored, np.finfo(x.dtype).dtype, x.is_weak)
    if function is np.multiply:
        kinked, factor = (
            op.args if _has_kink(op.args[0], storage, any_root=any_root) else op.args[::-1]
        )
        return of(kinked, lambda x: scaled(x * factor))
    if function is np.divide:
        return of(op.args[0], lambda x: scaled(x / op.args[1]))
    if is_length(op) or _is_root(op):
        radicand = op.args[0]
        signs = {_is_sum_of_squares(radicand, storage, _DEPTH, either) for either in (True, False)}
        if len(signs) > 1:  # the root of a negative number stays NaN when it is squared
            radicand = ops.where(radicand < 0, np.nan, radicand)
        return scaled(promoted(radicand))
    if op.is_a(ops.Index):
        squares = ops.cast(of(op.args[0], lambda x: x), value.dtype)
        return scaled(promoted(builder.repeat(op, [squares, *op.args[1:]]).result))
    return of(op.args[0], promoted)


def _small_square(op: Op, storage: Storage) -> Value:
    """The series of the square of a small angle."""
    function = ops.function_of(op)
    if function in _CUBIC:
        square = _square(op.args[0], storage)
        return square * (1.0 + 2 * _CUBIC[function] * square)
    gap = _unclipped(op.args[0], storage) - 1.0
    return _ANGLES[function] * gap * (2.0 - gap / 3.0)


def _unclipped(cosine: Value, storage: Storage) -> Value:
    """A cosine is clipped against rounding alone, so at exactly 1 it keeps its whole slope."""
    op = cosine.op
    if op is None or op not in storage.start or storage.is_written(cosine):
        return cosine
    if op.is_a(ops.Branch) and not any(region.ops for region in op.regions):  # Python's `min`
        sides = [region.results[op.results.index(cosine)] for region in op.regions]
    else:
        is_clip = op.is_a(ops.Cast) or ops.function_of(op) in (np.maximum, np.minimum)
        sides = list(op.args) if is_clip else []
    moving = [side for side in sides if not isinstance(side, Const)]
    if len(moving) != 1 or moving[0].dtype != cosine.dtype:
        return cosine
    if storage.overwritten_after(moving[0], op):
        return cosine
    inner = _unclipped(moving[0], storage)
    return ops.where(ops.apply("equal", inner, cosine), inner, cosine)


def _is_root(op: Op) -> bool:
    """Whether it is a square root that may be 0, which one softened by a constant is not."""
    return _exponent(op) == 0.5 and not is_softened(op.args[0])


def is_softened(radicand: Value) -> bool:
    total = radicand.op
    is_sum = total is not None and ops.function_of(total) is np.add
    terms = total.args if total is not None and is_sum else []
    return any(isinstance(term, Const) and 0 < term.value.real < 1 for term in terms)
