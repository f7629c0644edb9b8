"""Imports, and the members of modules."""

from __future__ import annotations

import importlib
import sys
import types
from typing import Any

import numpy as np

from srcad.frontend.model import lifting, registry
from srcad.frontend.model.trace import fail, trace
from srcad.frontend.model.values import UNBOUND
from srcad.frontend.python import attributes

_UNCHANGING = ("numpy", "scipy", "math", "srcad", "cupy")  # so their members need no guards


def imported(name: str, package: str | None = None) -> Any:
    try:
        return registry.canonical(importlib.import_module(name, package))
    except ImportError as error:
        fail(type(error), str(error))


def member(module: types.ModuleType, name: str) -> Any:
    if lifting.is_platform(module) and module.__name__.partition(".")[0] in _UNCHANGING:
        found = getattr(module, name, UNBOUND)
        if found is UNBOUND and module is np and name in ("get_array_module", "asnumpy"):
            found = getattr(sys.modules.get("cupy"), name, UNBOUND)  # `cupy` is read as `np`
        return found if found is UNBOUND else lifting.lift_constant(registry.canonical(found))
    found = attributes.stored(module, name)
    if found is UNBOUND and hasattr(module, name):  # a lazy module's `__getattr__`
        return lifting.lift(lifting.attribute(trace.signature.constant(module), name))
    return found
