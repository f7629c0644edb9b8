"""Functions that a solver is given: interpreted once, and copied to wherever it calls them.

A staged function is a `Bound` whose arguments are all the numbers and arrays that the original
captured. A rule can therefore see them, and can call the function on others.
"""

from __future__ import annotations

import dataclasses
import warnings
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NoReturn, cast

import numpy as np

from srcad import ops
from srcad.analysis.storage import Storage
from srcad.errors import UnsupportedError
from srcad.frontend import captured_lists
from srcad.frontend.foreign import draws, live_settings
from srcad.frontend.model import flow, lifting, outer_changes, scratch, specialising
from srcad.frontend.model.registry import F, intrinsic
from srcad.frontend.model.trace import Raised, refuse, trace
from srcad.frontend.model.values import (
    UNUSED,
    Bound,
    Datum,
    Heap,
    Host,
    Intrinsic,
    Poison,
    Ref,
    is_array,
    is_numeric,
    is_object,
    is_static,
    plain,
    same_tuple,
)
from srcad.frontend.numpy import result_types
from srcad.frontend.python import calls, namespaces
from srcad.ir import builder
from srcad.ir.nodes import Block, Const, Op, Value, as_value, free_values, operands, substitute
from srcad.ir.primitive import Effect
from srcad.ir.types import Array, Scalar
from srcad.ops.shapes import TINY, is_tiny
from srcad.passes.aliasing import protect_outer_arrays
from srcad.passes.dead_code import remove_dead_code

_SHORT = 100  # operations
_WAY_OUT = "Have it compute its result from its arguments and what it captures, and do no more."
_UNCOUNTED = Poison(
    "cannot tell what this holds, since a function that a solver calls changes it",
    "Use the solver's own `nfev`, or keep the record in an object from outside.",
)
Changes = list[tuple[Ref, Any]]  # each with the key that has changed, or None for all of it


@dataclasses.dataclass(frozen=True, eq=False)
class Program:
    """Emits a copy of its block on each call. The block's only free values are objects."""

    block: Block
    returns: tuple[Datum] | None = None  # holds a tree like the result, unless that is one value

    def __call__(self, *args: Datum) -> Any:
        given = [_conformed(as_value(arg), param) for arg, param in zip(args, self.block.params)]
        mapping = dict(zip(self.block.params, given, strict=True))
        builder.clone(self.block.ops, mapping)
        results = [mapping.get(result, result) for result in self.block.results]
        return results[0] if self.returns is None else with_values(self.returns[0], results)


def _conformed(arg: Value, param: Value) -> Value:
    if not param.is_array:
        return ops.cast(arg, param.dtype, param.is_weak)
    if all(wanted in (None, known) for known, wanted in zip(arg.dims, param.dims)):
        return arg
    extents = [ops.dim(arg, axis) if n is None else n for axis, n in enumerate(param.dims)]
    return ops.broadcast(arg, extents)


def program_of(staged: Bound) -> Program:
    assert isinstance(staged.function, Intrinsic) and isinstance(staged.function.function, Program)
    return staged.function.function


@intrinsic()
def stage(function: Any, *examples: Any, copies_result: bool = False) -> Any:
    """`function`, for arguments of these types. It must return one number or array.

    `copies_result` says that SciPy would not mind getting the same array from each call.
    """
    before = dict(trace.heap)
    block = _unless_it_stops_after_acting(function, examples)
    changes, written = _changes_since(before), _written_from_outside(block)
    is_acting = any(map(_acts, block.walk()))
    if not (changes or written or is_acting):
        return _closed(block)
    is_for_derivative = trace.owes_effects is not None and result_types.DIFFERENTIATED in trace.path
    if not (is_for_derivative and trace.offer("a solver's effects")):
        _refuse_effects(is_acting)
    if changes or is_acting:
        trace.heap = dict(before)
        block = _without_effects(function, examples, changes)
        written = _written_from_outside(block)
    for array in written:
        scratch.localise(block, array, copies_result)
    return _closed(block, written)


def _unless_it_stops_after_acting(function: Datum, examples: Sequence[Datum]) -> Block:
    """A run that stopped there to learn a type would have made a call that SciPy does not make."""
    emitted, start = builder.cursor.block.ops, len(builder.cursor.block.ops)
    try:
        return _interpreted(function, examples)
    except Raised:
        made = [op for outer in emitted[start:] for op in outer.walk()]
        used = {value for op in made for value in op.args}
        acting = (op for op in made if _acts(op) and ops.callee(op) is not live_settings.current)
        if any(not used.isdisjoint(op.results) for op in acting):
            _refuse_effects(is_acting=True)
        raise


@intrinsic()
def stage_quietly(function: Any, *examples: Any) -> Any:
    """The same without its prints and its changes, for a function that has had its real calls."""
    before = dict(trace.heap)
    block = _interpreted(function, examples)
    trace.heap = before
    _drop_reports(block)
    protect_outer_arrays(block, [])
    return _closed(block)


@intrinsic()
def in_one_place(function: Any) -> Intrinsic:
    """All calls of the result share what runs have taught, so none is made only to learn a type."""
    path, node = list(trace.path), trace.node

    def call(*args: Datum) -> Any:
        outer, count = (trace.path, trace.node), len(trace.learning_sites)
        trace.path, trace.node = list(path), node
        try:
            return calls.call(function, args)
        finally:
            trace.path, trace.node = outer
            del trace.learning_sites[count:]

    return Intrinsic(call)


@intrinsic()
def is_derived_in_line(function: Any, *examples: Any) -> bool:
    """Whether a derivative needs more than a staged copy: draws, opaque code, or new objects."""
    if result_types.DIFFERENTIATED not in trace.path:
        return False
    before = dict(trace.heap)
    block, refusal = flow.attempt(lambda: _interpreted(function, examples), UnsupportedError)
    trace.heap = before
    if refusal is not None:
        return True
    _drop_reports(block)
    return any(map(_acts, block.walk()))


@intrinsic()
def called_again(function: Any, argument: Any) -> Any:
    """One call beyond SciPy's. It prints and changes nothing, and its draws are put back."""
    block = _block_aside(function, [argument])
    _drop_reports(block, spared=draws.moves_generator)
    protect_outer_arrays(block, [])
    constants = [arg for op in block.walk() for arg in op.args if isinstance(arg, Const)]
    outer = [ops.stop_gradient(value) for value in free_values(block.ops) if is_object(value)]
    given = [[*outer, *(one for one in constants if draws.is_generator(one.value))]]
    may_draw = any(map(_acts, block.walk()))
    if may_draw:
        states = ops.callback(draws.generator_states, given, effect=Effect.ORDERED).result
    substitute(block.ops, {block.params[0]: as_value(argument)})
    builder.append(block.ops)
    if may_draw:
        ops.callback(draws.restore_generators, [states], types=[], effect=Effect.ORDERED)
    return block.results[0]


@intrinsic()
def read_by(function: Any, *examples: Any) -> tuple[Value, ...]:
    """The real numbers and arrays that it captures."""
    block = _block_aside(function, examples)
    outer = [value for value in free_values(block.ops) if value not in block.params]
    return tuple(ops.copy(v) for v in outer if is_numeric(v) and v.dtype.kind == "f")


@intrinsic()
def keeps_records(function: Any, *examples: Any) -> bool:
    """Whether a call changes an object or an array that outlives it."""
    before = dict(trace.heap)
    block = _block_of(function, examples)
    changes, trace.heap = _changes_since(before), before
    return bool(changes or _written_from_outside(block))


@intrinsic()
def rank_of_result(function: Any, example: Any) -> int:
    as_array = Intrinsic(lambda x: calls.call(np.asarray, [calls.call(function, [x])]))
    return _block_aside(as_array, [example]).results[0].ndim


def _drop_reports(block: Block, spared: Callable[[Op], bool] = lambda op: False) -> None:
    """Remove the calls, such as prints, that act outside and give nothing that is used."""
    used = {*block.results, *(value for op in block.walk() for value in operands(op))}
    for op in list(block.walk()):
        is_report = op.effect is Effect.ORDERED and used.isdisjoint(op.results)
        if is_report and not spared(op) and op.block is not None:
            op.block.ops.remove(op)


def _without_effects(function: Datum, examples: Sequence[Datum], changes: Changes) -> Block:
    """The function's result, if that owes nothing to the counters and records that it keeps.

    A solver here calls it more often than SciPy's does, and in another order. So SciPy solves too,
    for the effects alone, and what the function has changed in the program's own objects is lost.
    """
    before, unknown = dict(trace.heap), set()
    for ref, key in changes:
        old = _UNCOUNTED if key is None else namespaces.lookup(ref, key)
        is_count = is_numeric(old) and not is_array(old)
        stand_in = Value(as_value(old).type) if is_count else _UNCOUNTED
        _replace(ref, key, stand_in)
        if isinstance(stand_in, Value):
            unknown.add(stand_in)
    block = _interpreted(function, examples)
    is_as_before = set(_changes_since(before)) <= set(changes)
    outside = [ref for ref, _ in changes if ref.origin is not None]
    if not is_as_before or not all(map(outer_changes.has_plain_changes, outside)):
        _refuse_effects(is_acting=False)
    if outside or any(map(_acts, block.walk())):
        trace.owes_effects = True
    trace.heap = before
    for ref, key in changes:
        if ref.origin is None:
            _replace(ref, key, _UNCOUNTED)
    _drop_reports(block)
    _drop_unused_readers(block, unknown)
    is_acting = any(map(_acts, block.walk()))
    if is_acting or not unknown.isdisjoint(free_values(block.ops, block.results)):
        _refuse_effects(is_acting)
    return block


def _replace(ref: Ref, key: Hashable | None, value: Datum) -> None:
    trace.heap[ref] = value if key is None else {**lifting.contents(ref), key: value}


def _drop_unused_readers(block: Block, unknown: set[Value]) -> None:
    """Dead code stays if it may raise, as `calls % 100` may. SciPy's own solve would raise that."""
    tainted = set(unknown)
    for op in block.walk():
        is_text = op.is_a(ops.Callback) and op.effect is Effect.PURE
        if is_text or not tainted.isdisjoint(op.args):
            tainted.update(op.results)
            op.derived = True
    remove_dead_code(block)


def _interpreted(function: Datum, examples: Sequence[Datum]) -> Block:
    block = _block_of(function, examples)
    _hoist_frozen_objects(block)
    _fix_small_matrices(block)
    return block


def _block_aside(function: Datum, examples: Sequence[Datum]) -> Block:
    """Its operations, with its changes to objects taken back."""
    before = dict(trace.heap)
    block = _block_of(function, examples)
    trace.heap = before
    return block


def _block_of(function: Datum, examples: Sequence[Datum]) -> Block:
    with builder.building() as block:
        arguments = [ops.variable(as_value(example)) for example in examples]
        try:
            block.results = [ops.copy(as_value(calls.call(function, arguments)))]
        except Raised as raised:
            failure: Raised | None = raised
        else:
            failure = None
    if failure is not None:
        builder.append(block.ops)
        raise failure
    for op in block.ops[: len(arguments)]:
        block.params.append(Value(op.result.type))
        op.args = [block.params[-1]]
    return block


def _fix_small_matrices(block: Block) -> None:
    """Compile for the shape of a small matrix among the arguments, so that its products unroll."""
    for value in free_values(block.ops):
        while value.op is not None and value.op.is_a(ops.Copy):
            value = value.op.args[0]
        step = trace.inputs.get(value)
        if step and value.ndim == 2 and None in value.dims and max(step.example.shape) <= TINY:
            specialising.try_specialising(ops.shape(value))


def _hoist_frozen_objects(block: Block) -> None:
    """A rule remembers the objects that it was called with, so copies must share them."""
    outer = set(free_values(block.ops))
    for op in list(block.walk()):
        if not (ops.is_snapshot(op) or (op.is_a(ops.StopGradient) and is_object(op.result))):
            continue
        questions = [arg.op for arg in op.args if arg.op and arg.op.is_a(ops.TargetIn)]
        if all(arg in outer or isinstance(arg, Const) or arg.op in questions for arg in op.args):
            for moved in (*questions, op):
                assert moved.block is not None
                moved.block.ops.remove(moved)
                builder.append([moved])
            outer.add(op.result)
    inside_rules: set[Op] = set()
    for op in block.walk():
        if not op.is_a(ops.Custom) or op in inside_rules:
            continue
        inside_rules.update(op.walk())
        if any(is_object(v) and v not in outer for v in free_values([op])):
            refuse(
                "a function that a solver calls cannot make a sparse matrix or a spline and use it",
                "Make it before the solve, or use arrays.",
            )


def _acts(op: Op) -> bool:
    return op.effect.is_observable and ops.callee(op) is not warnings.warn


def _refuse_effects(is_acting: bool) -> NoReturn:
    if is_acting:
        refuse("a function that a solver calls cannot draw or call opaque code", _WAY_OUT)
    refuse("a function that a solver calls may change only counts that it does not use", _WAY_OUT)


def _written_from_outside(block: Block) -> list[Value]:
    storage = Storage.of(block)
    return [value for value in free_values(block.ops) if storage.is_written(value)]


def _changes_since(before: Heap) -> Changes:
    changes: Changes = []
    for ref, held in trace.heap.items():
        if ref not in before and ref.origin is None:
            continue
        old = before[ref] if ref in before else lifting.initial_contents(ref)
        if isinstance(old, dict) and isinstance(held, dict) and old.keys() <= held.keys():
            changes += [(ref, key) for key in held if held[key] is not old.get(key, UNUSED)]
        elif not _is_unchanged(old, held):
            changes.append((ref, None))
    return changes


def _is_unchanged(before: Any, after: Any) -> bool:
    if isinstance(before, tuple) and isinstance(after, tuple):
        return len(before) == len(after) and all(a is b for a, b in zip(before, after))
    return before is after


def _closed(block: Block, written: Sequence[Value] = ()) -> Bound:
    """Make parameters of the numbers that the block captures. A complex one becomes two reals."""
    remove_dead_code(block)
    captured_lists.read_as_arrays(block)
    outer = [
        value
        for value in free_values(block.ops, block.results)
        if isinstance(value.type, Scalar | Array) and value not in block.params
    ]
    captured: list[Value] = []
    params: list[Value] = []
    inner: dict[Value, Value] = {}
    prologue = Block()
    for value in outer:
        is_complex = value.dtype.kind == "c"
        parts = (
            [calls.call(part, [value]) for part in (np.real, np.imag)] if is_complex else [value]
        )
        own = [Value(part.type, value.name) for part in parts]
        captured += map(ops.copy, parts)  # the function may be called after they have changed
        if value in written:
            scratch.note_capture(value, captured[-1])
        params += own
        with builder.building(prologue):
            joined = own[0] + 1j * own[1] if is_complex else own[0]
            inner[value] = ops.cast(joined, value.dtype, value.is_weak)
    substitute(block.ops, inner)
    block.results = [inner.get(value, value) for value in block.results]
    block.insert(0, prologue.ops)
    block.params[:0] = params
    return Bound(Intrinsic(Program(block)), tuple(captured))


@intrinsic()
def is_short(staged: Bound) -> bool:
    """Whether it is so little scalar arithmetic that a loop around its calls costs as much."""
    operations = list(program_of(staged).block.walk())
    results = [value for op in operations for value in op.results]
    return len(operations) <= _SHORT and all(map(is_tiny, results))


@intrinsic()
def writes_argument(staged: Bound) -> bool:
    """Whether the original wrote into its last argument. The staged function gets a copy."""
    block = program_of(staged).block
    storage = Storage.of(block)
    copies = [op.result for op in block.ops if op.is_a(ops.Copy) and op.args[0] is block.params[-1]]
    return any(map(storage.is_written, copies))


@intrinsic()
def captured_by(staged: Bound) -> tuple[Datum, ...]:
    return staged.args


@intrinsic()
def capturing(staged: Bound, captured: Sequence[Datum]) -> Any:
    """The same function, with other values for what it captures."""
    return Bound(staged.function, tuple(captured))


@intrinsic()
def with_known_length(vector: Any) -> Any:
    """`vector`. The program is compiled for its length, if the arguments' shapes decide that."""
    length = ops.dim(vector, 0)
    if not isinstance(length, Const) and not trace.loops:
        specialising.try_specialising([length])
    return vector


_routines: weakref.WeakKeyDictionary[Block, dict[Hashable, Program]] = weakref.WeakKeyDictionary()


def subroutine(function: F) -> F:
    """Library code that is interpreted once for each kind of arguments, and then copied.

    The body of a loop is interpreted again for each try at the loops around it, which multiplies
    with their depth. Arguments and result are trees of tuples and staged functions.
    """

    def call(*args: Datum) -> Any:
        programs = _routines.setdefault(trace.body, {})
        key = function, builder.cursor.position, map_values(lambda value: value.type, args)
        if key not in programs:
            params = [Value(value.type) for value in values_of(args)]
            with builder.building(Block(params)) as block:
                result = calls.call(function, with_values(args, params))
            block.results = values_of(result)
            programs[key] = Program(block, (result,))
        return programs[key](*values_of(args))

    return cast(F, intrinsic()(call))


def map_values(function: Callable[[Value], Any], tree: Datum) -> Any:
    """Replace each run-time number or array in a tree of tuples and staged functions."""
    if isinstance(tree, tuple):
        return same_tuple(tree, [map_values(function, item) for item in tree])
    if isinstance(tree, Bound):
        return Bound(tree.function, map_values(function, tree.args))
    tree = plain(tree)
    if isinstance(tree, Value) and isinstance(tree.type, Scalar | Array):
        return function(tree)
    if not (is_static(tree) or is_object(tree) or isinstance(tree, Host)):
        refuse("what this solver is given must be of one kind on every path", "Call it on each.")
    return tree


def objects_in(tree: Datum) -> list[Value]:
    """What else the tree needs from the running program."""
    if isinstance(tree, tuple):
        return [value for item in tree for value in objects_in(item)]
    if isinstance(tree, Bound):
        block = program_of(tree).block
        return [v for v in free_values(block.ops, block.results) if v not in block.params]
    return [tree] if is_object(tree) and not isinstance(tree, Const) else []


def values_of(tree: Datum) -> list[Value]:
    found: list[Value] = []
    map_values(found.append, tree)
    return found


def with_values(tree: Datum, values: Sequence[Datum]) -> Any:
    remaining = iter(values)
    return map_values(lambda _: plain(next(remaining)), tree)
