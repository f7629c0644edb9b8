"""Finds maxima that only keep `exp` in range, as in softmax, and stops their derivatives.

Such a shift cancels: the results would be the same for any other, so its cotangent is zero, and
looking for the winning entries is wasted work. The proof follows each value that is computed from
the shift `m`, while it has the form `v + rate * m` or `v * exp(rate * m)`, until every rate is 0.
"""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Hashable, Sequence

import numpy as np

from srcad import ops
from srcad.analysis.shortest import Shortest
from srcad.analysis.storage import Storage
from srcad.ir import builder
from srcad.ir.nodes import Block, Const, Op, Value, is_const, operands, substitute
from srcad.ir.types import Array, Scalar
from srcad.ops.indexing import EVERYTHING

Axes = tuple[int | None, ...]


class _UnknownError(Exception):
    """A value depends on the shift in some other way."""


@dataclasses.dataclass(frozen=True)
class _Form:
    """How a value depends on the shift. Its rate is `count` times the `factors`."""

    is_exponential: bool
    axes: Axes  # for each of its axes, the one of the shift that runs along it
    count: int = 1
    factors: frozenset[tuple[Hashable, int]] = frozenset()  # scalars, each with its power


def stop_cancelling_shifts(body: Block) -> None:
    uses = collections.Counter(body.results)
    uses.update(value for op in body.walk() for value in operands(op))
    lengths = Shortest(body)
    extremes = [op for op in body.walk() if _is_real_extreme(op)]
    ranges = _intact_ranges(body) if extremes else set()
    for op in extremes:
        block = op.block
        assert block is not None
        later = block.ops[block.ops.index(op) + 1 :]
        if _cancels(op.result, later, uses, lengths, ranges):
            with builder.after(op):
                constant = ops.stop_gradient(op.result)
            constant.name = op.result.name
            substitute(later, {op.result: constant})


def _intact_ranges(body: Block) -> set[Value]:
    """The results of `arange` that nothing writes to."""
    ranges = [op.result for op in body.walk() if op.is_a(ops.Arange)]
    if not ranges:
        return set()
    storage = Storage.of(body)
    return {value for value in ranges if not storage.is_written(value)}


def _is_real_extreme(op: Op) -> bool:
    return isinstance(op.primitive, ops.Reduce) and op.primitive.is_extreme and _is_real(op.result)


def _is_real(value: Value) -> bool:
    return isinstance(value.type, Scalar | Array) and value.dtype.kind == "f"


def _cancels(
    shift: Value,
    later: Sequence[Op],
    uses: collections.Counter[Value],
    lengths: Shortest,
    ranges: set[Value],
) -> bool:
    axes = tuple(None if n == 1 else axis for axis, n in enumerate(shift.dims))
    forms = {shift: _Form(False, axes)}
    unseen = uses[shift]  # a use in a nested region, or as a result, is never seen
    for op in later:
        if not unseen:
            break
        given = [forms.get(arg) for arg in op.args]
        unseen -= len(given) - given.count(None)
        if not any(given) or op.is_a(ops.Dim):
            continue
        try:
            form = _follow(op, given, lengths, ranges)
        except _UnknownError:
            return False
        if form.count:
            forms[op.result] = form
            unseen += uses[op.result]
    return not unseen


def _follow(op: Op, given: list[_Form | None], lengths: Shortest, ranges: set[Value]) -> _Form:
    if op.regions or len(op.results) != 1 or not _is_real(op.result):
        raise _UnknownError
    first = next(filter(None, given))
    match op.primitive:
        case ops.Cast() | ops.Copy():
            return first
        case ops.Elementwise() if first.is_exponential:
            return _follow_exponential(op, given, first)
        case ops.Elementwise():
            return _follow_sum(op, given, first)
        case ops.Index() | ops.Transpose():
            return dataclasses.replace(first, axes=_axes_of_view(op, first.axes))
        case ops.Gather():
            return dataclasses.replace(first, axes=_axes_of_gather(op, first.axes, lengths, ranges))
        case ops.Reduce("sum", axes, keepdims) if first.is_exponential:
            return _summed(first, axes, keepdims)
        case ops.Matmul() if first.is_exponential and given[1] is None:
            left, right = op.args
            if right.ndim <= max(2, left.ndim):
                return _summed(first, [len(first.axes) - 1], keepdims=right.ndim > 1)
    raise _UnknownError


def _follow_sum(op: Op, given: list[_Form | None], first: _Form) -> _Form:
    match ops.function_of(op):
        case np.negative:
            return dataclasses.replace(first, count=-first.count)
        case np.exp:
            return dataclasses.replace(first, is_exponential=True)
        case np.add:
            return _sum_of_rates(given, 1, op.result.ndim)
        case np.subtract:
            return _sum_of_rates(given, -1, op.result.ndim)
        case np.multiply | np.divide:
            return _scaled(op, given)
    raise _UnknownError


def _follow_exponential(op: Op, given: list[_Form | None], first: _Form) -> _Form:
    rank = op.result.ndim
    match np.multiply if op.is_a(ops.MaskedMultiply) else ops.function_of(op):
        case np.negative:
            return first
        case np.log:
            return dataclasses.replace(first, is_exponential=False)
        case np.multiply:
            return _sum_of_rates(given, 1, rank)
        case np.divide:
            return _sum_of_rates(given, -1, rank)
        case np.add | np.subtract | np.where:
            terms = [form for form, arg in zip(given[-2:], op.args[-2:]) if not is_const(arg, 0)]
            if all(form and _widened(form, rank) == _widened(first, rank) for form in terms):
                return _widened(first, rank)
    raise _UnknownError


def _widened(form: _Form, rank: int) -> _Form:
    return dataclasses.replace(form, axes=(None,) * (rank - len(form.axes)) + form.axes)


def _sum_of_rates(given: list[_Form | None], sign: int, rank: int) -> _Form:
    kinds = {dataclasses.replace(_widened(form, rank), count=0) for form in given if form}
    if len(kinds) > 1:
        raise _UnknownError
    left, right = (form.count if form else 0 for form in given)
    return dataclasses.replace(kinds.pop(), count=left + sign * right)


def _scaled(op: Op, given: list[_Form | None]) -> _Form:
    divides = ops.function_of(op) is np.divide
    match given, op.args:
        case [_Form() as form, None], [_, scalar] if not scalar.is_array:
            pass
        case [None, _Form() as form], [scalar, _] if not scalar.is_array and not divides:
            pass
        case _:
            raise _UnknownError
    powers = collections.Counter(dict(form.factors))
    key = scalar.value if isinstance(scalar, Const) else scalar
    powers[key] += -1 if divides else 1
    factors = frozenset((factor, power) for factor, power in powers.items() if power != 0)
    return dataclasses.replace(form, factors=factors)


def _summed(form: _Form, axes: Sequence[int], keepdims: bool) -> _Form:
    if any(form.axes[axis] is not None for axis in axes):
        raise _UnknownError
    kept = (own for axis, own in enumerate(form.axes) if keepdims or axis not in axes)
    return dataclasses.replace(form, axes=tuple(kept))


def _axes_of_gather(op: Op, axes: Axes, lengths: Shortest, ranges: set[Value]) -> Axes:
    """`x[np.arange(n), labels]` keeps the rows in place, unless n is 1 and is then stretched."""
    indices = op.args[1:]
    trailing = axes[len(indices) :]
    picked: list[int | None] = [None] * (op.result.ndim - len(trailing))
    for own, index in zip(axes, indices):
        if own is None:
            continue
        if index not in ranges or picked[-1] is not None:
            raise _UnknownError
        if not lengths.is_never_one(lengths.extents.key((index, 0))):
            raise _UnknownError
        picked[-1] = own
    return *picked, *trailing


def _axes_of_view(op: Op, axes: Axes) -> Axes:
    if op.is_a(ops.Transpose):
        return tuple(axes[axis] for axis in op.as_a(ops.Transpose).axes)
    remaining, kept = iter(axes), []
    for part in ops.key_of(op):
        own = None if part is None else next(remaining)
        if own is not None and part != EVERYTHING:
            raise _UnknownError
        if not isinstance(part, Value):
            kept.append(own)
    return tuple(kept)
