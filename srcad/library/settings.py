"""The idioms by which libraries keep their settings and size up their arguments."""

from __future__ import annotations

import inspect
import operator
import threading
import types
from typing import Any

import numpy as np

from srcad.library.tools import intrinsic
from srcad.library.tools.interpreter import Step, callbacks, fail, lifting, registry, trace
from srcad.library.tools.semantics import attributes, classes, exceptions, float_errors
from srcad.library.tools.values import UNBOUND, Host, Ref, is_instance


@registry.lifter(threading.local)
def _lift_thread_local(step: Step) -> Any:
    """Its attributes are gathered, and stored, by the thread that makes the call."""
    if type(step.example) is not threading.local:
        return Host(step)
    fresh = Ref(types.SimpleNamespace, ("outside", step.path), step)
    ref = trace.outside_refs.setdefault(id(step.example), fresh)
    if ref.origin is not step:
        step.check("same", ref.origin)
    return ref


@intrinsic(inspect.getattr_static)
def getattr_static(obj: Any, attr: str, default: Any = UNBOUND) -> Any:
    obj = callbacks.typed(obj)
    cls = attributes.class_of(obj)
    if not is_instance(obj) and (lifting.has_dict(cls) or not lifting.is_platform(cls)):
        given = [obj, attr] if default is UNBOUND else [obj, attr, default]
        return callbacks.call_back(inspect.getattr_static, given, {})
    member = classes.find(cls, attr)
    own = attributes.stored(obj, attr) if is_instance(obj) else UNBOUND
    if member is not None and (own is UNBOUND or member.is_data_descriptor):
        return member.lifted()
    if own is UNBOUND and default is UNBOUND:
        fail(AttributeError, attr)
    return default if own is UNBOUND else own


def _as_dict(settings: Any) -> Any:
    """A dict that the interpreter can look into, so that `np.seterr(**settings)` works."""
    entries = {kind: callbacks.text(operator.getitem, [settings, kind]) for kind in np.geterr()}
    return trace.new(dict, entries)


@intrinsic(np.seterr)
def seterr(*args: Any, **kwargs: Any) -> Any:
    modes = dict(zip(("all", *float_errors.KINDS), args)) | kwargs
    asks_to_raise = any(isinstance(mode, str) and mode == "raise" for mode in modes.values())
    if asks_to_raise and FloatingPointError in trace.handled:
        exceptions.refuse_float_traps()
    float_errors.change(modes)
    return _as_dict(callbacks.call_back(np.seterr, args, kwargs))


@intrinsic(np.geterr)
def geterr() -> Any:
    return _as_dict(callbacks.call_back(np.geterr, [], {}))
