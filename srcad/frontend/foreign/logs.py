"""Lists from outside that the function only appends to."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import io
import operator
import types
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from srcad import ops
from srcad.analysis.storage import Storage, is_memory, root
from srcad.frontend.foreign import reach
from srcad.frontend.foreign.trial_calls import object_example
from srcad.frontend.model import lifting, outer_changes, reifying
from srcad.frontend.model.companions import Companions, Names
from srcad.frontend.model.registry import REPORTING_PACKAGES
from srcad.frontend.model.trace import refuse, trace
from srcad.frontend.numpy import identity
from srcad.ir import builder
from srcad.ir.nodes import Block, Op, Value
from srcad.ir.primitive import Effect
from srcad.ir.types import OBJECT, is_inexact
from srcad.ops.calls import Channel
from srcad.runtime import portable

_REDIRECTIONS = contextlib.redirect_stdout, contextlib.redirect_stderr


def within_reach(opaque: list[Op], block: Block) -> list[Op]:
    """The appends whose items could come back through these opaque calls.

    That is assumed of all until it causes a refusal, since the search is repeated on every call.
    """
    calls = (op for op in block.walk() if op.is_a(ops.Callback))
    appends = [op for op in calls if op.as_a(ops.Callback).keeps_operands]
    if not appends or not trace.offer("private logs", anywhere=True):
        return appends
    reached = reach.Reach(reach.examples_given_to(opaque, block))
    private = {
        log: step for step, log in trace.passed_whole.items() if not reached.includes(step.example)
    }
    logs = dict.fromkeys(private[op.args[1]] for op in appends if op.args[1] in private)
    reach.check_on_every_call(opaque, block, [(step, ()) for step in logs])
    return [op for op in appends if op.args[1] not in private]


def link_to_readers(block: Block) -> None:
    """A call that is given the real log, as `random.choice` is, may give back what was appended."""
    calls = [op for op in block.walk() if op.is_a(ops.Callback)]
    appends = [op for op in calls if op.as_a(ops.Callback).keeps_operands]
    readers = (op for op in calls if op.as_a(ops.Callback).place and op not in appends)
    for reader in (op for op in readers if appends and op.effect is not Effect.OPAQUE):
        reached = reach.Reach(reach.examples_given_to([reader], block))
        read = [op for op in appends if reached.surely_includes(object_example(op.args[1]))]
        _link([reader, *read] if read else [])


def link_to_recorders(block: Block) -> None:
    """A number that is printed, logged or warned of may be caught, and parsed again."""
    calls = [op for op in block.walk() if op.is_a(ops.Callback)]
    reports = [op for op in calls if _is_report(ops.callee(op))]
    is_redirected = any(ops.callee(op) is one for op in calls for one in _REDIRECTIONS)
    for op in (op for op in calls if reports and any(is_inexact(v.type) for v in op.results)):
        sources = reach.objects_behind([op], block)
        if any(_may_hold_reports(source, is_redirected) for source in sources):
            _link([op, *reports])


def _is_report(function: object) -> bool:
    return function is print or lifting.package_of(function) in REPORTING_PACKAGES - {"time"}


def _may_hold_reports(value: Value, is_redirected: bool) -> bool:
    if value.op is None or not value.op.is_a(ops.Callback):
        return isinstance(object_example(value), io.StringIO)
    reads_file = value.op.as_a(ops.Callback).channel is Channel.FILE
    return ops.callee(value.op) is warnings.catch_warnings or (is_redirected and reads_file)


def _link(calls: list[Op]) -> None:
    for op in calls:
        callback = op.as_a(ops.Callback)
        op.primitive = dataclasses.replace(callback, channel=callback.channel or Channel.LOG)


def follow_writes(block: Block) -> None:
    """A log is given a copy of an array or a list. If that is written later or logged again, one
    copy serves each append, and is brought up to date where the original goes out of scope. If the
    array is stored or returned too, that copy takes its place."""
    appends = [op for op in block.walk() if op in trace.log_entries] if trace.log_entries else []
    if not appends:
        return
    trace.log_entries.difference_update(appends)
    storage, names = Storage.of(block), Names(block)
    twins: dict[Value, Value] = {}
    ways_out: dict[Value, list[Op | Block]] = {}
    boxes, handed_on = Companions(names, OBJECT, _box_of), dict[Value, None]()
    entries = [found for append in appends for found in _copies_for(append)]
    counts = collections.Counter(copying.args[-1] for _, _, copying in entries)
    for op, k, copying in entries:
        original = copying.args[-1]
        is_argument = identity.as_passed(original) is not original and original.op in storage.start
        passed = original.op.args[0] if original.op and is_argument else original
        if root(passed) in trace.inputs and not storage.is_written(original):
            op.args[k] = passed
            continue
        if original not in ways_out:
            ways_out[original] = _ways_out(original, block, storage, names)
        is_written = any(_is_written_later(arg, op, storage, names) for arg in copying.args)
        is_repeated = original is root(original) and (
            counts[original] > 1 or _is_in_later_loop(op, original, storage, names)
        )
        if not (is_written or ways_out[original] or is_repeated):
            continue
        is_new_view = original is not root(original) and (
            names.scope(original) is not names.scope(root(original))
        )
        if len(aliases := names.of(root(original))) > 1 or is_new_view:
            handed_on |= dict.fromkeys(aliases)
            box = boxes.of(root(original))
            with builder.before(op), builder.stamped(op.position, False):
                op.args[k] = _view_of(ops.callback(getattr, [box, "held"]).result, original)
                ops.callback(refresh, [op.args[k], original], types=[], effect=Effect.ORDERED)
            continue
        if original not in twins:
            twins[original] = _twin_of(copying, block, storage)
        with builder.before(op):
            op.args[k] = _refreshed(twins[original], _again(copying))
    for array in handed_on:
        box = boxes.of(array)
        with builder.building(names.scope(array)):
            _refreshed(box, array)
    for original, box in twins.items():
        for user in ways_out[original]:
            with builder.before(user) if isinstance(user, Op) else builder.building(user):
                held = _refreshed(box, original)
            given = user.args if isinstance(user, Op) else user.results
            given[:] = [held if value is original else value for value in given]


def _is_in_later_loop(reader: Op, memory: Value, storage: Storage, names: Names) -> bool:
    """Whether several turns of a loop may read one and the same array."""
    loops = [op for op in storage.ancestors(reader) if op.is_a(ops.Loop)]
    if not loops or memory.op not in storage.start or len(names.of(memory)) > 1:
        return False
    return loops[0] not in storage.ancestors(memory.op)


def _ways_out(array: Value, block: Block, storage: Storage, names: Names) -> list[Op | Block]:
    """The stores of an array, and the program if it returns it. None if it leaves in other ways."""
    is_own = array.is_array and array.op is not None and array is root(array)
    if not is_own or len(names.of(array)) > 1 or block is not trace.body or trace.hints.is_final:
        return []
    takers = [op for op in block.walk() if op.is_a(ops.Callback, ops.ListOperation)]
    given: dict[Op | Block, list[Value]] = {op: op.args for op in takers}
    given[block] = block.results
    found: list[Op | Block] = []
    for user, values in given.items():
        shared = {v for v in values if is_memory(v) and storage.find(v) is storage.find(array)}
        may_keep = isinstance(user, Op) and not outer_changes.is_store(user)
        if shared - {array} or (shared and may_keep):
            return []
        found += [user] if shared else []
    return found


def _box_of(original: Value) -> Value:
    return ops.callback(boxed, [original], effect=Effect.ORDERED).result


def _view_of(held: Value, view: Value) -> Value:
    """What `view` is to its root."""
    op = view.op
    if op is None or not op.is_view:
        return held
    if op.is_a(ops.Transpose):
        axes = op.as_a(ops.Transpose).axes
        return ops.callback(np.transpose, [_view_of(held, op.args[0]), axes]).result
    if op.is_a(ops.Reshape) and op.args[0] is root(view):
        return ops.callback(np.reshape, [held, tuple(op.args[1:])]).result
    if not op.is_a(ops.Index):
        refuse("cannot follow later writes to this view in a log", "Append a `.copy()`.")
    return ops.callback(
        operator.getitem, [_view_of(held, op.args[0]), tuple(ops.key_of(op))]
    ).result


def _copies_for(op: Op) -> Iterator[tuple[Op, int, Op]]:
    """The operations that copy something for `op`, each with its user and its place there."""
    for k, maker in enumerate(arg.op for arg in op.args):
        if maker is None:
            continue
        if maker.is_a(ops.Copy) or ops.callee(maker) is reifying.list_of_columns:
            yield op, k, maker
        elif maker.is_a(ops.Callback) and maker.as_a(ops.Callback).place is None:
            yield from _copies_for(maker)  # it builds an object around them


def _is_written_later(memory: Value, reader: Op, storage: Storage, names: Names) -> bool:
    is_foreign = memory.op is None and memory not in trace.inputs and memory not in names.mergers
    if not is_memory(memory) or is_foreign:
        return False

    def follows(write: Op, name: Value) -> bool:
        """A name for a new array has a new one in each turn of the loops around it."""
        is_new = name.op is not None and name not in names.mergers
        since = storage.start.get(name.op, 0) if name.op and is_new else 0
        around = (op for op in storage.ancestors(reader) if storage.start[op] > since)
        loops = {op for op in around if op.is_a(ops.Loop)}
        is_after = storage.start[write] > storage.start[reader] > since
        return is_after or not loops.isdisjoint(storage.ancestors(write))

    aliases = {root(name) for name in names.of(root(memory))}
    return any(
        follows(write, root(write.args[0]))
        for write in storage.writers(memory)
        if write.is_a(ops.Store, ops.Scatter, ops.ListOperation) and root(write.args[0]) in aliases
    )


def _twin_of(copying: Op, block: Block, storage: Storage) -> Value:
    makers = [arg.op for arg in copying.args if arg.op is not None and arg.op in storage.start]
    maker = max(makers, key=storage.start.__getitem__, default=None)
    home = maker.block if maker and maker.block else block
    with builder.building() as making:
        box = _box_of(_again(copying))
    home.insert(home.ops.index(maker) + 1 if maker else 0, making.ops)
    with builder.building(home):
        _refreshed(box, _again(copying))
    return box


def _again(copying: Op) -> Value:
    return (
        copying.args[0] if copying.is_a(ops.Copy) else builder.repeat(copying, copying.args).result
    )


def _refreshed(box: Value, original: Value) -> Value:
    held = ops.callback(getattr, [box, "held"]).result
    ops.callback(refresh, [held, original], types=[], effect=Effect.ORDERED)
    return held


@portable
def boxed(original: Any) -> Any:
    """In a box, the copy is the same one if the run is repeated."""
    held = original.copy() if isinstance(original, list) else original.copy("K")
    return types.SimpleNamespace(held=held)


@portable
def refresh(held: Any, original: Any) -> None:
    held[slice(None) if isinstance(original, list) else ...] = original
