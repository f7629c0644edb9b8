"""An instance of a subclass of `np.ndarray` is an object with a plain array in a hidden field."""

from __future__ import annotations

from typing import Any, TypeGuard

import numpy as np

from srcad.frontend.model import lifting, payloads
from srcad.frontend.model.trace import trace
from srcad.frontend.model.values import Ref
from srcad.ir.nodes import Value
from srcad.runtime import portable


def is_array_object(value: object) -> TypeGuard[Ref]:
    if not isinstance(value, Ref):
        return False
    return issubclass(value.cls, np.ndarray | payloads.FOLLOWED_BASES[np.ndarray])


def new(cls: type, entries: Value) -> Ref:
    return trace.new(cls, {payloads.PAYLOAD: entries})


def entries_of(instance: Ref) -> Any:
    held = lifting.contents(instance)
    if payloads.PAYLOAD in held or instance.origin is None:
        return lifting.resolved(held[payloads.PAYLOAD])
    return lifting.lift(trace.signature.step(instance.origin, "apply", plain_array))


def replace_entries(instance: Ref, entries: Value) -> None:
    lifting.write(instance, {**lifting.contents(instance), payloads.PAYLOAD: entries})


def plain_array(array: Any) -> Any:
    return np.asarray(array)


@portable
def rebuilt(cls: Any, fields: dict[str, Any], entries: Any) -> Any:
    instance = entries.view(cls)
    for name, value in fields.items():
        vars(instance)[name] = value
    return instance
