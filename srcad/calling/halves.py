"""Cuts a finished program at its pause, into a forward function and a reverse one.

The forward function returns the pause's operands and then the residuals. The reverse one takes the
residuals and then the pause's results, and may be called any number of times.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from srcad import ops
from srcad.analysis.storage import Storage, StorageClass, is_memory, root
from srcad.frontend.model.outer_changes import is_store
from srcad.ir import builder
from srcad.ir.nodes import Block, Function, Op, Value, free_values, operands, substitute, walk
from srcad.ir.primitive import Effect
from srcad.ir.types import TABLE, Array, ListOf, Scalar, Type
from srcad.ops import control
from srcad.passes.dead_code import remove_dead_code
from srcad.runtime.support import Surprise


@dataclasses.dataclass
class Halves:
    forward: Function
    reverse: Function


def cut(function: Function, pause: Op) -> Halves:
    """The residuals are what the reverse sweep reads of the forward one."""
    body = function.body
    earlier, later = _around(pause)
    _measure_early(earlier, later, pause, body.results)
    residuals = [v for v in free_values(later, body.results) if v.op is not pause]
    storage = Storage.of(body)
    shared = {storage.find(value) for value in residuals if is_memory(value)}
    shared |= {storage.find(v) for op in walk(later) for v in op.results if v.is_array}
    changing = {group for op in later for group in storage.writes(op)}
    changing |= {storage.find(value) for value in body.results if is_memory(value)}
    opaque = {
        storage.find(value)
        for op in storage.start
        if op.effect is Effect.OPAQUE
        for value in (*op.primitive.written(op), *op.results)
        if is_memory(value)
    }
    stores = filter(is_store, storage.start)  # which put them within the caller's reach
    opaque |= {storage.find(value) for op in stores for value in op.args if value.is_array}

    # The caller may change its arrays, and the results, before it pulls back.
    with builder.building(Block(body.params)) as forward, builder.stamped(None, True):
        kept = [p for p in body.params if p.is_array and storage.find(p) in shared - opaque]
        copies = {param: _renamed(ops.copy(param, "K"), param) for param in kept}
        substitute([*earlier, pause], copies)
        builder.append(earlier)
        forward.results = _unshared(
            pause.args, storage, shared | set(map(storage.find, [*body.params, *copies.values()]))
        )
        received: dict[Value, Value] = {}
        for value in residuals:
            handed = copies.get(value, value)
            if value.is_array and storage.find(value) in opaque:
                handed = ops.copy(handed)
            if isinstance(value.type, ListOf):
                handed = _packed(handed, _packed_type([value], later, body.results))
            forward.results.append(handed)
            received[value] = _parameter(handed.type, value.name)
    received |= {seed: _parameter(seed.type, "cotangent") for seed in pause.results}
    with builder.building(Block(list(received.values()))) as reverse, builder.stamped(None, True):
        for value in residuals:
            if value.is_array and storage.find(value) in changing:
                received[value] = ops.copy(received[value])
        substitute(later, received)
        builder.append(later)
        reverse.results = [received.get(value, value) for value in body.results]
    _read_packed_tapes(reverse)
    return _finished(function, forward, reverse)


def repeated(function: Function, pause: Op) -> Halves:
    """The residuals are the inputs, and the reverse function runs both sweeps."""
    body, storage = function.body, Storage.of(function.body)
    earlier, later = _around(pause)
    received = {value: _parameter(value.type, value.name) for value in body.params}
    received |= {seed: _parameter(seed.type, "cotangent") for seed in pause.results}
    with builder.building(Block(list(received.values()))) as reverse:
        builder.clone([*earlier, *later], received)
        reverse.results = [received.get(value, value) for value in body.results]
    with builder.building(Block(body.params)) as forward:
        inputs = [ops.copy(param) for param in body.params]
        builder.append(earlier)
        forward.results = [
            *_unshared(pause.args, storage, set(map(storage.find, body.params))),
            *inputs,
        ]
    return _finished(function, forward, reverse)


def finds_memory_by_address(pause: Op) -> bool:
    """If so, the reverse sweep must run in the memory of the forward one."""
    _, later = _around(pause)
    outer = free_values(later)
    is_table = any(value.type == TABLE for value in outer)
    return is_table or any(op.is_a(ops.Shadow) for op in walk(later))


def may_be_surprised(pause: Op) -> bool:
    """Whether the second half calls back, or checks a guess."""
    return any(
        op.is_a(ops.Callback)
        or (op.is_a(ops.Require) and issubclass(op.as_a(ops.Require).error, Surprise))
        for op in walk(_around(pause)[1])
    )


def _unshared(results: Sequence[Value], storage: Storage, taken: set[StorageClass]) -> list[Value]:
    """The caller's results share memory with nothing, though their copies have been elided."""
    own = []
    for value in results:
        is_shared = value.is_array and (storage.find(value) in taken or root(value) is not value)
        own.append(ops.copy(value) if is_shared else value)
        taken.add(storage.find(value))
    return own


def _around(pause: Op) -> tuple[list[Op], list[Op]]:
    assert pause.block is not None
    at = pause.block.ops.index(pause)
    return pause.block.ops[:at], pause.block.ops[at + 1 :]


def _finished(whole: Function, forward: Block, reverse: Block) -> Halves:
    for block in (forward, reverse):
        remove_dead_code(block)
    return Halves(Function(whole.name, forward), Function(f"{whole.name}_pullback", reverse))


def _parameter(type_: Type, name: str) -> Value:
    parameter = Value(type_, name)
    parameter.order = "C" if parameter.is_array else ""
    return parameter


def _renamed(new: Value, old: Value) -> Value:
    new.name = old.name
    return new


def _measure_early(earlier: list[Op], later: list[Op], pause: Op, results: list[Value]) -> None:
    """An array that the reverse sweep only measures is not worth handing over."""
    outer = {value for value in free_values(later) if value.op is not pause}
    read = {v for op in walk(later) if not op.is_a(ops.Dim) for v in operands(op)}
    extents = {}
    with builder.building() as measuring, builder.stamped(None, True):
        for op in walk(later):
            if op.is_a(ops.Dim) and op.args[0] in outer and op.args[0] not in read:
                extents[op.result] = builder.repeat(op, op.args).result
    substitute(later, extents)
    results[:] = [extents.get(value, value) for value in results]
    _remove(later, {extent.op for extent in extents})
    earlier += measuring.ops


def _remove(operations: list[Op], unwanted: set[Op | None]) -> None:
    operations[:] = [op for op in operations if op not in unwanted]
    for op in operations:
        for region in op.regions:
            _remove(region.ops, unwanted)


def _packed_type(lists: Sequence[Value], later: Sequence[Op], results: Sequence[Value]) -> Type:
    """A tape of small items crosses as one array, where a list would take an object for each."""
    type_, holders = lists[0].type, set(lists)
    if not isinstance(type_, ListOf):
        return type_
    users = [op for op in walk(later) if not holders.isdisjoint(operands(op))]
    if holders.intersection(results) or not all(op.is_a(ops.ListGet) for op in users):
        return type_
    element = type_.element
    if isinstance(element, Scalar):
        return Array(element.dtype, (None,))
    if isinstance(element, Array) and None not in element.dims:
        return Array(element.dtype, (None, *element.dims))
    items = [op.result for op in users]
    return ListOf(_packed_type(items, later, results)) if items else type_


def _packed(items: Value, type_: Type) -> Value:
    if type_ == items.type:
        return items
    count = ops.list_len(items)
    if isinstance(type_, Array):
        packed = ops.zeros([count, *type_.dims[1:]], type_.dtype)
        packed.type = type_
        control.counted_loop(0, count, lambda k: ops.store(packed, [k], ops.list_get(items, k)))
        return packed
    assert isinstance(type_, ListOf)
    element, rows = type_.element, ops.list_new(type_.element)
    control.counted_loop(
        0, count, lambda k: ops.list_append(rows, _packed(ops.list_get(items, k), element))
    )
    return rows


def _read_packed_tapes(reverse: Block) -> None:
    for op in [op for op in reverse.walk() if op.is_a(ops.ListGet)]:
        items, at = op.args
        if isinstance(items.type, ListOf):
            if isinstance(op.result.type, ListOf):
                op.result.type = items.type.element
            continue
        with builder.before(op):
            item = ops.index(items, [at], keep_array=op.result.is_array)
            if op.result.is_weak:
                item = ops.cast(item, item.dtype, weak=True)
        assert item.op is not None and op.block is not None
        op.block.ops.remove(item.op)
        op.primitive, op.args = item.op.primitive, item.op.args
