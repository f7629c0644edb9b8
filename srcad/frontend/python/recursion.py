"""Recursive calls: inlined while that ends soon, and otherwise a function that calls itself.

Such a function is interpreted like the body of a loop. The states in which it is entered are merged
until they settle, and so are those in which it returns. What then differs from call to call, in
arguments and in objects alike, is its parameters and its results; the rest it captures. Where the
states do not settle, as over a tree of objects, it is inlined as deep as runs have needed.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from srcad import ops
from srcad.errors import UnsupportedError
from srcad.frontend.model import dynamic_lists, flow, lifting, merging, specialising
from srcad.frontend.model.trace import (
    MAX_CALL_DEPTH,
    MAX_RECURSIVE_CALLS,
    LoopInfo,
    Raised,
    Restart,
    refuse_size,
    trace,
)
from srcad.frontend.model.values import (
    UNUSED,
    Choice,
    Closure,
    Datum,
    Heap,
    Place,
    Ref,
    is_list,
    is_numeric,
    values_held,
)
from srcad.ir import builder
from srcad.ir.nodes import Block, Const, Op, Value, free_values
from srcad.passes.dead_code import remove_dead_code
from srcad.passes.functions import stack_machine

Variables = dict[str, Datum]
Body = Callable[[Variables], Any]

# Short recursions are worth inlining: their loops fuse and vectorise, as a B-spline's do.
_INLINED_CALLS = 300
_INLINED_DEPTH = 40
_INLINED_LOOPS = 5
_INLINED_BRANCHES = 2
_MAX_WIDENINGS = 10
_MOST_OPTIONS = 4  # kinds of value in one argument or result


@dataclasses.dataclass
class _Inlined:
    """The outermost activation of a function."""

    loops: int
    calls: int = 0


def call(function: Closure, variables: Variables, body: Body) -> Any:
    """`body(variables)` is one activation of `function`."""
    if len(trace.frames) >= MAX_CALL_DEPTH:
        refuse_size(
            f"calls are nested more than {MAX_CALL_DEPTH} deep", "Write the recursion as a loop."
        )
    if lifting.is_platform(function.function):
        return body(variables)
    site: Place = (id(function.node), "recursion")
    outermost = trace.running.get(site)
    if isinstance(outermost, _Recursion):
        return outermost.call(function, variables)
    if isinstance(outermost, _Inlined):
        _limit_inlining(function, site, outermost)
        return body(variables)
    try:
        if site in trace.hints.recursive and site not in trace.hints.unrolled:
            trace.running[site] = recursion = _Recursion(function, variables, site)
            return recursion.run(body)
        trace.running[site] = _Inlined(len(trace.loops))
        return body(variables)
    finally:
        del trace.running[site]


def give_up() -> bool:
    """After a refusal, inline every recursion that may have caused it. False if there is none."""
    suspects = trace.hints.recursive - trace.hints.unrolled
    trace.hints.unrolled |= suspects
    return bool(suspects)


def _limit_inlining(function: Closure, site: Place, outermost: _Inlined) -> None:
    hints = trace.hints
    depths = [
        n for frame, n in trace.frames if frame.closure and frame.closure.node is function.node
    ]
    branches = len({*depths, len(trace.conditions)}) - 1
    outermost.calls += 1
    trace.recursive_calls += 1
    if branches:
        hints.uninlined.setdefault(site, (frozenset(hints.static), frozenset(hints.unrolled)))
        specialising.try_specialising(trace.conditions[depths[-1] :])
    is_short = (
        outermost.calls <= _INLINED_CALLS
        and len(depths) <= _INLINED_DEPTH
        and min(len(trace.loops) - outermost.loops, len(depths)) <= _INLINED_LOOPS
        and branches <= _INLINED_BRANCHES
    )
    if not is_short and site not in hints.recursive:
        hints.recursive.add(site)
        if site in hints.uninlined:  # so that one program serves every depth
            hints.static, hints.unrolled = map(set, hints.uninlined[site])
        raise Restart
    if trace.recursive_calls > MAX_RECURSIVE_CALLS:
        refuse_size(
            f"this recursion has to be inlined, and makes more than {MAX_RECURSIVE_CALLS:,} calls",
            "Let only numbers and arrays differ from call to call, such as a node's index.",
        )
    place = (id(function.node), "depth")
    if branches > hints.observed.get(place, _INLINED_BRANCHES):
        specialising.report(place, "depth", branches)


@dataclasses.dataclass
class _State:
    """Stands for the arguments, or the result, of every call, and for the objects then."""

    data: Any
    heap: Heap
    made: list[Any] = dataclasses.field(default_factory=list)  # its phis and merged objects

    @property
    def phis(self) -> list[Value]:
        return [each for each in self.made if isinstance(each, Value)]

    @property
    def objects(self) -> list[Ref]:
        return [each for each in self.made if isinstance(each, Ref)]


class _Inner:
    """The values that belong to one activation: all but those that the outermost call had."""

    def __init__(self, state: object, around: list[_Inner]) -> None:
        self._outer: set[Value] = set(values_held(state)).union(*(each._outer for each in around))

    def __contains__(self, value: object) -> bool:
        return not (isinstance(value, Const) or value in self._outer or value in trace.inputs)


class _Recursion:
    def __init__(self, function: Closure, variables: Variables, site: Place) -> None:
        self._function, self._variables, self._loop = function, variables, LoopInfo(site, None)
        self._common = dict(trace.heap)
        around = [each._inner for each in trace.running.values() if isinstance(each, _Recursion)]
        self._inner: _Inner = _Inner((variables, self._common, function), around)
        self._entry = _State(tuple(variables.values()), self._common)
        self._exit: _State | None = None  # until some path has returned
        self._reentry = stack_machine.Reentry()
        self._surroundings = _surroundings()
        self._has_widened = False

    def run(self, body: Body) -> Any:
        trace.loops.append(self._loop)
        try:
            block, refusal = flow.attempt(lambda: self._settled(body), UnsupportedError)
            if refusal is not None:
                self._inline()
            trace.heap = dict(self._common)
            call, result = self._emit_call(self._variables)
        finally:
            trace.loops.pop()
        is_closed = not any(value in self._inner for value in _captured(block))
        if self._has_widened or not (is_closed and stack_machine.can_cut(block, self._reentry)):
            self._inline()
        remove_dead_code(block)
        assert self._function.node is not None
        stack_machine.expand(call, block, self._function.node.name)
        return self._returned(result)

    def call(self, function: Closure, variables: Variables) -> Any:
        own = self._function
        is_same = function.function is own.function and function.parent is own.parent
        if not is_same or _surroundings() != self._surroundings:
            self._inline()
        return self._returned(self._emit_call(variables)[1])

    def _inline(self) -> NoReturn:
        trace.hints.unrolled.add(self._loop.site)
        raise Restart

    def _returned(self, result: Datum) -> Any:
        if self._exit is None:
            ops.require(False, AssertionError, "a function that never returns has returned")
            raise Raised()
        return result

    def _settled(self, body: Body) -> Block:
        sites = len(trace.learning_sites)
        for _ in range(_MAX_WIDENINGS):
            del trace.learning_sites[sites:]
            self._has_widened = False
            block = self._interpreted(body, self._entry)
            if not self._has_widened:
                return block
        self._inline()

    def _interpreted(self, body: Body, entry: _State) -> Block:
        variables = dict(zip(self._variables, entry.data))
        trace.after_turn.append([])
        try:
            path = flow.run_path(lambda: body(variables), entry.heap, Block(entry.phis), True)
            for check in trace.after_turn[-1]:
                check(path.block)
        finally:
            trace.after_turn.pop()
        if path.raises:
            self._has_widened |= self._exit is not None
            self._exit = None
            return path.block
        # The caller would not see a change to an object that stands for several of its own.
        changes_one = any(path.heap.get(ref) is not entry.heap[ref] for ref in entry.objects)
        if changes_one or path.exit.possible != {0}:
            self._inline()
        self._has_widened |= self._exit is None
        before = self._exit or _State(UNUSED, self._common)
        self._exit, sources = self._merged(before, path.result, path.heap)
        if any(not ref.candidates.isdisjoint(entry.objects) for ref in self._exit.objects):
            self._inline()
        with builder.building(path.block):
            path.block.results = [merging.supply(sources[phi], phi.type) for phi in self._exit.phis]
        return path.block

    def _merged(self, state: _State, data: Datum, heap: Heap) -> tuple[_State, dict[Value, Any]]:
        """A state that covers this one too, and what each of its phis is here."""
        merger = merging.Merger(
            (state.heap, heap), self._common, self._inner, state.made, in_loop=True
        )
        if state is self._entry:
            assert isinstance(data, tuple)
            merged = tuple(map(merger.merge, state.data, data, self._variables))
        else:
            merged = merger.merge(state.data, data, "result")
        wider = _State(merged, merger.merge_heaps(), merger.made)
        for choice in _choices(merged):
            lists = list(filter(is_list, choice.options))
            if len(lists) > 1:  # each call would add lengths
                dynamic_lists.make_dynamic(lists, [wider.heap] * len(lists))
            if len(choice.options) > _MOST_OPTIONS:
                self._inline()
        trace.maybe_same.update(phi for phi in wider.phis if phi.is_array)
        self._has_widened |= merger.changed or wider.made != state.made
        return wider, {phi.value: phi.sources[1] for phi in merger.phis}

    def _emit_call(self, variables: Variables) -> tuple[Op, Any]:
        self._entry, sources = self._merged(self._entry, tuple(variables.values()), trace.heap)
        if any(not all(map(_is_simple, choice.options)) for choice in _choices(self._entry.data)):
            self._inline()  # each level of a tree would add its nodes
        args = [merging.supply(sources[phi], phi.type) for phi in self._entry.phis]
        call = builder.emit(self._reentry, [None, *args], [])
        return call, self._exit and self._another(self._exit, call)

    def _another(self, state: _State, call: Op) -> Any:
        """Go on in a state like this one, with phis and objects of its own."""
        anything = [Ref(object)]  # with something to reuse, a merger looks into every object
        merger = merging.Merger((state.heap, state.heap), self._common, self._inner, anything)
        result = merger.merge(state.data, state.data, "result")
        trace.heap = {**trace.heap, **merger.merge_heaps()}
        copies = {phi.sources[0]: phi.value for phi in merger.phis}
        if len(merger.phis) != len(state.phis) or copies.keys() != set(state.phis):
            self._inline()
        for phi in state.phis:
            copies[phi].op = call
            call.results.append(copies[phi])
        trace.maybe_same.update(value for value in call.results if value.is_array)
        return result


def _surroundings() -> tuple[object, ...]:
    """Two calls with equal ones have only branches and loops between them."""
    others = len(builder.cursor.open_blocks) - len(trace.conditions) - len(trace.loops)
    return others, trace.handled, *(handler.box for handler in flow.handlers_in_reach())


def _captured(block: Block) -> list[Value]:
    return [value for value in free_values(block.ops, block.results) if value not in block.params]


def _choices(value: Datum) -> Iterator[Choice]:
    if isinstance(value, Choice):
        yield value
        value = value.options
    for item in value if isinstance(value, tuple) else ():
        yield from _choices(item)


def _is_simple(value: Datum) -> bool:
    return is_numeric(value) or value is None or isinstance(value, str)
