"""The rule that every solver shares: its iterations give the value, and a model the derivatives.

The model is built afresh for each derivative, knowing its order and which inputs move. It might be
a few Newton steps from a root, or an integrator's steps with their sizes held fixed.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from srcad import ops, passes
from srcad.ad.forward import push_forward
from srcad.ad.reverse import Linearization
from srcad.errors import UnsupportedError
from srcad.frontend.foreign import raising
from srcad.frontend.model import flow, specialising
from srcad.frontend.model.registry import intrinsic
from srcad.frontend.model.trace import Exit, Raised, trace
from srcad.frontend.model.values import Datum, Heap, Intrinsic, Place
from srcad.frontend.python import calls
from srcad.frontend.special_points import Use
from srcad.frontend.staging import map_values, objects_in, values_of, with_values
from srcad.frontend.transforms import traced_call
from srcad.ir import builder
from srcad.ir.nodes import Op, Value, as_value
from srcad.ir.types import is_inexact
from srcad.ops.control import Seeds

Function = Callable[[Sequence[Value]], Sequence[Value]]


@intrinsic()
def solved(name: str, solve: Datum, model: Datum, problem: Datum) -> tuple[Any, Any]:
    """The answer and the notes of `solve(problem)`, which returns `(answer, notes, converged)`.

    The answer is a tuple of real arrays, and only it has derivatives. They are those of the
    function of a problem that `model(problem, answer, notes, order, moves)` returns, which must
    match the answer up to that order. `moves(part)` says whether a part of the problem varies.
    Problem and notes are trees of tuples and staged functions, and neither `solve` nor `model`
    may capture any other run-time number.
    """
    inputs = values_of(problem)
    with builder.building() as region:
        try:
            answer, notes, converged = calls.call(solve, [problem])
            region.results = [ops.copy(value) for value in values_of((answer, notes, converged))]
        except Raised as raised:
            failure: Raised | None = raised
        else:
            failure = None
    if failure is not None:
        builder.emit(ops.Custom(None), inputs, [], [region])
        raise failure
    outcome = answer, notes, converged
    call = _Call(name, model, problem, outcome, trace.site(), dict(trace.heap))
    types = [value.type for value in region.results]
    # As operands, the objects stay alive for the model, and it shows if one of them varies.
    op = builder.emit(ops.Custom(_Rule(call)), [*inputs, *objects_in(problem)], types, [region])
    answer, notes, _ = with_values(outcome, op.results)
    return answer, map_values(_constant, notes)


@intrinsic()
def shortcut() -> Any:
    """A function to call with whether a shortcut has sufficed, or None if it must not be taken.

    A run in which it has not is abandoned, and the program is compiled again without it.
    """
    check = specialising.assumption()
    return check and Intrinsic(check)


def _constant(value: Value) -> Value:
    return ops.stop_gradient(value) if is_inexact(value.type) else value


@dataclasses.dataclass(frozen=True, eq=False)
class _Call:
    """The trees give only the structure: their values are those of the operation at hand."""

    name: str
    model: Datum
    problem: Datum
    outcome: Datum
    site: Place
    heap: Heap


@dataclasses.dataclass(frozen=True)
class _Step:
    """One differentiation of a function, by its operands at the places `moving`.

    The new function takes the seeds after the old one's `count` operands. In reverse mode, they
    are the cotangents of the results at the places `seeded`.
    """

    count: int
    moving: tuple[int, ...]
    seeded: tuple[int, ...] | None = None

    def of(self, function: Function) -> Function:
        def derivative(operands: Sequence[Value]) -> Sequence[Value]:
            own, seeds = operands[: self.count], operands[self.count :]

            def restricted(values: Sequence[Datum]) -> tuple[Value, ...]:
                replaced = dict(zip(self.moving, map(as_value, values)))
                results = function([replaced.get(k, value) for k, value in enumerate(own)])
                places = range(len(results)) if self.seeded is None else self.seeded
                return tuple(results[k] for k in places)

            at = tuple(own[k] for k in self.moving)
            use = Use("forward" if self.seeded is None else "reverse", masks_seeds=True)
            call = traced_call(restricted, at, [True] * len(at), use=use)
            copies = [ops.copy(seed) for seed in seeds]
            if self.seeded is None:
                return push_forward(call.block, call.inputs, copies, call.outputs, False)
            linear = Linearization(call.block, call.inputs, call.outputs, dense_seeds=False)
            return linear.pull_back(copies)

        return derivative


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class _Rule:
    """Of the solve itself or, after `steps`, of one of its derivatives.

    The operands of a derivative are the problem's values, the outcome's, and each step's seeds.
    """

    call: _Call
    steps: tuple[_Step, ...] = ()

    def push_forward(self, op: Op, tangents: Seeds, masked: bool) -> list[Value]:
        given = {k: seed for k, seed in enumerate(tangents) if seed is not None}
        terms = self._derived(op, tuple(given), None, list(given.values())) if given else []
        others = op.results[len(terms) :]
        return [*terms, *(ops.zeros_like(v) if is_inexact(v.type) else v for v in others)]

    def pull_back(self, op: Op, seeds: Seeds, wanted: Sequence[bool], masked: bool) -> Seeds:
        given = {k: seed for k, seed in enumerate(seeds) if seed is not None}
        moving = tuple(k for k, is_wanted in enumerate(wanted) if is_wanted)
        terms = dict(zip(moving, self._derived(op, moving, tuple(given), list(given.values()))))
        return [terms.get(k) for k in range(len(op.args))]

    def _derived(
        self, op: Op, moving: tuple[int, ...], seeded: tuple[int, ...] | None, seeds: list[Value]
    ) -> list[Value]:
        assert isinstance(self.call.outcome, tuple)
        known = [*op.args]
        if not self.steps:
            count = len(values_of(self.call.problem))
            known = [*op.args[:count], *map(_constant, op.results)]
            if max(moving) >= count:
                raise UnsupportedError(
                    f"cannot differentiate `{self.call.name}` in an object or a list that it uses",
                    "Pass the values that vary as arrays.",
                    op.position,
                )
        if seeded is not None:
            likes = [op.args[k] for k in moving]
        else:
            likes = op.results if self.steps else op.results[: len(values_of(self.call.outcome[0]))]
        rule = _Rule(self.call, (*self.steps, _Step(len(known), moving, seeded)))
        operands = [*known, *seeds]
        # Measured out here, since the region may read no differentiated array but its operands.
        extents = [ops.shape(like) for like in likes]
        outer = trace.heap, trace.path, trace.exit
        trace.heap, trace.exit = dict(self.call.heap), Exit()
        trace.path = [*self.call.site, "rule", len(rule.steps)]
        try:
            with builder.building() as region:
                zeros = [_like(like, shape, 0.0) for like, shape in zip(likes, extents)]
                try:
                    terms = rule._emit(operands, zeros)
                except Raised as raised:
                    raising.emit_raise(raised)
                    terms = zeros
                region.results = list(map(_like, likes, extents, terms))
        finally:
            trace.heap, trace.path, trace.exit = outer
        passes.prepare(region)
        types = [like.type for like in likes]
        return builder.emit(ops.Custom(rule), operands, types, [region]).results

    def _emit(self, operands: Sequence[Value], zeros: Sequence[Value]) -> Sequence[Value]:
        call, last = self.call, self.steps[-1]
        count = len(values_of(call.problem))
        inputs = [ops.variable(value) for value in operands[:count]]
        answer, notes, converged = with_values(call.outcome, operands[count:])
        steps = [step for step in self.steps if min(step.moving) < count]
        moving = {inputs[k] for step in steps for k in step.moving if k < count}

        def moves(part: Datum) -> bool:
            return not moving.isdisjoint(values_of(part))

        def derivative() -> tuple[Value, ...]:
            problem = with_values(call.problem, inputs)
            model = calls.call(call.model, [problem, answer, notes, len(steps), Intrinsic(moves)])

            def function(values: Sequence[Value]) -> Sequence[Value]:
                return [as_value(v) for v in calls.call(model, [with_values(problem, values)])]

            derived: Function = function
            for step in self.steps:
                derived = step.of(derived)
            return tuple(derived([*inputs, *operands[count:]]))

        # The program may have noticed a failure itself, and left the answer unused.
        is_used = as_value(last.seeded is None)
        for seed in () if last.seeded is None else operands[last.count :]:
            is_used = is_used | as_value(calls.call(np.any, [ops.apply("not_equal", seed, 0)]))

        def checked() -> tuple[Value, ...]:
            message = f"cannot differentiate through `{call.name}`: it did not converge"
            ops.require(converged, UnsupportedError, message)
            return derivative()

        return [as_value(term) for term in flow.branch(is_used, checked, lambda: tuple(zeros))]


def _like(like: Value, extents: Sequence[Value], given: Any) -> Value:
    term = ops.cast(given, like.dtype, like.is_weak)
    if not like.is_array:
        return term
    return ops.copy(term) if term.type == like.type else ops.broadcast(term, extents)
