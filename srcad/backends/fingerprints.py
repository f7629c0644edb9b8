"""A hash of all that the passes and the back ends can read of an IR function.

Pickling visits every field of every node, so one that is added is covered too. Objects from outside
the compiler count by what they are: native code only hands them on to callbacks. What is stored
under the hash refers to them by number, and so finds those of the process that reads it.
"""

from __future__ import annotations

import enum
import functools
import hashlib
import io
import pickle
import types
from typing import Any

import numpy as np

from srcad.ir.nodes import Block, Const, Function, Op, Value
from srcad.ir.primitive import Primitive
from srcad.ir.types import OBJECT

_NODES = frozenset([Op, Block, Function])
_PLAIN = (np.dtype, np.number, np.bool_, slice, range, complex, enum.Enum, types.EllipsisType)
_NAMED = (np.ufunc, type(np.sum), types.BuiltinFunctionType, types.MethodDescriptorType)
_LITERALS = (bool, int, float, str, types.NoneType)
_VALUE_FIELDS = [name for name in Value.__slots__ if name != "op"]


class Fingerprint:
    """Raises `pickle.PicklingError` if the function holds something that cannot be described."""

    def __init__(self, function: Function) -> None:
        digest = hashlib.sha256()
        describer = _Describer(types.SimpleNamespace(write=digest.update))
        describer.describe(function)
        self.digest = digest.hexdigest()
        self._objects = describer.objects

    def dumps(self, product: object) -> bytes:
        numbers = {id(thing): number for number, thing in enumerate(self._objects)}

        class Referring(pickle.Pickler):
            def persistent_id(self, thing: object) -> int | None:
                return numbers.get(id(thing))

        file = io.BytesIO()
        Referring(file, pickle.HIGHEST_PROTOCOL).dump(product)
        return file.getvalue()

    def loads(self, data: bytes) -> Any:
        objects = self._objects

        class Resolving(pickle.Unpickler):
            def persistent_load(self, number: int) -> object:
                return objects[number]

        return Resolving(io.BytesIO(data)).load()


def _described(*parts: object) -> None:
    """Stands in the hashed text for the maker of an object. Nothing loads that text."""


class _Describer(pickle.Pickler):
    def __init__(self, file: Any) -> None:
        super().__init__(file, protocol=4)
        self.objects: list[object] = []
        self._numbers: dict[int, int] = {}
        self._producers: list[Op | None] = []

    def describe(self, function: Function) -> None:
        self.dump(function)
        # One after another, since following values to their producers could recurse without bound.
        while self._producers:
            producers, self._producers = self._producers, []
            self.dump(producers)

    def _number(self, thing: object) -> int:
        if id(thing) not in self._numbers:
            self._numbers[id(thing)] = len(self.objects)
            self.objects.append(thing)
        return self._numbers[id(thing)]

    def reducer_override(self, thing: Any) -> Any:
        kind = type(thing)
        if kind in _NODES or thing is _described:
            return NotImplemented
        if kind is Value:
            self._producers.append(thing.op)
            return _described, tuple([getattr(thing, name) for name in _VALUE_FIELDS])
        if kind is Const:
            number = self._number(thing.value) if thing.type == OBJECT else None
            return _described, (thing.type, thing.name, number, thing.value)
        if issubclass(kind, _PLAIN):
            return NotImplemented
        number = self._number(thing)
        if kind is np.ndarray or issubclass(kind, Primitive) or _is_made_for_the_ir(kind):
            return NotImplemented
        return _described, (number, *_outline(thing))


@functools.cache
def _is_own(module: object) -> bool:
    return str(module).startswith(("srcad.", "srcad_codegen."))


def _is_made_for_the_ir(kind: type) -> bool:
    """The front end's own objects, such as derivative rules, mean nothing once it has ended."""
    return _is_own(kind.__module__) and not kind.__module__.startswith("srcad.frontend.")


def _outline(thing: Any) -> tuple[object, ...]:
    """Tells an object from every other that the compiler could know."""
    kind = type(thing)
    if issubclass(kind, type):
        if issubclass(thing, Primitive) and not _is_own(thing.__module__):
            raise pickle.PicklingError("the key does not cover this primitive's source")
        return tuple([f"{base.__module__}.{base.__qualname__}" for base in thing.__mro__])
    if kind is functools.partial:
        return kind, thing.func, thing.args, thing.keywords
    if kind is types.MethodType:
        return kind, thing.__func__, thing.__self__
    if kind is types.FunctionType:
        code = thing.__code__
        cells = thing.__closure__ if _is_own(thing.__module__) else None
        settings = [cell.cell_contents for cell in cells or ()]
        literals = [setting for setting in settings if type(setting) in _LITERALS]
        return thing.__qualname__, code.co_filename, code.co_firstlineno, literals
    if kind in _NAMED:
        name = thing.__name__
        return kind, getattr(thing, "__module__", None), name, vars(np).get(name) is thing
    return (kind,)
