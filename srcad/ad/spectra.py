"""Guards the eigenvalues and singular values at which a seed of zero hides a derivative."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence

from srcad import ops
from srcad.ad.forward import push_forward
from srcad.ad.observers import Observer
from srcad.ad.probes import Probes
from srcad.errors import UnsupportedError
from srcad.ir import builder
from srcad.ir.nodes import Block, Op, Value
from srcad.ops.spectra import Degenerate, Sloping, Steep, Tied
from srcad.ops.ufuncs import anywhere

_NO_TANGENT = (
    "cannot find this tangent: eigenvalues or singular values coincide here, and the matrix does "
    "not determine the vectors that it needs. Use traces, `det` or `expm` of the matrix instead"
)


def guard_spectra(probes: Probes, outputs: Sequence[Value], is_forwards: bool) -> None:
    markers = [op for op in probes.block.walk() if op.is_a(Tied, Steep, Sloping)]
    if not markers:
        return
    activity = probes.activity(outputs)
    active = [op for op in markers if activity.is_active(op.result)]
    for op in active:
        if op.is_a(Tied):
            op.primitive = Tied(op.as_a(Tied).order + 1)
    if is_forwards:
        return
    steep = [op for op in active if op.is_a(Steep)]
    if values := [op for op in steep if not op.as_a(Steep).needs_slope]:
        _refuse_if(probes.block, [_is_used(probes.block, values, outputs)], values[0])
    vectors = [op for op in steep if op.as_a(Steep).needs_slope]
    if vectors and (sloping := [op for op in active if op.is_a(Sloping)]):
        causes = [_is_used(probes.block, markers, outputs) for markers in (vectors, sloping)]
        _refuse_if(probes.block, causes, vectors[0])


def first_degeneracy(block: Block) -> Op | None:
    return next((op for op in block.walk() if op.is_a(Degenerate)), None)


def require_some_tangent(cause: Op, outputs: Sequence[Value], tangents: Sequence[Value]) -> None:
    """A NaN marks each entry that has no tangent. If that is all of them, say why instead."""
    if not tangents:
        return
    with builder.stamped(cause.position, True):
        lost = [ops.apply("isnan", tangent) for tangent in tangents]
        some_lost = functools.reduce(operator.or_, map(anywhere, lost))
        excuses = [ops.apply("logical_not", flags, python=False) for flags in lost]
        excuses += [ops.apply("isnan", output) for output in outputs]
        is_excused = functools.reduce(operator.or_, map(anywhere, excuses))
        ops.require(is_excused | ops.apply("logical_not", some_lost), UnsupportedError, _NO_TANGENT)


def _is_used(block: Block, markers: Sequence[Op], outputs: Sequence[Value]) -> Value:
    """A reverse sweep cannot tell a slope of 0 from a value that is discarded, but a NaN can."""
    inputs, first, seeds = [op.result for op in markers], markers[0], []
    for op in markers:
        with builder.before(op), builder.stamped(op.position, True):
            seed = ops.where(op.args[1], math.nan, 0.0) if op.is_a(Steep) else op.args[1]
            seeds.append(ops.cast(seed, op.result.dtype))
    with builder.building() as probed, builder.stamped(first.position, True):
        tangents = push_forward(block, inputs, seeds, outputs, False, Observer)
        if first.is_a(Steep):
            reached = [ops.apply("isnan", tangent) for tangent in tangents]
        else:
            reached = [ops.apply("not_equal", tangent, 0) for tangent in tangents]
        is_used: Value = functools.reduce(operator.or_, map(anywhere, reached))
    block.ops = []
    block.insert(0, probed.ops)
    return is_used


def _refuse_if(block: Block, causes: Sequence[Value], marker: Op) -> None:
    with builder.building(block), builder.stamped(marker.position, True):
        is_safe = ops.apply("logical_not", functools.reduce(operator.and_, causes))
        ops.require(is_safe, UnsupportedError, marker.as_a(Steep).refusal)
