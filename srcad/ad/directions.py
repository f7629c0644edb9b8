"""Derivatives of one block along many directions, each a loop that `srcad.lanes` can widen."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence

import numpy as np

from srcad import ops
from srcad.ad.checkpoints import drop_effects
from srcad.ad.entries import taken_apart
from srcad.ad.forward import push_forward
from srcad.ad.reverse import Linearization
from srcad.analysis.activity import Activity
from srcad.analysis.storage import Storage
from srcad.ir import builder
from srcad.ir.nodes import Block, Const, Op, Value, as_value, operands
from srcad.ir.primitive import Effect
from srcad.ops.indexing import EVERYTHING
from srcad.ops.members import for_each_member

Blocks = list[list[Value]]  # for each output, its derivative by each input
PullBack = Callable[[Sequence[Value | None]], list[Value]]


@dataclasses.dataclass
class Program:
    """A prepared block that has not been emitted yet. `inputs` are results of its operations."""

    block: Block
    inputs: Sequence[Value]
    outputs: Sequence[Value]

    def can_repeat(self) -> bool:
        """Whether a copy that leaves out the effects gives the same values once this has run."""
        effects = [op for op in self.block.walk() if op.effect.is_observable]
        if not effects:
            return True
        storage = Storage.of(self.block)
        # The copy would take for a constant what an effect makes of a differentiated value.
        Activity(storage, self.inputs, self.outputs, False)  # so this refuses that
        used = {value for op in storage.start for value in operands(op)} | set(self.outputs)

        def is_harmless(op: Op) -> bool:
            is_kept = op.block is self.block and not any(map(storage.is_written, op.results))
            return op.effect is Effect.ORDERED and (is_kept or used.isdisjoint(op.results))

        return all(map(is_harmless, effects))

    def again(self) -> Program:
        """A copy with no effects, which takes what the effects gave from this one's run."""
        copies: dict[Value, Value] = {}
        with builder.building() as block, builder.stamped(builder.cursor.position, True):
            builder.clone([op for op in self.block.ops if not op.effect.is_observable], copies)
        drop_effects(block)
        block.results = [copies.get(value, value) for value in self.outputs]
        return Program(block, [copies[value] for value in self.inputs], block.results)

    def run(self) -> None:
        builder.append(self.block.ops)

    def linearize(self) -> PullBack:
        """Emit it, and return what emits a reverse sweep. That may be called many times."""
        self.block.results = list(dict.fromkeys([*self.block.results, *self.outputs]))
        is_scalar = len(self.outputs) == 1 and not self.outputs[0].ndim  # so no seed is zero
        return Linearization(self.block, self.inputs, self.outputs, True, is_scalar).pull_back

    def push(self, seeds: Sequence[Value | None]) -> list[Value]:
        """Emit it with its tangents. A seed of None is a constant input."""
        pairs = [(x, seed) for x, seed in zip(self.inputs, seeds) if seed is not None]
        inputs, given = [x for x, _ in pairs], [seed for _, seed in pairs]
        return push_forward(self.block, inputs, given, self.outputs, False)


def size(value: Value) -> Value:
    return math.prod(ops.shape(value), start=as_value(1))


def total_size(values: Sequence[Value]) -> Value:
    return sum(map(size, values), as_value(0))


def shaped(entries: Value, extents: Sequence[Value]) -> Value:
    """The entries in another shape, where no axis at all gives a scalar."""
    if not extents:
        return ops.index(entries, [0] * entries.ndim)
    return ops.reshape(entries, extents)


def indicator(labels: Value, label: Value, like: Value) -> Value:
    """A seed for `like`, with ones where `labels`, which has its shape, is `label`."""
    seed = ops.cast(ops.apply("equal", labels, label), like.dtype, like.is_weak)
    return ops.broadcast(seed, []) if like.is_array and not like.ndim else seed


def dense_jacobian(program: Program, mode: str) -> Blocks:
    """Emits the program, once, and its derivatives in the shapes `output.shape + input.shape`."""
    if mode == "reverse" or not program.can_repeat():
        return _by_rows(program, program.linearize())
    if mode == "auto" and not any(y.ndim for y in program.outputs) and len(program.outputs) < 2:
        return _by_rows(program, program.linearize())
    program.run()
    is_tall = total_size(program.inputs) <= total_size(program.outputs)
    if mode == "forward" or (isinstance(is_tall, Const) and is_tall.value):
        return _by_columns(program)
    if isinstance(is_tall, Const):
        return _by_rows(program, program.again().linearize())
    with builder.building() as tall:
        tall.results = [block for row in _by_columns(program) for block in row]
    with builder.building() as wide:
        rows = _by_rows(program, program.again().linearize())
        wide.results = [block for row in rows for block in row]
    chosen = iter(ops.branch(is_tall, tall, wide, [v.type for v in tall.results]).results)
    return [[next(chosen) for _ in program.inputs] for _ in program.outputs]


def _dtype(y: Value, x: Value) -> np.dtype[np.generic]:
    return np.result_type(y.dtype, x.dtype)


def _unit_seeds(likes: Sequence[Value], which: int, k: Value) -> list[Value | None]:
    like = likes[which]
    positions = ops.arange(size(like)) if like.ndim else k
    positions = ops.reshape(positions, ops.shape(like)) if like.ndim > 1 else positions
    seed = indicator(positions, k, like)
    return [seed if other == which else None for other in range(len(likes))]


def _unflattened(block: Value, y: Value, x: Value, flat: Value) -> Value:
    return block if flat.ndim == 1 else shaped(block, [*ops.shape(y), *ops.shape(x)])


def _by_columns(program: Program) -> Blocks:
    def derivatives_by(which: int, x: Value) -> list[Value]:
        whole = program.again()
        if (parts := taken_apart(whole.block, whole.inputs[which])) is not None:
            block, entries = parts
            return _entry_by_entry(Program(block, entries, block.results))
        blocks = [ops.zeros([*ops.shape(y), size(x)], _dtype(y, x)) for y in program.outputs]

        def column(k: Value) -> None:
            seeds = _unit_seeds(program.inputs, which, k)
            tangents = whole.push(seeds)
            for block, tangent in zip(blocks, tangents):
                key = [*[EVERYTHING] * (block.ndim - 1), k]
                ops.store(block, key, ops.cast(tangent, block.dtype))
            _pick_in_place_of_products(builder.cursor.block, seeds[which], k)

        for_each_member(size(x), column)
        return [_unflattened(block, y, x, x) for block, y in zip(blocks, program.outputs)]

    columns = [derivatives_by(which, x) for which, x in enumerate(program.inputs)]
    return [list(row) for row in zip(*columns)]


def _entry_by_entry(program: Program) -> list[Value]:
    columns = []
    for which, x in enumerate(program.inputs):
        tangents = program.again().push(_unit_seeds(program.inputs, which, Const(0)))
        columns.append([ops.cast(tangent, _dtype(tangent, x)) for tangent in tangents])
    return [_side_by_side(parts) for parts in zip(*columns)]


def _side_by_side(columns: Sequence[Value]) -> Value:
    """Only contiguous columns are computed in vectors. The reshapes keep the transpose apart."""
    entries = ops.reshape(ops.pack(columns), [size(columns[0]) * len(columns)])
    stack = ops.reshape(entries, [len(columns), *ops.shape(columns[0])])
    return ops.copy(ops.transpose(stack, [*range(1, stack.ndim), 0]))


def _pick_in_place_of_products(body: Block, unit: Value | None, k: Value) -> None:
    """A matrix times the unit vector `k` is one of its columns, if zeros discard the others."""
    if unit is None or unit.ndim != 1:
        return
    storage, units = Storage.of(body), {unit}
    for op in list(body.ops):
        if op.is_a(ops.Copy) and op.args[0] in units and not storage.is_written(op.result):
            units.add(op.result)
        side = op.primitive.masked if isinstance(op.primitive, ops.Matmul) else None
        if side is None or op.args[side] not in units or storage.is_written(unit):
            continue
        matrix = op.args[1 - side]
        if matrix.ndim == 2:
            with builder.before(op):
                picked = ops.index(matrix, [EVERYTHING, k] if side else [k])
            op.primitive, op.args = ops.Copy(keeps_order=False), [picked]


def _by_rows(program: Program, pull_back: PullBack) -> Blocks:
    def derivatives_of(which: int, y: Value) -> list[Value]:
        blocks = [ops.zeros([size(y), *ops.shape(x)], _dtype(y, x)) for x in program.inputs]

        def row(k: Value) -> None:
            seeds = _unit_seeds(program.outputs, which, k)
            gradients = pull_back([seed and ops.cast(seed, seed.dtype) for seed in seeds])
            for block, gradient in zip(blocks, gradients):
                ops.store(block, [k], ops.cast(gradient, block.dtype))
            _pick_in_place_of_products(builder.cursor.block, seeds[which], k)

        for_each_member(size(y), row)
        return [_unflattened(block, y, x, y) for block, x in zip(blocks, program.inputs)]

    return [derivatives_of(which, y) for which, y in enumerate(program.outputs)]
