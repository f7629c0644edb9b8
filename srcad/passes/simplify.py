"""Local rewrites and common subexpressions."""

from __future__ import annotations

import collections
from collections.abc import Hashable

import numpy as np

from srcad import ops
from srcad.analysis.extents import Extents
from srcad.analysis.storage import Storage, StorageClass, is_memory
from srcad.ir import builder
from srcad.ir.nodes import Block, Const, Op, Value, substitute
from srcad.ir.types import OBJECT, fits
from srcad.ops import LoopParts
from srcad.passes.copies import pinned_classes


def drop_markers(body: Block) -> None:
    """Inline and remove what only differentiation reads."""
    replacements: dict[Value, Value] = {}

    def flatten(block: Block) -> list[Op]:
        kept: list[Op] = []
        for op in block.ops:
            if op.is_a(ops.StopGradient, ops.MarkedCopy):
                op.primitive, op.args = ops.Copy(keeps_order=True), op.args[:1]
            if op.is_a(ops.Custom):
                kept += flatten(op.regions[0])
                sources = op.regions[0].results
            elif op.is_a(ops.Copy) and not op.result.is_array:
                sources = op.args
            else:
                sources = []
                for region in op.regions:
                    reset(region)
                kept += [] if op.is_a(ops.Marker) else [op]
            for result, source in zip(op.results, sources):
                replacements[result] = replacements.get(source, source)
                source.name = source.name or result.name
        return kept

    def reset(block: Block) -> None:
        kept, block.ops = flatten(block), []
        block.insert(0, kept)

    reset(body)
    substitute(body.ops, replacements)
    body.results = [replacements.get(value, value) for value in body.results]


def simplify(body: Block) -> None:
    _Simplifier(body).block(body, collections.ChainMap())


class _Simplifier:
    def __init__(self, body: Block) -> None:
        self._storage = Storage.of(body)
        self._pinned = pinned_classes(body, self._storage)
        self._extents = Extents()
        self._replacements: dict[Value, Value] = {}
        self._versions: collections.Counter[StorageClass] = collections.Counter()

    def block(self, block: Block, known: collections.ChainMap[Hashable, Value]) -> None:
        original, block.ops = block.ops, []
        with builder.building(block):
            for op in original:
                self._visit(op, known)
        block.results = [self._replacements.get(value, value) for value in block.results]

    def _visit(self, op: Op, known: collections.ChainMap[Hashable, Value]) -> None:
        op.args = [self._replacements.get(value, value) for value in op.args]
        self._versions.update(self._storage.writes(op))
        for region in op.regions:
            self.block(region, known.new_child())
        self._versions.update(self._storage.writes(op))
        if op.is_a(ops.Loop):
            self._share_tapes(LoopParts(op))
        elif op.is_a(ops.Store) and op.derived:
            op.args[1] = self._unexpanded(op.args[1])
        if op.regions or len(op.results) != 1 or not self._is_value(op):
            builder.append([op])
            return
        with builder.building() as rewritten, builder.stamped(op.position, op.derived):
            better = self._rewrite(op)
        if better is not None and fits(better.type, op.result.type):
            for new in rewritten.ops:
                self._visit(new, known)
            self._replace(op.result, self._replacements.get(better, better))
        elif known.setdefault(key := self._key(op), op.result) is op.result:
            builder.append([op])
        else:
            self._replace(op.result, known[key])

    def _replace(self, old: Value, new: Value) -> None:
        if not isinstance(new, Const):
            new.name = new.name or old.name
        self._replacements[old] = new

    def _is_value(self, op: Op) -> bool:
        """Whether any other result with the same contents would do as well."""
        if (
            op.primitive.has_effect(op)
            or op.primitive.written(op)
            or op.is_a(ops.Callback, ops.Literal)
        ):
            return False
        if not is_memory(op.result) or op.is_a(ops.Index, ops.Transpose, ops.ListGet, ops.Shadow):
            return True
        fixed = not self._storage.is_written(op.result)
        return op.result.is_array and fixed and self._storage.find(op.result) not in self._pinned

    def _key(self, op: Op) -> Hashable:
        reads = not (op.is_a(ops.Dim) or op.is_view)
        operands = [self._identity(value, reads) for value in op.args]
        return op.primitive, tuple(operands), op.result.type

    def _identity(self, value: Value, is_read: bool) -> Hashable:
        """Memory that is read is another operand after each write to it."""
        if isinstance(value, Const):
            return value.type, id(value.value) if value.type == OBJECT else repr(value.value)
        if is_read and is_memory(value):
            return value, self._versions[self._storage.find(value)]
        return value

    def _share_tapes(self, loop: LoopParts) -> None:
        first: dict[Hashable, Value] = {}
        for value, tape in zip(loop.collected, loop.tapes):
            kept = first.setdefault((value, tape.type), tape)
            if kept is not tape and self._storage.find(tape) not in self._pinned:
                self._replace(tape, kept)

    def _unexpanded(self, value: Value) -> Value:
        """What `value` is a broadcast of, if it is one."""
        op = value.op
        if op is None or not op.is_a(ops.Broadcast) or self._storage.is_written(value):
            return value
        source = op.args[0]
        if self._storage.is_written(source) or (source.is_weak and not isinstance(source, Const)):
            return value
        return ops.cast(source, source.dtype)

    def _rewrite(self, op: Op) -> Value | None:
        shape = self._extents.shape
        if op.is_a(ops.Dim):
            return self._simplest_extent(op)
        stretches = op.is_a(ops.Broadcast, ops.Unbroadcast) and op.args[0].ndim > 0
        if stretches and shape(op.args[0]) == shape(op.result):
            return None if self._storage.is_written(op.args[0]) else op.args[0]
        if op.is_a(ops.Elementwise) and op.derived and not op.is_a(ops.Cast, ops.Where):
            return self._before_broadcast(op)
        match op.primitive:
            case ops.Reduce("sum", axes, keepdims) if op.derived:
                narrow = self._summed_early(op.args[0], axes)
                return None if narrow is None else ops.reduce("sum", narrow, axes, keepdims)
        return None

    def _summed_early(self, x: Value, axes: tuple[int, ...]) -> Value | None:
        """If `x` is a product whose rows are only added up, the product of one summed row."""
        op, rows = x.op, x.ndim - 2
        if op is None or rows not in axes or x.dims[rows] == 1 or not op.derived:
            return None
        negates = ops.function_of(op) is np.negative
        if (
            not (negates or op.is_a(ops.Matmul, ops.Unbroadcast, ops.Reshape))
            or op.args[0].ndim < 2
        ):
            return None
        if any(self._storage.is_written(value) for value in (x, *op.args)):
            return None
        a, *others = op.args
        if op.is_a(ops.Matmul):
            (b,) = others
            if b.ndim < 2:
                return None
            row = ops.reduce("sum", a, [a.ndim - 2], keepdims=True)
            return ops.matmul(row, b, op.as_a(ops.Matmul).masked)
        if op.is_a(ops.Reshape):
            is_summed = set(axes) >= set(range(rows + 1)) and self._only_splits_rows(op)
            narrow = self._summed_early(a, (0,)) if is_summed else None
            return None if narrow is None else ops.index(narrow, [None] * rows)
        narrow = self._summed_early(a, axes)
        if narrow is None:
            return None
        if negates:
            return -narrow
        return ops.sum_to(narrow, [*others[:rows], 1, others[-1]])

    def _only_splits_rows(self, reshape: Op) -> bool:
        """Whether it turns a matrix into a stack of matrices that have its columns."""
        matrix, *leading, _ = reshape.args
        if matrix.ndim != 2:
            return False
        rows = self._factors(self._extents.key((matrix, 0)))
        split = [factor for n in leading for factor in self._factors(self._extents.key(n))]
        return collections.Counter(rows) == collections.Counter(split)

    def _factors(self, extent: Hashable) -> list[Hashable]:
        op = extent.op if isinstance(extent, Value) else None
        if op is None or ops.function_of(op) is not np.multiply:
            return [extent]
        return [factor for arg in op.args for factor in self._factors(self._extents.key(arg))]

    def _simplest_extent(self, op: Op) -> Value | None:
        """Take an extent from the earliest array that has it, so that later ones can go."""
        key = self._extents.key(op.result)
        if isinstance(key, int):
            return Const(key)
        if isinstance(key, Value) and key.type == op.result.type and key is not op.result:
            return key
        if isinstance(key, tuple) and isinstance(key[0], Value) and key[0] is not op.args[0]:
            return ops.dim(*key)
        return None

    def _before_broadcast(self, op: Op) -> Value | None:
        """`broadcast(s) * y` is `s * y`, broadcast again only if need be; `1 * y` is `y`."""
        narrow = [self._unexpanded(arg) for arg in op.args]
        wide = [arg for arg, source in zip(op.args, narrow) if source is not arg]
        if not wide and not any(isinstance(arg, Const) for arg in op.args):
            return None
        shape, name = self._extents.shape, op.name
        seed = narrow[0]
        if op.is_a(ops.MaskedMultiply) and isinstance(seed, Const) and seed.value != 0:
            name = "multiply"
        result = ops.apply(name, *narrow)
        unchanged = (
            not wide and result.op is not None and result.op.args == op.args and name == op.name
        )
        if unchanged or self._storage.is_written(result):
            return None
        if shape(result) == shape(op.result):
            return result
        spanning = (arg.op for arg in wide if arg.op and shape(arg) == shape(op.result))
        template = next(spanning, None)
        return None if template is None else ops.broadcast(result, template.args[1:])
