"""The body of a function that has a rule. To the rest of the program it only computes results."""

from __future__ import annotations

import dataclasses
from typing import Any

from srcad import ops
from srcad.analysis.storage import Storage, root
from srcad.errors import UnsupportedError
from srcad.frontend.foreign import reach, showing
from srcad.frontend.model import merging, outer_changes
from srcad.frontend.model.trace import trace
from srcad.frontend.model.values import Datum, Heap
from srcad.ir import builder
from srcad.ir.nodes import Block, Const, Op, Value, substitute
from srcad.ir.primitive import Effect
from srcad.ir.types import is_inexact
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


def make_pure(primal: Block, name: str) -> Storage:
    """Opaque code in it gets copies, and what that writes to them stays inside the body."""
    opaque = reach.opaque_calls(primal)
    for op in opaque:
        op.primitive = dataclasses.replace(op.as_a(ops.Callback), effect=Effect.ORDERED)
        if ops.callee(op) is support.expect:  # the array may be one that the next call refills
            op.args[-1] = Const(True)
    calls = [op for op in opaque if not op.as_a(ops.Callback).only_checks]
    for op in calls:
        reached = reach.Reach(reach.examples_given_to([op], primal))
        op.primitive = dataclasses.replace(op.as_a(ops.Callback), is_watched=reached.has_state())
        _give_copies(op, primal)
        with builder.before(op):
            op.args += showing.show_changes(reached)

    settle_views(primal)
    storage = Storage.of(primal)
    for op in storage.start:
        if not all(map(storage.is_local, op.primitive.written(op))):
            reason = f"`{name}` has a custom rule, but writes to an array that it did not make"
            raise UnsupportedError(reason, "Make it return a new array.", op.position)
    return storage


def _give_copies(call: Op, primal: Block) -> None:
    for array in dict.fromkeys(arg for arg in call.args if arg.is_array):
        storage = Storage.of(primal)
        is_read_again = _is_read_after(array, call, primal, storage)
        with builder.before(call):
            given = ops.callback(own_copy, [array]).result
        call.args = [given if arg is array else arg for arg in call.args]
        if not is_read_again:
            continue
        with builder.after(call):
            left = ops.callback(own_copy, [given], types=[array.type], effect=Effect.ORDERED).result
            ops.store(array, [], left)
        if not storage.is_local(array):
            _work_on_copy(root(array), primal, storage)


def _is_read_after(array: Value, call: Op, primal: Block, storage: Storage) -> bool:
    loops = [op for op in storage.ancestors(call) if op.is_a(ops.Loop)]
    since = storage.start[loops[-1] if loops else call]
    later = (op for op, time in storage.start.items() if time > since and not op.is_a(ops.Dim))
    used = [*primal.results, *(arg for op in later for arg in op.args)]
    return any(v.is_array and storage.find(v) == storage.find(array) for v in used)


def _work_on_copy(array: Value, primal: Block, storage: Storage) -> None:
    outer = [
        arg
        for op in storage.start
        for arg in op.args
        if arg.is_array and arg.op not in storage.start and storage.find(arg) == storage.find(array)
    ]
    inner = {param for op in storage.start for region in op.regions for param in region.params}
    with builder.building() as prologue:
        copies = {v: ops.copy(v, "K") for v in dict.fromkeys(outer) if v not in inner}
    substitute(primal.ops, copies)
    primal.insert(0, prologue.ops)


@portable
def own_copy(array: Any) -> Any:
    return array.copy("K")
