"""What a compiled program assumes about its call, as one flat table of steps.

The front end adds a step for each thing that it reads from outside: an argument, a global, a
closure cell, an attribute. Running the table on a later call checks that the program still applies,
and gathers its flat inputs. An exception while fetching is a mismatch like any other.
"""

from __future__ import annotations

import dataclasses
import math
import sys
import types
from collections.abc import Callable, Hashable, Iterable
from typing import Any, Literal

import numpy as np

from srcad.ir.types import Array, scalar_type, specialised_dims

Path = tuple[Hashable, ...]
Fetch = Literal["args", "kwargs", "constant", "item", "attribute", "apply"]
Gather = Callable[[tuple[Any, ...], dict[str, Any]], list[Any] | None]


_CODE_ATTRIBUTES = ("__closure__", "__defaults__", "__kwdefaults__")


@dataclasses.dataclass
class ArrayCheck:
    """An aligned array of exactly this class and dtype, whose shape fits `type.dims`."""

    cls: type
    type: Array
    exact: bool  # the dims are the whole shape
    order: str  # "C", "F" (and not C), or "" (neither)
    writable: bool = False

    def __call__(self, array: Any) -> bool:
        return type(array) is self.cls and self._fits(array)

    def _fits(self, array: Any) -> bool:
        return (
            array.dtype == self.type.dtype
            and self._has_dims(array.shape)
            and memory_order(array) == self.order
            and (self.cls is not np.ndarray or array.flags.aligned)
            and (not self.writable or getattr(array.flags, "writeable", True))
        )

    def _has_dims(self, shape: tuple[int, ...]) -> bool:
        dims = self.type.dims
        return len(shape) == len(dims) and all(
            wanted in (extent, usual)
            for wanted, extent, usual in zip(dims, shape, specialised_dims(shape))
        )


@dataclasses.dataclass(eq=False)
class Step:
    """Fetch one object, check it, and perhaps pass it to the program as its next input.

    fetch    "args" and "kwargs" are the call's own. "constant" is `key`. "item" is `parent[key]`,
             "attribute" is `getattr(parent, key)` and "apply" is `key(parent)`.
    checks   ("is", object), ("type", class), ("equal", number or string of the checked type),
             ("length", n), ("keys", tuple in order), ("lacks", key), ("array", ArrayCheck),
             ("same", earlier Step) and ("differs", earlier Step), the last two by identity.
    """

    fetch: Fetch
    parent: Step | None
    key: Any
    example: Any  # what was fetched while compiling; dropped afterwards
    checks: list[tuple[str, Any]] = dataclasses.field(default_factory=list)
    input: int | None = None
    # At each time that the function reads it or what it holds, how many opaque calls came before.
    reads: set[int] = dataclasses.field(default_factory=set)
    is_captured: bool = False  # it is the function itself, though it comes among the arguments

    @property
    def path(self) -> Path:
        """Names the same place across compilations."""
        key = id(self.key) if self.fetch == "constant" else self.key
        return (*(self.parent.path if self.parent else ()), self.fetch, key)

    @property
    def is_argument(self) -> bool:
        """Whether it is reached from the call's arguments through data alone, not through code."""
        if self.is_captured or (self.fetch == "attribute" and self.key in _CODE_ATTRIBUTES):
            return False
        return self.parent.is_argument if self.parent else self.fetch != "constant"

    def check(self, kind: str, expected: object) -> None:
        if not any(k == kind and (e is expected or kind == "type") for k, e in self.checks):
            self.checks.append((kind, expected))

    def fetched(self, args: tuple[object, ...], kwargs: dict[str, object]) -> Any:
        if self.parent is None:
            return {"args": args, "kwargs": kwargs, "constant": self.key}[self.fetch]
        return fetch_from(self.fetch, self.parent.fetched(args, kwargs), self.key)


def fetch_from(fetch: str, parent: Any, key: Any) -> Any:
    if fetch == "apply":
        return key(parent)
    return parent[key] if fetch == "item" else getattr(parent, key)


def _classes_in(keys: Any) -> tuple[type, ...]:
    return tuple(map(type, keys))


def _forms_in(keys: Any) -> tuple[object, ...]:
    """The classes, the signs of zeros, and the same for what tuples hold."""
    signs = [math.copysign(1, key) for key in keys if isinstance(key, float) and key == 0]
    parts = [part for key in keys for part in _parts_of(key)]
    objects = [id(key) for key in keys if _may_differ_from_equals(key)]
    return (*map(type, keys), *signs, *objects, *(_forms_in(parts) if parts else ()))


def _has_generated_equality(key: object) -> bool:
    code = getattr(type(key).__eq__, "__code__", None)
    return dataclasses.is_dataclass(key) and code is not None and code.co_filename == "<string>"


def _parts_of(key: Any) -> Iterable[object]:
    if _has_generated_equality(key):
        return [getattr(key, field.name) for field in dataclasses.fields(key) if field.compare]
    return key if isinstance(key, tuple | frozenset) else ()


def _may_differ_from_equals(key: Any) -> bool:
    """Whether it is an object whose `==` may leave some of its attributes out."""
    if _has_generated_equality(key):
        held = max(len(dataclasses.fields(key)), len(getattr(key, "__dict__", ())))
        return held > len(list(_parts_of(key)))
    equals = type(key).__eq__
    is_own = isinstance(equals, types.FunctionType)
    return is_own and str(equals.__module__).partition(".")[0] not in sys.stdlib_module_names


def _is_ambiguous(key: object) -> bool:
    is_special = bool(scalar_type(key)) or hasattr(type(key), "_fields")
    return is_special or _may_differ_from_equals(key) or any(map(_is_ambiguous, _parts_of(key)))


def memory_order(array: Any) -> str:
    return "C" if array.flags.c_contiguous else "F" if array.flags.f_contiguous else ""


def same_value(a: object, b: object) -> bool:
    """Equality that tells 0.0 from -0.0 and takes NaN for itself."""
    return a is b or (repr(a) == repr(b) if isinstance(a, float | complex | np.inexact) else a == b)


_CONDITIONS = {
    "is": "{0} is {1}",
    "same": "{0} is {1}",
    "differs": "{0} is not {1}",
    "type": "type({0}) is {1}",
    "equal": "same_value({0}, {1})",
    "length": "len({0}) == {1}",
    "keys": "tuple({0}) == {1}",
    "lacks": "{1} not in {0}",
    "array": "{1}({0})",
}
_FETCHES = {"item": "{0}[{1}]", "attribute": "getattr({0}, {1})", "apply": "{1}({0})"}


class Signature:
    def __init__(self, args: tuple[object, ...], kwargs: dict[str, object]) -> None:
        self.args = Step("args", None, None, args, [("length", len(args))])
        self.kwargs = Step("kwargs", None, None, kwargs, [("keys", tuple(kwargs))])
        self.steps = [self.args, self.kwargs]
        self.known: dict[Hashable, Step] = {}
        self.opaque_calls = 0  # that have been interpreted so far

    @property
    def inputs(self) -> list[Step]:
        return sorted((s for s in self.steps if s.input is not None), key=lambda s: s.input or 0)

    def constant(self, value: object) -> Step:
        if id(value) not in self.known:
            self.known[id(value)] = Step("constant", None, value, value)
            self.steps.append(self.known[id(value)])
        return self.known[id(value)]

    def step(self, parent: Step, fetch: Fetch, key: object) -> Step:
        """Raises whatever fetching raises."""
        if (parent, fetch, key) not in self.known:
            step = Step(fetch, parent, key, fetch_from(fetch, parent.example, key))
            self.known[parent, fetch, key] = step
            self.steps.append(step)
        self.note_read(self.known[parent, fetch, key])
        return self.known[parent, fetch, key]

    def are_same(self, a: Step, b: Step) -> bool:
        """Whether the two fetch one object, with a guard on the answer."""
        is_same = a.example is b.example
        if a is not b:
            earlier, later = sorted((a, b), key=self.steps.index)
            later.check("same" if is_same else "differs", earlier)
        return is_same

    def guard_classes_of_keys(self, step: Step) -> None:
        """Those of a dict or a set, since 1, 1.0 and True are equal, as unlike objects may be."""
        if any(map(_is_ambiguous, step.example)):
            is_simple = len(_forms_in(step.example)) == len(step.example)
            classes = self.step(step, "apply", _classes_in if is_simple else _forms_in)
            classes.check("keys", classes.example)

    def note_read(self, step: Step | None) -> None:
        while self.opaque_calls and step is not None and self.opaque_calls not in step.reads:
            step.reads.add(self.opaque_calls)
            step = step.parent

    def forget_examples(self) -> None:
        for step in self.steps:
            step.example = None

    def gatherer(self) -> Gather:
        """The table as a Python function: the flat inputs, or None for a call that does not fit."""
        slots = {step: f"s{k}" for k, step in enumerate(self.steps)}
        namespace: dict[str, Any] = {"same_value": same_value}

        def name(value: object) -> str:
            if isinstance(value, Step):
                return slots[value]
            namespace[f"c{len(namespace)}"] = value
            return f"c{len(namespace) - 1}"

        lines = []
        for step, slot in slots.items():
            if step.parent is not None:
                lines.append(
                    f"{slot} = {_FETCHES[step.fetch].format(slots[step.parent], name(step.key))}"
                )
            elif step.fetch == "constant":
                lines.append(f"{slot} = {name(step.key)}")
            for kind, expected in step.checks:
                lines.append(
                    f"if not {_CONDITIONS[kind].format(slot, name(expected))}: return None"
                )
        lines.append(f"return [{', '.join(slots[step] for step in self.inputs)}]")
        body = "".join(f"  {line}\n" for line in lines)
        exec(f"def gather(s0, s1):\n try:\n{body} except Exception:\n  return None", namespace)
        return namespace["gather"]  # type: ignore[no-any-return]
