"""The program stores its changes to outside objects at the end, or before real code reads them."""

from __future__ import annotations

import dataclasses
import types
from collections.abc import Iterator, Sequence
from typing import Any

from srcad import ops
from srcad.frontend.foreign import callbacks, effects, reach
from srcad.frontend.model import lifting, outer_changes
from srcad.frontend.model.recipes import values_in
from srcad.frontend.model.reifying import recipe
from srcad.frontend.model.trace import refuse, trace
from srcad.frontend.model.values import Datum, Host, Poison, Ref
from srcad.frontend.python import attributes
from srcad.ir import builder
from srcad.ir.nodes import Block, Op, Value
from srcad.ir.primitive import Effect
from srcad.ir.types import is_inexact


def pending() -> list[Ref]:
    """The outside objects that have been changed."""
    return [ref for ref, held in trace.heap.items() if ref.origin and not isinstance(held, Poison)]


def show_changes(reached: reach.Reach, name: str | None = None) -> list[Value]:
    """Store what code could see, or only attribute `name`. Gives the floats among it, which that
    code must not be differentiated through."""
    changed = _within(reached, name)
    if not all(map(_can_be_stored, changed)):
        refuse(reach.MISSED_CHANGE, reach.WAY_OUT)
    outer_changes.write_back(changed)
    new = tuple(value for ref in changed for value in outer_changes.changes_of(ref).values())
    return [value for value in values_in(recipe(new)) if is_inexact(value.type)]


def _within(reached: reach.Reach, name: str | None = None) -> list[Ref]:
    return [
        ref
        for ref in pending()
        if ref.origin
        and reached.surely_includes(ref.origin.example, keys := [*outer_changes.changes_of(ref)])
        and (name is None or name in keys)
    ]


def _can_be_stored(ref: Ref) -> bool:
    is_real = outer_changes.is_in_place() or outer_changes.is_captured(ref)
    return is_real and outer_changes.has_plain_changes(ref, floats_too=True)


def before_reading(call: Op, function: Datum, args: Sequence[Datum]) -> None:
    """A call that changes nothing may still look at a changed object, by way of those it gets."""
    if not pending() or not (roots := reach.examples_given_to([call], Block())):
        return
    reached = reach.Reach(roots)
    name = _stored_attribute(*args[:2]) if function is getattr else None
    if not (changed := _within(reached, name)):
        return
    with builder.before(call):
        if call.effect is Effect.PURE or function is getattr:
            call.args += show_changes(reached, name)
        else:  # a report is not worth a refusal
            outer_changes.write_back(list(filter(_can_be_stored, changed)))
    call.primitive = dataclasses.replace(call.as_a(ops.Callback), effect=Effect.ORDERED)


def attribute_of_host(owner: Host, name: str) -> Any:
    """The guards read it before the run, unless the run may have changed it."""
    real = owner.origin.example
    is_live = effects.changes_unwatched(type(real))
    is_live = is_live and isinstance(getattr(real, name), int | float | dict)
    if not is_live and pending() and isinstance(getattr(type(real), name, None), property):
        is_live = bool(_within(reach.Reach([real])))
    if is_live:
        return callbacks.call_back(getattr, [owner, name], {}, effect=Effect.ORDERED)
    return lifting.lift(lifting.attribute(owner.origin, name))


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
    before_reading(call, next, ())
    sources = reach.examples_given_to([call], Block())
    runs_code = any(isinstance(source, Iterator) for source in sources)
    if runs_code and reach.Reach(sources).has_state():
        call.primitive = dataclasses.replace(call.as_a(ops.Callback), is_watched=True)
        count_turn(call)


def _stored_attribute(owner: Datum, name: Datum) -> str | None:
    """`name`, unless code computes that attribute."""
    cls = attributes.class_of(owner)
    if not isinstance(name, str) or hasattr(cls, "__getattr__"):
        return None
    member = getattr(cls, name, None)
    is_plain = isinstance(member, types.FunctionType | types.MemberDescriptorType)
    return name if is_plain or not hasattr(member, "__get__") else None


def record_looks(opaque: Sequence[Op], block: Block) -> None:
    """A pure call that reads what opaque code can change gives the same if the run is repeated."""
    calls = (op for op in block.walk() if op.is_a(ops.Callback) and op.effect is Effect.PURE)
    looks = [op for op in calls if op.as_a(ops.Callback).place is not None]
    if not looks:
        return
    reached = reach.Reach(reach.examples_given_to(opaque, block))
    handed, shared = set(reach.objects_behind(opaque, block)), set[Value]()
    for op in looks:
        given = filter(reach.is_state, reach.examples_given_to([op], block))
        sources = reach.objects_behind([op], block)
        # One that holds none of a run's arrays can serve the next run too.
        makers = [op, *(value.op for value in sources if value.op)]
        if op.result in handed and not any(a.is_array for maker in makers for a in maker.args):
            shared.add(op.result)
        if any(map(reached.includes, given)) or not shared.isdisjoint([op.result, *sources]):
            callback = op.as_a(ops.Callback)
            op.primitive = dataclasses.replace(callback, effect=Effect.ORDERED, only_looks=True)
