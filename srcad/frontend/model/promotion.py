"""Numbers whose type depends on the path, such as a sum that starts as `0`.

A merge gives such a number the wider type, which keeps its code free of branches, and notes what
else it may be. Arithmetic hands the note on. Where the difference could show, the pass starts
again, and those merges keep the types apart as a choice. If a choice is refused, so are the runs in
which the number may be of the narrow type.
"""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from srcad import ops
from srcad.errors import UnsupportedError
from srcad.frontend.model import flow, specialising, unwinding
from srcad.frontend.model.trace import Raised, Restart, trace
from srcad.frontend.model.values import Choice, Datum, Place, is_array, is_numeric, plain
from srcad.ir.nodes import Const, Value, as_value
from srcad.ir.types import FLOAT, PYTHON_TYPES, Scalar, Type, scalar_type

Forms = dict[Type, Any]  # the types that a number may have, each with its value if that is fixed
_DIVISIONS = (operator.truediv, operator.floordiv, operator.mod)
_EXACT = (operator.floordiv, operator.mod, operator.sub, operator.eq, operator.ne)
_LIBRARIES = ("numpy", "scipy", "srcad")
_BUILTINS = "srcad.library.python"
_LISTS: Place = ("lists",)  # stands for every merge that a list makes of its items
_ARRAYS: Place = ("arrays",)  # and for every array whose dtype or rank the data decides
_UNUSUAL_ARRAY = (
    "cannot follow this array, whose dtype or rank the data decides\n"
    "Give `otypes`, make every result a float, or `reshape` a list of rows that may be empty."
)
_AMBIGUOUS_DIVISION = (
    "this divides by zero, which raises for Python's numbers and not for NumPy's, and the path "
    "decides which these are\nTest the divisor with `if`, or start a sum from `np.float64(0)`."
)
_AMBIGUOUS_TYPE = (
    "the path decides the type of a number here, and the types cannot be kept apart\n"
    "Convert it with `float(...)` where it is chosen."
)


@dataclasses.dataclass(frozen=True, eq=False)
class Promotion:
    forms: Forms
    site: Place
    sources: tuple[Promotion, ...]
    # It is narrow only until a loop first changes it, so a choice would slow the loop for nothing.
    is_running_total: bool


def _site() -> Place:
    return tuple(part for part in trace.site() if not isinstance(part, tuple))


def is_users_arithmetic() -> bool:
    """Python's builtins hand on the user's numbers. The rest of the library states its types."""
    closure = trace.frames[-1][0].closure if trace.frames else None
    if closure is None:
        return False
    module = str(closure.function.__globals__.get("__name__"))
    return module.startswith(_BUILTINS) or module.partition(".")[0] not in _LIBRARIES


def _of(values: Iterable[Datum]) -> tuple[Promotion, ...]:
    return tuple(trace.promoted[v] for v in values if isinstance(v, Value) and v in trace.promoted)


def _forms(number: Datum) -> Forms:
    value = as_value(number)
    if value in trace.promoted:
        return dict(trace.promoted[value].forms)
    return {value.type: value.value if isinstance(value, Const) else None}


def _add(forms: Forms, type_: Type, known: Any) -> None:
    forms[type_] = known if type_ not in forms or forms[type_] == known else None


def _keeps_some_apart() -> bool:
    return bool(trace.hints.unpromoted) and trace.hints.promotes_because is None


def is_allowed(a: Type, b: Type) -> bool:
    """Whether the merge at hand may give numbers of these types a common one."""
    if a == b or not _keeps_some_apart() or not isinstance(a, Scalar):
        return True
    return not is_users_arithmetic() or _site() not in trace.hints.unpromoted


def is_kept_apart(value: Datum) -> bool:
    """Whether it is a choice that an earlier merge has made in place of a promotion."""
    if not isinstance(value, Choice) or not _keeps_some_apart():
        return False
    return sum(is_numeric(option) and not is_array(option) for option in value.options) > 1


def note_merge(phi: Value, numbers: Sequence[Datum], by_loop: bool) -> bool:
    """Note that `phi` is one of `numbers`. Says whether that is more than was known of it."""
    if not isinstance(phi.type, Scalar) or not is_users_arithmetic():
        return False
    forms: Forms = {phi.type: None}
    for number in filter(is_numeric, numbers):
        for type_, known in _forms(number).items():
            _add(forms, type_, known)
    if len(forms) == 1:
        return False
    before, sources = _forms(phi), _of(numbers)
    starts_narrow = by_loop and is_numeric(numbers[0]) and as_value(numbers[0]).type != phi.type
    starts_narrow &= not trace.loops or trace.loops[-1].site[-1] != "recursion"
    is_total = starts_narrow or any(source.is_running_total for source in sources)
    trace.promoted[phi] = Promotion(forms, _site(), sources, is_total)
    return repr(forms) != repr(before)


def types_of(number: Datum) -> list[Scalar]:
    """Those that it may have, the one that it is compiled in first."""
    return [
        type_ for type_ in (as_value(number).type, *_forms(number)) if isinstance(type_, Scalar)
    ]


def is_running_total(number: Datum) -> bool:
    return any(promotion.is_running_total for promotion in _of([number]))


def lists_keep_types() -> bool:
    return _LISTS in trace.hints.unpromoted and trace.hints.promotes_because is None


def needs_arrays_apart(differs: Any) -> bool:
    """Whether to make a choice of two arrays, where a rare condition changes the dtype or rank.

    That waits for a run that needs one. If a choice cannot be followed, such a run is refused.
    """
    if plain(differs) is False:
        return False
    is_usual = ops.apply("logical_not", differs)
    if trace.hints.promotes_because:
        ops.require(is_usual, UnsupportedError, _UNUSUAL_ARRAY)
        return False
    can_wait = _ARRAYS not in trace.hints.unpromoted and "rule" not in trace.path
    if can_wait and (check := specialising.assumption()) is not None:
        check(is_usual)
        return False
    trace.hints.unpromoted.add(_ARRAYS)
    return True


def doubt_lists() -> None:
    """Start again, with lists that keep the type of each number."""
    if trace.hints.promotes_because is not None:
        require_wide(False)
    elif _LISTS not in trace.hints.unpromoted:
        trace.hints.unpromoted.add(_LISTS)
        raise Restart


def note_item(item: Value, narrow: Sequence[Scalar]) -> None:
    """Note that a number from a list may stand for one of a narrower kind."""
    if any(type_.dtype.kind != "f" for type_ in narrow):
        trace.promoted_integer = True
        if trace.hints.keeps_integers:
            doubt_lists()
    forms: Forms = dict.fromkeys((item.type, *narrow))
    trace.promoted[item] = Promotion(forms, _LISTS, (), is_running_total=False)


def doubt(*values: Datum) -> None:
    """Start again, with the types of these numbers kept apart."""
    if trace.hints.promotes_because is not None:
        for value in (as_value(value) for value in values if _of([value])):
            for type_, known in _forms(value).items():
                require_wide(type_ == value.type or _cannot_be(value, type_, known))
    elif not (sites := _sites_behind(values)) <= trace.hints.unpromoted:
        trace.hints.unpromoted |= sites
        raise Restart


def require_wide(holds: Any) -> None:
    ops.require(holds, UnsupportedError, _AMBIGUOUS_TYPE)


def _cannot_be(value: Value, narrow: Any, known: Any) -> Any:
    if known is not None:
        return ops.apply("not_equal", value, known)
    return narrow.dtype.kind != value.dtype.kind and needs_its_kind(value)


def needs_its_kind(number: Value) -> Value:
    """Whether no number of a narrower kind is equal to it."""
    if number.dtype.kind == "c":
        return ops.apply("not_equal", ops.apply("imag", number), 0.0)
    if number.dtype.kind == "f":
        return ops.apply("not_equal", ops.apply("floor", number), number)
    return (number < 0) | (number > 1)


def _sites_behind(values: Iterable[Datum]) -> set[Place]:
    pending, found = list(_of(values)), set()
    while pending:
        promotion = pending.pop()
        if promotion not in found:
            found.add(promotion)
            pending += promotion.sources
    return {promotion.site for promotion in found}


def may_be_rounded(number: Datum) -> bool:
    """Whether it may be an integer that no float holds. A check makes sure that it is not."""
    value = as_value(number)
    integers = [known for type_, known in _forms(value).items() if _is_long_integer(type_)]
    if all(known is not None for known in integers):
        return any(int(float(known)) != known for known in integers)
    if trace.hints.is_final or "rule" in trace.path:
        return False
    if (check := specialising.assumption()) is None:
        return True
    size = ops.apply("absolute", ops.cast(value, FLOAT.dtype, weak=True))
    check(ops.apply("logical_not", (size >= 2.0**53) & (size <= 2.0**64)))
    return False


def _is_long_integer(type_: Type) -> bool:
    return isinstance(type_, Scalar) and type_.dtype.kind in "iu" and type_.dtype.itemsize == 8


def mind_digits(*numbers: Datum) -> None:
    """Their last digits are about to matter, and a merge may have made floats of huge integers."""
    for number in numbers:
        is_merged = any(promotion.site != _LISTS for promotion in _of([number]))
        if is_merged and as_value(number).dtype.kind == "f" and may_be_rounded(number):
            doubt(number)


def mind_signs(*numbers: Datum) -> None:
    """The sign of a zero is about to matter. Arithmetic gives none to an integer."""
    for number in numbers:
        if not (isinstance(number, Value) and _of([number]) and ops.function_of(number.op)):
            continue
        if any(_is_long_integer(type_) and not n for type_, n in _forms(number).items()):
            _observe(number)


def test_class(value: Datum, wanted: Any) -> None:
    if _of([value]):
        answers = {isinstance(_sample(type_), wanted) for type_ in _forms(value)}
        if len(answers) > 1:
            doubt(value)


def read_attribute(value: Datum, name: str) -> None:
    """Code that asks a running total for what only NumPy's numbers have takes it to be one."""
    for promotion in _of([value]):
        found = {type_: hasattr(_sample(type_), name) for type_ in promotion.forms}
        differs = len(set(found.values())) > 1
        if promotion.is_running_total:
            shows = differs and not found[as_value(value).type]
        else:
            shows = differs or name in ("dtype", "__class__")
        if shows:
            doubt(value)


@contextlib.contextmanager
def doubting_errors(*values: Datum) -> Iterator[None]:
    """An operation that rejects a wide type may accept the narrow one."""
    try:
        yield
    except Raised:
        doubt(*values)
        raise


def give_way_to(refusal: UnsupportedError) -> bool:
    """Whether to try again with every merge promoting, since a choice may be what is refused."""
    hints = trace.hints
    if trace.packs_narrowly and refusal.position not in (None, *hints.refused):
        hints.packs_wide_because = refusal.position  # which gives up less
        hints.lists.clear()  # they may be laid out for arrays of several dtypes
        return True
    if hints.promotes_because == refusal.position and hints.promotes_because is not None:
        hints.promotes_because = hints.packs_wide_because = None  # it is refused either way
        return False
    is_new = refusal.position is not None and refusal.position not in hints.refused
    if not hints.unpromoted or hints.promotes_because is not None or not is_new:
        if hints.packs_wide_because == refusal.position:
            hints.packs_wide_because = None
        return False
    hints.promotes_because = refusal.position
    for site, (why, _) in hints.why_unrolled.items():
        if why in refusal.reason and not hints.decided:  # a choice may have unrolled the loop
            hints.unrolled.discard(site)
    return True


def _observe(value: Value) -> None:
    """Its type is about to matter. A running total stays as it is until a run finds it narrow."""
    promotion = trace.promoted[value]
    narrow = [known for type_, known in promotion.forms.items() if type_ != value.type]
    site = (*_site(), "narrow")
    can_wait = not trace.hints.is_final and site not in trace.hints.observed
    if not (promotion.is_running_total and can_wait) or any(known is None for known in narrow):
        return doubt(value)
    for known in narrow:
        is_wide = ops.apply("not_equal", value, known)
        flow.branch(is_wide, lambda: None, lambda: specialising.report(site, "value", True))


def hand_to_python(values: Iterable[Value], shows_class: bool = False) -> None:
    """Python code is about to get these. NumPy's numbers pass for Python's of the same dtype."""
    for value in values if trace.promoted and is_users_arithmetic() else ():
        if value in trace.promoted and (shows_class or _has_other_dtype(value)):
            _observe(value)


def store(values: Iterable[Value]) -> None:
    """These are about to be returned, or left in an outside object."""
    for value in values:
        if value in trace.promoted and _has_other_dtype(value):
            _observe(value)


def _has_other_dtype(value: Value) -> bool:
    promotion = trace.promoted[value]
    dtypes = {type_.dtype for type_ in promotion.forms if isinstance(type_, Scalar)}
    return len({dtype.kind for dtype in dtypes} if promotion.is_running_total else dtypes) > 1


def fill_array(result: Datum, args: Sequence[Datum], numbers_too: bool) -> None:
    """A function of NumPy's has made `result`, whose dtype may be that of a promoted argument."""
    if not (
        isinstance(result, Value) and is_numeric(result) and _of(args) and is_users_arithmetic()
    ):
        return
    if not (result.is_array or numbers_too):
        return
    if not result.ndim and any(promotion.is_running_total for promotion in _of(args)):
        return
    others = [as_value(a) for a in args if is_numeric(a) and not _of([a])]
    if not any(other.dtype == result.dtype for other in others):
        hand_to_python(
            a for a in args if isinstance(a, Value) and _of([a]) and a.dtype == result.dtype
        )


def computed(function: Callable[..., Any], args: Sequence[Datum], emit: Callable[[], Any]) -> Any:
    """`emit()`, which applies the operator or ufunc `function` to `args` in their wide types."""
    sources = _of(args) if trace.promoted else ()
    if not sources or not all(map(is_numeric, args)) or not is_users_arithmetic():
        return emit()
    operands = [as_value(arg) for arg in args]
    is_total = any(source.is_running_total for source in sources)
    if function in _EXACT and all(any(map(_is_long_integer, _forms(v))) for v in operands):
        mind_digits(*operands)
    wide = _outcome(function, [(operand.type, None) for operand in operands])
    forms: Forms = {}
    may_be_pythons = may_raise = False
    for case in itertools.product(*(_forms(operand).items() for operand in operands)):
        outcome = _outcome(function, case)
        is_odd_power = function is operator.pow and _may_leave_the_reals(case)
        if not is_total and (is_odd_power or _loses_digits(function, case, operands)):
            doubt(*args)
        if _is_unlike(outcome, wide, is_total):
            for operand in filter(trace.promoted.__contains__, operands):
                _observe(operand)
            return emit()
        if (type_ := scalar_type(outcome)) is not None:
            _add(forms, type_, outcome if all(known is not None for _, known in case) else None)
            may_raise |= function in _DIVISIONS and type_.weak and not case[1][1]
            may_be_pythons |= type_.weak
    if function is operator.pow and may_be_pythons and not all(v.is_weak for v in operands):
        _check_power(*operands)
    if may_raise and not all(operand.is_weak for operand in operands):
        _check_divisor(operands, is_total)
    result = emit()
    is_new = isinstance(result, Value) and result.op is not None and result not in operands
    if is_new and result.type in forms and len(forms) > 1:
        trace.promoted[result] = Promotion(forms | {result.type: None}, _site(), sources, is_total)
    return result


def _check_divisor(operands: Sequence[Value], is_total: bool) -> None:
    """The path decides whether a division by zero raises."""
    is_nonzero = ops.apply("not_equal", operands[1], 0)
    if _LISTS in _sites_behind(operands):
        return _doubt_unless(is_nonzero, operands)
    is_cheap = lists_keep_types() or not (is_total or trace.loops)
    is_wanted = is_cheap or unwinding.can_catch(ZeroDivisionError)
    may_wait = "rule" not in trace.path and not trace.hints.is_final
    if trace.hints.promotes_because is None and is_wanted:
        doubt(*operands)
    elif trace.hints.promotes_because is None and may_wait:
        return _doubt_unless(is_nonzero, operands)
    ops.require(is_nonzero, UnsupportedError, _AMBIGUOUS_DIVISION)


def _check_power(base: Value, exponent: Value) -> None:
    """Where NumPy's is not finite, Python's raises or is complex."""
    if "c" in (base.dtype.kind, exponent.dtype.kind) or _LISTS not in _sites_behind([base]):
        return
    if isinstance(exponent, Const) and exponent.value >= 0 and exponent.value % 1 == 0:
        return
    is_whole = exponent.dtype.kind != "f" or ops.apply(
        "equal", ops.apply("floor", exponent), exponent
    )
    is_real = ops.apply("logical_not", base < 0) | is_whole
    _doubt_unless(is_real & (ops.apply("not_equal", base, 0) | (exponent >= 0)), [base, exponent])


def _doubt_unless(holds: Value, numbers: Sequence[Value]) -> None:
    """Lists and loops that keep each number's type are slow, so they wait for a run in need."""
    check = None if "rule" in trace.path else specialising.assumption()
    if check is None:
        doubt(*numbers)
    else:
        check(holds)


def _sample(type_: Any) -> Any:
    if not isinstance(type_, Scalar):
        return np.ones((1,) * len(type_.dims), type_.dtype)
    return PYTHON_TYPES[type_.dtype.kind](1) if type_.weak else type_.dtype.type(1)


def _outcome(function: Callable[..., Any], case: Sequence[tuple[Any, Any]]) -> Any:
    """What `function` gives for numbers of these forms; None if it rejects their types."""
    samples = [_sample(type_) if known is None else known for type_, known in case]
    try:
        with np.errstate(all="ignore"):
            return function(*samples)
    except TypeError:
        return None
    except (ArithmeticError, ValueError):
        is_general = all(known is None for _, known in case)
        return None if is_general else _outcome(function, [(type_, None) for type_, _ in case])


def _is_unlike(outcome: Any, wide: Any, is_total: bool) -> bool:
    """Whether one cannot stand for the other even as a promoted number."""
    if outcome is None or wide is None:
        return outcome is not wide
    ours, theirs = np.asarray(outcome).dtype, np.asarray(wide).dtype
    if ours.kind == "b" != theirs.kind and np.any(outcome != wide):  # NumPy's True + True is True
        return True
    if np.ndim(wide):
        return bool(ours.kind != theirs.kind if is_total else ours != theirs)
    return ours.kind != theirs.kind and theirs.kind in ("b" if is_total else "bc")


def _may_leave_the_reals(case: Sequence[tuple[Any, Any]]) -> bool:
    """Whether a power of Python's numbers may raise or be complex, where NumPy's is not finite."""
    (base_type, base), (exponent_type, exponent) = case
    if not all(isinstance(type_, Scalar) and type_.weak for type_ in (base_type, exponent_type)):
        return False
    if base is None or isinstance(base, complex) or isinstance(exponent, complex):
        return False
    if base == 0:
        return exponent is None or exponent < 0
    return bool(base < 0 and exponent_type.dtype.kind == "f")


def _loses_digits(
    function: Callable[..., Any], case: Sequence[tuple[Any, Any]], operands: Sequence[Value]
) -> bool:
    """Whether the wide types would round where Python does not, or the other way round."""
    widened: list[tuple[Type, Any]] = [
        (
            operand.type,
            None if known is None else plain(ops.cast(known, operand.dtype, operand.is_weak)),
        )
        for (_, known), operand in zip(case, operands)
    ]
    ours, theirs = (np.asarray(_outcome(function, one)) for one in (case, widened))
    if ours.dtype.kind in "iO" and all(known is not None for _, known in case):
        return bool(ours.tolist() != theirs.tolist())
    if ours.dtype.kind not in "fc" or theirs.dtype.kind not in "fc":
        return False
    if np.finfo(ours.dtype).bits != np.finfo(theirs.dtype).bits:
        return any(known is None for _, known in case) or ours.tolist() != theirs.tolist()
    return any(
        operand.dtype.kind in "fc"
        and np.finfo(operand.dtype).bits < np.finfo(ours.dtype).bits
        and type_ != operand.type
        and (known is None or complex(known) != complex(rounded))
        for (type_, known), (_, rounded), operand in zip(case, widened, operands)
    )
