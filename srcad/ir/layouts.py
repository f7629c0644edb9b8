"""The order of an array in memory, and NumPy's rules for the order of a result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from srcad.ir.nodes import Value


class Layout(NamedTuple):
    order: tuple[int, ...] | None  # the axes, from the largest stride to the smallest
    is_dense: bool  # it has no gaps

    def is_ascending(self, array: Value) -> bool:
        """Whether it is C order, gaps aside. Axes of length 1 may come anywhere."""
        long_axes = [axis for axis in self.order or () if array.dims[axis] != 1]
        return self.order is not None and long_axes == sorted(long_axes)

    def is_c_contiguous(self, array: Value) -> bool:
        return self.is_dense and self.is_ascending(array)


UNKNOWN = Layout(None, False)
LayoutOf = Callable[["Value"], Layout]


def c_order(rank: int) -> Layout:
    return Layout(tuple(range(rank)), True)


def following(result: Value, arrays: Sequence[Value], of: LayoutOf) -> Layout:
    """NumPy's order "K": that of the arrays, if they agree."""
    wide = [array for array in arrays if sum(n != 1 for n in array.dims) > 1]
    if result.ndim < 2 or all(of(array).is_ascending(array) for array in wide):
        return c_order(result.ndim)
    orders = {of(array).order if array.dims == result.dims else None for array in wide}
    if len(orders) > 1 or None in orders:
        return UNKNOWN
    return Layout(orders.pop(), True)


def c_order_if_all_are(result: Value, arrays: Sequence[Value], of: LayoutOf) -> Layout:
    matrices = [array for array in arrays if array.ndim > 1]
    if result.ndim < 2 or all(of(array).is_ascending(array) for array in matrices):
        return c_order(result.ndim)
    return UNKNOWN
