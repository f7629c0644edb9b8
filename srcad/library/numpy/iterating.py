"""`np.nditer` over arrays whose order in memory is C's, entry by entry."""

from __future__ import annotations

from typing import Any

import numpy as np

from srcad.library.numpy.axes import volume
from srcad.library.numpy.indices import unravelled
from srcad.library.tools import implements, intrinsic, read_only, refuse, static
from srcad.library.tools.interpreter import refuse as give_up
from srcad.library.tools.interpreter import registry
from srcad.library.tools.semantics import identity, result_types

_WAY_OUT = "Loop over `np.ndindex` instead."


@registry.stands_for(np.nditer)
class Walk:
    """What `np.nditer` makes. As there, each item is an array of no axes."""

    def __init__(self, operands: tuple[Any, ...], shape: tuple[Any, ...], writes: Any) -> None:
        self.operands, self.shape, self._writes = operands, shape, writes
        self.itersize, self.iterindex = volume(shape), 0

    @property
    def multi_index(self) -> Any:
        return unravelled(self.iterindex, self.shape) if self.shape else ()

    @property
    def index(self) -> Any:
        return self.iterindex

    @property
    def finished(self) -> Any:
        return self.iterindex >= self.itersize

    def iternext(self) -> Any:
        self.iterindex += 1
        return not self.finished

    def __getitem__(self, k: Any) -> Any:
        k = static(k, "the number of an operand")
        operand = self.operands[k]
        index = self.multi_index[len(self.shape) - operand.ndim :]
        item = operand[(*[min(i, n - 1) for i, n in zip(index, operand.shape)], ...)]
        return item if self._writes[k] else read_only(item, operand)

    def __setitem__(self, k: Any, value: Any) -> None:
        if not self._writes[static(k, "the number of an operand")]:
            raise RuntimeError(f"Iterator operand {k} is not writeable")
        self[k][...] = value

    def __iter__(self) -> Any:
        for position in range(self.iterindex, self.itersize):
            self.iterindex = position
            items = tuple([self[k] for k, _ in enumerate(self.operands)])
            yield items if len(items) > 1 else items[0]
        self.iterindex = self.itersize

    def __reduce__(self) -> Any:
        refuse("cannot pass on what `np.nditer` has made", _WAY_OUT)

    def __enter__(self) -> Walk:
        return self

    def __exit__(self, *details: Any) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        refuse(f"the attribute `{name}` of `np.nditer` is not supported", _WAY_OUT)


@intrinsic()
def _is_in_c_order(operand: Any) -> bool:
    result_types.show_order()
    return bool(identity.is_in_order(operand, "C"))


@implements(np.nditer)
def nditer(op: Any, flags: Any = (), op_flags: Any = None, *, order: str = "K") -> Walk:
    """Without buffers, `op_flags` only say what may be written."""
    for flag in static(flags):
        if flag not in ("multi_index", "c_index"):
            refuse(f"cannot follow `np.nditer` with the flag {flag!r}", _WAY_OUT)
    operands = tuple([np.asarray(a) for a in (op if isinstance(op, (list, tuple)) else (op,))])
    writes = _are_written(static(op_flags), len(operands))
    for operand in operands:
        if order != "C" and (order != "K" or not _is_in_c_order(operand)):
            refuse("cannot follow `np.nditer` in this order", "Give it `order='C'`.")
    shape = np.broadcast_shapes(*[operand.shape for operand in operands])
    if volume(shape) == 0:
        raise ValueError("Iteration of zero-sized operands is not enabled")
    for operand, is_written in zip(operands, writes):
        if is_written and operand.size != volume(shape):
            raise ValueError("output operand requires a reduction, which is not enabled")
    return Walk(operands, shape, writes)


@intrinsic()
def _are_written(op_flags: Any, count: int) -> tuple[bool, ...]:
    """One row of flags may serve all the operands."""
    rows = op_flags or ("readonly",)
    rows = (rows,) * count if isinstance(rows[0], str) else rows
    known = [("readonly",), ("readwrite",), ("writeonly",)]
    if len(rows) != count or any(row not in known for row in rows):
        give_up(f"cannot follow `np.nditer` with the flags {op_flags}", _WAY_OUT)
    return tuple(row != ("readonly",) for row in rows)
