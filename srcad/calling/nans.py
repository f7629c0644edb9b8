"""With `SRCAD_DEBUG_NANS=1`, a NaN in a derivative raises, and names the line that made it.

Many NaNs are harmless, such as one that `np.where` leaves out. So the run only notes which values
hold one, and the blame goes to the earliest from which a chain of them leads to the derivative.
"""

from __future__ import annotations

import contextvars
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from srcad import ops
from srcad.analysis.activity import Activity
from srcad.analysis.storage import Storage
from srcad.backends.executable import Run
from srcad.backends.numpy import NumpyExecutable
from srcad.errors import locate
from srcad.frontend.model.recipes import Slot, map_recipe
from srcad.ir import builder
from srcad.ir.nodes import Block, Function, Value
from srcad.ir.primitive import Effect
from srcad.ir.types import Array, Scalar, is_inexact

_VALUE_FIRST = ("value_and_grad", "value_and_jacobian", "jvp")
_NO_DERIVATIVES = ("jit", "vmap", "sweeps")
_NUMBERS = (float, complex, np.inexact)
_seen = contextvars.ContextVar[dict[int, None]]("seen")  # the watched values' numbers, in order


def is_wanted() -> bool:
    return os.environ.get("SRCAD_DEBUG_NANS", "") not in ("", "0")


def count(results: Sequence[Any]) -> int:
    entries = (value.data if _is_sparse(value) else value for value in results)
    return sum(int(np.count_nonzero(np.isnan(value))) for value in entries if _has_nan(value))


def _is_sparse(value: Any) -> bool:
    return type(value).__name__ == "csr_array"


def derivatives_in(result: Any, kind: str, options: tuple[Any, ...]) -> list[int]:
    """Which flat results are derivatives, given the recipe of a transformation's result."""
    if result is None or kind in _NO_DERIVATIVES:
        return []
    if kind in _VALUE_FIRST:
        result = result[1]
    elif kind == "grad" and options[1]:  # has_aux
        result = result[0]
    leaves: list[Any] = []
    map_recipe(result, leaves.append, lambda function, parts: None)
    return [leaf.index for leaf in leaves if isinstance(leaf, Slot)]


def load(function: Function, derivatives: list[int]) -> Run:
    """`function` on NumPy, with every floating-point value watched."""
    body = function.body
    flow = Activity(Storage.of(body), [], [], dense_seeds=False)
    watched: list[Value] = []
    _watch(body, watched)
    program = NumpyExecutable(function).load()

    def run(*inputs: Any) -> tuple[Any, ...]:
        seen: dict[int, None] = {}
        token = _seen.set(seen)
        try:
            flat = program(*inputs)
        finally:
            _seen.reset(token)
        spoilt = [body.results[k] for k in derivatives if _has_nan(flat[k])]
        if not spoilt:
            return flat
        clean = [value for k, value in enumerate(watched) if k not in seen]
        clean += [param for param, given in zip(body.params, inputs) if not _has_nan(given)]
        given = [param for param, value in zip(body.params, inputs) if _has_nan(value)]
        raise _error(flow.leading_to(spoilt, [*given, *(watched[k] for k in seen)], clean))

    return run


def _error(chain: list[Value]) -> BaseException:
    """`chain` has the values that passed the NaN on, the earliest first."""
    op = next((value.op for value in chain if value.op and value.op.position), None)
    if op is None:
        return FloatingPointError("the derivative holds a NaN")
    if chain[0].op is None:
        cause = "came in with an argument or with captured data, and was first used here"
    else:
        cause = "was first made by this line" + (" or its derivative" if op.derived else "")
    return locate(FloatingPointError(f"the derivative holds a NaN, which {cause}"), op.position)


def _watch(block: Block, watched: list[Value]) -> None:
    originals, block.ops = block.ops, []
    for op in originals:
        for region in op.regions:
            _watch(region, watched)
        block.ops.append(op)
        # What is made from no float, and a view of it, may be memory that is yet to be filled.
        computes = op.is_a(ops.Callback) or any(map(_is_float, op.args))
        if op.regions or op.is_view or not computes:
            continue
        with builder.building() as notes, builder.stamped(op.position, True):
            for value in filter(_is_float, op.results):
                ops.callback(_note, [len(watched), value], types=[], effect=Effect.ORDERED)
                watched.append(value)
        block.insert(len(block.ops), notes.ops)


def _is_float(value: Value) -> bool:
    return isinstance(value.type, Array | Scalar) and is_inexact(value.type)


def _note(number: int, value: Any) -> None:
    if _has_nan(value):
        _seen.get().setdefault(number)


def _has_nan(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "fc" and bool(np.count_nonzero(np.isnan(value)))
    return isinstance(value, _NUMBERS) and bool(value != value)
