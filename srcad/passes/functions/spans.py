"""Finds the runs of operations that calls of one function have left, and that are alike."""

from __future__ import annotations

import collections
import dataclasses
import functools
import itertools
from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from srcad import ops
from srcad.analysis.storage import Storage, StorageClass, is_memory
from srcad.errors import Position
from srcad.ir.nodes import Block, Const, Op, Value, definitions, free_values, operands, walk
from srcad.ir.primitive import Aliasing
from srcad.ir.types import ListOf, Opaque, Scalar, Type
from srcad.ops.members import Members
from srcad.ops.shapes import is_tiny
from srcad.passes.copies import pinned_classes


@dataclasses.dataclass(frozen=True)
class Worth:
    """When a function pays. The unit is about a millisecond of the first call."""

    each: int  # the least that one span weighs
    saved: int  # the least that all but one of them weigh together
    spans: int = 2
    saved_if_fusable: int = 0  # such terms of a formula run several times faster in one loop


# Loops do not fuse across a call, and one that holds a call runs on one thread.
OUTSIDE_LOOPS = Worth(each=30, saved=300, saved_if_fusable=2000)
INSIDE_LOOPS = Worth(each=200, saved=3000)


@dataclasses.dataclass(eq=False)
class Span:
    """Consecutive operations of one block: `prelude` may all go first, and stays in the caller."""

    site: Position  # of the call, or of the loop of which it is a turn
    name: str
    prelude: list[Op]
    ops: list[Op]

    @functools.cached_property
    def inputs(self) -> list[Value]:
        return free_values(self.ops)

    @functools.cached_property
    def inside(self) -> set[Op]:
        return set(walk(self.ops))


Group = list[Span]
Users = dict[Value, list[Op | None]]  # None stands for the results of the whole body


def repeated_spans(body: Block, is_early: bool) -> Iterator[list[Group]]:
    """The groups of like spans at each depth of calls, and then at each depth of unrolled loops.

    `body` may change between two depths.
    """
    yield from _by_depth(body, _Calls(), not is_early, is_early)
    yield from _by_depth(body, _Turns(), False, is_early)


def _by_depth(
    body: Block, paths: _Calls, enters_loops: bool, is_early: bool
) -> Iterator[list[Group]]:
    waiting = set[Op]()
    for depth in itertools.count():
        runs = list(_runs(body, depth, paths, OUTSIDE_LOOPS, enters_loops))
        if not runs:
            return
        for span, _ in runs if is_early else ():
            if any(op.is_a(ops.Loop) for op in span.inside):
                waiting.update(span.inside)
        named: dict[tuple[str, Worth], Group] = collections.defaultdict(list)
        for span, worth in runs:
            if span.ops[0] not in waiting:
                named[span.name, worth].append(span)
        splitter = _Splitter(body, is_early)
        alike: dict[tuple[Hashable, Worth], Group] = collections.defaultdict(list)
        for (_, worth), spans in named.items():
            total = sum(weight(span.ops) for span in spans)
            for span in spans if len(spans) >= worth.spans and total > worth.saved else ():
                for piece in splitter.pieces(span, span.ops, worth):
                    alike[_form(piece), worth].append(piece)
        if groups := [group for (_, worth), group in alike.items() if _pays(group, worth)]:
            yield groups


def _pays(group: Group, worth: Worth) -> bool:
    least = max(worth.saved, worth.saved_if_fusable if _is_fusable(group[0]) else 0)
    return len(group) >= worth.spans and (len(group) - 1) * weight(group[0].ops) >= least


def _is_fusable(span: Span) -> bool:
    has_arrays = any(value.is_array for op in span.inside for value in op.results)
    return has_arrays and not any(op.is_a(ops.Matmul, ops.Loop, ops.Call) for op in span.inside)


def weight(operations: Sequence[Op]) -> int:
    return sum(map(_weight, walk(operations)))


def _weight(op: Op) -> int:
    if _is_free(op) or op.is_a(ops.Dim):
        return 0
    if op.is_a(ops.Matmul, ops.Call):
        return 25
    if op.is_a(ops.Loop):
        return 8
    if not any(value.is_array for value in (*op.args, *op.results)):
        return 1
    return 3 if op.is_a(ops.Elementwise) else 8


def _is_free(op: Op) -> bool:
    """Whether it only shows the entries of an array in another way."""
    return op.is_view and not op.is_a(ops.Unbroadcast)


class _Calls:
    """The calls that lead to a position, outermost first. Each call has an object of its own."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[Position, ...]] = {}

    def sites(self, position: Position | None) -> tuple[Position, ...]:
        caller = position.caller if position else None
        if caller is None:
            return ()
        if id(caller) not in self._known:
            self._known[id(caller)] = (*self.sites(caller), caller)
        return self._known[id(caller)]

    def name(self, position: Position, depth: int) -> str:
        return (*self.sites(position), position)[depth + 1].function


class _Turns(_Calls):
    """Likewise, the turns of the loops around a position and around its callers."""

    def sites(self, position: Position | None) -> tuple[Position, ...]:
        while position is not None and position.turn is None:
            position = position.caller
        turn = position.turn if position else None
        if turn is None:
            return ()
        if id(turn) not in self._known:
            self._known[id(turn)] = (*self.sites(turn), turn)
        return self._known[id(turn)]

    def name(self, position: Position, depth: int) -> str:
        return f"{self.sites(position)[depth].function}_turn"


def _runs(
    block: Block, depth: int, paths: _Calls, worth: Worth, enters_loops: bool
) -> Iterator[tuple[Span, Worth]]:
    """What each call at this depth has left, if that is not too little."""

    def call_of(op: Op) -> int | None:
        calls = paths.sites(op.position)
        return id(calls[depth]) if depth < len(calls) else None

    for call, members in itertools.groupby(block.ops, call_of):
        run = list(members)
        if call is not None:
            if weight(run) >= worth.each:
                first = run[0].position
                assert first is not None
                yield Span(paths.sites(first)[depth], paths.name(first, depth), [], run), worth
            continue
        for op in run:
            is_loop = op.is_a(ops.Loop)
            for region in op.regions if enters_loops or not is_loop else ():
                inner_worth = INSIDE_LOOPS if is_loop else worth
                yield from _runs(region, depth, paths, inner_worth, enters_loops)


class _Splitter:
    """Cuts a run at each operation that would break the contract of a call."""

    def __init__(self, body: Block, is_early: bool) -> None:
        self._body, self._is_early = body, is_early

    @functools.cached_property
    def _storage(self) -> Storage:
        return Storage.of(self._body)

    @functools.cached_property
    def _pinned(self) -> set[StorageClass]:
        return pinned_classes(self._body, self._storage)

    @functools.cached_property
    def _users(self) -> Users:
        return users_in(self._body)

    def pieces(self, whole: Span, run: list[Op], worth: Worth) -> Iterator[Span]:
        span = Span(whole.site, whole.name, *self._without_prelude(run))
        if weight(span.ops) < worth.each:
            return
        misfits = self._misfits(span)
        if not misfits:
            yield span
            return
        for is_misfit, part in itertools.groupby(run, misfits.__contains__):
            if not is_misfit:
                yield from self.pieces(whole, list(part), worth)

    def _without_prelude(self, run: list[Op]) -> tuple[list[Op], list[Op]]:
        """Extents of the arguments, and the choice of one layer's weights, differ by call."""
        prelude: list[Op] = []
        rest: list[Op] = []
        made: set[Value] = set()
        extents: set[Value] = set()
        read = {arg for op in walk(run) if not op.is_a(ops.Dim) for arg in op.args}
        has_checked = False
        for op in run:
            if self._is_early:  # an array that is only measured need not be in memory
                of_extents = op.is_a(ops.Dim) and op.args[0] not in read
            else:  # the first call may have worked these out for all the others
                of_extents = op.is_a(ops.Dim) or (
                    op.is_a(ops.Elementwise)
                    and all(isinstance(a, Const) or a in extents or _is_extent(a) for a in op.args)
                )
            may_overtake = not (has_checked and op.primitive.may_raise(op))
            if made.isdisjoint(op.args) and may_overtake and (of_extents or self._picks(op)):
                prelude.append(op)
                extents.update(op.results if of_extents else ())
                continue
            rest.append(op)
            made.update(op.results)
            has_checked |= any(inner.primitive.has_effect(inner) for inner in op.walk())
        return prelude, rest

    def _picks(self, op: Op) -> bool:
        if op.is_a(ops.ListGet):
            return not self._storage.is_written(op.args[0])
        key = ops.key_of(op) if op.is_a(ops.Index) and op.is_view else []
        return bool(key) and isinstance(key[0], Const)

    def _misfits(self, span: Span) -> set[Op]:
        outer = {group for value in span.inputs for group, _ in self._classes(value)}
        lists = set(filter(_is_list, span.inputs))
        leaving = escaping(span, self._users)[0]

        def fits(op: Op) -> bool:
            if not outer.isdisjoint(self._storage.writes(op)):
                return False
            if not all(map(self._may_leave, leaving.intersection(op.results))):
                return False
            read = {value for inner in op.walk() for value in operands(inner)}
            if self._is_early and (lists & read or any(map(_is_list, op.results))):
                return False
            return all(map(_may_cross, lists & read)) and all(map(_is_plain, op.walk()))

        return set(itertools.filterfalse(fits, span.ops))

    def _classes(self, value: Value) -> list[tuple[StorageClass, Type]]:
        """Its own, and those of what it holds."""
        if not is_memory(value):
            return []
        found = [(self._storage.find(value), value.type)]
        while isinstance(type_ := found[-1][1], ListOf):
            found.append((self._storage.contents(found[-1][0]), type_.element))
        return found

    def _may_leave(self, value: Value) -> bool:
        """It is fresh, or nothing could tell it from a copy."""
        assert value.op is not None
        if _is_list(value) and not _may_cross(value):
            return False
        if value.is_array and value.op.aliasing is Aliasing.NONE:
            return True
        groups = [group for group, _ in self._classes(value)]
        return self._pinned.isdisjoint(groups) and not any(map(self._storage.writers, groups))


def _is_list(value: Value) -> bool:
    return isinstance(value.type, ListOf)


def _is_extent(value: Value) -> bool:
    return value.op is not None and value.op.is_a(ops.Dim)


def _may_cross(items: Value) -> bool:
    """A tape that leaves a function is a real list, which is too slow for a loop over numbers."""
    maker = items.op
    if maker is not None and isinstance(maker.primitive, ops.Call):
        return True
    if maker is None or not maker.is_a(ops.Loop) or items not in ops.LoopParts(maker).tapes:
        return False
    products = (op for op in maker.regions[0].ops if op.is_a(ops.Matmul))
    return any(op.result.ndim > 1 and not is_tiny(op.result) for op in products)


def _is_plain(op: Op) -> bool:
    if op.is_a(ops.Callback, ops.Custom, ops.TargetIn, Members):
        return False
    if op.primitive.has_effect(op) and not op.is_a(ops.Require, ops.Call):
        return False
    return not any(isinstance(value.type, Opaque) for value in (*operands(op), *op.results))


def users_in(body: Block) -> Users:
    users: Users = collections.defaultdict(list)
    for op in body.walk():
        for value in operands(op):
            users[value].append(op)
    for value in body.results:
        users[value].append(None)
    return users


def escaping(span: Span, users: Users) -> tuple[set[Value], list[Op]]:
    """What a function must return, and the views that its caller then takes of that."""
    needed = {
        value for op in span.ops for value in op.results if not span.inside.issuperset(users[value])
    }
    views = []
    for op in reversed(span.ops):
        if _is_free(op) and op.results[0] in needed:
            needed.remove(op.result)
            needed.update(arg for arg in op.args if arg.op in span.inside)
            views.append(op)
    return needed, views[::-1]


def coefficients(span: Span) -> list[tuple[Op, int]]:
    """The constant operands that may differ between like spans, since they can be passed."""
    return [
        (op, k)
        for op in walk(span.ops)
        for k, arg in enumerate(op.args)
        if _is_coefficient(op, arg)
    ]


def _is_coefficient(op: Op, arg: Value) -> bool:
    is_float = isinstance(arg, Const) and isinstance(arg.type, Scalar) and arg.dtype.kind == "f"
    return is_float and ops.function_of(op) in (np.add, np.subtract, np.multiply, np.divide)


def _form(span: Span) -> Hashable:
    """Equal for spans that do the same to their inputs and coefficients, on the same lines."""
    numbers: dict[Value, int] = {}

    def spelled(value: Value, op: Op) -> Hashable:
        if not isinstance(value, Const):
            return value.type, numbers.setdefault(value, len(numbers))
        return value.type, None if _is_coefficient(op, value) else repr(value.value)

    def spelled_op(op: Op) -> tuple[object, ...]:
        kind: Hashable = op.primitive
        if isinstance(kind, ops.Literal):
            kind = kind.array.tobytes()
        elif isinstance(kind, ops.Broadcast):
            kind = dataclasses.replace(kind, like=None)  # only views are settled by that
        at = op.position
        return (
            kind,
            op.derived,
            (at.file, at.line, at.handled) if at else None,
            tuple(spelled(value, op) for value in (*operands(op), *definitions(op))),
            tuple((len(r.params), len(r.ops), len(r.results)) for r in op.regions),
        )

    return tuple(map(spelled_op, walk(span.ops)))
