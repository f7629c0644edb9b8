"""Python's operators, truth and comparisons, on any of the interpreter's values."""

from __future__ import annotations

import ast
import collections
import enum
import functools
import math
import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from srcad import ops
from srcad.errors import UnsupportedError
from srcad.frontend.foreign import callbacks, effects, folding, showing
from srcad.frontend.model import flow, lifting, promotion, registry, unwinding
from srcad.frontend.model.trace import fail, refuse, trace
from srcad.frontend.model.values import (
    UNBOUND,
    Bound,
    Choice,
    Datum,
    Host,
    Intrinsic,
    Items,
    Method,
    Range,
    is_array,
    is_dict,
    is_instance,
    is_list,
    is_numeric,
    is_object,
    is_static,
    plain,
)
from srcad.frontend.numpy import arrays, identity, ufuncs
from srcad.frontend.python import (
    attributes,
    calls,
    classes,
    float_errors,
    iteration,
    membership,
    namespaces,
    packing,
    sameness,
)
from srcad.ir.nodes import Value, as_value
from srcad.ir.primitive import Effect
from srcad.ir.types import BOOL

BINARY: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "remainder",
    ast.Pow: "power",
    ast.MatMult: "matmul",
    ast.BitAnd: "bitwise_and",
    ast.BitOr: "bitwise_or",
    ast.BitXor: "bitwise_xor",
    ast.LShift: "left_shift",
    ast.RShift: "right_shift",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
}
UNARY: dict[type, str] = {ast.USub: "negative", ast.UAdd: "positive", ast.Invert: "invert"}
FUNCTIONS = {
    name: primitive.operator.function
    for name, primitive in ops.ELEMENTWISE.items()
    if primitive.operator is not None and primitive.operator.serves_arrays
}
FUNCTIONS["matmul"] = operator.matmul
IN_PLACE = {name: vars(operator).get(f"i{f.__name__.rstrip('_')}") for name, f in FUNCTIONS.items()}

_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}


def _stem(name: str) -> str:
    return FUNCTIONS[name].__name__.rstrip("_")


def _numerically(name: str, *operands: Datum) -> Any:
    compute = Intrinsic(lambda: ufuncs.arithmetic(name, [*map(arrays.operand, operands)]))
    result = promotion.computed(FUNCTIONS[name], operands, lambda: calls.call(compute, []))
    if promotion.is_users_arithmetic():
        float_errors.check(FUNCTIONS[name], operands, {}, result)
    return result


def unary(name: str, operand: Datum) -> Any:
    def apply(value: Datum) -> Any:
        if (method := attributes.special(value, f"__{_stem(name)}__")) is not None:
            return calls.call(method, [])
        if isinstance(value, Value) and is_numeric(value):
            return _numerically(name, value)
        return _by_python(name, value)

    return flow.each_option(apply, callbacks.typed(operand))


def binary(name: str, left: Datum, right: Datum) -> Any:
    def apply(a: Datum, b: Datum) -> Any:
        with promotion.doubting_errors(a, b):
            return _binary(name, a, b)

    left, right = callbacks.typed(left), callbacks.typed(right)
    if is_array(left) or is_array(right):
        left, right = arrays.in_one_dtype(left), arrays.in_one_dtype(right)
    return flow.each_option(apply, left, right)


def _as_plain_number(name: str, value: Datum, other: Datum) -> Any:
    """An opaque instance of a subclass of `float` or `int`, if it meets `other` as they do."""
    is_opaque = isinstance(value, Host) or is_object(value)
    if not is_opaque or not isinstance(other, Value) or not is_numeric(other):
        return value
    cls, stem = attributes.class_of(value), _stem(name)
    base = float if isinstance(value, Host) else int
    hooks: tuple[str, ...] = (f"__{stem}__", f"__{_MIRRORED.get(stem, f'r{stem}')}__")
    hooks += ("__float__", "__array__", "__array_ufunc__", "__array_priority__", "__array_wrap__")
    is_plain = all(getattr(cls, hook, UNBOUND) is getattr(base, hook, UNBOUND) for hook in hooks)
    is_wide = np.result_type(other.dtype, 1.0) in (np.float64, np.complex128)  # it is not weak
    if not (issubclass(cls, base) and is_plain and is_wide):
        return value
    if isinstance(value, Host):
        return lifting.lift(trace.signature.step(value.origin, "apply", float))
    is_member = issubclass(cls, enum.Enum) and other.dtype.kind in "fc"
    return callbacks.typed(callbacks.call_back(operator.index, [value], {})) if is_member else value


def _binary(name: str, a: Datum, b: Datum) -> Any:
    a, b = _as_plain_number(name, a, b), _as_plain_number(name, b, a)
    if is_numeric(a) and is_numeric(b):
        is_foreign = trace.dialect is not None and not trace.is_in_library()
        if is_foreign and (result := trace.dialect(name, a, b)) is not NotImplemented:
            return result
        return (
            callbacks.evaluate(FUNCTIONS[name], [a, b], {})
            if is_static((a, b))
            else _numerically(name, a, b)
        )
    meets_object = is_numeric(a) and not as_value(a).is_weak and attributes.is_followed(b)
    if meets_object and (result := _numpy_meets_object(name, a, b)) is not NotImplemented:
        return result
    return _first_answer(_candidates(name, a, b), lambda: _without_methods(name, a, b))


def _candidates(name: str, a: Datum, b: Datum) -> list[Callable[[], Any]]:
    """The calls of special methods that Python would try, in its order."""
    stem = _stem(name)
    forward, reflected = f"__{stem}__", f"__{_MIRRORED.get(stem, f'r{stem}')}__"
    left, right = attributes.class_of(a), attributes.class_of(b)
    tries: list[Callable[[], Any]] = [functools.partial(_ask, a, forward, b, name)]
    if left is not right or stem in _MIRRORED:
        overrides = getattr(right, reflected, None) is not getattr(left, reflected, None)
        goes_first = left in right.__mro__[1:] and (overrides or stem in _MIRRORED)
        tries.insert(0 if goes_first else 1, functools.partial(_ask, b, reflected, a, name))
    return tries


def _ask(receiver: Datum, special: str, other: Datum, name: str) -> Any:
    method = attributes.special(receiver, special)
    if _is_flag_operator(receiver, special) and is_static(other):
        return callbacks.evaluate(getattr(receiver, special), [other], {})
    if method is None and (base := _inherited_comparison(receiver, special)) is not None:
        return _compare_as(base, receiver, special, other)
    if method is None and special == "__ne__":
        return flow.each_option(
            lambda same: same if same is NotImplemented else negation(truth(same)),
            _ask(receiver, "__eq__", other, name),
        )
    is_inherited = isinstance(method, Bound) and isinstance(method.function, Method)
    is_numpy = _is_numpy(other, name) or attributes.class_of(other) is np.ndarray  # even if opaque
    if method is None or (is_inherited and _is_sequence(receiver) and is_numpy):
        return NotImplemented
    return calls.call(method, [other])


def _is_flag_operator(receiver: Datum, special: str) -> bool:
    if not isinstance(receiver, enum.Flag) or special not in vars(enum.Flag):
        return False
    return getattr(type(receiver), special) is vars(enum.Flag)[special]


def _inherited_comparison(receiver: Datum, special: str) -> type | None:
    """The base that answers for a subclass of `tuple` or `str`, ahead of any reflected method."""
    if special.strip("_") not in _MIRRORED or type(receiver) in (tuple, str):
        return None
    own = getattr(type(receiver), special)
    return next((base for base in (tuple, str) if own is getattr(base, special)), None)


def _compare_as(base: type, receiver: Any, special: str, other: Any) -> Any:
    if not issubclass(type(other), base):
        return NotImplemented
    if base is str:
        return getattr(str, special)(receiver, other)
    name = next(name for name in BINARY.values() if special == f"__{_stem(name)}__")
    return binary(name, tuple(tuple.__iter__(receiver)), tuple(tuple.__iter__(other)))


def _first_answer(tries: Sequence[Callable[[], Any]], otherwise: Callable[[], Any]) -> Any:
    if not tries:
        return otherwise()
    result = tries[0]()
    options = result.options if isinstance(result, Choice) else (result,)
    if all(option is not NotImplemented for option in options):
        return result
    return flow.each_option(
        lambda one: _first_answer(tries[1:], otherwise) if one is NotImplemented else one, result
    )


def _numpy_meets_object(name: str, a: Datum, b: Datum) -> Any:
    """An array or a NumPy scalar leaves the operation to `b` only if that asks for it."""
    cls = attributes.class_of(b)
    if isinstance(b, enum.Enum | type) or getattr(cls, "__array_ufunc__", True) is None:
        return NotImplemented
    if issubclass(cls, np.ndarray):  # Python gives a subclass's reflected method the first turn
        return NotImplemented
    if issubclass(cls, np.generic):  # as a scalar does, but not an array
        return _numerically(name, a, b) if is_array(a) else NotImplemented
    if (override := attributes.special(b, "__array_ufunc__")) is not None:
        return calls.call(override, [getattr(np, name), "__call__", a, b])
    if attributes.get(b, "__array_priority__", None) is not None:
        return NotImplemented
    is_sequence = classes.has(cls, "__len__") and classes.has(cls, "__getitem__")
    is_numbers = classes.has(cls, "__array__") or issubclass(cls, float)
    if is_numbers or (is_sequence and not issubclass(cls, dict)):
        inherits = getattr(cls, "__rmul__", None) in (tuple.__rmul__, list.__rmul__)
        repeats = inherits and not _is_numpy(a, name)
        return NotImplemented if repeats else _numerically(name, a, b)
    if is_array(a) and a.ndim:
        refuse(
            f"NumPy would make an array of `{cls.__name__}` objects here",
            "Put the object on the left, or set `__array_ufunc__ = None` in its class.",
        )
    return NotImplemented


def _without_methods(name: str, a: Datum, b: Datum) -> Any:
    if not is_static((a, b)) and any(isinstance(one, enum.Enum) for one in (a, b)):
        a, b = arrays.without_enum(a), arrays.without_enum(b)
        if is_numeric(a) and is_numeric(b):
            return _numerically(name, a, b)
    if all(is_numeric(arrays.without_float_class(one)) for one in (a, b)):
        return _numerically(name, a, b)
    if (_is_sequence(a) and _is_numpy(b, name)) or (_is_sequence(b) and _is_numpy(a, name)):
        return packing.call(lambda operands: _numerically(name, *operands), [a, b])
    if name in ("equal", "not_equal") and not (is_array(a) or is_array(b)):
        if any(isinstance(one, Host | Fraction) or is_object(one) for one in (a, b)):
            given = [sameness.for_comparing(one) for one in (a, b)]
            return callbacks.call_back(FUNCTIONS[name], given, {}, effect=Effect.PURE)
        same = _equality(a, b)
        return _python_bool(same) if name == "equal" else negation(same)
    if ufuncs.compares(name) and _are_like_sequences(a, b) and not is_static((a, b)):
        items, refusal = flow.attempt(
            lambda: (iteration.unpack(a), iteration.unpack(b)), UnsupportedError
        )
        if refusal is None:  # or else only a run knows their lengths
            return _ordered(name, *items)
    return _by_python(name, a, b)


def by_method_name(special: str, receiver: Datum, args: Sequence[Datum]) -> tuple[Any] | None:
    """An operator of a plain array or container, called as a method. None if it is no operator."""
    for name in BINARY.values():
        stem = _stem(name)
        if special == f"__{stem}__" and (ufuncs.compares(name) or is_numeric(receiver)):
            is_set = issubclass(attributes.class_of(args[0]), set)
            other = args[0] if is_set else namespaces.payload(args[0])
            if is_instance(other) and attributes.class_of(args[0]) is dict:
                other = calls.call(dict, args)
            is_alike = _are_like_sequences(receiver, other) or (
                is_dict(receiver) and is_dict(other)
            )
            if is_alike or is_numeric(receiver):
                return (binary(name, receiver, other),)
            return (NotImplemented,)
        if special == f"__r{stem}__" and is_numeric(receiver):
            return (binary(name, args[0], receiver),)
        if special == f"__i{stem}__" and is_numeric(receiver):
            return (in_place(name, receiver, args[0]),)
    return None


def _is_sequence(value: Datum) -> bool:
    return is_list(value) or isinstance(value, tuple | range | Range)


def _is_numpy(value: Datum, name: str) -> bool:
    """Whether NumPy takes over when this meets a sequence. Its scalars leave `*` to Python."""
    return is_array(value) or (
        is_numeric(value) and not as_value(value).is_weak and name != "multiply"
    )


def _by_python(name: str, *operands: Datum) -> Any:
    if is_static(operands):
        return callbacks.evaluate(FUNCTIONS[name], operands, {})
    if name == "multiply" and _repeats_text_by_float(operands):
        fail(TypeError, "can't multiply sequence by non-int of type 'float'")
    is_repeated = name == "multiply" and attributes.class_of(operands[-1]) is str
    is_text = attributes.class_of(operands[0]) is str and name in ("add", "remainder", "multiply")
    if is_text or (is_repeated and is_numeric(operands[0]) and not is_array(operands[0])):
        return callbacks.text(FUNCTIONS[name], operands)
    is_opaque = any(isinstance(v, Host | Fraction) or is_object(v) for v in operands)
    if is_opaque or ufuncs.compares(name) or _constant_may_answer(name, operands):
        return callbacks.call_back(
            FUNCTIONS[name], operands, {}, None, effects.of_reading(*operands)
        )
    kinds = " and ".join(f"'{attributes.class_of(value).__name__}'" for value in operands)
    fail(TypeError, f"unsupported operand type(s) for {_stem(name)}: {kinds}")


def _repeats_text_by_float(operands: Sequence[Datum]) -> bool:
    classes = set(map(attributes.class_of, operands))
    return str in classes and not classes.isdisjoint((float, np.float64, np.float32))


def _constant_may_answer(name: str, operands: Sequence[Datum]) -> bool:
    """Whether one of them, such as a `timedelta`, has the operator in code that is not followed."""
    return any(
        is_static(one)
        and not (is_numeric(one) or isinstance(one, tuple) or attributes.special(one, special))
        and classes.defines(type(one), special)
        for one, special in zip(operands, (f"__{_stem(name)}__", f"__r{_stem(name)}__"))
    )


def _are_like_sequences(a: Datum, b: Datum) -> bool:
    return (isinstance(a, tuple) and isinstance(b, tuple)) or (is_list(a) and is_list(b))


def _equality(a: Datum, b: Datum) -> Any:
    if is_static((a, b)):
        folding.guard(operator.eq, [a, b], {})
        return a == b
    if is_dict(a) and is_dict(b):
        left, right = namespaces.entries(a), namespaces.entries(b)
        is_ordered = a.cls is b.cls is collections.OrderedDict
        if left.keys() != right.keys() or (is_ordered and list(left) != list(right)):
            return False
        return _all_equal([(left[key], right[key]) for key in left])
    if _are_like_sequences(a, b):
        first, second = iteration.unpack(a), iteration.unpack(b)
        return len(first) == len(second) and _all_equal(list(zip(first, second)))
    if type(a) is Bound and type(b) is Bound:  # a partial equals only itself
        pairs = zip((a.function, *a.args), (b.function, *b.args))
        return len(a.args) == len(b.args) and all(
            x == y or sameness.are_identical(x, y) for x, y in pairs
        )
    if attributes.class_of(a) is attributes.class_of(b) and isinstance(a, range | Range | slice):
        return truth(callbacks.call_back(operator.eq, [a, b], {}, effect=Effect.PURE))
    return sameness.are_identical(a, b)


@registry.intrinsic()
def same_item(a: Datum, b: Datum) -> Any:
    """How containers compare their items: an object equals itself, whatever its `==` says."""
    if any(isinstance(one, Choice) for one in (a, b)):
        return flow.each_option(same_item, a, b)
    if a is b:
        return True
    for constant, other in ((a, b), (b, a)):
        if isinstance(constant, float) and math.isnan(constant):
            sameness.refuse_if_it_may_be_that_nan(other)
    return truth(binary("equal", a, b))


def _all_equal(pairs: Sequence[tuple[Datum, Datum]]) -> Any:
    same: Any = True
    for x, y in pairs:
        if all(is_numeric(one) and not is_array(one) for one in (x, y)):
            same = plain(as_value(same) & same_item(x, y))
        else:  # comparing these may raise or run the user's code
            same = flow.branch(same, functools.partial(same_item, x, y), lambda: False)
    return same


def _ordered(name: str, left: Sequence[Datum], right: Sequence[Datum]) -> Any:
    """Sequences are in the order of their first items that differ."""
    if not (left and right):
        return FUNCTIONS[name](len(left), len(right))
    return flow.branch(
        same_item(left[0], right[0]),
        lambda: _ordered(name, left[1:], right[1:]),
        lambda: binary(name, left[0], right[0]),
    )


def compare(op: ast.cmpop, left: Datum, right: Datum) -> Any:
    if isinstance(op, ast.Is | ast.IsNot):
        result = flow.each_option(
            sameness.are_identical, callbacks.typed(left), callbacks.typed(right)
        )
    elif isinstance(op, ast.In | ast.NotIn):
        result = flow.each_option(membership.contains, callbacks.typed(right), left)
    else:
        return binary(BINARY[type(op)], left, right)
    return negation(result) if isinstance(op, ast.IsNot | ast.NotIn) else _python_bool(result)


def in_place(name: str, left: Datum, right: Datum) -> Any:
    """Augmented assignment. The result is what the target is then bound to."""

    def update(target: Datum, value: Datum) -> Any:
        if is_array(target):
            operand = arrays.operand(value)
            if promotion.is_users_arithmetic() and float_errors.watched():
                _numerically(name, target, operand)  # for its error alone
            if operand.ndim > target.ndim or not ufuncs.accumulate(target, [], name, operand):
                ufuncs.write_into(target, ufuncs.arithmetic(name, [target, operand]))
            return target
        if name == "add" and attributes.class_of(target) is collections.deque:
            target = calls.call(list, [target]) if _is_numpy(value, name) else target
        if is_list(target) and name in ("add", "multiply") and _is_numpy(value, name):
            return binary(name, target, value)  # the array's reflected method comes first
        method = attributes.special(target, f"__i{_stem(name)}__")
        tries = [] if method is None else [lambda: calls.call(method, [value])]
        return _first_answer(tries, lambda: binary(name, target, value))

    def run(operands: list[Datum]) -> Any:
        return calls.call(Intrinsic(update), operands)

    def apply(target: Datum, value: Datum) -> Any:
        identity.insist_if_shared(target)
        with promotion.doubting_errors(target, value):
            if is_array(target) and target.dtype.kind in "biu":
                return packing.call(run, [target, value])
            return run([target, value])

    return flow.each_option(apply, callbacks.typed(left), right)


def _python_bool(condition: Datum) -> Any:
    """Unlike NumPy's, these add up."""
    return plain(ops.cast(truth(condition), BOOL.dtype, weak=True))


def negation(condition: Datum) -> Any:
    return plain(ops.apply("logical_not", condition))


def truth(value: Datum) -> Any:
    """`bool(value)`, as a Python bool or a boolean scalar."""
    return flow.each_option(_truth, value)


def _truth(value: Datum) -> Any:
    if isinstance(value, Host) or is_object(value):
        return showing.asked(bool, value, BOOL, effects.of_reading(value))
    if isinstance(value, Value):
        if value.is_array:
            message = "The truth value of an array with more than one element is ambiguous"
            unwinding.require(ops.apply("equal", arrays.size(value), 1), ValueError, message)
            value = ops.index(value, [0] * value.ndim)
        return value if value.dtype.kind == "b" else plain(ops.apply("not_equal", value, 0))
    if (method := attributes.special(value, "__bool__")) is not None:
        answer = callbacks.typed(calls.call(method, []))
        member = classes.find(value.cls, "__bool__") if is_instance(value) else None
        is_own = member is not None and not lifting.is_platform(member.owner)
        return flow.each_option(_as_bool if is_own else truth, answer)
    is_sized = is_list(value) or is_dict(value) or isinstance(value, Items)
    if is_sized or attributes.class_of(value) is range or attributes.special(value, "__len__"):
        return truth(calls.call(len, [value]))
    return callbacks.evaluate(bool, [value], {}) if isinstance(value, str) else bool(value)


def _as_bool(answer: Datum) -> Any:
    promotion.doubt(answer)
    if (cls := attributes.class_of(answer)) is not bool:
        fail(TypeError, f"__bool__ should return bool, returned {cls.__name__}")
    return truth(answer)
