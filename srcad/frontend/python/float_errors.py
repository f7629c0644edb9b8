"""Raises the `FloatingPointError` that `np.seterr` asks for.

Compiled arithmetic sets no flags. Where one of the user's operations gives a result that may have
set one, NumPy repeats that operation, and raises or not.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from srcad import ops
from srcad.frontend.model import flow, lifting
from srcad.frontend.model.trace import trace
from srcad.frontend.model.values import Datum, is_numeric, is_static
from srcad.frontend.python import calls
from srcad.ir.nodes import Value, as_value
from srcad.runtime import portable

KINDS = ("divide", "over", "under", "invalid")
# `np.geterr` runs Python, and would take longer than a small compiled function does.
SETTINGS = importlib.import_module("numpy._core.umath")._extobj_contextvar


@functools.lru_cache(maxsize=64)
def _raising_now(settings: object) -> str:
    return " ".join(kind for kind, mode in np.geterr().items() if mode == "raise")


def _callers() -> frozenset[str]:
    signature = trace.signature
    settings = signature.step(signature.constant(SETTINGS), "apply", type(SETTINGS).get)
    return frozenset(lifting.lift(signature.step(settings, "apply", _raising_now)).split())


def raising() -> frozenset[str]:
    """The kinds of error that raise at this point of the function."""
    callers = frozenset() if trace.hints.is_final else _callers()
    return frozenset(kind for kind in KINDS if trace.float_errors.get(kind, kind in callers))


def change(modes: Mapping[str, Datum]) -> None:
    """Apply the keywords of `np.seterr`. A mode that only a run knows is one being restored."""
    for kind in KINDS:
        mode = modes.get("all") if modes.get(kind) is None else modes[kind]
        if isinstance(mode, str):
            trace.float_errors = {**trace.float_errors, kind: mode == "raise"}
        elif mode is not None:
            trace.float_errors = {k: v for k, v in trace.float_errors.items() if k != kind}


@contextlib.contextmanager
def managed_by(manager: Datum) -> Iterator[None]:
    modes = next((modes for known, modes in trace.errstates if known is manager), None)
    outer = trace.float_errors
    change(modes or {})
    try:
        yield
    finally:
        if modes is not None:
            trace.float_errors = outer


def check(
    function: Callable[..., Any], args: Sequence[Datum], kwargs: Mapping[str, Datum], result: Datum
) -> None:
    """`function`, which changes nothing, has given `result` for these arguments."""
    if not is_numeric(result) or as_value(result).is_weak or as_value(result).dtype.kind == "b":
        return
    given = (*args, *kwargs.values())
    if not all(is_numeric(v) or is_static(v) for v in given) or not (kinds := raising()):
        return

    def repeat() -> None:
        positional = [" ".join(sorted(kinds)), function, *map(_constant, args)]
        ops.callback(trapping, positional, {k: _constant(v) for k, v in kwargs.items()}, types=[])

    value = as_value(result)
    if value.dtype.kind not in "fc":
        if any(name in function.__name__ for name in ("div", "mod", "remainder")):
            repeat()
        return
    size = ops.apply("absolute", _constant(value))
    is_suspect = ops.apply("logical_not", ops.apply("isfinite", size))
    if "under" in kinds:
        is_suspect = is_suspect | (size < np.finfo(value.dtype).tiny)
    flow.branch(
        calls.call(np.any, [is_suspect]) if value.ndim else is_suspect, repeat, lambda: None
    )


def _constant(value: Datum) -> Any:
    return ops.stop_gradient(value) if isinstance(value, Value) else value


@portable
def trapping(kinds: str, function: Any, /, *args: Any, **kwargs: Any) -> None:
    with np.errstate(**dict.fromkeys(kinds.split(), "raise")):  # type: ignore[arg-type]
        function(*args, **kwargs)
