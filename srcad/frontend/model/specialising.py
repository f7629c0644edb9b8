"""Turns run-time values into constants where the program needs that, as for an `axis`.

In order of preference: specialise on the arguments' integers and shapes and unroll the loops that
the value depends on; or else run the program to see the value, and check it on every later run.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NoReturn

from srcad import ops
from srcad.analysis.extents import sources
from srcad.frontend.model import flow, lifting, short_axes
from srcad.frontend.model.signature import Path
from srcad.frontend.model.trace import LoopInfo, Purpose, Raised, Restart, refuse, trace
from srcad.frontend.model.values import Choice, Datum, Place, Range, is_static, plain, same_tuple
from srcad.frontend.python import copies
from srcad.ir.nodes import Const, Value
from srcad.ir.primitive import Effect
from srcad.ir.types import BOOL, OBJECT, is_inexact
from srcad.runtime import support

SHORT_LOOP = 16  # a loop of known length up to this is unrolled as soon as that helps
MAX_UNROLLED = 2_000

_FROM_CONSTANTS = "Compute it from constants, integer arguments or shapes."
_ONE_TYPE = "Keep each variable to one type, and collect what grows in a list."


def static(value: Datum, what: str, way_out: str = _FROM_CONSTANTS) -> Any:
    """`value` as a plain Python object. `what` names its role, for the refusal."""
    value = plain(value)
    if isinstance(value, tuple):
        return same_tuple(value, [static(item, what, way_out) for item in value])
    if isinstance(value, Range | slice):
        parts = static((value.start, value.stop, value.step), what)
        return range(*parts) if isinstance(value, Range) else slice(*parts)
    if isinstance(value, Choice):
        return static(value.options[static(value.tag, what)], what)
    if getattr(value, "cls", None) is list:
        return [static(lifting.resolved(item), what) for item in lifting.contents(value)]
    if is_static(value):
        return value
    if isinstance(value, Value) and not value.ndim:
        try_specialising([value])
        if not trace.loops and not is_inexact(value.type):
            return _observed(value)
        if value.type == OBJECT and trace.offer(("unrolled", trace.loops[-1].site)):
            unroll(trace.loops[-1], f"{what} changes from turn to turn")
    refuse(
        f"{what} must be known when the function is compiled, but it depends on the data", way_out
    )


def try_specialising(values: list[Value], short_loops_only: bool = False) -> None:
    """Restart if that can make all these values constant."""
    paths: set[Path] = set()
    loops: set[LoopInfo] = set()
    if not _find_causes(values, paths, loops):
        return
    if short_loops_only and (
        paths or any((loop.count or SHORT_LOOP + 1) > SHORT_LOOP for loop in loops)
    ):
        return
    for loop in loops:
        short_axes.before_unrolling(loop.count)
    hints, sites = trace.hints, {loop.site for loop in loops}
    if not (paths <= hints.static and sites <= hints.unrolled):
        hints.static |= paths
        hints.unrolled |= sites
        raise Restart


def _find_causes(values: list[Value], paths: set[Path], loops: set[LoopInfo]) -> bool:
    """Gather the inputs and loops behind the values; False if data is behind them too."""
    pending: list[Any] = list(values)
    seen: set[Any] = set()
    while pending:
        item = pending.pop()
        value, axis = item if isinstance(item, tuple) else (item, None)
        if not isinstance(value, Value) or isinstance(value, Const) or item in seen:
            continue
        seen.add(item)
        op = value.op
        if axis is not None and value.dims[axis] is not None:
            continue
        if axis is None and (value.is_array or is_inexact(value.type)):
            return False
        if value in trace.inputs:
            paths.add(trace.inputs[value].path)
        elif value in trace.loop_of:
            loop, starts = trace.loop_of[value]
            keeps_shape = (
                axis is not None and isinstance(starts[0], Value) and starts[0].dims[axis] is None
            )
            loops.update([] if keeps_shape else [loop])
            pending += [(starts[0], axis)] if keeps_shape else starts[axis is not None :]
        elif op is None or op.is_a(ops.ListOperation) or op.effect is not Effect.PURE:
            return False
        elif axis is not None:
            arrays = [(arg, k) for arg in op.args for k in range(arg.ndim)]
            integers = [arg for arg in op.args if not arg.is_array and not is_inexact(arg.type)]
            yields = [(region.results[op.results.index(value)], axis) for region in op.regions]
            pending += yields or sources(value, axis) or arrays + integers
        elif op.is_a(ops.Dim):
            pending.append((op.args[0], op.as_a(ops.Dim).axis))
        else:
            pending += [*op.args, *(r.results[op.results.index(value)] for r in op.regions)]
    return True


def unroll(loop: LoopInfo, why: str, way_out: str = _ONE_TYPE) -> NoReturn:
    if loop.site in trace.hints.unrolled:
        refuse(f"cannot compile this loop, because {why}", way_out)
    short_axes.before_unrolling(loop.count)
    trace.hints.unrolled.add(loop.site)
    trace.hints.why_unrolled[loop.site] = why, way_out
    raise Restart


def of_unrolled_loop(value: Datum, loop: LoopInfo) -> Any:
    """`static`, for what decides how many turns an unrolled loop takes."""
    subject, way_out = _why_unrolled(loop, _FROM_CONSTANTS)
    return static(value, f"{subject}, so the number of its turns", way_out)


def limit_unrolling(count: int, loop: LoopInfo) -> None:
    if count > MAX_UNROLLED:
        in_array = "Keep the items in an array, so that the loop can stay a loop."
        subject, way_out = _why_unrolled(loop, in_array)
        refuse(f"{subject}, and it takes more than {MAX_UNROLLED:,} turns", way_out)


def _why_unrolled(loop: LoopInfo, way_out: str) -> tuple[str, str]:
    why, way_out = trace.hints.why_unrolled.get(loop.site, ("", way_out))
    because = f" ({why})" if why else ""
    return f"this loop has to be unrolled{because}", way_out


def report(site: Place, purpose: Purpose, value: Datum) -> NoReturn:
    copies.leave_real_before_stop()
    stop_to_report(site, purpose, value)
    raise Raised()


def stop_to_report(site: Place, purpose: Purpose, value: Datum) -> None:
    """Emit a stop that tells the dispatcher what the running program has met here."""
    ops.callback(
        support.surprise, [number_of(site, purpose), value], types=[], effect=Effect.RAISES
    )


def assumption() -> Callable[[Datum], None] | None:
    """A function that emits the check of a guess, or None if the guess must not be made.

    A run in which the check fails is abandoned, and the program is compiled again without it.
    """
    site = new_site("value")
    if trace.hints.is_final or site in trace.hints.observed:
        return None
    # An error, unlike the usual callback, leaves a loop around it free to run in parallel.
    stop = type("Surprise", (support.Surprise,), {"site": number_of(site, "value"), "value": True})
    return lambda holds: ops.require(holds, stop, "a shortcut failed")


def new_site(purpose: Purpose) -> Place:
    """Names one of the things that the current expression may have to learn from a run."""
    here = trace.site()
    trace.learning_sites.append(here)
    return (*here, purpose, trace.learning_sites.count(here))


def number_of(site: Place, purpose: Purpose) -> int:
    if (site, purpose) not in trace.surprises:
        trace.surprises.append((site, purpose))
    return trace.surprises.index((site, purpose))


def expectation(site: Place, purpose: Purpose, value: Value) -> Any:
    """What a run has reported of `value`, here or at an earlier use. The caller must check it."""
    if site in trace.hints.observed:
        trace.last_seen[value, purpose] = trace.hints.observed[site]
    elif (value, purpose) not in trace.last_seen or trace.hints.is_final:
        report(site, purpose, value)
    return trace.last_seen[value, purpose]


def _observed(value: Value) -> Any:
    site = new_site("value")
    expected = expectation(site, "value", value)
    if value.type == OBJECT:
        same = ops.callback(operator.eq, [value, expected], types=[BOOL]).result
    else:
        same = ops.apply("equal", value, expected)
    flow.branch(same, lambda: None, lambda: report(site, "value", value))
    return expected
