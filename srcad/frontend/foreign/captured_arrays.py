"""Arrays from outside, which opaque code may change behind the program's back."""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Callable
from typing import Any

from srcad import ops
from srcad.analysis.storage import Storage
from srcad.frontend.foreign import (
    borrowing,
    cached_answers,
    handed_lists,
    handover,
    logs,
    reach,
    rule_bodies,
    showing,
    split_copies,
)
from srcad.frontend.model import lifting, outer_changes, second_names
from srcad.frontend.model.signature import Step
from srcad.frontend.model.trace import trace
from srcad.frontend.numpy import result_types
from srcad.frontend.python import sameness
from srcad.ir import builder
from srcad.ir.nodes import Block, Const, Op, Value, free_values, substitute
from srcad.ir.primitive import Effect
from srcad.ops.calls import reached_arrays
from srcad.runtime import support


def expose(block: Block) -> None:
    """Opaque code may get at any array that the function did not receive directly.

    That is assumed of those that the function only reads, and looked into for those that it writes.
    """
    second_names.join(lambda: outer_changes.written_inputs(block))
    result_types.show_order_if_it_matters(block)
    sameness.settle_arrays(block)
    cached_answers.check(block)
    borrowing.check(block)
    handed_lists.check(block)
    handover.check(block)
    split_copies.check(block)
    rule_bodies.drop_needless_checks(block)
    logs.follow_writes(block)
    logs.link_to_readers(block)
    logs.link_to_recorders(block)
    _expose_to_readers(block)
    if changers := list(filter(reach.is_watched, block.walk())):
        showing.record_looks(changers, block)
    borrowing.keep_sources(block)
    for op in (op for op in changers if op.as_a(ops.Callback).is_watched):
        _expose_named(op, block)
    opaque = reach.opaque_calls(block)
    if all(op.as_a(ops.Callback).only_checks for op in opaque):
        return
    reachable = [
        value
        for value, step in trace.inputs.items()
        if value.is_array and not _is_passed_plainly(step)
    ]
    reached = reach.Reach(reach.examples_given_to(opaque, block))
    changed, storage = outer_changes.written_inputs(block), Storage.of(block)
    reachable += [
        value
        for value, step in trace.inputs.items()
        if value.is_array and value not in reachable and reached.surely_includes(step.example)
        if all(op.is_a(ops.Callback) for op in storage.writers(value))
    ]
    if written := [array for array in changed if array in reachable]:
        private = [array for array in written if not reached.includes(trace.inputs[array].example)]
        reach.check_on_every_call(opaque, block, [(trace.inputs[array], ()) for array in private])
        reachable = [array for array in reachable if array not in private]
    for op in dict.fromkeys([*opaque, *logs.within_reach(opaque, block)]):
        callback = op.as_a(ops.Callback)
        op.args = [*op.args[: len(op.args) - callback.reached], *reachable]
        op.primitive = dataclasses.replace(callback, effect=Effect.OPAQUE, reached=len(reachable))


def _expose_to_readers(block: Block) -> None:
    """A call that changes nothing may still read a written array through an object, as a bound
    `A.dot` does. It is then handled like a generator that reaches that array."""
    used = {arg for op in block.walk() for arg in op.args}.union(block.results)
    calls = [op for op in block.walk() if op.is_a(ops.Callback) and not reach.is_watched(op)]
    readers = [op for op in calls if _looks_into_objects(op) and used.intersection(op.results)]
    reports = [op for op in calls if _may_show_objects(op) and op not in readers]
    if (readers or reports) and (written := outer_changes.written_inputs(block)):
        for op in readers:
            _expose_named(op, block)
        for op in reports:
            _show_writes(op, written, block)


def _may_show_objects(call: Op) -> bool:
    """Whether it is a text or a report that the user has asked for."""
    callback = call.as_a(ops.Callback)
    is_log = ops.callee(call) is list.append
    return callback.refusal is not None and not (callback.only_checks or is_log)


def _show_writes(call: Op, written: list[Value], block: Block) -> None:
    """A derivative writes to copies, but a `__repr__` reads the arrays themselves."""
    reached = reach.NamedReach(reach.examples_given_to([call], block))
    shown = [array for array in written if reached.surely_includes(trace.inputs[array].example)]
    if shown and not trace.hints.is_final:
        with builder.before(call), builder.stamped(call.position, False):
            pairs = [(lifting.as_object(trace.inputs[array]), ops.copy(array)) for array in shown]
            call.args[0] = ops.callback(_with_contents, [call.args[0], pairs]).result


def _with_contents(function: Callable[..., Any], pairs: list[tuple[Any, Any]]) -> Any:
    """`function`, for the length of whose call each array has these contents."""

    @functools.wraps(function, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        stale = [(array, now) for array, now in pairs if array.tobytes() != now.tobytes()]
        saved = [(array, array.copy()) for array, _ in stale]
        try:
            for array, now in stale:
                array[...] = now
            return function(*args, **kwargs)
        finally:
            for array, before in saved:
                array[...] = before

    return call


def _looks_into_objects(call: Op) -> bool:
    """Of the compiler's own calls, only those of a sort, or of a loop over an opaque object, do."""
    is_for_a_loop = any(ops.callee(call) is taker for taker in (list, operator.getitem))
    is_sort = getattr(ops.callee(call), "__name__", "") == "stable_order"
    return is_for_a_loop or is_sort or call.as_a(ops.Callback).place is not None


def _expose_named(call: Op, block: Block) -> None:
    """A generator may refill what it reaches. Code under a rule may read what has been written."""
    callback = call.as_a(ops.Callback)
    names = showing.names_on_the_way(call, block)
    reached = reach.NamedReach(reach.examples_given_to([call], block), names)
    inputs = [(value, step) for value, step in trace.inputs.items() if value.is_array]
    arrays = [value for value, step in inputs if reached.surely_includes(step.example)]
    if arrays and not any(ops.callee(call) is taker for taker in (next, list)):
        storage = Storage.of(block)
        arrays = [a for a in arrays if not all(op.is_a(ops.Callback) for op in storage.writers(a))]
    if arrays:
        call.args = [*call.args[: len(call.args) - callback.reached], *arrays]
        call.primitive = dataclasses.replace(callback, effect=Effect.OPAQUE, reached=len(arrays))


def _is_passed_plainly(step: Step) -> bool:
    holder = step.parent
    while holder is not None and holder not in trace.passed_whole:
        holder = holder.parent
    return holder is None and step.is_argument


def isolate(block: Block) -> None:
    """Give a block copies of the outer arrays, which may change before its pullback is called."""
    _copy_last_results(block)
    with builder.building() as prologue:
        copies = {value: ops.copy(value, "K") for value in free_values(block.ops) if value.is_array}
    opaque = [op for op in block.walk() if reached_arrays(op)]
    kept = {op: reached_arrays(op) for op in opaque}
    reached = reach.Reach(reach.examples_given_to(opaque, block))
    substitute(block.ops, copies)
    block.insert(0, prologue.ops)
    for op, arrays in kept.items():  # opaque code changes the originals
        shared = [a for a in arrays if a in trace.inputs]
        shared = [a for a in shared if reached.surely_includes(trace.inputs[a].example)]
        first = len(op.args) - len(arrays)
        op.args[first:] = [a if a in shared else copies.get(a, a) for a in arrays]
        with builder.after(op):
            for array in shared:
                ops.store(copies[array], [], array)


def _copy_last_results(block: Block) -> None:
    """Opaque code may refill them. Those that may change within the block are saved anyway."""
    results = [op for op in reach.opaque_calls(block) if ops.callee(op) is support.expect]
    storage = Storage.of(block) if results else None
    for op in results:
        assert storage is not None
        writers = (w for array in op.results if array.is_array for w in storage.writers(array))
        later = (w for w in writers if storage.start[w] > storage.start[op])
        is_repeated = any(holder.is_a(ops.Loop) for holder in storage.ancestors(op))
        if not is_repeated and all(w.is_a(ops.Callback) and _only_checks(w) for w in later):
            op.args[-1] = Const(True)


def _only_checks(call: Op) -> bool:
    return call.as_a(ops.Callback).only_checks
