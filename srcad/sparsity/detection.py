"""Splits a program of tangents in two: what it decides, and where its seeds go given that.

The first part runs with every call, and gives the *key*: the extents, indices, conditions and trip
counts that the tangents' paths depend on. The second is the same program on sets of inputs in
place of tangents. It sees the key and no other data, so equal keys are sure to have equal patterns.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from srcad import ops
from srcad.analysis.extents import Extents, is_within
from srcad.analysis.storage import Storage, is_memory
from srcad.ir import builder
from srcad.ir.nodes import Block, Const, Function, Op, Value, as_value, definitions, free_values
from srcad.ir.primitive import Aliasing, Effect
from srcad.ir.types import INT, OBJECT, TABLE, Array, ListOf, Scalar, Type, broadcast_dims, numeric
from srcad.lanes.dependence import Dependence
from srcad.ops import LoopParts, control
from srcad.ops.indexing import fill_key
from srcad.passes.dead_code import remove_dead_code
from srcad.sparsity.index_sets import IndexSets

_SET = Scalar(INT.dtype)
_NO_INPUTS = Const(INT.dtype.type(0))
# These move entries about, and so do to sets what they do to tangents.
_MOVING = (ops.Index, ops.Transpose, ops.Reshape, ops.Copy, ops.Gather, ops.Pack, ops.Concatenate)


class Undetectable(Exception):
    """Any result may depend on any input."""


@dataclasses.dataclass
class Split:
    """`decisions` takes the program's parameters and gives the key.

    `pattern` takes an `IndexSets`, an iterator over the key's first part, the rest of the key, and
    the seeds' sets. It gives the results' sets.
    """

    decisions: Block
    pattern: Function


def split(tangents: Block, seeds: Sequence[Value]) -> Split:
    """`tangents` is finished, and is turned into the decisions."""
    return _Splitter(tangents, seeds).run()


def _next_number(log: Iterator[int]) -> int:
    return next(log)


def _next_array(log: Iterator[int], rank: int, dtype: Any) -> Any:
    shape = [next(log) for _ in range(rank)]
    return np.fromiter(log, np.int64, math.prod(shape)).astype(dtype).reshape(shape)


def _of_sets(type_: Type) -> Type:
    if isinstance(type_, ListOf):
        return ListOf(_of_sets(type_.element))
    if isinstance(type_, Array):
        return Array(INT.dtype, type_.dims)
    if type_ == OBJECT:
        raise Undetectable
    return type_ if type_ == TABLE else _SET


def _is_integer(value: Value) -> bool:
    return isinstance(value.type, Scalar | Array) and value.dtype.kind in "biu"


class _Splitter:
    def __init__(self, body: Block, seeds: Sequence[Value]) -> None:
        self._body, self._seeds = body, seeds
        self._storage, self._extents = Storage.of(body), Extents()
        self._dependence = Dependence(body.ops, self._storage, seeds)
        self._mirrored = self._address_classes()
        self._outermost = {*body.params, *(value for op in body.ops for value in op.results)}
        self._known: dict[Value, Value] = {}  # integers, as the pattern has them
        self._sets: dict[Value, Value] = {}
        self._key: dict[Value, Value] = {}  # parts of the key, and the pattern's parameters
        self._measured: dict[tuple[Value, int], Value] = {}
        self._index_sets, self._reader = Value(OBJECT, "sets"), Value(OBJECT, "log")
        self._recording = Block()  # the decisions' block that is being added to
        with builder.building() as self._prologue:
            self._log = ops.list_new(INT)
        self._epilogue = Block()

    def run(self) -> Split:
        body = self._body
        seeds = [Value(_of_sets(seed.type), "seed") for seed in self._seeds]
        self._sets.update(zip(self._seeds, seeds))
        with builder.building() as pattern, builder.stamped(None, True):
            for param in body.params:
                if self._has_sets(param) and param not in self._sets:
                    self._sets[param] = self._empty(param)
            pattern.results = self._block(body, lambda: [self._sets_of(v) for v in body.results])
        remove_dead_code(pattern)
        used = set(free_values(pattern.ops, pattern.results))
        key = {value: param for value, param in self._key.items() if param in used}
        pattern.params = [self._index_sets, self._reader, *key.values(), *seeds]
        with builder.building(self._epilogue), builder.stamped(None, True):
            entries = ops.zeros([ops.list_len(self._log)], INT.dtype)
            control.counted_loop(
                0,
                ops.dim(entries, 0),
                lambda k: ops.store(entries, [k], ops.list_get(self._log, k)),
            )
        body.insert(0, self._prologue.ops)
        body.insert(len(body.ops), self._epilogue.ops)
        body.results = [entries, *key]
        return Split(body, Function("pattern", pattern))

    def _address_classes(self) -> set[Hashable]:
        """Tangents that are found by a value's address need a stand-in for that value's memory."""
        storage, varies = self._storage, self._dependence.varies
        lookups = [op for op in storage.start if op.is_a(ops.Shadow) and varies(op.result)]
        classes = {storage.find(op.args[1]) for op in lookups}
        holders = [v for op in storage.start for v in op.results if is_memory(v) and not v.is_array]
        while (
            fresh := {storage.find(v) for v in holders if storage.contents(v) in classes} - classes
        ):
            classes |= fresh
        return classes

    def _has_sets(self, value: Value) -> bool:
        is_mirrored = is_memory(value) and self._storage.find(value) in self._mirrored
        return is_mirrored or self._dependence.varies(value)

    # The key

    def _integer(self, value: Value) -> Value:
        """An index or a condition, as it is when the current operation runs."""
        if isinstance(value, Const) or value in self._known:
            return self._known.get(value, value)
        if self._dependence.varies(value):
            raise Undetectable
        if self._is_fixed(value):
            return self._key.setdefault(value, Value(value.type, value.name))
        return self._logged(value)

    def _is_fixed(self, value: Value) -> bool:
        is_plain = _is_integer(value) and not self._has_sets(value)
        return is_plain and value in self._outermost and not self._dependence.is_written(value)

    def _logged(self, value: Value) -> Value:
        with builder.building(self._recording):
            if value.is_array:
                extents = ops.shape(value)
                for extent in extents:
                    ops.list_append(self._log, extent)
                flat = ops.reshape(value, [math.prod(extents, start=as_value(1))])
                control.counted_loop(
                    0, ops.dim(flat, 0), lambda k: self._note(ops.index(flat, [k]))
                )
            else:
                self._note(value)
        if value.is_array:
            return self._read(_next_array, value.type, value.ndim, value.dtype.name)
        return self._read(_next_number, INT)

    def _note(self, number: Value) -> None:
        ops.list_append(self._log, ops.cast(number, INT.dtype, weak=True))

    def _read(self, function: Callable[..., Any], type_: Type, *args: Any) -> Value:
        return ops.callback(function, [self._reader, *args], None, [type_], Effect.ORDERED).result

    def _extent(self, array: Value, axis: int) -> Value:
        if array.dims[axis] is not None or array in self._sets or array in self._known:
            return ops.dim(self._sets.get(array) or self._known.get(array, array), axis)
        if array not in self._outermost:
            with builder.building(self._recording):
                extent = ops.dim(array, axis)
            return self._logged(extent)
        if (array, axis) not in self._measured:
            with builder.building(self._epilogue):
                extent = ops.dim(array, axis)
            self._measured[array, axis] = self._key[extent] = Value(INT, "extent")
        return self._measured[array, axis]

    def _shape(self, value: Value) -> list[Value]:
        return [self._extent(value, axis) for axis in range(value.ndim)]

    def _recompute(self, op: Op) -> None:
        """What follows from the key need not be in it."""
        if len(op.results) != 1 or not _is_integer(op.result) or op.regions:
            return
        if self._dependence.is_written(op.result):
            return
        if op.is_a(ops.Dim):
            array = op.args[0]
            if array in self._sets or array in self._known or array in self._outermost:
                self._known[op.result] = self._extent(array, op.as_a(ops.Dim).axis)
            return
        at_hand = (isinstance(v, Const) or v in self._known or self._is_fixed(v) for v in op.args)
        if all(at_hand) and not op.is_a(ops.Callback) and not op.primitive.has_effect(op):
            self._known[op.result] = builder.repeat(op, list(map(self._integer, op.args))).result

    # The pattern

    def _empty(self, like: Value) -> Value:
        if not isinstance(like.type, Scalar | Array):
            raise Undetectable
        if not like.is_array:
            return _NO_INPUTS
        empty = ops.zeros(self._shape(like), INT.dtype)
        empty.type = _of_sets(like.type)
        return empty

    def _sets_of(self, value: Value) -> Value:
        return self._sets.get(value) or self._empty(value)

    def _call(self, method: Callable[..., Any], args: Sequence[Any], type_: Type) -> Value:
        return ops.callback(method, [self._index_sets, *args], types=[type_]).result

    def _union(self, sets: Sequence[Value]) -> Value:
        dims = broadcast_dims(*(value.dims for value in sets))
        return self._call(IndexSets.union, sets, numeric(INT.dtype, dims))

    def _over(self, sets: Value, axes: Sequence[int], keepdims: bool) -> Value:
        dims = [1 if k in axes else n for k, n in enumerate(sets.dims) if keepdims or k not in axes]
        type_ = numeric(INT.dtype, tuple(dims))
        return self._call(IndexSets.over, [sets, tuple(axes), keepdims], type_)

    def _block(self, block: Block, finish: Callable[[], list[Value]]) -> list[Value]:
        outer, self._recording = self._recording, block
        operations, block.ops = block.ops, []
        for op in operations:
            op.derived = True  # the program itself has run already
            if _only_checks(op):
                continue
            self._operation(op)
        results = finish()
        self._recording = outer
        return results

    def _operation(self, op: Op) -> None:
        """Emits its part of the pattern, and puts it back among the decisions."""
        made = [
            v for inner in op.walk() for v in (*definitions(inner), *inner.primitive.written(inner))
        ]
        results: Sequence[Value | None] | None = []
        if not any(map(self._has_sets, made)):
            self._recompute(op)
            for inner in op.walk():
                inner.derived = True
                _drop_checks(inner)
        elif self._dependence.diverges(op):
            results = None
        else:
            results = self._by_rule(op)
        self._recording.insert(len(self._recording.ops), [op])
        for old, new in zip(op.results, self._opaque(op) if results is None else results):
            if new is not None:
                self._sets[old] = new

    def _opaque(self, op: Op) -> list[Value]:
        """Each entry of each result depends on all that the operation is given."""
        storage, outer = self._storage, free_values([op])
        given = [self._sets[value] for value in outer if self._dependence.varies(value)]
        is_plain = all(isinstance(value.type, Scalar | Array) for value in given)
        written = [value for value in outer if storage.find(value) in storage.writes(op)]
        if not is_plain or any(map(self._has_sets, written)):
            raise Undetectable
        may_alias = op.aliasing is not Aliasing.NONE
        if may_alias and any(map(self._dependence.is_written, op.results)):
            raise Undetectable
        everything = self._call(IndexSets.everything, given, _SET) if given else _NO_INPUTS
        return [self._filled(everything, result) for result in op.results]

    def _filled(self, sets: Value, like: Value) -> Value:
        if not isinstance(like.type, Scalar | Array):
            raise Undetectable
        if not like.is_array:
            return sets
        filled = ops.broadcast(sets, self._shape(like))
        filled.type = _of_sets(like.type)
        return filled

    def _by_rule(self, op: Op) -> Sequence[Value | None] | None:
        """None if there is no rule for it."""
        primitive = op.primitive
        if op.is_a(ops.Loop):
            return self._loop(LoopParts(op))
        if op.is_a(ops.Branch):
            return self._branch(op)
        if op.is_a(ops.Store, ops.Scatter):
            if self._dependence.varies(op.args[0]):
                self._write(op)
            return []
        if op.is_a(ops.ListOperation, ops.NewTable, ops.Shadow):
            return self._moved(op, 2 if op.is_a(ops.Shadow) else len(primitive.inputs(op)))
        is_seeded = any(map(self._dependence.varies, op.args))
        if not is_seeded and not op.is_view:
            return None  # fresh memory, with nothing in it yet
        if op.is_a(ops.Broadcast, *_MOVING):
            entries = len(primitive.inputs(op))
            is_steered = any(map(self._dependence.varies, op.args[entries:]))
            return None if is_steered and not op.is_view else self._moved(op, entries)
        result = self._combined(op)
        if result is not None and result.is_array:
            result.type = _of_sets(op.result.type)
        return None if result is None else [result]

    def _moved(self, op: Op, entries: int) -> Sequence[Value]:
        if op.is_a(ops.Copy) and not op.result.is_array:
            return [self._sets_of(op.args[0])]
        args = [*map(self._sets_of, op.args[:entries]), *map(self._integer, op.args[entries:])]
        return builder.emit(op.primitive, args, [_of_sets(r.type) for r in op.results]).results

    def _combined(self, op: Op) -> Value | None:
        match op.primitive:
            case ops.Elementwise():
                return self._elementwise(op)
            case ops.Reduce(axes=axes, keepdims=keepdims) if op.args[0].ndim:
                return self._over(self._sets[op.args[0]], axes, keepdims)
            case ops.Cumulative(axis=axis):
                sets = self._sets[op.args[0]]
                return self._call(IndexSets.running, [sets, axis], sets.type)
            case ops.Unbroadcast():
                args = [self._sets_of(op.args[0]), *map(self._integer, op.args[1:])]
                return self._call(IndexSets.summed_to, args, _of_sets(op.result.type))
            case ops.Matmul():
                return self._product(op)
        return None

    def _elementwise(self, op: Op) -> Value:
        seeded = [arg for arg in dict.fromkeys(op.args) if self._dependence.varies(arg)]
        sets = [self._sets[arg] for arg in seeded]
        shapes = [self._extents.shape(arg) for arg in seeded]

        def is_covered(arg: Value) -> bool:
            own = self._extents.shape(arg)[::-1]
            return any(
                len(shape) >= len(own) and all(map(is_within, own, shape[::-1])) for shape in shapes
            )

        sets += [self._empty(arg) for arg in op.args if not is_covered(arg)]
        if len(sets) > 1 or sets[0].is_array != op.result.is_array:
            return self._union(sets)
        return ops.copy(sets[0])

    def _product(self, op: Op) -> Value:
        a, b = op.args
        left = self._over(self._sets_of(a), [a.ndim - 1], b.ndim > 1)
        right = self._over(self._sets_of(b), [max(b.ndim - 2, 0)], a.ndim > 1 and b.ndim > 1)
        return self._union([left, right])

    def _write(self, op: Op) -> None:
        target, sets = self._sets[op.args[0]], self._sets.get(op.args[1], _NO_INPUTS)
        primitive, indices = op.primitive, [self._integer(arg) for arg in op.args[2:]]
        assert isinstance(primitive, ops.Store | ops.Scatter)
        if primitive.adds and sets is _NO_INPUTS:
            return
        if primitive.adds and isinstance(primitive, ops.Store):
            sets = self._union([ops.index(target, fill_key(primitive.pattern, indices)), sets])
        elif primitive.adds:
            type_ = ops.gather(target, indices).type
            sets = self._call(IndexSets.added_at, [target, sets, *indices], type_)
        builder.emit(dataclasses.replace(primitive, adds=False), [target, sets, *indices], [])

    def _branch(self, op: Op) -> Sequence[Value | None]:
        condition = self._integer(op.args[0])
        slots = [k for k, result in enumerate(op.results) if self._has_sets(result)]
        sides = []
        for region in op.regions:
            with builder.building() as side:
                side.results = self._block(
                    region,
                    lambda: [self._sets_of(region.results[k]) for k in slots],  # noqa: B023
                )
            sides.append(side)
        types = [_of_sets(op.results[k].type) for k in slots]
        results = dict(zip(slots, ops.branch(condition, sides[0], sides[1], types).results))
        return [results.get(k) for k in range(len(op.results))]

    def _loop(self, loop: LoopParts) -> Sequence[Value | None]:
        slots = [k for k, carried in enumerate(loop.carried) if self._has_sets(carried)]
        tapes = [k for k, tape in enumerate(loop.tapes) if self._has_sets(tape)]
        args = [*map(self._integer, loop.bounds), *(self._sets_of(loop.initial[k]) for k in slots)]
        carried = {loop.carried[k]: Value(_of_sets(loop.carried[k].type)) for k in slots}
        self._sets.update(carried)
        index = self._known[loop.index] = Value(INT, "i")
        yielded = [*(loop.following[k] for k in slots), *(loop.collected[k] for k in tapes)]
        with builder.building(Block([index, *carried.values()])) as body:
            body.results = self._block(
                loop.body, lambda: [self._integer(loop.go_on), *map(self._sets_of, yielded)]
            )
        kept = [*(loop.final[k] for k in slots), *(loop.tapes[k] for k in tapes)]
        types = [INT, *(_of_sets(value.type) for value in kept)]
        end, *results = builder.emit(loop.op.primitive, args, types, [body]).results
        self._known[loop.end], made = end, dict(zip(kept, results))
        return [made.get(result) for result in loop.op.results]


def _only_checks(op: Op) -> bool:
    return op.primitive.has_effect(op) and not op.results and not op.primitive.written(op)


def _drop_checks(op: Op) -> None:
    for region in op.regions:
        region.ops = [o for o in region.ops if not _only_checks(o)]
