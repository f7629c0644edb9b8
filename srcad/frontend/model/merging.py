"""Joins the states of two paths into one, with a phi for each number or array that differs."""

from __future__ import annotations

import collections
import dataclasses
import functools
import itertools
from collections.abc import Callable, Collection, Container, Hashable
from typing import Any

from srcad import ops
from srcad.frontend.model import dynamic_lists, lifting, promotion, specialising
from srcad.frontend.model.payloads import DictPayload
from srcad.frontend.model.signature import Step, same_value
from srcad.frontend.model.trace import Restart, refuse, trace
from srcad.frontend.model.values import (
    UNBOUND,
    UNUSED,
    Bound,
    Choice,
    Closure,
    Datum,
    DynamicList,
    Frame,
    Heap,
    Host,
    Iterator,
    Missing,
    Place,
    Poison,
    Range,
    Ref,
    Thrown,
    Wrapper,
    is_array,
    is_fixed_list,
    is_instance,
    is_list,
    is_numeric,
    is_object,
    is_static,
    items_in,
    same_tuple,
    values_held,
)
from srcad.ir.nodes import Block, Const, Value, as_value
from srcad.ir.types import INT, OBJECT, Scalar, Type, join

_MOST_LISTS = 4  # in one variable of a loop


@functools.lru_cache
def _lost(branches: frozenset[Place]) -> Poison:
    return Poison(
        "cannot follow this value, which a branch or a loop has chosen at run time",
        "Use it inside the branch or the loop, or turn it into a list or an array there.",
        branches,
    )


@functools.lru_cache
def _of_unlike_items(branches: frozenset[Place]) -> Poison:
    return Poison(dynamic_lists.UNLIKE_ITEMS, dynamic_lists.ONE_KIND, branches)


@dataclasses.dataclass
class Phi:
    value: Value
    sources: tuple[Any, Any]  # each a value, UNUSED, or a function that emits one


def supply(source: Datum, type_: Type) -> Value:
    """Emit a phi's source, in the phi's type."""
    source = source() if callable(source) else source
    if source is UNUSED:
        return ops.undefined(type_)
    value = as_value(source)
    return ops.cast(value, type_.dtype, type_.weak) if isinstance(type_, Scalar) else value


class Merger:
    """Merges a first state with a second. `inner` are the values that go out of scope.

    For a loop, the first state is the one at its head, and `reusable` are the phis and objects that
    stand for its variables so far. `changed` then says whether the head's state has had to widen.
    """

    def __init__(
        self,
        heaps: tuple[Heap, Heap],
        common: Collection[Ref],
        inner: Container[Value],
        reusable: Collection[Datum] = (),
        in_loop: bool = False,
    ) -> None:
        self.heaps, self.heap = heaps, dict.fromkeys(common)
        self.phis: list[Phi] = []
        self.made: list[Any] = []
        self.changed = False
        self._common, self._inner, self._in_loop = common, inner, in_loop
        self._reusable, self._unclaimed = set(reusable), set(reusable)
        self._memo: dict[tuple[int, int], tuple[Any, ...]] = {}

    def merge_heaps(self) -> Heap:
        first, second = self.heaps
        for ref in {**first, **second}:
            if self._lasts(ref):
                a, b = (heap[ref] if ref in heap else self._untouched(ref) for heap in self.heaps)
                self.heap[ref] = (
                    a if a is b and not self._reusable else self._contents(ref, ref, a, b)
                )
        return self.heap

    def _untouched(self, ref: Ref) -> Any:
        return UNUSED if ref.origin is None else lifting.initial_contents(ref)

    def merge(self, a: Datum, b: Datum, name: str = "") -> Any:
        if a is b and not isinstance(a, (Value, Ref, tuple, Choice, DynamicList)):
            return a
        if isinstance(a, Poison) or isinstance(b, Poison):
            self.changed |= not isinstance(a, Poison)
            return a if isinstance(a, Poison) else b
        a, b = (lifting.lift(v) if isinstance(v, Step) else v for v in (a, b))
        is_lone_object = {type(a), type(b)} in ({Ref, Missing}, {Frame, Missing})
        is_unshared = not any(isinstance(v, Value | Ref) for v in (a, b))
        is_lone_object |= {type(a), type(b)} == {Closure, Missing}
        if (is_unshared or is_static(a) or is_static(b)) and not is_lone_object:
            return self._keeping_identity(a, b, name)
        key = id(a), id(b)  # two variables that hold one array or object go on doing so
        if key not in self._memo:
            self._memo[key] = self._keeping_identity(a, b, name), a, b
        return self._memo[key][0]

    def _keeping_identity(self, a: Datum, b: Datum, name: str) -> Any:
        merged, only = self._merge(a, b, name), b if a is UNUSED else a
        is_alone = a is b or a is UNUSED or b is UNUSED
        return only if is_alone and _is_rebuilt(merged, only) else merged

    def _merge(self, a: Any, b: Any, name: str) -> Any:
        if isinstance(a, Choice) or isinstance(b, Choice) or not self._compatible(a, b):
            return self._choice(a, b, name)
        self.changed |= a is UNUSED and b is not UNUSED
        like = b if a is UNUSED else a

        def parts(select: Callable[[Any], Any]) -> list[Any]:
            sides = [[UNUSED] * len(select(like)) if v is UNUSED else select(v) for v in (a, b)]
            return [self.merge(x, y, name) for x, y in zip(*sides)]

        if self._has_inner_members(like.cls if isinstance(like, Ref) else like):
            return _lost(trace.decidable())
        if isinstance(like, Wrapper):
            return like
        if isinstance(like, tuple):
            return same_tuple(like, parts(items_in))
        if isinstance(like, slice):
            return slice(*parts(lambda v: (v.start, v.stop, v.step)))
        if isinstance(like, Range):
            return Range(*parts(lambda v: (v.start, v.stop, v.step, v.state)))
        if isinstance(like, Bound):
            return Bound(*parts(lambda v: (v.function, v.args)))
        if isinstance(like, Thrown):
            args, state, cause, *named = parts(
                lambda v: (v.args, v.state, v.cause, *v.kwargs.values())
            )
            kwargs = dict(zip(like.kwargs, named))
            identities = like.identities | (like if b is UNUSED else b).identities
            return Thrown(like.cls, args, kwargs, state, cause, identities)
        if isinstance(like, DynamicList):
            return dataclasses.replace(like, columns=tuple(parts(lambda v: v.columns)))
        if isinstance(like, Ref):
            return self._refs(a, b)
        if isinstance(a, Closure) and isinstance(b, Closure) and a.origin and b.origin:
            trace.signature.are_same(a.origin, b.origin)
        if isinstance(like, Closure) and like.parent is not None:
            parent, held, *values = parts(lambda v: (v.parent, v.attributes, *v.defaults.values()))
            defaults = dict(zip(like.defaults or (), values))
            return dataclasses.replace(like, parent=parent, defaults=defaults, attributes=held)
        if isinstance(a, Value) or isinstance(b, Value) or (is_numeric(like) and not _same(a, b)):
            return self._leaves(a, b, name)
        if isinstance(like, Iterator) and like.state not in self._common:
            return _lost(trace.decidable())
        return like

    def _has_inner_members(self, cls: Datum) -> bool:
        """Whether it is a class that holds numbers which go out of scope."""
        if not isinstance(cls, type) or cls.__module__ != lifting.LOCAL_MODULE:
            return False
        members = tuple(member for base in cls.__mro__ for member in vars(base).values())
        return any(value in self._inner for value in values_held(members))

    def _compatible(self, a: Datum, b: Datum) -> bool:
        if a is UNUSED or b is UNUSED or a is b:
            return True
        if is_list(a) and is_list(b) and not (isinstance(a, Ref) and isinstance(b, Ref)):
            return dynamic_lists.reconcile(a, b, self.heaps)
        if is_numeric(a) and is_numeric(b):
            types = as_value(a).type, as_value(b).type
            common = join(*types) if promotion.is_allowed(*types) else None
            return common is not None and _holds(common, a) and _holds(common, b)
        if is_object(a) or is_object(b):
            return all(is_object(v) or isinstance(v, str) for v in (a, b))
        if type(a) is not type(b):
            return False
        match a, b:
            case tuple(first), tuple(second):
                return len(items_in(first)) == len(items_in(second))
            case Ref() as one, Ref() as other:
                return self._alike(one, other)
            case Closure() as f, Closure() as g:
                is_alike = f.function is g.function and f.node is g.node and f.is_real == g.is_real
                is_alike = is_alike and f.attributes is g.attributes
                return is_alike and self._compatible(f.parent, g.parent)
            case Wrapper(origin=one_origin), Wrapper(origin=other_origin):
                return one_origin is other_origin
            case range() | frozenset() as one_run, range() | frozenset() as other_run:
                return repr(one_run) == repr(other_run) and one_run == other_run
            case Bound(one_function, first), Bound(other_function, second):
                # Two methods, each chosen apart from its object, would meet the other's object.
                return len(first) == len(second) and self._compatible(one_function, other_function)
            case Range(state=one_state), Range(state=other_state):
                return one_state is other_state
            case Thrown() as e, Thrown() as other:
                return (e.cls, len(e.args), *e.kwargs) == (
                    other.cls,
                    len(other.args),
                    *other.kwargs,
                )
        return isinstance(a, slice) or (not isinstance(a, Host) and _same(a, b))

    def _alike(self, a: Ref, b: Ref) -> bool:
        if a.cls is not b.cls or (is_instance(a) and (a.origin or b.origin)):
            return False
        if self._lasts(a) and self._lasts(b):
            return False  # each keeps its identity, as one option of a choice
        if (a.factory is None) != (b.factory is None):
            return False
        if isinstance(a, Frame) and isinstance(b, Frame):
            return self._compatible(a.closure, b.closure)
        first, second = self._held(a, 0), self._held(b, 1)
        if isinstance(first, tuple) and isinstance(second, tuple) and len(first) != len(second):
            return self._in_loop and dynamic_lists.reconcile(a, b, self.heaps)
        keys = zip(first, second) if isinstance(first, dict) and isinstance(second, dict) else ()
        if any(is_numeric(x) and type(x) is not type(y) for x, y in keys):
            return False  # as for 1 and 1.0
        if a.cls is DictPayload and isinstance(first, dict) and isinstance(second, dict):
            return first.keys() != second.keys() or list(first) == list(second)  # a set's order
        return not isinstance(first, dict) or a.cls is not dict or list(first) == list(second)

    def _lasts(self, ref: Ref) -> bool:
        return ref in self._common or ref.origin is not None

    def _held(self, ref: Ref | Missing, side: int) -> Any:
        if isinstance(ref, Missing):
            return UNUSED
        return self.heaps[side][ref] if ref in self.heaps[side] else self._untouched(ref)

    def _leaves(self, a: Datum, b: Datum, name: str) -> Any:
        present = [v for v in (a, b) if v is not UNUSED]
        fixed = not any(
            isinstance(v, Value) and (v in self._inner or v in self._reusable) for v in present
        )
        if fixed and (len(present) == 1 or a is b):
            return present[0]
        if any(map(trace.must_stay_itself, present)):
            return _lost(trace.decidable())
        types = [as_value(v).type for v in present]
        return self._phi(a, b, join(types[0], types[-1]) or OBJECT, name)

    def _phi(self, a: Datum, b: Datum, type_: Type, name: str) -> Value:
        if isinstance(a, Value) and a in self._unclaimed and a.type == type_:
            self._unclaimed.remove(a)
            value = a
        else:
            self.changed, value = True, Value(type_, name)
        self.changed |= promotion.note_merge(value, (a, b), self._in_loop)
        self.phis.append(Phi(value, (a, b)))
        self.made.append(value)
        return value

    def _choice(self, a: Datum, b: Datum, name: str) -> Any:
        first, second = (
            v.options if isinstance(v, Choice) else () if v is UNUSED else (v,) for v in (a, b)
        )
        pairs = [[option, UNUSED] for option in first]
        moved: list[int] = []
        keeps_types = promotion.is_kept_apart(a) or promotion.is_kept_apart(b)

        def fits(x: Datum, y: Datum) -> bool:
            if keeps_types and all(is_numeric(v) and not is_array(v) for v in (x, y)):
                return as_value(x).type == as_value(y).type
            return self._compatible(x, y)

        for option in second:
            free = (k for k, (x, y) in enumerate(pairs) if y is UNUSED and fits(x, option))
            same = (k for k, (x, y) in enumerate(pairs) if y is UNUSED and x is option)
            moved.append(next(itertools.chain(same, free), len(pairs)))
            if moved[-1] == len(pairs):
                self.changed = True
                pairs.append([UNUSED, UNUSED])
            pairs[moved[-1]][1] = option
        lists = [v for v in second if is_fixed_list(v) and not self._lasts(v)]
        is_growing = self._in_loop and trace.loops and len(pairs) > len(first) > 1
        if is_growing and len(lists) > _MOST_LISTS:
            specialising.unroll(trace.loops[-1], "it makes lists of ever more lengths")
        tags = [v.tag if isinstance(v, Choice) else v if v is UNUSED else 0 for v in (a, b)]
        if moved == list(range(len(moved))):
            tag = self.merge(tags[0], tags[1], f"{name}_kind")
        else:
            tag = self._phi(tags[0], lambda: _renumbered(tags[1], moved), INT, f"{name}_kind")
        return Choice(as_value(tag), tuple(self.merge(x, y, name) for x, y in pairs))

    def _refs(self, a: Ref | Missing, b: Ref | Missing) -> Ref:
        present = [ref for ref in (a, b) if isinstance(ref, Ref)]
        like = present[0]
        if all(ref is like for ref in present) and self._lasts(like):
            return like
        if isinstance(a, Ref) and a in self._unclaimed:
            self._unclaimed.remove(a)
            merged: Ref = a
        else:
            self.changed = True
            merged = dataclasses.replace(like, origin=None, candidates=frozenset())
            trace.merged.append(merged)
        for ref in present:
            merged.candidates = (merged.candidates | ref.candidates | {ref}) - {merged}
            merged.branches |= ref.branches | trace.decidable()
        self._memo[id(a), id(b)] = merged, a, b
        self.made.append(merged)
        if isinstance(merged, Frame):  # it leads to the frames around it
            merged.closure = self.merge(
                getattr(a, "closure", UNUSED), getattr(b, "closure", UNUSED)
            )
        if all(ref.factory is not UNBOUND for ref in present):
            merged.factory = self.merge(
                getattr(a, "factory", UNUSED), getattr(b, "factory", UNUSED)
            )
        held = self._held(a, 0), self._held(b, 1)
        for ref in trace.unordered.keys() & present:
            trace.unordered.setdefault(merged, set()).update(trace.unordered[ref])
        if a is not b and not isinstance(like, Frame) and all(isinstance(h, dict) for h in held):
            self._note_order(merged, *map(list, held))
        self.heap[merged] = self._contents(a, b, *held)
        return merged

    def _contents(self, first: Any, second: Any, a: Any, b: Any) -> Any:
        like = b if a is UNUSED else a
        if like is UNUSED:
            return _lost(trace.decidable())
        if isinstance(a, Poison) or isinstance(b, Poison):
            return self.merge(a, b)
        if isinstance(like, tuple):
            if UNUSED is not a and UNUSED is not b and len(a) != len(b):
                dynamic_lists.reconcile(first, second, self.heaps, self._in_loop)
                return self.merge(a, _of_unlike_items(trace.decidable()))
            return self.merge(a, b)
        sides: list[dict[Any, Any]] = [{} if held is UNUSED else held for held in (a, b)]
        if a is not UNUSED and b is not UNUSED and first is second and not isinstance(first, Frame):
            self._note_order(first, list(a), list(b))
        merged = {}
        for key in {**sides[0], **sides[1]}:
            x, y = (
                held[key] if key in held else _absent(ref, key) if whole is not UNUSED else UNUSED
                for held, ref, whole in zip(sides, (first, second), (a, b))
            )
            merged[key] = self.merge(x, y, key if isinstance(key, str) else "")
        return a if a is b and all(merged[key] is a[key] for key in a) else merged

    def _note_order(self, ref: Ref, first: list[Any], second: list[Any]) -> None:
        if first == second or (not issubclass(ref.cls, dict) and (trace.loops or ref.origin)):
            return
        if not trace.loops:
            trace.unordered.setdefault(ref, set()).add(trace.site())
            wanted = dict.fromkeys(second)
            if [key for key in dict.fromkeys([*first, *second]) if key in wanted] != second:
                trace.reordered.add(ref)
        elif any(x != y for x, y in zip(first, second)):
            self.changed |= ref not in trace.unordered
            trace.unordered.setdefault(ref, set()).add(None)


def settle_order(mapping: Ref) -> None:
    """The order of a dict's keys is about to be read, so the branches that decide it must be."""
    sites = trace.unordered.get(mapping, set())
    if None in sites or (sites and sites <= trace.hints.decided):
        refuse("the order of this dict's keys depends on the data", "Add them in one order.")
    if sites:
        trace.hints.decided |= {site for site in sites if site is not None}
        raise Restart


def settle_order_if_possible(mapping: Ref) -> None:
    """For a dict that is only stored. Its order is worth a refusal if `==` can tell it."""
    sites = trace.unordered.get(mapping, {None})
    is_possible = mapping in trace.reordered and not sites <= trace.hints.decided
    if None not in sites and (
        mapping.cls is collections.OrderedDict or (is_possible and not trace.hints.is_final)
    ):
        settle_order(mapping)


def _is_rebuilt(new: object, old: object) -> bool:
    """Whether `new` has the very parts that `old` has."""
    if new is old or type(new) is not type(old):
        return new is old
    ours, theirs = _parts_of(new), _parts_of(old)
    if ours is None or theirs is None:
        return False
    return len(ours) == len(theirs) and all(map(_is_rebuilt, ours, theirs))


def _parts_of(value: object) -> tuple[Any, ...] | None:
    if isinstance(value, Choice | DynamicList | Bound | Closure | Range):
        return tuple(vars(value).values())
    if isinstance(value, slice):
        return value.start, value.stop, value.step
    if isinstance(value, dict):  # a function's defaults
        return tuple(value.values())
    return items_in(value) if isinstance(value, tuple) else None


def _absent(ref: Ref, key: Hashable) -> Any:
    if isinstance(ref, Frame):
        return UNUSED  # dead variables are dropped; those without a value hold UNBOUND
    return lifting.original(ref, key) or UNBOUND


def _holds(type_: Type, number: Datum) -> bool:
    """Whether `number` would compute as it does now if it had this type."""
    value = as_value(number)
    if isinstance(type_, Scalar) and type_.dtype.kind in "fc" and value.dtype.kind in "biu":
        trace.promoted_integer = True
        return not trace.hints.keeps_integers
    if not isinstance(type_, Scalar) or type_.dtype.kind not in "iu":
        return True
    if type_.dtype == INT.dtype and value.dtype.kind == "b":
        trace.promoted_integer = True
        return not trace.hints.keeps_integers
    if type_.dtype == INT.dtype:
        return value.dtype.itemsize >= 4
    if value.is_weak:  # counters and indices start near 0, and stay far from the ends of 32 bits
        is_roomy = type_.dtype.kind == "i" and type_.dtype.itemsize >= 4
        return is_roomy and isinstance(value, Const) and abs(value.value) <= 1
    return bool(value.dtype == type_.dtype)


def _same(a: Datum, b: Datum) -> bool:
    return a is UNUSED or b is UNUSED or (type(a) is type(b) and same_value(a, b))


def _renumbered(tag: Datum, moved: list[int]) -> Value:
    new: Value = Const(moved[0])
    for old, number in enumerate(moved[1:], 1):
        new = ops.where(ops.apply("equal", tag, old), number, new)
    return new


def defined_in(*blocks: Block) -> set[Value]:
    return {
        v for block in blocks for v in (*block.params, *(r for op in block.ops for r in op.results))
    }
