"""Interprets a call from start to end, and gives the IR with all that it assumes."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from srcad import ops
from srcad.analysis.storage import Storage
from srcad.errors import Position, UnsupportedError
from srcad.frontend.foreign import captured_arrays, lazy_results, raising
from srcad.frontend.model import (
    addresses,
    deferring,
    lasting_changes,
    lifting,
    logged,
    outer_changes,
    promotion,
    registry,
    surveying,
)
from srcad.frontend.model.recipes import Build, Recipe, Slot, map_recipe, values_in
from srcad.frontend.model.reifying import recipe
from srcad.frontend.model.signature import Signature
from srcad.frontend.model.trace import Effort, Hints, LimitReached, Purpose, Raised, Restart, trace
from srcad.frontend.model.values import Place, Ref
from srcad.frontend.numpy import lasting_views
from srcad.frontend.python import calls, recursion
from srcad.frontend.syntax.source import source_of
from srcad.ir import builder
from srcad.ir.compilation import compiling
from srcad.ir.nodes import Block, Function, Value

FIRST_ARGUMENT = object()
_MAX_RESTARTS = 1_000
# The search for a way past refusals ends after both this many of them, and this many statements.
MANY_REFUSALS, MANY_STEPS = 12, 120_000


@dataclasses.dataclass
class Traced:
    function: Function
    signature: Signature
    result: Any  # a Recipe, with a Slot for each value
    surprises: list[tuple[Place, Purpose]]
    written: list[int]  # the inputs that the program changes
    has_cleanups: bool = False  # which `runtime.cleanups` must run if the program fails
    changes_outside: bool = False  # even if it stops before it has stored anything
    cleans_up_outside: bool = False  # a clean-up would change such an object after an error
    writes_outside: bool = False  # to an input, or to a derivative's copy of one


def trace_call(
    function: Callable[..., Any],
    leading: tuple[object, ...],
    args: tuple[object, ...],
    kwargs: dict[str, object],
    name: str,
    hints: Hints,
    bounds_integers: bool,
) -> Traced:
    """Compile `function(*leading, *args, **kwargs)`, where `leading` is the same on every call.

    The first of `leading` is the user's function. If that is FIRST_ARGUMENT, the function is taken
    from the front of `args`, so that the program can serve other closures of the same code.
    If `bounds_integers`, one beyond 64 bits that opaque code returns is held as a float.
    """
    primal = args[0] if leading[0] is FIRST_ARGUMENT else leading[0]

    def one_pass(hints: Hints) -> Traced:
        trace.start(Signature(args, kwargs), hints, bounds_integers)
        return _one_pass(function, leading, name)

    with compiling(), builder.stamped(_definition_of(primal), False):
        try:
            return _settled(functools.partial(one_pass, hints))
        except UnsupportedError as refusal:
            if not isinstance(refusal, LimitReached):
                _find_others(refusal, functools.partial(one_pass, hints.copy()))
            raise _without_own_frames(refusal) from refusal.__cause__


def _settled(one_pass: Callable[[], Traced]) -> Traced:
    """Repeat the pass until it has nothing more to learn."""
    for _ in range(_MAX_RESTARTS):
        try:
            return one_pass()
        except Restart:
            trace.hints.wasted_steps += trace.steps
        except RecursionError:
            reason = "a container holds itself, or something is nested too deeply"
            way_out = "Pass plain trees of containers, and write deep nesting as a loop."
            raise LimitReached(reason, way_out, builder.cursor.position) from None
        except UnsupportedError as refusal:
            _count(refusal, trace.hints.effort)
            trace.hints.wasted_steps += trace.steps
            if not (recursion.give_up() or deferring.note(refusal)):
                raise
        finally:
            trace.hints.effort.steps += trace.steps
            trace.finish()
    raise LimitReached(
        "the function's types did not settle",
        "Split it into simpler functions.",
        builder.cursor.position,
    )


def _count(refusal: UnsupportedError, effort: Effort) -> None:
    effort.refusals += 1
    if effort.refusals >= MANY_REFUSALS and effort.steps >= MANY_STEPS:
        raise LimitReached(refusal.reason, refusal.way_out, refusal.position) from None


def _find_others(refusal: UnsupportedError, one_pass: Callable[[], Traced]) -> None:
    # With statements left out anything may go wrong, and that must not hide the refusal.
    with surveying.after(refusal) as survey, contextlib.suppress(Exception):
        try:
            _settled(one_pass)
        except UnsupportedError as last:
            survey.note(last)


def _without_own_frames(refusal: UnsupportedError) -> UnsupportedError:
    """Its message quotes the user's lines, and the interpreter's frames would only bury them."""
    plain = UnsupportedError(refusal.reason, refusal.way_out, refusal.position)
    plain.others = refusal.others
    return plain


def _definition_of(function: Any) -> Position | None:
    while not hasattr(function, "__globals__"):
        function = (
            getattr(function, "primal", None)
            or getattr(function, "func", None)
            or getattr(function, "__wrapped__", None)
        )
        if function is None:
            return None
    try:
        source = source_of(getattr(function, "__func__", function))
    except UnsupportedError:
        return None
    return Position(
        source.file,
        source.node.lineno,
        source.node.name,
        source.lines[source.node.lineno - 1].rstrip(),
    )


def _one_pass(function: Callable[..., Any], leading: tuple[object, ...], name: str) -> Traced:
    signature, body = trace.signature, trace.body
    lifting.item(signature.constant(registry.RULES_VERSION), "version").check(
        "equal", registry.RULES_VERSION["version"]
    )
    slots: dict[Value, Slot] = {}

    def slot(leaf: Recipe) -> Any:
        return slots.setdefault(leaf, Slot(len(slots))) if isinstance(leaf, Value) else leaf

    with builder.building(body):
        try:
            args, kwargs = _arguments(leading)
            rebuilt: list[Ref] = []
            returned = calls.call(function, args, kwargs)
            lasting_views.remake(returned)
            instead = lazy_results.Plans().plan
            plan = recipe(returned, rebuilt, instead=instead)
            if not trace.hints.is_final:
                promotion.store(values_in(plan))
            stored = outer_changes.finish_in_place(body)
            for ref in rebuilt:  # the caller's own, which hold their changes by now
                if ref.origin is not None and type(ref.origin.example) is ref.cls:
                    stored[ref] = lifting.as_object(ref.origin)
                elif (entry := logged.real_object(ref)) is not None:
                    stored[ref] = entry
            if (
                not stored.keys().isdisjoint([*rebuilt, *values_in(plan)])
                and not trace.hints.is_final
            ):
                plan = recipe(returned, made=stored, instead=instead)
        except Raised as raised:
            trace.frames = raised.frames  # their transformations decide which changes are kept
            raising.emit_raise(raised)
            plan = None
    lasting_changes.start_again_if_stale()
    addresses.guard_if_kept(plan)
    result = map_recipe(plan, slot, Build)
    body.results = list(slots)
    captured_arrays.expose(body)
    written = _guard_written_inputs(body)
    return Traced(
        Function(name, body),
        signature,
        result,
        trace.surprises,
        written,
        has_cleanups=trace.has_cleanups,
        changes_outside=outer_changes.has_made_any(),
        cleans_up_outside=trace.cleans_up_outside,
        writes_outside=outer_changes.has_written_any(),
    )


def _arguments(leading: tuple[object, ...]) -> tuple[list[Any], dict[str, Any]]:
    args, kwargs = trace.signature.args, trace.signature.kwargs
    steps = [lifting.item(args, k) for k in range(len(args.example))]
    if leading[0] is FIRST_ARGUMENT:
        steps[0].is_captured = True
        first = lifting.lift(steps.pop(0))
    else:
        first = lifting.lift_constant(leading[0])
    positional = [first, *map(lifting.lift_constant, leading[1:]), *map(lifting.lift, steps)]
    return positional, {key: lifting.lift(lifting.item(kwargs, key)) for key in kwargs.example}


def _guard_written_inputs(body: Block) -> list[int]:
    """Only `jit` writes to the caller's arrays. They must be writable, and overlap no others."""
    storage = Storage.of(body)
    arrays = [param for param in body.params if param.is_array]
    stores = {p: [op for op in storage.writers(p) if not op.is_a(ops.Callback)] for p in arrays}
    outer_changes.check_writable({param: param for param in arrays}, body, storage)
    with builder.building() as prologue:
        for param in (param for param in arrays if stores[param]):
            with builder.stamped(stores[param][0].position, False):
                ops.distinct(param, [other for other in arrays if other is not param])
                message = "cannot write in place to an array that is unaligned or byte-swapped"
                ops.require(trace.inputs[param].fetch != "apply", UnsupportedError, message)
    body.insert(0, prologue.ops)
    return [k for k, param in enumerate(body.params) if stores.get(param)]
