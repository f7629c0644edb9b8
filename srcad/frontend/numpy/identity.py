"""Arrays as objects. One Value stands for one array object, which may be given another shape."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from srcad import ops
from srcad.analysis.layout import Layouts
from srcad.frontend.model.trace import Restart, refuse, trace
from srcad.frontend.model.values import Bound, Choice, Datum, DynamicList, is_array, same_tuple
from srcad.ir import builder
from srcad.ir.layouts import Layout
from srcad.ir.nodes import Block, Const, Value
from srcad.ops.shapes import Purpose


def as_another_object(view: Value, base: Value) -> Value:
    """A view that changes nothing is its base to the IR, but not to `is` in the user's code."""
    if view is not base or not base.is_array or trace.is_in_library():
        return view
    return another_object(base)


def owned(array: Value, base: Value | None = None) -> Value:
    """Note whose memory NumPy would give `array`. Library code may go another way than NumPy's."""
    if array.is_array and not trace.is_in_library():
        trace.bases[array] = base
    return array


def another_object(array: Value) -> Value:
    whole = ops.Index(((None, None, None),) * array.ndim)
    return builder.emit(whole, [array], [array.type]).result


_WANTS_ARRAYS = ("arrays of no axes",)


def scalar_until_it_shows(number: Value) -> Value:
    """For what `np.where` makes of numbers. A scalar is faster, and few programs can tell."""
    if _WANTS_ARRAYS in trace.hints.observed:
        return ops.broadcast(number, [])
    if isinstance(number, Const) or ops.function_of(number.op) is np.where:
        return number
    return ops.where(ops.variable(Const(True)), number, number)  # by which it is recognised


def insist_on_array(value: object) -> None:
    """Where that scalar would not do, start again with an array of no axes."""
    if not isinstance(value, Value) or value.is_array or _WANTS_ARRAYS in trace.hints.observed:
        return
    if value.op is not None and ops.function_of(value.op) is np.where:
        trace.hints.observed[_WANTS_ARRAYS] = True
        raise Restart


def insist_if_shared(value: object) -> None:
    """`+=` changes an array of no axes in place, which shows only through another name."""
    if isinstance(value, Value) and not value.is_array and ops.function_of(value.op) is np.where:
        held = (leaf for contents in trace.heap.values() for leaf in leaves(contents))
        if not trace.is_in_library() and sum(leaf is value for leaf in held) > 1:
            insist_on_array(value)


def as_passed(array: Value) -> Value:
    """The caller's own array, for the copy that a differentiated function gets."""
    op = array.op
    while op and isinstance(op.primitive, ops.Copy) and op.primitive.purpose is Purpose.ARGUMENT:
        array = op.args[0]
        op = array.op
    return array


def _detached_from(array: Value) -> Value | None:
    if array in trace.shown:
        return trace.shown[array].base  # type: ignore[no-any-return]
    nearby = array.op.block.walk() if array.op and array.op.block else ()
    return next(
        (op.args[1] for op in nearby if op.is_a(ops.Detached) and op.args[0] is array), None
    )


def stands_for_view(array: Value) -> bool:
    """Whether it is a copy where NumPy has a view."""
    return _detached_from(array) is not None


def views_behind(array: Value) -> list[Value]:
    """`array`, the array that NumPy may have it show, and so on."""
    base = _detached_from(array)
    if base is None and array.op and array.op.is_a(ops.Index, ops.Transpose, ops.Reshape):
        base = array.op.args[0]
    return [array] if base is None else [array, *views_behind(base)]


def merged_from(array: Value) -> list[Value]:
    """What the paths of a branch or a loop hand on to this result of it."""
    flows = array.op.primitive.flows(array.op) if array.op else ()
    return [flow.source for flow in flows if flow.target is array]


def is_new(array: Value) -> bool:
    """Whether NumPy has just allocated it, on every path."""
    if array.op is None or as_passed(array) is not array or stands_for_view(array):
        return False
    if sources := merged_from(array):
        return all(map(is_new, sources))
    return array.op.is_a(ops.Copy, ops.Elementwise, ops.Pack)


def with_gaps(array: Value, field_axes: int = 0) -> Value:
    """Note that it is dense only in the IR. NumPy's skips or repeats entries of its memory."""
    trace.gapped[array] = field_axes
    if array.op is not None and array.op.is_a(ops.Broadcast) and stands_for_view(array):
        array.op.primitive = ops.Broadcast(is_view=True)
    return array


def has_gaps_in_numpy(array: Value) -> bool:
    """Whether `with_gaps` has noted it, or an array that it is a slice of."""
    if array.dims[:1] == (1,):
        return False
    op = array.op
    is_slice = op and op.is_a(ops.Index) and op.is_view and op.args[0].ndim == array.ndim
    return array in trace.gapped or bool(op and is_slice and has_gaps_in_numpy(op.args[0]))


def is_contiguous(array: Value, order: str) -> bool | None:
    """Whether NumPy would have it in this order, with no gaps. None if that is not known."""
    return False if has_gaps_in_numpy(as_passed(array)) else is_in_order(array, order)


def is_in_order(array: Value, order: str) -> bool | None:
    """The same, apart from the gaps that `with_gaps` has noted."""
    array = as_passed(array)
    if all(n == 1 for n in array.dims) or (array.ndim == 1 and is_new(array)):
        return True
    layout = Layouts(Block()).of(array)
    if layout.order is None or not layout.is_dense:
        return False if array in trace.inputs else None
    if order == "F":
        layout = Layout(layout.order[::-1], True)
    if layout.is_ascending(array):
        return True
    return False if array in trace.inputs or None not in array.dims else None


def replace(array: Value, reshaped: Value) -> None:
    """Make every variable and container that holds `array` hold `reshaped` instead."""
    if array in trace.inputs:
        refuse("cannot change the shape of an array from outside", "Use `reshape`.")
    held = [value for contents in trace.heap.values() for value in leaves(contents)]
    merged = [value for value in (array, *held) if may_be_another(value)]
    if any(value is array or _may_be(value, array) for value in merged):
        refuse("cannot tell which variables hold the array whose shape changes", "Use `reshape`.")
    rebind(array, reshaped)


def rebind(array: Datum, other: Datum) -> None:
    for ref, contents in list(trace.heap.items()):
        if any(value is array for value in leaves(contents)):
            trace.write(ref, _replaced(contents, array, other))


def may_be_another(value: object) -> bool:
    """Whether control flow or a run-time list decides which object it is."""
    if isinstance(value, DynamicList):
        return True
    if not is_array(value):
        return False
    is_chosen = value.op is not None and (value.op.regions or value.op.is_a(ops.ListOperation))
    return bool(is_chosen) or value in trace.loop_of or value in trace.maybe_same


def _may_be(value: Value | DynamicList, array: Value) -> bool:
    if isinstance(value, Value) and (value.dtype, value.ndim) != (array.dtype, array.ndim):
        return False
    if isinstance(value, Value) and value in trace.loop_of:
        return trace.loop_of[value][1] is array
    block = array.op.block if array.op and array.op.block else builder.cursor.block
    return value in trace.maybe_same or any(
        array in op.args if op.is_a(ops.ListOperation) else _is_handed_on(op, array)
        for op in block.walk()
    )


def _is_handed_on(op: Any, array: Value) -> bool:
    return any(flow.source is array for flow in op.primitive.flows(op))


def leaves(held: object) -> Iterator[Any]:
    if isinstance(held, dict):
        held = tuple(held.values())
    elif isinstance(held, Choice | Bound):
        held = held.options if isinstance(held, Choice) else held.args
    if isinstance(held, tuple):
        for item in held:
            yield from leaves(item)
    else:
        yield held


def _replaced(held: Any, old: Datum, new: Datum) -> Any:
    if isinstance(held, dict):
        return {key: _replaced(item, old, new) for key, item in held.items()}
    if not any(value is old for value in leaves(held)):
        return held
    if isinstance(held, tuple):
        return same_tuple(held, [_replaced(item, old, new) for item in held])
    if isinstance(held, Choice):
        return Choice(held.tag, _replaced(held.options, old, new))
    if isinstance(held, Bound):
        return Bound(held.function, _replaced(held.args, old, new))
    return new
