"""`deepcopy` makes two copies of what it also finds in a list of run-time length, or inside an
opaque object. Where a later change could tell, the run checks that nothing is found twice."""

from __future__ import annotations

import dataclasses
from copy import deepcopy

from srcad import ops
from srcad.analysis.storage import Storage
from srcad.errors import UnsupportedError
from srcad.frontend.foreign import reach
from srcad.frontend.model import lifting
from srcad.frontend.model.companions import Companions, ItemCompanions, Names, numbering
from srcad.frontend.model.signature import Step
from srcad.frontend.model.trace import trace
from srcad.frontend.model.values import Datum, DynamicList, Place, Ref, is_array
from srcad.ir import builder
from srcad.ir.nodes import Block, Op, Value
from srcad.ir.primitive import Effect
from srcad.ir.types import INT
from srcad.runtime import portable


@dataclasses.dataclass
class Copies:
    """Those that are made with one memo."""

    home: Block
    place: Place  # which becomes a hint if the copy of an object from outside is changed
    # For each copy, an operation on its original, whose operands a finished loop has renamed.
    readers: dict[Value, Op | None] = dataclasses.field(default_factory=dict)
    outside: list[Step] = dataclasses.field(default_factory=list)
    opaque: list[Op] = dataclasses.field(default_factory=list)

    def original(self, copy: Value) -> Value:
        reader = self.readers[copy]
        assert reader is not None
        return reader.args[0]


def note(memo: Ref, original: Datum, copy: Datum) -> None:
    copies = trace.deep_copies[memo]
    if isinstance(original, DynamicList) and isinstance(copy, DynamicList):
        copies.readers[copy.columns[0]] = ops.list_len(original.columns[0]).op
    elif is_array(original) and is_array(copy):
        copies.readers[copy] = copy.op
    elif isinstance(original, Ref) and original.origin and isinstance(copy, Ref):
        copies.outside.append(original.origin)
        copy.keepers += () if copy is original else (copies.place,)


def note_calls(memo: Ref, emitted: list[Op]) -> None:
    trace.deep_copies[memo].opaque += [op for op in emitted if ops.callee(op) is deepcopy]


def begin(memo: Ref) -> None:
    trace.deep_copies.setdefault(memo, Copies(builder.cursor.block, (*trace.site(), "changed")))


def check(block: Block) -> None:
    blocks = {block, *(region for op in block.walk() for region in op.regions)}
    for memo, copies in list(trace.deep_copies.items()):
        if copies.home in blocks:
            del trace.deep_copies[memo]
            _check(copies, block)


def _check(copies: Copies, block: Block) -> None:
    storage, names = Storage.of(block), Names(block, with_lists=True)
    inside = set(copies.home.walk())
    made = {copy: copy.op for copy in copies.readers if copy.op and copy.op in inside}
    opaque = [op for op in copies.opaque if op in inside]
    makers = {*made.values(), *opaque}
    span = [op for op in copies.home.ops if not makers.isdisjoint(op.walk())]
    if not span:
        return
    is_written = any(storage.overwritten_after(copy, span[-1], inclusive=False) for copy in made)
    items = {copy for copy in made if _may_be_item(copies.original(copy), names)}
    if items and is_written:
        with numbering(ItemCompanions, names) as numbers:
            _require_distinct(copies, made, items, span, numbers)
    later = (op for op, time in storage.start.items() if time > storage.end[span[-1]])
    if is_written or copies.place in trace.hints.static or any(map(_may_change_objects, later)):
        arrays = [copies.original(copy) for copy in made if copy.is_array and made[copy] in span]
        arrays = [array for array in arrays if not _is_made_by(array, span, storage)]
        for call in opaque if arrays or copies.outside else ():
            with builder.before(call):
                given = [call.args[1], [*arrays, *map(lifting.as_object, copies.outside)]]
                ops.callback(_require_unheld, given, {}, [], Effect.ORDERED, only_checks=True)


def _may_be_item(original: Value, names: Names) -> bool:
    return any(one.op and one.op.is_a(ops.ListGet, ops.ListPop) for one in names.origins(original))


def _may_change_objects(op: Op) -> bool:
    return reach.is_watched(op) and not op.as_a(ops.Callback).only_checks


def _is_made_by(array: Value, span: list[Op], storage: Storage) -> bool:
    return array.op in storage.start and storage.start[array.op] >= storage.start[span[0]]


def _require_distinct(
    copies: Copies, made: dict[Value, Op], items: set[Value], span: list[Op], numbers: Companions
) -> None:
    with builder.before(span[0]):
        of_items, of_others = ops.list_new(INT), ops.list_new(INT)
    with builder.after(span[-1]):
        ops.callback(
            require_found_once, [of_items, of_others], {}, [], Effect.ORDERED, only_checks=True
        )
    for copy, maker in made.items():
        number = numbers.of(copies.original(copy))
        with builder.before(maker):
            ops.list_append(of_items if copy in items else of_others, number)


@portable
def require_found_once(items: list[int], others: list[int]) -> None:
    if len(set(items)) < len(items) or not set(items).isdisjoint(others):
        raise UnsupportedError(
            "`deepcopy` would make two of an item that it finds twice, since it is in a list whose "
            "length the data decides",
            "Copy each item on its own.",
        )


def _require_unheld(holder: object, others: list[object]) -> None:
    reached = reach.Reach([holder])
    if any(reached.surely_includes(other) for other in others):
        raise UnsupportedError(
            "`deepcopy` would make two of an object that it also finds inside an opaque one",
            "Copy the two separately, or use a list or a dict for the container.",
        )
