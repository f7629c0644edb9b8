"""Calls that get copies of the function's objects, and give those back.

NumPy does when it makes an array of objects, or draws several. So does any draw that
`library/python/draws.py` does not make by position.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
import inspect
import operator
import types
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from srcad import ops
from srcad.frontend.foreign import effects, reach, showing, untouched
from srcad.frontend.model import registry, specialising
from srcad.frontend.model.payloads import PAYLOAD
from srcad.frontend.model.trace import refuse, trace
from srcad.frontend.model.values import (
    UNBOUND,
    Datum,
    Poison,
    Ref,
    is_array,
    is_instance,
    is_numeric,
    is_object,
    plain,
)
from srcad.frontend.python import calls
from srcad.ir.nodes import Block, Const, Op, Value
from srcad.ir.primitive import Effect

_LOST = Poison(
    "cannot follow a change to an object that has been drawn from a list, or put in an array",
    "Keep it in a list, and take it by its position.",
)
HELD_BY_ARRAY = ("held by an array of objects",)  # as a keeper
_ARRAY_MAKERS = np.array, np.asarray, np.asanyarray, np.full, np.fromiter


@dataclasses.dataclass(frozen=True)
class _Copies:
    originals: dict[Ref, Any]  # each with what it held
    is_array: bool = False
    repeated: Sequence[Ref] = ()  # those of which the call has got several copies


_calls = weakref.WeakKeyDictionary[Block, dict[Op, _Copies]]()  # in each pass


def gives_copies(call: Op) -> bool:
    return call in _calls.get(trace.body, {})


def check(
    call: Op, function: Datum, args: Sequence[Datum], rebuilt: list[Ref], example: object
) -> None:
    """Neither a copy nor its original may be read once the other has changed."""
    known = _calls.setdefault(trace.body, {})
    # One for the call, since a repeated run could not test a second. Other copies may need it.
    assumption = (lambda: None) if rebuilt else functools.cache(specialising.assumption)
    for source in reach.objects_behind([call], Block()) if known else ():
        if source.op in known:
            _check_use(call, source, known[source.op], known.values(), assumption)
    if not rebuilt or call.effect is Effect.OPAQUE:
        return
    if effects.draws_items(function):
        items = (ref for ref in rebuilt if not any(ref is arg for arg in args))
        known[call] = _Copies({ref: trace.heap.get(ref) for ref in items})
    elif held := _held_in_array(function, args, rebuilt, example):
        counts = collections.Counter(_listed(args))
        repeated = [ref for ref in held if counts[ref] > 1]
        known[call] = _Copies({ref: trace.heap.get(ref) for ref in held}, True, repeated)
        for ref in held:
            ref.keepers += (HELD_BY_ARRAY,)


def _check_use(
    call: Op,
    source: Value,
    copies: _Copies,
    everywhere: Collection[_Copies],
    assumption: Callable[[], Any],
) -> None:
    originals = copies.originals
    changed = [ref for ref in originals if copies.is_array and trace.heap.get(ref) is _LOST]
    for ref in changed:  # through one copy, which another would miss
        if ref in copies.repeated or sum(ref in one.originals for one in everywhere) > 1:
            refuse(_LOST.reason, _LOST.way_out)
    if call.effect is Effect.OPAQUE and not copies.is_array:
        _give_drawn(call, source, originals, assumption)
    elif call.effect is Effect.OPAQUE and _gets_item(call, source):
        trace.heap.update(dict.fromkeys(originals, _LOST))
    elif any(_would_miss(call, ref, held, originals) for ref, held in originals.items()):
        refuse(_LOST.reason, _LOST.way_out)


def _give_drawn(
    call: Op, drawn: Value, originals: dict[Ref, Any], assumption: Callable[[], Any]
) -> None:
    """The originals stay known if the opaque code only reads their copies, as most does."""
    if any(ops.callee(call) is setter for setter in (setattr, operator.setitem)):
        return _lose_field(call, originals)
    classes = {ref.cls for ref in originals}
    code = [*reach.examples_given_to([call], Block()), *classes]
    reached = reach.NamedReach(code, showing.names_on_the_way(call, Block()))
    for ref, held in originals.items():
        names = _changed_fields(ref, held)
        if names is None or any(not is_instance(ref) or reached.names(name) for name in names):
            refuse(_LOST.reason, _LOST.way_out)
    is_known = any(trace.heap.get(ref) is not _LOST for ref in originals)
    if is_known and classes.isdisjoint(registry.STAND_INS) and (assume := assumption()):
        given = [arg for arg in filter(is_object, call.args) if _comes_from(arg, drawn)]
        assume(untouched.leaves_alone(call, given, classes))
    else:
        trace.heap.update(dict.fromkeys(originals, _LOST))


def _comes_from(value: Value, drawn: Value) -> bool:
    if value.op is None:
        return not isinstance(value, Const) and value not in trace.inputs
    return (
        value is drawn
        or bool(value.op.regions)
        or drawn in reach.objects_behind([value.op], Block())
    )


def _lose_field(assignment: Op, originals: dict[Ref, Any]) -> None:
    """Their other fields stay known, if it is a number that is simply replaced."""
    key = plain(assignment.args[2])
    for ref in originals:
        held = trace.heap.get(ref)
        has_field = isinstance(held, dict) and type(key) is str and _is_number(held.get(key))
        if ops.callee(assignment) is setattr:
            is_hooked = inspect.getattr_static(ref.cls, "__setattr__") is not object.__setattr__
            is_hooked |= has_field and hasattr(
                inspect.getattr_static(ref.cls, key, None), "__set__"
            )
        else:
            is_hooked = ref.cls is not dict
        if is_hooked or not has_field:
            return trace.heap.update(dict.fromkeys(originals, _LOST))
    trace.heap.update({ref: trace.heap[ref] | {key: _LOST} for ref in originals})


def _is_number(field: Datum) -> bool:
    return field is _LOST or (is_numeric(field) and not is_array(field))


def _changed_fields(ref: Ref, held: Any) -> list[Any] | None:
    """Those in which `ref` differs from a copy that has what it `held`. None if it cannot tell."""
    now = trace.heap.get(ref, held)
    if now is held or now is _LOST or ref.site not in trace.changed_sites:
        return []
    if not (isinstance(held, dict) and isinstance(now, dict)):
        return None
    known = (key for key in held | now if now.get(key) is not _LOST)
    changed = [key for key in known if now.get(key, UNBOUND) is not held.get(key, UNBOUND)]
    return changed if changed or list(held) == list(now) else None


def _held_in_array(
    function: Datum, args: Sequence[Datum], rebuilt: list[Ref], example: object
) -> list[Ref]:
    """Those that the call puts in an array. There is no example if their methods could run."""
    if isinstance(example, np.ndarray) and example.dtype == object:
        classes = set(map(type, np.asarray(example).flat))
    elif example is None and any(calls.real_function(function) is f for f in _ARRAY_MAKERS):
        classes = {ref.cls for ref in rebuilt if not hasattr(ref.cls, "__array__")}
    else:
        return []
    rows = [arg for arg in args if isinstance(arg, Ref) and arg.cls is list]
    held = [ref for ref in rebuilt if ref not in rows]
    if not any(ref.cls in classes for ref in held):
        return []
    fields = [trace.heap.get(ref) for ref in held if is_instance(ref)]
    payloads = [one.get(PAYLOAD) for one in fields if isinstance(one, dict)]
    return list(dict.fromkeys([*held, *(one for one in payloads if isinstance(one, Ref))]))


def _listed(values: Iterable[Datum]) -> Iterator[Ref]:
    for value in values:
        if isinstance(value, Ref):
            yield value
        items = trace.heap.get(value) if isinstance(value, Ref) else value
        yield from _listed(items) if isinstance(items, tuple) else ()


def _gets_item(call: Op, array: Value) -> bool:
    """Whether it is given something that has been taken out of the array."""
    makers = (value.op for value in reach.objects_behind([call], Block()) if value is not array)
    fetches = [op for op in makers if op is not None and op.effect is not Effect.PURE]
    return array in reach.objects_behind(fetches, Block())


def _would_miss(call: Op, ref: Ref, held: Any, originals: Iterable[Ref]) -> bool:
    """Whether the call may read, in a copy, what has changed in `ref` since it was `held`."""
    changed, key = _changed_fields(ref, held), plain(call.args[-1])
    if not changed:
        return changed is None
    is_lookup = len(call.args) == 3 and type(key) in (str, int)
    is_lookup = is_lookup and all(_only_looks_up(call, key, one.cls) for one in originals)
    return not is_lookup or key in changed


def _only_looks_up(call: Op, key: Any, cls: type) -> bool:
    if ops.callee(call) is operator.getitem:
        return cls is dict or not hasattr(cls, "__getitem__")
    if ops.callee(call) is not getattr or hasattr(cls, "__getattr__"):
        return False
    is_hooked = not isinstance(cls.__getattribute__, types.WrapperDescriptorType)
    return not (is_hooked or hasattr(inspect.getattr_static(cls, key, None), "__get__"))
