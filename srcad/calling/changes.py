"""Says why a call does not fit a compiled program, in the user's own names."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import operator
import reprlib
from collections.abc import Callable
from typing import Any

from srcad.frontend.model import registry
from srcad.frontend.model.signature import Signature, Step, same_value

HOLDS: dict[str, Callable[[Any, Any], Any]] = {
    "is": operator.is_,
    "same": operator.is_,
    "differs": operator.is_not,
    "type": lambda found, cls: type(found) is cls,
    "equal": same_value,
    "length": lambda found, length: len(found) == length,
    "keys": lambda found, keys: tuple(found) == keys,
    "lacks": lambda found, key: key not in found,
    "array": lambda found, fits: fits(found),
}
_ASPECTS = {
    "type": "the type of ",
    "equal": "the value of ",
    "length": "the length of ",
    "keys": "the keys of ",
    "array": "the shape, dtype or layout of ",
}


@dataclasses.dataclass(frozen=True)
class Change:
    subject: str
    detail: str = ""
    is_other_code: bool = False  # one wrapper may serve many functions, each compiled once

    def __str__(self) -> str:
        return f"{self.subject} changed{self.detail and f' ({self.detail})'}"


def first_change(signature: Signature, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Change:
    """The first of the signature's checks that this call fails. `args` starts with the function."""
    found: dict[Step, Any] = {}
    for step in signature.steps:
        try:
            found[step] = now = step.fetched(args, kwargs)
            for kind, expected in step.checks:
                if not HOLDS[kind](now, found[expected] if type(expected) is Step else expected):
                    return _described(step, kind, expected, found, args[0])
        except Exception:  # what it led to is gone
            return Change(_name(step, found, args[0]))
    return Change("something that the function reads")


def _described(step: Step, kind: str, expected: Any, found: dict[Step, Any], f: Any) -> Change:
    if step.parent is None and step.fetch != "constant":
        return Change("the number or the names of the arguments")
    if step.parent is not None and step.parent.key is registry.RULES_VERSION:
        return Change("the set of derivative rules")
    now, detail = found[step], ""
    if kind == "equal":
        detail = f"from {reprlib.repr(expected)} to {reprlib.repr(now)}"
    elif kind == "length":
        detail = f"from {expected} to {len(now)}"
    elif kind == "type":
        detail = f"from {expected.__name__} to {type(now).__name__}"
    elif kind == "array" and hasattr(now, "dtype"):
        detail = f"to {now.dtype}, of shape {now.shape}"
    is_code = kind in ("is", "type") and (callable(now) or inspect.iscode(now))
    return Change(_ASPECTS.get(kind, "") + _name(step, found, f), detail, is_code)


def _name(step: Step, found: dict[Step, Any], f: Any) -> str:
    text = _spelled(step, found, f)
    return f"`{text}`" if text else "something that the function reads"


def _spelled(step: Step, found: dict[Step, Any], f: Any) -> str:
    parent, key = step.parent, step.key
    if parent is None:
        return ""
    if parent.fetch == "args":
        return _parameter(f, key - 1) if key else str(getattr(f, "__name__", "the function"))
    owner = _spelled(parent, found, f)
    if step.fetch == "apply" or key in ("__dict__", "cell_contents", "__code__", "__func__"):
        return owner
    if step.fetch == "attribute":
        return "" if key == "__globals__" else f"{owner}.{key}".lstrip(".")
    if parent.fetch == "attribute" and parent.key == "__closure__" and parent.parent is not None:
        return str(found[parent.parent].__code__.co_freevars[key])
    if not owner or (parent.fetch == "attribute" and parent.key == "__dict__"):
        return f"{owner}.{key}".lstrip(".")
    return f"{owner}[{reprlib.repr(key)}]"


def _parameter(f: Any, position: int) -> str:
    with contextlib.suppress(TypeError, ValueError, IndexError):
        parameter = list(inspect.signature(f).parameters.values())[position]
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            return parameter.name
    return f"args[{position}]"
