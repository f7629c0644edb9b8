"""Formulas that are smooth, though pieced together from kinks and tests of the sign of `x`.

The conventional slopes at 0 make `where(x >= 0, 1, e) / (1 + e)`, with `e = exp(-abs(x))`, flat
there, and likewise `sign(x) * log1p(abs(x))` and Python's `max(0, x) + min(0, x)`. The program
compares the two sides of such a formula as it runs, and takes their slope if they agree. So a real
kink keeps its convention.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Iterator, Sequence

from srcad import ops
from srcad.ad.probes import Probes
from srcad.ad.seams.formulas import Cut, Formula, Term, Terms
from srcad.ad.seams.leaning import lean_sizes, split_sizes
from srcad.ad.seams.sides import EXTREMES, ORDERINGS, SIGNS, SIZES, all_hold, evaluate, is_smooth
from srcad.ad.seams.trials import try_formula
from srcad.ir import builder
from srcad.ir.nodes import Block, Op, Value, is_const
from srcad.ops.elementwise import ELEMENTWISE
from srcad.ops.ufuncs import is_length, keeps_zero, length, levelled, with_steady_curvature

_TIES = (*SIZES, *SIGNS, *EXTREMES, *ORDERINGS, "copysign")
_FARTHEST = 48  # terms that are looked at after the kinks of one variable
_DEEPEST = 5  # steps between a variable and its kink

Place = tuple[Term, Term]  # a variable, and its value at a kink


def join_seams(
    probes: Probes, outputs: Sequence[Value], is_nested: bool, is_forwards: bool
) -> None:
    """If the derivative `is_nested` in another, formulas whose first one is right count too.

    In a call that a rule or a solver's model differentiates, the user's lines are marked derived.
    """
    split_sizes(probes.block)
    written = [op for op in probes.block.walk() if builder.cursor.derived or not op.derived]
    real = list(filter(_is_real, written))
    lengths = [op for op in real if is_length(op) or op.name == "hypot"]
    has_lengths = is_nested and is_forwards and bool(lengths)
    if has_lengths or any(op.name in _TIES for op in real):
        lean_sizes(probes.block, real)
        terms = Terms(probes.block, set(written))
        activity = functools.cache(lambda: probes.activity(outputs))
        level = list(_level_lengths(terms, lengths)) if has_lengths else []
        _Joiner(terms, lambda value: activity().is_active(value), is_nested, is_forwards).run()
        for op in level:
            root = op if is_length(op) else _as_length_at_zero(op)
            root.primitive = levelled(root.as_a(ops.Elementwise))
    for op in probes.block.walk() if is_nested else ():
        if op.name == "hypot" and _is_real(op):
            op.primitive = with_steady_curvature(op.as_a(ops.Elementwise))


def join_seams_of_rule(block: Block) -> None:
    """A custom rule is marked as derived too, and an outer differentiation will go through it."""
    written = set(block.walk())
    real = list(filter(_is_real, block.walk()))
    if any(op.name in _TIES for op in real):
        lean_sizes(block, real)
        _Joiner(Terms(block, written), lambda _: True, is_nested=True, is_forwards=False).run()


def _is_real(op: Op) -> bool:
    kinds = {arg.dtype.kind for arg in op.args} if op.is_a(ops.Elementwise) else set()
    return "f" in kinds and "c" not in kinds


class _Joiner:
    def __init__(
        self, terms: Terms, is_active: Callable[[Value], bool], is_nested: bool, is_forwards: bool
    ) -> None:
        self._terms, self._is_active = terms, is_active
        self._is_nested, self._is_forwards = is_nested, is_forwards
        self._joined: set[Term] = set()

    def run(self) -> None:
        ties: dict[Place, set[Term]] = collections.defaultdict(set)
        for term in self._terms.all():
            for place in self._places(term):
                ties[place].add(term)
        for place, met in ties.items():
            if len(met) > 1 or any(tie.name in SIZES for tie in met):
                self._join_after(place, met)

    def _places(self, tie: Term) -> list[Place]:
        if tie.name in (*EXTREMES, *ORDERINGS):
            return self._meetings(tie.operands, _DEEPEST)
        if tie.name == "multiply":  # `x * sign(x)` is a size
            signs = [term for term in tie.operands if term.name == "sign"]
            sized = [sign.operands[0] for sign in signs if sign.operands[0] in tie.operands]
            return [place for term in sized for place in self._zeros(term, _DEEPEST)]
        crossing = tie.operands[: 2 if tie.name == "copysign" else 1] if tie.name in _TIES else ()
        return [place for term in crossing for place in self._zeros(term, _DEEPEST)]

    def _meetings(self, pair: Sequence[Term], depth: int) -> list[Place]:
        """Where the two are equal. The later one varies, as the other cannot depend on it."""
        variable, origin = sorted(pair, key=lambda t: (t.constant is not None, -t.number))
        if is_const(origin.constant, 0):
            return self._zeros(variable, depth)
        zeros = self._zeros(origin, depth)
        shared = [place for place in self._zeros(variable, depth) if place in zeros]
        can_cross = variable.type.dtype.kind == "f" and variable is not origin
        return [*shared, (variable, origin)] if can_cross else []

    def _zeros(self, term: Term, depth: int) -> list[Place]:
        if term.constant is not None or term.type.dtype.kind != "f" or not depth:
            return []
        found = [(term, self._terms.zero)]
        if term.name == "subtract":
            return found + self._meetings(term.operands, depth - 1)
        is_odd = term.step is not None and keeps_zero(ELEMENTWISE[term.name].function)
        factors = term.operands[:1] if is_odd or term.name in ("divide", "cast") else ()
        for factor in term.operands if term.name == "multiply" else factors:
            found += self._zeros(factor, depth - 1)
        return found

    def _join_after(self, place: Place, ties: set[Term]) -> None:
        """The earliest terms at which the pieces have come together get the test."""
        cut = Cut(*place, self._joined)
        for end in _reached(ties):
            is_meeting = sum(map(cut.moves, end.operands)) > 1 or end in ties
            may_be_smooth = is_meeting or (
                self._is_nested and self._is_forwards
            )  # as `cos(abs(x))`
            if end.type.dtype.kind != "f" or not (may_be_smooth and cut.moves(end)):
                continue
            formula, _, steps = cut.formula(end)
            if not self._needs_joining(formula, [term for term in steps if term in ties]):
                continue
            for result in end.results:
                self._join(cut, end, result)
            if not self._is_nested or try_formula(formula).is_twice_smooth:
                self._joined.add(end)
                cut = Cut(*place, self._joined)

    def _needs_joining(self, formula: Formula, ties: Sequence[Term]) -> bool:
        """`ad/kinks.py` finds the curvature of a lone `abs` behind a reverse sweep."""
        has_size = any(tie.name in SIZES for tie in ties)
        hides_slope = len(ties) > 1 or (has_size and formula.has_root)
        hides_curvature = self._is_nested and (len(ties) > 1 or (has_size and self._is_forwards))
        if len(formula.steps) < 2 or not (hides_slope or hides_curvature):
            return False
        verdict = try_formula(formula)
        return verdict.misleads or (hides_curvature and verdict.is_twice_smooth)

    def _join(self, cut: Cut, end: Term, result: Value) -> None:
        op, terms = result.op, self._terms
        if op is None or op not in terms.storage.start:  # it has been joined for another variable
            return
        given = [each.value for term in (cut.variable, cut.origin) for each in term.readings]
        formula, inputs, _ = cut.formula(end, lambda term: terms.source_of(term, op) is None)
        sources = [source for term in inputs if (source := terms.source_of(term, op))]
        if len(sources) == len(inputs) and any(map(self._is_active, given)):
            values = [source() for source in sources]
            _revise(result, lambda original: self._across_seam(formula, values, original))

    def _across_seam(self, formula: Formula, inputs: Sequence[Value], original: Value) -> Value:
        """Only the slope across the seam is changed. Those along it are the formula's own."""
        x, origin, *others = inputs
        at_origin = [ops.cast(origin, x.dtype), origin, *others]
        usual, right, left = (evaluate(formula, at_origin, side) for side in (0, 1, -1))
        is_tie = all_hold(ops.apply("equal", x, origin), ops.apply("isfinite", origin))
        if self._is_nested:
            change = evaluate(formula, inputs, 1).value - right.value
        else:
            change = right.slope * (x - origin)
        applies = all_hold(is_tie, is_smooth(usual, right, left))
        return ops.where(applies, usual.value + change, original)


def _reached(sources: set[Term]) -> list[Term]:
    """They and what is computed from them, in order, as far as it is worth looking."""
    reached = sorted(sources, key=lambda term: term.number)
    seen, most = set(reached), _FARTHEST + 4 * len(sources)
    for term in reached:
        fresh = [reader for reader in term.readers[:most] if reader not in seen]
        if len(reached) < most:
            reached += fresh
            seen.update(fresh)
    return sorted(reached, key=lambda term: term.number)


def _revise(result: Value, revised: Callable[[Value], Value]) -> None:
    """Whatever reads `result` gets a function of it instead."""
    op = result.op
    assert op is not None
    original = Value(result.type, op=op)
    op.results[op.results.index(result)] = original
    with builder.after(op), builder.stamped(op.position, True):
        converted = ops.cast(revised(original), result.dtype, result.is_weak)
        result.op = builder.emit(ops.Copy(keeps_order=True), [converted], [])
        result.op.results = [result]


def _level_lengths(terms: Terms, lengths: Sequence[Op]) -> Iterator[Op]:
    """Those at whose zero all that is computed from them is level."""
    wanted = {op.result for op in lengths}
    for term in terms.all():
        if wanted.isdisjoint(term.results):
            continue
        cut, reached = Cut(term, terms.zero), _reached({term})
        ends = [end for end in reached if end.is_exposed and end.type.dtype.kind == "f"]
        is_whole = len(reached) <= _FARTHEST and all(map(cut.moves, reached))
        if is_whole and all(try_formula(cut.formula(end)[0]).is_level for end in ends):
            yield from (op for op in lengths if op.result in term.results)


def _as_length_at_zero(hypot: Op) -> Op:
    with builder.before(hypot), builder.stamped(hypot.position, True):
        x, y = (ops.cast(arg, hypot.result.dtype) for arg in hypot.args)
        root = length(x * x + y * y)
    _revise(
        hypot.result, lambda original: ops.where(ops.apply("equal", original, 0), root, original)
    )
    assert root.op is not None
    return root.op
