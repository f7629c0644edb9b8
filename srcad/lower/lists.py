"""Lowers lists, shadow tables and run-time checks."""

from __future__ import annotations

from srcad import ops
from srcad.errors import UnsupportedError
from srcad.ir import types as ir
from srcad.ir.nodes import Op, Value
from srcad.lower import arrays
from srcad.lower.context import Lowering, Representation, is_native, rule
from srcad.lower.guards import guard
from srcad.lower.indexing import checked_position
from srcad.lower.sites import Site
from srcad.lower.tapes import Saved, Stretch, Tape
from srcad_codegen.ir import commands
from srcad_codegen.ir.expressions import BOOL, FALSE, TRUE, ZERO, Affine, View
from srcad_codegen.ir.statements import (
    ArrayType,
    Check,
    Handle,
    ListType,
    Operand,
    ScalarType,
    Type,
)

_OUT_OF_RANGE = "list index {} is out of range for length {}"
_NO_SHADOW = (
    "native code cannot differentiate writes to {} arrays that a list or a branch lets share memory"
    '\nUse `float32` or `float64`, or pass `backend="numpy"`.'
)


def _element_type(items: Handle) -> Type:
    assert isinstance(items.type, ListType)
    return items.type.element


def _length(lowering: Lowering, items: Value) -> Affine:
    found = lowering.get(items)
    if isinstance(found, Tape):
        return lowering.integer("maximum", found.length, ZERO)
    if isinstance(found, View):
        return found.shape[0]
    var = lowering.extent()
    lowering.emit(commands.ListLength((var,), (lowering.handle(items),)))
    return Affine.of(var)


def _item(lowering: Lowering, items: Handle, value: Value) -> Operand:
    element = _element_type(items)
    if isinstance(element, ScalarType):
        return lowering.scalar(value, element.dtype)
    return lowering.operand(value, element)


def _fetch(lowering: Lowering, items: Handle, at: Affine, result: Value) -> None:
    command = commands.ListGet(operands=(items, at))
    lowering.receive(command, [result], [_element_type(items)], lowering.item_shapes.get(items, ()))


@rule(ops.ListNew, ops.NewTable)
def lower_new(lowering: Lowering, op: Op) -> None:
    command = commands.NewList() if op.is_a(ops.ListNew) else commands.NewTable()
    lowering.receive(command, op.results, [lowering.type_of(op.result)])


@rule(ops.ListLength)
def lower_length(lowering: Lowering, op: Op) -> None:
    lowering.values[op.result] = _length(lowering, op.args[0])


@rule(ops.ListAppend)
def lower_append(lowering: Lowering, op: Op) -> None:
    items = lowering.handle(op.args[0])
    lowering.emit(commands.ListAppend(operands=(items, _item(lowering, items, op.args[1]))))


@rule(ops.ListPop)
def lower_pop(lowering: Lowering, op: Op) -> None:
    items, last = lowering.handle(op.args[0]), _length(lowering, op.args[0]) - 1
    lowering.require([last], IndexError, "pop from empty list")
    _fetch(lowering, items, last, op.result)
    lowering.emit(commands.ListResize(operands=(items, last)))


@rule(ops.ListSet)
def lower_set(lowering: Lowering, op: Op) -> None:
    items, length = lowering.handle(op.args[0]), _length(lowering, op.args[0])
    at = checked_position(lowering, lowering.index(op.args[2]), length, _OUT_OF_RANGE)
    lowering.emit(commands.ListSet(operands=(items, at, _item(lowering, items, op.args[1]))))


@rule(ops.ListGet)
def lower_get(lowering: Lowering, op: Op) -> None:
    items, at = lowering.get(op.args[0]), lowering.index(op.args[1])
    if not (op.derived and lowering.plan.is_tape(op.args[0])):
        at = checked_position(lowering, at, _length(lowering, op.args[0]), _OUT_OF_RANGE)
    lowering.values[op.result] = _get(lowering, items, at, op.result)


def _get(lowering: Lowering, items: Representation, at: Affine, result: Value) -> Representation:
    if isinstance(items, Stretch):
        if isinstance(items.start, Affine):
            return _get(lowering, items.items, items.start + at, result)
        start = _get(lowering, items.start, at, Value(ir.ListOf(ir.INT), "start"))
        assert isinstance(start, Affine | View | Saved)
        return Stretch(items.items, start)
    if isinstance(items, Handle):
        _fetch(lowering, items, at, result)
        return lowering.values[result]
    if isinstance(items, Tape):
        item = items.at(at)
    else:
        assert isinstance(items, View)
        rank = len(items.shape)
        steps = [arrays.along(axis, rank) for axis in range(1, rank)]
        item = arrays.window(items, items.shape[1:], (at, *[ZERO] * (rank - 1)), steps)
    if isinstance(item, View) and not item.shape and not result.is_array:
        return arrays.read(lowering, item, ())
    return item


@rule(ops.Shadow)
def lower_shadow(lowering: Lowering, op: Op) -> None:
    if not is_native(op.args[1].type):  # Python holds it, where the table cannot see its memory
        guard(lowering, FALSE, UnsupportedError, _NO_SHADOW.format(op.args[1].dtype))
        lowering.delegate(op)  # which no run reaches
        return
    table, original = lowering.handle(op.args[0]), lowering.operand(op.args[1], as_it_is=True)
    command = commands.Shadow(operands=(table, original))
    if isinstance(original, Handle):
        lowering.receive(command, op.results, [original.type])
        return
    assert isinstance(original, View)
    contiguous = arrays.is_contiguous(lowering, original)
    type_ = ArrayType(original.dtype, len(original.shape), contiguous)
    lowering.receive(command, op.results, [type_], original.shape)


@rule(ops.Require)
def lower_require(lowering: Lowering, op: Op) -> None:
    condition = lowering.scalar(op.args[0], BOOL)
    if condition != TRUE:
        requirement = op.as_a(ops.Require)
        site = lowering.site(Site(lowering.position, requirement.error, requirement.message))
        lowering.emit(Check(condition, site, explicit=True))
