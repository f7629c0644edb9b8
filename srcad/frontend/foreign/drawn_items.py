"""`random.choice` and its kin get copies of the function's objects, and give some of those back."""

from __future__ import annotations

import inspect
import operator
import types
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

from srcad import ops
from srcad.frontend.foreign import effects, reach
from srcad.frontend.model.trace import refuse, trace
from srcad.frontend.model.values import UNBOUND, Datum, Poison, Ref, plain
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
        elif any(_would_miss(call, ref, held, originals) for ref, held in originals.items()):
            refuse(_LOST.reason, _LOST.way_out)
    if rebuilt and effects.draws_items(function):
        items = (ref for ref in rebuilt if not any(ref is arg for arg in args))
        draws[call] = {ref: trace.heap.get(ref) for ref in items}


def _would_miss(call: Op, ref: Ref, held: Any, originals: Iterable[Ref]) -> bool:
    """Whether the call may read, in a copy, what has changed in `ref` since it was `held`."""
    now = trace.heap.get(ref, held)
    if now is held or now is _LOST or ref.site not in trace.changed_sites:
        return False
    key = plain(call.args[-1])
    if not (isinstance(held, dict) and isinstance(now, dict) and type(key) in (str, int)):
        return True
    is_lookup = len(call.args) == 3 and all(_only_looks_up(call, key, r.cls) for r in originals)
    return not is_lookup or now.get(key, UNBOUND) is not held.get(key, UNBOUND)


def _only_looks_up(call: Op, key: Any, cls: type) -> bool:
    if ops.callee(call) is operator.getitem:
        return cls is dict or not hasattr(cls, "__getitem__")
    if ops.callee(call) is not getattr or hasattr(cls, "__getattr__"):
        return False
    is_hooked = not isinstance(cls.__getattribute__, types.WrapperDescriptorType)
    return not (is_hooked or hasattr(inspect.getattr_static(cls, key, None), "__get__"))
