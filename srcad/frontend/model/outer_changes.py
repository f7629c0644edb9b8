"""What becomes of the changes that a function makes to objects that it did not create.

Under `jit` they all take effect. A differentiated function works on copies of its arguments and of
every array. Its changes to captured numbers, such as a call counter, take effect unless it also
changes captured arrays, in which case it works on a copy of all its captured state.
"""

from __future__ import annotations

import collections
import dataclasses
import operator
import threading
import types
from collections.abc import Callable
from typing import Any

from srcad import ops
from srcad.analysis.storage import Storage, root
from srcad.errors import UnsupportedError
from srcad.frontend.foreign import callbacks, lazy_values, reach
from srcad.frontend.model import (
    flow,
    lifting,
    logged,
    merging,
    promotion,
    real_objects,
    second_names,
)
from srcad.frontend.model.companions import Companions, Names
from srcad.frontend.model.payloads import DictPayload, shown_by
from srcad.frontend.model.recipes import Recipe, values_in
from srcad.frontend.model.registry import TRANSFORMATIONS
from srcad.frontend.model.reifying import Made, identity_of, keeping_outside_objects, recipe
from srcad.frontend.model.signature import Step
from srcad.frontend.model.trace import Exit, Restart, refuse, trace
from srcad.frontend.model.values import (
    UNBOUND,
    Bound,
    Choice,
    Closure,
    Datum,
    DynamicList,
    Heap,
    Host,
    Iterator,
    Poison,
    Ref,
    Thrown,
    is_dict,
    is_list,
    is_static,
    same_tuple,
)
from srcad.ir import builder
from srcad.ir.nodes import Block, Const, Op, Value
from srcad.ir.primitive import Aliasing, Effect
from srcad.ir.types import BOOL, INT, Scalar
from srcad.runtime import cleanups, support


def _discard(variables: dict[str, Any], name: str) -> None:
    variables.pop(name, None)


_CLEARS = dict.clear, collections.OrderedDict.clear, DictPayload.clear
_SETTERS = setattr, object.__setattr__, type.__setattr__, operator.setitem, _discard, *_CLEARS


def is_captured(ref: Ref) -> bool:
    return ref.origin is not None and not ref.origin.is_argument


def objects_within(roots: list[Datum], heap: Heap, through_code: bool = False) -> set[Ref | Step]:
    """The objects that these lead to."""
    found: set[Ref | Step] = set()
    pending = list(roots)
    while pending:
        item = pending.pop()
        if isinstance(item, Choice):
            pending += item.options
        elif isinstance(item, tuple | dict):
            pending += item.values() if isinstance(item, dict) else item
        elif through_code and isinstance(item, Closure | Bound):
            pending += [item.parent] if isinstance(item, Closure) else [item.function, item.args]
        elif isinstance(item, Iterator):
            pending.append(item.state)
        elif isinstance(item, Ref | Step) and item not in found:
            found.add(item)
            pending += [heap.get(item), *item.candidates] if isinstance(item, Ref) else []
    return found


def replace_values(changed: list[Ref], before: Heap, replace: Callable[[Value], Value]) -> None:
    """In these objects, and in those that they hold which are newer than the heap `before`."""
    held = objects_within(list(changed), trace.heap, through_code=True)
    for ref in [ref for ref in trace.heap if ref in changed or (ref in held and ref not in before)]:
        trace.heap[ref] = _outliving(trace.heap[ref], replace)


def _is_simple(value: Datum) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_simple, value))
    if isinstance(value, Choice):
        return _is_simple(value.options)
    return is_static(value) or isinstance(value, Value | Step | Host)


def has_plain_changes(ref: Ref, floats_too: bool = False) -> bool:
    """Whether it has been given only constants and integers."""
    return are_plain(tuple(changes_of(ref).values()), floats_too)


def are_plain(new: tuple[Datum, ...], floats_too: bool) -> bool:
    return _is_simple(new) and all(
        value.type in (INT, BOOL) or (floats_too and isinstance(value.type, Scalar))
        for value in values_in(recipe(new))
    )


def _outliving(held: Any, keep: Callable[[Value], Value]) -> Any:
    """The contents of an object, in values that the clean-up of their block will not remove."""
    if isinstance(held, dict):
        return {key: _outliving(item, keep) for key, item in held.items()}
    if isinstance(held, tuple):
        return same_tuple(held, [_outliving(item, keep) for item in held])
    if isinstance(held, Choice):
        return Choice(keep(held.tag), _outliving(held.options, keep))
    if isinstance(held, DynamicList):
        return dataclasses.replace(held, columns=_outliving(held.columns, keep))
    return keep(held) if isinstance(held, Value) else held


def changes_captured_arrays(captured: list[Ref], before: Heap, block: Block) -> bool:
    """Whether the block, which began with the heap `before`, writes to one or stores one."""
    if not captured:
        return False
    storage = Storage.of(block)
    arrays = [array for array, step in trace.inputs.items() if not step.is_argument]
    writers = (op for array in arrays if storage.is_written(array) for op in storage.writers(array))
    # Opaque code counts as a writer of all that it may reach, and works on no copy.
    if not all(op.is_a(ops.Callback) and reach.is_watched(op) for op in writers):
        return True
    return any(
        value.is_array and not lazy_values.is_one(ref, key, new, before, block)
        for ref in captured
        for key, new in changes_of(ref).items()
        if new is not lazy_values.earlier(ref, key, before)
        for value in values_in(recipe(new))
    )


def written_inputs(block: Block) -> list[Value]:
    storage = Storage.of(block)
    return [array for array in trace.inputs if storage.is_written(array)]


def changes_of(ref: Ref) -> dict[Any, Any]:
    held = lifting.contents(ref)
    entries = dict(enumerate(held)) if isinstance(held, tuple) else held
    return {key: value for key, value in entries.items() if not isinstance(value, Step)}


def keep_from_opaque_code(changed: list[Ref], block: Block) -> None:
    """The changes reach the real objects only at the end, so opaque code would miss them."""
    opaque = [op for op in reach.opaque_calls(block) if not op.as_a(ops.Callback).only_checks]
    if not changed or not opaque:
        return
    roots = reach.examples_given_to(opaque, block)
    if are_within_reach(changed, roots):
        given = filter(None, (trace.outside_refs.get(id(root)) for root in roots))
        real_objects.leave(given, reach.MISSED_CHANGE, reach.WAY_OUT)
        raise UnsupportedError(reach.MISSED_CHANGE, reach.WAY_OUT, opaque[0].position)
    reach.check_on_every_call(opaque, block, _targets(changed))


def _targets(changed: list[Ref]) -> list[reach.Target]:
    return [(ref.origin, tuple(changes_of(ref))) for ref in changed if ref.origin]


def are_within_reach(changed: list[Ref], roots: list[object]) -> bool:
    """Whether code that starts from the real objects `roots` could see any of the changes."""
    reached = reach.Reach(roots)
    return any(reached.includes(step.example, keys) for step, keys in _targets(changed))


def guard_against_aliases(changed: list[Ref]) -> None:
    second_names.join_variables(changed)
    steps = trace.signature.steps
    appended = [ref for ref in trace.outside_refs.values() if ref in trace.appended]
    for ref in (*changed, *appended):
        for other in trace.outside_refs.values():
            if other.cls is types.MappingProxyType and _shows(other, ref):
                _read_through(other, ref)
            if other is not ref and other.cls is ref.cls:
                origins = [r.origin for r in (ref, other) if r.origin and r.site[0] == "outside"]
                if len(origins) == 2:
                    earlier, later = sorted(origins, key=steps.index)
                    later.check("differs", earlier)


def _shows(proxy: Ref, ref: Ref) -> bool:
    if proxy.origin is None or ref.origin is None or proxy not in trace.initial_contents:
        return False
    return shown_by(proxy.origin.example) is ref.origin.example


def _read_through(proxy: Ref, shown: Ref) -> None:
    """Start again, to read the dict itself. Finding that takes Python on every call."""
    is_plain = shown.cls in (dict, collections.OrderedDict) and shown.site[0] == "outside"
    if not is_plain or proxy.site in trace.hints.observed:
        refuse(
            "cannot follow a read-only view of a mapping that the function changes",
            "Read the mapping itself.",
        )
    trace.hints.observed[proxy.site] = True
    raise Restart


def finish_in_place(block: Block) -> Made:
    """End a call whose changes all take effect. Gives the new objects that it has stored."""
    changed = _changed_outside()
    guard_against_aliases(changed)
    keep_from_opaque_code(changed, block)
    return write_back(changed)


def _changed_outside() -> list[Ref]:
    return [ref for ref in trace.heap if ref.origin is not None]


def has_made_any() -> bool:
    """Whether some path has changed an outside object, or would if an operation failed."""
    outside = *trace.outside_refs.values(), *trace.namespaces.values(), *trace.initial_contents
    return trace.cleans_up_outside or any(ref.site in trace.changed_sites for ref in outside)


def has_written_any() -> bool:
    """Whether `check_writable` has found a write to an outside array."""
    return any(step.checks[0][1].writable for value, step in trace.inputs.items() if value.is_array)


def is_in_place() -> bool:
    """Whether `jit` is the only transformation around the code that is being interpreted."""
    return transformations() == {"jit"}


def transformations() -> set[str]:
    entries = {frame.closure.function for frame, _ in trace.frames if frame.closure}
    return {entry.__name__ for entry in entries & TRANSFORMATIONS}


def keep_before_error() -> list[Ref]:
    """An exception is about to end the call. Stores the changed objects, and gives them."""
    changed = [ref for ref in _changed_outside() if not isinstance(trace.heap[ref], Poison)]
    if not is_in_place():
        changed = [ref for ref in changed if is_captured(ref)]
        if any(map(_replaces_an_array, changed)):
            return []
    write_back(changed)
    return changed


def _replaces_an_array(ref: Ref) -> bool:
    """Whether it has been given an array, other than where it was found to hold nothing."""
    return any(
        value.is_array and not lazy_values.was_found_empty(ref, key)
        for key, new in changes_of(ref).items()
        for value in values_in(recipe(new))
    )


def store_if_changed() -> None:
    """The same statement may go on to fail, or the test of its loop."""
    if any(held is not trace.stored_early.get(ref) for ref, held in _to_be_stored().items()):
        store_early()


def _to_be_stored() -> Heap:
    reached = objects_within(list(_changed_outside()), trace.heap)
    return {ref: held for ref, held in trace.heap.items() if ref in reached}


def store_early() -> None:
    """An operation is going to fail, perhaps the next. Store what its error would leave behind."""
    handlers = trace.handlers
    trace.stored_early = _to_be_stored()
    if not handlers and not _changed_outside():
        return

    def unwind() -> None:
        trace.exit = Exit()
        for k in reversed(range(len(handlers))):
            trace.handlers, trace.exit = handlers[:k], Exit()
            handlers[k].lets_pass(Thrown(trace.hints.failure, (), {}))
        keep_before_error()

    trace.hints.stores_early = False  # not again within the clean-ups
    try:
        path = flow.run_path(unwind, trace.heap)
    finally:
        trace.hints.stores_early = True
    is_harmless = all(is_store(op) or _leaves_no_trace(op) for op in path.block.walk())
    is_stored = is_harmless and not path.raises
    if is_stored:
        builder.append([op for op in path.block.ops if not op.is_a(ops.Checkpoint)])
    ops.callback(cleanups.note_stores, [is_stored], None, [], Effect.ORDERED, only_checks=True)


def _leaves_no_trace(op: Op) -> bool:
    return not (op.effect.is_observable or op.primitive.written(op))


def is_store(op: Op) -> bool:
    """Whether `write_back` has emitted it."""
    is_setter = any(ops.callee(op) is setter for setter in _SETTERS)
    return is_setter and op.effect is Effect.ORDERED and op.as_a(ops.Callback).place is None


def write_back(refs: list[Ref], is_wanted: Callable[[Any], bool] = lambda name: True) -> Made:
    """Store the containers, and the wanted attributes of the other objects."""
    made: Made = {}

    def emit(function: Callable[..., Any], *args: Datum) -> None:
        if args[-1] is UNBOUND:
            return
        promotion.store(values_in(recipe(args[-1])))
        given = [_with_identities(arg, made) for arg in args]

        def store() -> None:
            ops.callback(function, given, types=[], effect=Effect.ORDERED)

        flow.branch(_is_present(args[-1]), store, lambda: None)

    for ref in refs:
        assert ref.origin is not None
        is_first = ref.origin not in trace.passed_whole
        target = lifting.as_object(ref.origin)
        if is_list(ref):
            emit(operator.setitem, target, slice(None), lifting.contents(ref))
        elif is_dict(ref) and ref.site[0] == "outside" and _can_be_updated(ref, is_first):
            initial = lifting.initial_contents(ref)
            for key, value in lifting.contents(ref).items():
                if key not in initial or value is not initial[key]:
                    emit(operator.setitem, target, key, value)
        elif is_dict(ref) and ref.site[0] == "outside":
            merging.settle_order_if_possible(ref)
            emit(ref.cls.clear, target)  # type: ignore[attr-defined]
            for key, value in lifting.contents(ref).items():
                emit(operator.setitem, target, key, value)
        else:
            _withdraw_deleted(ref)
            setter = _plain_setter(type(ref.origin.example))
            for key, value in changes_of(ref).items():
                if is_wanted(key) and (variables := _behind_descriptor(ref, key)) is not None:
                    emit(operator.setitem, lifting.as_object(variables), key, value)
                elif is_wanted(key):
                    emit(setter, target, key, value)
    return made


def _withdraw_deleted(ref: Ref) -> None:
    """Remove the attributes that an earlier store may have added, if it may have lost them."""
    stored, changes = trace.stored_names.setdefault(ref, set()), changes_of(ref)
    gone = [key for key in stored if not _is_present_for_sure(changes.get(key, UNBOUND))]
    stored.update(changes)
    variables = lifting.namespace_of(ref) if gone else None
    if variables is None or type(variables.example) is not dict:
        return
    for key in sorted(key for key in gone if key not in variables.example):
        ops.callback(_discard, [lifting.as_object(variables), key], types=[], effect=Effect.ORDERED)


def _plain_setter(cls: type) -> Callable[..., Any]:
    """What stores a variable, past the hooks that have been followed."""
    if cls is dict:
        return operator.setitem
    if issubclass(cls, type) and isinstance(cls.__setattr__, types.FunctionType):
        return type.__setattr__
    return setattr if issubclass(cls, type | threading.local) else object.__setattr__


def _behind_descriptor(ref: Ref, name: Any) -> Step | None:
    """The object's `__dict__`, if assigning would run a setter that has had its turn already."""
    member = next((vars(base)[name] for base in ref.cls.__mro__ if name in vars(base)), None)
    is_slot = isinstance(member, types.MemberDescriptorType | types.GetSetDescriptorType)
    if is_slot or ref.site[0] != "outside" or not hasattr(type(member), "__set__"):
        return None
    return lifting.namespace_of(ref)


def _can_be_updated(mapping: Ref, is_first: bool) -> bool:
    """Whether it need not be cleared, which another thread could see. Live entries must not be."""
    entries, initial = lifting.contents(mapping), list(lifting.initial_contents(mapping))
    has_grown = list(entries)[: len(initial)] == initial and mapping not in trace.unordered
    has_grown = has_grown and all(_is_present_for_sure(entries[key]) for key in initial)
    is_live = any(isinstance(v, Step) and v.path in trace.hints.live for v in entries.values())
    if is_live and not has_grown:
        refuse(reach.MISSED_CHANGE, reach.WAY_OUT)
    return has_grown and (is_first or is_live)


def _is_present_for_sure(value: Datum) -> bool:
    options = value.options if isinstance(value, Choice) else (value,)
    return not any(option is UNBOUND for option in options)


def _is_present(value: Datum) -> Any:
    """Only some paths may have made an attribute or a key."""
    if not _is_present_for_sure(value):
        return flow.each_option(lambda option: option is not UNBOUND, value)
    return True


def _with_identities(value: Datum, made: Made) -> Any:
    """`value` as an operand, with one real object for each mutable one, however often stored."""

    def operand(plan: Recipe) -> Any:
        promotion.hand_to_python(values_in(plan))
        return callbacks.realised(plan)

    def real(part: Datum, usual: Callable[[Datum], Any]) -> Any:
        if not isinstance(part, Ref | DynamicList):
            return usual(part)
        if isinstance(part, Ref) and (entry := logged.real_object(part)) is not None:
            return entry
        if identity_of(part) not in made:
            made[identity_of(part)] = ops.callback(support.itself, [operand(usual(part))]).result
        return made[identity_of(part)]

    return operand(recipe(value, instead=keeping_outside_objects(real)))


def check_sparse_unwritten(block: Block) -> None:
    """A derivative writes to a copy of an outside array, which a sparse matrix would not hold."""
    held = [array for array, step in trace.inputs.items() if _is_of_sparse_matrix(step)]
    storage = Storage.of(block) if held else None
    for array in held:
        for op in storage.writers(array) if storage and array.is_array else ():
            if not op.is_a(ops.Callback):
                raise UnsupportedError(
                    "cannot differentiate after a write to a sparse matrix from outside",
                    "Make a new matrix from the changed entries.",
                    op.position,
                )


def _is_of_sparse_matrix(step: Step) -> bool:
    holder = type(step.parent.example if step.parent else None)
    return holder.__module__.startswith("scipy.sparse.")


def check_writable(originals: dict[Value, Value], block: Block, storage: Storage) -> None:
    """Writes to the keys stand for writes to the values, so they raise if those are read-only."""
    for array, original in originals.items():
        step = trace.inputs.get(original)
        stores = (
            [op for op in storage.writers(array) if not op.is_a(ops.Callback)]
            if array.is_array
            else []
        )
        if step is None or not stores:
            continue
        if getattr(step.example.flags, "writeable", True):
            step.checks[0][1].writable = True
            continue
        lifting.attribute(lifting.attribute(step, "flags"), "writeable").check("is", False)
        others = _other_memory(array, block)
        for op in stores:
            is_writable = others.of(root(op.primitive.written(op)[0]))
            with builder.before(op), builder.stamped(op.position, False):
                ops.require(is_writable, ValueError, "assignment destination is read-only")


def _other_memory(array: Value, block: Block) -> Companions:
    """Whether what a branch or a loop has chosen is surely apart from `array`."""
    names = Names(block)

    def is_apart(origin: Value) -> Value:
        base = root(origin)
        if base in names.mergers:
            return companions.of(base)
        is_fresh = base.op is not None and base.op.aliasing is Aliasing.NONE
        return Const(base is not array and (is_fresh or base in trace.inputs))

    companions = Companions(names, BOOL, is_apart)
    return companions
