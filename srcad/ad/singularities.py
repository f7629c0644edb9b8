"""Finds the entries at which a rule's infinite or NaN term stands for a slope of zero.

In `sqrt(a * t)`, where the constant `t` holds a 0, the operand cannot move. In `1 / cosh(x) ** 2`,
where `cosh` overflows, the result is flat. Both modes ask here, so they agree. Each answer is a
condition built from the operations that lead to the operand. Where that search stops,
nothing is claimed, and the NaN stays.
"""

from __future__ import annotations

import collections
import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from srcad import ops
from srcad.ad.self_pairs import SelfPairs, moved_like
from srcad.analysis.activity import Activity
from srcad.analysis.storage import Storage
from srcad.ir import builder
from srcad.ir.nodes import Const, Op, Value, as_value, is_const, operands
from srcad.ir.primitive import Saturation
from srcad.ir.types import BOOL, INT, Array
from srcad.ops.checks import Moving
from srcad.ops.ufuncs import anywhere, is_not, keeps_zero

Condition = Value | None  # None where it is not known to hold anywhere
_DEPTH = 12  # of a search; longer formulas are rare, and each step may add a test to the program


class Singularities:
    def __init__(self, storage: Storage, activity: Activity) -> None:
        self._storage, self._activity = storage, activity
        self._known: dict[tuple[Callable[..., Condition], Value], Condition] = {}
        self._self_pairs = SelfPairs(storage, activity)

    def settled(self, op: Op, operand: int, term: Value, seed: Value | None = None) -> Value:
        """The term for one operand of an element-wise operation, zero where it is flat.

        A reverse sweep gives the `seed` that it has made the term from.
        """
        if op not in self._storage.start:
            return term
        self._known.clear()
        forwards = seed is None
        conditions = [self._stuck(op, operand, forwards), self._flattened_later(op, forwards)]
        if self.moving and not _has_constant_slopes(op):
            conditions += [self._is_still(op, seed), self._is_held(op, operand)]
        if seed is not None and self.moving:
            term = _without_false_flatness(op, operand, term, seed)
        if forwards:
            conditions += [self._flattens(op, operand), self._scales_infinity(op, operand)]
        elif op.is_a(ops.MaskedMultiply) and operand == 0:
            conditions.append(ops.apply("equal", op.args[0], 0))  # it stays discarded
        elif self._is_doubly_exponential(op):
            conditions.append(ops.apply("isinf", op.result) & ops.apply("isnan", term))
        flat = _any(conditions)
        if flat is None:
            return term
        # A finite term is kept, because its own derivative need not be zero.
        is_lost = flat & is_not(ops.apply("isfinite", term))
        return ops.where(is_lost, 0.0, term)

    @functools.cached_property
    def moving(self) -> dict[Value, Value]:
        """The entries that `ad/stillness.py` has found to move, if it has been asked."""
        return {op.args[0]: op.args[1] for op in self._storage.start if op.is_a(Moving)}

    def has_only_exact_zeros(self, seeds: dict[Value, Value]) -> Condition:
        """Whether these results' seeds vanish only at still entries, so that they may be masked."""
        if not all(result in self.moving for result in seeds):
            return None
        doubtful = [
            self.moving[value] & ops.apply("equal", seed, 0) for value, seed in seeds.items()
        ]
        return _all([is_not(anywhere(flags)) for flags in doubtful])

    def _is_still(self, op: Op, seed: Value | None) -> Condition:
        """An infinity that reaches an output, as from `log(exp(-800))`, keeps its NaN."""
        still = is_not(self.moving[op.result]) if op.result in self.moving else None
        is_flat = _all([still, ops.apply("isfinite", op.result)])
        if seed is None:
            return is_flat
        primitive = op.as_a(ops.Elementwise)
        is_slow = primitive.is_slow or primitive.is_steep
        is_idle = _any([still, self._is_unused(op.result, _DEPTH) if is_slow else None])
        is_flat = _all([is_flat, ops.apply("isfinite", seed)])
        return _any([is_flat, _all([is_idle, ops.apply("equal", seed, 0)])])

    def _is_held(self, op: Op, operand: int) -> Condition:
        """Where one operand of several is still, and only its slope may be infinite."""
        arg = op.args[operand]
        if len(op.args) == 1 or arg not in self.moving or self._storage.is_written(arg):
            return None
        is_slow = op.as_a(ops.Elementwise).is_slow
        return is_not(self.moving[arg]) & ops.apply("isfinite", op.result) if is_slow else None

    def _is_unused(self, value: Value, depth: int) -> Condition:
        """Where all that is made from a value is still, as `w * sqrt(x)` is for a weight of 0."""
        if depth <= 0 or self._storage.is_written(value):
            return None
        answers: list[Condition] = []
        for user in self._users[value]:
            is_beside = value.op is not None and user.block is value.op.block
            if not (is_beside and user.is_a(ops.Elementwise)) or self._storage.is_written(
                user.result
            ):
                return None
            later = self._is_unused(user.result, depth // len(self._users[value]) - 1)
            if (is_idle := _any([self._is_still(user, None), later])) is None:
                return None
            uses = ops.cast(is_not(is_idle), INT.dtype)
            if uses.ndim:
                uses = ops.sum_to(ops.broadcast(uses, ops.shape(user.result)), ops.shape(value))
            answers.append(ops.apply("equal", uses, 0))
        return _all(answers)

    @functools.cached_property
    def _users(self) -> dict[Value, list[Op]]:
        """The operations through which a derivative leaves each value."""
        users = collections.defaultdict(list)
        for op in self._storage.start:
            if op.regions or self._activity.touches(op):
                for value in dict.fromkeys(operands(op)):
                    users[value].append(op)
        return users

    def _stuck(self, op: Op, operand: int, forwards: bool) -> Condition:
        """The slope is infinite, but the operand is held in place by constant data."""
        primitive = op.as_a(ops.Elementwise)
        if primitive.is_logarithm and not self._may_become_finite(op.result, forwards):
            return None
        if not (primitive.is_steep or primitive.is_logarithm):
            return None
        if primitive.function is np.power and (operand == 1 or _is_at_least_one(op.args[1])):
            return None
        arg = op.args[operand]
        fixed = self._ask(self._fixed, arg, _DEPTH)
        if primitive.saturation(op, operand) is Saturation.DENOMINATOR:
            return fixed
        tiny = self._ask(self._underflowed, arg, _DEPTH) if primitive.is_steep else None
        return _any([fixed, tiny, self._self_pairs.vanishing(arg)])

    def _may_become_finite(self, logarithm: Value, forwards: bool) -> bool:
        """A reverse sweep brings a masked zero from afar. A tangent must be stopped at once."""
        is_near = any(self._is_saturated(logarithm, saturation) for saturation in Saturation)
        return is_near or (forwards and logarithm in self._logarithms_before_exponents)

    def _is_doubly_exponential(self, op: Op) -> bool:
        """As in `exp(-exp(x))` and `tanh(exp(x))`, which are flat where the inner one overflows."""
        levels = (Saturation.EXPONENT, Saturation.TAIL, Saturation.BOUND)
        return _is_exponential(op) and any(self._is_saturated(op.result, one) for one in levels)

    def _flattened_later(self, op: Op, forwards: bool) -> Condition:
        """The result is infinite, though not at a pole, and all that uses it levels off."""
        primitive = op.as_a(ops.Elementwise)
        if primitive.overflows_above is not None:
            is_divisor = self._is_saturated(op.result, Saturation.DENOMINATOR)
            return self._overflowed(op, _DEPTH) if is_divisor else None
        if primitive.outgrown_by is not Saturation.EXPONENT:
            return None
        if self._is_saturated(op.result, Saturation.DENOMINATOR):
            return self._endless(op.result)
        if any(isinstance(arg, Const) and not _is_infinity(arg) for arg in op.args):
            return None
        for saturation in (Saturation.TAIL, Saturation.BOUND):
            is_near = forwards and op.result in self._leading_to[saturation]
            if is_near or self._is_saturated(op.result, saturation):
                causes = [self._ask(self._infinite, op.result, _DEPTH), self._endless(op.result)]
                return _any(causes)
        return None

    def _flattens(self, op: Op, operand: int) -> Condition:
        """This operation levels off faster than its operand grows."""
        arg, saturation = op.args[operand], op.primitive.saturation(op, operand)
        if saturation in (Saturation.DENOMINATOR, Saturation.BOUND) or (
            saturation is Saturation.TAIL and arg in self._after_quantiles
        ):
            cause = self._endless(arg)
            return None if cause is None else cause & ops.apply("isinf", arg)
        if saturation is None:
            return None
        if saturation is Saturation.EXPONENT and arg in self._after_logarithms:
            return None  # `exp(log(x))` is not flat at 0
        return ops.apply("isinf", arg)

    def _scales_infinity(self, op: Op, operand: int) -> Condition:
        """Where `exp` cannot tell a logarithm's infinity from others, those are stopped here."""
        function = ops.function_of(op)
        if not (function is np.multiply or (function is np.divide and operand == 1)):
            return None
        other = op.args[1 - operand]
        is_held = bool(self.moving) and self._is_data(other)
        is_level = is_held or self._is_saturated(op.result, Saturation.EXPONENT)
        return ops.apply("isinf", other) if is_level and not isinstance(other, Const) else None

    @functools.cached_property
    def _logarithms(self) -> list[Value]:
        return [
            result
            for op in self._storage.start
            if op.is_a(ops.Custom)
            or (isinstance(op.primitive, ops.Elementwise) and op.primitive.is_logarithm)
            for result in op.results
            if self._activity.is_active(result)
        ]

    @functools.cached_property
    def _after_logarithms(self) -> set[Value]:
        given = [arg for op in self._storage.start for arg in op.args]
        return self._activity.depending_on(self._logarithms, given)

    @functools.cached_property
    def _after_quantiles(self) -> set[Value]:
        applied = [op for op in self._storage.start if op.is_a(ops.Elementwise)]
        quantiles = [op.result for op in applied if op.as_a(ops.Elementwise).is_quantile]
        return self._activity.depending_on(quantiles, [x for op in applied for x in op.args])

    @functools.cached_property
    def _logarithms_before_exponents(self) -> set[Value]:
        exponents = [
            arg
            for op in self._storage.start
            for operand, arg in enumerate(op.args)
            if op.primitive.saturation(op, operand) is Saturation.EXPONENT
        ]
        return set(self._activity.leading_to(exponents, self._logarithms, []))

    def _is_saturated(self, value: Value, saturation: Saturation) -> bool:
        is_near = value in self._leading_to[saturation]
        return is_near and not self._activity.reaches_output_whole(value, saturation)

    @functools.cached_property
    def _leading_to(self) -> dict[Saturation, set[Value]]:
        """The values from which element-wise operations alone lead to each kind of saturation."""
        found: dict[Saturation, set[Value]] = {saturation: set() for saturation in Saturation}
        for op in sorted(self._storage.start, key=self._storage.start.__getitem__, reverse=True):
            if not op.is_a(ops.Elementwise, ops.Copy):
                continue
            is_logarithm = isinstance(op.primitive, ops.Elementwise) and op.primitive.is_logarithm
            for saturation, values in found.items():
                if is_logarithm and saturation is Saturation.DENOMINATOR:
                    continue  # too rare to be worth a test in every formula of that shape
                for operand, arg in enumerate(op.args):
                    if op.result in values or op.primitive.saturation(op, operand) is saturation:
                        values.add(arg)
        return found

    def _ask(self, question: Callable[[Op, int], Condition], value: Value, depth: int) -> Condition:
        """Put a question to the operation that makes a differentiated value, if it can tell."""
        op, storage = value.op, self._storage
        if op is None or op not in storage.start or not depth:
            return None
        if not self._activity.is_active(value):
            return None
        if storage.is_written(value) or any(storage.overwritten_after(a, op) for a in op.args):
            return None
        if op.is_a(ops.Copy, ops.Cast):
            return self._ask(question, op.args[0], depth)
        if (question, value) not in self._known:
            if op.is_a(ops.Elementwise):
                answer = question(op, depth - 1)
            else:
                answer = self._across_entries(question, op, depth - 1)
            self._known[question, value] = answer
        return self._known[question, value]

    def _across_entries(
        self, question: Callable[[Op, int], Condition], op: Op, depth: int
    ) -> Condition:
        """The answer for a view, a selection, a sum, or a product with a matrix of data."""
        adds_up = question in (self._zero, self._fixed)
        if op.is_a(ops.Matmul):
            if question == self._overflowed and any(_is_exponential(arg.op) for arg in op.args):
                return ops.apply("isinf", op.result)
            return self._empty_lines(op) if adds_up else None
        if op.is_a(ops.Pack, ops.Concatenate):
            return self._joined(question, op, depth) if adds_up else None
        primitive = op.primitive
        is_sum = isinstance(primitive, ops.Reduce | ops.Cumulative) and primitive.kind == "sum"
        if is_sum and question == self._overflowed and _is_exponential(op.args[0].op):
            return ops.apply("isinf", op.result)
        if op.is_a(ops.Broadcast):
            return self._ask(question, op.args[0], depth)
        if not (op.is_view or op.is_a(ops.Index, ops.Gather) or (is_sum and adds_up)):
            return None
        whole = op.args[0]
        if whole.op is None or whole.op.block is not op.block:
            return None  # each turn of a loop would test the whole array
        inner = self._ask(question, whole, depth)
        if inner is None:
            return None
        inner = ops.broadcast(inner, ops.shape(whole))
        if isinstance(primitive, ops.Reduce):
            return ops.reduce("all", inner, primitive.axes, primitive.keepdims)
        if isinstance(primitive, ops.Cumulative):
            others = ops.cast(is_not(inner), INT.dtype)
            return ops.apply("equal", ops.cumulative("sum", others, primitive.axis), 0)
        return moved_like(op, inner)

    def _joined(self, question: Callable[[Op, int], Condition], op: Op, depth: int) -> Condition:
        """Parts that are data discard their terms anyway, so nothing is claimed of them."""
        if any(arg.op is not None and arg.op.block is not op.block for arg in op.args):
            return None
        answers = [self._ask(question, arg, depth) for arg in op.args]
        if all(answer is None for answer in answers):
            return None
        parts = [as_value(False) if answer is None else answer for answer in answers]
        parts = [
            ops.broadcast(part, ops.shape(arg)) if arg.ndim else ops.cast(part, BOOL.dtype)
            for part, arg in zip(parts, op.args)
        ]
        return builder.emit(op.primitive, parts, [Array(BOOL.dtype, op.result.dims)]).result

    def _empty_lines(self, op: Op) -> Condition:
        """Where a product with a matrix of data is zero, because a line of the data is."""
        a, b = op.args
        if self._is_data(a) and a.ndim > 1:
            return ops.reduce("all", ops.apply("equal", a, 0), [a.ndim - 1], b.ndim > 1)
        if self._is_data(b) and b.ndim > 1:
            return ops.reduce("all", ops.apply("equal", b, 0), [b.ndim - 2], a.ndim > 1)
        return None

    def _is_data(self, value: Value) -> bool:
        return not isinstance(value, Const) and not self._activity.is_active(value)

    def _is_zero(self, value: Value, depth: int) -> Condition:
        if self._is_data(value) or is_const(value, 0):
            return ops.apply("equal", value, 0)
        return self._ask(self._zero, value, depth)

    def _zero(self, op: Op, depth: int) -> Condition:
        """Where constant data makes the result zero."""
        function = ops.function_of(op)
        if function is np.multiply:
            return _any(self._is_zero(arg, depth) for arg in op.args)
        has_offset = any(isinstance(arg, Const) and arg.value != 0 for arg in op.args)
        if function is np.log or (function in (np.add, np.subtract) and has_offset):
            fixed = self._inherits_fixed(op, depth)  # as in `1 - exp(-k * t)`
            return None if fixed is None else fixed & ops.apply("equal", op.result, 0)
        if function in (np.add, np.subtract, np.hypot):
            return _all([self._is_zero(arg, depth) for arg in op.args])
        if function is np.power:
            base = self._is_zero(op.args[0], depth)
            is_real = op.args[1].dtype.kind != "c"
            return base & (op.args[1] > 0) if base is not None and is_real else None
        if op.is_a(ops.Where):  # a zero that is chosen outright discards the term by itself
            sides = [self._ask(self._zero, arg, depth) for arg in op.args[1:]]
            known = [False if side is None else side for side in sides]
            return ops.where(op.args[0], *known) if any(sides) else None
        if function is np.divide or keeps_zero(function):
            return self._is_zero(op.args[0], depth)
        return None

    def _fixed(self, op: Op, depth: int) -> Condition:
        """Where the result owes nothing to what is differentiated."""
        is_power_of_data = ops.function_of(op) is np.power and self._is_data(op.args[0])
        of_one = ops.apply("equal", op.args[0], 1) if is_power_of_data else None
        return _any([self._zero(op, depth), self._inherits_fixed(op, depth), of_one])

    def _inherits_fixed(self, op: Op, depth: int) -> Condition:
        moving = [arg for arg in op.args if self._activity.is_active(arg)]
        return _all([self._ask(self._fixed, arg, depth) for arg in moving])

    def _endless(self, value: Value) -> Condition:
        """Where a value is infinite for another reason than a pole."""
        return _any(
            self._ask(cause, value, _DEPTH) for cause in (self._overflowed, self._over_zero)
        )

    def _over_zero(self, op: Op, depth: int) -> Condition:
        """Where it divides by a zero among the data. Counts and lone Python numbers are trusted."""
        function = ops.function_of(op)
        if function not in (np.add, np.subtract, np.multiply, np.divide, np.power, np.square):
            return None
        parts = op.args[:1] if function is np.divide else op.args
        causes = [self._ask(self._over_zero, arg, depth) for arg in parts]
        divisor = op.args[-1]
        is_measured = self._is_data(divisor) and not divisor.is_weak and divisor.dtype.kind == "f"
        if function is np.divide and is_measured:
            causes.append(ops.apply("equal", divisor, 0))
        elif function is np.divide:
            causes.append(self._ask(self._zero, divisor, depth))
        elif function is np.power and not isinstance(divisor, Const):  # as in `(t / s) ** -k`
            base = self._is_zero(op.args[0], depth)
            causes.append(None if base is None else base & ops.apply("isinf", op.result))
        return _any(causes)

    def _overflowed(self, op: Op, depth: int) -> Condition:
        """Where an exponential on the way to the result is infinite."""
        if _is_exponential(op):
            is_infinite, x = ops.apply("isinf", op.result), op.args[0]
            if x not in self._after_logarithms:
                return is_infinite
            # `1 / (1 + exp(-log(x)))` is not flat at 0
            causes = [ops.apply("isfinite", x), self._ask(self._infinite, x, depth)]
            return _all([is_infinite, _any(causes)])
        if (bound := op.as_a(ops.Elementwise).overflows_above) is not None:
            is_real = op.result.dtype.kind == "f"
            return ops.apply("isinf", op.result) & (op.args[-1] > bound) if is_real else None
        if ops.function_of(op) is np.power and not isinstance(op.args[1], Const):
            is_pole = ops.apply("equal", op.args[0], 0)
            return ops.apply("isinf", op.result) & is_not(is_pole)
        function = ops.function_of(op)
        parts = op.args[:1] if function is np.divide else op.args
        causes = [self._ask(self._overflowed, arg, depth) for arg in parts]
        is_product = function in (np.multiply, np.square) or (
            function is np.power and _is_at_least_one(op.args[1])
        )
        if is_product and any(causes):  # an exponential that is finite may still be too large
            moving = [arg for arg in op.args if not isinstance(arg, Const)]
            finite = [ops.apply("isfinite", arg) for arg in moving]
            causes.append(_all([ops.apply("isinf", op.result), *finite]))
        return _any(causes)

    def _underflowed(self, op: Op, depth: int) -> Condition:
        """Where an exponential among its factors is zero, or one that it divides by is infinite."""
        function = ops.function_of(op)
        if function in (np.multiply, np.divide):
            factors = op.args[:1] if function is np.divide else op.args
            causes = [self._ask(self._underflowed, arg, depth) for arg in factors]
            huge = self._ask(self._overflowed, op.args[1], depth) if function is np.divide else None
            if huge is not None:
                causes.append(huge & ops.apply("equal", op.result, 0))
            return _any(causes)
        if function not in (np.exp, np.exp2):
            return None
        is_zero = ops.apply("equal", op.result, 0)
        if op.args[0] in self._after_logarithms:  # `exp(log(x))` is not flat at 0
            return is_zero & ops.apply("isfinite", op.args[0])
        return is_zero

    def _infinite(self, op: Op, depth: int) -> Condition:
        """Where constant data makes the result infinite."""
        if op.as_a(ops.Elementwise).is_logarithm:
            return self._is_zero(op.args[0], depth)
        function = ops.function_of(op)
        if function not in (np.add, np.subtract, np.multiply, np.negative, np.divide):
            return None
        if any(map(_is_infinity, op.args)):
            return ops.apply("isinf", op.result)
        # Infinities are looked for where the edges of bins come in, and not in every factor.
        return _any(
            ops.apply("isinf", arg)
            if self._is_data(arg) and arg.dtype.kind == "f" and function is not np.multiply
            else self._ask(self._infinite, arg, depth)
            for arg in (op.args[:1] if function is np.divide else op.args)
        )


def _without_false_flatness(op: Op, operand: int, term: Value, seed: Value) -> Value:
    """The slope of 0 in `log(exp(800))` is not one that flattens the overflow."""
    primitive = op.as_a(ops.Elementwise)
    if not (primitive.is_steep or primitive.is_slow) or primitive.chooses:
        return term
    are_infinite = ops.apply("isinf", op.result) & ops.apply("isinf", op.args[operand])
    vanishes = ops.apply("equal", term, 0) & ops.apply("not_equal", seed, 0)
    return ops.where(are_infinite & vanishes, math.nan, term)


def _has_constant_slopes(op: Op) -> bool:
    function = ops.function_of(op)
    is_scaling = function is np.multiply and any(
        isinstance(arg, Const) and not _is_infinity(arg) for arg in op.args
    )
    return (
        is_scaling or op.is_a(ops.Where, ops.Cast) or function in (np.add, np.subtract, np.negative)
    )


def _is_infinity(value: Value) -> bool:
    return isinstance(value, Const) and value.dtype.kind == "f" and bool(np.isinf(value.value))


def _is_exponential(op: Op | None) -> bool:
    if op is None or not op.is_a(ops.Elementwise):
        return False
    return op.as_a(ops.Elementwise).outgrown_by is Saturation.DENOMINATOR


def _is_at_least_one(exponent: Value) -> bool:
    return isinstance(exponent, Const) and exponent.dtype.kind != "c" and exponent.value >= 1


def _any(conditions: Iterable[Condition]) -> Condition:
    known = list(dict.fromkeys(condition for condition in conditions if condition is not None))
    return functools.reduce(operator.or_, known) if known else None


def _all(conditions: Sequence[Condition]) -> Condition:
    known = [condition for condition in conditions if condition is not None]
    if not known or len(known) < len(conditions):
        return None
    return functools.reduce(operator.and_, dict.fromkeys(known))
