"""Drops the sums that undo a broadcast, wherever the signature shows that nothing was stretched.

An axis is stretched only if its length is 1. A signature fixes every input extent of 1, so the
others are known not to be, and so is much that is computed from them.
"""

from __future__ import annotations

import collections
from collections.abc import Hashable

from srcad import ops
from srcad.analysis.extents import Extents, is_within
from srcad.ir.nodes import Block, Op, Value, substitute
from srcad.ir.primitive import Passage
from srcad.ir.types import LARGEST_SPECIALISED_EXTENT, fits

_UNKNOWN = 1


def drop_needless_sums(body: Block) -> None:
    """The parameters of `body` must have the extents that `specialised_dims` gives."""
    lengths = _Lengths(body)
    replacements: dict[Value, Value] = {}
    for op in body.walk():
        if op.is_a(ops.Unbroadcast) and lengths.changes_nothing(op):
            replacements[op.result] = source = replacements.get(op.args[0], op.args[0])
            source.name = source.name or op.result.name
    substitute(body.ops, replacements)
    body.results = [replacements.get(value, value) for value in body.results]


class _Lengths:
    """Finds for an extent a number that it is no less than, unless it is 0."""

    def __init__(self, body: Block) -> None:
        self._extents = Extents()
        self._shortest: dict[Hashable, int] = {}
        self._inflows: dict[Value, list[Value]] = collections.defaultdict(list)
        self._items: dict[Value, Value] = {}  # what each tape holds
        for op in body.walk():
            for flow in op.primitive.flows(op):
                if flow.passage is Passage.COLLECTS:
                    self._items[flow.target] = flow.source
                else:
                    self._inflows[flow.target].append(flow.source)
        for param in body.params:
            for axis in range(param.ndim):
                is_last = axis == param.ndim - 1
                self._shortest[param, axis] = LARGEST_SPECIALISED_EXTENT + 1 if is_last else 2

    def changes_nothing(self, op: Op) -> bool:
        pairs = zip(self._extents.shape(op.args[0]), self._extents.shape(op.result))
        kept = all(is_within(own, wanted) or self._of(wanted) > 1 for own, wanted in pairs)
        return kept and fits(op.args[0].type, op.result.type)

    def _of(self, key: Hashable) -> int:
        if key not in self._shortest:
            self._shortest[key] = self._derive(key)
        return self._shortest[key]

    def _derive(self, key: Hashable) -> int:
        match key:
            case int():
                return key
            case frozenset():  # a broadcast equals each of its parts that is not 1
                return max(map(self._of, key))
            case ("trimmed", whole, int(dropped)):
                return max(self._of(whole) - dropped, _UNKNOWN)
            case (Value() as array, int(axis)):
                sources = self._inflows.get(array) or self._taped(array)
                return self._merged(key, [self._extents.key((s, axis)) for s in sources])
            case Value():
                return self._merged(key, [self._extents.key(s) for s in self._taped(key)])
        return _UNKNOWN

    def _taped(self, value: Value) -> list[Value]:
        """What a loop has collected, if `value` is read from its tape."""
        if value.op is None or not value.op.is_a(ops.ListGet):
            return []
        items = value.op.args[0]
        tapes = self._taped(items) or [items]
        return [self._items[tape] for tape in tapes if tape in self._items]

    def _merged(self, key: Hashable, sources: list[Hashable]) -> int:
        """The first source's bound is assumed, and then checked around the loop."""
        if not sources:
            return _UNKNOWN
        self._shortest[key] = _UNKNOWN
        assumed = self._of(sources[0])
        known = dict(self._shortest)
        self._shortest[key] = assumed
        if all(self._of(source) >= assumed for source in sources[1:]):
            return assumed
        self._shortest = known
        return _UNKNOWN
