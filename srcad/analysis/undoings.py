"""Finds the operations that may undo a root, a logarithm or a pole, as a square undoes `sqrt`.

Near such a point a value goes like a power of the step, whose exponent is its *order*: 1/2 after
`sqrt`, -1 after a division, 0 after a logarithm. An operation that brings the order back to 1 has a
slope of 0 where its cause has an infinite one, and their product is neither.
"""

from __future__ import annotations

import collections
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from srcad import ops
from srcad.analysis.activity import Activity
from srcad.analysis.storage import Storage, is_memory
from srcad.ir.nodes import Const, Op, Value
from srcad.ir.primitive import Saturation
from srcad.ops.ufuncs import is_length, keeps_zero

Orders = dict[Op, float]  # for each cause that reaches a value

_POWERS = {np.sqrt: 1 / 2, np.cbrt: 1 / 3, np.square: 2.0, np.reciprocal: -1.0}
_ROOTS_AT_ONE = (np.arccos, np.arccosh)
_SIZES = (np.absolute, np.fabs, np.hypot)
_ONE = 1 + 1e-9  # three thirds, however they round
_DEPTH = 6  # of a search


class Undoings:
    """The operations that are `found`, and those of their `causes` that this mode would mask."""

    def __init__(self, storage: Storage, activity: Activity, forwards: bool) -> None:
        self._storage, self._activity, self.forwards = storage, activity, forwards
        self._orders: dict[Hashable, Orders] = collections.defaultdict(dict)
        self.found: set[Op] = set()
        self.causes: set[Op] = set()
        self._scan(storage.ops)

    def _scan(self, operations: Sequence[Op]) -> None:
        for op in operations:
            if op.is_a(ops.Loop, ops.Branch):
                self._follow_flows(op)
                for region in op.regions:
                    self._scan(region.ops)
                self._follow_flows(op)
            elif self._activity.touches(op) and not op.is_a(ops.Custom):
                orders = self._through(op)
                if self._loses_poles(op):
                    orders = {c: order for c, order in orders.items() if order >= 0 or c is op}
                for value in (*op.results, *op.primitive.written(op)):
                    self._add(value, orders)

    def _loses_poles(self, op: Op) -> bool:
        """Each quotient has one, so to spare ordinary code they are followed only through sums."""
        is_product = ops.function_of(op) in (np.multiply, np.divide) or op.is_a(ops.Matmul)
        if is_product and all(map(self._activity.is_active, op.args)):
            return True
        return bool(op.primitive.written(op))

    def _follow_flows(self, op: Op) -> None:
        for flow in op.primitive.flows(op):
            self._add(flow.target, self._of(flow.source))

    def _node(self, value: Value) -> Hashable:
        is_shared = is_memory(value) and self._storage.is_written(value)
        return ("class", self._storage.find(value)) if is_shared else value

    def _of(self, value: Value) -> Orders:
        return self._orders[self._node(value)] if self._activity.is_active(value) else {}

    def _add(self, value: Value, orders: Orders) -> None:
        if orders:
            self._orders[self._node(value)] = _lowest([self._of(value), orders])

    def _undoes(self, op: Op, causes: Iterable[Op]) -> None:
        if self.forwards and not self._activity.tangent_is_masked(op.args[0]):
            return
        for cause in causes:
            self.found.add(op)
            self.causes.add(cause)

    def _through(self, op: Op) -> Orders:
        """The orders of the result."""
        function, given = ops.function_of(op), [self._of(x) for x in op.primitive.inputs(op)]
        if function is np.multiply or op.is_a(ops.Matmul):
            return self._through_product(op, *given) | self._caused(op)
        if op.is_a(ops.Where):
            sides = ((given[1], True), (given[2], False))
            return _lowest(
                {c: order for c, order in side.items() if not _excludes(op.args[0], c, truth)}
                for side, truth in sides
            )
        if function in (np.add, np.subtract):
            return _lowest(self._through_sum(*pair) for pair in (op.args, op.args[::-1]))
        if not isinstance(op.primitive, ops.Elementwise) or op.primitive.chooses:
            return _lowest(given)
        return _lowest(
            [*map(self._through_function, [op] * 2, range(len(given))), self._caused(op)]
        )

    def _through_product(self, op: Op, left: Orders, right: Orders) -> Orders:
        """The square of a logarithm is another matter, which `exp` does flatten."""
        both = _lowest([left, right])
        both = {c: order for c, order in both.items() if order or (c in left) != (c in right)}
        if not (_zeros(left) and _zeros(right)):
            return both
        total = min(_zeros(left).values()) + min(_zeros(right).values())
        if total <= _ONE:
            self._undoes(op, _zeros(both))
        return {c: total if o > 0 else o for c, o in both.items() if o <= 0 or total < 1}

    def _through_sum(self, term: Value, other: Value) -> Orders:
        """An infinity stays one. A zero does if the other term is one, as in `sqrt(p) - data`."""
        is_total = other.op is None and not isinstance(other, Const) and not other.is_array
        may_vanish = is_total or bool(_zeros(self._of(other))) or self._storage.is_written(other)
        is_data = other.is_array and not self._activity.is_active(other)
        return {
            cause: order
            for cause, order in self._of(term).items()
            if order <= 0 or may_vanish or (is_data and term.op is cause)
        }

    def _through_function(self, op: Op, operand: int) -> Orders:
        function, orders = ops.function_of(op), self._of(op.args[operand])
        if function is np.negative or op.is_a(ops.Cast) or (function is np.divide and not operand):
            return orders
        if function in _SIZES:
            return _zeros(orders)
        saturation, exponent = op.primitive.saturation(op, operand), _exponent(op)
        primitive, kept = op.as_a(ops.Elementwise), {}
        for cause, order in orders.items():
            if order <= 0:
                if _flattens_too_slowly(op, saturation, cause, order):
                    self._undoes(op, [cause])
                if primitive.outgrown_by is Saturation.DENOMINATOR and order == 0:
                    kept[cause] = -1.0
                elif exponent is not None and exponent > 0 and order < 0:
                    kept[cause] = order * exponent
            elif exponent is not None or _is_even(function):
                raised = order * (exponent or 2.0)
                if 0 < raised <= _ONE and (order > 1) == (raised < order):
                    self._undoes(op, [cause])
                if exponent is not None and raised > 0 and (raised > _ONE) == (order > 1):
                    kept[cause] = raised
            elif keeps_zero(function):
                kept[cause] = order
        return kept

    def _caused(self, op: Op) -> Orders:
        """A reverse sweep meets the slope of 0 first, and a forward one the infinite one."""
        if op.is_a(ops.Matmul) or op.result.dtype.kind != "f" or is_length(op):
            return {}
        if self.forwards:
            base, degree = _as_power(op.result)
            is_odd = degree > 1 and degree % 2 != 0  # a root of an even power is a kink
            return {op: degree} if is_odd and self._may_vanish(base) else {}
        primitive, exponent = op.as_a(ops.Elementwise), _exponent(op)
        if primitive.function is np.divide:
            order = -1.0
        elif primitive.is_logarithm or primitive.is_quantile:
            order = 0.0
        elif primitive.function in _ROOTS_AT_ONE:
            order = 1 / 2
        elif exponent is not None and exponent < 1 and exponent != 0:
            order = exponent
        else:
            return {}
        operand = op.args[1 if primitive.function is np.divide else 0]
        order *= max(_as_power(operand)[1], 1.0)
        is_masked = self._activity.cotangent_is_masked(op.result) and order < 1
        has_pole = primitive.function is np.log and ops.function_of(operand.op) is np.divide
        return {op: order} if is_masked and (has_pole or self._may_vanish(operand)) else {}

    def _may_vanish(self, value: Value, depth: int = _DEPTH) -> bool:
        """Not if it is positive, nor if the user's own kink or choice decides its slope at 0."""
        op, function = value.op, ops.function_of(value.op)
        if not self._activity.is_active(value):
            return False
        if op is None or not depth or op not in self._storage.start:
            return True
        if self._storage.is_written(value):
            return True
        if isinstance(op.primitive, ops.Elementwise):
            is_positive = op.primitive.outgrown_by is Saturation.DENOMINATOR
            if op.primitive.chooses or function in _SIZES or is_length(op):
                return False
            if is_positive and not keeps_zero(function):
                return False
        if function is np.add and any(isinstance(x, Const) and x.value.real > 0 for x in op.args):
            return False
        if function in (np.divide, np.power, np.sqrt) or op.is_view or op.is_a(ops.Reduce):
            return self._may_vanish(op.args[0], depth - 1)
        if function in (np.multiply, np.add):
            return any(self._may_vanish(x, depth - 1) for x in op.args)
        return True


def _lowest(several: Iterable[Orders]) -> Orders:
    merged: Orders = {}
    for orders in several:
        for cause, order in orders.items():
            merged[cause] = min(order, merged.get(cause, order))
    return merged


def _zeros(orders: Orders) -> Orders:
    return {cause: order for cause, order in orders.items() if order > 0}


def _exponent(op: Op) -> float | None:
    function = ops.function_of(op)
    if function is np.power and isinstance(op.args[1], Const) and op.args[1].dtype.kind != "c":
        return float(op.args[1].value)
    return _POWERS.get(function)


def _is_even(function: object) -> bool:
    """Such as `cos`, whose slope at 0 is 0."""
    if not isinstance(function, np.ufunc) or function.nin != 1:
        return False
    with np.errstate(all="ignore"):
        return bool(function(0.37) == function(-0.37) and np.isfinite(function(0.0)))


def _as_power(value: Value, depth: int = _DEPTH) -> tuple[Value, float]:
    """The base and the degree of `x ** 3` or `x * x * x`."""
    op = value.op
    if op is not None and depth and (exponent := _exponent(op)) is not None:
        base, degree = _as_power(op.args[0], depth - 1)
        return base, degree * exponent
    if op is not None and depth and ops.function_of(op) is np.multiply:
        (base, first), (other, second) = (_as_power(x, depth - 1) for x in op.args)
        if base is other:
            return base, first + second
    return value, 1.0


def _flattens_too_slowly(op: Op, saturation: Saturation | None, cause: Op, order: float) -> bool:
    """`exp(-1 / x)` is flat at 0, but `exp(log(x))` and `1 / (1 + 1 / x)` are not."""
    if saturation is Saturation.TAIL:
        return cause.as_a(ops.Elementwise).is_quantile
    if saturation is Saturation.DENOMINATOR or ops.function_of(op) is np.arctan:
        return order * abs(_exponent(op) or 1.0) >= -_ONE
    return order == 0 and (saturation is not None or ops.function_of(op) is np.expm1)


def _excludes(condition: Value, cause: Op, truth: bool) -> bool:
    """Whether it never has that truth at the cause's zero, as `x > 0` beside `sqrt(x)`."""
    test, function = condition.op, ops.function_of(condition.op)
    if test is None or not isinstance(test.primitive, ops.Elementwise):
        return False
    if function in ((np.bitwise_and, np.logical_and) if truth else (np.bitwise_or, np.logical_or)):
        return any(_excludes(part, cause, truth) for part in test.args)
    zero = cause.args[1 if ops.function_of(cause) is np.divide else 0]
    zeros = (zero, cause.result) if (_exponent(cause) or 0) > 0 else (zero,)
    if _exponent(cause) is None and ops.function_of(cause) not in (np.divide, np.log):
        return False
    if not test.primitive.compares or not all(
        x in zeros or isinstance(x, Const) for x in test.args
    ):
        return False
    return bool(function(*(x.value if isinstance(x, Const) else 0 for x in test.args))) != truth
