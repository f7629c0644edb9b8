"""Second derivatives of a smooth function that is written with a kink, such as `g(abs(x))` at 0.

The first reverse sweep multiplies the kink's seed by a slope of 0. That is right for the gradient,
but the Hessian needs the rate at which the seed changes as the kink's result grows. Probes find it.
Where it is the same in unrelated directions the function is smooth; elsewhere the slope stays 0.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence

import numpy as np

from srcad import ops
from srcad.ad.curvature import Curvature, is_product, seed_and_length
from srcad.ad.probes import Probes
from srcad.analysis.storage import Storage
from srcad.ir import builder
from srcad.ir.nodes import Op, Value
from srcad.ir.primitive import ForwardSweep
from srcad.ops.ufuncs import OverLength, Radius, anywhere, is_length, unchecked

# Gives a function that emits the check of a guess, or None once that guess has failed.
Assumption = Callable[[], Callable[[Value], None] | None]

_SIZES = (np.absolute, np.fabs, np.hypot)
_EXTREMES = (np.maximum, np.minimum, np.fmax, np.fmin)  # they often cancel the kink of an `abs`


@dataclasses.dataclass(eq=False)
class _Term:
    """The operation of a first derivative that applies the slope of a kink to a seed."""

    op: Op
    seed: Value
    size: Value  # it is zero at the kink, and may have either sign elsewhere
    rates: list[Value] = dataclasses.field(default_factory=list)  # one for each probe


def restore_curvature(
    probes: Probes, outputs: Sequence[Value], assumption: Assumption, with_roots: bool
) -> None:
    """A forward sweep sees to roots by itself. Only a program that meets a kink pays for probes."""
    terms = _find_terms(probes, outputs, with_roots)
    if not terms:
        return
    if _is_assumed(assumption, terms, lambda term: ops.apply("equal", term.size, 0)):
        return
    watched = [value for term in terms for value in (term.seed, term.size)]
    observer = functools.partial(_Rates, terms={term.op: term for term in terms})
    probes.run(watched, observer, 1, masks=True)
    # Nothing moves on the diagonal of a table of distances.
    if _is_assumed(assumption, terms, lambda term: ops.apply("not_equal", term.rates[0], 0)):
        return
    for direction in (-1, 2, -2):
        probes.run(watched, observer, direction, masks=True)
    for term in terms:
        with builder.before(term.op):
            _put_in_limit(term)


def _find_terms(probes: Probes, outputs: Sequence[Value], with_roots: bool) -> list[_Term]:
    found = (_term_of(op) for op in probes.block.walk() if op.derived)
    terms = [term for term in found if term and (with_roots or not term.op.is_a(OverLength))]
    if not terms:
        return []
    activity = probes.activity(outputs)
    kinks = [op.result for op in probes.block.walk() if is_length(op) or _is_size(op)]
    bent = activity.depending_on(kinks, [term.seed for term in terms])
    active = [term for term in terms if activity.is_active(term.op.result)]
    if not any(term.seed in bent for term in active):
        return []
    return [term for term in active if term.seed in bent or _is_radial(term.op)]


def _is_radial(op: Op) -> bool:
    """Whether its slope is the operand over a radius, which at 0 is the operand itself."""
    return not op.is_a(OverLength) and ops.function_of(op.args[1].op) is np.divide


def _is_size(op: Op) -> bool:
    return ops.function_of(op) in _SIZES and op.result.dtype.kind == "f"


def _term_of(op: Op) -> _Term | None:
    if parts := seed_and_length(op):
        return _Term(op, *parts)
    slope = op.args[1].op if is_product(op) else None
    if slope is None or not slope.derived or op.args[0].dtype.kind != "f":
        return None
    if ops.function_of(slope) is np.sign:
        return _Term(op, op.args[0], slope.args[0])
    radius = slope.args[1].op if ops.function_of(slope) is np.divide else None
    return _Term(op, op.args[0], radius.args[2]) if radius and radius.is_a(Radius) else None


def _is_assumed(
    assumption: Assumption, terms: Sequence[_Term], trouble: Callable[[_Term], Value]
) -> bool:
    """Whether the program goes on to assume that there is no such trouble."""
    check = assumption()
    if check is None:
        return False
    for term in terms:
        with builder.before(term.op):
            check(ops.apply("logical_not", anywhere(trouble(term))))
        unchecked(term.op)
    return True


def _put_in_limit(term: _Term) -> None:
    """Opposite directions cancel what the seed owes to anything but the kinks."""
    op, (first, opposite, second, last) = term.op, term.rates
    limit, other = 0.5 * (first + opposite), 0.5 * (second + last)
    tolerance = float(np.finfo(limit.dtype).eps) ** (1 / 3)
    is_smooth = ops.apply("absolute", limit - other) < tolerance * ops.apply("absolute", limit)
    if op.is_a(OverLength):
        half = ops.where(is_smooth, 0.5 * limit, 0.0)
        op.args[1] = ops.cast(half, op.result.dtype, op.result.is_weak)
        unchecked(op)
        return
    seed, slope = op.args
    if _is_radial(op):
        seed = ops.where(ops.apply("equal", term.size, 0), 0.0, seed)
    else:
        slope = ops.where(is_smooth, term.size, slope)
    product = ops.apply(op.name, ops.where(is_smooth, limit, seed), slope)
    product = ops.cast(product, op.result.dtype, op.result.is_weak)
    op.primitive, op.args = ops.Copy(keeps_order=True), [product]


class Sided(Curvature):
    """A probe in which every kink has the tangent of the side that it moves to."""

    is_probe = True

    def before(self, op: Op) -> None:
        """It puts no limits into the program."""

    def revised(self, op: Op, tangent: Value) -> Value:
        if _is_size(op):
            is_kink = ops.apply("equal", op.result, 0)
        elif ops.function_of(op) in _EXTREMES and op.result.dtype.kind == "f":
            is_kink = ops.apply("equal", *op.args)
        else:
            return super().revised(op, tangent)
        steps = [self.sweep.tangent(arg) if self.sweep.is_active(arg) else 0.0 for arg in op.args]
        chosen = ops.where(is_kink, ops.apply(op.name, *steps, python=False), tangent)
        return ops.cast(chosen, tangent.dtype, tangent.is_weak)


class _Rates(Sided):
    def __init__(self, storage: Storage, sweep: ForwardSweep, terms: dict[Op, _Term]) -> None:
        super().__init__(storage, sweep)
        self._terms = terms

    def before(self, op: Op) -> None:
        if (term := self._terms.get(op)) is None:
            return
        speed = ops.apply("absolute", self.sweep.tangent(term.size))
        rate = ops.apply("divide", self.sweep.tangent(term.seed), speed, python=False)
        counts = ops.apply("equal", term.size, 0) & ops.apply("isfinite", rate)
        term.rates.append(ops.stop_gradient(ops.where(counts, rate, 0.0)))
