"""Formulas that are smooth, though pieced together from kinks and tests of the sign of `x`.

The conventional slopes at 0 make `where(x >= 0, 1, e) / (1 + e)`, with `e = exp(-abs(x))`, flat
there, and likewise `sign(x) * log1p(abs(x))` and Python's `max(0, x) + min(0, x)`. Taking every
piece from one side gives the true slope. That is done only if both sides agree, so a real kink
keeps its convention.
"""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Hashable

import numpy as np

from srcad import ops
from srcad.analysis.storage import Storage
from srcad.ir import builder
from srcad.ir.nodes import Block, Const, Op, Value, free_values, is_const
from srcad.ops.ufuncs import is_length, keeps_zero, length, levelled, with_steady_curvature
from srcad.passes.formulas import (
    EXTREMES,
    ORDERINGS,
    SIGNS,
    SIZES,
    Formulas,
    choice_of,
    is_real,
    key_of,
)

_SCALINGS = (np.negative, np.multiply)
_MOST_FACTORS = 3
_LONGEST_LENGTH = 10  # operations deep, which is enough for `np.std`


Factors = list[tuple[str, Value]]  # each with whether to multiply or to divide by it


def join_seams(block: Block, is_nested: bool, is_forwards: bool) -> None:
    """If the derivative `is_nested` in another, formulas whose first one is right count too."""
    _join_thresholds(block)
    _join_kinks(block, is_nested, is_forwards)
    _join_signed_sizes(block)
    if is_nested and is_forwards:
        _level_lengths(block)
    for op in block.walk() if is_nested else ():
        if is_real(op, np.hypot):
            op.primitive = with_steady_curvature(op.as_a(ops.Elementwise))


def _join_kinks(block: Block, is_nested: bool, is_forwards: bool) -> None:
    written = [op for op in block.walk() if not op.derived]
    kinks = list(filter(_is_kink, written))
    if not kinks:
        return
    formulas = Formulas(block)
    storage = formulas.storage
    tests = [op for op in written if is_real(op, *SIGNS, *ORDERINGS)]
    tested = {key_of(arg, storage) for op in tests for arg in op.args}
    places = {op: _place(op, storage) for op in kinks}
    counts = collections.Counter(places.values())
    for op in kinks:
        if not _is_kink(op):  # it has been joined with another
            continue
        variable, origin = _crossing(op)
        if is_real(op, *SIZES):
            is_tested = any(key_of(value, storage) in tested for value in (variable, op.args[0]))
            is_suspect = is_tested or (is_nested and is_forwards)
        else:  # an even share is the right first derivative
            is_suspect = counts[places[op]] > 1 and (is_nested or choice_of(op) is not None)
        pieces = formulas.pieces(op, variable, origin, is_nested) if is_suspect else {}
        changes = [_take_side(kink, side) for kink, side in pieces.items()]
        if any(changes):
            formulas = Formulas(block)
            storage = formulas.storage


def _join_thresholds(block: Block) -> None:
    """`sign(x) * maximum(abs(x) - level, 0)` is `x` itself where the data gives a level of 0."""
    products = [op for op in block.walk() if is_real(op, np.multiply) and not op.derived]
    found = [(op, parts) for op in products if (parts := _threshold(op))]
    if not found:
        return
    storage = Storage.of(block)
    for op, (x, sign, size, level) in found:
        is_one = key_of(x, storage) == key_of(size.args[0], storage)
        changes = any(
            storage.overwritten_after(v, at) for v, at in ((x, sign), (x, size), (level, size))
        )
        if is_one and not changes and not any(map(storage.is_written, op.args)):
            with builder.before(op):
                original = builder.repeat(op, op.args)
                original.derived = True  # so that this is not done to it again
                is_origin = ops.apply("equal", x, 0) & ops.apply("equal", level, 0)
                _replace(op, ops.where(is_origin, x, original.result))


def _threshold(product: Op) -> tuple[Value, Op, Op, Value] | None:
    """What a soft threshold shrinks, the operations for its sign and its size, and the level."""
    for sign, excess in itertools.permutations(arg.op for arg in product.args):
        if not (
            sign and excess and is_real(sign, np.sign) and is_real(excess, np.maximum, np.fmax)
        ):
            continue
        for gap, floor in itertools.permutations(excess.args):
            if is_const(floor, 0) and gap.op and is_real(gap.op, np.subtract):
                size, level = gap.op.args[0].op, gap.op.args[1]
                if size and is_real(size, *SIZES) and not isinstance(level, Const):
                    return sign.args[0], sign, size, level
    return None


def _join_signed_sizes(block: Block) -> None:
    """`sign(x) * minimum(abs(x), level)` is smooth at 0 if the size's function is 0 there.

    The data decides that, so no trial can tell. Where it is 0, the right side is taken.
    """
    products = [op for op in block.walk() if is_real(op, np.multiply, np.copysign)]
    signed = [(op, found) for op in products if not op.derived and (found := _signed(op))]
    storage = Storage.of(block) if signed else None
    for op, (x, factors, place) in signed:
        assert storage is not None
        steps: dict[Op, None] = {}
        if _threshold(op) or not _is_of_size(op.args[place], x, storage, steps, _LONGEST_LENGTH):
            continue
        scalings = {s: _scaling(s.args[0], x, storage) for s in steps if is_real(s, *SIZES)}
        is_scaled = any(one and not isinstance(one[1], Const) for one in scalings.values())
        is_spelt = _has_spelt_sign(op, _MOST_FACTORS)
        is_beyond_trials = is_scaled or is_spelt or any(map(_chooses, steps))
        if not is_beyond_trials or any(storage.is_written(v) for _, v in factors):
            continue
        with builder.before(op):
            is_zero, copies = ops.apply("equal", x, 0), {}
            for step in steps:
                if is_real(step, *SIZES):
                    piece = x
                    if scaling := scalings[step]:
                        piece = ops.apply(scaling[0], x, ops.apply("absolute", scaling[1]))
                    copies[step.result] = ops.where(is_zero, piece, step.result)
                else:
                    builder.clone([step], copies)
            size = copies[op.args[place]]
            original = builder.repeat(op, op.args)
            original.derived = True  # so that this is not done to it again
            right = size
            for name, factor in factors:
                right = ops.apply(name, right, factor)
            _replace(op, ops.where(is_zero & ops.apply("equal", size, 0), right, original.result))
        storage = Storage.of(block)


def _signed(op: Op) -> tuple[Value, Factors, int] | None:
    """Whose sign the operation gives, with which other factors, and to which of its operands."""
    if is_real(op, np.copysign):
        return op.args[1], [], 0
    for place, other in enumerate(op.args[::-1]):
        if found := _sign_within(other, _MOST_FACTORS):
            return *found, place
    return None


def _sign_within(value: Value, depth: int) -> tuple[Value, Factors] | None:
    """If it is a multiple of the sign of some `x`: that, and the other factors."""
    op = value.op
    if op is None or not depth:
        return None
    if is_real(op, np.sign):
        return op.args[0], []
    if found := _spelt_sign(value):
        return found
    if (choice := choice_of(op)) and is_const(choice.test.args[1], 0):  # `where(x < 0, -1, 1)`
        right, left = choice.sides[:: 1 if ops.function_of(choice.test)(1, 0) else -1]
        if isinstance(right, Const) and is_const(left, -right.value):
            return choice.test.args[0], [("multiply", right)]
    for k, arg in enumerate(op.args if is_real(op, *_SCALINGS) else ()):
        if found := _sign_within(arg, depth - 1):
            factor = op.args[1 - k] if op.args[1:] else Const(-1.0)
            return found[0], [*found[1], ("multiply", factor)]
    if is_real(op, np.divide) and (found := _sign_within(op.args[0], depth - 1)):
        return found[0], [*found[1], ("divide", op.args[1])]
    return None


def _has_spelt_sign(product: Op, depth: int) -> bool:
    inner = [arg.op for arg in product.args if arg.op and is_real(arg.op, *_SCALINGS, np.divide)]
    return any(map(_spelt_sign, product.args)) or (
        depth > 1 and any(_has_spelt_sign(op, depth - 1) for op in inner)
    )


def _spelt_sign(value: Value) -> tuple[Value, Factors] | None:
    """The same for `copysign(1, x)` and `(x > 0) * 1.0 - (x < 0)`."""
    op = _before_casts(value).op
    if op and is_real(op, np.copysign) and isinstance(op.args[0], Const):
        return _before_casts(op.args[1]), [("multiply", Const(abs(op.args[0].value)))]
    if op and ops.function_of(op) is np.subtract:
        for factor, (plus, minus) in ((1.0, op.args), (-1.0, op.args[::-1])):
            x = _tested(plus, np.greater)
            if x is not None and x is _tested(minus, np.less):
                return x, [("multiply", Const(factor))]
    return None


def _before_casts(value: Value) -> Value:
    """Past those that only turn NumPy's float into Python's, or back."""
    while value.op and value.op.is_a(ops.Cast) and value.op.args[0].dtype == value.dtype:
        value = value.op.args[0]
    return value


def _tested(value: Value, ordering: np.ufunc) -> Value | None:
    """If it is 1 where some `x` compares so with 0, and 0 elsewhere: that `x`."""
    op = value.op
    if op is None:
        return None
    if op.is_a(ops.Cast) or (ops.function_of(op) is np.multiply and is_const(op.args[1], 1)):
        return _tested(op.args[0], ordering)
    return op.args[0] if is_real(op, ordering) and is_const(op.args[1], 0) else None


def _is_of_size(
    value: Value, x: Value, storage: Storage, steps: dict[Op, None], depth: int
) -> bool:
    """Whether it is computed from `abs(x)` entry by entry. Those `steps` are added in order."""
    op = value.op
    if op is None or op in steps or not depth or op not in storage.start:
        return op in steps
    is_entrywise = op.is_a(ops.Elementwise, ops.Copy) or choice_of(op) is not None
    given = list(free_values([op])) if is_entrywise else []
    if not given or any(storage.overwritten_after(v, op) for v in (value, x, *given)):
        return False
    if is_real(op, *SIZES):
        found = [key_of(_before_casts(op.args[0]), storage) == key_of(_before_casts(x), storage)]
        found.append(_scaling(op.args[0], x, storage) is not None)
    else:
        found = [_is_of_size(v, x, storage, steps, depth - 1) for v in given]
    if any(found):
        steps[op] = None
    return any(found)


def _scaling(value: Value, x: Value, storage: Storage) -> tuple[str, Value] | None:
    """If it is `x / c` or `x * c`: which of the two, and `c`."""
    op = value.op
    if op is None or not is_real(op, np.multiply, np.divide):
        return None
    if any(map(storage.is_written, [value, *op.args])):
        return None
    divides = is_real(op, np.divide)
    for own, scale in [op.args] if divides else [op.args, op.args[::-1]]:
        if key_of(own, storage) == key_of(x, storage):
            return "divide" if divides else "multiply", scale
    return None


def _chooses(op: Op) -> bool:
    return is_real(op, *EXTREMES) or op.is_a(ops.Where, ops.Branch)


def _is_kink(op: Op) -> bool:
    return is_real(op, *SIZES, *EXTREMES) or choice_of(op) is not None


def _crossing(kink: Op) -> tuple[Value, Value]:
    """What to vary so as to pass through a kink, and its value there."""
    if is_real(kink, *SIZES):
        return _variable(kink.args[0], through_functions=False)
    choice = choice_of(kink)
    a, b = choice.test.args if choice else kink.args
    a, b = (b, a) if isinstance(a, Const) else (a, b)
    return _variable(a, through_functions=True) if is_const(b, 0) else (a, b)


def _place(kink: Op, storage: Storage) -> Hashable:
    """The same for kinks that are met together."""
    return frozenset(
        float(value.value) if isinstance(value, Const) else key_of(value, storage)
        for value in _crossing(kink)
    )


def _variable(operand: Value, through_functions: bool) -> tuple[Value, Value]:
    """What to vary so that `operand` passes through zero, and its value there."""
    op = operand.op
    moving = [arg for arg in op.args if not isinstance(arg, Const)] if op else []
    if op is None or not op.is_a(ops.Elementwise) or not moving or moving[0].dtype.kind != "f":
        return operand, Const(0.0)
    if is_real(op, np.subtract) and op.args[0] in moving:
        return op.args[0], op.args[1]
    is_odd = keeps_zero(ops.function_of(op)) and not is_real(op, *SIZES, *SIGNS)
    is_passed = through_functions and (is_odd or op.is_a(ops.Cast))
    if is_passed or (is_real(op, *_SCALINGS) and len(moving) == 1):
        return _variable(moving[0], through_functions)
    return operand, Const(0.0)


def _take_side(op: Op, signs: list[float]) -> bool:
    """At its kink, `op` becomes the piece on one side. Tells whether that is a change."""
    if choice_of(op):
        return _choose_side(op, signs[0])
    function, x = ops.function_of(op), op.args[0]
    with builder.before(op):
        original = builder.repeat(op, op.args)
        original.derived = True  # so that this is not done to it again
        if function in EXTREMES:
            first_wins = (signs[0] > 0) == (function in (np.maximum, np.fmax))
            is_kink, piece = ops.apply("equal", *op.args), op.args[0 if first_wins else 1]
        elif function is np.sign:
            is_kink, piece = ops.apply("equal", x, 0), Const(signs[0])
        else:
            is_kink, piece = ops.apply("equal", x, 0), x if math.prod(signs) > 0 else 0.0 - x
        _replace(op, ops.where(is_kink, piece, original.result))
    return True


def _choose_side(op: Op, sign: float) -> bool:
    """The test has the side's outcome at a tie, but only where that leaves the value as it is."""
    choice = choice_of(op)
    assert choice is not None
    ordering = ops.function_of(choice.test)
    outcome = bool(ordering(sign, 0))
    if outcome == ordering(0, 0):
        return False
    with builder.before(op):
        for region in op.regions:  # both sides are needed ahead of the test
            builder.append(region.ops)
            region.ops = []
        is_tie = ops.apply("equal", *choice.test.args) & ops.apply("equal", *choice.sides)
        given = op.args[choice.operand]
        op.args[choice.operand] = ops.cast(
            ops.where(is_tie, outcome, given), given.dtype, given.is_weak
        )
    return True


def _replace(op: Op, result: Value) -> None:
    converted = ops.cast(result, op.result.dtype, op.result.is_weak)
    op.primitive, op.args = ops.Copy(keeps_order=True), [converted]


def _level_lengths(block: Block) -> None:
    """Marks the lengths at whose zero all that is computed from them is level."""
    lengths = [op for op in block.walk() if is_length(op) or is_real(op, np.hypot)]
    if not lengths:
        return
    formulas = Formulas(block)
    twins = collections.defaultdict(list)
    for op in [op for op in lengths if not op.derived]:
        twins[key_of(op.result, formulas.storage, _LONGEST_LENGTH)].append(op)
    level = [same for same in twins.values() if formulas.is_level_in([op.result for op in same])]
    for op in itertools.chain(*level):
        root = op if is_length(op) else _as_length_at_zero(op)
        root.primitive = levelled(root.as_a(ops.Elementwise))


def _as_length_at_zero(hypot: Op) -> Op:
    with builder.before(hypot):
        original = builder.repeat(hypot, hypot.args)
        original.derived = True  # so that this is not done to it again
        x, y = (ops.cast(arg, hypot.result.dtype) for arg in hypot.args)
        root = length(x * x + y * y)
        _replace(hypot, ops.where(ops.apply("equal", original.result, 0), root, original.result))
    assert root.op is not None
    return root.op
