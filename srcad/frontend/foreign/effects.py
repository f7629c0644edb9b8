"""What code that the compiler does not follow may do. Anything not known better is opaque."""

from __future__ import annotations

import collections
import contextlib
import contextvars
import csv
import decimal
import inspect
import io
import json
import os
import pathlib
import pickle
import random
import sys
import time
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from srcad.frontend.foreign import purity
from srcad.frontend.foreign.trial_calls import object_example
from srcad.frontend.model import lifting
from srcad.frontend.model.registry import REPORTING_PACKAGES, STAND_INS
from srcad.frontend.model.trace import trace
from srcad.frontend.model.values import (
    Bound,
    Closure,
    Datum,
    Host,
    Method,
    Ref,
    is_array,
    is_instance,
    is_object,
)
from srcad.frontend.python import attributes, calls, namespaces
from srcad.ir.nodes import Value
from srcad.ir.primitive import Effect
from srcad.ops.calls import Channel

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_SEEDERS = (np.random.default_rng, np.random.Generator, np.random.RandomState, random.Random)
_CLOCKS = (time.time, time.perf_counter, time.monotonic, time.process_time)
_IMMUTABLE = (str, bytes, int, float, complex, bool, tuple, frozenset, range, slice)
_CONTAINERS = (list, dict, set, bytearray, collections.deque)
_DRAWING_METHODS = frozenset(("rvs", "resample", "sample", "random"))  # of distributions

# These act on the world, but change none of the function's arrays and objects.
_SETTINGS = (
    *(print, np.seterr, np.geterr, np.set_printoptions, np.get_printoptions, np.array2string),
    *(np.array_repr, np.array_str, np.random.seed, os.getenv, os.makedirs, os.path.exists),
)
# So do these, and what one of them stores another may read back.
_FILE_FUNCTIONS = (
    *(open, np.save, np.savez, np.savez_compressed, np.savetxt, np.load, np.loadtxt, np.fromfile),
    *(np.genfromtxt, json.dump, json.load, pickle.dump, csv.writer, csv.DictWriter),
)
_FILE_FUNCTIONS_OF = {
    "scipy.io": ("savemat", "loadmat", "mmwrite", "mmread", "hb_write", "hb_read"),
    "scipy.io.wavfile": ("write", "read"),
    "scipy.sparse": ("save_npz", "load_npz"),
    "pandas": ("read_csv", "read_table", "read_json", "read_parquet", "read_excel"),
}
_FILE_CLASSES = (io.IOBase, pathlib.PurePath, csv.DictWriter, type(csv.writer(io.StringIO())))
_SAVING_METHODS = frozenset(  # of arrays and data frames
    "tofile dump to_csv to_json to_parquet to_pickle to_excel to_string plot hist".split()
)
_DRAWING_AND_SAVING_PACKAGES = frozenset(
    "matplotlib mpl_toolkits seaborn plotly imageio h5py tensorboardX wandb mlflow".split()
)
_FILLS_ITS_ARGUMENT = frozenset(("shuffle", "readinto", "read_direct"))
_DRAWS_OF_ITEMS = "choice", "choices", "sample", "permutation", "permuted"
_DRAWS_INTO_ARRAY = "random", "standard_normal", "standard_exponential", "standard_gamma"

_is_within_pure_source = contextvars.ContextVar("is_within_pure_source", default=False)


@contextlib.contextmanager
def following(function: object) -> Iterator[None]:
    """The helpers of a pure function can do no more than fill the arrays that it gives them."""
    token = _is_within_pure_source.set(is_pure_part(function))
    try:
        yield
    finally:
        _is_within_pure_source.reset(token)


def is_pure_part(function: object) -> bool:
    is_helper = _is_within_pure_source.get() and lifting.is_platform(function)
    return is_helper or purity.is_pure_function(function)


def _is_among(function: object, functions: Sequence[object]) -> bool:
    return any(function is other for other in functions)


def _is_file_function(function: object) -> bool:
    return _is_among(function, _FILE_FUNCTIONS) or any(
        function is getattr(sys.modules[module], name, False)
        for module, names in _FILE_FUNCTIONS_OF.items()
        if module in sys.modules
        for name in names
    )


def is_store(cls: type) -> bool:
    """Whether an instance is a file, a figure or the like, which keeps what it is shown."""
    return issubclass(cls, _FILE_CLASSES) or lifting.package_of(cls) in _DRAWING_AND_SAVING_PACKAGES


def changes_unwatched(cls: type) -> bool:
    """Whether calls that are not opaque change an instance: a file, a logger, a generator."""
    is_reporter = lifting.package_of(cls) in REPORTING_PACKAGES
    return is_store(cls) or is_reporter or issubclass(cls, np.random.BitGenerator)


def draws_items(function: Datum) -> bool:
    owner, name = _owner_and_name(function)
    return issubclass(owner, _GENERATORS) and name in _DRAWS_OF_ITEMS


def _by_name(
    function: Callable[..., Any], args: Sequence[Datum], kwargs: Mapping[str, Datum]
) -> Mapping[str, Any]:
    """The keywords of a call, with those that it gives by position."""
    try:
        return {**dict(zip(inspect.signature(function).parameters, args)), **kwargs}
    except (TypeError, ValueError):
        return kwargs


def runs_code(args: Sequence[Datum], kwargs: Mapping[str, Datum]) -> bool:
    return any(map(_has_code, (*args, *kwargs.values())))


def _has_code(value: Datum) -> bool:
    containers = *_CONTAINERS, collections.Counter, namespaces.Variables
    if is_instance(value) and STAND_INS.get(value.cls, value.cls) not in containers:
        # The library's stand-in for a masked array, say, is passed as one.
        return value.cls not in STAND_INS or not purity.is_data(STAND_INS[value.cls])
    return isinstance(value, Closure | Bound)


def may_run_methods(copies: Sequence[Ref], operands: Sequence[Value]) -> bool:
    """Whether NumPy could reach objects of the user's, in a list or in an array of objects."""
    classes = {ref.cls for ref in copies}
    for example in (object_example(value) for value in operands if is_object(value)):
        if isinstance(example, np.ndarray) and example.dtype == object:
            classes.update(map(type, np.asarray(example).flat))
    return not all(map(lifting.is_platform, classes))


def _asks_for_writes(named: Mapping[str, Datum]) -> bool:
    return (
        any(not isinstance(named.get(key), str | None) for key in ("out", "output"))
        or any(named.get(key, False) is not False for key in _OVERWRITING_KEYWORDS)
        or named.get("copy") is False
    )


_OVERWRITING_KEYWORDS = (
    "inplace",
    "overwrite",
    *(f"overwrite_{name}" for name in "a ab a_band b c data input qr qruv qru x y".split()),
)


def asks_to_overwrite(function: Any, args: Sequence[Datum], kwargs: Mapping[str, Datum]) -> bool:
    named = _by_name(function, args, kwargs)
    return any(named.get(key) is True for key in _OVERWRITING_KEYWORDS)


def _given(args: Sequence[Datum], named: Mapping[str, Datum]) -> Effect:
    """The effect of a pure function on these arguments."""
    if _asks_for_writes(named) or runs_code(args, named):
        return Effect.OPAQUE
    objects = [a for a in (*args, *named.values()) if isinstance(a, Host) or is_object(a)]
    classes = [cls for cls in map(attributes.class_of, objects) if not purity.is_data(cls)]
    if any(map(_is_callable, classes)):
        return Effect.OPAQUE
    is_used_up = any(issubclass(cls, (*_GENERATORS, Iterator)) for cls in classes)
    may_change = trace.signature.opaque_calls and any(cls in _CONTAINERS for cls in classes)
    return Effect.ORDERED if is_used_up or may_change else Effect.PURE


def of_reading(*values: Datum) -> Effect:
    """Of an operator or a test of truth, whose answer an opaque call may change."""
    for value in values:
        cls = attributes.class_of(value)
        maker = value.op if is_object(value) else None
        may_change = not (cls in _IMMUTABLE or purity.is_data(cls) or maker is None)
        if cls is decimal.Decimal or (may_change and trace.signature.opaque_calls):
            return Effect.ORDERED
    return Effect.PURE


def _is_callable(cls: type) -> bool:
    return any("__call__" in vars(base) for base in cls.__mro__)


def _observing(name: str, args: Sequence[Datum], kwargs: Mapping[str, Datum]) -> Effect:
    writes = name in _FILLS_ITS_ARGUMENT or kwargs.get("out") is not None
    writes |= name in _DRAWS_INTO_ARRAY and any(map(is_array, args[2:]))
    takes_function = any(isinstance(arg, Closure | Bound) for arg in (*args, *kwargs.values()))
    return Effect.OPAQUE if writes or takes_function else Effect.ORDERED


def of_function(
    function: Callable[..., Any], args: Sequence[Datum], kwargs: Mapping[str, Datum]
) -> Effect:
    name, package = getattr(function, "__name__", ""), lifting.package_of(function)
    if isinstance(function, np.ufunc) and len(args) > function.nin:
        return Effect.OPAQUE
    if purity.is_pure_function(function):
        is_ufunc = isinstance(function, np.ufunc)
        return _given(args, kwargs if is_ufunc else _by_name(function, args, kwargs))
    if (
        _is_among(function, (*_SETTINGS, *_SEEDERS))
        or package in REPORTING_PACKAGES
        or _is_seed_class(function)
    ):
        return Effect.ORDERED
    if _is_file_function(function) or package in _DRAWING_AND_SAVING_PACKAGES:
        return _observing(name, args, kwargs)
    owner = getattr(function, "__self__", None)
    if owner is not None and not isinstance(owner, types.ModuleType):
        receiver = owner if isinstance(owner, type | np.ufunc) else type(owner)
        return of_method(receiver, name, args, kwargs)
    if args and isinstance(args[0], type) and is_class_method(function, args[0]):
        return of_method(args[0], name, args[1:], kwargs)
    if purity.is_data(type(function)):
        return _given(args, kwargs)
    if isinstance(defining := getattr(function, "__objclass__", None), type):
        return of_method(defining, name, args[1:], kwargs)
    return _given(args, kwargs) if is_pure_part(function) else Effect.OPAQUE


def is_class_method(function: Any, owner: Datum) -> bool:
    """Whether it is one of `owner`, a class whose instances are data."""
    if not isinstance(owner, type) or not purity.is_data(owner):
        return False
    bound = getattr(owner, getattr(function, "__name__", ""), None)
    return getattr(bound, "__func__", None) is function


def _is_seed_class(function: object) -> bool:
    seeds = np.random.BitGenerator, np.random.SeedSequence
    return isinstance(function, type) and issubclass(function, seeds)


def of_method(
    owner: type | np.ufunc, name: str, args: Sequence[Datum], kwargs: Mapping[str, Datum]
) -> Effect:
    """`owner` is the receiver's class, or the receiver if that is a ufunc."""
    if isinstance(owner, np.ufunc):
        is_pure = name != "at" and purity.is_pure_function(owner)
        return _given(args, kwargs) if is_pure else Effect.OPAQUE
    if lifting.package_of(owner) in REPORTING_PACKAGES:
        return Effect.ORDERED
    if issubclass(owner, _GENERATORS) or is_store(owner):
        return _observing(name, args, kwargs)
    if purity.is_pure_method(owner, name):
        return _given(args, _by_name(getattr(owner, name, print), [None, *args], kwargs))
    if purity.is_data(owner) and name in _DRAWING_METHODS | _SAVING_METHODS:
        return _observing(name, args, kwargs)
    defining = getattr(getattr(owner, name, None), "__objclass__", owner)
    return Effect.PURE if owner in _IMMUTABLE or defining in (str, bytes) else Effect.OPAQUE


def _owner_and_name(function: Datum) -> tuple[type, str]:
    """The class of what a callable is bound to, and its own name."""
    if isinstance(function, Bound) and isinstance(function.function, Method):
        return attributes.class_of(function.args[0]), function.function.name
    real = calls.real_function(function)
    return type(getattr(real, "__self__", None)), getattr(real, "__name__", "")


def channel(function: Datum, args: Sequence[Datum], kwargs: Mapping[str, Datum]) -> Channel | None:
    owner, name = _owner_and_name(function)
    if name in ("as_integer_ratio", "pack", "tobytes", "hex", "view", "getfield"):
        return Channel.BITS
    real = calls.real_function(function)
    stores = (
        _is_file_function(real)
        or lifting.package_of(real) in _DRAWING_AND_SAVING_PACKAGES
        or (name in _SAVING_METHODS and purity.is_data(owner))
        or any(map(is_store, [owner, *map(attributes.class_of, args[:1])]))
    )
    return Channel.FILE if stores or "file" in kwargs else None


def can_probe(function: Datum, effect: Effect) -> bool:
    """Whether a call on made-up arguments can do no harm."""
    if any(calls.real_function(function) is clock for clock in _CLOCKS):
        return True
    owner, name = _owner_and_name(function)
    # A trial draws from a copy of the generator.
    draws = effect is Effect.ORDERED and issubclass(owner, _GENERATORS) and name != "seed"
    return effect is Effect.PURE or draws


def is_seeder(function: object) -> bool:
    return _is_among(function, _SEEDERS)


def stand_in_for_result(function: Callable[..., Any]) -> Any:
    """An object like the one that `function` returns, if its class is certain."""
    if is_seeder(function):
        return np.random.default_rng(0) if function is np.random.Generator else function(0)
    if isinstance(function, type) and lifting.package_of(function) in REPORTING_PACKAGES:
        return type(function.__name__, (_Reporter,), {"__module__": function.__module__})()
    if function is contextlib.ExitStack or getattr(function, "__name__", "") == "getLogger":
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
