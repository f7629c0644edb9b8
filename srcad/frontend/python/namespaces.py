"""What a name or a key holds: in a dict, an object's fields, a module, a class or a function."""

from __future__ import annotations

import collections
import dataclasses
import operator
import types
from collections.abc import Callable
from typing import Any

from srcad.errors import UnsupportedError
from srcad.frontend.foreign import callbacks, folding
from srcad.frontend.model import (
    flow,
    lifting,
    merging,
    payloads,
    real_objects,
    registry,
    specialising,
)
from srcad.frontend.model.payloads import PAYLOAD
from srcad.frontend.model.signature import Step
from srcad.frontend.model.trace import Raised, Restart, refuse, trace
from srcad.frontend.model.values import (
    UNBOUND,
    Choice,
    Closure,
    Datum,
    Host,
    OwnKey,
    Ref,
    is_dict,
    is_instance,
    is_static,
    items_in,
    same_tuple,
    with_items,
)
from srcad.frontend.python import attributes, calls, classes, operators
from srcad.ir import builder
from srcad.ir.nodes import Value, walk


@registry.stands_for(dict)
class Variables(dict[str, Any]):
    """A live `__dict__`. Its payload is the object or the namespace that it shows."""


def view(holder: Ref) -> Ref:
    return trace.new(Variables, {PAYLOAD: holder})


def replace_variables(instance: Ref, variables: Datum) -> None:
    """`instance.__dict__ = variables`. After a `|=`, they are the ones that it has."""
    if payload(variables) is not instance:
        kept = {k: v for k, v in lifting.contents(instance).items() if k == PAYLOAD}
        lifting.write(instance, {**kept, "__dict__": variables})


def payload(value: Datum) -> Any:
    """The plain container inside a set, or inside a subclass of `dict` or `list`."""
    if is_instance(value) and payloads.builtin_base(value.cls):
        inner = lookup(value, PAYLOAD)
        if isinstance(inner, Choice):
            refuse(
                "what this container holds depends on the path taken", "Use a plain dict or list."
            )
        return inner
    return value


def on_each_payload(value: Datum, action: Callable[[], Any]) -> Any:
    """Run `action` on a path of its own for each payload that a branch may have left `value`."""
    inner = lifting.contents(value).get(PAYLOAD) if is_instance(value) else None
    if not (isinstance(inner, Choice) and isinstance(value, Ref)):
        return action()

    def narrowed(option: Datum) -> Any:
        trace.heap[value] = {**trace.heap[value], PAYLOAD: option}
        return action()

    return flow.each_option(narrowed, inner)


def lookup(holder: Ref, key: Any) -> Any:
    """UNBOUND, or a choice that includes it, where there is nothing."""
    held = lifting.contents(holder)
    return lifting.resolved(held[key] if key in held else lifting.original(holder, key) or UNBOUND)


def store(holder: Ref, key: Any, value: Datum) -> None:
    if isinstance(value, Value) and not value.name and isinstance(key, str):
        value.name = key
    lifting.write(holder, {**lifting.contents(holder), key: value})


def remove(holder: Ref, key: Any) -> None:
    if lifting.original(holder, key) is not None:
        refuse(
            f"cannot delete `{key}` from an object that was made outside the function",
            "Set it to None instead.",
        )
    lifting.write(holder, {k: v for k, v in lifting.contents(holder).items() if k != key})


def _names(holder: Ref) -> list[Any]:
    names = dict.fromkeys(lifting.contents(holder))
    if (step := lifting.namespace_of(holder)) is not None:
        step.check("keys", tuple(step.example))
        names = dict.fromkeys(step.example) | names
    return list(names)


def slots(cls: type) -> list[str]:
    return [
        name
        for base in cls.__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType)
    ]


def fields_of(instance: Ref) -> dict[str, Any]:
    """All that an object holds, with its slots and its payload."""
    names = [*_names(instance), *slots(instance.cls)]
    if payloads.builtin_base(instance.cls) or issubclass(instance.cls, float):
        names.append(PAYLOAD)
    return {name: held for name in names if (held := lookup(instance, name)) is not UNBOUND}


def keys(holder: Ref) -> list[Any]:
    """As they are stored. `shown` gives one as the function sees it."""
    merging.settle_order(holder)
    held = lifting.contents(holder)
    hidden = () if is_dict(holder) else (PAYLOAD, *slots(holder.cls))
    for key, value in held.items():
        if isinstance(value, Choice) and any(option is UNBOUND for option in value.options):
            refuse(
                f"whether the dict has the key {key!r} depends on the data", "Set it on every path."
            )
    return [key for key in _names(holder) if held.get(key) is not UNBOUND and key not in hidden]


def entries(holder: Ref) -> dict[Any, Any]:
    return {key: lookup(holder, key) for key in keys(holder)}


def has(holder: Ref, key: Any) -> Any:
    held = lifting.contents(holder)  # an entry is not lifted, so that its value is not guarded
    entry = held[key] if key in held else lifting.original(holder, key) or UNBOUND
    return flow.each_option(lambda option: option is not UNBOUND, entry)


def key_of(key: Datum) -> Any:
    """`key` as a dict or a set stores it: a real object, or one that only its identity tells."""
    if folding.is_changeable_key(key):
        return _own_key(key)
    if isinstance(key, tuple):
        return same_tuple(key, map(key_of, key))
    if isinstance(key, Ref) and key.cls.__hash__ is None:
        raise TypeError(f"unhashable type: '{attributes.class_of(key).__name__}'")
    is_outside = isinstance(key, Ref | Host) or (isinstance(key, Closure) and key.is_real)
    if is_outside and (origin := getattr(key, "origin", None)) is not None:
        if is_instance(key) and not _hashes_by_identity(key.cls):
            if key in trace.heap:
                return _own_key(key)
            _guarded_hash(origin)
        origin.check("is", origin.example)
        return real_key(origin.example)
    if isinstance(key, Closure) and key.is_real:
        return key.function
    if is_instance(key) and _hashes_by_identity(key.cls) and key.candidates:
        trace.decide(key.branches)
    elif is_instance(key):
        return _key_of_instance(key)
    way_out = "Compute it from constants or integer arguments, or let it index an array."
    receivers = trace.frames[-1][0].arguments[:1] if trace.frames else ()  # as in a `UserDict`
    with real_objects.if_refused(*receivers):
        return specialising.static(key, "a dict key", way_out)


def real_key(real: object) -> Any:
    """A key from outside, kept from running its own `__eq__` on one of the interpreter's."""
    if folding.is_changeable_key(real):
        return _own_key(real)
    if isinstance(real, tuple):
        return with_items(real, map(real_key, items_in(real)))
    if not trace.hints.has_own_keys:
        return real
    if type(real).__eq__ is object.__eq__ or not lifting.is_transparent(type(real)):
        return real

    def equals(other: object) -> bool:
        if isinstance(other, OwnKey) and isinstance(other.instance, Ref):
            return other.equals(real)
        plain = other.instance if isinstance(other, OwnKey) else other
        return real is plain or bool(real == plain)

    return OwnKey(real, hash(real), equals)


def _hashes_by_identity(cls: Any) -> bool:
    return cls.__hash__ is object.__hash__


def _key_of_instance(key: Ref) -> Any:
    members = [classes.find(key.cls, name) for name in ("__hash__", "__eq__")]
    if all(member and member.owner is object for member in members):
        trace.keep_whole(key)
        return key
    is_frozen = dataclasses.is_dataclass(key.cls) and key.cls.__dataclass_params__.frozen  # type: ignore[attr-defined]
    if not (is_frozen and all(member and member.is_generated for member in members)):
        return _own_key(key)
    real: object = object.__new__(key.cls)
    for name, value in fields_of(key).items():
        object.__setattr__(real, name, specialising.static(value, "a dict key"))
    trace.key_owners[id(real)] = real, key
    return real


def _own_key(instance: Any) -> OwnKey:
    if not trace.hints.has_own_keys:
        trace.hints.has_own_keys = True
        raise Restart
    answers: list[tuple[object, bool]] = []  # a dict asks again each time that it is rebuilt

    def ask(other: object) -> bool:
        if not any(other is asked for asked, _ in answers):
            answers.append((other, _are_equal_keys(instance, shown(other))))
        return next(answer for asked, answer in answers if asked is other)

    if is_static(instance):
        return OwnKey(instance, _guarded_hash(trace.signature.constant(instance)), ask)
    hashed = specialising.static(callbacks.typed(calls.call(hash, [instance])), "a key's hash")
    return OwnKey(instance, hashed, ask)


def _are_equal_keys(a: Datum, b: Datum) -> bool:
    """Constants whose `__eq__` cannot be followed are compared now, and again by the guards."""
    are_constants, block = is_static((a, b)), builder.cursor.block
    start = len(block.ops)

    def follow() -> bool:
        same = operators.same_item(a, b)
        if are_constants and any(op.effect.is_observable for op in walk(block.ops[start:])):
            refuse("it calls opaque code")
        return bool(specialising.static(same, "whether two keys are equal"))

    if not are_constants:
        return follow()
    same, error = flow.attempt(follow, (UnsupportedError, Raised))
    return bool(same if error is None else callbacks.evaluate(operator.eq, [a, b], {}))


def _guarded_hash(key: Step) -> int:
    hashed = trace.signature.step(key, "apply", hash)
    hashed.check("equal", hashed.example)
    return int(hashed.example)


def shown(key: Any) -> Any:
    if isinstance(key, OwnKey):
        return shown(key.instance)
    if isinstance(key, tuple):
        return same_tuple(key, map(shown, key))
    if id(key) in trace.key_owners and (owner := trace.key_owners[id(key)][1]) in trace.heap:
        return owner
    may_change = _hashes_by_identity(type(key)) or lifting.is_transparent(type(key))
    return lifting.lift_constant(key) if is_static(key) and may_change else key


def default_factory(mapping: Ref) -> Any:
    if mapping.cls is not collections.defaultdict:
        return None
    if mapping.origin is not None:
        return lifting.lift(lifting.attribute(mapping.origin, "default_factory"))
    if mapping.factory is UNBOUND or any(other.factory is UNBOUND for other in mapping.candidates):
        refuse("cannot tell which factory this `defaultdict` has", "Use `setdefault`.")
    return mapping.factory


def new_like(mapping: Ref, held: dict[Any, Any]) -> Ref:
    """A dict of the same kind as `mapping`."""
    made = trace.new(mapping.cls, held)
    if mapping.cls is collections.defaultdict:
        made.factory = default_factory(mapping)
    return made
