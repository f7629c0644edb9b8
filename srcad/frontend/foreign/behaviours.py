"""What a call does besides giving its result, and the same call without that."""

from __future__ import annotations

import dataclasses
from collections.abc import Container, Mapping, Sequence
from typing import Any

from srcad import ops
from srcad.analysis.storage import Storage
from srcad.errors import UnsupportedError
from srcad.frontend.foreign import live_settings
from srcad.frontend.model import flow, lifting
from srcad.frontend.model.signature import Path, Step
from srcad.frontend.model.trace import Restart, trace
from srcad.frontend.model.values import Datum, Heap, Ref, is_array, is_dict, is_numeric, is_static
from srcad.frontend.python import calls
from srcad.ir import builder
from srcad.ir.nodes import Block, Op, Value, as_value, operands


@dataclasses.dataclass(frozen=True)
class Behaviour:
    is_pure: bool = False
    reads_the_world: bool = True  # it draws, or calls opaque code for a result
    gives_number: bool = False
    gives_array: bool = False
    gives_numbers: bool = False  # one, or tuples of them
    gives_data: bool = False  # those, arrays, constants and opaque objects
    float_class: type | None = None  # of one number, which some paths may give as an integer
    changed: frozenset[Path] = frozenset()  # the numbers outside that it changes
    changes_more: bool = False  # than those, and a log
    changes_objects: bool = False  # and not only the entries of arrays


def of(
    function: Datum,
    args: Sequence[Datum],
    kwargs: Mapping[str, Datum],
    ignored: Container[Ref] = (),
) -> Behaviour:
    forget = trace.remember()
    path, refusal = flow.attempt(
        lambda: flow.run_path(lambda: calls.call(function, args, kwargs), trace.heap),
        UnsupportedError,
    )
    if refusal is not None:
        return Behaviour()
    result, leaves = path.result, _leaves(path.result)
    emitted = list(path.block.walk())
    used = {*(arg for op in emitted for arg in op.args), *filter(_is_value, leaves)}
    effects = [op for op in emitted if op.effect.is_observable]
    changed = [ref for ref in _changed(trace.heap, path.heap) if ref not in ignored]
    numbers = frozenset(step.path for ref in changed for step in _numbers(ref, path.heap))
    reads = [op for op in effects if ops.callee(op) is not live_settings.current]
    gives_number = is_numeric(result) and not is_array(result)
    float_class = None
    if gives_number and (number := as_value(result)).dtype.kind == "f":
        float_class = float if number.is_weak else number.dtype.type
    writes = _outer_writes(path.block)
    changes_objects = not all(_changes_only_numbers(ref, path.heap) for ref in changed)
    behaviour = Behaviour(
        is_pure=not (effects or changed or path.raises or writes),
        reads_the_world=any(value in used for op in reads for value in op.results),
        gives_number=gives_number,
        gives_array=is_array(result),
        gives_numbers=all(is_numeric(leaf) and not is_array(leaf) for leaf in leaves),
        gives_data=all(_is_value(leaf) or is_static(leaf) for leaf in leaves),
        float_class=float_class,
        changed=numbers,
        changes_objects=changes_objects,
        changes_more=changes_objects or not all(op.is_a(ops.Callback) for op in writes),
    )
    forget()
    return behaviour


def _is_value(leaf: Datum) -> bool:
    return isinstance(leaf, Value)


def _leaves(tree: Datum) -> list[Any]:
    return [leaf for item in tree for leaf in _leaves(item)] if isinstance(tree, tuple) else [tree]


def _changed(before: Heap, after: Heap) -> list[Ref]:
    older = (ref for ref in after if ref.origin or ref in before)
    return [ref for ref in older if not _is_same(before.get(ref), after[ref])]


def _is_same(old: Any, new: Any) -> bool:
    if isinstance(old, dict) and isinstance(new, dict):
        return old.keys() == new.keys() and all(old[key] is new[key] for key in old)
    return old is new


def _numbers(ref: Ref, after: Heap) -> list[Step]:
    """Where an outside object keeps the numbers that have been given other values."""
    held, old = after[ref], trace.heap.get(ref)
    if not isinstance(held, dict):
        return []
    keys = [k for k, new in held.items() if not isinstance(old, dict) or old.get(k) is not new]
    steps = [_place(ref, key) for key in keys if is_numeric(held[key])]
    return [step for step in steps if step is not None and is_numeric(step.example)]


def _changes_only_numbers(ref: Ref, after: Heap) -> bool:
    held, old = after[ref], trace.heap.get(ref)
    if not isinstance(held, dict):
        return False
    keys = [k for k, new in held.items() if not isinstance(old, dict) or old.get(k) is not new]
    return len(_numbers(ref, after)) == sum(not isinstance(held[key], Step) for key in keys)


def _place(ref: Ref, key: Any) -> Step | None:
    if ref.origin is not None and is_dict(ref) and ref.site[0] == "outside":
        return lifting.item(ref.origin, key) if key in ref.origin.example else None
    return lifting.original(ref, key)


def read_afresh(changed: frozenset[Path]) -> None:
    """Real code has just changed these numbers, after the program has stored its own changes."""
    if trace.hints.is_final or not changed:
        return
    if not changed <= trace.hints.live:
        trace.hints.live |= changed
        raise Restart
    for ref, held in list(trace.heap.items()):
        if ref.origin is not None and isinstance(held, dict):
            places = {key: _place(ref, key) for key in held if is_numeric(held[key])}
            fresh = {key: step for key, step in places.items() if step and step.path in changed}
            trace.heap[ref] = {**held, **fresh} if fresh else held


def _outer_writes(block: Block) -> list[Op]:
    storage = Storage.of(block)
    return [op for op in storage.start if not all(map(storage.is_local, op.primitive.written(op)))]


def without_effects(function: Datum, args: Sequence[Datum], kwargs: Mapping[str, Datum]) -> Any:
    """The call's result. It prints nothing, and changes nothing that was there before it."""
    before = dict(trace.heap)
    start = len(builder.cursor.block.ops)
    result = calls.call(function, args, kwargs)
    block = Block()
    block.insert(0, builder.cursor.block.ops[start:])
    del builder.cursor.block.ops[start:]
    for ref in _changed(before, trace.heap):
        if ref in before:
            trace.heap[ref] = before[ref]
        else:
            del trace.heap[ref]
    used = {*filter(_is_value, _leaves(result)), *(v for op in block.walk() for v in operands(op))}
    reports = [op for op in block.walk() if op.effect.is_observable and used.isdisjoint(op.results)]
    for op in dict.fromkeys([*reports, *_outer_writes(block)]):
        if op.block is not None and used.isdisjoint(op.results):
            op.block.ops.remove(op)
    builder.append(block.ops)
    return result
