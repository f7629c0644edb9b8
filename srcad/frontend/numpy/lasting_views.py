"""Views that the IR has as copies are taken again, by NumPy, if they outlive the call."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from srcad import ops
from srcad.devices import is_device_array
from srcad.frontend.foreign import showing
from srcad.frontend.model import outer_changes, reifying
from srcad.frontend.model.recipes import Build
from srcad.frontend.model.trace import trace
from srcad.frontend.model.values import Bound, Datum, Method, Ref, is_array, plain
from srcad.frontend.numpy import identity
from srcad.frontend.python import calls
from srcad.ir.nodes import Value

_MAKERS = np.diag, np.diagonal, np.broadcast_to, np.lib.stride_tricks.sliding_window_view


def note_part(part: Value, z: Value, name: str) -> None:
    _note(part, Build(getattr, (z, name)))


def note_call(
    function: Datum, args: Sequence[Datum], kwargs: Mapping[str, Datum], result: Datum
) -> None:
    if not is_array(result) or any(result is arg for arg in args) or trace.is_in_library():
        return
    if isinstance(function, Bound) and function.function == Method("diagonal"):
        args, function = [*function.args, *args], np.diagonal
    real = calls.real_function(function)
    is_one_term = real is np.einsum and len(args) == 2 and is_array(args[1]) and not kwargs
    if is_one_term or (any(real is maker for maker in _MAKERS) and args and is_array(args[0])):
        given, named = reifying.recipe((tuple(args), tuple(kwargs.values())))
        parts = (*given, dict(zip(kwargs, named)))
        _note(result, Build(functools.partial(_take, real), parts))


def _note(view: Value, maker: Build) -> None:
    if outer_changes.is_in_place():  # the other transformations give arrays of their own
        trace.view_makers[view] = maker


def _take(maker: Callable[..., Any], *parts: Any) -> Any:
    *args, named = parts
    return maker(*args, **named)


def remake(returned: Datum) -> None:
    """Have recipes take those whose base the caller can get at too. For others, a copy will do."""
    if not trace.view_makers or trace.hints.is_final:
        return
    if any(is_device_array(step.example) for step in trace.inputs.values()):
        return
    held = outer_changes.objects_within([returned, *showing.pending()], trace.heap)
    contents = [trace.heap.get(ref) for ref in held if isinstance(ref, Ref)]
    leaves = identity.leaves((returned, *contents))
    leaving = list(dict.fromkeys(filter(is_array, leaves)))
    owners = [identity.views_behind(array)[-1] for array in leaving]
    for array, owner in zip(leaving, owners):
        is_seen = owner in trace.inputs or owners.count(owner) > 1
        if is_seen and (plan := _plan(array)) is not array:
            trace.remade_views[array] = plan


def _plan(array: Value) -> Any:
    maker = trace.view_makers.get(array)
    if maker is not None and any(map(identity.stands_for_view, identity.views_behind(array))):
        parts = (_plan(part) if is_array(part) else part for part in maker.parts)
        return Build(maker.function, tuple(parts))
    op = array.op
    if op is None or not op.is_a(ops.Index, ops.Transpose, ops.Reshape) or not op.is_view:
        return array
    if (base := _plan(op.args[0])) is op.args[0]:
        return array
    if op.is_a(ops.Reshape):
        ravels = op.as_a(ops.Reshape).ravels
        shape = reifying.recipe(tuple(map(plain, op.args[1:])))
        return Build(np.ravel, (base,)) if ravels else Build(np.reshape, (base, shape))
    if op.is_a(ops.Transpose):
        return Build(np.transpose, (base, op.as_a(ops.Transpose).axes))
    return Build(operator.getitem, (base, reifying.recipe((*map(plain, ops.key_of(op)), ...))))
