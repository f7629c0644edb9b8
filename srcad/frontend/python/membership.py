"""The `in` operator."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from srcad.frontend.foreign import callbacks, effects
from srcad.frontend.model import flow
from srcad.frontend.model.trace import trace
from srcad.frontend.model.values import (
    Datum,
    Host,
    Intrinsic,
    Ref,
    is_array,
    is_dict,
    is_instance,
    is_list,
    is_numeric,
    is_object,
    is_static,
)
from srcad.frontend.python import attributes, calls, namespaces, operators, sameness


def contains(container: Datum, item: Datum) -> Any:
    if is_static((container, item)) and not attributes.special(container, "__contains__"):
        return callbacks.evaluate(operator.contains, [container, item], {})
    if is_dict(container):
        return flow.each_option(
            lambda key: calls.call(Intrinsic(_has_key), [container, key]), callbacks.typed(item)
        )
    if (method := attributes.special(container, "__contains__")) is not None:
        return operators.truth(calls.call(method, [item]))
    if is_array(container):
        return operators.truth(calls.call(np.any, [operators.binary("equal", container, item)]))
    if isinstance(container, Host | str) or is_object(container):
        effect, item = effects.of_reading(container), sameness.for_comparing(item)
        return operators.truth(
            callbacks.call_back(operator.contains, [container, item], {}, effect=effect)
        )
    is_plain = is_numeric(item) and (is_list(container) or isinstance(container, tuple))
    held = trace.heap.get(container) if isinstance(container, Ref) else container
    if isinstance(held, tuple) and any(is_array(one) or is_instance(one) for one in held):
        is_plain = False  # comparing those may raise, or run the user's code
    return calls.call(_search_numbers if is_plain else _search, [container, item])


def _has_key(mapping: Ref, key: Datum) -> Any:
    return namespaces.has(mapping, namespaces.key_of(key))


def _search(container: Any, item: Any) -> bool:
    """In the subset."""
    for candidate in container:  # noqa: SIM110
        if operators.same_item(candidate, item):
            return True
    return False


def _search_numbers(container: Any, item: Any) -> bool:
    """The same, with no early exit to hinder a loop."""
    found = False
    for candidate in container:
        found = found | operators.same_item(candidate, item)
    return found
