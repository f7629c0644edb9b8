"""What opaque code can get at: all that its arguments, its closure and its globals lead to."""

from __future__ import annotations

import functools
import gc
import types
import weakref
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from srcad import ops
from srcad.errors import UnsupportedError
from srcad.frontend.foreign.trial_calls import object_example
from srcad.frontend.model import lifting, registry
from srcad.frontend.model.signature import Step
from srcad.frontend.model.trace import trace
from srcad.ir import builder
from srcad.ir.nodes import Block, Const, Op, Value
from srcad.ir.primitive import Effect
from srcad.ir.types import OBJECT

MISSED_CHANGE = (
    "the function changes an object from outside that this opaque code can reach, and it would "
    "not see the change"
)
WAY_OUT = "Make the change outside the function, or to an object that the function creates."
_MOST_OBJECTS = 200_000  # a longer search gives up, and takes everything to be reachable
_REFLECTION = frozenset(("globals", "eval", "exec", "_getframe", "currentframe", "__import__"))
_BY_STRING = frozenset(("getattr", "vars", "__dict__"))
_HAVE_MORE_THAN_ATTRIBUTES = dict, list, set, np.ndarray, functools.partial
_LEAVES = (str, bytes, int, float, complex, types.NoneType, np.generic, types.CodeType)

T = TypeVar("T")
Target = tuple[Step, tuple[Hashable, ...]]  # an object, and the keys under which it is changed


class Reach:
    """The objects that code could find from `roots`, as they are now."""

    def __init__(self, roots: Iterable[object]) -> None:
        self._found: dict[int, object] = {}
        self._globals: set[tuple[int, Hashable]] = set()  # the names that code mentions
        self._arrays: list[np.ndarray[Any, Any]] = []
        self._is_everything = False
        self._search(list(roots))

    def _search(self, pending: list[object]) -> None:
        while pending and not self._is_everything:
            thing = pending.pop()
            if type(thing) not in _LEAVES and id(thing) not in self._found:
                self._found[id(thing)] = thing
                pending += self._held_by(thing)
                self._is_everything |= len(self._found) > _MOST_OBJECTS

    def includes(self, thing: object, keys: Sequence[Hashable] = ()) -> bool:
        return self._is_everything or self.surely_includes(thing, keys)

    def surely_includes(self, thing: object, keys: Sequence[Hashable] = ()) -> bool:
        if id(thing) in self._found:
            return True
        if isinstance(thing, np.ndarray):
            return any(np.may_share_memory(thing, array) for array in self._arrays)
        is_named = any((id(thing), key) in self._globals for key in keys)
        return is_named or id(getattr(thing, "__dict__", None)) in self._found

    def found(self, cls: type[T]) -> list[T]:
        return [thing for thing in self._found.values() if type(thing) is cls]

    def has_state(self) -> bool:
        """Whether it leads to a variable or an object that the function could read too."""
        classes = set(map(type, self._found.values()))
        has_users_objects = types.SimpleNamespace in classes or not all(map(_is_closed, classes))
        return has_users_objects or self.includes_data()

    def includes_data(self) -> bool:
        """Whether any function among them names a variable that holds something besides code."""
        return self._is_everything or any(
            not (callable(value) or isinstance(value, types.ModuleType))
            or (isinstance(value, type) and not _is_closed(value))
            for function in self._found.values()
            if isinstance(function, types.FunctionType) and not _is_closed(function)
            for value in (*self._globals_of(function), *_cells_of(function))
        )

    def _held_by(self, thing: Any) -> list[object]:
        if isinstance(thing, types.FunctionType):
            held: list[object] = [thing.__closure__, thing.__defaults__, thing.__kwdefaults__]
            held.append(vars(thing))
            return held if _is_closed(thing) else held + self._globals_of(thing)
        if isinstance(thing, type | types.ModuleType) and _is_closed(thing):
            return []
        if isinstance(thing, np.ndarray):
            self._arrays.append(thing)
            items = list(np.asarray(thing).flat) if thing.dtype == object else []
            return [*items, thing.base, getattr(thing, "__dict__", None)]
        if isinstance(thing, np.flatiter | np.void):  # which the collector does not look into
            return [thing.base]
        if isinstance(source := _python_source(thing), types.FunctionType):
            return [source]
        return gc.get_referents(thing)

    def _globals_of(self, function: types.FunctionType) -> list[object]:
        """Of a module that it mentions, only the attributes that it mentions too."""
        names = set(_names_in(function.__code__))
        self._is_everything |= not names.isdisjoint(_REFLECTION)
        held: list[object] = []
        namespaces = [function.__globals__]
        for namespace in namespaces:
            self._globals.update((id(namespace), name) for name in names)
            for value in (namespace[name] for name in names if name in namespace):
                if not isinstance(value, types.ModuleType) or "getattr" in names:
                    held.append(value)
                elif not _is_closed(value) and not any(vars(value) is n for n in namespaces):
                    namespaces.append(vars(value))
        return held


class NamedReach(Reach):
    """The same for Python code, which gets at an attribute only by naming it."""

    def __init__(self, roots: Iterable[object], names: Iterable[str] = ()) -> None:
        self._names = set(names)
        self._unnamed: list[tuple[object, object]] = []  # attributes, and their values
        super().__init__(roots)
        while named := [value for name, value in self._unnamed if self.names(name)]:
            self._unnamed = [(name, v) for name, v in self._unnamed if not self.names(name)]
            self._search(named)

    def names(self, name: object) -> bool:
        is_special = (str(name).startswith("__") and name != "__init__") or name == "cell_contents"
        return is_special or name in self._names or not self._names.isdisjoint(_BY_STRING)

    def _held_by(self, thing: Any) -> list[object]:
        if isinstance(thing, types.FunctionType) and not _is_closed(thing):
            self._names.update(_names_in(thing.__code__))
        if issubclass(type(thing), weakref.ref):
            return [weakref.ref.__call__(thing), *super()._held_by(thing)]
        cls = thing if isinstance(thing, type) else type(thing)
        is_plain = lifting.has_dict(cls) and not issubclass(cls, _HAVE_MORE_THAN_ATTRIBUTES)
        if not (is_plain and lifting.is_transparent(cls)):
            return super()._held_by(thing)
        is_class = thing is cls
        attributes = vars(cls) if is_class else object.__getattribute__(thing, "__dict__")
        self._unnamed += attributes.items()
        return list(cls.__bases__) if is_class else [cls]


def is_state(thing: object) -> bool:
    """Whether it is an object that may change, as opposed to a constant or code."""
    code = type, types.ModuleType, types.FunctionType, np.ufunc, type(np.sum), type(str.split)
    if isinstance(thing, tuple):
        return any(map(is_state, thing))
    if isinstance(thing, types.BuiltinFunctionType):
        return is_state(thing.__self__)
    return not isinstance(thing, (*_LEAVES, *code, np.dtype))


def _cells_of(function: types.FunctionType) -> list[object]:
    return gc.get_referents(*function.__closure__ or ())  # an empty cell has none


def _python_source(thing: object) -> object:
    """A compiler's wrapper, such as Numba's, can reach what the function inside it can."""
    is_wrapper = registry.method_of(type(thing), "__call__") is not None
    return getattr(thing, "__wrapped__", None) if is_wrapper else None


def _is_closed(code: object) -> bool:
    """Whether it belongs to a library that knows nothing of the user's objects."""
    is_module = isinstance(code, types.ModuleType)
    package = code.__name__.partition(".")[0] if is_module else lifting.package_of(code)  # type: ignore[attr-defined]
    closed = registry.OPAQUE_PACKAGES | registry.REPORTING_PACKAGES
    return lifting.is_platform(code) or package in closed


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


def opaque_calls(block: Block) -> list[Op]:
    """Those that are not shown the program's changes as it makes them."""
    opaque = (op for op in block.walk() if op.effect is Effect.OPAQUE)
    return [op for op in opaque if not op.as_a(ops.Callback).is_watched]


def is_watched(op: Op) -> bool:
    """Whether it may change objects."""
    is_confined = op.is_a(ops.Callback) and op.as_a(ops.Callback).is_watched
    return is_confined or op.effect is Effect.OPAQUE


def _objects_given_to(calls: Sequence[Op], block: Block) -> list[Value]:
    return list(filter(_is_from_outside, objects_behind(calls, block)))


def objects_behind(calls: Sequence[Op], block: Block) -> list[Value]:
    """The objects that the calls' operands are, or were made from."""
    pending = [arg for op in calls for arg in op.args]
    seen: dict[Value, None] = {}
    while pending:
        value = pending.pop()
        if value in seen or value.type != OBJECT:
            continue
        seen[value] = None
        if value.op is not None and value.op.is_a(ops.Callback):
            pending += value.op.args
        elif not _is_from_outside(value):  # a branch, a loop or a list may hand on any object
            for op in (*block.walk(), *(value.op.walk() if value.op else ())):
                pending += [] if op.is_a(ops.Callback) and not op.results else op.args
                pending += [result for region in op.regions for result in region.results]
    return list(seen)


def _is_from_outside(value: Value) -> bool:
    return isinstance(value, Const) or value in trace.inputs


def examples_given_to(calls: Sequence[Op], block: Block) -> list[object]:
    return [object_example(value) for value in _objects_given_to(calls, block)]


def check_on_every_call(calls: Sequence[Op], block: Block, targets: Sequence[Target]) -> None:
    """Objects may be linked up between calls, so the program starts by searching again."""
    if not targets:
        return
    with builder.building() as prologue, builder.stamped(calls[0].position, False):
        objects = [(lifting.as_object(step), Const(keys)) for step, keys in targets]
        roots = _objects_given_to(calls, block)
        ops.callback(
            _check_out_of_reach, [roots, objects], types=[], effect=Effect.ORDERED, only_checks=True
        )
    block.insert(0, prologue.ops)


def _check_out_of_reach(roots: list[object], targets: list[tuple[object, Any]]) -> None:
    reached = Reach(roots)
    if any(reached.includes(thing, keys) for thing, keys in targets):
        raise UnsupportedError(MISSED_CHANGE, WAY_OUT)
