"""An object whose class derives from `dict`, `list` or `set` keeps its items in a hidden field.

That field, its payload, is a plain container. The object itself is then like any other, so its
class may override whatever it likes. A set's payload is a dict of its members.
"""

from __future__ import annotations

import collections
import gc
import types
from typing import Any

import numpy as np

PAYLOAD = ".items"
_BASES = (collections.OrderedDict, collections.defaultdict, dict, list, set)


def builtin_base(cls: type) -> Any:
    """The container that `cls` derives from, or None."""
    return next((base for base in _BASES if issubclass(cls, base)), None)


def reader_for(cls: type) -> Any:
    """What gives the payload of an outside object. That of a NumPy float is its number."""
    if issubclass(cls, float):
        return _plain_number
    return ListPayload if issubclass(cls, list) else DictPayload


def _plain_number(number: float) -> Any:
    return np.float64(float.__float__(number))


def shown_by(proxy: types.MappingProxyType[Any, Any]) -> Any:
    """The mapping of which this is a read-only view."""
    return gc.get_referents(proxy)[0]


class DictPayload(dict[Any, Any]):
    """The items of an outside object, read and written back without running its own methods."""

    def __init__(self, owner: Any) -> None:
        self.owner, self.base = owner, builtin_base(type(owner))
        is_set = self.base is set
        super().__init__(dict.fromkeys(set.__iter__(owner)) if is_set else self.base.items(owner))

    def clear(self) -> None:
        self.base.clear(self.owner)

    def __setitem__(self, key: Any, value: Any) -> None:
        if self.base is set:
            set.add(self.owner, key)
        else:
            self.base.__setitem__(self.owner, key, value)

    def __delitem__(self, key: Any) -> None:
        if self.base is set:
            set.remove(self.owner, key)
        else:
            self.base.__delitem__(self.owner, key)


class ListPayload(list[Any]):
    """The same, for a list."""

    def __init__(self, owner: Any) -> None:
        self.owner = owner
        super().__init__(list.__iter__(owner))

    def __setitem__(self, key: Any, value: Any) -> None:
        list.__setitem__(self.owner, key, value)


LISTS = (list, ListPayload)
DICTS = (
    dict,
    collections.OrderedDict,
    collections.defaultdict,
    DictPayload,
    types.MappingProxyType,
)
# The library's class that has the members of `np.ndarray`, for its subclasses to inherit.
FOLLOWED_BASES: dict[type, type] = {}
