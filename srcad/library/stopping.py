"""`stop_gradient`: a twin of a value, in which no float has a derivative."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any

from srcad.library.tools import intrinsic
from srcad.library.tools.interpreter import (
    callbacks,
    flow,
    mentioned,
    refuse,
    scope_of,
    structures,
    trace,
    twins,
)
from srcad.library.tools.ir import Value, is_inexact, ops
from srcad.library.tools.public import markers
from srcad.library.tools.semantics import attributes, calls, namespaces
from srcad.library.tools.values import (
    Bound,
    Choice,
    Closure,
    DynamicList,
    Frame,
    Ref,
    is_instance,
    is_numeric,
    is_object,
)


@intrinsic(markers.stop_gradient)
def stop_gradient(x: Any) -> Any:
    return _Stopper().tree(x)


def _each_stopped(items: Any) -> Any:
    return [markers.stop_gradient(item) for item in items]


class _Stopper:
    def __init__(self) -> None:
        self._copies: dict[Any, Any] = {}

    def tree(self, tree: Any) -> Any:
        if isinstance(tree, DynamicList):
            result = calls.call(_each_stopped, [tree])
            _link(tree, result)
            return result
        result = structures.map_leaves(self._leaf, tree)
        self._finish(tree, result)
        return result

    def _finish(self, original: Any, copy: Any) -> None:
        """Stop what the containers hold besides their children, and link each to its copy."""
        items = structures.children(original)
        if items is None:
            return
        for key, item in (structures.children(copy) or {}).items():
            self._finish(items[key], item)
        for name, held in structures.other_attributes(copy).items():
            trace.heap[copy] = trace.heap[copy] | {name: self.tree(held)}
        if isinstance(copy, Ref):
            _link(original, copy)
            if namespaces.payload(copy) is not copy:
                _link(namespaces.payload(original), namespaces.payload(copy))

    def _leaf(self, leaf: Any) -> Any:
        leaf = callbacks.typed(leaf)
        if isinstance(leaf, Choice) and _holds_floats(leaf):
            return flow.each_option(self.tree, leaf)
        if is_instance(leaf) and leaf in trace.heap:
            return self._object(leaf)
        if type(leaf) is Bound and _holds_floats(leaf):
            return Bound(self._leaf(leaf.function), self.tree(leaf.args))
        if isinstance(leaf, Closure) and not leaf.is_real and _holds_floats(leaf):
            return self._function(leaf)
        if is_object(leaf) and leaf in trace.examples:  # such as a sparse matrix
            frozen = ops.stop_gradient(leaf)
            trace.examples[frozen] = trace.examples[leaf]
            return frozen
        if not (isinstance(leaf, Value) and is_numeric(leaf) and leaf.dtype.kind in "fc"):
            return leaf
        result = ops.stop_gradient(leaf)
        if leaf.is_array:
            ops.detached(result, leaf, "`stop_gradient`")
        return result

    def _object(self, original: Ref) -> Any:
        """A plain object is a leaf elsewhere, but its attributes may hold derivatives too."""
        if original not in self._copies and _holds_floats(original):
            self._copies[original] = made = trace.new(original.cls, {})
            fields = namespaces.fields_of(original)
            trace.heap[made] = {name: self.tree(field) for name, field in fields.items()}
            _link(original, made)
        return self._copies.get(original, original)

    def _function(self, original: Closure) -> Any:
        """A nested function, with frames of its own around it."""
        assert original.node is not None
        if scope_of(original.node).nonlocals:
            refuse("cannot stop the gradient of a function that rebinds variables", "Stop those.")
        if original not in self._copies:
            frames = list(_frames_around(original))
            parent, copies = None, []
            for frame in reversed(frames):
                closure = frame.closure and dataclasses.replace(frame.closure, parent=parent)
                parent = Frame(dict, closure=closure, captured=True)
                trace.heap[parent] = trace.heap[frame]
                copies.append(parent)
            defaults = {name: self.tree(one) for name, one in (original.defaults or {}).items()}
            own = self._object(original.attributes) if original.attributes else None
            self._copies[original] = dataclasses.replace(
                original, parent=parent, defaults=defaults, attributes=own
            )
            names = _free_names(original)
            for frame, copy in zip(reversed(frames), copies):
                held = trace.heap[copy]
                moving = [name for name in held if name in names and _holds_floats(held[name])]
                trace.heap[copy] = held | {name: self.tree(held[name]) for name in moving}
                _link(frame, copy, names)
        return self._copies[original]


def _frames_around(function: Closure) -> Iterator[Frame]:
    frame = function.parent
    while frame is not None and frame in trace.heap:
        yield frame
        frame = frame.closure.parent if frame.closure else None


def _free_names(function: Closure) -> set[str]:
    assert function.node is not None
    return set(mentioned(*function.node.body) - scope_of(function.node).locals)


def _link(original: Any, copy: Any, keys: set[str] | None = None) -> None:
    """To plain Python they are one object. The library is never run as that, and wants a copy."""
    if not trace.is_in_library():
        twins.link(original, copy, lambda value: not _holds_floats(value), keys)


def _holds_floats(holder: Any) -> bool:
    pending, seen = [holder], set()
    while pending:
        part = pending.pop()
        if isinstance(part, Value) and is_inexact(part.type):
            return True
        if is_object(part) and hasattr(attributes.class_of(part), "__array_priority__"):
            return True  # a table or a sparse matrix
        if isinstance(part, DynamicList):
            return True
        if isinstance(part, dict | tuple):
            pending += part.values() if isinstance(part, dict) else part
        elif isinstance(part, Choice):
            pending += part.options
        elif isinstance(part, Bound):
            pending += [part.function, *part.args]
        elif isinstance(part, Ref | Closure) and part not in seen:
            seen.add(part)
            pending += _held_by(part)
    return False


def _held_by(holder: Ref | Closure) -> list[Any]:
    if isinstance(holder, Ref):
        return [trace.heap.get(holder), *holder.candidates]
    variables = [trace.heap[frame] for frame in _frames_around(holder)]
    names = _free_names(holder) if variables else ()
    captured = [held[name] for held in variables for name in held if name in names]
    return [*captured, holder.defaults, holder.attributes]
