"""Imports, and the members of modules."""

from __future__ import annotations

import importlib
import importlib.util
import sys
import types
from typing import Any

import numpy as np

from srcad.frontend.model import lifting, registry
from srcad.frontend.model.signature import Step
from srcad.frontend.model.trace import fail, trace
from srcad.frontend.model.values import UNBOUND
from srcad.frontend.python import attributes
from srcad.runtime.originals import UNPATCHED

_LIBRARIES = ("numpy", "scipy", "math", "srcad", "cupy")  # to which no function assigns


def imported(name: str, package: str | None = None) -> Any:
    try:
        module = importlib.import_module(name, package)
    except ImportError as error:
        _guard_member(sys.modules, error.name)
        fail(type(error), str(error))
    _guard_member(sys.modules, importlib.util.resolve_name(name, package))
    return registry.canonical(module)


def _guard_member(namespace: dict[str, Any], name: str | None) -> Step | None:
    """A test may patch what the user's code names. The library's uses are not worth the time.

    Gives the step instead, if opaque code makes the change while the program runs.
    """
    if trace.is_in_library():
        return None
    step = trace.signature.constant(namespace)
    if name not in namespace:
        step.check("lacks", name)
    elif (entry := lifting.item(step, name)).path in trace.hints.live:
        return entry
    else:
        entry.check("is", namespace[name])
    return None


def member(module: types.ModuleType, name: str) -> Any:
    package = module.__name__.partition(".")[0]
    if lifting.is_platform(module) and package in _LIBRARIES:
        found = getattr(module, name, UNBOUND)
        if trace.is_in_library() and module in UNPATCHED and callable(found):
            found = getattr(UNPATCHED[module], name, found)
        elif package != "srcad" and (step := _guard_member(vars(module), name)) is not None:
            return lifting.lift(step)
        if found is UNBOUND and module is np and name in ("get_array_module", "asnumpy"):
            found = getattr(sys.modules.get("cupy"), name, UNBOUND)  # `cupy` is read as `np`
        return found if found is UNBOUND else lifting.lift_constant(registry.canonical(found))
    found = attributes.stored(module, name)
    if found is UNBOUND:
        _guard_member(vars(module), "__getattr__")
    if found is UNBOUND and hasattr(module, name):  # a lazy module's `__getattr__`
        return lifting.lift(lifting.attribute(trace.signature.constant(module), name))
    return found
