"""The two differentiations that every public transformation is written in terms of."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from srcad import ops, passes
from srcad.ad.abridged import restore_dropped_zeros
from srcad.ad.forward import push_forward
from srcad.ad.probes import Probes
from srcad.ad.reverse import Linearization
from srcad.ad.spectra import first_degeneracy, require_some_tangent
from srcad.ad.stillness import forget_stillness
from srcad.analysis.activity import Activity
from srcad.analysis.storage import Storage
from srcad.analysis.sums import only_summed
from srcad.errors import UnsupportedError
from srcad.frontend import special_points
from srcad.frontend.foreign import callbacks, captured_arrays
from srcad.frontend.model import (
    deferring,
    flow,
    lasting_changes,
    merging,
    outer_changes,
    scratch,
    specialising,
    structures,
)
from srcad.frontend.model.recipes import Build, Slot, map_recipe, values_in
from srcad.frontend.model.registry import STAND_INS, intrinsic
from srcad.frontend.model.reifying import recipe
from srcad.frontend.model.structures import with_leaves
from srcad.frontend.model.trace import Raised, Restart, refuse, trace
from srcad.frontend.model.values import (
    UNUSED,
    Bound,
    Choice,
    Datum,
    Host,
    Intrinsic,
    Ref,
    Thrown,
    is_instance,
    is_numeric,
    is_object,
)
from srcad.frontend.numpy import array_objects, arrays, result_types
from srcad.frontend.python import attributes, calls, iteration
from srcad.frontend.special_points import GRADIENT, Use
from srcad.ir import builder
from srcad.ir.nodes import Block, Const, Value, as_value
from srcad.ir.types import FLOAT, ListOf
from srcad.ops.pause import Pause
from srcad.ops.shapes import Purpose

NO_SEED = -1  # the position of a result that is an object, for which no cotangent may be given


@dataclasses.dataclass
class Call:
    """A call, interpreted into a block that writes only memory of its own."""

    block: Block
    inputs: list[Value]
    outputs: list[Value]
    out: Any
    aux: Any


def is_inexact(leaf: Datum) -> bool:
    return is_numeric(leaf) and as_value(leaf).dtype.kind in "fc"


def _is_closed(leaf: Datum) -> bool:
    """Whether it is an object, such as a table, whose floats are no leaves."""
    return is_object(leaf) or isinstance(leaf, Host) or is_instance(leaf)


def _refuse_if_dropped(leaf: Datum, seed: Datum, what: str) -> None:
    if _is_closed(leaf) and seed is not None and seed is not leaf:
        name = attributes.class_of(leaf).__name__
        refuse(f"cannot use a {what} for a `{name}`", "Use its arrays instead, or give None.")


def marks_of(tree: Datum, test: Callable[[Datum], bool]) -> list[bool]:
    return [test(leaf) for leaf in structures.leaves(tree)]


def _differentiated(primals: Sequence[Datum], allow_complex: bool) -> list[bool]:
    """For each leaf, whether it gets a gradient."""
    chosen: list[bool] = []
    for primal in primals:
        real = marks_of(primal, structures.is_float)
        chosen += real if any(real) and not allow_complex else marks_of(primal, is_inexact)
    return chosen


def traced_call(
    run: Callable[[Any], Any],
    primals: Datum,
    chosen: Sequence[bool],
    has_aux: bool = False,
    scalar: bool = False,
    is_output: Callable[[Datum], bool] = is_inexact,
    use: Use = GRADIENT,
) -> Call:
    """`run(primals)`, as a function of the chosen leaves."""
    before, outer = dict(trace.heap), builder.cursor.block
    floats = [as_value(leaf) for leaf in itertools.compress(structures.leaves(primals), chosen)]
    with builder.building() as block:
        inputs = [ops.variable(leaf, Purpose.ARGUMENT) for leaf in floats]
        for op, leaf in zip(block.ops, floats):
            op.result.name = leaf.name
        try:
            with trace.within(result_types.DIFFERENTIATED):
                result = run(with_leaves(primals, chosen, inputs, keep_others=True))
            with (
                builder.stamped(trace.last_return, builder.cursor.derived),
                deferring.once_reached(),
            ):
                out, aux = flow.each_option(
                    lambda r: _split(r, has_aux, scalar), callbacks.typed(result)
                )
                out = structures.map_leaves(lambda leaf: _detached(of_one_rank(leaf)), out)
                outputs = list(filter(is_output, structures.leaves(out)))
                if not outputs and any(marks_of(out, is_inexact)):
                    _refuse_result(
                        "a Jacobian covers only real results", "Return `.real` and `.imag`."
                    )
                if not outputs and any(marks_of(out, _is_closed)):
                    _refuse_result(
                        "cannot differentiate a result whose floats are all inside objects",
                        "Return their arrays, as from `to_numpy()`, `toarray()` or `filled(0)`.",
                    )
            aux = structures.map_leaves(_detached, aux) if _is_tree(aux) else aux
            stand_ins = _stand_ins_within((out, aux))
            held = outer_changes.objects_within(stand_ins, trace.heap)
            made = [ref for ref in held if isinstance(ref, Ref) and ref not in before]
            left = lasting_changes.hand_over(made, before, block)
            left += lasting_changes.leave(before, block)
        except Raised as raised:
            raised.thrown = _kept(raised.thrown, block)
            raised.context = _kept_if_possible(raised.context, block)
            if not raised.is_emitted:
                block.results += lasting_changes.leave_by_error(before, block)
            captured_arrays.expose(block)
            passes.prepare(block, inputs)
            _refuse_before_running(block, inputs)
            outer.insert(len(outer.ops), block.ops)
            raise
    plan = recipe((out, aux), made=dict.fromkeys(stand_ins, Const(None)))
    shown = [value for value in values_in(plan) if not isinstance(value, Const)]
    block.results = list(dict.fromkeys([*shown, *left]))
    for matrix in set(shown).intersection(trace.sparse_entries) & merging.defined_in(block):
        del trace.sparse_entries[matrix]  # the passes would drop what its notes refer to
    scratch.check_unread(block)
    outer_changes.check_sparse_unwritten(block)
    captured_arrays.expose(block)
    originals = {value: value for value in trace.inputs} | dict(zip(inputs, floats))
    outer_changes.check_writable(originals, block, Storage.of(block))
    forget_stillness(block)
    _learn_sums(block)
    restore_dropped_zeros(block)
    passes.prepare(block, inputs)
    special_points.prepare(Probes(block, inputs, floats), outputs, use)
    return Call(block, inputs, outputs, out, aux)


def _stand_ins_within(result: Datum) -> list[Any]:
    """The real objects are made later, from all that these hold."""
    found = outer_changes.objects_within([result], trace.heap)
    made = [ref for ref in found if is_instance(ref) and ref.origin is None]
    return [ref for ref in made if ref.cls in STAND_INS and not array_objects.is_array_object(ref)]


def _kept(thrown: Datum, block: Block) -> Any:
    """What an error is made of must outlive the passes, since it is raised after the block."""
    if isinstance(thrown, Thrown):
        args = tuple(_kept(arg, block) for arg in thrown.args)
        kwargs = {key: _kept(value, block) for key, value in thrown.kwargs.items()}
        cause = _kept(thrown.cause, block)
        return dataclasses.replace(thrown, args=args, kwargs=kwargs, cause=cause)
    kept = _detached(thrown) if is_numeric(thrown) and isinstance(thrown, Value) else thrown
    block.results += values_in(recipe(kept))
    return kept


def _kept_if_possible(context: Datum, block: Block) -> Any:
    if not isinstance(context, Thrown):
        return None
    return flow.attempt(lambda: _kept(context, block), UnsupportedError)[0]


def _learn_sums(block: Block) -> None:
    """A later pass may follow more of the function, so a yes is checked again. A no is final."""
    known, is_stale = trace.hints.observed, False
    for place, is_summed in only_summed(block).items():
        assumed = known.get(place, False)
        known[place] = is_summed and known.get(place, True)
        is_stale |= known[place] != assumed
    if is_stale:
        raise Restart


def _refuse_before_running(block: Block, inputs: Sequence[Value]) -> None:
    """Even a function that ends early must not hand a differentiated value to opaque code."""
    try:
        Activity(Storage.of(block), inputs, [], True)
    except UnsupportedError as refusal:
        raise refusal from None


def _is_tree(value: Datum) -> bool:
    return not any(isinstance(v.type, ListOf) for v in values_in(recipe(value)))


def of_one_rank(leaf: Datum) -> Any:
    """A sum that starts as `0.0` is a number or an array. The program is specialised on which."""
    if not isinstance(leaf, Choice) or not all(map(is_numeric, leaf.options)):
        return leaf
    if len({as_value(option).ndim for option in leaf.options}) == 1:
        return leaf
    return leaf.options[specialising.static(leaf.tag, "the rank of the result")]


def _detached(leaf: Datum) -> Any:
    """A result that the reverse sweep cannot disturb, and that shares memory with nothing."""
    leaf = callbacks.typed(leaf)
    # A pass may replace any computed number, a count too, but leaves this copy of it in place.
    is_computed = isinstance(leaf, Value) and is_numeric(leaf) and leaf.op is not None
    if is_computed or is_inexact(leaf) or getattr(leaf, "is_array", False):
        return ops.variable(as_value(leaf))
    return leaf


def _split(result: Datum, has_aux: bool, scalar: bool) -> tuple[Any, Any]:
    aux = None
    if has_aux:
        if (
            not (isinstance(result, tuple) or getattr(result, "cls", None) is list)
            or len(iteration.unpack(result)) != 2
        ):
            _refuse_result(
                "with `has_aux`, the function must return a pair", "Return `value, aux`."
            )
        result, aux = iteration.unpack(result)
    return (flow.each_option(_scalar, callbacks.typed(result)) if scalar else result), aux


def _scalar(result: Datum) -> Any:
    result = arrays.without_float_class(result)
    if array_objects.is_array_object(result):
        result = array_objects.entries_of(result)
    if not is_numeric(result) or as_value(result).ndim or as_value(result).dtype.kind == "c":
        kind = as_value(result).type if is_numeric(result) else attributes.class_of(result).__name__
        _refuse_result(
            f"a gradient needs a real scalar result, but the function returns `{kind}`",
            "Return a sum or another scalar, or use `srcad.jacobian` or `srcad.vjp`.",
        )
    return (
        ops.cast(result, as_value(result).dtype)
        if as_value(result).dtype.kind == "f"
        else ops.cast(result, FLOAT.dtype)
    )


def _refuse_result(reason: str, way_out: str) -> NoReturn:
    """On one path among several, this is a refusal only for the runs that take it."""
    if not trace.conditions:
        refuse(reason, way_out)
    ops.require(False, UnsupportedError, f"{reason}. {way_out}")
    raise Raised()


def as_entry(function: Datum) -> Any:
    inner = function
    while isinstance(inner, Bound):
        inner = inner.function
    trace.entry = inner
    return function


def _seed(like: Datum, given: Datum, what: str) -> Value:
    """A tangent or a cotangent, checked against the value that it belongs to."""
    value, seed = as_value(like), arrays.operand(given)
    message = f"a {what} must have the shape of the value that it belongs to"
    if seed.ndim != value.ndim:
        raise ValueError(message)
    if seed.dtype.kind == "c" and value.dtype.kind != "c":
        raise ValueError(f"a complex {what} does not fit a real value")
    for ours, theirs in zip(ops.shape(value), ops.shape(seed)):
        ops.require(ops.apply("equal", ours, theirs), ValueError, message)
    return ops.cast(seed, value.dtype, value.is_weak)


def _fresh_like(term: Value, like: Value) -> Value:
    if like.is_array:
        return ops.copy(term) if term.is_array else ops.broadcast(ops.cast(term, like.dtype), [])
    return ops.cast(term, like.dtype)


def _conjugate(value: Value) -> Value:
    """Inside, a cotangent is `df/dx - i df/dy`, which multiplies partials as a tangent does."""
    return ops.apply("conjugate", value) if value.dtype.kind == "c" else value


@intrinsic()
def linearize(
    function: Datum,
    primals: Datum,
    has_aux: bool = False,
    scalar: bool = False,
    reusable: bool = False,
    allow_complex: bool = False,
    is_handed_over: bool = False,
) -> tuple[Any, Any, Any]:
    """`function(*primals)`, its auxiliary result, and the pullback to the tuple `primals`."""
    primals = tuple(iteration.unpack(primals))
    chosen = _differentiated(primals, allow_complex)
    traced = traced_call(
        lambda at: calls.call(function, at),
        primals,
        chosen,
        has_aux,
        scalar,
        use=Use(is_handed_over=is_handed_over),
    )
    if reusable:
        captured_arrays.isolate(traced.block)
    linear = Linearization(traced.block, traced.inputs, traced.outputs, reusable)
    shown = structures.map_leaves(_detached, traced.out) if reusable else traced.out

    def pull_back(cotangent: Datum = UNUSED) -> Any:
        seeds: list[Value | None] = []

        def take(leaf: Datum, given: Datum) -> None:
            _refuse_if_dropped(leaf, given, "cotangent")
            if is_inexact(leaf):
                seeds.append(None if given is None else ops.copy(_seed(leaf, given, "cotangent")))

        structures.map_leaves(take, traced.out, 1.0 if cotangent is UNUSED else cotangent)
        with builder.stamped(None, True):
            seeds = [seed and _conjugate(ops.cast(seed, seed.dtype)) for seed in seeds]
        terms = linear.pull_back(seeds)
        with builder.stamped(None, True):
            gradients = [_fresh_like(_conjugate(t), like) for t, like in zip(terms, traced.inputs)]
        return with_leaves(primals, chosen, gradients)

    return shown, traced.aux, Intrinsic(pull_back)


@intrinsic()
def cotangent_from_caller(out: Datum) -> Any:
    """Hands `out` to the caller, with the position of each seed, and gives what it sends back."""
    chosen = marks_of(out, is_inexact)
    seeded = list(itertools.compress(structures.leaves(out), chosen))
    counter = itertools.count()

    def position(leaf: Datum) -> int | None:
        if is_inexact(leaf):
            return next(counter)
        return NO_SEED if _is_closed(leaf) else None

    plan = recipe((out, structures.map_leaves(position, out), tuple(seeded)))
    slots: dict[Value, Slot] = {}

    def slot(leaf: Any) -> Any:
        return slots.setdefault(leaf, Slot(len(slots))) if isinstance(leaf, Value) else leaf

    pause = Pause(map_recipe(plan, slot, Build))
    seeds = builder.emit(pause, list(slots), [value.type for value in seeded]).results
    return with_leaves(out, chosen, seeds)


@intrinsic()
def differentiate_forwards(function: Datum, primals: Datum, tangents: Datum) -> tuple[Any, Any]:
    """`function(*primals)` and its tangent."""
    primals, tangents = tuple(iteration.unpack(primals)), tuple(iteration.unpack(tangents))
    if len(primals) != len(tangents):
        raise ValueError(f"there are {len(primals)} primals but {len(tangents)} tangents")
    seeds: list[Value | None] = []

    def take(leaf: Datum, given: Datum) -> None:
        _refuse_if_dropped(leaf, given, "tangent")
        if is_numeric(leaf) and not is_inexact(leaf) and is_inexact(given):
            is_zero = ops.apply("equal", as_value(given), 0)
            is_zero = ops.reduce("all", is_zero, range(is_zero.ndim)) if is_zero.ndim else is_zero
            reason = "an integer cannot have a tangent. Pass 3.0 for 3, or a tangent of None"
            ops.require(is_zero, UnsupportedError, reason)
        if is_inexact(leaf):
            seeds.append(None if given is None else _seed(leaf, given, "tangent"))

    moving = [k for k, tangent in enumerate(tangents) if tangent is not None]
    varied = tuple(primals[k] for k in moving)
    structures.map_leaves(take, varied, tuple(tangents[k] for k in moving))

    def run(values: Sequence[Datum]) -> Any:
        replaced = dict(zip(moving, values))
        return calls.call(function, [replaced.get(k, primal) for k, primal in enumerate(primals)])

    traced = traced_call(run, varied, marks_of(varied, is_inexact), use=Use("forward"))
    pairs = [(value, seed) for value, seed in zip(traced.inputs, seeds) if seed is not None]
    inputs, given = [value for value, _ in pairs], [seed for _, seed in pairs]
    degeneracy = first_degeneracy(traced.block)
    terms = push_forward(traced.block, inputs, given, traced.outputs)
    if degeneracy is not None:
        require_some_tangent(degeneracy, traced.outputs, terms)
    with builder.stamped(None, True):
        results = [_fresh_like(term, like) for term, like in zip(terms, traced.outputs)]
    return traced.out, with_leaves(traced.out, marks_of(traced.out, is_inexact), results)


@intrinsic()
def enter(function: Datum) -> Any:
    return as_entry(function)


@intrinsic()
def has_effects(function: Datum, primals: Datum) -> bool:
    """Whether calling `function(*primals)` twice would print, draw or count twice."""
    path = flow.run_path(lambda: calls.call(function, iteration.unpack(primals)), trace.heap)
    changed = (ref.origin for ref, held in path.heap.items() if held is not trace.heap.get(ref))
    counts = any(origin is not None and not origin.is_argument for origin in changed)
    return counts or any(op.effect.is_observable for op in path.block.walk())
