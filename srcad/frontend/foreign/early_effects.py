"""An iterator that has been read ahead has made its changes and its draws too early.

That shows only where the function looks at them, so real code must have used it up by then.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection, Iterator
from typing import Any

from srcad import ops
from srcad.analysis.storage import Storage, is_memory, root
from srcad.frontend.foreign import draws, effects
from srcad.frontend.model import lifting, specialising
from srcad.frontend.model.trace import trace
from srcad.frontend.model.values import (
    UNBOUND,
    Choice,
    Closure,
    Datum,
    Poison,
    Ref,
    is_array,
    is_numeric,
    is_object,
)
from srcad.frontend.python import read_ahead
from srcad.ir import builder
from srcad.ir.nodes import Block, Const, Op, Value, as_value
from srcad.ir.primitive import Effect
from srcad.ir.types import BOOL, scalar_type
from srcad.runtime import loans


@dataclasses.dataclass
class Changes:
    """Those that may wait."""

    check: Op  # follows the call, unless `place_checks` finds the places where they are read
    markers: list[Value]


def require_used_up(real: Value, reading: read_ahead.Reading) -> Op:
    args = [real, reading.ends_at_last_item]
    return ops.callback(loans.require_used_up, args, {}, [], Effect.ORDERED, only_checks=True)


def mark(real: Value, reading: read_ahead.Reading, given: Collection[Datum]) -> Changes | None:
    """Give each changed field a value of its own, whose uses are then the reads of it."""
    has_copies = any(isinstance(one, Closure) or one in reading.changed for one in given)
    fields = None if has_copies or reading.is_stale() else _changed_fields(reading)
    if fields is not None and (assume := specialising.assumption()) is not None:
        args = [real, reading.ends_at_last_item]  # most code takes all the items at once
        test = ops.callback(loans.is_used_up, args, {}, [BOOL], Effect.ORDERED, only_checks=True)
        assume(test.result)
        return None
    changes = Changes(require_used_up(real, reading), [])
    if fields is None:
        return None
    for (ref, name), old in fields.items():
        marked = _marked(trace.heap[ref][name], old)
        changes.markers.append(marked.tag if isinstance(marked, Choice) else marked)
        trace.heap[ref] = trace.heap[ref] | {name: marked}
    reading.watch(list(fields))
    return changes


def _changed_fields(reading: read_ahead.Reading) -> dict[tuple[Ref, str], Datum] | None:
    """Each with what it held before. None if some change cannot wait."""
    fields: dict[tuple[Ref, str], Any] = {}
    for ref, before in reading.changed.items():
        now = None if ref in trace.twins or ref.candidates else trace.heap.get(ref)
        if not (isinstance(now, dict) and isinstance(before, dict) and before.keys() <= now.keys()):
            return None
        for name, new in now.items():
            if name not in before:
                fields[ref, name] = lifting.original(ref, name)
            elif not read_ahead.is_same(before[name], new):
                fields[ref, name] = before[name]
    held = (trace.heap[ref][name] for ref, name in fields)
    return None if any(isinstance(new, Poison) or new is UNBOUND for new in held) else fields


def _marked(new: Datum, old: Datum) -> Value | Choice:
    """`new`, in a form about which nothing can be learnt without using a fresh value."""
    is_number = is_numeric(new) and not is_array(new) and new not in trace.promoted
    if is_number and as_value(new).type == _type_of(old):
        return ops.variable(as_value(new))
    tag, options = (new.tag, new.options) if isinstance(new, Choice) else (0, (new,))
    return Choice(ops.variable(as_value(tag)), (*options, UNBOUND))


def _type_of(old: Datum) -> object:
    return old.type if isinstance(old, Value) else scalar_type(getattr(old, "example", old))


def place_checks(
    maker: Op, reading: read_ahead.Reading, changes: Changes | None, block: Block, storage: Storage
) -> None:
    home = maker.block
    assert home is not None
    later = [op for op in home.walk() if storage.start.get(op, 0) > storage.start[maker]]
    sources = [draws.source_of(op) for op in reading.effects]
    readers = [op for op in later if any(_draws_from(op, source) for source in sources)]
    outlasts = reading.shares_items or any(_shuffles_others(op, reading) for op in reading.effects)
    outlasts |= not all(_is_private(source, home, block) for source in dict.fromkeys(sources))
    markers: set[Value] = set()
    written = {group for one in reading.written for group in storage.classes_within(one)}
    users = list(_users_of(written, block, storage)) if written else []
    if changes is not None and not any(op is maker or op.effect is Effect.OPAQUE for op in users):
        assert changes.check.block is not None
        changes.check.block.ops.remove(changes.check)
        markers = set(changes.markers)
        readers += [op for op in later if op in users or not markers.isdisjoint(op.args)]
        outlasts |= bool(written)
    check = functools.partial(require_used_up, maker.result, reading)
    for reader in dict.fromkeys(readers):
        with builder.before(reader):
            check()
    for region in (home, *(region for op in later for region in op.regions)):
        if not markers.isdisjoint(region.results) or (region is home and outlasts):
            with builder.building(region), builder.stamped(maker.position, False):
                check()


def _users_of(groups: set[object], block: Block, storage: Storage) -> Iterator[Op]:
    for op in block.walk():
        for memory in filter(is_memory, op.args):
            if not groups.isdisjoint(storage.classes_within(memory)):
                yield op


def _shuffles_others(draw: Op, reading: read_ahead.Reading) -> bool:
    """Whether it may write to more than the iterator's own arrays."""
    given = (arg for arg in draw.args[1:] if not isinstance(arg, Const))
    is_shared = any(is_object(arg) or root(arg) in reading.memory for arg in given)
    return draw.effect is Effect.OPAQUE and is_shared


def _draws_from(op: Op, source: object) -> bool:
    return source is not None and draws.source_of(op) is source


def _is_private(source: object, home: Block, block: Block) -> bool:
    """Whether it is a generator that is seeded in `home`, and is only drawn from."""
    seeding = source.op if isinstance(source, Value) else None
    if seeding is None or seeding.block is not home or not effects.is_seeder(ops.callee(seeding)):
        return False
    seeds = (arg for arg in seeding.args[1:] if is_object(arg))
    if not all(isinstance(seed, Const) and seed.value is None for seed in seeds):
        return False  # it may share the state of another
    regions = (block, *(region for op in block.walk() for region in op.regions))
    if any(source in region.results for region in regions):
        return False
    methods = {op.args[0].op for op in block.walk() if _draws_from(op, source)}
    return all(op in methods for op in block.walk() if source in op.args)
