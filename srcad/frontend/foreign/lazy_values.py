"""What a function draws, loads or caches once, and keeps in a captured object for later."""

from __future__ import annotations

import collections
import functools
import inspect
from typing import Any

from srcad import ops
from srcad.analysis.storage import Storage, is_memory
from srcad.frontend.model import lifting
from srcad.frontend.model.signature import Step
from srcad.frontend.model.trace import trace
from srcad.frontend.model.values import UNBOUND, Choice, Datum, Heap, Ref, is_static
from srcad.ir.nodes import Block, Const, Op, Value, operands
from srcad.ops.shapes import Purpose


def keep_only_those(changed: list[Ref], before: Heap, block: Block) -> list[Ref]:
    """Take back all other changes to these objects. Gives the objects that are still changed."""
    kept = []
    for ref in changed:
        held = trace.heap[ref]
        if not isinstance(held, dict) or not isinstance(before.get(ref, {}), dict):
            continue
        filled = {
            key: value for key, value in held.items() if is_one(ref, key, value, before, block)
        }
        if filled:
            trace.heap[ref] = {**(before.get(ref) or lifting.initial_contents(ref)), **filled}
            kept.append(ref)
    return kept


def is_one(ref: Ref, key: Any, value: Datum, before: Heap, block: Block) -> bool:
    if not was_found_empty(ref, key):
        return False
    filled = {one for one in _options(earlier(ref, key, before)) if isinstance(one, Value)}
    return _is_made_once(value, filled, Storage.of(block), _is_cached_property(ref, key))


def earlier(ref: Ref, key: Any, before: Heap) -> Datum:
    """What the program had put there when the differentiated call began."""
    held = before.get(ref)
    entries = dict(enumerate(held)) if isinstance(held, tuple) else held
    return entries.get(key, UNBOUND) if isinstance(entries, dict) else UNBOUND


def _options(held: Datum) -> tuple[Datum, ...]:
    return held.options if isinstance(held, Choice) else (held,)


def _is_cached_property(ref: Ref, key: Any) -> bool:
    member = inspect.getattr_static(ref.cls, key, None) if isinstance(key, str) else None
    return isinstance(member, functools.cached_property)


def was_found_empty(ref: Ref, key: Any) -> bool:
    namespace = lifting.namespace_of(ref) or ref.origin
    if namespace is None or not isinstance(namespace.example, dict):
        return False
    if key not in namespace.example:
        return any(check == ("lacks", key) or check[0] == "keys" for check in namespace.checks)
    step: Step | None = trace.signature.known.get((namespace, "item", key))
    return step in trace.lifted and namespace.example[key] is None


def _is_argument(op: Op) -> bool:
    return op.is_a(ops.Copy) and op.as_a(ops.Copy).purpose is Purpose.ARGUMENT


def _is_made_once(held: Datum, filled: set[Value], storage: Storage, is_cached: bool) -> bool:
    """Whether it is cached or comes from an effect, and from nothing that may be differentiated."""
    options = _options(held)
    pending = [option for option in options if isinstance(option, Value)]
    if not all(isinstance(option, Value | Step) or is_static(option) for option in options):
        return False
    feeds = collections.defaultdict(list)
    for flow in (flow for op in storage.start for flow in op.primitive.flows(op)):
        feeds[flow.target].append(flow.source)
    seen, has_effect = set(filled), False
    while pending:
        value = pending.pop()
        if value in seen or isinstance(value, Const) or value in trace.inputs:
            continue
        seen.add(value)
        pending += feeds[value]
        maker = value.op
        if maker is not None and (maker not in storage.start or _is_argument(maker)):
            return False
        writers = storage.writers(value) if is_memory(value) else []
        for op in [*writers, maker] if maker and not feeds[value] else writers:
            has_effect |= any(inner.effect.is_observable for inner in op.walk())
            pending += [] if op.is_a(ops.Dim) else [v for o in op.walk() for v in operands(o)]
    return has_effect or is_cached
