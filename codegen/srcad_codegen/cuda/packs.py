"""Finds the accesses of an innermost loop that a thread can make 16 bytes at a time."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

import numpy as np

from srcad_codegen.cuda.arithmetic import expressions
from srcad_codegen.cuda.nests import Nest
from srcad_codegen.ir.dependence import resource, summarise
from srcad_codegen.ir.expressions import ONE, Buffer, Index, Load, Var, leaves
from srcad_codegen.ir.statements import Block, Check, For, If, Store, walk

_PACK_BYTES = 16
_LARGEST_BODY = 400  # statements; the body is unrolled once for each item of a pack

Element = tuple[Buffer, Index]


@dataclasses.dataclass
class Pack:
    """One element as the innermost variable runs along `axis`, whose stride is 1."""

    axis: int
    loaded: bool = False  # its old value matters
    stored: bool = False
    certain: bool = False  # some access to it is under no condition, so its index is in range


def accesses(block: Block, certain: bool = True) -> Iterator[tuple[Load | Store, bool]]:
    for statement in block:
        for expr in expressions(statement):
            yield from ((leaf, certain) for leaf in leaves(expr) if isinstance(leaf, Load))
        if isinstance(statement, Store):
            yield statement, certain
        elif isinstance(statement, If):
            yield from accesses(statement.body, False)
            yield from accesses(statement.otherwise, False)
        certain = certain and not any(isinstance(part, Check) for part in walk([statement]))


def _unit_axis(buffer: Buffer, index: Index, var: Var) -> int | None:
    moving = [axis for axis, position in enumerate(index) if position.coefficient(var)]
    if len(moving) != 1 or index[moving[0]].coefficient(var) != 1:
        return None
    (axis,) = moving
    steps = buffer.shape[axis + 1 :] if buffer.strides is None else [buffer.strides[axis]]
    return axis if all(step == ONE for step in steps) else None


def packs_of(nest: Nest) -> dict[Element, Pack]:
    body, var = summarise(nest.body), nest.loops[-1].var
    scatters = any(buffer.space == "heap" for buffer in nest.reductions)
    if body.loops or body.size > _LARGEST_BODY or scatters:
        return {}
    written = set(body.written())
    packs: dict[Element, Pack] = {}
    elements: dict[object, set[Element]] = {}
    for access, certain in accesses(nest.body):
        buffer, index = element = access.buffer, access.index
        elements.setdefault(resource(buffer), set()).add(element)
        axis = _unit_axis(buffer, index, var)
        if axis is None or buffer.space != "heap" or buffer in body.defined:
            continue
        if all(body.defined.isdisjoint(position.variables()) for position in index):
            overwrites = isinstance(access, Store) and certain and not access.combine
            pack = packs.setdefault(element, Pack(axis, loaded=not overwrites))
            pack.stored |= isinstance(access, Store)
            pack.certain |= certain
    return {
        element: pack
        for element, pack in packs.items()
        if resource(element[0]) not in written
        or (pack.certain and len(elements[resource(element[0])]) == 1)
    }


def pack_length(nest: Nest) -> int:
    """How many iterations of the innermost loop a thread takes at once."""
    sizes = [np.dtype(buffer.dtype).itemsize for buffer, _ in packs_of(nest)]
    return _PACK_BYTES // min((size for size in sizes if size >= 4), default=_PACK_BYTES)


def crossing_loop(nest: Nest) -> For | None:
    """An outer loop along which an array is contiguous that the innermost loop strides across.

    A warp then takes a patch of the two loops, as a transpose needs.
    """
    *outer, innermost = nest.loops
    for access, _ in accesses(nest.body):
        buffer, index = access.buffer, access.index
        moves = any(position.coefficient(innermost.var) for position in index)
        if moves and buffer.space == "heap" and _unit_axis(buffer, index, innermost.var) is None:
            for loop in outer:
                if _unit_axis(buffer, index, loop.var) is not None:
                    return loop
    return None
