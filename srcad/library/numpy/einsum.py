"""`np.einsum`, as contractions of two operands at a time."""

from __future__ import annotations

import dataclasses
import itertools
import math
import string
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from srcad.library.numpy.core import as_dtype, asarray, into
from srcad.library.tools import UnsupportedError, intrinsic
from srcad.library.tools.interpreter import flow, refuse, specialising
from srcad.library.tools.ir import EVERYTHING, Const, Value, ops
from srcad.library.tools.semantics import arrays, indexing, iteration, stand_in_views

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_TYPICAL_EXTENT = 100  # stands for an extent that is not known, when choosing an order
_SHORT_SUM = 16  # in native code, a fused loop beats a matrix product up to here


@dataclasses.dataclass(frozen=True)
class _Term:
    """An operand with one letter for each axis."""

    value: Value
    labels: str

    def extent(self, label: str) -> Value:
        return ops.dim(self.value, self.labels.index(label))

    def known_extent(self, label: str) -> int | None:
        return self.value.dims[self.labels.index(label)]

    def arranged(self, labels: str) -> Value:
        """A view with this order of axes, and length 1 for the labels that it lacks."""
        moved = ops.transpose(
            self.value, [self.labels.index(c) for c in labels if c in self.labels]
        )
        return ops.index(moved, [EVERYTHING if c in self.labels else None for c in labels])

    def summed(self, needed: Collection[str]) -> _Term:
        axes = [axis for axis, label in enumerate(self.labels) if label not in needed]
        if not axes:
            return self
        total = ops.cast(ops.reduce("sum", self.value, axes), self.value.dtype)
        return _Term(total, _among(self.labels, needed))

    def merged(self, batch: str, *groups: str) -> Value:
        moved = self.arranged(batch + "".join(groups))
        if all(len(group) == 1 for group in groups):
            return moved
        sizes = [math.prod(map(self.extent, group), start=Const(1)) for group in (*batch, *groups)]
        return ops.reshape(moved, sizes, view=None)


def _among(labels: str, others: Collection[str]) -> str:
    return "".join(label for label in dict.fromkeys(labels) if label in others)


def _spelled(operands: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """The subscripts as text, and the arrays, from either way of calling."""
    if isinstance(operands[0], str):
        return operands[0].replace(" ", ""), operands[1:]

    def text(sublist: Any) -> str:
        items = specialising.static(tuple(iteration.unpack(sublist)), "a subscript")
        return "".join("..." if item is ... else _LETTERS[item] for item in items)

    output = f"->{text(operands[-1])}" if len(operands) % 2 else ""
    return ",".join(map(text, operands[1::2])) + output, operands[:-1:2]


def _parsed(subscripts: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """The labels of each operand and of the result. Digits take the place of an ellipsis."""
    left, arrow, output = subscripts.partition("->")
    specs = left.split(",")
    if len(specs) != len(ranks) or set((left + output).replace("...", "")) - {*_LETTERS, ","}:
        raise ValueError(f"the subscripts {subscripts!r} are invalid for these operands")
    hidden = [rank - len(spec) + 3 if "..." in spec else 0 for spec, rank in zip(specs, ranks)]
    digits = string.digits[: max(hidden)]
    inputs = [spec.replace("...", digits[len(digits) - n :]) for spec, n in zip(specs, hidden)]
    if [len(labels) for labels in inputs] != list(ranks):
        raise ValueError("an operand's number of dimensions does not match its subscripts")
    if not arrow:
        output = "..." + "".join(label for label in _LETTERS if left.count(label) == 1)
    output = output.replace("...", digits)
    if output != _among(output, "".join(inputs)) or set(digits) - set(output):
        raise ValueError("the output's subscripts must be distinct, and come from the inputs")
    return inputs, output


def _require_equal(first: Value, second: Value) -> None:
    message = "einsum: the dimensions that share a subscript differ in size"
    ops.require(ops.apply("equal", first, second), ValueError, message)


def _refuse_stretching(first: Value, second: Value) -> None:
    """NumPy broadcasts an extent of 1, which here only a run has found."""
    ops.require(
        ops.apply("equal", first, second)
        | ops.apply("not_equal", ops.apply("minimum", first, second), 1),
        UnsupportedError,
        "`np.einsum` would broadcast an axis whose length is 1 by chance: use `np.broadcast_to`",
    )


def _diagonal(term: _Term) -> _Term:
    """The same term with no label repeated."""
    label = next((c for c in term.labels if term.labels.count(c) > 1), None)
    if label is None:
        return term
    axes = [axis for axis, other in enumerate(term.labels) if other == label]
    for axis in axes[1:]:
        _require_equal(term.extent(label), ops.dim(term.value, axis))
    moved = ops.transpose(term.value, axes + [k for k in range(term.value.ndim) if k not in axes])
    picked = ops.gather(moved, [ops.arange(term.extent(label))] * len(axes))
    return _diagonal(_Term(picked, label + term.labels.replace(label, "")))


def _declare_view(diagonal: _Term, base: _Term) -> None:
    def key() -> tuple[Value, ...]:
        lines = (_Term(ops.arange(base.extent(label)), label) for label in base.labels)
        return tuple(line.arranged(diagonal.labels) for line in lines)

    shown = stand_in_views.Shown(
        base.value,
        "a diagonal from `np.einsum`",
        lambda: indexing.read(base.value, key()),
        lambda entries: indexing.write(base.value, key(), entries),
    )
    stand_in_views.declare(diagonal.value, shown)


def _contracted(a: _Term, b: _Term, needed: Collection[str]) -> _Term:
    shared = _among(a.labels, b.labels)
    batch, inner = _among(shared, needed), _among(shared, set(shared) - set(needed))
    rows, columns = (_among(t.labels, set(t.labels) - set(shared)) for t in (a, b))
    labels = batch + rows + columns
    stretches = any(1 in (a.known_extent(c), b.known_extent(c)) for c in inner)
    is_short = math.prod(a.known_extent(c) or _TYPICAL_EXTENT for c in inner) <= _SHORT_SUM
    longer = max(a.labels, b.labels, key=len)  # whose order in memory is followed
    every = _among(longer + labels, labels + inner)
    order = _among(every, labels)

    def fused() -> Value:
        return _Term(a.arranged(every) * b.arranged(every), every).summed(labels).value

    def by_matmul() -> _Term:
        for label in inner:
            _refuse_stretching(a.extent(label), b.extent(label))
            _require_equal(a.extent(label), b.extent(label))
        product = ops.matmul(a.merged(batch, rows, inner), b.merged(batch, inner, columns))
        if len(rows) != 1 or len(columns) != 1:
            outer = [*map(a.extent, rows), *map(b.extent, columns)]
            product = ops.reshape(product, [*ops.shape(product)[:-2], *outer], view=None)
        return _Term(product, labels)

    if not inner or stretches or not (rows or columns):
        return _Term(fused(), order)
    if is_short or (batch and not (rows and columns)):
        is_native = ops.target_in(*ops.NATIVE)
        return _Term(flow.branch(is_native, fused, lambda: by_matmul().arranged(order)), order)
    return by_matmul()


def _needed(terms: Sequence[_Term], used: Sequence[int], output: str) -> str:
    return output + "".join(term.labels for k, term in enumerate(terms) if k not in used)


def _best_pair(terms: Sequence[_Term], output: str) -> tuple[int, int]:
    """Greedily, the two whose contraction leaves the least data."""
    extents = {c: t.known_extent(c) or _TYPICAL_EXTENT for t in terms for c in t.labels}

    def growth(pair: tuple[int, int]) -> int:
        first, second = (terms[k].labels for k in pair)
        kept = _among(first + second, _needed(terms, pair, output))
        after, *before = (math.prod(extents[c] for c in part) for part in (kept, first, second))
        return after - sum(before)

    return min(itertools.combinations(range(len(terms)), 2), key=growth)


@intrinsic(np.einsum)
def einsum(
    *operands: Any,
    out: Any = None,
    dtype: Any = None,
    order: str = "K",
    casting: Any = "safe",
    optimize: Any = False,
) -> Any:
    """`optimize` only chooses an order, which is always done."""
    subscripts, given = _spelled(operands)
    values = arrays.common([arrays.strong(arrays.operand(value)) for value in given])
    if not np.can_cast(values[0].dtype, target := as_dtype(dtype, values[0].dtype), casting):
        raise TypeError("einsum: an operand cannot be cast safely to this dtype")
    inputs, output = _parsed(subscripts, [value.ndim for value in values])
    terms = [_diagonal(_Term(ops.cast(v, target), labels)) for v, labels in zip(values, inputs)]
    if len(terms) == 1 and len(output) == len(terms[0].labels) < len(inputs[0]):
        _declare_view(terms[0], _Term(values[0], inputs[0]))
    terms = [term.summed(_needed(terms, [k], output)) for k, term in enumerate(terms)]
    while len(terms) > 1:
        first, second = pair = _best_pair(terms, output)
        terms[first] = _contracted(terms[first], terms[second], _needed(terms, pair, output))
        del terms[second]
    result = terms[0].arranged(output)
    if len(values) > 1 and any(isinstance(value, Const) for value in values):
        result = ops.copy(result, "K")  # a product with 1 is the other operand itself
    if order != "K" and result.ndim > 1:
        if len(values) == 1 or order == "A":
            refuse("cannot follow this `order` in `np.einsum`", "Leave it out.")
        result = asarray(result, order=order)
    return into(out, result)
