"""Runs the independent turns of a loop together, with an axis of lanes in what they differ by.

This is the one mechanism behind `vmap`, the directions and colours of a Jacobian, and ensembles
that the user has written as a loop. A loop that it cannot widen stays as it is.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from srcad import ops
from srcad.analysis.invariance import could_be_noticed
from srcad.analysis.storage import Storage
from srcad.ir import builder
from srcad.ir.nodes import Block, Const, Op, Value, substitute
from srcad.lanes import planning
from srcad.lanes.batch import Unbatchable
from srcad.lanes.chunks import Independent, Shape, in_chunks
from srcad.lanes.invariants import hoist_common_work
from srcad.ops import LoopParts
from srcad.ops.members import Members

_Option = tuple[Value, Shape | None, list[str]]  # when it applies, and the targets that it is for


def widen_loops(block: Block, target: str | None = None) -> bool:
    """With no target yet, a loop gets a branch for each that differs. False if nothing changed."""
    targets = planning.TARGETS if target is None else (target,)
    marked = [op for op in block.walk() if op.is_a(Members)]
    ensembles = _candidates(block) if "c" in targets else []
    for op in reversed(marked):  # inner loops first
        op.primitive, op.derived = ops.Loop("forward"), True
        hoist_common_work(op, Storage.of(block))
        count = LoopParts(op).stop
        if not (isinstance(count, Const) and count.value < 2):
            with contextlib.suppress(Unbatchable):
                members = Independent(op, Storage.of(block))
                _replace(block, members, {t: planning.shape_for(members, t) for t in targets})
    widened: set[Op] = set()
    storage = Storage.of(block) if ensembles else None
    for op in (op for op in ensembles if op not in widened):
        with contextlib.suppress(Unbatchable):
            assert storage is not None
            if could_be_noticed(op, storage, counts_checks=False):
                continue  # an error would undo the writes of the members before it
            members = Independent(op, storage)
            if planning.is_ensemble(members) and planning.gains_from_lanes(members, not target):
                shapes = dict.fromkeys(targets) | {"c": planning.shape_for(members, "c")}
                _replace(block, members, shapes)
                widened.update(op.walk())
                storage = Storage.of(block)
    return bool(marked or widened)


def _candidates(block: Block) -> list[Op]:
    """Outer loops come first. What has been written for one target is left as it is."""
    found = []
    for op in block.ops:
        chooser = op.args[0].op if op.is_a(ops.Branch) else None
        if op.is_a(Members) or (chooser is not None and chooser.is_a(ops.TargetIn)):
            continue
        if planning.may_be_ensemble(op):
            found.append(op)
        for region in op.regions:
            found += _candidates(region)
    return found


def _replace(block: Block, members: Independent, shapes: dict[str, Shape | None]) -> None:
    op = members.loop.op
    users: dict[Shape | None, list[str]] = {}
    for target, shape in shapes.items():
        users.setdefault(shape, []).append(target)
    if list(users) == [None]:
        return
    with builder.building() as made, builder.stamped(op.position, True):
        options = [(ops.target_in(*targets), shape, targets) for shape, targets in users.items()]
        if list(shapes) == ["c"] and planning.has_poor_rows(members):
            options.insert(0, (planning.fits_in_vectors(members), planning.IN_VECTORS, ["c"]))
        results = dict(zip(op.results, _first_that_holds(members, options)))
    assert op.block is not None
    at = op.block.ops.index(op)
    del op.block.ops[at]
    op.block.insert(at, made.ops)
    substitute(block.ops, results)
    block.results = [results.get(value, value) for value in block.results]


def _first_that_holds(members: Independent, options: Sequence[_Option]) -> list[Value]:
    """Emits the loop in one shape for each option. The last needs no condition."""
    op, ((condition, shape, targets), *others) = members.loop.op, options
    if others:
        sides = []
        for part in (options[:1], others):
            with builder.building() as side:
                side.results = _first_that_holds(members, part)
            sides.append(side)
        return ops.branch(condition, sides[0], sides[1], [v.type for v in op.results]).results
    if shape is not None:
        return in_chunks(members, shape, planning.width_for(members, shape, targets))
    copies: dict[Value, Value] = {}
    with builder.stamped(op.position, False):
        builder.clone([op], copies)
    return [copies[result] for result in op.results]
