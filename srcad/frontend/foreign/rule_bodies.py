"""The body of a function that has a rule. To the rest of the program it only computes results."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from srcad import ops
from srcad.analysis.storage import Storage, root
from srcad.errors import UnsupportedError
from srcad.frontend.foreign import reach, showing
from srcad.frontend.model import merging, outer_changes, structures
from srcad.frontend.model.trace import trace
from srcad.frontend.model.values import Datum, Heap, is_numeric
from srcad.frontend.numpy import result_types
from srcad.frontend.python import read_ahead
from srcad.ir import builder
from srcad.ir.nodes import Block, Const, Op, Value, free_values, operands, substitute
from srcad.ir.primitive import Effect
from srcad.ir.types import ListOf, is_inexact
from srcad.passes.aliasing import settle_views
from srcad.runtime import portable, support


class Leftovers:
    """The values that a body leaves in objects, such as a count or what it keeps for its rule.

    They become its last results, which have no derivative.
    """

    def __init__(self, primal: Block, before: Heap, result: Datum, name: str) -> None:
        changed = [ref for ref, held in trace.heap.items() if held is not before.get(ref)]
        returned = outer_changes.objects_within([result], trace.heap)
        self._holders = [ref for ref in changed if ref in before or ref.origin or ref in returned]
        self._before = before
        self._refusal = UnsupportedError(
            f"`{name}` has a custom rule, which does not cover a value that it leaves in an object",
            "Return that value, alone or in a tuple, a list, a dict or a dataclass.",
            builder.cursor.position,
        )
        self._positions: dict[Value, int] = {}
        made = merging.defined_in(primal)

        def note(value: Value) -> Value:
            if value in made and value not in self._positions:
                self._positions[value] = len(primal.results)
                with builder.building(primal):
                    primal.results.append(ops.copy(value, "K"))
            return value

        heap, trace.heap = trace.heap, dict(trace.heap)
        outer_changes.replace_values(self._holders, before, note)
        trace.heap = heap

    def take_from(self, op: Op) -> None:
        """Give the objects the results of `op`, in place of the values inside it."""
        if not self._positions:
            return
        taken = {value: self._underived(op.results[k]) for value, k in self._positions.items()}
        outer_changes.replace_values(self._holders, self._before, lambda v: taken.get(v, v))

    def _underived(self, value: Value) -> Value:
        if not is_inexact(value.type):
            return value
        function = own_copy if value.is_array else support.itself
        call = ops.callback(function, [value], types=[value.type], refusal=self._refusal)
        call.derived = True  # so that it goes if nothing reads it
        return call.result


def second_names(
    function: Datum, arguments: tuple[Datum, ...], kwargs: Mapping[str, Datum]
) -> dict[Value, Value]:
    """A copy of each argument that the body can reach in another way, as through its closure."""
    if result_types.DIFFERENTIATED not in trace.path:
        return {}
    leaves = structures.leaves(arguments)
    others = [leaf for leaf in leaves if not isinstance(leaf, Value)]
    reached = read_ahead.inputs_of((function, *others, *kwargs.values(), *showing.pending())).values
    floats = (leaf for leaf in leaves if isinstance(leaf, Value) and is_inexact(leaf.type))
    shared = [leaf for leaf in floats if leaf in reached and not isinstance(leaf, Const)]
    return {leaf: ops.variable(leaf) for leaf in shared}


def renamed(arguments: tuple[Datum, ...], copies: dict[Value, Value]) -> Any:
    def leaf(old: Datum) -> Datum:
        return copies.get(old, old) if isinstance(old, Value) else old

    return structures.map_leaves(leaf, arguments) if copies else arguments


def tell_uses_apart(primal: Block, copies: dict[Value, Value]) -> dict[Value, Value]:
    """Give the body its arguments back. Their other uses, which the rule does not cover, get the
    copies if a result moves with them. Differentiation refuses those that need a derivative."""
    swaps = {copy: argument for argument, copy in copies.items()}
    swaps |= {argument: copy for argument, copy in copies.items() if _moves_with(argument, primal)}
    if swaps:
        substitute(primal.ops, swaps)
        primal.results = [swaps.get(value, value) for value in primal.results]
    return swaps


def _moves_with(source: Value, primal: Block) -> bool:
    storage = Storage.of(primal)
    moving, count = {storage.find(source)}, 0
    while count < len(moving):
        count = len(moving)
        for op in storage.start:
            for flow in op.primitive.flows(op):
                if storage.find(flow.source) in moving:
                    moving.add(storage.find(flow.target))
            if not op.regions and moving.intersection(map(storage.find, op.primitive.inputs(op))):
                made = (*op.results, *op.primitive.written(op))
                moving.update(storage.find(v) for v in made if not _is_whole_number(v))
    return any(storage.find(result) in moving for result in primal.results)


def _is_whole_number(value: Value) -> bool:
    return is_numeric(value) and not isinstance(value.type, ListOf) and not is_inexact(value.type)


def make_pure(primal: Block, name: str) -> Storage:
    """Opaque code in it gets copies, and what that writes to them stays inside the body."""
    opaque, storage = reach.opaque_calls(primal), Storage.of(primal)
    calls = [op for op in opaque if not op.as_a(ops.Callback).only_checks]
    given = [(array, op) for op in calls for array in op.args if array.is_array]
    if any(_is_used_after(array, op, primal, storage) for array, op in given):
        _work_on_copies([array for array, _ in given], primal, storage)
        for op in calls:
            op.primitive = dataclasses.replace(op.as_a(ops.Callback), is_watched=True)
    else:
        for op in opaque:
            _confine(op, primal)
    for op in calls:
        showing.show_changes(op, primal)

    settle_views(primal)
    storage = Storage.of(primal)
    for op in storage.start:
        if not all(map(storage.is_local, op.primitive.written(op))):
            reason = f"`{name}` has a custom rule, but writes to an array that it did not make"
            raise UnsupportedError(reason, "Make it return a new array.", op.position)
    return storage


def _confine(call: Op, primal: Block) -> None:
    """Nothing reads what it may write, so the rest of the program need not mind its arrays."""
    callback = call.as_a(ops.Callback)
    reached = reach.Reach(reach.examples_given_to([call], primal))
    is_watched = reached.has_state() and not callback.only_checks
    call.primitive = dataclasses.replace(callback, effect=Effect.ORDERED, is_watched=is_watched)
    if ops.callee(call) is support.expect:  # the array may be one that the next call refills
        call.args[-1] = Const(True)
    with builder.before(call):
        originals, call.args = call.args, [ops.copy(arg, "K") for arg in call.args]
    outer = set(free_values(primal.ops))
    with builder.after(call):
        for original, copy in zip(originals, call.args):
            if original.is_array and (original in outer or root(original) in outer):
                _check_intact(copy, original)


def _check_intact(copy: Value, original: Value) -> None:
    ops.callback(
        require_intact, [copy, original], types=[], effect=Effect.ORDERED, only_checks=True
    )


def drop_needless_checks(block: Block) -> None:
    """Opaque code may spoil an argument that nothing reads afterwards, or use it for scratch."""
    checks = [op for op in block.walk() if ops.callee(op) is require_intact]
    storage = Storage.of(block) if checks else None
    for check in checks:
        assert storage is not None and check.block is not None
        is_needed = _is_read_outside_rules(check.args[2], check, block, storage)
        # A run that stops may be repeated by a program that reads on. Its journal needs the write.
        if is_needed or any(ops.callee(op) is support.surprise for op in storage.start):
            for call in (op for op in check.block.ops if check.args[1] in op.args):
                if call.is_a(ops.Callback) and call.as_a(ops.Callback).place is not None:
                    call.primitive = dataclasses.replace(call.as_a(ops.Callback), is_watched=True)
        if not is_needed:
            check.block.ops.remove(check)


def _is_read_outside_rules(array: Value, check: Op, block: Block, storage: Storage) -> bool:
    base = root(array)
    made = storage.start.get(base.op, 0) if base.op else 0
    around = (op for op in storage.ancestors(check) if op.is_a(ops.Loop))
    since = min(storage.start[op] for op in (check, *around) if storage.start[op] > made)
    if base.op is None and base not in trace.inputs:  # each turn of a loop has its own
        since = storage.start[check]
    readers = (
        op
        for op, time in storage.start.items()
        if time > since and not (op.is_view or op.is_a(ops.Dim) or op.regions)
        if not any(holder.is_a(ops.Custom) for holder in storage.ancestors(op))
    )
    used = [*block.results, *(arg for op in readers for arg in op.args)]
    return any(root(value) is base for value in used)


@portable
def require_intact(copy: Any, original: Any) -> None:
    if copy.tobytes() != original.tobytes():
        raise UnsupportedError(
            "a function with a custom rule has written to an array that it did not make",
            "Give the opaque code a `.copy()`.",
        )


def _is_used_after(array: Value, call: Op, primal: Block, storage: Storage) -> bool:
    loops = [op for op in storage.ancestors(call) if op.is_a(ops.Loop)]
    since = storage.start[loops[-1] if loops else call]
    later = (op for op, time in storage.start.items() if time > since and not op.is_a(ops.Dim))
    used = [*primal.results, *(arg for op in later for arg in operands(op))]
    return storage.flows(array) or any(root(value) is root(array) for value in used)


def _work_on_copies(arrays: list[Value], primal: Block, storage: Storage) -> None:
    classes = set(map(storage.find, arrays))
    outer = [v for v in free_values(primal.ops) if v.is_array and storage.find(v) in classes]
    with builder.building() as prologue:
        copies = {array: ops.copy(array, "K") for array in outer}
    substitute(primal.ops, copies)
    primal.insert(0, prologue.ops)
    with builder.building(primal):
        for array, copy in copies.items():
            _check_intact(copy, array)


@portable
def own_copy(array: Any) -> Any:
    return array.copy("K")
