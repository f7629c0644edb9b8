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
from srcad.ops.spectra import Degenerate, Steep, Tied
from srcad.ops.ufuncs import anywhere

_NO_TANGENT = (
    "cannot find this tangent: eigenvalues or singular values coincide here, and the matrix does "
    "not determine the vectors that it needs. Use traces, `det` or `expm` of the matrix instead"
)


def guard_spectra(probes: Probes, outputs: Sequence[Value], is_forwards: bool) -> None:
    markers = [op for op in probes.block.walk() if op.is_a(Tied, Steep)]
    if not markers:
        return
    activity = probes.activity(outputs)
    active = [op for op in markers if activity.is_active(op.result)]
    for op in active:
        if op.is_a(Tied):
            op.primitive = Tied(op.as_a(Tied).order + 1)
    steep = [op for op in active if op.is_a(Steep)]
    if steep and not is_forwards:
        _refuse_if_used(probes.block, steep, outputs)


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


def _refuse_if_used(block: Block, markers: Sequence[Op], outputs: Sequence[Value]) -> None:
    """A reverse sweep cannot tell a slope of 0 from a value that is discarded, but a NaN can."""
    seeds = []
    for op in markers:
        with builder.before(op), builder.stamped(op.position, True):
            seeds.append(ops.cast(ops.where(op.args[1], math.nan, 0.0), op.result.dtype))
    inputs, first = [op.result for op in markers], markers[0]
    with builder.building() as probed, builder.stamped(first.position, True):
        for tangent in push_forward(block, inputs, seeds, outputs, False, Observer):
            is_unused = ops.apply("logical_not", anywhere(ops.apply("isnan", tangent)))
            ops.require(is_unused, UnsupportedError, first.as_a(Steep).refusal)
    block.ops = []
    block.insert(0, probed.ops)
