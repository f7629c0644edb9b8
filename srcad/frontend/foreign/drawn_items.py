"""`random.choice` and its kin get copies of the function's objects, and give some of those back."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

from srcad.frontend.foreign import effects, reach
from srcad.frontend.model.trace import refuse, trace
from srcad.frontend.model.values import Datum, Poison, Ref
from srcad.ir.nodes import Block, Op
from srcad.ir.primitive import Effect

_LOST = Poison(
    "cannot follow a change to an object that has been drawn from a list",
    "Draw its position, and take the object from the list.",
)
_draws = weakref.WeakKeyDictionary[Block, dict[Op, dict[Ref, Any]]]()  # in each pass


def check(call: Op, function: Datum, args: Sequence[Datum], rebuilt: list[Ref]) -> None:
    """Neither a copy nor its original may be read once the other has changed."""
    draws = _draws.setdefault(trace.body, {})
    for source in reach.objects_behind([call], Block()) if draws else ():
        originals = draws.get(source.op, {}) if source.op else {}
        if call.effect is Effect.OPAQUE:
            trace.heap.update(dict.fromkeys(originals, _LOST))
        elif any(_is_changed(ref, held) for ref, held in originals.items()):
            refuse(_LOST.reason, _LOST.way_out)
    if rebuilt and effects.draws_items(function):
        items = (ref for ref in rebuilt if not any(ref is arg for arg in args))
        draws[call] = {ref: trace.heap.get(ref) for ref in items}


def _is_changed(ref: Ref, held: Any) -> bool:
    now = trace.heap.get(ref, held)
    return now is not held and now is not _LOST and ref.site in trace.changed_sites
