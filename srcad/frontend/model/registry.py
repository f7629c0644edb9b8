"""What the compiler knows about particular functions and classes, found by identity."""

from __future__ import annotations

import dataclasses
import importlib
import sys
import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np

from srcad.frontend.model.signature import Step
from srcad.frontend.model.values import Intrinsic

F = TypeVar("F", bound=Callable[..., Any])

# Calls into these only report. They may be given differentiated values, and change no array.
REPORTING_PACKAGES = frozenset(
    ("logging", "warnings", "_warnings", "_py_warnings", "tqdm", "time", "pprint", "rich")
)

# Code in these is called, never followed: it keeps state or memory that the compiler cannot see.
OPAQUE_PACKAGES = frozenset(
    ("matplotlib", "pandas", "polars", "xarray", "torch", "jax", "h5py", "numba")
)

_implementations: dict[int, tuple[Any, Any]] = {}
_methods: dict[tuple[type, str], Any] = {}
_properties: dict[tuple[type, str], Any] = {}
_lifters: dict[type, Callable[[Step], Any]] = {}
STAND_INS: dict[type, type] = {}  # the library's classes, and those that the user sees
FROZEN: set[Any] = set()  # those of them that opaque code cannot change
# Each is shown a function or a class before it is looked up, and may then register more.
LOADERS: list[Callable[[object], None]] = []
# Functions that take a function, then their options, and then that function's own arguments.
TRANSFORMATIONS: set[Callable[..., Any]] = set()


@dataclasses.dataclass(frozen=True)
class CustomRule:
    function: Callable[[], Any]  # a weak reference, if the function allows one
    vjp: Callable[..., Any] | None = None
    jvp: Callable[..., Any] | None = None


class _Anchor:
    """Keeps a rule alive from its function's attributes, and stays out of copies of them."""

    def __init__(self, rule: CustomRule | None = None) -> None:
        self.rule = rule

    def __reduce__(self) -> Any:
        return _Anchor, ()


RULES: dict[int, Callable[[], CustomRule | None]] = {}  # by the id of a living function
RULES_VERSION = {"version": 0}  # every signature guards it, so that a new rule takes effect


def implements(*targets: object) -> Callable[[F], F]:
    """Compile calls of each target as calls of the decorated function, which is in the subset.

    A call that does not fit its parameters, or that reaches `refuse`, is left to the real target.
    """
    return lambda function: _register(_implementations, targets, function, function)


def intrinsic(*targets: object) -> Callable[[F], F]:
    """Like `implements`, but the function runs as it is, on the interpreter's own values.

    With no target, it stands for itself: library code can then call it by name.
    """

    def declare(function: F) -> F:
        return _register(_implementations, targets or [function], Intrinsic(function), function)

    return declare


def _register(
    table: dict[int, Any], targets: Iterable[object], implementation: object, function: F
) -> F:
    table.update({id(target): (target, implementation) for target in targets})
    return function


def method(cls: type, *names: str, native: bool = False) -> Callable[[F], F]:
    """A method of `cls` and its subclasses: in the subset or, if `native`, as an intrinsic."""

    def declare(function: F) -> F:
        for name in names or [function.__name__]:
            _methods[cls, name] = Intrinsic(function) if native else function
        return function

    return declare


def getter(cls: type, name: str) -> Callable[[F], F]:
    """An attribute of `cls` and its subclasses, computed by a function in the subset."""

    def declare(function: F) -> F:
        _properties[cls, name] = function
        return function

    return declare


def stands_for(real: type, is_frozen: bool = False) -> Callable[[F], F]:
    """Objects of the decorated class, which is in the subset, pass for those of `real`.

    If it `is_frozen`, it only wraps functions, and opaque code finds nothing in it to change.
    """

    def declare(cls: F) -> F:
        STAND_INS[cls] = real  # type: ignore[index]
        if is_frozen:
            FROZEN.add(cls)
        return cls

    return declare


def lifter(cls: type) -> Callable[[F], F]:
    """How an outside object of this class enters the interpreter."""

    def declare(function: F) -> F:
        _lifters[cls] = function
        return function

    return declare


def _load_for(value: object) -> None:
    for load in LOADERS:
        load(value)


def implementation_of(target: object) -> Any:
    _load_for(target)
    return _implementations.get(id(target), (None, None))[1]


def is_known(value: object) -> bool:
    """Whether it is a callable that the interpreter treats by identity and not by its code."""
    native = isinstance(value, types.BuiltinFunctionType) and isinstance(
        value.__self__, types.ModuleType | types.NoneType
    )
    dispatcher = type(value) is type(np.sum)
    return (
        native
        or dispatcher
        or implementation_of(value) is not None
        or canonical(value) is not value
    )


def canonical(value: Any) -> Any:
    """NumPy's counterpart of a CuPy function or module, and anything else as it is."""
    cupy = sys.modules.get("cupy")
    if cupy is None:
        return value
    if value is getattr(cupy, "get_array_module", cupy.__name__):
        return _numpy_module
    if value is getattr(cupy, "asnumpy", cupy.__name__):
        return np.array
    if callable(value) and (special := sys.modules.get("cupyx.scipy.special")):
        for name in [name for name, member in vars(special).items() if member is value]:
            if counterpart := getattr(importlib.import_module("scipy.special"), name, None):
                return counterpart
    for theirs, ours in (
        (cupy, np),
        *((getattr(cupy, n, None), getattr(np, n)) for n in ("linalg", "fft")),
    ):
        name = getattr(value, "__name__", "")
        if value is theirs and value is not None:
            return ours
        if (
            isinstance(name, str)
            and value is not None
            and getattr(theirs, name.removeprefix("cupy_"), None) is value
        ):
            return getattr(ours, name.removeprefix("cupy_"), value)
    return value


@intrinsic()
def _numpy_module(*arrays: object) -> Any:
    return np


def _inherited(table: dict[tuple[type, str], Any], cls: type, name: str) -> Any:
    for base in cls.__mro__:
        _load_for(base)
    return next((table[base, name] for base in cls.__mro__ if (base, name) in table), None)


def method_of(cls: type, name: str) -> Any:
    return _inherited(_methods, cls, name)


def getter_of(cls: type, name: str) -> Any:
    return _inherited(_properties, cls, name)


def lifter_for(cls: type) -> Callable[[Step], Any] | None:
    return next((_lifters[base] for base in cls.__mro__ if base in _lifters), None)


def implemented() -> list[Any]:
    return [target for target, _ in _implementations.values()]


def members() -> set[tuple[type, str]]:
    return {*_methods, *_properties}


def rule_of(function: object) -> CustomRule | None:
    reference = RULES.get(id(function))
    return reference() if reference else None


def has_rule_for_code(code: object) -> bool:
    rules = (reference() for reference in RULES.copy().values())
    functions = (rule.function() for rule in rules if rule)
    return any(getattr(function, "__code__", function) is code for function in functions)


def _reference(function: object) -> Callable[[], Any]:
    """Its rule is forgotten when the function dies, before another object can take its id."""
    try:
        weakref.finalize(function, RULES.pop, id(function), None).atexit = False
    except TypeError:
        return lambda: function
    return weakref.ref(function)


def add_rule(function: object, **direction: Callable[..., Any]) -> None:
    rule = dataclasses.replace(rule_of(function) or CustomRule(_reference(function)), **direction)
    if isinstance(function, types.FunctionType):
        # A rule often refers to its function, so only the function may own it. The name is unique
        # because `functools.wraps` copies attributes.
        setattr(function, f"_srcad_rule_{id(function)}", _Anchor(rule))
        RULES[id(function)] = weakref.ref(rule)
    else:
        RULES[id(function)] = lambda: rule


def add_user_rule(function: object, **direction: Callable[..., Any]) -> None:
    """Unlike the library's rules, it may be for a function that is in compiled programs already."""
    add_rule(function, **direction)
    RULES_VERSION["version"] += 1
