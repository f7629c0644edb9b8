"""`vmap`: a call for each member of a batch, as one loop whose results are stacked."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from srcad import ops, trees
from srcad.analysis.storage import Storage
from srcad.frontend.argnums import parameter_names
from srcad.frontend.foreign import callbacks
from srcad.frontend.model import flow, specialising, structures
from srcad.frontend.model.registry import intrinsic
from srcad.frontend.model.trace import Raised, refuse, trace
from srcad.frontend.model.values import Choice, Datum, DynamicList, is_numeric, is_static
from srcad.frontend.numpy import arrays
from srcad.frontend.python import attributes, calls, iteration
from srcad.frontend.transforms import as_entry, of_one_rank
from srcad.ir import builder
from srcad.ir.nodes import Op, Value, as_value
from srcad.lanes.dependence import Dependence
from srcad.lanes.stacking import stacked
from srcad.ops import LoopParts
from srcad.ops.indexing import EVERYTHING
from srcad.ops.members import Members
from srcad.ops.shapes import Purpose

_NOT_SHARED = "`out_axes` is None for a result that differs between the members"


@intrinsic()
def frozen_axes(axes: Datum, what: str) -> trees.Axes:
    return trees.frozen_axes(
        axes, what, structures.children, lambda leaf: specialising.static(leaf, f"`{what}`")
    )


def _axes_of_leaves(axes: trees.Axes, tree: Datum, what: str) -> list[int | None]:
    """An integer or None stands for each leaf of the subtree in its place."""
    if not isinstance(axes, tuple):
        parts = structures.subtrees(tree) if axes is not None and what == "in_axes" else ()
        for cls in map(attributes.class_of, parts):
            if issubclass(cls, np.matrix | np.ma.MaskedArray):
                refuse(f"`vmap` cannot map over a `{cls.__name__}`", "Pass plain arrays.")
        found: list[int | None] = []
        structures.map_leaves(lambda leaf: found.append(axes), tree)
        return found
    items, given = structures.children(tree), dict(axes)
    if items is None or items.keys() != given.keys():
        raise ValueError(f"`{what}` does not have the same nesting of containers as the values")
    return [axis for key in items for axis in _axes_of_leaves(given[key], items[key], what)]


def _checked_axis(axis: int, rank: int, what: str) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"`vmap` is given axis {axis} for {what}, which has {rank} axes")
    return axis % rank


@dataclasses.dataclass
class _Argument:
    """One argument: a tree, and the axis that is mapped at each of its leaves."""

    name: str
    tree: Any
    axes: list[int | None]
    mapped: list[tuple[Value, int]]


class _Arguments:
    """Like other transformations, `vmap` works on copies of the arguments that are written."""

    def __init__(self, function: Datum, in_axes: trees.Axes, args: Datum, kwargs: Any) -> None:
        positional, named = iteration.unpack(args), attributes.dict_entries(kwargs)
        if not isinstance(in_axes, tuple):
            in_axes = tuple(enumerate([in_axes] * len(positional)))
        if len(in_axes) != len(positional):
            raise ValueError(
                f"`in_axes` has {len(in_axes)} entries, but the call has {len(positional)} "
                "positional arguments"
            )
        known = dict(enumerate(parameter_names(function)))
        self.originals: dict[Value, Value] = {}  # of the copies
        self.positional = [
            self._argument(known.get(k, str(k)), tree, axes)
            for k, (tree, (_, axes)) in enumerate(zip(positional, in_axes))
        ]
        self.named = [self._argument(name, tree, 0) for name, tree in named.items()]

    def _argument(self, name: str, tree: Datum, axes: trees.Axes) -> _Argument:
        if axes is None and isinstance(tree, DynamicList | Choice):
            return _Argument(name, tree, [], [])
        of_leaves = _axes_of_leaves(axes, tree, "in_axes")
        remaining, mapped = iter(of_leaves), []

        def prepared(leaf: Datum) -> Any:
            axis = next(remaining)
            if axis is None or leaf is None:
                return self._copy(leaf) if isinstance(leaf, Value) and leaf.is_array else leaf
            leaf = callbacks.typed(leaf)
            if not is_numeric(leaf) or not as_value(leaf).ndim:
                raise ValueError(
                    f"`vmap` cannot map over argument `{name}`, which holds something other than "
                    "arrays with an axis. Give None for it in `in_axes`"
                )
            mapped.append((leaf, _checked_axis(axis, leaf.ndim, f"argument `{name}`")))
            return leaf

        return _Argument(name, structures.map_leaves(prepared, tree), of_leaves, mapped)

    def _copy(self, array: Value) -> Value:
        copy = ops.variable(array, Purpose.ARGUMENT)
        copy.name, self.originals[copy] = array.name, array
        return copy

    def count(self) -> Value:
        arguments = [*self.positional, *self.named]
        sizes = [(a.name, ops.dim(*mapped)) for a in arguments for mapped in a.mapped]
        if not sizes:
            raise ValueError("`vmap` needs at least one array with an axis in `in_axes`")
        (first, count), *others = sizes
        for name, size in others:
            where = f"`{first}`" if name == first else f"`{first}` and `{name}`"
            message = f"`vmap` is given batches of different sizes, in {where}"
            ops.require(ops.apply("equal", size, count), ValueError, message)
        return count

    def call(self, function: Datum, member: Datum) -> Any:
        positional = [self._of_member(argument, member) for argument in self.positional]
        named = {argument.name: self._of_member(argument, member) for argument in self.named}
        return callbacks.typed(calls.call(as_entry(function), positional, named))

    def _of_member(self, argument: _Argument, member: Datum) -> Any:
        if not argument.mapped:
            return argument.tree
        axes, mapped = iter(argument.axes), iter(argument.mapped)

        def part(leaf: Datum) -> Any:
            if next(axes) is None or leaf is None:
                return leaf
            array, axis = next(mapped)
            own = ops.index(array, [*[EVERYTHING] * axis, member])
            own.name = argument.name
            return self._copy(own) if own.is_array else own

        return structures.map_leaves(part, argument.tree)

    def refuse_overlaps(self, emitted: Sequence[Op]) -> None:
        """The copies would not share memory, as their originals might."""
        storage = Storage(emitted)
        copies = [copy for copy in self.originals if copy.op in storage.start]
        for copy in (copy for copy in copies if _is_assigned(copy, storage)):
            assert copy.op is not None
            others = [other for other in copies if other is not copy]
            for other in others:
                assert other.op is not None
                later = max(copy.op, other.op, key=storage.start.__getitem__)
                with builder.after(later):
                    ops.distinct(self.originals[copy], [self.originals[other]])


def _is_assigned(array: Value, storage: Storage) -> bool:
    return any(not op.is_a(ops.Callback) for op in storage.writers(array))


class _Results:
    """One member's result, as numbers to stack and the containers to put the stacks in."""

    def __init__(self, result: Datum, out_axes: trees.Axes) -> None:
        self.values: list[Value] = []
        self.axes: list[int | None] = []
        if not isinstance(out_axes, tuple):
            result = _with_derived_attributes(result)
        _refuse_unstacked_attributes(result)
        remaining = iter(_axes_of_leaves(out_axes, result, "out_axes"))
        before = set(trace.heap)
        self._tree = structures.map_leaves(lambda leaf: self._slot(leaf, next(remaining)), result)
        self._containers = {ref: held for ref, held in trace.heap.items() if ref not in before}

    def _slot(self, leaf: Datum, axis: int | None) -> Any:
        leaf = of_one_rank(callbacks.typed(leaf))
        if is_static(leaf) and not is_numeric(leaf):
            return leaf
        if not is_numeric(leaf) and not isinstance(leaf, Choice):
            refuse(
                f"`vmap` cannot stack results of type `{attributes.class_of(leaf).__name__}`",
                "Return numbers and arrays, alone or in dicts, lists, tuples or dataclasses.",
            )
        value = ops.variable(as_value(arrays.operand(leaf)))
        self.values.append(value)
        self.axes.append(None if axis is None else _checked_axis(axis, value.ndim + 1, "a result"))
        return len(self.values) - 1

    def holding(self, stacks: Sequence[Value]) -> Any:
        trace.heap.update(self._containers)
        leaves = [_shared(s) if axis is None else s for s, axis in zip(stacks, self.axes)]
        return structures.map_leaves(
            lambda slot: leaves[slot] if type(slot) is int else slot, self._tree
        )


def _with_derived_attributes(result: Datum) -> Any:
    """A copy in which all that a dataclass has computed gets stacked, and not only its fields."""
    if not any(map(structures.derived_attributes, structures.subtrees(result))):
        return result
    copy = structures.map_leaves(lambda leaf: leaf, result)
    for part in list(structures.subtrees(copy)):
        if structures.derived_attributes(part):
            part.is_parameter = True
    return copy


def _refuse_unstacked_attributes(result: Datum) -> None:
    for part in structures.subtrees(result):
        for name, held in structures.other_attributes(part).items():
            if isinstance(held, Value) and held.op and held.op.block is builder.cursor.block:
                refuse(f"`vmap` cannot stack the attribute `{name}`", "Return it on its own.")


def _shared(stack: Value) -> Value:
    first = ops.index(stack, [0])
    same = ops.apply("equal", stack, first) | ops.apply("not_equal", stack, stack)
    ops.require(ops.reduce("all", same, range(same.ndim)), ValueError, _NOT_SHARED)
    return ops.copy(first)


@intrinsic()
def over_members(function: Datum, in_axes: Any, out_axes: Any, args: Datum, kwargs: Any) -> Any:
    block = builder.cursor.block
    start = len(block.ops)
    arguments = _Arguments(function, in_axes, args, kwargs)
    count = arguments.count()

    def member(index: Datum) -> _Results:
        return _Results(arguments.call(function, index), out_axes)

    info = iteration.loop_info(None)
    if info.site in trace.hints.unrolled:
        results, stacks = _unrolled(member, specialising.static(count, "the size of the batch"))
    else:
        results, stacks = _looped(member, count, info)
    arguments.refuse_overlaps(block.ops[start:])
    return results.holding(stacks)


def _looped(
    member: Callable[[Datum], _Results], count: Value, info: Any
) -> tuple[_Results, list[Value]]:
    tries: list[_Results | None] = []  # the body is interpreted until its types settle

    def body(index: Value) -> None:
        tries.append(None)
        tries[-1] = member(index)

    flow.loop("forward", [0, count, 1], info, body)
    results, op = tries[-1], builder.cursor.block.ops[-1]
    kept = set(op.walk())  # a refusal that waits for a run may have cut the body short
    if results is None or any(value.op not in kept for value in results.values):
        ops.require(False, ValueError, "`vmap` needs a member to learn the results' types from")
        raise Raised()
    op.primitive = Members("forward")
    shared = [value for value, axis in zip(results.values, results.axes) if axis is None]
    if shared:
        loop = LoopParts(op)
        dependence = Dependence(loop.body.ops, Storage([op]), [loop.index])
        if any(map(dependence.varies, shared)):
            raise ValueError(_NOT_SHARED)
    return results, stacked(op, results.values, [axis or 0 for axis in results.axes])


def _unrolled(member: Callable[[Datum], _Results], count: int) -> tuple[_Results, list[Value]]:
    if not count:
        raise ValueError("`vmap` needs a member to learn the results' types from")
    members = []
    for index in range(count):
        with trace.within(("item", index)):
            members.append(member(index))
    if len({tuple((v.dtype, v.ndim) for v in results.values) for results in members}) > 1:
        raise ValueError("the members of a batch must all give results of one type and rank")
    stacks = []
    for axis, *items in zip(members[0].axes, *(results.values for results in members)):
        stack = ops.pack([ops.cast(item, item.dtype) for item in items])
        order = list(range(1, stack.ndim))
        order.insert(axis or 0, 0)
        stacks.append(ops.copy(ops.transpose(stack, order)))
    return members[0], stacks
