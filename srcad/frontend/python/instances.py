"""Makes objects of the user's classes. Their fields dissolve into variables of the program."""

from __future__ import annotations

import dataclasses
import enum
import functools
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from srcad.errors import UnsupportedError
from srcad.frontend.foreign import callbacks
from srcad.frontend.model import dynamic_lists, flow, lifting, payloads
from srcad.frontend.model.trace import fail, refuse, trace
from srcad.frontend.model.values import (
    Closure,
    Datum,
    Intrinsic,
    Local,
    Ref,
    Thrown,
    is_numeric,
    is_static,
)
from srcad.frontend.python import attributes, calls, classes, finalisers, iteration, operators

_COMPARISONS = {
    "__eq__": "equal",
    "__lt__": "less",
    "__le__": "less_equal",
    "__gt__": "greater",
    "__ge__": "greater_equal",
}


def instantiate(cls: type, args: Sequence[Datum], kwargs: Mapping[str, Datum]) -> Any:
    if cls is OSError and len(args) > 1 and is_static(args[0]):
        cls = type(OSError(args[0], ""))  # the number chooses a subclass
    if issubclass(cls, BaseException):
        return Thrown(cls, tuple(args), dict(kwargs), _state_of_error(cls, args, kwargs))
    if issubclass(cls, enum.Enum) and is_static(tuple(args)):
        return _member_of(cls, args, kwargs)
    is_own_tuple = issubclass(cls, tuple) and (
        hasattr(cls, "_fields") or not lifting.is_platform(cls)
    )
    is_own_float = _derives_from_float(cls) and (
        lifting.is_float_with_operators(cls) or trace.offer_to_follow(cls)
    )
    if not (lifting.is_transparent(cls) or is_own_tuple or is_own_float):
        if any(isinstance(member, Local) for base in cls.__mro__ for member in vars(base).values()):
            refuse("cannot derive from this class inside the function", "Define the class outside.")
        return callbacks.call_unknown(cls, args, kwargs)

    def run() -> Any:
        of_metaclass = attributes.special(cls, "__call__")
        if of_metaclass is None:
            return construct(cls, args, kwargs)
        return calls.call(of_metaclass, args, kwargs)

    is_plain = type(cls).__call__ is type.__call__ and cls.__new__ is object.__new__
    if is_plain and trace.site() not in trace.hints.left_real:
        return run()
    made, refusal = flow.attempt(run, UnsupportedError)
    if not isinstance(refusal, UnsupportedError):
        return made
    return callbacks.call_back(cls, args, kwargs, refusal)


def _member_of(cls: type[enum.Enum], args: Sequence[Datum], kwargs: Mapping[str, Datum]) -> Any:
    """What `_missing_` reads may change from call to call, so it is followed where it can be."""
    hook = classes.find(cls, "_missing_")
    has_own_hook = hook is not None and not lifting.is_platform(hook.owner)
    if has_own_hook and len(args) == 1 and all(args[0] not in (one, one.value) for one in cls):
        found, _ = flow.attempt(lambda: calls.method(cls, "_missing_", *args), UnsupportedError)
        if isinstance(found, cls):
            return found
    return callbacks.evaluate(cls, args, kwargs)


def _derives_from_float(cls: type) -> bool:
    others = [base for base in cls.__mro__ if not lifting.is_followed(base)]
    return lifting.is_followed(cls) and tuple(others) in (float.__mro__, np.float64.__mro__)


def _state_of_error(cls: type, args: Sequence[Datum], kwargs: Mapping[str, Datum]) -> Ref | None:
    """The attributes that an exception of the user's gives itself, if they can be followed."""
    if lifting.is_platform(cls):
        return None
    state = trace.new(cls, {"args": tuple(args)})
    _, refusal = flow.attempt(lambda: _initialise(state, args, kwargs), UnsupportedError)
    return state if refusal is None else None


def construct(cls: Any, args: Sequence[Datum], kwargs: Mapping[str, Datum]) -> Any:
    """`type.__call__`."""
    maker = classes.find(cls, "__new__")
    assert maker is not None
    if maker.is_builtin and not maker.is_generated:
        made = allocate(cls, args)
    else:
        new = classes.bind(maker, classes.NO_INSTANCE, cls)
        # If the user's own cannot be followed, Python makes the whole call, `__init__` included.
        is_own = isinstance(new, Closure) and not lifting.is_platform(new.function)
        call = calls.follow if is_own else calls.call
        made = callbacks.typed(call(new, [cls, *args], kwargs))

    def finish(instance: Datum) -> Any:
        if cls in attributes.kind_of(instance).__mro__:
            _initialise(instance, args, kwargs, is_lenient=maker.owner is not object)
            finalisers.check(instance)
        return instance

    return flow.each_option(finish, made)


def _initialise(
    instance: Datum, args: Sequence[Datum], kwargs: Mapping[str, Datum], is_lenient: bool = True
) -> None:
    cls = attributes.kind_of(instance)
    initialiser = classes.find(cls, "__init__")
    assert initialiser is not None
    if initialiser.owner is not object:
        result = calls.call(classes.bind(initialiser, instance, cls), args, kwargs)
        if is_numeric(result) or isinstance(result, Ref | tuple | str):
            fail(TypeError, "__init__() should return None")
    elif (args or kwargs) and not is_lenient:
        fail(TypeError, f"{cls.__name__}() takes no arguments")


def allocate(cls: Any, args: Sequence[Datum] = ()) -> Any:
    """`__new__` of the built-in class that `cls` derives from."""
    if issubclass(cls, tuple):
        return tuple.__new__(cls, iteration.unpack(args[0]) if args else ())
    if not lifting.is_transparent(cls):
        refuse(f"cannot follow the making of a `{cls.__name__}`", "Make it outside the function.")
    if inspect.isabstract(cls):
        fail(TypeError, f"Can't instantiate abstract class {cls.__name__}")
    base = payloads.builtin_base(cls)
    if base is None:
        return trace.new(cls, {})
    with trace.within("payload"):
        inner = (
            dynamic_lists.new_list(())
            if base is list
            else trace.new(payloads.DictPayload if base is set else base, {})
        )
    return trace.new(cls, {payloads.PAYLOAD: inner})


def generated(member: classes.Member) -> Intrinsic:
    """The unbound method that `dataclass` or `namedtuple` has written."""
    if member.name in _COMPARISONS:
        return Intrinsic(functools.partial(_compare_fields, member), real=member.raw)
    action: Any = {
        "__new__": _new_named_tuple,
        "__init__": _initialise_dataclass,
        "__hash__": _hash_fields,
        "__setattr__": _change_frozen,
        "__delattr__": _change_frozen,
    }.get(member.name, _call_really)
    return Intrinsic(functools.partial(action, member))


def _call_really(member: classes.Member, /, *args: Datum) -> Any:
    return callbacks.call_back(member.raw, args, {})


def _hash_fields(member: classes.Member, instance: Ref) -> Any:
    fields = dataclasses.fields(member.owner)
    names = [
        field.name for field in fields if (field.compare if field.hash is None else field.hash)
    ]
    values = tuple(attributes.get(instance, name) for name in names)
    return hash(values) if is_static(values) else _call_really(member, instance)


def _arguments(function: Any, args: Sequence[Datum], kwargs: Mapping[str, Datum]) -> Any:
    """The arguments after the first, by name, and the defaults of those that are not given."""
    signature = inspect.signature(function)
    try:
        given = signature.bind(None, *args, **kwargs).arguments
    except TypeError as error:
        fail(TypeError, f"{function.__qualname__}(): {error}")
    return given, {name: one.default for name, one in [*signature.parameters.items()][1:]}


def _constant(default: object) -> Any:
    return default.value if isinstance(default, Local) else lifting.lift_constant(default)


def _new_named_tuple(member: classes.Member, cls: Any, /, *args: Datum, **kwargs: Datum) -> Any:
    given, defaults = _arguments(member.raw.__func__, args, kwargs)
    items = [given[name] if name in given else _constant(defaults[name]) for name in defaults]
    return tuple.__new__(cls, items)


def _initialise_dataclass(
    member: classes.Member, instance: Ref, /, *args: Datum, **kwargs: Datum
) -> None:
    owner: Any = member.owner
    given, defaults = _arguments(member.raw, args, kwargs)
    options, stored = owner.__dataclass_params__, {f.name for f in dataclasses.fields(owner)}
    assign = attributes.assign_plainly if options.frozen else attributes.assign
    passed_on = []
    for name, field in owner.__dataclass_fields__.items():
        if name in defaults and name in given:
            value = given[name]
        elif field.default_factory is not dataclasses.MISSING:
            with trace.within(name):
                value = calls.call(_constant(field.default_factory), [])
        elif name in defaults:
            value = _constant(defaults[name])
        elif name in stored and field.default is not dataclasses.MISSING and _has_slots(owner):
            value = _constant(field.default)
        else:
            continue
        if name in stored:
            assign(instance, name, value)
        else:
            passed_on.append(value)
    if "__post_init__" in member.raw.__code__.co_names:
        calls.method(instance, "__post_init__", *passed_on)


def _has_slots(cls: type) -> bool:
    return "__slots__" in vars(cls)


def _change_frozen(member: classes.Member, instance: Ref, name: str, *value: Datum) -> None:
    names = [field.name for field in dataclasses.fields(member.owner)]
    if instance.cls is member.owner or name in names:
        verb = "assign to" if value else "delete"
        fail(dataclasses.FrozenInstanceError, f"cannot {verb} field '{name}'")
    following = classes.find(instance.cls, member.name, after=member.owner)
    assert following is not None
    calls.call(classes.bind(following, instance, instance.cls), [name, *value])


def _compare_fields(member: classes.Member, instance: Ref, other: Datum) -> Any:
    if attributes.class_of(other) is not instance.cls:
        return NotImplemented
    names = [field.name for field in dataclasses.fields(member.owner) if field.compare]
    left, right = (tuple(attributes.get(one, name) for name in names) for one in (instance, other))
    return operators.binary(_COMPARISONS[member.name], left, right)
