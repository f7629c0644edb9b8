"""Running unmodified functions on Variables.

Operator overloading does not see `np.zeros`, `np.array([a, b])`, `math.sin` or `float`. So a
function runs as a twin: the same code object, with private globals and cells in which such names
are stand-ins. Its callees, classes and objects get twins too. No module is patched, and other
threads see nothing.
"""

from __future__ import annotations

import abc
import builtins
import functools
import inspect
import sys
import types
from typing import Any

import numpy as np

from srcad.calling.transformed import Transformed
from srcad.markers import Checkpointed
from srcad.tape.variable import Storage, Variable, apply, convert

LIBRARIES = frozenset(["numpy", "scipy", "math"])
_ROUTED = (np.r_, np.c_, np.broadcast)


def package_of(value: Any) -> str:
    """The top-level package that defines a module, function or method."""
    name: object
    if isinstance(value, types.ModuleType):
        name = value.__name__
    elif isinstance(value, types.FunctionType):
        name = value.__globals__.get("__name__")
    elif isinstance(value, types.BuiltinMethodType) and value.__module__ is None:
        name = type(value.__self__).__module__
    else:
        name = getattr(value, "__module__", None) or type(value).__module__
    return str(name).partition(".")[0]


def _is_followed(value: Any) -> bool:
    package = package_of(value)
    return package != "srcad" and package not in sys.stdlib_module_names


def is_plain_class(cls: type) -> bool:
    """Whether a class is the user's, and it and its instances are no more than their dicts."""
    return type(cls) in (type, abc.ABCMeta) and all(
        _is_followed(base)
        and package_of(base) not in LIBRARIES
        and base.__dictoffset__ != 0
        and not vars(base).keys() & {"__slots__", "__del__", "__new__"}
        for base in cls.__mro__
        if base not in (object, abc.ABC)
    )


class Scope:
    """Makes twins of functions, and of whatever they can reach by name."""

    def __init__(self) -> None:
        self._twins: dict[int, tuple[Any, Any]] = {}  # the original is kept so its id stays unique
        self._builtins = vars(builtins) | {"__import__": self._import}

    def stand_in(self, value: Any) -> Any:
        """What to use in place of `value`, or None for the default treatment."""
        return None

    def twin(self, value: Any) -> Any:
        if isinstance(value, (int, float, str)):
            return value
        if id(value) in self._twins:
            return self._twins[id(value)][1]
        replacement = self.stand_in(value)
        return self._remember(value, self._copy(value) if replacement is None else replacement)

    def _remember(self, value: Any, twin: Any) -> Any:
        self._twins[id(value)] = value, twin
        self._twins.setdefault(id(twin), (twin, twin))
        return twin

    def _copy(self, value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(self.twin, value))
        if type(value) is list:
            items = self._remember(value, [])
            items.extend(map(self.twin, value))
            return items
        if type(value) is dict:
            entries = self._remember(value, {})
            entries.update({self.twin(key): self.twin(item) for key, item in list(value.items())})
            return entries
        if type(value) is functools.partial:
            keywords = self.twin(value.keywords)
            return functools.partial(self.twin(value.func), *self.twin(value.args), **keywords)
        if isinstance(value, types.MethodType):
            return types.MethodType(self.twin(value.__func__), self.twin(value.__self__))
        if isinstance(value, Transformed) and value.kind == "jit":
            return self.twin(value.primal)
        if isinstance(value, Checkpointed):
            return self.twin(value.function)
        if isinstance(value, types.FunctionType) and package_of(value) == "srcad":
            return self.rebind(value) if hasattr(value, "__wrapped__") else value  # `checkpoint`
        if isinstance(value, (staticmethod, classmethod)):
            return type(value)(self.twin(value.__func__))
        if type(value) is property:
            return property(self.twin(value.fget), self.twin(value.fset))
        if isinstance(value, types.ModuleType) and package_of(value) in ("math", "srcad"):
            return _Module(self, value)
        if isinstance(value, (types.ModuleType, types.FunctionType)) and _is_followed(value):
            return _Module(self, value) if inspect.ismodule(value) else self.rebind(value)
        if isinstance(value, type) and _is_followed(value) and is_plain_class(value):
            return self._copy_class(value)
        if _is_followed(type(value)) and is_plain_class(type(value)):
            instance = self._remember(value, object.__new__(self.twin(type(value))))
            vars(instance).update(self.twin(vars(value)))
            return instance
        return value

    def _copy_class(self, cls: type) -> Any:
        twin = self._remember(cls, type(cls)(cls.__name__, self.twin(cls.__bases__), {}))
        for name, attribute in vars(cls).items():
            if name not in ("__dict__", "__weakref__"):
                setattr(twin, name, self.twin(attribute))
        return twin

    def rebind(self, function: types.FunctionType) -> types.FunctionType:
        """`function` with twins for its globals, cells and defaults."""
        cells = function.__closure__ or ()
        unseen = [cell for cell in cells if id(cell) not in self._twins]
        for cell in unseen:
            self._remember(cell, types.CellType())
        if id(function.__globals__) not in self._twins:
            self._remember(function.__globals__, _Globals(self, function.__globals__))
        names, closure = self.twin(function.__globals__), tuple(map(self.twin, cells))
        twin = types.FunctionType(function.__code__, names, function.__name__, None, closure)
        self._twins.setdefault(id(function), (function, twin))
        for cell in unseen:
            if cell != types.CellType():  # an empty cell equals only other empty cells
                self.twin(cell).cell_contents = self.twin(cell.cell_contents)
        twin.__defaults__ = self.twin(function.__defaults__)
        twin.__kwdefaults__ = self.twin(function.__kwdefaults__)
        vars(twin).update(vars(function))
        return twin

    def _import(self, name: str, names: Any = None, *rest: Any) -> Any:
        return self.twin(__import__(name, getattr(names, "original", names), *rest))


class _Globals(dict[str, Any]):
    def __init__(self, scope: Scope, original: dict[str, Any]) -> None:
        super().__init__(__builtins__=scope._builtins, __name__=original.get("__name__"))
        self.scope, self.original = scope, original

    def __missing__(self, name: str) -> Any:
        value = self.original[name] if name in self.original else vars(builtins)[name]
        self[name] = self.scope.twin(value)
        return self[name]


class _Module:
    def __init__(self, scope: Scope, module: types.ModuleType) -> None:
        self.__scope, self.__module = scope, module

    def __getattr__(self, name: str) -> Any:
        vars(self)[name] = self.__scope.twin(getattr(self.__module, name))
        return vars(self)[name]


class _Routed:
    """A library function whose calls all reach the tape, whatever their arguments."""

    def __init__(self, original: Any) -> None:
        self._original = original

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return apply(self._original, *args, **kwargs)

    def __getitem__(self, index: Any) -> Any:
        return apply(self._original.__getitem__, index)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._original, name)
        return _Routed(found) if inspect.isroutine(found) and name[0] != "_" else found

    def __eq__(self, other: object) -> bool:
        return bool(self._original == getattr(other, "_original", other))

    def __hash__(self) -> int:
        return hash(self._original)


class _FloatType(_Routed):
    """`float` or `np.float32`, which are conversions, dtypes and classes at once."""

    @property
    def dtype(self) -> Any:
        return np.dtype(self._original)

    def __call__(self, value: Any = 0.0, /) -> Any:
        return convert(self._original, value)

    def __instancecheck__(self, value: Any) -> bool:
        return isinstance(value, self._original)

    def __subclasscheck__(self, value: Any) -> bool:
        return issubclass(value, self._original)


def _is_instance(value: Any, classes: Any) -> bool:
    return isinstance(value.data if isinstance(value, Variable) else value, classes)


class TracingScope(Scope):
    """A scope in which float arrays are Variables, and library calls reach the tape."""

    def __init__(self) -> None:
        super().__init__()
        self._storages: dict[int, Storage] = {}

    def stand_in(self, value: Any) -> Any:
        if type(value) is np.ndarray and value.dtype.kind == "f":
            storage = Storage(value)
            return Variable._of(value, self._storages.setdefault(id(storage.allocation), storage))
        if value is isinstance:
            return _is_instance
        if any(value is kind for kind in (float, np.float16, np.float32, np.float64)):
            return _FloatType(value)
        is_function = inspect.isroutine(value) or hasattr(type(value), "_implementation")
        is_routed = is_function and package_of(value) in LIBRARIES
        if is_routed or isinstance(value, np.ufunc) or any(value is v for v in _ROUTED):
            return _Routed(value)
        return None
