"""What the function reaches in two ways, and changes, is one: an array, or a `__dict__`."""

from __future__ import annotations

import collections
import threading
from collections.abc import Callable
from typing import Any

from srcad.frontend.model import lifting
from srcad.frontend.model.signature import Step
from srcad.frontend.model.trace import Restart, trace
from srcad.frontend.model.values import Ref
from srcad.ir.nodes import Value

_JOINED = "may be an array that has been read by another name"
_SHARED = "its variables have another name"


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


def shared_variables(instance: Ref) -> Ref | None:
    """The dict in which an outside object keeps its attributes, if it is read as one too."""
    step = (
        lifting.namespace_of(instance) if (instance.site, _SHARED) in trace.hints.shared else None
    )
    return None if step is None else lifting.lift(step)


def join_variables(changed: list[Ref]) -> None:
    """Start again if one of these shares its dict with another object."""
    holders = collections.defaultdict(list)
    for ref in trace.outside_refs.values() if changed else ():
        assert ref.origin is not None
        real = ref.origin.example
        variables = variables_of(real) if lifting.has_dict(ref.cls) else real
        if type(variables) is dict:
            holders[id(variables)].append(ref)
    shared = (refs for refs in holders.values() if len(refs) > 1 and set(refs) & set(changed))
    sites = {(ref.site, _SHARED) for refs in shared for ref in refs}
    if not sites <= trace.hints.shared:
        trace.hints.shared |= sites
        raise Restart


def variables_of(target: object) -> Any:
    """Past the hooks of the user's class."""
    has_own_way = isinstance(target, type | threading.local)
    return vars(target) if has_own_way else object.__getattribute__(target, "__dict__")
