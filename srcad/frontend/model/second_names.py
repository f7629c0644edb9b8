"""An array from outside that the function reaches in two ways, and writes to, is one input."""

from __future__ import annotations

import collections
from collections.abc import Callable

from srcad.frontend.model.signature import Step
from srcad.frontend.model.trace import Restart, trace
from srcad.ir.nodes import Value

_JOINED = "may be an array that has been read by another name"


def earlier_input(step: Step) -> Value | None:
    if (step.path, _JOINED) not in trace.hints.shared:
        return None
    same = (value for value, other in trace.inputs.items() if other.example is step.example)
    value = next((value for value in same if value.is_array), None)
    if value is not None:
        trace.signature.are_same(trace.inputs[value], step)
    return value


def join(written_inputs: Callable[[], list[Value]]) -> None:
    """Start again if there is one. Arguments alone are still taken to be apart."""
    steps = [step for value, step in trace.inputs.items() if value.is_array]
    counts = collections.Counter(id(step.example) for step in steps)
    twice = {id(s.example) for s in steps if counts[id(s.example)] > 1 and not s.is_argument}
    if not twice or trace.hints.is_final:
        return
    twice &= {id(trace.inputs[value].example) for value in written_inputs()}
    ways = {(step.path, _JOINED) for step in steps if id(step.example) in twice}
    if not ways <= trace.hints.shared:
        trace.hints.shared |= ways
        raise Restart
