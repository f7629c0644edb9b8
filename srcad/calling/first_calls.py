"""With `SRCAD_CHECK=1`, the first call of each signature of a gradient runs `check`."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import inspect
import os
import warnings
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from srcad.calling.dispatch import Args, Kwargs
from srcad.calling.variants import Variant
from srcad.errors import UnsupportedError
from srcad.trees import flatten

# Gives `check`, which lives above this package and is loaded at its first use.
CHECKERS: list[Callable[[], Any]] = []
_checked: weakref.WeakSet[Variant] = weakref.WeakSet()
_is_checking = contextvars.ContextVar("is_checking", default=False)


class Uncheckable(UnsupportedError):
    """The gradient is of a kind that the tape does not have."""


@contextlib.contextmanager
def unchecked() -> Iterator[None]:
    """For the calls that `check` itself makes."""
    token = _is_checking.set(True)
    try:
        yield
    finally:
        _is_checking.reset(token)


def is_due(variant: Variant) -> bool:
    is_wanted = os.environ.get("SRCAD_CHECK", "") not in ("", "0")
    return is_wanted and variant not in _checked and not _is_checking.get()


def check(
    variant: Variant, f: Callable[..., Any], argnums: Any, has_aux: bool, args: Args, kwargs: Kwargs
) -> None:
    (checker,) = CHECKERS
    function = _without_aux(f) if has_aux else f
    chosen = _past_self(f, argnums, args)
    try:
        checker()(function, *args, argnums=chosen, kwargs=kwargs, backend=variant.target)
    except Uncheckable as refusal:
        warnings.warn(f"SRCAD_CHECK: {refusal.reason}", RuntimeWarning, stacklevel=4)
    _checked.add(variant)


def _without_aux(f: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(f, updated=())
    def value(*args: Any, **kwargs: Any) -> Any:
        return f(*args, **kwargs)[0]

    return value


def _past_self(f: Callable[..., Any], argnums: Any, args: Args) -> Any:
    """Positions count from after `self`, where that holds nothing to differentiate."""
    chosen = argnums if isinstance(argnums, tuple) else (argnums,)
    if 0 not in chosen or list(inspect.signature(f).parameters)[:1] != ["self"]:
        return argnums
    leaves, _ = flatten(args[0])
    if len(leaves) != 1 or leaves[0] is not args[0] or isinstance(args[0], float | np.ndarray):
        return argnums
    return tuple(which + 1 if isinstance(which, int) else which for which in chosen)
