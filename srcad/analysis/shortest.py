"""Lower bounds on extents, which show that an axis is not stretched.

An axis is stretched only if its length is 1. A signature fixes every input extent of 1, so the
others are known not to be, and so is much that is computed from them.
"""

from __future__ import annotations

import collections
from collections.abc import Hashable

from srcad import ops
from srcad.analysis.extents import Extents
from srcad.ir.nodes import Block, Value
from srcad.ir.primitive import Passage
from srcad.ir.types import LARGEST_SPECIALISED_EXTENT

_UNKNOWN = 1


class Shortest:
    """Finds for an extent a number that it is no less than, unless it is 0."""

    def __init__(self, body: Block) -> None:
        self.extents = Extents()
        self._shortest: dict[Hashable, int] = {}
        self._inflows: dict[Value, list[Value]] = collections.defaultdict(list)
        self._items: dict[Value, Value] = {}  # what each tape holds
        for op in body.walk():
            for flow in op.primitive.flows(op):
                if flow.passage is Passage.COLLECTS:
                    self._items[flow.target] = flow.source
                else:
                    self._inflows[flow.target].append(flow.source)

    def is_never_one(self, key: Hashable) -> bool:
        return self._of(key) > 1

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
            case (Value(is_specialised=True) as array, int(axis)):
                return LARGEST_SPECIALISED_EXTENT + 1 if axis == array.ndim - 1 else 2
            case (Value() as array, int(axis)):
                sources = self._inflows.get(array) or self._taped(array)
                return self._merged(key, [self.extents.key((s, axis)) for s in sources])
            case Value():
                return self._merged(key, [self.extents.key(s) for s in self._taped(key)])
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
