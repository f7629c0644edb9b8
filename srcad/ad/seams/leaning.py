"""Gives `abs(x)` at 0 the slope of the side that a test of `x` takes, where no formula joins them.

An odd function is often computed for `abs(x)` and then negated `if x < 0`. With a loop, an index or
a write in between, the two sides cannot be compared. But if every piece takes the same side, the
slope is that side's, which is right for a smooth function and is the branch's own for any other.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
import itertools
import math
from collections.abc import Hashable, Iterator, Sequence

from srcad import ops
from srcad.ad.seams.formulas import DEEPEST, is_transparent
from srcad.ad.seams.sides import SIZES
from srcad.analysis.storage import Storage, is_memory
from srcad.ir import builder
from srcad.ir.nodes import Block, Const, Op, Value, is_const
from srcad.ops.indexing import EVERYTHING, mask_of
from srcad.ops.ufuncs import Side, leaning

_TAKEN = {
    **dict.fromkeys(("less", "greater_equal", "sign"), Side.RIGHT),
    **dict.fromkeys(("greater", "less_equal"), Side.LEFT),
    **dict.fromkeys(("signbit", "copysign"), Side.OF_THE_BIT),
}
_OPPOSITE = {Side.RIGHT: Side.LEFT, Side.LEFT: Side.RIGHT}
_CHOOSING = ("where", "multiply", "divide")
_LINEAR = ("multiply", "add", "subtract", "negative", "cast")
_REPEATED = (ops.Elementwise, ops.Index, ops.Reduce, ops.Matmul, ops.Reshape, ops.Dim)
_MOST_TRAILS = 16  # of one value; a long sum would gather those of all its terms

Entry = tuple[Hashable, ...]  # the keys that lead from an array to a part of it


@dataclasses.dataclass(frozen=True, eq=False)
class _Tie:
    """An `abs` or a test, whose operand has the sign of `variable - origin` or the opposite."""

    op: Op
    side: Side | None  # that a test takes for a 0 in its operand
    is_opposite: bool = False
    place: Hashable = None  # the arrays that hold the variable and the origin

    @property
    def is_size(self) -> bool:
        return self.side is None

    def flipped(self) -> _Tie:
        return dataclasses.replace(self, is_opposite=not self.is_opposite)


@dataclasses.dataclass(frozen=True)
class _Trail:
    """How a value has come from a tie."""

    entry: Entry
    steps: float = 0  # infinite once it has passed anything that formulas do not see through
    chain: tuple[Op, ...] = ()  # from a `sign`, if it can be repeated
    is_joined: bool = False  # to other entries, so that it may now stand for any


Trails = dict[_Tie, _Trail]


def lean_sizes(block: Block, written: Sequence[Op]) -> None:
    starts = dict(itertools.chain.from_iterable(map(_starts, written)))
    sizes = {tie.place for tie in starts if tie.is_size}
    shared = {tie.place for tie in starts if not tie.is_size} & sizes
    if not shared:
        return
    search = _Search(Storage.of(block), {t: s for t, s in starts.items() if t.place in shared})
    search.scan(block.ops, {})
    leant = {size for size, sides in search.sides.items() if len(sides) == 1}
    for size in leant:
        size.primitive = leaning(size.as_a(ops.Elementwise), *search.sides[size])
    for signing, size in search.signings.items():
        if size in leant:
            signing.primitive = leaning(signing.as_a(ops.Elementwise), Side.OF_THE_BIT)
    for (product, operand), (size, chain) in search.products.items():
        if size in leant:
            _count_zero_as_positive(product, operand, chain)


def split_sizes(block: Block) -> None:
    """`abs(x / k)` becomes `abs(x) / abs(k)` if the sign of `x` is tested."""
    written = [op for op in block.walk() if not op.derived and op.name in (*_TAKEN, *SIZES)]
    tests = [op for op in written if op.name in _TAKEN]
    tested = {_spelling(op.args[-1]) for op in tests if not op.as_a(ops.Elementwise).compares}
    tested |= {_spelling(op.args[0]) for op in tests if is_const(op.args[-1], 0)}
    storage = functools.cache(lambda: Storage.of(block))
    for size in (op for op in written if op.name in SIZES):
        product = size.args[0].op
        if product is None or product.name not in ("multiply", "divide"):
            continue
        if any(isinstance(arg, Const) or arg.dtype != size.result.dtype for arg in product.args):
            continue
        if tested.isdisjoint(map(_spelling, product.args)) or _spelling(product.result) in tested:
            continue
        if not any(map(storage().is_written, [product.result, *product.args])):
            with builder.before(size), builder.stamped(size.position, False):
                size.args = [ops.apply("absolute", arg) for arg in product.args]
            size.primitive = product.primitive


def _starts(op: Op) -> Iterator[tuple[_Tie, _Trail]]:
    """Where two variables tie, each may be the origin."""
    if op.name not in _TAKEN and op.name not in SIZES:
        return
    is_comparison = op.as_a(ops.Elementwise).compares
    first, second = op.args if is_comparison else (op.args[-1], Const(0.0))
    tie = _Tie(op, _TAKEN.get(op.name))
    for found in (tie, first, second), (tie.flipped(), second, first):
        yield from _traced(*found, ())


def _traced(
    tie: _Tie, variable: Value, origin: Value, entry: Entry
) -> Iterator[tuple[_Tie, _Trail]]:
    if isinstance(variable, Const) or variable.dtype.kind != "f":
        return
    variable, within = _whole(variable)
    step, entry = variable.op if is_const(origin, 0) else None, within + entry
    if step is not None and step.name == "subtract":
        if tie.side is Side.OF_THE_BIT:  # a difference is never -0.0
            tie = dataclasses.replace(tie, side=Side.LEFT if tie.is_opposite else Side.RIGHT)
        yield from _traced(tie, step.args[0], step.args[1], entry)
        yield from _traced(tie.flipped(), step.args[1], step.args[0], entry)
    elif step is not None and (scaled := _scaled(step)):
        operand, factor = scaled
        yield from _traced(tie.flipped() if factor < 0 else tie, operand, origin, entry)
    else:
        origin, beside = _whole(origin)
        place = _spelling(variable), _spelling(origin), () if beside == within else beside
        chain = (tie.op,) if tie.op.name == "sign" else ()
        yield dataclasses.replace(tie, place=place), _Trail(entry, chain=chain)


def _whole(value: Value) -> tuple[Value, Entry]:
    entry: Entry = ()
    while (op := value.op) is not None and op.is_a(ops.Index, ops.Gather):
        value, entry = op.args[0], _key(op) + entry
    return value, entry


def _scaled(op: Op) -> tuple[Value, float] | None:
    """The operand that `op` multiplies by a constant, and a number with that constant's sign."""
    if not op.is_a(ops.Elementwise) or op.args[0].dtype.kind == "c":
        return None
    if op.name in ("negative", "cast"):
        return op.args[0], -1 if op.name == "negative" else 1
    orders = {"multiply": [op.args, op.args[::-1]], "divide": [op.args]}.get(op.name, [])
    for operand, factor in orders:
        if isinstance(factor, Const) and factor.value:
            return operand, factor.value
    return None


def _identity(value: Value) -> Hashable:
    return value.value if isinstance(value, Const) else _whole(value)


def _spelling(value: Value, depth: int = 4) -> Hashable:
    """Equal for a formula that is written twice."""
    op = value.op
    if op is None or not depth or not op.is_a(*_REPEATED):
        return _identity(value)
    return op.primitive, *(_spelling(arg, depth - 1) for arg in op.args)


def _key(op: Op) -> Entry:
    """What an index or a store picks. A mask counts as picking all, since it may hold the test."""
    if op.is_a(ops.Gather, ops.Scatter):
        indices = op.args[1 if op.is_a(ops.Gather) else 2 :]
        return () if mask_of(indices) else tuple(map(_identity, indices))
    if op.args[0].op is not None and op.args[0].op.is_a(ops.Positions):
        return ()
    return tuple(
        tuple(end and _identity(end) for end in (part.start, part.stop, part.step))
        if isinstance(part, slice)
        else _identity(part)
        for part in ops.key_of(op)
        if part not in (None, EVERYTHING)
    )


class _Search:
    """Follows each tie's result, entry by entry, to where a test chooses or multiplies a size."""

    def __init__(self, storage: Storage, starts: Trails) -> None:
        self._storage = storage
        self._starts: dict[Op, Trails] = collections.defaultdict(dict)
        for tie, trail in starts.items():
            self._starts[tie.op][tie] = trail
        self._trails: dict[Hashable, Trails] = {}
        self.sides: dict[Op, set[Side]] = collections.defaultdict(set)
        self.products: dict[tuple[Op, int], tuple[Op, tuple[Op, ...]]] = {}
        self.signings: dict[Op, Op] = {}  # each `copysign` that gives a size its sign back

    def scan(self, operations: Sequence[Op], tests: Trails) -> None:
        """`tests` have decided that these operations run."""
        for op in operations:
            if op.is_a(ops.Branch):
                self._branch(op, tests)
            elif op.is_a(ops.Loop):
                self._follow_flows(op)
                for region in op.regions:
                    self.scan(region.ops, tests)
                self._follow_flows(op)
            elif not op.is_a(ops.Dim):
                self._operation(op, tests)

    def _branch(self, op: Op, outer: Trails) -> None:
        tests = {tie: trail for tie, trail in self._of(op.args[0]).items() if not tie.is_size}
        for region in op.regions:
            self.scan(region.ops, outer | tests)
        for result, *yielded in zip(op.results, *(region.results for region in op.regions)):
            trails = _merged([*map(self._of, yielded), tests], math.inf if is_memory(result) else 1)
            self._add(result, self._after_meeting(trails, trails))

    def _follow_flows(self, loop: Op) -> None:
        for flow in loop.primitive.flows(loop):
            self._add(flow.target, _merged([self._of(flow.source)], math.inf))

    def _operation(self, op: Op, tests: Trails) -> None:
        given = [self._of(arg) for arg in op.args]
        trails = _merged(given, 1 if is_transparent(op) else math.inf)
        if not is_transparent(op):
            self._after_meeting(trails, tests)
        if op.name in _CHOOSING or op.is_a(ops.Matmul, ops.Gather, ops.Scatter):
            self._note_products(op, given)
            trails = self._after_meeting(trails, trails)
        elif op.name == "copysign":
            own = self._starts.get(op, {})
            self.signings.update((op, size.op) for size, _ in _pairs(given[0], own))
            trails = self._after_meeting(trails, own)
        if op.is_a(ops.Reduce, ops.Matmul):
            trails = {tie: trail for tie, trail in trails.items() if self._keeps_entries(op, tie)}
        trails = {tie: self._through(op, tie, trail) for tie, trail in trails.items()}
        if op.primitive.decides(op):  # no slope comes this way
            trails = {tie: trail for tie, trail in trails.items() if not tie.is_size}
        for value in (*op.results, *op.primitive.written(op)):
            self._add(value, trails | self._starts.get(op, {}))

    def _through(self, op: Op, tie: _Tie, trail: _Trail) -> _Trail:
        entry, chain = trail.entry, trail.chain
        if op.is_a(ops.Index, ops.Gather):
            is_whole = entry == self._starts[tie.op][tie].entry and self._keeps_entries(op, tie)
            is_in_key = tie not in self._of(op.args[0])  # as in a table of signs
            entry += () if is_whole or is_in_key else _key(op)
        elif op.is_a(ops.Store, ops.Scatter) and (key := _key(op)) == entry[-len(key) :]:
            entry = entry[: -len(key)]
        can_repeat = op.name in _LINEAR or op.is_a(ops.Index, ops.Gather)
        goes_on = chain and can_repeat and self._is_end_of(chain, op.args)
        is_joined = trail.is_joined or op.is_a(ops.Pack, ops.Concatenate, ops.ListOperation)
        return _Trail(entry, trail.steps, (*chain, op) if goes_on else (), is_joined)

    def _keeps_entries(self, op: Op, tie: _Tie) -> bool:
        """Whether it may only take away axes that the tie lacks, such as that of a series."""
        rank = tie.op.result.ndim
        is_wider = any(arg.ndim > rank for arg in op.args if tie in self._of(arg))
        return not rank or (is_wider and op.result.ndim >= rank)

    def _is_end_of(self, chain: Sequence[Op], values: Sequence[Value]) -> bool:
        return chain[-1].result in values and not self._storage.is_written(chain[-1].result)

    def _after_meeting(self, trails: Trails, tests: Trails) -> Trails:
        """Less the sizes that have met their test. Where a formula holds both, it decides."""
        left = dict(trails)
        for size, test in _pairs(trails, tests):
            left.pop(size, None)
            if max(trails[size].steps, tests[test].steps) > DEEPEST:
                self.sides[size.op].add(_side(size, test))
        return left

    def _note_products(self, op: Op, given: Sequence[Trails]) -> None:
        is_dot = op.is_a(ops.Matmul) and all(arg.ndim == 1 for arg in op.args)
        for operand in (0, 1) if is_dot or op.name == "multiply" else ():
            for size, test in _pairs(given[1 - operand], given[operand]):
                chain = given[operand][test].chain
                if chain and self._is_end_of(chain, [op.args[operand]]):
                    self.products[op, operand] = size.op, chain

    def _node(self, value: Value) -> Hashable:
        return ("class", self._storage.find(value)) if self._storage.is_written(value) else value

    def _of(self, value: Value) -> Trails:
        return self._trails.get(self._node(value), {})

    def _add(self, value: Value, trails: Trails) -> None:
        if trails:
            latest = list((self._of(value) | trails).items())[-_MOST_TRAILS:]
            self._trails[self._node(value)] = dict(latest)


def _merged(several: Sequence[Trails], steps: float) -> Trails:
    """Each tie's longest trail, made so many steps longer."""
    merged: Trails = {}
    for trails in several:
        for tie, trail in trails.items():
            if tie not in merged or merged[tie].steps < trail.steps + steps:
                merged[tie] = dataclasses.replace(trail, steps=trail.steps + steps)
    return merged


def _pairs(sizes: Trails, tests: Trails) -> list[tuple[_Tie, _Tie]]:
    return [
        (size, test)
        for size in sizes
        for test in tests
        if size.is_size and not test.is_size and size.place == test.place
        if sizes[size].entry == tests[test].entry or sizes[size].is_joined
    ]


def _side(size: _Tie, test: _Tie) -> Side:
    """The side of the size's own operand that the test takes for its 0."""
    side = test.side
    assert side is not None
    return _OPPOSITE.get(side, side) if size.is_opposite != test.is_opposite else side


def _count_zero_as_positive(product: Op, operand: int, chain: Sequence[Op]) -> None:
    """A factor that comes from `sign(0)` may take its value on the right, if the other is 0."""
    stamp = functools.partial(builder.stamped, product.position, True)
    with builder.after(chain[0]), stamp():
        sign = chain[0].result
        twin = ops.cast(ops.where(ops.apply("equal", sign, 0), 1.0, sign), sign.dtype, sign.is_weak)
    for before, op in zip(chain, chain[1:]):
        with builder.after(op), stamp():
            twin = builder.repeat(op, [twin if x is before.result else x for x in op.args]).result
    factor, other = product.args[operand], product.args[1 - operand]
    with builder.before(product), stamp():
        chosen = ops.where(ops.apply("equal", other, 0), twin, factor)
        product.args[operand] = ops.cast(chosen, factor.dtype, factor.is_weak)
