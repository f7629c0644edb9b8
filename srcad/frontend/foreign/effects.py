"""What code that the compiler does not follow may do. Anything not known better is opaque."""

from __future__ import annotations

import inspect
import io
import random
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from srcad.frontend.model import lifting
from srcad.frontend.model.registry import REPORTING_PACKAGES
from srcad.frontend.model.values import Bound, Closure, Datum, Method, is_instance
from srcad.frontend.python import attributes, calls
from srcad.ir.primitive import Effect
from srcad.ops.calls import Channel

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_SEEDERS = (np.random.default_rng, np.random.Generator, np.random.RandomState, random.Random)
_CLOCKS = (time.time, time.perf_counter, time.monotonic, time.process_time)
_WRITES_IN_PLACE = frozenset(
    "put place putmask copyto fill_diagonal put_along_axis shuffle at fill itemset setfield "
    "setflags byteswap nditer nested_iters as_strided frombuffer setdiag".split()
)
_ARRAY_METHODS_IN_PLACE = frozenset(("sort", "partition", "resize", "view"))
_TOUCHES_THE_WORLD = (
    "save",
    "load",
    "fromfile",
    "tofile",
    "genfromtxt",
    "set",
    "memmap",
    "dump",
    "rvs",
)
_PURE_PACKAGES = frozenset(
    (
        "math",
        "cmath",
        "struct",
        "_struct",
        "statistics",
        "colorsys",
        "bisect",
        "_bisect",
        "re",
        "json",
    )
)
_PURE_BUILTINS = frozenset(
    "ascii bin chr format hash hex oct ord repr str bytes getattr len int float complex bool "
    "round divmod pow slice".split()
)


def _is_numerical(thing: object) -> bool:
    return lifting.package_of(thing) in ("numpy", "scipy")


def is_internal(function: object) -> bool:
    """Whether it is a private part of NumPy or SciPy. Those often fill an array they are given."""
    name, module = getattr(function, "__name__", ""), str(getattr(function, "__module__", ""))
    if isinstance(function, np.ufunc | type) or not _is_numerical(function):
        return False
    parts = module.split(".")
    homes = [".".join(parts[:k]) for k in range(1, len(parts) + 1)]
    public = [sys.modules.get(home) for home in homes if "._" not in home]
    return name.startswith("_") or all(getattr(home, name, None) is not function for home in public)


def _by_name(
    function: Callable[..., Any], args: Sequence[Datum], kwargs: Mapping[str, Datum]
) -> Mapping[str, Any]:
    """The keywords of a call, with those that it gives by position."""
    try:
        return {**dict(zip(inspect.signature(function).parameters, args)), **kwargs}
    except (TypeError, ValueError):
        return kwargs


def _numerical_effect(
    name: str, thing: Callable[..., Any], args: Sequence[Datum], kwargs: Mapping[str, Datum]
) -> Effect:
    given = [*args, *kwargs.values()]
    if getattr(thing, "__name__", "") == name and not isinstance(thing, np.ufunc):
        kwargs = _by_name(thing, args, kwargs)
    has_output = kwargs.get("out") is not None or kwargs.get("output") is not None
    has_output |= isinstance(thing, np.ufunc) and len(args) > thing.nin and name == thing.__name__
    overwrites = any(
        key.startswith("overwrite") and value is not False for key, value in kwargs.items()
    )
    runs_code = any(isinstance(a, Closure | Bound) or is_instance(a) for a in given)
    if (
        name in _WRITES_IN_PLACE
        or has_output
        or overwrites
        or runs_code
        or kwargs.get("copy") is False
    ):
        return Effect.OPAQUE
    draws = any(issubclass(attributes.class_of(arg), _GENERATORS) for arg in given)
    is_set_operation = name in ("setdiff1d", "setxor1d")
    return (
        Effect.ORDERED
        if draws or (name.startswith(_TOUCHES_THE_WORLD) and not is_set_operation)
        else Effect.PURE
    )


def of_function(
    function: Callable[..., Any], args: Sequence[Datum], kwargs: Mapping[str, Datum]
) -> Effect:
    name, package = getattr(function, "__name__", ""), lifting.package_of(function)
    owner = getattr(function, "__self__", None)
    if (
        isinstance(owner, _GENERATORS + (io.IOBase,))
        or lifting.package_of(owner) in REPORTING_PACKAGES
    ):
        return of_method(type(owner), name, args, kwargs)
    module = str(getattr(function, "__module__", ""))
    if (
        function is print
        or package in REPORTING_PACKAGES
        or function in _SEEDERS
        or module.startswith("numpy.random")
    ):
        return Effect.OPAQUE if name == "shuffle" else Effect.ORDERED
    if _is_numerical(function) or isinstance(function, np.ufunc):
        return _numerical_effect(name, function, args, kwargs)
    pure = package in _PURE_PACKAGES or (package == "builtins" and name in _PURE_BUILTINS)
    return (
        Effect.PURE
        if pure and name not in ("dump", "load", "insort", "pack_into")
        else Effect.OPAQUE
    )


def of_method(
    owner: type | np.ufunc, name: str, args: Sequence[Datum], kwargs: Mapping[str, Datum]
) -> Effect:
    """`owner` is the receiver's class, or the receiver if that is a ufunc."""
    if isinstance(owner, np.ufunc):
        return _numerical_effect(name, owner, args, kwargs)
    if issubclass(owner, _GENERATORS):
        return Effect.OPAQUE if name == "shuffle" or "out" in kwargs else Effect.ORDERED
    if issubclass(owner, io.IOBase) or lifting.package_of(owner) in REPORTING_PACKAGES:
        return Effect.OPAQUE if name == "readinto" else Effect.ORDERED
    if owner is np.ndarray and name in _ARRAY_METHODS_IN_PLACE:
        return Effect.OPAQUE
    if _is_numerical(owner):
        stateful = str(owner.__module__).startswith(
            ("scipy.integrate", "scipy.optimize", "scipy.stats._qmc", "numpy.random")
        )
        return Effect.OPAQUE if stateful else _numerical_effect(name, owner, args, kwargs)
    return (
        Effect.PURE
        if owner in (str, bytes, int, float, complex, bool, tuple, frozenset, range, slice)
        else Effect.OPAQUE
    )


def _owner_and_name(function: Datum) -> tuple[type, str]:
    """The class of what a callable is bound to, and its own name."""
    if isinstance(function, Bound) and isinstance(function.function, Method):
        return attributes.class_of(function.args[0]), function.function.name
    real = calls.real_function(function)
    return type(getattr(real, "__self__", None)), getattr(real, "__name__", "")


def channel(function: Datum, kwargs: Mapping[str, Datum]) -> Channel | None:
    owner, name = _owner_and_name(function)
    if name in ("as_integer_ratio", "pack", "tobytes", "hex", "view", "getfield"):
        return Channel.BITS
    stores = name.startswith(("save", "load", "tofile", "fromfile", "genfromtxt", "dump"))
    return Channel.FILE if stores or "file" in kwargs or issubclass(owner, io.IOBase) else None


def can_probe(function: Datum, effect: Effect) -> bool:
    """Whether a call on made-up arguments can do no harm."""
    if any(calls.real_function(function) is clock for clock in _CLOCKS):
        return True
    owner, name = _owner_and_name(function)
    return effect is Effect.PURE or (
        effect is Effect.ORDERED and issubclass(owner, _GENERATORS) and name != "seed"
    )


def stand_in_for_result(function: Callable[..., Any]) -> Any:
    """An object like the one that `function` returns, if its class is certain."""
    if any(function is seeder for seeder in _SEEDERS):
        return np.random.default_rng(0) if function is np.random.Generator else function(0)
    if isinstance(function, type) and lifting.package_of(function) in REPORTING_PACKAGES:
        return type(function.__name__, (_Reporter,), {"__module__": function.__module__})()
    if getattr(function, "__name__", "") == "getLogger":
        return function()
    return None


class _Reporter:
    """Stands for a progress bar or the like, whose methods only report."""

    __enter__ = __exit__ = update = close = set_description = set_postfix = refresh = write = print


def is_progress_bar(maker: object) -> bool:
    return lifting.package_of(maker) == "tqdm"


def wraps_iterable(function: object) -> bool:
    """Whether it makes a progress bar around its arguments. The library stands in for those."""
    is_maker = isinstance(function, type) or getattr(function, "__name__", "") == "trange"
    return is_maker and is_progress_bar(function)
