"""Symbolic extents: which axes are certain to have the same length."""

from __future__ import annotations

from collections.abc import Hashable

from srcad.ir.nodes import Const, Op, Value
from srcad.ops import key_of
from srcad.ops.elementwise import Elementwise

Axis = tuple[Value, int]


def sources(value: Value, axis: int) -> list[Axis | Value]:
    """The axes and integers whose broadcast is this axis's length; none if it is its own."""
    op = value.op
    if op is None:
        return []
    if isinstance(op.primitive, Elementwise):
        return _aligned(op.args, value.ndim - axis)
    match op.name:
        case "copy" | "cumulative" | "stop_gradient":
            return [(op.args[0], axis)]
        case "transpose":
            return [(op.args[0], op.attrs["axes"][axis])]
        case "broadcast" | "reshape" | "unbroadcast":
            return [op.args[1 + axis]]
        case "arange":
            return [op.args[0]]
        case "pack":
            return [(op.args[0], axis - 1)]
        case "concatenate" if axis != op.attrs["axis"]:
            return [(op.args[0], axis)]
        case "reduce":
            kept = [k for k in range(op.args[0].ndim) if k not in op.attrs["axes"]]
            return [(op.args[0], axis if op.attrs["keepdims"] else kept[axis])]
        case "gather":
            trailing = op.args[0].ndim - len(op.args) + 1
            if axis >= value.ndim - trailing:
                return [(op.args[0], axis - value.ndim + op.args[0].ndim)]
            return _aligned(op.args[1:], value.ndim - trailing - axis)
        case "matmul":
            return _product_sources(op, value.ndim - axis)
        case "index":
            source, part = sliced_axis(op, axis)
            step = 1 if part.step is None else getattr(part.step, "value", 0)
            if part.start is None and part.stop is None and abs(step) == 1:
                return [(op.args[0], source)]
    return []


def sliced_axis(op: Op, axis: int) -> tuple[int, slice]:
    """The operand's axis and the slice behind an axis of a view, which must not be a new one."""
    source = -1
    for part in key_of(op):
        source += part is not None
        if part is None or isinstance(part, slice):
            if not axis:
                return source, part or slice(None)
            axis -= 1
    raise AssertionError("no such axis")


def _aligned(values: list[Value], from_end: int) -> list[Axis | Value]:
    return [(v, v.ndim - from_end) for v in values if v.ndim >= from_end and v.dims[-from_end] != 1]


def _product_sources(op: Op, from_end: int) -> list[Axis | Value]:
    a, b = op.args
    matrix_axes = [(x, x.ndim - back) for x, back in ((b, 1), (a, 2)) if x.ndim > 1]
    if from_end <= len(matrix_axes):
        return [matrix_axes[from_end - 1]]
    return _aligned(op.args, from_end - len(matrix_axes) + 2)


class Extents:
    """Gives each axis a key. Equal keys mean equal lengths on every run that raises nothing."""

    def __init__(self) -> None:
        self._keys: dict[Axis, Hashable] = {}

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
                self._keys[top] = self._derive(top)  # type: ignore[index]
        return self._known(source)

    def _known(self, source: Axis | Value) -> Hashable:
        if isinstance(source, Const):
            return int(source.value)
        if isinstance(source, tuple) and source[0].dims[source[1]] is not None:
            return source[0].dims[source[1]]
        return self._keys.get(source)  # type: ignore[arg-type]

    def _needs(self, source: Axis | Value) -> list[Axis | Value]:
        if self._known(source) is not None:
            return []
        if isinstance(source, Value):
            op = source.op
            return [(op.args[0], op.attrs["axis"])] if op and op.name == "dim" else []
        value, axis = source
        if value.op is not None and value.op.name == "index":
            return [(value.op.args[0], sliced_axis(value.op, axis)[0])]
        return sources(value, axis)

    def _derive(self, source: Axis | Value) -> Hashable:
        keys = [self._known(need) for need in self._needs(source)]
        if not keys:
            return source
        if isinstance(source, tuple) and not sources(*source):
            assert source[0].op is not None
            return _slice_key(keys[0], sliced_axis(source[0].op, source[1])[1])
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
