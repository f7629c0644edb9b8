"""`weakref`. A running program frees nothing, so it must not need to tell that one has died."""

from __future__ import annotations

import ast
import functools
import inspect
import operator
import weakref
from typing import Any, NamedTuple

from srcad.library.tools import implements, intrinsic
from srcad.library.tools.interpreter import (
    Restart,
    Step,
    UnsupportedError,
    behaviours,
    callbacks,
    flow,
    lifting,
    outer_changes,
    recipe,
    refuse,
    registry,
    trace,
)
from srcad.library.tools.ir import Effect, ops
from srcad.library.tools.semantics import attributes, calls, operators
from srcad.library.tools.values import (
    UNBOUND,
    Bound,
    Closure,
    Frame,
    Host,
    Intrinsic,
    Method,
    Poison,
    Ref,
    Wrapper,
    is_dict,
    is_instance,
    is_list,
    is_static,
)

_OWN_OBJECT = (
    "cannot hold an object weakly that the function has made",
    "Use a plain dict or set, or `weakref.ref`.",
)


@implements(weakref.ref)
def weak_reference(referent: Any) -> Any:
    return Reference(referent)


@registry.stands_for(weakref.ref, is_frozen=True)
class Reference:
    def __init__(self, referent: Any) -> None:
        self._referent = referent

    def __call__(self) -> Any:
        return _alive(self._referent)

    def __eq__(self, other: Any) -> Any:
        return self() == other() if isinstance(other, weakref.ReferenceType) else NotImplemented

    def __hash__(self) -> int:
        return hash(self())

    def __copy__(self) -> Any:
        return self

    def __deepcopy__(self, memo: Any) -> Any:
        return self

    def __reduce__(self) -> Any:
        return _holding_reference, (self._referent,)


class _Holding(weakref.ref[Any]):
    """Real code gets a copy of the object, which nothing else may hold."""

    referent: Any


def _holding_reference(referent: Any) -> Any:
    reference = _Holding(referent)
    reference.referent = referent
    return reference


@intrinsic()
def _alive(referent: Any) -> Any:
    return flow.each_option(_if_still_held, referent)


def _if_still_held(referent: Any) -> Any:
    if not isinstance(referent, Ref) or referent.origin or _may_be_held(referent):
        return referent
    _keep_variables()
    refuse("the object of this weak reference may have died", "Keep it in a variable.")


def _keep_variables() -> None:
    if not trace.hints.keeps_variables:
        trace.hints.keeps_variables = True
        raise Restart


def _may_be_held(referent: Ref) -> bool:
    strong = {ref: held for ref, held in trace.heap.items() if not _is_weak(ref)}
    roots: list[Any] = [frame for frame, _ in trace.frames]
    roots += [ref for ref in strong if ref.origin or ref in trace.frozen or _is_generator(ref)]
    found = outer_changes.objects_within(roots, strong, through_code=True)
    is_unsure = any(isinstance(strong.get(ref), Poison) for ref in found if isinstance(ref, Ref))
    return is_unsure or not found.isdisjoint({referent, *referent.candidates})


def _is_weak(ref: Ref) -> bool:
    return ref.cls is Reference


def _is_generator(ref: Ref) -> bool:
    closure = ref.closure if isinstance(ref, Frame) else None
    return closure is not None and inspect.isgeneratorfunction(closure.function)


def _call_with_copies(real: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Real code gets copies of the function's objects, which die as soon as it returns."""
    if _held_among((args, tuple(kwargs.values()))):
        if not _has_no_effects(real, args, kwargs):
            refuse(*_OWN_OBJECT)
        return _refused_if_used()
    return callbacks.call_unknown(real, args, kwargs)


def _held_among(operands: Any) -> list[Ref]:
    """The function's own objects in these, which may outlive the call that is given them."""
    given: list[Ref] = []
    flow.run_path(lambda: recipe(operands, given), trace.heap)  # aside, as it uses up iterators
    if own := [ref for ref in given if is_instance(ref) and ref.origin is None]:
        _keep_variables()
    return list(filter(_may_be_held, own))


def _has_no_effects(real: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Now, or when the object dies."""
    if real is weakref.finalize:
        return len(args) > 1 and _does_nothing(args[1], args[2:], kwargs)
    if real in _CONTAINERS:
        return all(is_list(arg) or is_dict(arg) or type(arg) is tuple for arg in args)
    return real is weakref.proxy and len(args) == 1


def _does_nothing(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """It must not have a choice, since what it would go by may change before it is called."""
    if isinstance(function, Closure):
        node = calls.with_source(function).node
        if node is None or any(isinstance(part, ast.Name) for part in ast.walk(node)):
            return False
    elif not is_static((function, *args, *kwargs.values())):
        return False
    return behaviours.of(function, args, kwargs).is_pure


def _refused_if_used() -> Any:
    call = ops.callback(_refuse_use, [])
    call.derived = True  # so that it goes if nothing reads its result
    return call.result


def _refuse_use() -> None:
    raise UnsupportedError(*_OWN_OBJECT)


_CONTAINERS = weakref.WeakSet, weakref.WeakKeyDictionary, weakref.WeakValueDictionary
for _real in (*_CONTAINERS, weakref.proxy, weakref.finalize):
    intrinsic(_real)(functools.partial(_call_with_copies, _real))


class _Loss(NamedTuple):
    container: Any
    referent: Ref
    key: Any  # UNBOUND, unless a `WeakValueDictionary` has been given it under one key


def _add(name: str, container: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Nothing is amiss until the container is asked for what it has lost."""
    weak, key = (args, tuple(kwargs.values())), UNBOUND
    if name in ("__setitem__", "setdefault") and len(args) == 2:
        has_weak_values = issubclass(attributes.class_of(container), weakref.WeakValueDictionary)
        weak, key = (args[1], args[0]) if has_weak_values else (args[0], UNBOUND)
        if name == "setdefault" and has_weak_values:
            _require_entry(container, key)
    trace.lost_weakly += [_Loss(container, ref, key) for ref in _held_among(weak)]
    return _call_real(name, container, args, kwargs)


def _losses_of(container: Any) -> list[_Loss]:
    """Those whose objects are still alive. Only outside containers can be told apart."""

    def may_be_it(other: Any) -> bool:
        if isinstance(container, Host) and isinstance(other, Host):
            return trace.signature.are_same(container.origin, other.origin)
        return attributes.class_of(container) is attributes.class_of(other)

    losses = (loss for loss in trace.lost_weakly if may_be_it(loss.container))
    return [loss for loss in losses if _may_be_held(loss.referent)]


def _require_whole(container: Any) -> None:
    if _losses_of(container):
        ops.require(False, UnsupportedError, "\n".join(_OWN_OBJECT))


def _require_entry(container: Any, key: Any) -> None:
    """An entry that is missing may be one that has been lost."""
    lost = [loss.key for loss in _losses_of(container)]
    if any(one is UNBOUND or not is_static((one, key)) or one == key for one in lost):
        found = operators.truth(_call_real("__contains__", container, (key,), {}))
        ops.require(found, UnsupportedError, "\n".join(_OWN_OBJECT))


def _read_whole(name: str, container: Any, /, *args: Any) -> Any:
    _require_whole(container)
    return _call_real(name, container, args, {})


def _read_entry(name: str, container: Any, key: Any, /, *args: Any, **kwargs: Any) -> Any:
    _require_entry(container, key)
    return _call_real(name, container, (key, *args), kwargs)


def _call_real(name: str, container: Any, args: Any, kwargs: Any) -> Any:
    if name in _LOOKS:
        return callbacks.call_back(_LOOKS[name], [container, *args], {}, effect=Effect.ORDERED)
    if name == "__setitem__":
        return callbacks.call_back(operator.setitem, [container, *args], {})
    return callbacks.call_unknown(Bound(Method(name), (container,)), args, kwargs)


def _define(cls: type, way: Any, names: str) -> None:
    for name in filter(functools.partial(hasattr, cls), names.split()):
        registry.method(cls, name, native=True)(functools.partial(way, name))


_LOOKS: dict[str, Any] = {"__getitem__": operator.getitem, "__contains__": operator.contains}
for _real in _CONTAINERS:
    registry.method(_real, "before it is read", "its items", native=True)(_require_whole)
    _define(_real, _add, "add update setdefault __setitem__")
    _define(_real, _read_whole, "keys values items copy popitem")
_define(weakref.WeakValueDictionary, _read_entry, "get pop __getitem__ __contains__")


@registry.lifter(weakref.WeakValueDictionary)
def _lift_pool(step: Step) -> Host:
    """A class that keeps its instances in one has to make real ones, so Python calls it."""
    for frame, _ in trace.frames:
        name = frame.closure.function.__name__ if frame.closure else None
        is_of_class = any(isinstance(first, type) for first in frame.arguments[:1])
        if name in ("__new__", "__call__") and is_of_class:
            refuse(*_OWN_OBJECT)
    return Host(step)


@registry.lifter(weakref.ref)
def _lift_weak_reference(step: Step) -> Any:
    referent = Intrinsic(lambda: lifting.lift(trace.signature.step(step, "apply", operator.call)))
    return Wrapper(referent, (), step)


@registry.lifter(weakref.ProxyType)
@registry.lifter(weakref.CallableProxyType)
def _lift_proxy(step: Step) -> Any:
    """A proxy does not give up its object, but a method that it fetches does."""
    return lifting.lift(lifting.attribute(lifting.attribute(step, "__reduce_ex__"), "__self__"))
