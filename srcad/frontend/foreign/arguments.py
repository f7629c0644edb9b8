"""Fits a call of a real function to the library's version, which may take fewer arguments."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from srcad.frontend.model.values import Datum, is_static, plain

Call = tuple[Sequence[Datum], Mapping[str, Datum]]

# Keywords that choose how SciPy works a result out, and leave the result as it is.
_HINTS = frozenset(
    ["overwrite_a", "overwrite_ab", "overwrite_b", "overwrite_x", "workers", "lwork", "blocksize"]
    + ["permc_spec", "use_umfpack"]
)
_POSITIONAL = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD

_signature = functools.lru_cache(maxsize=2048)(inspect.signature)


def fitted(
    ours: Callable[..., Any], real: Any, args: Sequence[Datum], kwargs: Mapping[str, Datum]
) -> Call:
    """The call without what changes nothing. A TypeError if `ours` still cannot take it."""
    signature = _signature(ours)
    try:
        signature.bind(*args, **kwargs)
    except TypeError:
        args, kwargs = _trimmed(signature, _parameters_of(real), args, kwargs)
        signature.bind(*args, **kwargs)
    return args, kwargs


def _parameters_of(real: Any) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(real).parameters
    except (TypeError, ValueError):  # compiled code need not have a signature
        return {}


def _trimmed(
    ours: inspect.Signature,
    theirs: Mapping[str, inspect.Parameter],
    args: Sequence[Datum],
    kwargs: Mapping[str, Datum],
) -> Call:
    room = sum(parameter.kind in _POSITIONAL for parameter in ours.parameters.values())
    places = [name for name, parameter in theirs.items() if parameter.kind in _POSITIONAL]
    surplus = dict(zip(places[room:], args[room:]))
    if len(args) <= len(places) and surplus.keys().isdisjoint(kwargs):
        args, kwargs = args[:room], {**surplus, **kwargs}
    return args, {
        name: value
        for name, value in kwargs.items()
        if name in ours.parameters or name not in theirs or not _is_idle(theirs[name], value)
    }


def _is_idle(parameter: inspect.Parameter, given: Datum) -> bool:
    value, default = plain(given), parameter.default
    is_simple = is_static(value) and isinstance(value, str | int | float | None)
    return parameter.name in _HINTS or (
        is_simple and type(value) is type(default) and value == default
    )
