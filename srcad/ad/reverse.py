"""Reverse mode: walks the forward operations backwards and emits their adjoints."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence

from srcad import ops
from srcad.ad.checkpoints import Segment
from srcad.ad.cotangents import Cotangent, Cotangents, is_looked_up, is_true_view, owner
from srcad.ad.residuals import Residuals
from srcad.analysis.activity import Activity
from srcad.analysis.extents import Extents
from srcad.analysis.storage import Storage
from srcad.ir import builder
from srcad.ir.nodes import Block, Const, Op, Value, free_values, operands, substitute
from srcad.ir.primitive import Aliasing
from srcad.ir.types import INT, Array, Scalar, Type
from srcad.ops import LoopParts, control
from srcad.ops.checks import Undone
from srcad.ops.control import LoopKind, Seeds
from srcad.ops.ufuncs import anywhere


class Linearization:
    """Appends a block's operations at the cursor, and can then pull cotangents back through them.

    `inputs` are results of some of them, and the block's results are all that others go on to use.
    Unless `reusable`, there is one pullback, and it may change the forward sweep's memory.
    """

    def __init__(
        self,
        forward: Block,
        inputs: Sequence[Value],
        outputs: Sequence[Value],
        reusable: bool = False,
        dense_seeds: bool = True,
    ) -> None:
        self.inputs, self.outputs = inputs, outputs
        self.storage = Storage.of(forward)
        if _isolate_reshapes(self.storage):
            self.storage = Storage.of(forward)
        builder.append(forward.ops)
        self.activity = Activity(self.storage, inputs, outputs, dense_seeds)
        self.extents = Extents()
        self.residuals = Residuals(self.storage, self.extents, may_undo=not reusable)

    def pull_back(self, seeds: Sequence[Value | None]) -> list[Value]:
        """Emit a reverse sweep, and return the inputs' cotangents."""
        return _Sweep(self).run(seeds) if self.inputs else []


def _isolate_reshapes(storage: Storage) -> bool:
    """Looking cotangents up by address needs every result to be surely a view or surely fresh."""
    loose = [
        op
        for op in storage.start
        if op.aliasing is Aliasing.VIEW_OR_COPY and is_looked_up(op.result, storage)
    ]
    for op in loose:
        with builder.before(op):
            isolated = builder.repeat(op, [ops.copy(op.args[0]), *op.args[1:]]).result
        op.primitive, op.args = ops.Copy(keeps_order=False), [isolated]
    return bool(loose)


class _Sweep:
    def __init__(self, linearization: Linearization) -> None:
        self.problem = linearization
        self.storage, self.activity = linearization.storage, linearization.activity
        self.residuals = linearization.residuals
        self.cotangents = Cotangents(self.storage, self.activity, linearization.extents)

    def run(self, seeds: Sequence[Value | None]) -> list[Value]:
        forward, cotangents = self.storage.ops, self.cotangents
        with self.rule(forward[-1]):
            for output, seed in zip(self.problem.outputs, seeds):
                if seed is not None:
                    cotangents.adopt(output, Cotangent(seed))
        self.sweep(forward)
        with self.rule(forward[0]) as keep:
            for value in self.problem.inputs:
                found = cotangents.take(value) if cotangents.is_looked_up(value) else None
                keep.append(cotangents.release(value).value if found is None else found)
        return keep

    @contextlib.contextmanager
    def rule(self, at: Op) -> Iterator[list[Value]]:
        """Lets the enclosed code use forward values freely. It lists the results it needs."""
        keep: list[Value] = []
        state, changed = self.cotangents.state, self.cotangents.changed
        changed.clear()
        with builder.stamped(at.position, True):
            with builder.building() as block:
                yield keep
            held = [value for value in dict.fromkeys(changed) if value in state]
            needed = _needed(block.ops, [*keep, *(state[value].value for value in held)])
            self.residuals.resolve(needed, at)
            for value in held:
                if self.residuals.is_forward(state[value].value):
                    state[value] = Cotangent(self.residuals.fetch(state[value].value))
            keep[:] = map(self.residuals.fetch, keep)

    def sweep(self, forward: Sequence[Op]) -> None:
        pending = [op for op in forward if op in self.storage.start]
        while pending:
            op = pending.pop()
            if op.primitive == ops.Checkpoint(begins=False):
                self.checkpoint(pending)
            elif op.primitive == Undone(forwards=False):
                self.spoil(op)
            elif op.is_a(ops.Loop, ops.Branch):
                if any(self.activity.touches(o) or self.residuals.undoes(o) for o in op.walk()):
                    with builder.stamped(op.position, True):
                        (self.loop if op.is_a(ops.Loop) else self.branch)(op)
            else:
                if self.has_adjoint(op):
                    with self.rule(op):
                        (self.custom if op.is_a(ops.Custom) else self.plain)(op)
                if self.residuals.undoes(op):
                    self.residuals.undo(op)

    def has_adjoint(self, op: Op) -> bool:
        reads_active = any(map(self.activity.is_active, op.primitive.inputs(op)))
        is_alias = is_true_view(op) or op.is_a(ops.Shadow)
        return reads_active and self.activity.touches(op) and not is_alias

    def plain(self, op: Op) -> None:
        op.primitive.vjp(op, self.cotangents)

    def spoil(self, marker: Op) -> None:
        value, flags = marker.args
        with self.rule(marker):
            if (seed := self.cotangents.take(value)) is not None:
                is_lost = flags & ops.apply("not_equal", seed, 0)
                is_shared = self.cotangents.is_looked_up(value)  # and so has not been taken out
                self.cotangents.add(value, ops.where(is_lost, math.nan, 0.0 if is_shared else seed))

    def custom(self, op: Op) -> None:
        seeds = [self.cotangents.take(result) for result in op.results]
        rule = op.as_a(ops.Custom).rule
        if rule is None or not any(seeds):
            return
        wanted = [self.activity.is_active(arg) for arg in op.args]
        seeded = {result: seed for result, seed in zip(op.results, seeds) if seed is not None}
        masked = any(map(self.activity.is_selected_from, seeded))
        may_mask = None if masked else self.cotangents.singularities.has_only_exact_zeros(seeded)
        pull_back = functools.partial(rule.pull_back, op, seeds, wanted)
        terms = pull_back(masked) if may_mask is None else _as_decided(may_mask, pull_back)
        for arg, term in zip(op.args, terms):
            if term is not None:
                self.cotangents.add(arg, self._settled(op, arg, term))

    def _settled(self, rule: Op, arg: Value, term: Value) -> Value:
        """A rule's infinite slope means nothing at a still entry, if its results are finite."""
        moves = self.cotangents.singularities.moving.get(arg)
        are_numbers = all(isinstance(value.type, Array | Scalar) for value in rule.results)
        if moves is None or not are_numbers or self.storage.is_written(arg):
            return term
        is_kept = moves | ops.apply("isfinite", term)
        for result in rule.results:
            is_kept = is_kept | anywhere(ops.apply("isinf", result))
        return ops.where(is_kept, term, 0.0)

    def tracked(self, value: Value) -> bool:
        return self.activity.is_active(value) and not self.cotangents.is_looked_up(value)

    def enter(self, op: Op) -> list[Value]:
        """Give buffers to the outer arrays that `op`'s regions use; return the outer scalars."""
        used = [v for region in op.regions for v in free_values(region.ops, region.results)]
        inner = {param for region in op.regions for param in region.params}
        outer = [value for value in dict.fromkeys(map(owner, used)) if value not in inner]
        for value in outer:
            if value.is_array and self.tracked(value):
                self.cotangents.buffer(value)
        return [value for value in outer if not value.is_array and self.tracked(value)]

    def loop(self, op: Op) -> None:
        loop, cotangents = LoopParts(op), self.cotangents
        slots = [k for k, final in enumerate(loop.final) if self._carries(loop.carried[k], final)]
        as_buffer = {k: self.storage.is_written(loop.carried[k]) for k in slots}
        with self.rule(op) as keep:
            scalars = self.enter(op)
            keep += [cotangents.release(loop.final[k], as_buffer[k]).value for k in slots]
            keep += [cotangents.release(value).value for value in scalars]
            keep += [loop.start, loop.stop if loop.is_counted else loop.end, loop.step]
        *initial, start, stop, step = keep
        variables = [*(loop.carried[k] for k in slots), *scalars]
        params = [Value(_cotangent_type(v), f"d_{v.name}" if v.name else "") for v in variables]
        body = Block([Value(INT, loop.index.name.strip("_") or "step")], [], [Const(True)])
        with self.residuals.mirroring(op, loop.body, body):
            with self.rule(op):
                for value, param in zip(scalars, params[len(slots) :]):
                    cotangents.put(value, Cotangent(param))
                for k, param in zip(slots, params):
                    cotangents.adopt(loop.following[k], Cotangent(param, as_buffer[k]))
                self._seed_tapes(loop)
            self.sweep(loop.body.ops)
            with self.rule(op) as following:
                following += [
                    cotangents.release(loop.carried[k], as_buffer[k]).value for k in slots
                ]
                following += [cotangents.release(value).value for value in scalars]
        kind: LoopKind = "forward" if loop.kind == "reversed" else "reversed"
        reverse = control.loop(kind, [start, stop, step], body)
        # What no iteration changes, such as the cotangent of a running sum, need not be carried.
        fixed = {p: first for first, p, last in zip(initial, params, following) if last is p}
        substitute(body.ops, fixed)
        finals = [
            fixed.get(param) or LoopParts(reverse).carry(first, param, fixed.get(last, last))
            for first, param, last in zip(initial, params, following)
        ]
        with self.rule(op):
            for value, final in zip(scalars, finals[len(slots) :]):
                cotangents.put(value, Cotangent(final))
            for k, final in zip(slots, finals):
                cotangents.adopt(loop.initial[k], Cotangent(final, as_buffer[k]))

    def _carries(self, carried: Value, final: Value) -> bool:
        return self.tracked(carried) or self.tracked(final)

    def _seed_tapes(self, loop: LoopParts) -> None:
        for value, tape in zip(loop.collected, loop.tapes):
            if isinstance(value.type, Scalar) and self.activity.is_active(tape):
                at = (loop.index - loop.start) // loop.step
                self.cotangents.add(value, ops.list_get(self.cotangents.buffer(tape), at))

    def branch(self, op: Op) -> None:
        cotangents = self.cotangents
        with self.rule(op) as keep:
            scalars = self.enter(op)
            keep.append(op.args[0])
        seeds = {
            k: cotangents.state.pop(r) for k, r in enumerate(op.results) if r in cotangents.state
        }
        before, blocks = {value: cotangents.state.get(value) for value in scalars}, []
        for region in op.regions:
            blocks.append(Block())
            with self.residuals.mirroring(op, region, blocks[-1]):
                with self.rule(op):
                    for value, held in before.items():
                        if held is not None:
                            cotangents.put(value, held)
                    for k, seed in seeds.items():
                        cotangents.adopt(region.results[k], seed)
                self.sweep(region.ops)
                with self.rule(op) as results:
                    results += [cotangents.release(value).value for value in scalars]
            blocks[-1].results = results
        reverse = ops.branch(keep[0], blocks[0], blocks[1], [*map(_cotangent_type, scalars)])
        for value, result, then, otherwise in zip(
            scalars, reverse.results, *(block.results for block in blocks)
        ):
            cotangents.put(value, Cotangent(then if then is otherwise else result))

    def checkpoint(self, pending: list[Op]) -> None:
        """Run the segment that ends here again, on copies, and pull back through that instead."""
        segment = Segment(pending, self.storage)
        if not segment.can_repeat(self.problem.outputs, self.tracked, self.activity.is_active):
            return
        cotangents = self.cotangents
        active = [value for value in segment.outer if self.activity.is_active(value)]
        with self.rule(pending[segment.begin]):
            again, copies = segment.repeat(active)
            seeds = {copies[v]: cotangents.take(v) for v in segment.made if v in cotangents.state}
            for value in segment.overwritten:
                if value in cotangents.state:
                    seeds[copies[value]] = ops.copy(cotangents.buffer(value))
                    ops.store(cotangents.buffer(value), [], value.dtype.type(0))
            again.results = list(seeds)
            inputs = [copies[value] for value in active]
            inner = Linearization(again, inputs, list(seeds), dense_seeds=False)
            for value, term in zip(active, inner.pull_back(list(seeds.values()))):
                cotangents.adopt(value, Cotangent(term))
        del pending[segment.begin :]


def _as_decided(condition: Value, terms_if: Callable[[bool], Seeds]) -> Seeds:
    """`terms_if(condition)`, for a condition that only the running program knows."""
    sides: dict[Block, Seeds] = {}
    for outcome in (True, False):
        with builder.building() as side:
            sides[side] = terms_if(outcome)
    either = [first or second for first, second in zip(*sides.values())]
    for side, terms in sides.items():
        with builder.building(side):  # one that stops, to learn something, has no terms
            given = [(term, like) for term, like in zip(terms, either) if like is not None]
            side.results = [term or control.undefined(like.type) for term, like in given]
    then, otherwise = sides
    types = [term.type for term in either if term is not None]
    results = iter(ops.branch(condition, then, otherwise, types).results)
    return [None if term is None else next(results) for term in either]


def _cotangent_type(value: Value) -> Type:
    return value.type if value.is_array else Scalar(value.dtype)


def _needed(emitted: Sequence[Op], results: Sequence[Value]) -> list[Op]:
    """Drop the partials that a rule made and did not use, so that nothing is saved for them."""
    live, kept = set(results), []
    for op in reversed(emitted):
        acts = op.regions or op.primitive.written(op) or op.primitive.has_effect(op)
        if acts or not live.isdisjoint(op.results):
            kept.append(op)
            live.update(value for inner in op.walk() for value in operands(inner))
    return kept[::-1]
