"""Hands a signature's guards to the C runtime, so that a call that fits runs no Python at all."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from srcad.backends.executable import Run
from srcad.backends.speculation import Retrying
from srcad.frontend.model.signature import ArrayCheck, Signature, Step, same_value
from srcad.ir.types import LARGEST_SPECIALISED_EXTENT
from srcad_codegen.toolchain import entries, loader
from srcad_codegen.toolchain.entries import Guard, GuardTable

LONGEST_TABLE = 10_000  # the entry keeps a word for each step on the C stack


def native_entry(
    signature: Signature,
    run: Run,
    results: Any,
    on_mismatch: Callable[..., Any],
    on_failure: Callable[[Exception, tuple[Any, ...], dict[str, Any]], Any],
    rejects_nans: bool = False,
) -> Callable[..., Any] | None:
    """A fast way to call `run`, which a back end has loaded, or None if it is not native code.

    `results` is None, the index of a flat result, a tuple of such plans, or a function of
    `(flat_results, args, kwargs)`. A call that does not fit goes to `on_mismatch` as it is. If the
    program raises, the call gives whatever `on_failure(error, args, kwargs)` does.
    """
    program = run.run if isinstance(run, Retrying) else run
    if not entries.is_native(program) or len(signature.steps) > LONGEST_TABLE:
        return None
    table = GuardTable()
    slots = {signature.args: entries.ARGS, signature.kwargs: entries.KWARGS}
    for step in signature.steps:
        if step not in slots:
            parent = slots[step.parent] if step.parent else entries.ARGS
            slots[step] = table.fetch(Guard[step.fetch.upper()], parent, step.key)
        for kind, expected in step.checks:
            _add_check(table, slots[step], kind, expected, slots)
    for position, step in enumerate(signature.inputs):
        table.add(Guard.INPUT, slots[step], operand=position)
    return table.entry(loader.runtime(), program, results, on_mismatch, on_failure, rejects_nans)


def _add_check(
    table: GuardTable, slot: int, kind: str, expected: Any, slots: dict[Step, int]
) -> None:
    if kind in ("same", "differs"):
        table.add(Guard[kind.upper()], slot, operand=slots[expected])
    elif kind == "length":
        table.add(Guard.LENGTH, slot, operand=expected)
    elif kind == "equal" and isinstance(expected, complex | np.inexact):
        table.add(Guard.SATISFIES, slot, functools.partial(same_value, expected))
    elif kind == "array" and expected.cls is np.ndarray:
        dtype = expected.type.dtype
        table.check_array(slot, dtype, _extents(expected), expected.order, expected.writable)
    else:
        table.add(Guard.SATISFIES if kind == "array" else Guard[kind.upper()], slot, expected)


def _extents(check: ArrayCheck) -> list[int]:
    """The shapes that `specialised_dims` maps to the check's dims."""
    dims = check.type.dims
    extents = [entries.empty_or_above(1) if n is None else n for n in dims]
    for axis in reversed(range(len(dims))[-2:]):
        if dims[axis] is None:
            extents[axis] = entries.empty_or_above(LARGEST_SPECIALISED_EXTENT)
            break
    return extents
