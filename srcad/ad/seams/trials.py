"""Tries a formula on made-up operands, so that only those which may need it get a run-time test."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from srcad import ops
from srcad.ad.seams.formulas import Formula, takes_any_array
from srcad.ad.seams.sides import are_close, evaluate, is_smooth
from srcad.ir import builder
from srcad.ir.nodes import Block, Const, Value
from srcad.ir.types import Scalar

# The samples have either sign, are positive, or are 0 as often as not, in equal numbers.
_EACH = 16
_STEP = 1e-6  # from the origin to where the slope is taken again


@dataclasses.dataclass(frozen=True)
class Verdict:
    misleads: bool = False  # for some operands it is smooth, yet the conventions miss its slope
    is_twice_smooth: bool = False  # for some operands other than 0
    is_level: bool = False  # to the right, for all operands


@functools.lru_cache(maxsize=1024)
def try_formula(formula: Formula) -> Verdict:
    inputs = [Value(Scalar(kind.dtype, False)) for kind, _ in formula.inputs]
    with builder.building() as block:
        usual, right, left = (evaluate(formula, inputs, side) for side in (0, 1, -1))
        dtype = usual.value.dtype
        block.results = [
            is_smooth(usual, right, left),
            are_close(right.slope, usual.slope, dtype),
            are_close(usual.value, right.value, dtype) & are_close(right.slope, Const(0.0), dtype),
            usual.value,
            right.slope,
            left.slope,
        ]
    if not all(map(takes_any_array, block.ops)):
        return Verdict()
    origin, *others = _samples(formula.inputs[1:])
    exponents = {slots[1] for step, slots in formula.steps if step.name == "power"}
    for slot, sample in enumerate(others, 2):
        if slot in exponents and formula.inputs[slot][1] is None:
            sample[-_EACH // 2 :] = 1  # only then has `sign(x) * abs(x) ** p` a slope to miss
    points = origin + np.array([[0.0], [_STEP], [-_STEP]])
    with np.errstate(all="ignore"):
        results = _run(block, dict(zip(inputs, [points, origin, *others])), points.shape)
        smooth, is_found, is_level, value, rising, falling = results
        bends = rising[1] - rising[0], falling[2] - falling[0]
        bends_alike = smooth[0] & np.isclose(*bends, 1e-3, 1e-14)
    is_defined = np.isfinite(value[0])
    return Verdict(
        misleads=bool(np.any(smooth[0] & ~is_found[0])),
        is_twice_smooth=bool(np.any(bends_alike[: 2 * _EACH])),
        is_level=bool(is_defined.any() and is_level[0, is_defined].all()),
    )


def _samples(inputs: Sequence[tuple[Scalar, float | None]]) -> list[Any]:
    random = np.random.default_rng(0)
    samples = []
    for kind, constant in inputs:
        coins = random.integers(0, 2, 3 * _EACH)
        factors = np.concatenate([1 - 2 * coins[:_EACH], np.ones(_EACH), coins[2 * _EACH :]])
        sizes = random.uniform(0.5, 2.0, 3 * _EACH) if kind.dtype.kind == "f" else 1 + coins
        sample = coins if kind.dtype.kind == "b" else factors * sizes
        sample = sample if constant is None else np.full(3 * _EACH, constant)
        samples.append(sample.astype(kind.dtype))
    return samples


def _run(block: Block, known: dict[Value, Any], shape: tuple[int, ...]) -> list[Any]:
    def entries(value: Value) -> Any:
        return value.value if isinstance(value, Const) else known[value]

    for op in block.ops:
        args = [entries(arg) for arg in op.args]
        result = args[0] if op.is_a(ops.Cast) else ops.function_of(op)(*args)
        known[op.result] = np.asarray(result).astype(op.result.dtype)
    return [np.broadcast_to(entries(value), shape) for value in block.results]
