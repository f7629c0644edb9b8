"""The program stores its changes to outside objects at the end, or before real code reads them."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import Any

from srcad import ops
from srcad.analysis.storage import Storage
from srcad.frontend.foreign import callbacks, effects, handover, reach
from srcad.frontend.model import lifting, outer_changes, registry
from srcad.frontend.model.recipes import values_in
from srcad.frontend.model.reifying import recipe
from srcad.frontend.model.trace import refuse, trace
from srcad.frontend.model.values import Datum, Host, Poison, Ref, is_dict, is_list, plain
from srcad.frontend.python import attributes, calls
from srcad.ir import builder
from srcad.ir.nodes import Block, Op, Value
from srcad.ir.primitive import Effect
from srcad.ir.types import Type, is_inexact
from srcad.runtime import support

_PATH_PARTS = {name: operator.attrgetter(name) for name in ("parent", "parents")}
_READERS = getattr, list, operator.getitem, operator.contains  # ordered, but no mere reports


def pending() -> list[Ref]:
    """The outside objects that have been changed."""
    return [ref for ref, held in trace.heap.items() if ref.origin and not isinstance(held, Poison)]


def show_changes(call: Op, block: Block) -> None:
    """Store what `call` could see. It gets the floats among that as operands, so that it is not
    differentiated through them."""
    if not pending():
        return
    names = names_on_the_way(call, block)
    reached = reach.NamedReach(reach.examples_given_to([call], block), names)
    seen = _seen_by(reached)
    if not all(_can_be_stored(ref, new) for ref, new in seen.items()):
        refuse(reach.MISSED_CHANGE, reach.WAY_OUT)
    with builder.before(call):
        outer_changes.write_back(list(seen), reached.names)
    call.args += [v for v in values_in(recipe(tuple(seen.values()))) if is_inexact(v.type)]
    if seen and call.effect is Effect.PURE:
        call.primitive = dataclasses.replace(call.as_a(ops.Callback), effect=Effect.ORDERED)


def names_on_the_way(call: Op, block: Block) -> list[str]:
    """The attributes through which the program has fetched the objects that `call` is given,
    and the one that it fetches itself."""
    makers = (call, *(value.op for value in reach.objects_behind([call], block) if value.op))
    fetched = (plain(op.args[2]) for op in makers if ops.callee(op) is getattr)
    return [name for name in fetched if isinstance(name, str)]


def _within(reached: reach.Reach) -> list[Ref]:
    return [
        ref
        for ref in pending()
        if ref.origin
        and reached.surely_includes(ref.origin.example, [*outer_changes.changes_of(ref)])
    ]


def _seen_by(reached: reach.NamedReach) -> dict[Ref, tuple[Datum, ...]]:
    """The changed objects, each with the new values that are within reach."""
    seen = {}
    for ref in _within(reached):
        changes = outer_changes.changes_of(ref).items()
        if is_list(ref) or (is_dict(ref) and ref.site[0] == "outside"):
            seen[ref] = tuple(value for _, value in changes)
        elif new := tuple(value for name, value in changes if reached.names(name)):
            seen[ref] = new
    return seen


def _can_be_stored(ref: Ref, new: tuple[Datum, ...]) -> bool:
    is_real = outer_changes.is_in_place() or outer_changes.is_captured(ref)
    return is_real and outer_changes.are_plain(new, floats_too=True)


def before_reading(call: Op, function: Datum, args: Sequence[Datum]) -> None:
    """A call that changes nothing may still look at a changed object, by way of those it gets."""
    if any(function is reader for reader in _READERS) and pending():
        # The object may have come through a list or a loop.
        so_far = [op for block in builder.cursor.open_blocks for op in block.ops]
        show_changes(call, Block(ops=so_far))
    elif call.effect is Effect.PURE:
        show_changes(call, Block())
    elif pending():  # a report is not worth a refusal
        changed = _within(reach.Reach(reach.examples_given_to([call], Block())))
        new = {ref: tuple(outer_changes.changes_of(ref).values()) for ref in changed}
        with builder.before(call):
            outer_changes.write_back([ref for ref in changed if _can_be_stored(ref, new[ref])])


def asked(question: Any, opaque: Datum, type_: Type, effect: Effect) -> Value:
    """The length or the truth of an opaque object, which may show a changed one."""
    if (check := registry.method_of(attributes.class_of(opaque), "before it is read")) is not None:
        calls.call(check, [opaque])
    call = ops.callback(question, [callbacks.passed(opaque)], types=[type_], effect=effect)
    show_changes(call, Block())
    return call.result


def attribute_of_host(owner: Host, name: str) -> Any:
    """The guards read it before the run, unless the run may have changed it."""
    real = owner.origin.example
    is_live = effects.changes_unwatched(type(real))
    is_live = is_live and isinstance(getattr(real, name), int | float | dict)
    if not is_live and pending() and isinstance(getattr(type(real), name, None), property):
        is_live = bool(_seen_by(reach.NamedReach([real], [name])))
    if is_live:
        return callbacks.call_back(getattr, [owner, name], {}, effect=Effect.ORDERED)
    if isinstance(real, PurePath) and name in _PATH_PARTS:  # each reading gives another object
        return lifting.lift(trace.signature.step(owner.origin, "apply", _PATH_PARTS[name]))
    return lifting.lift(lifting.attribute(owner.origin, name))


def is_patched(owner: Host, name: str) -> bool:
    """Whether the object itself has been given a method, in place of the library's version."""
    real = owner.origin.example
    if registry.method_of(type(real), name) is None or not hasattr(real, "__dict__"):
        return False
    if name not in vars(real):
        lifting.attribute(owner.origin, "__dict__").check("lacks", name)
    return name in vars(real) and lifting.package_of(vars(real)[name]) != "scipy"


def count_turn(call: Op) -> None:
    """Number an opaque call, so that a run can tell which reads come after it."""
    if not (trace.loops and trace.conditions):
        turn = trace.signature.opaque_calls
        call.primitive = dataclasses.replace(call.as_a(ops.Callback), turn=turn)
    trace.signature.opaque_calls += 1


def before_iterating(taken: Value) -> None:
    """A generator from outside runs the user's code, which may read and change what it reaches."""
    call = taken.op
    assert call is not None
    handover.expire_before(call)
    sources = reach.examples_given_to([call], Block())
    if not any(isinstance(source, Iterator) for source in sources):
        return before_reading(call, list, ())
    show_changes(call, Block())
    if reach.Reach(sources).has_state():
        watch(call)


def watch(call: Op) -> None:
    """Have the run notice what it changes, as for an opaque call."""
    call.primitive = dataclasses.replace(call.as_a(ops.Callback), is_watched=True)
    count_turn(call)


def _place_early_reads(opaque: Sequence[Op], block: Block) -> None:
    """The library's own calls count as looks too, where opaque code gets their operand later."""
    reads = [op for op in block.walk() if _is_library_read(op)]
    if not reads:
        return
    storage, handed_until = Storage.of(block), dict[Value, int]()
    for call in opaque:
        loops = [op for op in storage.ancestors(call) if op.is_a(ops.Loop)]
        end = max(storage.start[op] for op in loops[-1].walk()) if loops else storage.start[call]
        for value in reach.objects_behind([call], block):
            handed_until[value] = max(end, handed_until.get(value, end))
    for op in reads:
        if any(handed_until.get(_unwrapped(arg), -1) >= storage.start[op] for arg in op.args[1:]):
            place = ops.callee(op).__name__, op.position.trail() if op.position else ""
            op.primitive = dataclasses.replace(
                op.as_a(ops.Callback), effect=Effect.ORDERED, only_looks=True, place=place
            )


def _is_made_of_lists(value: Value) -> bool:
    """Whether it is a `lil` matrix whose type has just been checked."""
    example = trace.examples.get(value)
    is_checked = value.op is not None and ops.callee(value.op) is support.expect
    return is_checked and lifting.package_of(example) == "scipy" and hasattr(example, "getrowview")


def _is_library_read(op: Op) -> bool:
    return op.effect is Effect.PURE and getattr(ops.callee(op), "reads_object", False)


def _unwrapped(value: Value) -> Value:
    is_wrapper = value.op is not None and value.op.is_a(ops.StopGradient)
    return _unwrapped(value.op.args[0]) if value.op is not None and is_wrapper else value


def record_looks(opaque: Sequence[Op], block: Block) -> None:
    """A pure call that reads what opaque code can change gives the same if the run is repeated."""
    _place_early_reads(opaque, block)
    pure = (op for op in block.walk() if op.is_a(ops.Callback) and op.effect is Effect.PURE)
    looks = [op for op in pure if op.as_a(ops.Callback).place is not None]
    if not looks:
        return
    reached = reach.Reach(reach.examples_given_to(opaque, block))
    handed, shared = set(reach.objects_behind(opaque, block)), set[Value]()
    copiers = {value.op.args[1].op for value in handed if value.op and _is_made_of_lists(value)}
    for op in looks:
        given = filter(reach.is_state, reach.examples_given_to([op], block))
        sources = reach.objects_behind([op], block)
        # One that holds none of a run's arrays can serve the next run too.
        makers = [op, *(value.op for value in sources if value.op)]
        may_hold = op not in copiers and any(a.is_array for maker in makers for a in maker.args)
        if op.result in handed and not may_hold:
            shared.add(op.result)
        if any(map(reached.includes, given)) or not shared.isdisjoint([op.result, *sources]):
            callback = op.as_a(ops.Callback)
            op.primitive = dataclasses.replace(callback, effect=Effect.ORDERED, only_looks=True)
