"""Tries an element-wise formula on either side of a kink, to tell whether it is smooth there."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from srcad import ops
from srcad.analysis.storage import Storage
from srcad.ir.nodes import Block, Const, Op, Value
from srcad.ir.types import Array, Scalar

SIZES = (np.absolute, np.fabs)
SIGNS = (np.sign, np.copysign)
EXTREMES = (np.maximum, np.minimum, np.fmax, np.fmin)
ORDERINGS = (np.less, np.less_equal, np.greater, np.greater_equal)
_REPEATABLE = (ops.Elementwise, ops.Index, ops.Reshape, ops.Reduce, ops.Matmul, ops.Dim)
_LONGEST = 48  # operations in a formula

# A formula is tried at these points. NumPy orders complex numbers by their real parts first, so a
# tiny imaginary part settles a tie as a step would, and comes out multiplied by the slope.
_TINY, _STEP = 1e-40, 1e-6
_POINTS = np.array([0, 1j * _TINY, -1j * _TINY, _STEP + 1j * _TINY, -_STEP - 1j * _TINY])[:, None]
_AT, _RIGHT, _LEFT, _FAR_RIGHT, _FAR_LEFT = range(5)
_STEEPEST = 1e9  # a greater slope is that of a root, and so infinite
_SAMPLES = 16  # of the other operands


class _Unsuitable(Exception):
    pass


def is_real(op: Op, *functions: object) -> bool:
    is_one = ops.function_of(op) in functions
    kinds = {arg.dtype.kind for arg in op.args} if is_one else set()
    return "f" in kinds and "c" not in kinds


def key_of(value: Value, storage: Storage, depth: int = 3) -> Hashable:
    """The same for one formula that is written twice."""
    op = value.op
    if isinstance(value, Const):
        return repr(value.value)
    if op is not None and op.is_a(ops.Cast) and not value.is_array:
        is_same = op.args[0].dtype == value.dtype and not op.args[0].is_array
        if is_same:  # between Python's float and NumPy's
            return key_of(op.args[0], storage, depth)
    if op is None or op not in storage.start or not op.is_a(*_REPEATABLE):
        return value
    if not depth or any(map(storage.is_written, [value, *op.args])):
        return value
    return (op.primitive, *(key_of(arg, storage, depth - 1) for arg in op.args))


@dataclasses.dataclass(frozen=True)
class Choice:
    """An operation gives one of two `sides`, as its `operand`, the result of `test`, decides."""

    test: Op
    operand: int
    sides: tuple[Value, Value]


def choice_of(op: Op) -> Choice | None:
    """For `where(x > 0, a, b)`, `a * (x > 0)`, and a branch between formulas, as in `max`."""
    is_product = ops.function_of(op) is np.multiply
    only_picks = op.is_a(ops.Branch) and _is_harmless(op)
    if not (is_product or only_picks or op.is_a(ops.Where)) or len(op.results) != 1:
        return None
    operand = 1 if is_product and op.args[1].dtype.kind == "b" else 0
    test = op.args[operand].op
    if test is None or not is_real(test, *ORDERINGS):
        return None
    b: Value
    if is_product:
        a, b = op.args[1 - operand], Const(0.0)
    else:
        a, b = [region.results[0] for region in op.regions] if only_picks else op.args[1:]
    is_float = isinstance(op.result.type, Array | Scalar) and op.result.dtype.kind == "f"
    is_whole = not (only_picks and op.result.is_array)
    return Choice(test, operand, (a, b)) if is_float and is_whole else None


def _is_entrywise(op: Op) -> bool:
    """`np.where` of numbers ends in a broadcast to no axes."""
    is_wrapping = op.is_a(ops.Broadcast) and not op.result.ndim
    return is_wrapping or op.is_a(ops.Elementwise, ops.Copy)


def _is_harmless(op: Op) -> bool:
    """Whether all of it may run on the path that skips it too."""
    if op.is_a(ops.Branch):
        return all(_is_harmless(inner) for region in op.regions for inner in region.ops)
    return op.is_a(ops.Elementwise, ops.Copy) and not op.primitive.may_raise(op)


Reader = tuple[Op | None, Value | None]  # and the result to which it hands the value, if it does


def _readers(block: Block) -> dict[Value, list[Reader]]:
    found: dict[Value, list[Reader]] = collections.defaultdict(list)
    for result in block.results:
        found[result].append((None, None))
    for op in block.walk():
        for arg in op.args:
            found[arg].append((op, op.result if _is_entrywise(op) else None))
        for region in op.regions:
            for k, result in enumerate(region.results):
                found[result].append((None, op.results[k] if op.is_a(ops.Branch) else None))
    return found


class Formulas:
    """Those of one block, as long as it stays as it is."""

    def __init__(self, block: Block) -> None:
        self.storage, self.readers = Storage.of(block), _readers(block)

    def pieces(
        self, kink: Op, variable: Value, origin: Value, for_curvature: bool
    ) -> dict[Op, list[float]]:
        """If the formula around `kink` is smooth, the signs of its kinks' gaps on one side."""
        for moves_choices in () if self.storage.is_written(variable) else (False, True):
            with contextlib.suppress(_Unsuitable), np.errstate(all="ignore"):
                return _Formula(self, variable, origin, moves_choices).pieces(kink, for_curvature)
        return {}

    def is_level_in(self, lengths: Sequence[Value]) -> bool:
        """Whether all that is computed from these, which are equal, has slope 0 at 0."""
        with contextlib.suppress(_Unsuitable), np.errstate(all="ignore"):
            return _Formula(self, lengths[0], Const(0.0), False).is_level_in(lengths)
        return False


class _Formula:
    """All that is computed entry by entry from one kink, and from the others that it meets."""

    def __init__(
        self, formulas: Formulas, variable: Value, origin: Value, moves_choices: bool
    ) -> None:
        """With `moves_choices`, a choice between equal values is a kink, whose side is free."""
        self._storage, self._readers = formulas.storage, formulas.readers
        self._moves_choices = moves_choices
        self._random = np.random.default_rng(0)
        self._given: dict[Hashable, Any] = {}  # for each sample, and each point if they move
        self._computed: dict[Value, Any] = {}
        self._kinks: dict[Op, list[Any]] = {}  # with what changes sign at each
        self._ties: dict[Value, Any] = {}  # the tests whose outcome depends on the side
        self._tests: list[Any] = []  # those of them that must keep their outcome
        self._has_other_choices = False
        self._variable: Hashable = None
        moved = self._entries(origin) + np.zeros(_SAMPLES) + _POINTS
        self._variable = key_of(variable, self._storage)
        self._computed.clear()  # the origin may depend on the variable too
        self._given[self._variable] = moved

    def pieces(self, kink: Op, for_curvature: bool) -> dict[Op, list[float]]:
        """For each kink, the signs that its gaps have on the side to take."""
        self._entries(kink.result)
        done: set[Op] = set()
        ends: list[Any] = []
        while pending := [op for op in self._kinks if op not in done]:
            done.update(pending)
            found = [end for op in pending for end in self._ends(op.result)]
            entries = [self._entries(end) for end in found]  # which may meet more kinks
            ends += [each for end, each in zip(found, entries) if not self._writes_one_side(end)]
        has_sign = any(is_real(op, *SIGNS) for op in done)
        is_pieced = has_sign or bool(self._tests) or any(map(choice_of, done))
        if not done or not (is_pieced or for_curvature) or (has_sign and self._has_other_choices):
            raise _Unsuitable
        if not all(_is_smooth(end, twice=not is_pieced) for end in ends):
            raise _Unsuitable
        for side in (_RIGHT, _LEFT):
            if all(np.all(test[_AT] == test[side]) for test in self._tests):
                return {op: [_sign(gap[side]) for gap in gaps] for op, gaps in self._kinks.items()}
        raise _Unsuitable

    def _writes_one_side(self, end: Value) -> bool:
        """As `y[x >= 0] = f(x[x >= 0])` does. Its piece has no other side to agree with."""
        op = end.op
        if op is None or not op.is_a(ops.Where) or not op.args[2].is_array:
            return False
        mask = self._entries(op.args[0])
        is_sided = np.ndim(mask) == 2 and np.all(mask[_RIGHT] != mask[_LEFT])
        return bool(is_sided) and self._storage.is_written(op.args[2])

    def is_level_in(self, lengths: Sequence[Value]) -> bool:
        if any(map(self._storage.is_written, lengths)):
            return False
        self._computed.update(dict.fromkeys(lengths, self._given[self._variable]))
        for end in [self._entries(end) for length in lengths for end in self._ends(length)]:
            if np.ndim(end) < 2:
                return False
            entries = end[:, np.isfinite(end[_AT]) & (end[_AT].imag == 0)]
            right, at = entries[_RIGHT], entries[_AT].real
            is_level = np.abs(right.imag) <= 1e-13 * _TINY * (1 + np.abs(at))
            if not (at.size and np.all(is_level & np.isclose(right.real, at, 1e-13, 1e-30))):
                return False
        return True

    def _ends(self, kink: Value) -> list[Value]:
        """The values by which it reaches the rest of the program."""
        changes_value = kink.op is not None and is_real(kink.op, np.sign)
        reached, ends = [kink], []
        for value in reached:
            for op, result in self._readers[value]:
                passes = op is None or bool(op.regions) or value in op.primitive.inputs(op)
                if passes and result is not None:
                    reached += [] if result in reached else [result]
                elif passes or (changes_value and op is not None and not op.is_a(ops.Dim)):
                    ends.append(value)
            if len(reached) > _LONGEST or self._storage.is_written(value):
                raise _Unsuitable
        return ends

    def _entries(self, value: Value) -> Any:
        if isinstance(value, Const):
            return value.value
        if not isinstance(value.type, Array | Scalar) or len(self._given) > 4 * _LONGEST:
            raise _Unsuitable
        if self._storage.is_written(value):  # it may differ at each reading
            return self._made_up(value)
        if value not in self._computed:
            key = key_of(value, self._storage)
            self._computed[value] = self._given.setdefault(key, self._made_up(value))
            operands = [] if key == self._variable else self._operands(value)
            entries = [self._entries(operand) for operand in operands]
            moves = any(np.ndim(each) == 2 for each in entries)
            if value.op and entries and (moves or is_real(value.op, np.negative, np.subtract)):
                self._computed[value] = self._applied(value.op, entries)
        return self._computed[value]

    def _made_up(self, value: Value) -> Any:
        signs = self._random.choice([-1.0, 1.0], _SAMPLES)
        if value.dtype.kind == "b":
            return signs > 0
        return signs * self._random.uniform(0.5, 2.0, _SAMPLES) + 0j

    def _operands(self, value: Value) -> list[Value]:
        op = value.op
        if op is None or op not in self._storage.start:
            return []
        if op.is_a(ops.Branch):
            place = op.results.index(value)
            return [op.args[0], *(region.results[place] for region in op.regions)]
        return list(op.args) if _is_entrywise(op) else []

    def _applied(self, op: Op, entries: list[Any]) -> Any:
        function = np.where if op.is_a(ops.Branch, ops.Where) else ops.function_of(op)
        choice = choice_of(op) if self._moves_choices else None
        if choice and choice.test.result in self._ties and self._is_seamless(choice):
            a, b = (_first_order(self._entries(arg)) for arg in choice.test.args)
            self._note_kink(op, [a - b + 0 * _POINTS])
        if op not in self._kinks:
            self._tests += [self._ties[arg] for arg in op.args if arg in self._ties]
        is_conversion = op.is_a(ops.Copy, ops.Cast, ops.Broadcast) and op.args[0].dtype.kind != "c"
        if is_conversion and op.result.dtype.kind in ("f", op.args[0].dtype.kind):
            return entries[0] + 0j if op.result.dtype.kind == "f" else entries[0]
        if function is np.where:
            self._has_other_choices |= np.ndim(entries[0]) < 2  # or its test has been noted
            return np.where(*entries)
        if not isinstance(function, np.ufunc) or any(a.dtype.kind == "c" for a in op.args):
            raise _Unsuitable
        if function in (*SIZES, *SIGNS, *EXTREMES, *ORDERINGS):
            entries = [_first_order(each) for each in entries]
        if function in (*SIZES, *SIGNS, *EXTREMES):
            gaps = [entries[0] - entries[1]] if function in EXTREMES else entries
            self._note_kink(op, [gap + 0 * _POINTS for gap in gaps])
        if function in (*SIZES, *SIGNS):
            signs = [(each > 0) * 1.0 - (each < 0) for each in entries]
            return signs[0] + 0j if function is np.sign else entries[0] * math.prod(signs)
        try:
            result = function(*entries)
        except TypeError:
            result = _continued(function, entries)
        if result.dtype.kind == "b" and function in (*ORDERINGS, np.equal, np.not_equal):
            self._has_other_choices |= not _is_settled(entries[0] + 0 * _POINTS - entries[1])
            if not np.all(result[:_FAR_RIGHT] == result[_AT]):
                self._ties[op.result] = result
        return result

    def _is_seamless(self, choice: Choice) -> bool:
        a, b = map(self._entries, choice.sides)
        return bool(np.all((a - b + 0 * _POINTS)[_AT] == 0))

    def _note_kink(self, op: Op, gaps: list[Any]) -> None:
        if all(np.all(gap[_AT] == 0) and np.all(gap[_RIGHT].imag != 0) for gap in gaps):
            self._kinks[op] = gaps
        else:
            self._has_other_choices |= not all(map(_is_settled, gaps))


def _is_settled(gap: Any) -> bool:
    """Whether constants alone keep it from zero, as in `minimum(abs(x), 5)`."""
    return bool(np.all(gap[_AT] == gap[_AT, 0]) and np.all(gap[_AT] != 0))


def _first_order(entries: Any) -> Any:
    """Without the square of the imaginary part, which would settle a tie the wrong way."""
    if np.ndim(entries) < 2:
        return entries
    return np.where(np.abs(entries.real) < _TINY**1.5, 1j * entries.imag, entries)


def _continued(function: np.ufunc, entries: list[Any]) -> Any:
    """For a function with no complex form. Unless it is even, as `j0` is, nothing is known."""
    (x, *others), trials = entries, np.array([_STEP, 0.3, 1.7])
    if others or np.any(x[_AT] != 0) or not np.array_equal(function(trials), function(-trials)):
        raise _Unsuitable
    slope = (function(x.real + _STEP) - function(x.real - _STEP)) / (2 * _STEP)
    return function(x.real) + 1j * x.imag * slope


def _sign(gap: Any) -> float:
    if np.any(gap.imag > 0) and np.any(gap.imag < 0):  # the other operands decide
        raise _Unsuitable
    return 1.0 if np.any(gap.imag > 0) else -1.0


def _is_smooth(entries: Any, twice: bool) -> bool:
    if np.ndim(entries) < 2:
        return True
    entries = entries[:, np.isfinite(entries[_AT]) & (entries[_AT].imag == 0)]
    values, slopes = entries.real, entries.imag / _POINTS.imag
    are_alike = np.isclose(values[[_RIGHT, _LEFT]], values[_AT], 1e-13, 1e-30).all(axis=0)
    are_alike &= np.isclose(slopes[_RIGHT], slopes[_LEFT], 1e-13, 1e-15)
    are_alike &= np.abs(slopes[_RIGHT]) < _STEEPEST
    if twice:
        bends = slopes[_FAR_RIGHT] - slopes[_RIGHT], slopes[_LEFT] - slopes[_FAR_LEFT]
        are_alike &= np.isclose(*bends, 1e-3, 1e-14)
    return bool(are_alike.size and are_alike.all())
