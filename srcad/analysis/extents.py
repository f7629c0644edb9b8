"""Symbolic extents: which axes are certain to have the same length."""

from __future__ import annotations

from collections.abc import Hashable

from srcad import ops
from srcad.ir.nodes import Axis, Const, Value
from srcad.ops.indexing import sliced_axis


def sources(value: Value, axis: int) -> list[Axis | Value]:
    """The axes and integers whose broadcast is this axis's length; none if it is its own."""
    return [] if value.op is None else value.op.primitive.extent_sources(value.op, axis)


class Extents:
    """Gives each axis a key. Equal keys mean equal lengths on every run that raises nothing."""

    def __init__(self) -> None:
        self._keys: dict[Axis | Value, Hashable] = {}

    def same_shape(self, new: Value, old: Value) -> None:
        """Record that `new`, which has just been made, has the shape of `old`."""
        if new.ndim == old.ndim and new is not old:
            self._keys.update({(new, k): self.key((old, k)) for k in range(new.ndim)})

    def shape(self, value: Value) -> list[Hashable]:
        return [self.key((value, axis)) for axis in range(value.ndim)]

    def key(self, source: Axis | Value) -> Hashable:
        # Chains of producers can be thousands long, so this keeps its own stack.
        pending = [source]
        while pending:
            missing = [s for s in self._needs(pending[-1]) if self._known(s) is None]
            if missing:
                pending += missing
            elif self._known(top := pending.pop()) is None:
                self._keys[top] = self._derive(top)
        return self._known(source)

    def _known(self, source: Axis | Value) -> Hashable:
        if isinstance(source, Const):
            return int(source.value)
        if isinstance(source, tuple):
            value, axis = source
            if value.dims[axis] is not None:
                return value.dims[axis]
        return self._keys.get(source)

    def _needs(self, source: Axis | Value) -> list[Axis | Value]:
        if self._known(source) is not None:
            return []
        if isinstance(source, Value):
            op = source.op
            return [(op.args[0], op.as_a(ops.Dim).axis)] if op and op.is_a(ops.Dim) else []
        value, axis = source
        if value.op is not None and value.op.is_a(ops.Index):
            return [(value.op.args[0], sliced_axis(value.op, axis)[0])]
        return sources(value, axis)

    def _derive(self, source: Axis | Value) -> Hashable:
        keys = [self._known(need) for need in self._needs(source)]
        if not keys:
            return source
        if isinstance(source, tuple) and not sources(*source):
            view, axis = source
            assert view.op is not None
            _, part = sliced_axis(view.op, axis)
            return _slice_key(keys[0], part)
        merged = frozenset().union(*map(_parts, keys))
        return next(iter(merged)) if len(merged) == 1 else merged


def _parts(key: Hashable) -> frozenset[Hashable]:
    return key if isinstance(key, frozenset) else frozenset([key])


def is_within(a: Hashable, b: Hashable) -> bool:
    """Whether the extent with key `b` is a broadcast of that with key `a` and perhaps others."""
    return _parts(a) <= _parts(b)


def _slice_key(whole: Hashable, part: slice) -> Hashable:
    start, stop, step = (getattr(b, "value", b) for b in (part.start, part.stop, part.step))
    constant = not any(isinstance(bound, Value) for bound in (start, stop, step))
    if constant and step in (None, 1) and (start or 0) >= 0 and (stop is None or stop < 0):
        trimmed = (start or 0) - (stop or 0)
        return ("trimmed", whole, trimmed) if trimmed else whole
    return "sliced", whole, start, stop, step
