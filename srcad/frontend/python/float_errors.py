"""Raises the `FloatingPointError` that `np.seterr` asks for, and warns a function that listens.

Compiled arithmetic sets no flags. Where one of the user's operations gives a result that may have
set one, NumPy repeats that operation, and raises, warns or does neither.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from srcad import ops
from srcad.frontend.model import flow, lifting
from srcad.frontend.model.trace import trace
from srcad.frontend.model.values import Datum, is_numeric, is_static
from srcad.frontend.python import calls, failures
from srcad.ir.nodes import Value, as_value
from srcad.ir.primitive import Effect
from srcad.runtime import portable

KINDS = ("divide", "over", "under", "invalid")
# `np.geterr` runs Python, and would take longer than a small compiled function does.
SETTINGS = importlib.import_module("numpy._core.umath")._extobj_contextvar
_FILTER_SETTERS = warnings.simplefilter, warnings.filterwarnings, warnings.catch_warnings


@functools.lru_cache(maxsize=64)
def _raising_now(settings: object) -> str:
    return " ".join(kind for kind, mode in np.geterr().items() if mode == "raise")


@functools.lru_cache(maxsize=64)
def _warning_now(settings: object) -> str:
    return " ".join(kind for kind, mode in np.geterr().items() if mode == "warn")


def _callers(question: Callable[[object], str]) -> frozenset[str]:
    signature = trace.signature
    settings = signature.step(signature.constant(SETTINGS), "apply", type(SETTINGS).get)
    return frozenset(lifting.lift(signature.step(settings, "apply", question)).split())


def raising() -> frozenset[str]:
    """The kinds of error that raise at this point of the function."""
    return _in_mode("raise", frozenset() if trace.hints.is_final else _callers(_raising_now))


def _warning() -> frozenset[str]:
    """Those that warn, if the function could tell."""
    if not (trace.heeds_warnings or RuntimeWarning in trace.handled or Warning in trace.handled):
        return frozenset()
    usual = frozenset(KINDS) - {"under"}
    return _in_mode("warn", usual if trace.hints.is_final else _callers(_warning_now))


def _in_mode(mode: str, callers: frozenset[str]) -> frozenset[str]:
    modes = dict.fromkeys(callers, mode) | trace.float_errors
    return frozenset(kind for kind in modes if modes[kind] == mode)


def watched() -> frozenset[str]:
    return raising() | _warning()


def note_filter(function: object, args: Sequence[Datum], kwargs: Mapping[str, Datum]) -> None:
    """The function calls `function`, which may be one of those that set up warnings."""
    if any(function is setter for setter in _FILTER_SETTERS):
        action = kwargs.get("action", args[0] if args else None)
        is_recorded = kwargs.get("record", False) is not False
        trace.heeds_warnings |= is_recorded or (isinstance(action, str) and action == "error")


def change(modes: Mapping[str, Datum]) -> None:
    """Apply the keywords of `np.seterr`. A mode that only a run knows is one being restored."""
    for kind in KINDS:
        mode = modes.get("all") if modes.get(kind) is None else modes[kind]
        if isinstance(mode, str):
            trace.float_errors = {**trace.float_errors, kind: mode}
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
    if not all(is_numeric(v) or is_static(v) for v in given) or not (kinds := watched()):
        return

    def repeat() -> None:
        modes = tuple((kind, "warn" if kind in _warning() else "raise") for kind in sorted(kinds))
        positional: list[Any] = [modes, function, *map(_constant, args)]
        named = {key: _constant(value) for key, value in kwargs.items()}
        failures.before(trapping, positional, named)
        ops.callback(trapping, positional, named, [], Effect.ORDERED if _warning() else Effect.PURE)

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
def trapping(modes: Any, function: Any, /, *args: Any, **kwargs: Any) -> None:
    with np.errstate(**dict(modes)):
        function(*args, **kwargs)
