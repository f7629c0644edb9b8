"""Lets a class that the library knows, such as a data frame's, answer for NumPy's functions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from srcad.frontend.model import registry
from srcad.frontend.model.values import Datum, Host, is_object
from srcad.frontend.python import attributes, calls


def taken_over(function: Datum, args: Sequence[Datum], kwargs: Mapping[str, Datum]) -> Any:
    """The result, if the class of an argument gives it; otherwise NotImplemented."""
    for arg in (*args, *kwargs.values()):
        if isinstance(arg, Host) or is_object(arg):
            override = registry.method_of(attributes.class_of(arg), "numpy function")
            if override is not None:
                return calls.call(override, [function, *args], kwargs)
    return NotImplemented
