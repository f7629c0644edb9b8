"""An object that goes into a log, and also into another, an attribute or the result, is one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from srcad import ops
from srcad.frontend.foreign import callbacks
from srcad.frontend.model import promotion
from srcad.frontend.model.recipes import Build, map_recipe, values_in
from srcad.frontend.model.reifying import Instead, keeping_outside_objects
from srcad.frontend.model.trace import Restart, trace
from srcad.frontend.model.values import Datum, Ref
from srcad.ir import builder
from srcad.ir.nodes import Value
from srcad.runtime import support

_TWICE = "leaves in another way too"


def noting(instead: Instead, snapshot: Callable[[Any], Any]) -> Instead:
    """For the item of a log, whose arrays go through `snapshot`."""

    def plan(part: Datum, usual: Callable[[Datum], Any]) -> Any:
        if not isinstance(part, Ref):
            return instead(part, usual)
        if (earlier := real_object(part)) is not None:
            return earlier
        made, trace.logged[part] = instead(part, usual), None
        if (part.site, _TWICE) not in trace.hints.static:
            return made
        promotion.hand_to_python(values_in(made))
        operand = callbacks.realised(map_recipe(made, snapshot, Build))
        trace.logged[part] = real = ops.callback(support.itself, [operand]).result
        return real

    return keeping_outside_objects(plan)


def real_object(ref: Ref) -> Value | None:
    """What a log has been given for it, if that is at hand. Few are asked for, and keeping one
    costs a call, so the first pass keeps none."""
    if ref not in trace.logged:
        return None
    if (ref.site, _TWICE) not in trace.hints.static:
        trace.hints.static.add((ref.site, _TWICE))
        raise Restart
    real = trace.logged[ref]
    blocks = builder.cursor.open_blocks
    return real if real is not None and any(real.op in block.ops for block in blocks) else None
