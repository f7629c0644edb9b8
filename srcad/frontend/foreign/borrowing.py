"""Arrays and lists that opaque code hands over and may still hold, such as an entry of its dict.

The function works on a copy, which is faster and may hold differentiated values. Where a change to
the copy or to the original could show, the pass starts again and uses the original.
"""

from __future__ import annotations

import dataclasses
import operator
from array import ArrayType
from typing import Any

import numpy as np

from srcad import ops
from srcad.analysis.storage import Storage
from srcad.errors import UnsupportedError
from srcad.frontend.foreign import drawn_items, effects, reach
from srcad.frontend.foreign.trial_calls import object_example
from srcad.frontend.model import outer_changes, specialising
from srcad.frontend.model.trace import Restart, trace
from srcad.frontend.model.values import Bound, Host, Method, Place, is_object
from srcad.frontend.numpy import identity
from srcad.frontend.python import attributes
from srcad.ir.nodes import Block, Const, Op, Value, free_values
from srcad.ir.primitive import Effect
from srcad.ir.types import BOOL
from srcad.runtime import portable, support


@portable
def cached_answer(cached: Any, /, *args: Any, **kwargs: Any) -> Any:
    return cached(*args, **kwargs)


@portable
def read_through(table: Any, indexer: str, key: Any) -> Any:
    return getattr(table, indexer)[key]


@portable
def item_of(array: Any, /, *position: Any) -> Any:
    return array.item(*position)


@portable
def items_of(array: Any) -> Any:
    return array.tolist()


_BY_POSITION = read_through, item_of, items_of
FETCHES = getattr, operator.getitem, cached_answer, *_BY_POSITION
_BUFFERS = bytearray, memoryview, ArrayType
_TWIN = "may be the same as another part"


@dataclasses.dataclass(frozen=True)
class Loan:
    site: Place  # of the call that gives it
    maker: Op
    arrays: list[Value]
    lists: Place | None  # where the copies of its lists are made
    is_in_place: bool  # a write to its arrays has to outlast the call


def is_fetch(op: Op) -> bool:
    """Whether it takes a part out of an object. A file makes its parts afresh."""
    if not any(ops.callee(op) is fetch for fetch in FETCHES) or not is_object(op.args[1]):
        return False
    return not effects.is_store(attributes.class_of(op.args[1]))


def fetch_for(method: Bound) -> Any:
    """What stands for the `item` or `tolist` of an opaque array, which may hold objects."""
    if not isinstance(method.function, Method) or not _is_opaque_array(method.args[0]):
        return None
    return {"item": item_of, "tolist": items_of}.get(method.function.name)


def changes_held_item() -> bool:
    """Whether the function changes an object of which an opaque array would hold only a copy."""
    return drawn_items.HELD_BY_ARRAY in trace.hints.static


def _is_opaque_array(array: Any) -> bool:
    is_opaque = isinstance(array, Host) or is_object(array)
    return is_opaque and attributes.class_of(array) is np.ndarray


def _views_a_buffer(op: Op) -> bool:
    return ops.callee(op) is np.asarray and type(object_example(op.args[1])) in _BUFFERS


def is_shared(site: Place) -> bool:
    if site in trace.hints.shared:
        return True
    # Two parts are seldom one object, so that is not worth a refusal.
    return (site, _TWIN) in trace.hints.shared and not trace.offer(_TWIN, anywhere=True)


def is_kept_opaque(value: Value, site: Place) -> bool:
    """Whether a result with lists in it must stay the very object, since its maker holds it too."""
    if value.op is None:
        return False
    may_record_warnings = trace.heeds_warnings and value.op.effect is Effect.ORDERED
    if not (is_shared(site) or may_record_warnings):
        return False
    _lend(value.op)
    is_part = is_fetch(value.op) or drawn_items.gives_copies(value.op)
    if may_record_warnings or is_part or (check := specialising.assumption()) is None:
        return True
    roots = [arg for arg in value.op.args if is_object(arg)]
    check(ops.callback(is_unheld, [value, roots], types=[BOOL]).result)
    return False


def is_unheld(result: Any, roots: list[object]) -> bool:
    """Whether nothing else leads to its lists, and none of them is in it twice."""
    reached, pending, seen = reach.Reach(roots), [result], set()
    while pending:
        part = pending.pop()
        if isinstance(part, list) and (id(part) in seen or reached.includes(part)):
            return False
        seen.add(id(part))
        pending += part if isinstance(part, list | tuple) else ()
    return True


def note(value: Value, site: Place, arrays: list[Value], has_lists: bool) -> None:
    maker = value.op
    if maker is None or not (arrays or has_lists):
        return
    _convert_before_merging(value, site)
    is_part = is_fetch(maker) or (has_lists and drawn_items.gives_copies(maker))
    if not (maker.effect is Effect.OPAQUE or is_part or _views_a_buffer(maker)):
        return
    if not is_shared(site):
        lists = trace.site() if has_lists else None
        trace.loans[maker] = Loan(site, maker, arrays, lists, outer_changes.is_in_place())
    elif arrays:
        _lend(maker)
        refusal = UnsupportedError(
            "cannot follow a differentiated value into an array that opaque code holds",
            "Write to a `.copy()` of the array.",
            maker.position,
        )
        ops.callback(
            support.itself, [arrays], {}, [], Effect.OPAQUE, refusal=refusal, only_checks=True
        )


def _convert_before_merging(merged: Value, site: Place) -> None:
    """Start again, to note each fetch that a branch or a loop has chosen from, where it is made."""
    hints, pending, seen = trace.hints, identity.merged_from(merged), {merged}
    places = set()
    while pending:
        if (source := pending.pop()) not in seen:
            seen.add(source)
            pending += identity.merged_from(source)
            if source.op is not None and is_fetch(source.op):
                places.add(source.op.as_a(ops.Callback).place)
    unknown = [place for place in places if place is not None and place not in hints.observed]
    if unknown and site in hints.observed and not hints.is_final:
        hints.observed |= dict.fromkeys(unknown, hints.observed[site])
        raise Restart


def _lend(maker: Op) -> None:
    callback = maker.as_a(ops.Callback)
    is_item = is_fetch(maker) and ops.callee(maker) is not getattr
    if is_item and maker.effect is Effect.PURE and _pure_maker(maker.result) is None:
        callback = dataclasses.replace(callback, effect=Effect.ORDERED)  # a mere look gets a copy
    maker.primitive = dataclasses.replace(callback, lends=True, only_checks=False)


def check(block: Block) -> None:
    """Start again if the block could tell one of its copies from the original."""
    calls = [op for op in block.walk() if op.is_a(ops.Callback)] if trace.loans else []
    if not (loans := [trace.loans[op] for op in calls if op in trace.loans]):
        return
    storage = Storage.of(block)
    for loan in (loan for loan in loans if _views_a_buffer(loan.maker)):
        if loan.is_in_place and _is_changed(loan, storage):
            reason = "cannot follow a write through this view of a buffer"
            raise UnsupportedError(reason, "Use `np.frombuffer`.", loan.maker.position)
    loans = [loan for loan in loans if not _views_a_buffer(loan.maker)]
    sites = {loan.site for loan in loans if _may_differ(loan, calls, storage)}
    sites |= {loan.site for loan in loans if _may_be_changed_by_name(loan, block)}
    for changed in (loan for loan in loans if _is_changed(loan, storage)):
        _require_one_way_to(changed, block)
        _require_no_other_name(changed, storage)
        alike = [loan for loan in loans if _may_be_one(loan, changed)]
        sites |= {(loan.site, _TWIN) for loan in alike if len(alike) > 1}
    if not sites <= trace.hints.shared:
        trace.hints.shared |= sites
        raise Restart


def _require_one_way_to(written: Loan, block: Block) -> None:
    """The program would miss the write, were the array also one of its inputs."""
    if not (is_fetch(written.maker) and written.arrays):
        return
    reached = reach.Reach(reach.examples_given_to([written.maker], block))
    dtypes, used = {array.dtype for array in written.arrays}, set(free_values(block.ops))
    for value, step in trace.inputs.items():
        is_alike = value in used and value.is_array and value.dtype in dtypes
        if is_alike and reached.surely_includes(step.example):
            raise UnsupportedError(
                "an array that is written through this object may also be read by another name",
                "Reach it in one way, or write to a `.copy()`.",
                written.maker.position,
            )


def _require_no_other_name(written: Loan, storage: Storage) -> None:
    """It would also miss it in an array of its own, from which an array of objects was made."""
    fetch = written.maker
    if not (is_fetch(fetch) and _is_opaque_array(fetch.args[1])) or not (
        box := _pure_maker(fetch.result)
    ):
        return
    kinds = {(array.dtype, array.ndim) for array in written.arrays}
    held = [arg for arg in box.args if arg.is_array and (arg.dtype, arg.ndim) in kinds]
    if held and _is_read_from(dataclasses.replace(written, maker=box, arrays=held), fetch, storage):
        raise UnsupportedError(
            "an array that is written through this array of objects is also read by another name",
            "Reach it in one way, or keep the arrays in a list.",
            fetch.position,
        )


def _may_be_changed_by_name(loan: Loan, block: Block) -> bool:
    """Whether one of its lists may be an outside list that the function changes."""
    lists = (ref for ref in trace.outside_refs.values() if ref.cls is list)
    changed = [ref.origin for ref in lists if ref.origin and ref.site in trace.changed_sites]
    if loan.lists is None or not changed or not is_fetch(loan.maker):
        return False
    reached = reach.Reach(reach.examples_given_to([loan.maker], block))
    return any(reached.surely_includes(step.example) for step in changed)


def _may_be_one(a: Loan, b: Loan) -> bool:
    have_lists = a.lists is not None and b.lists is not None
    return have_lists or any(x.type == y.type for x in a.arrays for y in b.arrays)


def _may_differ(loan: Loan, calls: list[Op], storage: Storage) -> bool:
    maker = loan.maker
    later = [op for op in calls if storage.start[op] > storage.start[maker]]
    if not _is_changed(loan, storage):
        first = next(filter(_may_change_objects, later), None)
        if first is None or loan.lists is not None:
            return first is not None
        return _is_read_from(loan, first, storage)
    if not is_fetch(maker):
        return _is_list_changed(loan) or any(map(_may_change_objects, later))
    if (loan.is_in_place or _is_list_changed(loan)) and _pure_maker(maker.result) is None:
        return True  # the object may outlast the call
    if _is_list_changed(loan) and _is_opaque_array(maker.args[1]):
        return True  # the array may be returned, or be a part of a sparse matrix
    if any(_may_store(op, loan) for op in calls if _may_change_objects(op)):
        return True
    loops = {op for op in storage.ancestors(maker) if op.is_a(ops.Loop)}
    later += [op for op in calls if not loops.isdisjoint(storage.ancestors(op))]
    return any(_may_read(op, maker) for op in later)


def _may_store(call: Op, loan: Loan) -> bool:
    """Whether `call` may put one of the program's own arrays where `loan` is fetched from."""
    is_given = _source(loan.maker.result) in map(_source, [*call.args, *call.results])
    return is_given and any(
        a.is_array and a.dtype == b.dtype for a in call.args for b in loan.arrays
    )


def _is_list_changed(loan: Loan) -> bool:
    return loan.lists in trace.changed_sites or loan.lists in trace.hints.lists


def _is_changed(loan: Loan, storage: Storage) -> bool:
    writers = (op for array in loan.arrays for op in storage.writers(array))
    return _is_list_changed(loan) or not all(op.is_a(ops.Callback) for op in writers)


def _is_read_from(loan: Loan, call: Op, storage: Storage) -> bool:
    """Whether one of the arrays may still be in use once `call` has run."""
    classes = set(map(storage.find, loan.arrays))
    around = set(storage.ancestors(call)) - set(storage.ancestors(loan.maker))
    since = min(storage.start[op] for op in around)
    users = (op for op, time in storage.start.items() if time >= since and op is not call)
    is_used = any(storage.find(arg) in classes for op in users for arg in op.args if arg.is_array)
    return is_used or any(map(storage.flows, loan.arrays))


def _may_change_objects(call: Op) -> bool:
    return call.effect is Effect.OPAQUE and not call.as_a(ops.Callback).only_checks


def _may_read(call: Op, fetch: Op) -> bool:
    """Whether `call` may look at the part that `fetch` has given."""
    if call.as_a(ops.Callback).place is None:  # one of the compiler's own
        return False
    if not is_fetch(call):
        return call.effect is Effect.OPAQUE or _source(fetch.result) in map(_source, call.args)
    keys = [op.args[-1] for op in (call, fetch)]
    is_by_position = any(ops.callee(op) is way for op in (call, fetch) for way in _BY_POSITION)
    if is_by_position and ops.callee(call) is not getattr:  # so another key may lead to it too
        return True
    if not all(isinstance(key, Const) for key in keys):
        return True
    return repr(keys[0].value) == repr(keys[1].value)  # type: ignore[attr-defined]


def _source(value: Value) -> Value:
    """The object of which `value` is a part."""
    op = value.op
    is_part = op is not None and is_object(value) and (is_fetch(op) or _is_check(op))
    return _source(op.args[1]) if is_part and op is not None else value


def _pure_maker(part: Value) -> Op | None:
    """The call that makes anew, in each run, the object from which `part` is fetched."""
    op = _source(part.op.args[1]).op if part.op else None
    is_call = op is not None and op.is_a(ops.Callback) and op.as_a(ops.Callback).place is not None
    return op if op and is_call and op.effect is Effect.PURE else None


def keep_sources(block: Block) -> None:
    """A repeated run is given the parts that it fetched before, so it needs the same container."""
    fetches = [op for op in block.walk() if op.effect is Effect.ORDERED and is_fetch(op)]
    for fetch in fetches:
        maker = _pure_maker(fetch.result)
        if maker is not None and _must_be_kept(fetch.args[1], maker, block):
            callback = maker.as_a(ops.Callback)
            maker.primitive = dataclasses.replace(callback, effect=Effect.ORDERED, only_looks=True)


def _must_be_kept(container: Value, maker: Op, block: Block) -> bool:
    if not _is_opaque_array(container):
        return attributes.class_of(container) in (dict, list)
    if not object_example(container).dtype.hasobject:
        return False
    arrays = [arg for arg in maker.args if arg.is_array]  # a later run has others in their place
    storage = Storage.of(block) if arrays else None
    return not any(storage and storage.overwritten_after(array, maker) for array in arrays)


def _is_check(op: Op) -> bool:
    return op.is_a(ops.Callback) and op.as_a(ops.Callback).only_checks
