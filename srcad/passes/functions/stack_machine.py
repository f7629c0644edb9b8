"""Runs a recursive function as one loop over explicit stacks.

The body is cut at its calls into segments, and each turn of the loop runs one. Loops and lists are
all that later stages see, so each mode and back end has recursion, and no stack can overflow.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

from srcad import ops
from srcad.errors import UnsupportedError
from srcad.ir import builder
from srcad.ir.layouts import UNKNOWN, Layout, LayoutOf
from srcad.ir.nodes import Block, Const, Op, Value, definitions, free_values, substitute
from srcad.ir.primitive import Aliasing, Effect, Fresh, Primitive
from srcad.ir.types import BOOL, INT, OBJECT
from srcad.ops import LoopParts, control

MAX_DEPTH = 20_000
MAX_CALLS = 5_000_000  # the reverse sweep saves something for each
_SHORT_TAIL = 6  # so few operations after a branch are repeated in its sides, which saves a turn
_FINISHED = -1


@dataclasses.dataclass(frozen=True, eq=False)
class Reentry(Primitive):
    """`reentry(None, *arguments)` calls the function that is being built, so it may do anything.

    The constant stands for all the memory that the function captures.
    """

    label = "reentry"

    def aliasing(self, op: Op) -> Aliasing:
        return Aliasing.ESCAPES

    def written(self, op: Op) -> Sequence[Value]:
        return [arg for arg in op.args if arg is op.args[0] or arg.is_array]

    def has_effect(self, op: Op) -> bool:
        return True

    def outside_effect(self) -> Effect:
        return Effect.ORDERED

    def layout(self, op: Op, of: LayoutOf) -> Layout:
        return UNKNOWN


@dataclasses.dataclass(eq=False)
class _Segment:
    """Its block yields the number of the segment that runs next."""

    number: int
    block: Block
    sources: list[Value]  # on whose stacks its parameters arrive
    live: dict[Value, None] = dataclasses.field(default_factory=dict)  # from earlier segments


@dataclasses.dataclass(frozen=True, eq=False)
class _Jump(Fresh):
    """`jump(*arguments)`. With no target, the function returns."""

    label = "jump"

    target: _Segment | None
    resumes: _Segment | None = None  # if it is a call

    def has_effect(self, op: Op) -> bool:
        return True

    @property
    def live(self) -> dict[Value, None]:
        following = self.resumes or self.target
        return following.live if following else {}


Continuation = Callable[[list[Value]], Value]


def can_cut(body: Block, reentry: Reentry) -> bool:
    """A checkpoint needs one block, and a rule remembers the very objects that it was given."""
    inner = {*body.params, *(value for op in body.walk() for value in definitions(op))}
    for op in body.walk():
        if op.is_a(ops.Checkpoint) and op.block and _calls(op.block.ops, reentry):
            return False
        if op.is_a(ops.Custom) and any(v.type == OBJECT and v in inner for v in free_values([op])):
            return False
    return True


def _calls(operations: Sequence[Op], reentry: Reentry) -> bool:
    return any(inner.primitive is reentry for op in operations for inner in op.walk())


def expand(call: Op, body: Block, name: str) -> None:
    """Replace the outermost call, which is the last operation at the cursor."""
    assert builder.cursor.block.ops.pop() is call
    cutter = _Cutter(call.as_a(Reentry), body)
    _find_live_values(cutter.segments)
    _Machine(cutter, name).run(call)


class _Cutter:
    def __init__(self, reentry: Reentry, body: Block) -> None:
        self._reentry = reentry
        self._copies: dict[Value, Value] = {}
        self.segments: list[_Segment] = []
        self.results = [Value(value.type, value.name or "result") for value in body.results]
        self.entry = self._segment(body.params)
        self._fill(self.entry, body.params, body, 0, lambda values: _jump(None, values))

    def _segment(self, like: Sequence[Value]) -> _Segment:
        params = [Value(value.type, value.name) for value in like]
        self.segments.append(_Segment(len(self.segments), Block(params), params))
        return self.segments[-1]

    def _fill(
        self, segment: _Segment, bound: Sequence[Value], block: Block, at: int, then: Continuation
    ) -> None:
        self._copies.update(zip(bound, segment.block.params))
        with builder.building(segment.block):
            segment.block.results = [self._from(block, at, then)]

    def _own(self, values: Sequence[Value]) -> list[Value]:
        return [self._copies.get(value, value) for value in values]

    def _from(self, block: Block, start: int, then: Continuation) -> Value:
        """Emit the block's operations up to the next cut, and give the segment that follows."""
        for at, op in enumerate(block.ops[start:], start):
            if not _calls([op], self._reentry):
                with builder.stamped(op.position, False):
                    builder.clone([op], self._copies)
                continue
            with builder.stamped(op.position, False):
                if op.is_a(ops.Branch):
                    return self._branch(op, self._after_branch(block, at, then))
                following = self._segment(op.results)
                if op.is_a(ops.Loop):
                    number = self._loop(LoopParts(op), following)
                else:
                    following.sources = self.results
                    number = _jump(self.entry, self._own(op.args[1:]), following)
                self._fill(following, op.results, block, at + 1, then)
                return number
        return then(self._own(block.results))

    def _after_branch(self, block: Block, at: int, then: Continuation) -> Continuation:
        results, tail = block.ops[at].results, block.ops[at + 1 :]
        if len(tail) > _SHORT_TAIL or any(op.regions for op in tail) or _calls(tail, self._reentry):
            joined = self._segment(results)
            self._fill(joined, results, block, at + 1, then)
            return lambda values: _jump(joined, values)

        def in_line(values: list[Value]) -> Value:
            self._copies.update(zip(results, values))
            return self._from(block, at + 1, then)

        return in_line

    def _branch(self, op: Op, then: Continuation) -> Value:
        (condition,) = self._own(op.args)
        sides = [lambda region=region: self._from(region, 0, then) for region in op.regions]
        return _choose(condition, *sides)

    def _loop(self, loop: LoopParts, following: _Segment) -> Value:
        assert loop.kind != "reversed" and not loop.tapes
        start, stop, step = self._own(loop.bounds)
        turn = self._segment(loop.body.params)

        def go_to(index: Value, carried: list[Value], goes_on: Value) -> Value:
            if loop.kind != "while":
                goes_on = goes_on & ops.where(step > 0, index < stop, index > stop)
            values = [ops.cast(index, INT.dtype, weak=True), *carried]
            return _choose(goes_on, lambda: _jump(turn, values), lambda: _jump(following, values))

        def again(values: list[Value]) -> Value:
            return go_to(turn.block.params[0] + step, values[1:], values[0])

        initial = self._own(loop.initial)
        self._fill(turn, loop.body.params, loop.body, 0, again)
        return go_to(start, initial, stop if loop.kind == "while" else Const(True))


def _jump(target: _Segment | None, args: list[Value], resumes: _Segment | None = None) -> Value:
    return builder.emit(_Jump(target, resumes), args, [INT]).result


def _choose(condition: Value, *sides: Callable[[], Value]) -> Value:
    if isinstance(condition, Const):
        return sides[0 if condition.value else 1]()
    blocks = [Block(), Block()]
    for block, side in zip(blocks, sides):
        with builder.building(block):
            block.results = [side()]
    return ops.branch(condition, blocks[0], blocks[1], [INT]).result


def _jumps(segment: _Segment) -> list[Op]:
    return [op for op in segment.block.walk() if op.is_a(_Jump)]


def _find_live_values(segments: list[_Segment]) -> None:
    made = {
        s: {*s.block.params, *(v for op in s.block.walk() for v in op.results)} for s in segments
    }
    inner = set().union(*made.values())
    is_growing = True
    while is_growing:
        is_growing = False
        for segment in reversed(segments):
            later = [value for op in _jumps(segment) for value in op.as_a(_Jump).live]
            needed = [*free_values(segment.block.ops), *later]
            live = {v: None for v in needed if v in inner and v not in made[segment]}
            is_growing |= len(live) > len(segment.live)
            segment.live = live


class _Machine:
    """Each value that outlives its segment has its own stack, so constants stay apart from the
    values that have derivatives."""

    def __init__(self, cutter: _Cutter, name: str) -> None:
        self._segments, self._entry, self._results = cutter.segments, cutter.entry, cutter.results
        self._name = name
        crossing = [*self._results, *(v for s in self._segments for v in (*s.sources, *s.live))]
        self._stacks = {value: ops.list_new(value.type) for value in dict.fromkeys(crossing)}
        for value, stack in self._stacks.items():
            stack.name = f"{value.name or 'value'}_stack"
        self._callers = ops.list_new(INT)
        self._callers.name = "callers"

    def run(self, call: Op) -> None:
        self._push(self._entry.sources, call.args[1:])
        ops.list_append(self._callers, _FINISHED)
        number, calls = Value(INT, "segment"), Value(INT, "calls")
        with builder.building(Block([Value(INT), number, calls])) as turn:
            count = calls + ops.cast(ops.apply("equal", number, 0), INT.dtype, weak=True)
            message = (
                f"the recursion of `{self._name}` makes more than {MAX_CALLS:,} calls\n"
                "Keep the results that it computes again in a table, or write it as a loop."
            )
            ops.require(count <= MAX_CALLS, UnsupportedError, message)
            following = self._dispatch(number, self._segments)
            goes_on = ops.cast(ops.apply("not_equal", following, _FINISHED), BOOL.dtype, weak=True)
            turn.results = [goes_on, following, count]
        loop = control.loop("while", [0, True, 1, self._entry.number, 0], turn)
        loop.add_result(INT, number.name)
        loop.add_result(INT, calls.name)
        for source, result in zip(self._results, call.results):
            popping = ops.list_pop(self._stacks[source]).op
            assert popping is not None
            popping.results, result.op = [result], popping

    def _dispatch(self, number: Value, segments: list[_Segment]) -> Value:
        if len(segments) == 1:
            return self._emit(segments[0])
        low, high = segments[: len(segments) // 2], segments[len(segments) // 2 :]
        return _choose(
            number < high[0].number,
            lambda: self._dispatch(number, low),
            lambda: self._dispatch(number, high),
        )

    def _push(self, owners: Sequence[Value], values: Sequence[Value]) -> None:
        for owner, value in zip(owners, values):
            ops.list_append(self._stacks[owner], value)

    def _emit(self, segment: _Segment) -> Value:
        block, jumps = segment.block, _jumps(segment)
        staying = {v for v in segment.live if all(v in op.as_a(_Jump).live for op in jumps)}
        used = set(free_values(block.ops))
        fetched = {p: ops.list_pop(self._stacks[s]) for p, s in zip(block.params, segment.sources)}
        for value in segment.live:
            if value not in staying:
                fetched[value] = ops.list_pop(self._stacks[value])
            elif value in used:
                fetched[value] = ops.list_get(self._stacks[value], -1)
        for value, copy in fetched.items():
            copy.name = value.name
        for op in jumps:
            with builder.before(op):
                fetched[op.result] = self._leave(op, staying)
            assert op.block is not None
            op.block.ops.remove(op)
        substitute(block.ops, fetched)
        builder.append(block.ops)
        return fetched.get(block.results[0], block.results[0])

    def _leave(self, op: Op, staying: set[Value]) -> Value:
        jump = op.as_a(_Jump)
        saved = [value for value in jump.live if value not in staying]
        self._push(saved, saved)
        self._push(jump.target.sources if jump.target else self._results, op.args)
        if jump.target is None:
            return ops.list_pop(self._callers)
        if jump.resumes is not None:
            message = (
                f"the recursion of `{self._name}` is more than {MAX_DEPTH:,} calls deep\n"
                "Make sure that it ends, or write it as a loop."
            )
            ops.require(ops.list_len(self._callers) < MAX_DEPTH, UnsupportedError, message)
            ops.list_append(self._callers, jump.resumes.number)
        return Const(jump.target.number)
