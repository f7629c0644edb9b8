"""Asks NumPy and SciPy, on small stand-ins, which dtypes a call gives and which calls they reject.

The library is written for arrays of doubles. This keeps it from answering differently from the real
function for other dtypes, numbers and empty arrays, of which there are too many combinations to
spell out. Where stand-ins leave a rare call in doubt, the running program asks the real function.
"""

from __future__ import annotations

import dataclasses
import functools
import operator
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from srcad import ops
from srcad.analysis.storage import Storage, root
from srcad.errors import UnsupportedError
from srcad.frontend.foreign import callbacks, effects
from srcad.frontend.model import flow, specialising, structures
from srcad.frontend.model.trace import Raised, Restart, refuse, trace
from srcad.frontend.model.values import (
    Bound,
    Choice,
    Datum,
    Method,
    is_array,
    is_numeric,
    plain,
    same_tuple,
)
from srcad.frontend.numpy import arrays, identity, indexing
from srcad.frontend.numpy.stand_ins import LARGEST, NoStandIn, Trial
from srcad.ir.nodes import Block, Const, Value, as_value, is_const
from srcad.ir.primitive import Effect
from srcad.ops.calls import sees_order

# How the full names begin of the library's functions that touch nothing but their arguments.
SAFE_TO_TRY: list[str] = []
# The same, where the real functions have so many ways of their own that every call is tried.
ALWAYS_TRIED: list[str] = []
RIGHT_WHEN_EMPTY: list[str] = []  # those of them that need no help with empty arrays
RARELY_EMPTY: list[str] = []  # of the others, those that do need it
NEVER_TRIED: list[Callable[..., Any]] = []  # the exceptions among them

DIFFERENTIATED = "differentiated"  # is in `trace.path` while such a function is interpreted

_ORDER_SHOWS = ("the order of results in memory",)
_ODD_ARGUMENTS = "cannot follow this call with arguments of these kinds"
_NARROW = {"bool", "int8", "uint8", "int16", "uint16"}


def checked(
    compute: Callable[[], Any],
    implementation: Callable[..., Any],
    real: Any,
    args: Sequence[Datum],
    kwargs: Mapping[str, Datum],
) -> Any:
    """What the library's `compute` gives for the user's call of `real`, as NumPy would have it."""
    name = f"{getattr(implementation, '__module__', '')}.{getattr(implementation, '__name__', '')}."
    is_always_tried = name.startswith(tuple(ALWAYS_TRIED)) and implementation not in NEVER_TRIED
    is_inner = trace.is_in_library() or real is implementation
    if is_inner or not (is_always_tried or name.startswith(tuple(SAFE_TO_TRY))):
        return compute()
    call, trial = _Call(real, args, kwargs), Trial(rises=is_always_tried)
    try:
        examples = trial.arguments(args, kwargs)
    except NoStandIn:
        return compute()
    is_narrow = trial.dtypes <= {"int", *_NARROW} and not trial.dtypes.isdisjoint(_NARROW)
    if is_always_tried and is_narrow:
        return call.leave_to_run()  # it has no derivative, and SciPy's wrap-around is its own
    axis = examples[1].get("axis")
    if isinstance(axis, tuple) and not axis and (".scipy.stats" in name or "logsumexp" in name):
        refuse("SciPy does not take `axis=()` as NumPy does", "Name the axes.")
    expected = _outcome(real, *examples)
    if isinstance(expected, Exception) and _is_in_doubt(call, trial, expected):
        call.rehearse()
    usual = functools.partial(_as_expected, compute, call, trial, expected)
    if not (is_always_tried or name.startswith(tuple(RARELY_EMPTY))):
        return usual()
    if effects.asks_to_overwrite(real, args, kwargs):
        usual = functools.partial(_in_place, usual, call)
    # A rule may run in a pullback, which cannot start over.
    if "rule" in trace.path:
        return usual()
    sizes = [n for operand in trial.operands for n in ops.shape(operand)]
    sizes = [] if name.startswith(tuple(RIGHT_WHEN_EMPTY)) else sizes
    conditions = [n > 0 for n in sizes] + _limits_of_counts(call, trial, expected)
    return _minding_rare_cases(usual, call, conditions)


def _limits_of_counts(call: _Call, trial: Trial, expected: object) -> list[Value]:
    """Conditions that keep the integers that only a run knows from values that are rejected."""
    if trial.unknown_integers and not isinstance(expected, Exception):
        for count in (0, -1):
            if not call.passes(Trial(rises=trial.rises, count=count)):
                return [integer > count for integer in trial.unknown_integers]
    return []


def _in_place(usual: Callable[[], Any], call: _Call) -> Any:
    """Leave the result in the argument that SciPy would use for it, which depends on its order."""
    show_order()
    result = usual()
    args, kwargs = Trial(evens_axes=True).arguments(call.args, call.kwargs)
    targets = []
    for k, arg in enumerate(call.args):
        if is_array(arg) and arg.dtype.kind in "fc":
            args[k] += np.linspace(0, 0.1, args[k].size).reshape(args[k].shape) ** 2  # regular
            if _is_always_contiguous(arg, "F"):
                args[k] = np.asfortranarray(args[k])
            elif not _is_always_contiguous(arg, "C"):
                continue
            targets.append((arg, args[k]))
    outcome = _outcome(call.real, args, kwargs)

    def placed(part: Datum, made: object) -> Any:
        for target, stand_in in targets:
            is_alike = is_array(part) and (part.ndim, part.dtype) == (target.ndim, target.dtype)
            if is_alike and isinstance(made, np.ndarray) and _is_same_memory(made, stand_in):
                return _overwritten(target, as_value(part))
        return part

    if isinstance(result, tuple) and isinstance(outcome, tuple) and len(result) == len(outcome):
        return same_tuple(result, map(placed, result, outcome))
    return placed(result, outcome)


def _is_always_contiguous(array: Value, order: str) -> bool:
    """A loop is taken to hand on an array like the one that it starts from."""
    is_carried = array in trace.loop_of
    sources = trace.loop_of[array][1][:1] if is_carried else identity.merged_from(array)
    if not sources:
        return bool(identity.is_contiguous(array, order))
    return all(_is_always_contiguous(source, order) for source in sources)


def _overwritten(target: Value, result: Value) -> Value:
    source = target
    while source.op is not None and source.op.is_a(ops.Index, ops.Transpose):
        source = source.op.args[0]
    if source.op is not None and source.op.is_a(ops.Reshape):  # which may not allow a write
        identity.rebind(target, result)
        return result
    indexing.write(target, Ellipsis, result)
    return target


def _is_same_memory(a: Any, b: Any) -> bool:
    return bool((a.ctypes.data, a.shape, a.strides) == (b.ctypes.data, b.shape, b.strides))


def _minding_rare_cases(usual: Callable[[], Any], call: _Call, conditions: list[Value]) -> Any:
    """Only a run knows whether an array is empty. No stand-in is, since SciPy may crash on one."""
    is_usual = functools.reduce(operator.and_, conditions, as_value(True))
    if is_const(is_usual, True) or trace.hints.is_final:
        return usual()
    if check := specialising.assumption():
        check(is_usual)
        return usual()
    if DIFFERENTIATED not in trace.path:
        return flow.branch(is_usual, usual, call.leave_to_run)
    flow.branch(is_usual, lambda: None, call.rehearse)
    return usual()


def _as_expected(compute: Callable[[], Any], call: _Call, trial: Trial, expected: object) -> Any:
    """`expected` is the outcome of `trial`."""
    try:
        result = compute()
    except Raised as raised:
        if raised.thrown is not None:
            specialising.try_specialising([v for v in trial.unknown_integers if v in trace.inputs])
            call.rehearse()  # of two errors, it may come to the other first
            if not trace.handled:  # the real function has raised nothing, if a run gets here
                ops.require(False, UnsupportedError, _ODD_ARGUMENTS)
            is_chosen = any(v.op and v.op.is_a(ops.Branch) for v in trial.unknown_integers)
            if not (trial.is_shrunk or is_chosen):  # an axis's stand-in says nothing of errors
                _compare_errors(raised.thrown, expected)
        raise
    if trial.is_faithful and _has_more_axes(result, expected):
        refuse("cannot follow this call, whose result has fewer axes than usual")
    if call.real is np.where and len(call.args) == 3 and not is_array(result):
        return plain(identity.scalar_until_it_shows(as_value(result)))
    result = _in_order(result, expected, call, trial)
    if not trial.rises:
        result = _as_scalar_or_array(result, expected)
    if trial.is_usual:
        return _in_dtypes(result, expected, may_refuse=False) if trial.rises else result
    if trial.rises and isinstance(expected, Exception):
        expected = call.outcome(Trial())
    if isinstance(expected, ValueError) and call.passes(Trial(extent=0)):
        call.rehearse()  # the axes that only a run knows may be empty too
        expected = call.outcome(Trial(extent=0))
    if not isinstance(expected, Exception):
        return _in_dtypes(result, expected, may_refuse=True)
    # The made-up values may be at fault. They are not, if more usual arguments pass with them.
    others = [Trial(widened="bfc"), Trial(fills_axes=True)]
    if trial.starts_with_number:
        others += [Trial(spread=[0], spread_rank=rank) for rank in (1, 2)]
    if isinstance(expected, TypeError | NotImplementedError):
        others.append(Trial(widened="biufc"))
    if any(map(call.passes, others)):
        refuse(f"this call is not valid for these dtypes or shapes: {expected}")
    return result


@dataclasses.dataclass(frozen=True)
class _Call:
    """The user's call. The receiver of a method is both bound to `real` and the first of `args`."""

    real: Any
    args: Sequence[Datum]
    kwargs: Mapping[str, Datum]

    def outcome(self, trial: Trial) -> Any:
        return _outcome(self.real, *trial.arguments(self.args, self.kwargs))

    def passes(self, trial: Trial) -> bool:
        return not isinstance(self.outcome(trial), Exception)

    @property
    def passed(self) -> Sequence[Datum]:
        return self.args[1:] if isinstance(self.real, Bound) else self.args

    def leave_to_run(self) -> Any:
        return callbacks.typed(callbacks.call_back(self.real, self.passed, self.kwargs))

    def rehearse(self, may_write: bool = True) -> None:
        """Have the running program raise what the real function does, if anything."""
        if trace.handled:  # only the library's own errors can reach a handler
            return
        spare = functools.partial(_held_constant, is_copied=may_write)
        args = structures.map_leaves(spare, tuple(self.args))
        kept = {k: v for k, v in self.kwargs.items() if not k.startswith("overwrite")}
        named = {key: structures.map_leaves(spare, value) for key, value in kept.items()}
        function = self.real
        if isinstance(function, Bound):
            function, args = Bound(function.function, args[:1]), args[1:]
        ops.callback(
            callbacks.passed(function),
            [callbacks.passed(arg) for arg in args],
            {key: callbacks.passed(value) for key, value in named.items()},
            types=[],
            effect=Effect.ORDERED,
            only_checks=True,
        )


def _held_constant(leaf: Datum, is_copied: bool) -> Any:
    if not isinstance(leaf, Value) or not is_numeric(leaf):
        return leaf
    held = ops.stop_gradient(leaf) if leaf.dtype.kind in "fc" else leaf
    return ops.copy(held, "K") if is_copied else held


def _is_in_doubt(call: _Call, trial: Trial, error: Exception) -> bool:
    """Whether the error may be the call's own. Most often it comes of the made-up values.

    A false doubt costs only time, but it does so in every run.
    """
    if call.passes(Trial(rises=not trial.rises)):
        return False
    if isinstance(error, TypeError | AttributeError | NotImplementedError):
        return True
    numbers = [operand for operand in trial.operands if not operand.ndim]
    counts = [number for number in numbers if number.dtype.kind in "iu"]
    places = [k for k, x in enumerate(trial.operands) if x in numbers and not (k and x in counts)]
    changes: list[dict[str, Any]] = [{"squeezes": True}, {"widened": "bc"}]
    changes += [{"resets_counts": True}] if counts else []
    changes += [{"spread": [place]} for place in places[:LARGEST]]
    changes += [{"spread": places, "spread_rank": rank} for rank in (1, 2) if places]
    changes.append({"spread": range(len(trial.operands)), "spread_rank": 2})
    if any(call.passes(Trial(rises=trial.rises, **change)) for change in changes):
        return True
    dims = [*(n for operand in trial.operands for n in operand.dims), *trial.lengths]
    for length in {n for n in trial.lengths if None in dims and 1 < n <= LARGEST}:
        if isinstance(call.outcome(Trial(rises=trial.rises, extent=length)), TypeError):
            return True  # it was hidden by an array that did not fit a list
    has_true_shapes = None not in dims and not trial.is_shrunk
    if isinstance(error, IndexError) and (has_true_shapes or trial.rises):
        return True
    if any(number.is_array for number in numbers):
        return True
    if trial.rises and trial.operands and trial.operands[0].dtype.kind == "c":
        return True  # much of SciPy is for real numbers only
    if trial.rises and not is_numeric(call.kwargs.get("axis", 0)):
        return True
    if has_true_shapes and not isinstance(error, np.linalg.LinAlgError):
        # SciPy asks too much of the values for made-up ones to settle it.
        is_exact = not trial.rises and all(isinstance(count, Const) for count in counts)
        if is_exact or 1 in dims:
            return True
    return has_true_shapes and call.passes(Trial(rises=trial.rises, evens_axes=True))


def rehearse(real: Any, args: Sequence[Datum], kwargs: Mapping[str, Datum]) -> None:
    _Call(real, args, kwargs).rehearse(may_write=False)


def on_stand_ins(
    real: Any, args: Sequence[Datum], kwargs: Mapping[str, Datum], for_object: Callable[..., Any]
) -> Any:
    """The result or the exception. `for_object` makes the stand-ins of objects, or gives None."""
    try:
        examples = Trial(reads_outside_lists=True, for_object=for_object).arguments(args, kwargs)
    except NoStandIn as error:
        return error
    return _outcome(real, *examples)


def _outcome(real: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        try:
            if isinstance(real, Bound) and isinstance(real.function, Method):
                real, args = getattr(args[0], real.function.name), args[1:]
            return real(*args, **kwargs)
        except Exception as error:  # made-up arguments can be wrong in any way
            return error


def _compare_errors(thrown: Any, outcome: object) -> None:
    """The library raises whatever the data. NumPy may raise something else, or nothing."""
    if not isinstance(outcome, Exception):
        refuse(_ODD_ARGUMENTS)
    cls = type(thrown.value) if isinstance(thrown, Const) else getattr(thrown, "cls", Exception)
    if not issubclass(cls, type(outcome)):
        raise Raised(Const(outcome.with_traceback(None)))


def _has_more_axes(result: Datum, expected: object) -> bool:
    if isinstance(result, tuple) and isinstance(expected, tuple):
        return any(map(_has_more_axes, result, expected))
    if not isinstance(expected, np.ndarray | np.generic | float):
        return False
    return is_array(result) and result.ndim > np.ndim(expected)


def _as_scalar_or_array(result: Datum, expected: object) -> Any:
    """Of the two things that have no axes, only the array can be changed in place."""
    if not isinstance(result, Value) or not is_numeric(result) or result.ndim:
        return result
    if isinstance(expected, np.generic) and result.is_array:
        return ops.cast(result, result.dtype)
    is_wanted = isinstance(expected, np.ndarray) and not expected.ndim
    return arrays.array(result) if is_wanted else result


def _in_order(result: Datum, expected: object, call: _Call, trial: Trial) -> Any:
    """The real function may lay its result out in another order, as LAPACK does its matrices.

    Following it costs a copy, so that waits until the order shows.
    """
    parts = result if isinstance(result, tuple) else (result,)
    if not any(is_array(part) and part.ndim > 1 for part in parts):
        return result
    for part, made in _matrices(result, expected):
        if _is_broadcast(part) and any(n > 1 and not k for n, k in zip(made.shape, made.strides)):
            identity.with_gaps(part)
    if not trace.hints.observed.get(_ORDER_SHOWS):
        if _order_may_differ(result, expected, trial):
            trace.hints.observed[_ORDER_SHOWS] = False
        return result
    matrices = [operand for operand in trial.operands if operand.ndim > 1]
    others = [matrix for matrix in matrices if not _is_always_contiguous(matrix, "C")]
    fortran = [matrix for matrix in others if _is_always_contiguous(matrix, "F")]
    repeated = [matrix for matrix in others if _is_broadcast(matrix) and matrix in trace.gapped]
    if len(fortran) + len(repeated) < len(others) and not trial.rises:
        return result
    known = sorted({n for operand in trial.operands for n in operand.dims if n and n <= LARGEST})
    for extent in (None if trial.rises else LARGEST, *known):  # a free extent may have to fit those
        ordered = Trial(rises=trial.rises, fortran=fortran, repeated=repeated, extent=extent)
        args, kwargs = ordered.arguments(call.args, call.kwargs)
        if not isinstance(outcome := _outcome(call.real, args, kwargs), Exception):
            break
    given = [arg for arg in (*args, *kwargs.values()) if isinstance(arg, np.ndarray)]
    relaid = {
        part: _laid_out_like(part, made)
        for part, made in _matrices(result, outcome)
        if _shows_order(made, part) and not any(np.may_share_memory(made, arg) for arg in given)
    }

    def replaced(part: Datum) -> Any:
        if isinstance(part, tuple):
            return same_tuple(part, map(replaced, part))
        return relaid.get(part, part) if is_array(part) else part

    return replaced(result)


def _order_may_differ(result: Datum, expected: object, trial: Trial) -> bool:
    """Unlike most of NumPy, SciPy does not follow the order of its arguments."""
    matrices = [operand for operand in trial.operands if operand.ndim > 1]
    has_gaps = not trace.gapped.keys().isdisjoint(matrices)
    if isinstance(expected, Exception) or has_gaps or (trial.rises and matrices):
        return True
    owners = set(map(root, trial.operands))
    for part, made in _matrices(result, expected):
        is_transposed = part.op is not None and part.op.is_a(ops.Transpose)
        is_plain = made.flags.c_contiguous and _shows_order(made, part) and not is_transposed
        if not is_plain and root(part) not in owners:
            return True
    return False


def _is_broadcast(array: Value) -> bool:
    return array.op is not None and array.op.is_a(ops.Broadcast)


def _matrices(result: Datum, outcome: object) -> list[tuple[Value, Any]]:
    """The parts of a result that have an order, each with the real function's array."""
    if isinstance(result, tuple) and isinstance(outcome, tuple):
        return [pair for parts in zip(result, outcome) for pair in _matrices(*parts)]
    if is_array(result) and isinstance(outcome, np.ndarray) and result.ndim == outcome.ndim > 1:
        return [(result, outcome)]
    return []


def _shows_order(example: Any, array: Value) -> bool:
    """An axis that is short only in the example has no place in its order."""
    return all(n > 1 or n == own for n, own in zip(example.shape, array.dims))


def _laid_out_like(array: Value, example: Any) -> Value:
    axes = sorted(range(array.ndim), key=lambda axis: -example.strides[axis])
    has_gaps = not example.transpose(axes).flags.c_contiguous
    if has_gaps or (example.flags.c_contiguous and identity.is_in_order(array, "C")):
        return array
    return ops.transpose(ops.copy(ops.transpose(array, axes)), np.argsort(axes).tolist())


def order_shows() -> bool:
    """For a result that is about to get another order than the real one, unless that would show."""
    return bool(trace.hints.observed.setdefault(_ORDER_SHOWS, False))


def show_order() -> None:
    """The function is about to ask for the order of an array in memory."""
    if trace.hints.observed.get(_ORDER_SHOWS) is False:
        trace.hints.observed[_ORDER_SHOWS] = True
        raise Restart


def show_order_if_it_matters(block: Block) -> None:
    """Opaque code sees the order of a matrix, and a write tells whether a reshape is a view."""
    if trace.hints.observed.get(_ORDER_SHOWS) is not False:
        return
    storage = Storage.of(block)
    for op in storage.start:
        is_open = op.is_a(ops.Reshape) and op.as_a(ops.Reshape).view is None
        is_shown = sees_order(op) or (is_open and storage.is_written(op.result))
        if is_shown and any(arg.is_array and arg.ndim > 1 for arg in op.args):
            show_order()


def _in_dtypes(result: Datum, expected: object, may_refuse: bool) -> Any:
    if isinstance(result, tuple) and isinstance(expected, tuple) and len(result) == len(expected):
        parts = (_in_dtypes(*pair, may_refuse) for pair in zip(result, expected))
        return same_tuple(result, parts)
    if isinstance(result, Choice) and all(map(is_numeric, result.options)):
        return flow.each_option(lambda option: _in_dtypes(option, expected, False), result)
    if not is_numeric(result):
        return result
    if type(expected) is float and not is_array(result) and as_value(result).dtype.kind == "f":
        return plain(ops.cast(result, np.dtype(float), weak=True))
    if not isinstance(expected, np.ndarray | np.generic):
        return result
    value = arrays.strong(as_value(result))
    dtype: Any = expected.dtype
    if value.dtype.kind in "fc" and dtype.kind in "fc":
        precision = np.finfo(dtype).dtype  # whether it is complex may depend on the data
        dtype = np.result_type(precision, 1j) if value.dtype.kind == "c" else precision
    elif value.dtype != dtype:
        if not may_refuse:
            return result
        refuse(
            f"cannot follow this call for these dtypes, for which it gives {dtype}",
            "Convert its arguments to float64.",
        )
    return plain(arrays.converted(value, dtype))
