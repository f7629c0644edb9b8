"""Which values need derivatives, and whose derivatives may hold zeros that mean "discarded"."""

from __future__ import annotations

import collections
import functools
import itertools
import math
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Final, Literal

from srcad import ops
from srcad.analysis.storage import Storage, is_memory
from srcad.errors import UnsupportedError
from srcad.ir.nodes import Const, Op, Value, free_values
from srcad.ir.primitive import Aliasing, Effect, Passage, Saturation
from srcad.ir.types import ListOf, Opaque, is_inexact
from srcad.ops.calls import Channel

DISCARDS: Final = "discards"  # labels an edge that some entries may not cross
ENDS: Final = "ends"  # and one from a turn of a loop, which may be the last or go unread
Label = Saturation | Literal["discards", "ends"] | None
Edges = dict[Hashable, list[tuple[Hashable, Label]]]


class Activity:
    """A value is active if it depends on an input and an output depends on it.

    Memory that is written counts as one variable per storage class.
    """

    def __init__(
        self, storage: Storage, inputs: Sequence[Value], outputs: Sequence[Value], dense_seeds: bool
    ) -> None:
        self._storage = storage
        self._forward: Edges = collections.defaultdict(list)
        self._backward: Edges = collections.defaultdict(list)
        self._branch_of: dict[Value, Op | None] = {}
        self._last_whole_reads = self._find_whole_reads(outputs)
        self._scan(storage.ops, None)
        self._link_through_files()
        sources, sinks = ([self._node(v) for v in values] for values in (inputs, outputs))
        self._varied = _reach(self._forward, sources)
        self._active = self._varied & _reach(self._backward, sinks)
        self._sources = sources if dense_seeds else []
        self._sinks, self._has_dense_seeds = sinks, dense_seeds
        self._unblocked: dict[tuple[Label, ...], set[Hashable]] = {}
        self._refuse_opaque_code(sources)

    def is_active(self, value: Value) -> bool:
        return _carries_derivative(value) and self._node(value) in self._active

    def cotangent_is_masked(self, value: Value, saturation: Saturation | None = None) -> bool:
        return not (self._has_dense_seeds and self.reaches_output_whole(value, saturation))

    def reaches_output_whole(self, value: Value, saturation: Saturation | None = None) -> bool:
        """Whether some path from it to an output neither discards entries nor flattens them so."""
        return self._avoids(value, (DISCARDS, ENDS, saturation))

    def is_selected_from(self, value: Value) -> bool:
        """Like `cotangent_is_masked`, but being handed to a loop's next turn does not count."""
        return not (self._has_dense_seeds and self._avoids(value, (DISCARDS,)))

    def depending_on(self, causes: Iterable[Value], candidates: Iterable[Value]) -> set[Value]:
        reached = _reach(self._forward, map(self._node, causes))
        return {v for v in candidates if _carries_derivative(v) and self._node(v) in reached}

    def leading_to(
        self, ends: Iterable[Value], candidates: Iterable[Value], walls: Iterable[Value]
    ) -> list[Value]:
        """The candidates that flow into `ends` by a path that passes none of `walls`."""
        closed = set(walls)  # memory that is written is not its own node, so it stays open
        edges = {node: out for node, out in self._backward.items() if node not in closed}
        reached = _reach(edges, map(self._node, ends))
        return [value for value in candidates if self._node(value) in reached]

    def _avoids(self, value: Value, blocked: tuple[Label, ...]) -> bool:
        if blocked not in self._unblocked:
            self._unblocked[blocked] = _reach(self._backward, self._sinks, blocked)
        return not self._is_overwritten(value) and self._node(value) in self._unblocked[blocked]

    def tangent_is_masked(self, value: Value) -> bool:
        return self._node(value) not in self._dense_tangents

    @functools.cached_property
    def _dense_tangents(self) -> set[Hashable]:
        return _reach(self._forward, self._sources, (DISCARDS,))

    def touches(self, op: Op) -> bool:
        """Whether differentiation has anything to do for `op` itself."""
        return any(map(self.is_active, [*op.results, *op.primitive.written(op)]))

    def _node(self, value: Value) -> Hashable:
        by_class = is_memory(value) and (not value.is_array or self._storage.is_written(value))
        return ("class", self._storage.find(value)) if by_class else value

    def _is_overwritten(self, value: Value) -> bool:
        writers = self._storage.writers(value) if value.is_array else ()
        return any(op.primitive.overwrites(op) for op in writers)

    def _is_part_of_class(self, value: Value) -> bool:
        """A view of written memory shares its node, so no edge says what the view leaves out."""
        op = value.op
        if op is None or not self._storage.is_written(value):
            return False
        if op.is_a(ops.Branch):
            sides = (region.results[op.results.index(value)] for region in op.regions)
            return any(map(self._is_part_of_class, sides))
        return op.is_view and (op.primitive.discards(op) or self._is_part_of_class(op.args[0]))

    def _find_whole_reads(self, outputs: Sequence[Value]) -> dict[Hashable, float]:
        """When each class that is written is last read with nothing left out."""
        reads: list[tuple[Value, float]] = [
            (value, time)
            for op, time in self._storage.start.items()
            if not (op.regions or op.is_view or op.primitive.discards(op))
            for value in op.primitive.inputs(op)
            if value not in op.primitive.written(op)
        ]
        reads += [(value, math.inf) for value in outputs]
        return {
            self._node(value): time
            for value, time in reads
            if self._storage.is_written(value) and not self._is_part_of_class(value)
        }

    def _link(self, source: Value, target: Value, op: Op, label: Label = None) -> None:
        if isinstance(source, Const) or not all(map(_carries_derivative, (source, target))):
            return
        a, b = self._node(source), self._node(target)
        self._forward[a].append((b, DISCARDS if op.primitive.mixes_in_constants(op) else None))
        may_drop = self._is_overwritten(target) or self._is_part_of_class(source)
        self._backward[b].append((a, DISCARDS if may_drop else label))

    def _hold(self, container: Value, item: Value, op: Op) -> None:
        """A container and mutable memory in it are active together."""
        if self._storage.is_written(item):
            self._link(container, item, op, DISCARDS)
            self._link(item, container, op, DISCARDS)

    def _scan(self, operations: Sequence[Op], branch: Op | None) -> None:
        for op in operations:
            self._branch_of.update(dict.fromkeys(op.results, branch))
            if op.is_a(ops.Loop, ops.Branch):
                self._scan_regions(op, branch)
            else:
                self._scan_plain(op, branch)

    def _scan_regions(self, op: Op, branch: Op | None) -> None:
        is_branch = op.is_a(ops.Branch)
        for region in op.regions:
            self._branch_of.update(dict.fromkeys(region.params, branch))
            self._scan(region.ops, op if is_branch else branch)
        for source, target, passage, _ in op.primitive.flows(op):
            may_be_passed_over = is_branch and self._branch_of.get(source) is not op
            # What the last turn yields is not carried on, and a tape need not be read whole.
            label: Label = ENDS if passage in (Passage.REPEATS, Passage.COLLECTS) else None
            self._link(source, target, op, DISCARDS if may_be_passed_over else label)
            if passage is Passage.COLLECTS:
                self._hold(target, source, op)

    def _scan_plain(self, op: Op, branch: Op | None) -> None:
        primitive = op.primitive
        for operand, source in enumerate(primitive.inputs(op)):
            label: Label = primitive.saturation(op, operand)
            if primitive.discards(op) or self._branch_of.get(source) is not branch:
                label = DISCARDS
            for target in op.results:
                self._link(source, target, op, label)
            for target in primitive.written(op):
                last_read = self._last_whole_reads.get(self._node(target), -1)
                may_go_unread = target.is_array and last_read < self._storage.start[op]
                self._link(source, target, op, label or (ENDS if may_go_unread else None))
        if op.aliasing is Aliasing.TAKES_ITEM:
            self._hold(op.args[0], op.result, op)
        elif op.aliasing is Aliasing.KEEPS_ITEM:
            self._hold(op.args[0], op.args[1], op)
        elif op.is_a(ops.Custom):
            for hidden in free_values(op.regions[0].ops, op.regions[0].results):
                for result in op.results:
                    self._link(hidden, result, op)

    def _link_through_files(self) -> None:
        """What is written to a file may come back from any later read, or from opaque code."""
        storage = self._storage
        writes = [op for op in storage.start if _channel(op) is Channel.FILE]
        reads = [*writes, *(op for op in storage.start if op.effect is Effect.OPAQUE)]
        logs = [op for op in storage.start if _channel(op) is Channel.LOG]
        for write, read in (*itertools.product(writes, reads), *itertools.product(logs, logs)):
            loops = {op for op in storage.ancestors(write) if op.is_a(ops.Loop)}
            if storage.start[read] > storage.start[write] or loops & set(storage.ancestors(read)):
                for source, target in itertools.product(write.args, read.results):
                    self._link(source, target, read)

    def _refuse_opaque_code(self, sources: Sequence[Hashable]) -> None:
        blockers: list[Op] = []
        inside_rule = {o for op in self._storage.start if op.is_a(ops.Custom) for o in op.walk()}
        for op in self._storage.start:
            # After a blocker, the hidden value may be just its result, so the blocker is the cause.
            if op.is_a(ops.Custom) and not blockers and self.touches(op):
                covered = op.args[: len(op.args) - op.as_a(ops.Custom).captured]
                hidden = set(free_values(op.regions[0].ops)) - set(covered)
                if any(self.is_active(value) for value in hidden):
                    raise UnsupportedError(
                        "a function with a custom rule reads a differentiated value that is not "
                        "one of its arguments",
                        "Pass that value as an argument, so that the rule covers it.",
                        op.position,
                    )
            if not op.is_a(ops.Callback) or op in inside_rule:
                continue
            varied = [
                v for v in op.args if _carries_derivative(v) and self._node(v) in self._varied
            ]
            escapes = op.effect is Effect.OPAQUE or _channel(op) is Channel.BITS
            if (varied and escapes) or self.touches(op):
                blockers.append(op)
        if blockers:
            raise self._refusal_of(blockers, sources)

    def _refusal_of(self, blockers: list[Op], sources: Sequence[Hashable]) -> UnsupportedError:
        """One refusal for all the calls that are at fault themselves."""
        # Opaque code might write to any array that it gets, but to the user those are constants.
        writes = self._edges_of(blockers, lambda op: op.primitive.written(op))
        returns = self._edges_of(blockers, lambda op: op.results)
        varied = self._reach_without(sources, writes)
        is_needless = not self._reach_without(sources, writes | returns).isdisjoint(self._sinks)
        culprits = {
            op: [v for v in op.args if _carries_derivative(v) and self._node(v) in varied]
            for op in blockers
        }
        refusals: dict[Hashable, UnsupportedError] = {}
        for op in [op for op in blockers if _is_at_fault(op, culprits[op])] or blockers[:1]:
            refusal = _refusal(op, culprits[op], is_needless)
            where = refusal.position
            refusals.setdefault(where and (where.file, where.line, where.start), refusal)
        first, *others = refusals.values()
        first.others = tuple(others)
        return first

    def _edges_of(
        self, calls: Sequence[Op], targets: Callable[[Op], Sequence[Value]]
    ) -> set[tuple[Hashable, Hashable]]:
        pairs = (pair for op in calls for pair in itertools.product(op.args, targets(op)))
        return {
            (self._node(a), self._node(b))
            for a, b in pairs
            if _carries_derivative(a) and not isinstance(a, Const)
        }

    def _reach_without(
        self, sources: Sequence[Hashable], cut: set[tuple[Hashable, Hashable]]
    ) -> set[Hashable]:
        edges = {a: [e for e in out if (a, e[0]) not in cut] for a, out in self._forward.items()}
        return _reach(edges, sources)


def _channel(op: Op) -> Channel | None:
    return op.primitive.channel if isinstance(op.primitive, ops.Callback) else None


def _is_at_fault(op: Op, culprits: Sequence[Value]) -> bool:
    """Checking or taking apart what another call has returned is no fault of its own."""
    callback = op.as_a(ops.Callback)
    if callback.refusal is None or callback.only_checks or not culprits:
        return False
    gets_numbers = not all(isinstance(value.type, Opaque) for value in culprits)
    return gets_numbers or ops.callee(op) not in (None, getattr)


def _refusal(op: Op, culprits: Sequence[Value], is_needless: bool) -> UnsupportedError:
    """If `is_needless`, some derivative is left when the call's arguments are held constant."""
    refusal = op.as_a(ops.Callback).refusal or UnsupportedError(
        "cannot differentiate through a value whose type only the running program knows",
        "Give the function that makes it a rule with `srcad.defvjp`.",
    )
    position = refusal.position or op.position
    quoted = re.findall(r"\w+", position.text[position.start : position.end]) if position else []
    names = (f"`{value.name}`" for value in culprits if value.name in quoted)
    subject = next(names, "A value that reaches it")
    way_out = f"{subject} depends on what you are differentiating.\n{refusal.way_out}"
    if is_needless and refusal.offers_rule:
        way_out += "\nIf it should count as a constant, pass it `srcad.stop_gradient(...)`."
    return UnsupportedError(refusal.reason, way_out, position)


def _carries_derivative(value: Value) -> bool:
    """Objects count, so that a number smuggled through one is noticed."""
    type_ = value.type
    while isinstance(type_, ListOf):
        type_ = type_.element
    return is_inexact(type_) or isinstance(type_, Opaque)


def _reach(edges: Edges, seeds: Iterable[Hashable], blocked: Sequence[Label] = ()) -> set[Hashable]:
    pending = list(seeds)
    reached = set(pending)
    while pending:
        for node, label in edges.get(pending.pop(), ()):
            if node not in reached and (label is None or label not in blocked):
                reached.add(node)
                pending.append(node)
    return reached
