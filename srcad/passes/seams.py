"""Formulas that are smooth, though pieced together from `abs(x)` and a test of the sign of `x`.

The conventional slopes at 0 make `where(x >= 0, 1, e) / (1 + e)`, with `e = exp(-abs(x))`, flat
there, and likewise `sign(x) * log1p(abs(x))`. Taking every piece from one side gives the true
slope. That is done only if both sides agree, so a real kink keeps its convention.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from srcad import ops
from srcad.analysis.storage import Storage
from srcad.ir import builder
from srcad.ir.nodes import Block, Const, Op, Value
from srcad.ir.types import Array, Scalar

_SIZES = (np.absolute, np.fabs)
_SIGNS = (np.sign, np.copysign)
_EXTREMES = (np.maximum, np.minimum, np.fmax, np.fmin)
_ORDERINGS = (np.less, np.less_equal, np.greater, np.greater_equal)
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


def join_seams(block: Block, for_curvature: bool) -> None:
    """`for_curvature` takes in formulas such as `g(abs(x))`, whose first derivative is right."""
    written = [op for op in block.walk() if not op.derived]
    sizes = [op for op in written if _is_real(op, *_SIZES)]
    tests = [op for op in written if _is_real(op, *_SIGNS, *_ORDERINGS)] if sizes else []
    if not sizes or not (for_curvature or tests):
        return
    storage, readers = Storage.of(block), _readers(block)
    tested = {_key(arg, storage) for op in tests for arg in op.args}
    for size in sizes:
        if not _is_real(size, *_SIZES):  # it has been joined with another
            continue
        variable, origin = _variable(size.args[0])
        is_tested = any(_key(value, storage) in tested for value in (variable, size.args[0]))
        if not (is_tested or for_curvature) or storage.is_written(variable):
            continue
        try:
            with np.errstate(all="ignore"):
                pieces = _Formula(variable, origin, storage, readers).pieces(size, for_curvature)
        except _Unsuitable:
            continue
        for op, side in pieces.items():
            _take_side(op, side)
        storage, readers = Storage.of(block), _readers(block)


def _is_real(op: Op, *functions: object) -> bool:
    is_one = ops.function_of(op) in functions
    kinds = {arg.dtype.kind for arg in op.args} if is_one else set()
    return "f" in kinds and "c" not in kinds


def _variable(operand: Value) -> tuple[Value, Value]:
    """What to vary so that `operand` passes through zero, and its value there."""
    op = operand.op
    moving = [arg for arg in op.args if not isinstance(arg, Const)] if op else []
    if op is not None and _is_real(op, np.subtract) and op.args[0] in moving:
        return op.args[0], op.args[1]
    is_scaled = op is not None and _is_real(op, np.negative, np.multiply) and len(moving) == 1
    return _variable(moving[0]) if is_scaled else (operand, Const(0.0))


def _key(value: Value, storage: Storage, depth: int = 3) -> Hashable:
    """The same for one formula that is written twice."""
    op = value.op
    if isinstance(value, Const):
        return repr(value.value)
    if op is None or op not in storage.start or not op.is_a(ops.Elementwise, ops.Index):
        return value
    if not depth or any(map(storage.is_written, [value, *op.args])):
        return value
    return (op.primitive, *(_key(arg, storage, depth - 1) for arg in op.args))


Reader = tuple[Op | None, Value | None]  # and the result to which it hands the value, if it does


def _readers(block: Block) -> dict[Value, list[Reader]]:
    found: dict[Value, list[Reader]] = collections.defaultdict(list)
    for result in block.results:
        found[result].append((None, None))
    for op in block.walk():
        for arg in op.args:
            found[arg].append((op, op.result if op.is_a(ops.Elementwise, ops.Copy) else None))
        for region in op.regions:
            for k, result in enumerate(region.results):
                found[result].append((None, op.results[k] if op.is_a(ops.Branch) else None))
    return found


class _Formula:
    """All that is computed entry by entry from one `abs`, and from the kinks that it meets."""

    def __init__(
        self, variable: Value, origin: Value, storage: Storage, readers: dict[Value, list[Reader]]
    ) -> None:
        self._storage, self._readers = storage, readers
        self._random = np.random.default_rng(0)
        self._given: dict[Hashable, Any] = {}  # for each sample, and each point if they move
        self._computed: dict[Value, Any] = {}
        self._kinks: dict[Op, list[Any]] = {}  # with what changes sign at each
        self._tests: list[Any] = []
        self._has_other_choices = False
        self._variable: Hashable = None
        moved = self._entries(origin) + np.zeros(_SAMPLES) + _POINTS
        self._variable = _key(variable, storage)
        self._computed.clear()  # the origin may depend on the variable too
        self._given[self._variable] = moved

    def pieces(self, size: Op, for_curvature: bool) -> dict[Op, list[float]]:
        """For each kink, the signs that its gaps have on the side to take."""
        self._entries(size.result)
        done: set[Op] = set()
        ends: list[Any] = []
        while pending := [op for op in self._kinks if op not in done]:
            done.update(pending)
            found = [end for op in pending for end in self._ends(op)]
            ends += [self._entries(end) for end in found]  # which may meet more kinks
        has_sign = any(_is_real(op, *_SIGNS) for op in done)
        is_pieced = has_sign or bool(self._tests)
        if not done or not (is_pieced or for_curvature) or (has_sign and self._has_other_choices):
            raise _Unsuitable
        if not all(_is_smooth(end, twice=not is_pieced) for end in ends):
            raise _Unsuitable
        for side in (_RIGHT, _LEFT):
            if all(np.all(test[_AT] == test[side]) for test in self._tests):
                return {op: [_sign(gap[side]) for gap in gaps] for op, gaps in self._kinks.items()}
        raise _Unsuitable

    def _ends(self, kink: Op) -> list[Value]:
        """The values by which it reaches the rest of the program."""
        changes_value = _is_real(kink, np.sign)
        reached, ends = [kink.result], []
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
            key = _key(value, self._storage)
            self._computed[value] = self._given.setdefault(key, self._made_up(value))
            operands = [] if key == self._variable else self._operands(value)
            entries = [self._entries(operand) for operand in operands]
            moves = any(np.ndim(each) == 2 for each in entries)
            if value.op and entries and (moves or _is_real(value.op, np.negative, np.subtract)):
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
        return list(op.args) if op.is_a(ops.Elementwise, ops.Copy) else []

    def _applied(self, op: Op, entries: list[Any]) -> Any:
        function = np.where if op.is_a(ops.Branch, ops.Where) else ops.function_of(op)
        is_conversion = op.is_a(ops.Copy, ops.Cast) and op.args[0].dtype.kind != "c"
        if is_conversion and op.result.dtype.kind in ("f", op.args[0].dtype.kind):
            return entries[0] + 0j if op.result.dtype.kind == "f" else entries[0]
        if function is np.where:
            self._has_other_choices = True
            return np.where(*entries)
        if not isinstance(function, np.ufunc) or any(a.dtype.kind == "c" for a in op.args):
            raise _Unsuitable
        if function in (*_SIZES, *_SIGNS, *_EXTREMES):
            gaps = [entries[0] - entries[1]] if function in _EXTREMES else entries
            self._note_kink(op, [gap + 0 * _POINTS for gap in gaps])
        if function in (*_SIZES, *_SIGNS):
            signs = [(each > 0) * 1.0 - (each < 0) for each in entries]
            return signs[0] + 0j if function is np.sign else entries[0] * math.prod(signs)
        try:
            result = function(*entries)
        except TypeError:  # it has no complex form
            raise _Unsuitable from None
        if result.dtype.kind == "b" and function in (*_ORDERINGS, np.equal, np.not_equal):
            self._has_other_choices = True
            self._tests += [] if np.all(result[:_FAR_RIGHT] == result[_AT]) else [result]
        return result

    def _note_kink(self, op: Op, gaps: list[Any]) -> None:
        if all(np.all(gap[_AT] == 0) and np.all(gap[_RIGHT].imag != 0) for gap in gaps):
            self._kinks[op] = gaps
        else:
            self._has_other_choices = True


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


def _take_side(op: Op, signs: list[float]) -> None:
    """At its kink, `op` becomes the piece on one side."""
    function, x = ops.function_of(op), op.args[0]
    with builder.before(op):
        original = builder.repeat(op, op.args)
        original.derived = True  # so that this is not done to it again
        if function in _EXTREMES:
            first_wins = (signs[0] > 0) == (function in (np.maximum, np.fmax))
            is_kink, piece = ops.apply("equal", *op.args), op.args[0 if first_wins else 1]
        elif function is np.sign:
            is_kink, piece = ops.apply("equal", x, 0), Const(signs[0])
        else:
            is_kink, piece = ops.apply("equal", x, 0), x if math.prod(signs) > 0 else 0.0 - x
        chosen = ops.cast(
            ops.where(is_kink, piece, original.result), op.result.dtype, op.result.is_weak
        )
    op.primitive, op.args = ops.Copy(keeps_order=True), [chosen]
