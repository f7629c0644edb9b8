"""Run-time control flow: interprets each path into a region, and merges the states afterwards."""

from __future__ import annotations

import collections
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from srcad import ops
from srcad.errors import UnsupportedError
from srcad.frontend.model import deferring, promotion, specialising, unwinding
from srcad.frontend.model.merging import Merger, defined_in, supply
from srcad.frontend.model.trace import (
    MAX_LOOP_DEPTH,
    MAX_REGION_DEPTH,
    RAISING,
    Exit,
    FinalRefusal,
    Handler,
    LoopInfo,
    Raised,
    Unwinding,
    readable,
    refuse_size,
    trace,
)
from srcad.frontend.model.values import (
    UNUSED,
    Choice,
    Datum,
    Frame,
    Heap,
    Place,
    is_numeric,
    plain,
)
from srcad.ir import builder
from srcad.ir.nodes import Block, Const, Value, as_value, substitute
from srcad.ir.types import BOOL, INT, Scalar, join
from srcad.ops import control

_MAX_WIDENINGS = 8


@dataclasses.dataclass
class Path:
    block: Block
    heap: Heap
    exit: Exit
    result: Any = UNUSED
    raises: bool = False


@dataclasses.dataclass
class Fork:
    """Where a path left for a handler, perhaps in the middle of an expression.

    The other path goes on in the same block. When the region ends, all that was emitted from
    `start` on becomes one side of a branch.
    """

    start: int
    condition: Value
    raising: Path
    raises_if: bool
    entry: Heap


def run_path(
    action: Callable[[], Any], heap: Heap, block: Block | None = None, is_certain: bool = False
) -> Path:
    """Interpret `action` into a block of its own, starting from a copy of `heap`."""
    trace.heap, entry, handlers = dict(heap), trace.exit, trace.handlers
    trace.handlers, trace.has_paths = handlers_in_reach(), True
    try:
        with builder.building(block):
            return run_region(action, is_certain=is_certain)
    finally:
        trace.heap, trace.exit, trace.handlers = heap, entry, handlers


def depth() -> int:
    """How many regions will be around the next operation."""
    return len(trace.conditions) + len(trace.loops) + len(trace.forks)


def handlers_in_reach() -> tuple[Handler, ...]:
    """No exit leads out of a function that is being differentiated, or that has a rule."""
    return trace.handlers if builder.cursor.block is trace.region else ()


def run_region(action: Callable[[], Any], in_line: bool = False, is_certain: bool = False) -> Path:
    """Interpret `action` into the current block, and join the paths that left it for a handler.

    If it is `in_line` with the code around it, what it is certain to raise is raised from here.
    """
    block, forks = builder.cursor.block, len(trace.forks)
    outer, trace.region = trace.region, block
    result, raises = UNUSED, False
    trace.open_blocks.append(block)
    try:
        try:
            try:
                result = action()
            except Unwinding:
                trace.exit = Exit.by(RAISING)
            except Raised as raised:
                if in_line and len(trace.forks) == forks:
                    raise
                raises = unwinding.end_path(raised)
        except UnsupportedError as refusal:
            is_reached = (in_line or is_certain) and len(trace.forks) == forks
            if is_reached or not deferring.defer(refusal):
                raise
            raises = True
        while len(trace.forks) > forks:
            result, raises = _close(trace.forks.pop(), result, raises), False
        if not (in_line or is_certain) and deferring.cut_short(block):
            raises = True
    finally:
        trace.region = outer
        trace.open_blocks.pop()
        del trace.forks[forks:]
    return Path(block, trace.heap, trace.exit, result, raises)


def _close(fork: Fork, result: Datum, raises: bool) -> Any:
    block = builder.cursor.block
    going = Path(Block(), trace.heap, trace.exit, result, raises)
    going.block.insert(0, block.ops[fork.start :])
    del block.ops[fork.start :]
    paths = (fork.raising, going) if fork.raises_if else (going, fork.raising)
    common = {ref: held for ref, held in fork.entry.items() if ref in going.heap}
    return _join(fork.condition, *paths, common)


def _leave_for_handler() -> None:
    """Go on with the paths that are not raising."""
    state = trace.exit
    if state.possible == {RAISING}:
        raise Unwinding
    if RAISING in state.possible:
        condition, heap = ops.apply("equal", state.code, RAISING), dict(trace.heap)
        raising = Path(Block(), heap, Exit.by(RAISING))
        trace.forks.append(Fork(len(builder.cursor.block.ops), condition, raising, True, heap))
        trace.exit = state.without(RAISING)


def branch(condition: Datum, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """The result of whichever action `condition`, a bool or a boolean IR value, selects."""
    condition = plain(condition)
    if trace.hints.decided and isinstance(condition, Value) and trace.site() in trace.hints.decided:
        with trace.within("decided"):
            condition = specialising.static(condition, "the side that this branch takes")
    if not isinstance(condition, Value):
        return then() if condition else otherwise()
    if len(trace.conditions) + len(trace.loops) >= MAX_REGION_DEPTH:
        refuse_size(f"branches are nested more than {MAX_REGION_DEPTH} deep", "Use a loop instead.")
    entry = trace.heap
    trace.conditions.append(condition)
    try:
        first, second = run_path(then, entry), run_path(otherwise, entry)
    finally:
        trace.conditions.pop()
    raising = [path for path in (first, second) if path.exit.possible == {RAISING}]
    if len(raising) == 1 and not (first.raises or second.raises):
        going = second if raising[0] is first else first
        start = len(builder.cursor.block.ops)
        trace.forks.append(Fork(start, condition, raising[0], going is second, entry))
        result = _go_on_with(going)
    else:
        result = _join(condition, first, second, entry)
    _leave_for_handler()
    return result


def _join(condition: Value, first: Path, second: Path, entry: Heap) -> Any:
    if first.raises or second.raises:
        return _past_failure(condition, first, second)
    merger = Merger((first.heap, second.heap), entry, defined_in(first.block, second.block))
    result = merger.merge(first.result, second.result)
    code = merger.merge(first.exit.code, second.exit.code, "leaving")
    trace.heap = merger.merge_heaps()
    trace.exit = Exit(code, first.exit.possible | second.exit.possible)
    for side, path in enumerate((first, second)):
        with builder.building(path.block):
            path.block.results = [supply(phi.sources[side], phi.value.type) for phi in merger.phis]
    op = ops.branch(condition, first.block, second.block, [])
    for phi in merger.phis:
        phi.value.op = op
        op.results.append(phi.value)
    return result


def _past_failure(condition: Value, first: Path, second: Path) -> Any:
    """One path raises, so the other needs no region."""
    failing, going = (first, second) if first.raises else (second, first)
    (last, *earlier) = reversed(failing.block.ops)
    if isinstance(last.primitive, ops.Require) and not earlier:
        with builder.stamped(last.position, last.derived):
            holds = ops.apply("logical_not", condition) if first.raises else condition
            ops.require(holds, last.primitive.error, last.primitive.message)
    else:
        blocks = [path.block if path is failing else Block() for path in (first, second)]
        ops.branch(condition, blocks[0], blocks[1], [])
    return _go_on_with(going)


def _go_on_with(going: Path) -> Any:
    builder.append(going.block.ops)
    if going.raises:
        raise Raised()
    trace.heap, trace.exit = going.heap, going.exit
    return going.result


def each_option(action: Callable[..., Any], *values: Datum) -> Any:
    """`action(*values)`, on a path of its own for each thing that a Choice among them may be."""
    for k, value in enumerate(values):
        if isinstance(value, Choice):
            return _dispatch(
                value.tag,
                value.options,
                lambda option: each_option(action, *values[:k], option, *values[k + 1 :]),  # noqa: B023
            )
    return action(*values)


def _dispatch(
    tag: Value, options: Sequence[Datum], action: Callable[[Any], Any], first: int = 0
) -> Any:
    if len(options) == 1:
        return action(readable(options[0]))
    half = len(options) // 2
    return branch(
        tag < first + half,
        lambda: _dispatch(tag, options[:half], action, first),
        lambda: _dispatch(tag, options[half:], action, first + half),
    )


def unless_leaving(action: Callable[[], Any]) -> None:
    """Run `action` on the paths that no `break`, `continue` or `return` has left."""
    state = trace.exit

    def going_on() -> None:
        trace.exit = Exit()
        action()

    def leaving() -> None:
        trace.exit = state.without(0)

    if state.possible == {0}:
        action()
    elif 0 in state.possible:
        branch(ops.apply("equal", state.code, 0), going_on, leaving)


def arrive(code: int) -> None:
    """Paths that left with `code` have reached their target, and go on from here."""
    state = trace.exit
    if code in state.possible:
        possible = state.possible - {code} | {0}
        arrived = ops.apply("equal", state.code, code)
        trace.exit = (
            Exit() if possible == {0} else Exit(plain(ops.where(arrived, 0, state.code)), possible)
        )


def loop(
    kind: control.LoopKind, bounds: Sequence[Datum], info: LoopInfo, body: Callable[[Value], Any]
) -> None:
    """Emit a loop. `body` takes the index. That of a `while` loop returns whether to go on."""
    if len(trace.loops) >= MAX_LOOP_DEPTH:
        refuse_size(
            f"loops are nested more than {MAX_LOOP_DEPTH} deep", "Flatten some of them into one."
        )
    entry = trace.heap
    leaving, sites, site = 0, len(trace.learning_sites), trace.site()
    head, starts = _widened_as_before(entry, site)
    made: list[Any] = list(starts)
    for _ in range(_MAX_WIDENINGS):
        del trace.learning_sites[sites:]
        index = Value(INT)
        trace.loop_of[index] = info, tuple(bounds)
        trace.loop_of.update({phi: (info, (start,)) for phi, start in starts.items()})
        trace.loops.append(info)
        checks: list[Callable[[Block], None]] = []
        trace.after_turn.append(checks)
        try:
            turn = functools.partial(body, index)
            path = run_path(turn, head, Block([index]), is_certain=bool(info.count))
            for check in checks:
                check(path.block)
            if path.raises:
                first = {phi: supply(start, phi.type) for phi, start in starts.items()}
                substitute(path.block.ops, first)
                path.block.results = [Const(True)]
                control.loop(kind, bounds, path.block)
                trace.heap = entry
                return
            merger = Merger((head, path.heap), entry, defined_in(path.block), made, in_loop=True)
            leaving = merger.merge(leaving, path.exit.code, "leaving")
            head, made = merger.merge_heaps(), merger.made
        finally:
            trace.loops.pop()
            trace.after_turn.pop()
        starts = {phi.value: _start_of(phi.sources[0], starts) for phi in merger.phis}
        if not merger.changed:
            _emit_loop(kind, bounds, info, path, merger, starts)
            for check in checks:  # again, now that it shows what a turn hands on to the next
                check(Block(ops=builder.cursor.block.ops[-1:]))
            trace.widened[site] = {
                key: value.type for _, key, value in _variables(head) if value in starts
            }
            trace.heap, trace.exit = head, Exit(leaving, path.exit.possible | {0})
            return _leave_for_handler()
    specialising.unroll(info, "its variables keep changing their type or their structure")


def _variables(heap: Heap) -> Iterator[tuple[Frame, tuple[Any, str], Value]]:
    """Each has a key that tells it from its namesakes in other activations of its function."""
    activations: collections.Counter[Any] = collections.Counter()
    for frame, variables in heap.items():
        if isinstance(frame, Frame) and frame.closure is not None and isinstance(variables, dict):
            node = frame.closure.node
            activations[node] += 1
            for name, value in variables.items():
                if is_numeric(value):
                    yield frame, ((node, activations[node]), name), as_value(value)


def _widened_as_before(entry: Heap, site: Place) -> tuple[Heap, dict[Value, Any]]:
    """An inner loop is interpreted again for each try at the outer one. Starting from the scalars
    that it carried last time keeps that from growing exponentially with the depth."""
    head, starts, types = dict(entry), {}, trace.widened.get(site, {})
    for frame, key, value in _variables(entry) if types else ():
        type_ = types.get(key)
        if not isinstance(type_, Scalar) or not promotion.is_allowed(value.type, type_):
            continue
        if join(value.type, type_) == type_:
            phi = Value(type_, key[1])
            promotion.note_merge(phi, [value], by_loop=True)
            head[frame], starts[phi] = {**head[frame], key[1]: phi}, value
    return head, starts


def _start_of(source: Datum, starts: dict[Value, Datum]) -> Any:
    return starts.get(source, source) if isinstance(source, Value) else source


def _goes_on(turn: Path) -> Value:
    go_on = as_value(True if turn.result is None or turn.result is UNUSED else turn.result)
    if turn.exit.possible != {0}:
        go_on = go_on & ops.apply("equal", turn.exit.code, 0)
    return ops.cast(go_on, BOOL.dtype, weak=True)


def _emit_loop(
    kind: control.LoopKind,
    bounds: Sequence[Datum],
    info: LoopInfo,
    path: Path,
    merger: Merger,
    starts: dict[Value, Datum],
) -> None:
    """The phis go on standing for the variables after the loop, so the body gets new parameters."""
    block, phis = path.block, [phi.value for phi in merger.phis]
    with builder.building(block):
        block.results = [
            _goes_on(path),
            *(supply(phi.sources[1], phi.value.type) for phi in merger.phis),
        ]
    params = {phi: Value(phi.type, phi.name) for phi in phis}
    block.params += params.values()
    initial = [supply(starts[phi], phi.type) for phi in phis]
    op = control.loop(kind, [*bounds, *initial], block)
    substitute(block.ops, params)
    block.results = [params.get(value, value) for value in block.results]
    for phi in phis:
        phi.op = op
        op.results.append(phi)
        trace.loop_of[phi] = trace.loop_of[params[phi]] = info, (starts[phi], *bounds)


def attempt(
    action: Callable[[], Any], errors: type[Exception] | tuple[type[Exception], ...]
) -> tuple[Any, BaseException | None]:
    """Run `action`; if it fails with one of `errors`, undo all that it did and return the error."""
    heap = dict(trace.heap)
    state, block, count = trace.exit, builder.cursor.block, len(builder.cursor.block.ops)
    forget = trace.remember()
    trace.attempts += 1
    try:
        return action(), None
    except errors as error:
        if isinstance(error, FinalRefusal):
            raise
        forget()
        trace.heap, trace.exit = heap, state
        del block.ops[count:]
        return None, error
    finally:
        trace.attempts -= 1
