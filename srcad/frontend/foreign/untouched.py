"""Opaque code mostly just reads what it gets through `vars`, a view, an iterator or a draw.

The program assumes that such copies are neither changed nor kept, so that their originals stay
known. A run that finds otherwise compiles again, and the originals are then lost as any others are.
"""

from __future__ import annotations

import functools
import gc
import operator
import sys
from collections.abc import Callable, Collection, Sequence
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from srcad import ops
from srcad.errors import UnsupportedError
from srcad.frontend.model import outer_changes, registry
from srcad.frontend.model.recipes import Recipe, map_recipe
from srcad.frontend.model.trace import trace
from srcad.frontend.model.values import Datum, Iterator, Poison, Ref, View, is_object, values_held
from srcad.frontend.python import namespaces
from srcad.ir import builder
from srcad.ir.nodes import Const, Op, Value, walk
from srcad.ir.primitive import Effect
from srcad.ir.types import BOOL, INT, OBJECT
from srcad.runtime import loans, support

# The same object on each pass over a loop, which then settles.
_poison = functools.lru_cache(Poison)


def note_draw(sequence: Datum) -> None:
    found = outer_changes.objects_within([sequence], trace.heap)
    trace.drawn.update(ref for ref in found if isinstance(ref, Ref))


class Watch:
    """Over the arguments of one opaque call, from before their recipe is made."""

    def __init__(self, given: Sequence[Datum]) -> None:
        self._direct = [one for one in given if not _is_indirect(one)]
        may_spare = len(self._direct) < len(given) or bool(trace.drawn)
        self._earlier = set(trace.heap) if may_spare else set()
        self._spared: list[Ref] = []

    def begin(self, plan: Recipe, rebuilt: Sequence[Ref], assumption: Callable[[], Any]) -> Recipe:
        """The recipe to use, whose objects have been made if they are watched."""
        own = [ref for ref in rebuilt if ref in self._earlier and ref.origin is None]
        if not own:
            return plan
        direct = outer_changes.objects_within(self._direct, trace.heap, through_code=True)
        spared = [ref for ref in own if ref not in direct or ref in trace.drawn]
        if not spared or (require := assumption()) is None:
            return plan
        self._spared, self._require, self._objects = spared, require, list[Value]()
        made: Recipe = map_recipe(plan, lambda leaf: leaf, self._build, self._named)
        self._state = _check(_State, [self._objects], [OBJECT])
        return made

    def end(self, rebuilt: Sequence[Ref]) -> list[Ref]:
        """Those that the call has lost."""
        if self._spared:
            self._require(_check(_State.lasts, [self._state, self._objects], [BOOL]))
        return [ref for ref in rebuilt if ref not in self._spared]

    def _build(self, function: Any, parts: Any) -> Value:
        self._objects.append(ops.callback(function, parts).result)
        return self._objects[-1]

    def _named(self, container: Any) -> Any:
        return container if type(container) is tuple else self._build(support.itself, [container])


def leaves_alone(call: Op, roots: list[Value], classes: Collection[type]) -> Value:
    """Whether `call` neither changes nor keeps the instances of `classes` within `roots`."""
    given = list(filter(is_object, call.args))
    with builder.before(call):
        copies = _check(_instances_within, [roots, Const(frozenset([*classes, list]))], [OBJECT])
        state = _check(_State, [copies], [OBJECT])
    lasts = _check(_State.lasts, [state, copies], [BOOL])
    _check(len, [given], [INT])  # a holder that C let go of earlier would hide a new one
    return lasts


def _instances_within(roots: list[object], classes: Collection[type]) -> list[object]:
    found: dict[int, object] = {}
    while roots:
        one = roots.pop()
        if id(one) in found or isinstance(one, type | ModuleType):
            continue
        found[id(one)] = one
        if isinstance(one, FunctionType):  # but not its globals
            roots += [one.__closure__, one.__defaults__]
        elif isinstance(one, np.ndarray) and one.dtype == object:
            roots += one.flat
        else:
            roots += _parts_of(one)
    return [one for one in found.values() if type(one) in classes]


def loss(callee: str, refusal: UnsupportedError | None) -> Poison:
    """What a list, a dict or an object is after opaque code has been given a copy of it."""
    position = builder.cursor.position
    call = f"`{callee}`" + (f" at {position.label()}" if position else "")
    way_out = "If that call leaves the object as it is, pass it a copy or a tuple."
    if refusal is None:
        return _poison(f"cannot follow {call}, which may have changed this object", way_out)
    reason = f"{refusal.reason}, so {call} may have changed this object unseen"
    return _poison(reason, f"{refusal.way_out}\n{way_out}".strip())


def _is_indirect(given: Datum) -> bool:
    if not isinstance(given, Ref):
        return isinstance(given, View | Iterator)
    is_result = issubclass(registry.STAND_INS.get(given.cls, object), dict)
    return given.cls is namespaces.Variables or (is_result and _is_too_late_to_be_real(given))


def _is_too_late_to_be_real(result: Ref) -> bool:
    """SciPy's own solver would be an effect, ahead of others that have happened already."""
    hints, site = trace.hints, (*trace.site(), "is given a result")
    here = builder.cursor.position
    if site not in hints.observed and here and hints.called and here.trail() not in hints.called:
        parts = outer_changes.objects_within([result], trace.heap)
        held = tuple(trace.heap.get(part) for part in parts if isinstance(part, Ref))
        makers = {value.op for value in values_held(held)}
        for op in reversed([op for b in builder.cursor.open_blocks for op in walk(b.ops)]):
            if op in makers:
                break
            if op.position and op.position.trail() in hints.called:
                hints.observed[site] = True
    return site in hints.observed


def _check(function: Any, args: list[Any], types: Any) -> Value:
    return ops.callback(function, args, {}, types, Effect.ORDERED, only_checks=True).result


def _parts_of(copy: object) -> list[object]:
    if isinstance(copy, loans.ReadAhead):  # which is there to be advanced
        return []
    holders = [copy, vars(copy)] if type(copy).__dictoffset__ else [copy]
    keys = (key for holder in holders if isinstance(holder, dict) for key in dict.keys(holder))
    return [*gc.get_referents(*holders), *keys]


def _bytes_in(parts: list[list[object]]) -> list[bytes]:
    return [one.tobytes() for held in parts for one in held if isinstance(one, np.ndarray)]


class _State:
    """What the copies hold, and how many others hold each of them."""

    def __init__(self, copies: list[object]) -> None:
        self._parts = list(map(_parts_of, copies))
        self._bytes = _bytes_in(self._parts)
        self._holders = list(map(sys.getrefcount, copies))

    def lasts(self, copies: list[object]) -> bool:
        is_kept = any(map(operator.gt, list(map(sys.getrefcount, copies)), self._holders))
        parts = list(map(_parts_of, copies))
        now, before = ([list(map(id, held)) for held in one] for one in (parts, self._parts))
        return not is_kept and now == before and _bytes_in(parts) == self._bytes
