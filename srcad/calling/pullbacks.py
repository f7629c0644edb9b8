"""`vjp` called from Python. The pullback keeps the inputs, and runs both sweeps at each call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from srcad import trees
from srcad.calling import dispatch, journal
from srcad.devices import is_device_array
from srcad.frontend.model.signature import Step


def linearize(
    f: Callable[..., Any], primals: tuple[Any, ...], backend: str
) -> tuple[Any, Callable[[Any], Any]]:
    forward, reverse = (
        dispatch.dispatcher_for(f, kind, (), backend, replayable=True)
        for kind in ("value_of", "pulled_back")
    )
    primals = trees.map_leaves(_kept, primals)
    effects: journal.Entries = []
    variant, inputs = forward.find((f, primals), {})
    out = forward.run(variant, inputs, (f, primals), {}, effects)
    model = trees.map_leaves(lambda leaf: _kept(leaf) if _is_float(leaf) else None, out)
    leading = f, primals
    variant, inputs = reverse.find((*leading, model), {})
    steps = variant.traced.signature.inputs
    of_cotangent = {step for step in steps if _is_within_argument(step, len(leading))}
    # Captured arrays and numbers may change before the pullback is called.
    frozen = [
        value if step in of_cotangent or step.is_argument else _kept(value)
        for step, value in zip(steps, inputs)
    ]

    def pullback(cotangent: Any) -> Any:
        args = *leading, _like(model, cotangent)
        given = [
            step.fetched(args, {}) if step in of_cotangent else value
            for step, value in zip(steps, frozen)
        ]
        return reverse.run(variant, given, args, {}, list(effects), checked=False)

    return out, pullback


def _is_within_argument(step: Step, position: int) -> bool:
    if step.parent is None:
        return False
    if step.parent.fetch == "args":
        return bool(step.key == position)
    return _is_within_argument(step.parent, position)


def _is_float(leaf: Any) -> bool:
    return isinstance(leaf, float) or getattr(getattr(leaf, "dtype", None), "kind", "") == "f"


def _kept(leaf: Any) -> Any:
    return leaf.copy(order="A") if isinstance(leaf, np.ndarray) or is_device_array(leaf) else leaf


def _like(model: Any, cotangent: Any) -> Any:
    """The cotangent in exactly the types of the result. None stands for zeros."""
    if model is None:
        return None
    if not _is_float(model):
        ours = trees.children(model) or {}
        theirs = dict.fromkeys(ours) if cotangent is None else trees.children(cotangent)
        if theirs is None or theirs.keys() != ours.keys():
            raise ValueError("a cotangent must have the same nesting of containers as the result")
        return trees.with_children(model, {key: _like(ours[key], theirs[key]) for key in ours})
    if cotangent is not None and np.shape(cotangent) != np.shape(model):
        raise ValueError(
            f"a cotangent of shape {np.shape(cotangent)} does not fit a result of shape "
            f"{np.shape(model)}"
        )
    if isinstance(model, float | np.floating):
        return type(model)(0.0 if cotangent is None else cotangent)
    filled = model.copy(order="A")
    filled[...] = 0 if cotangent is None else cotangent
    return filled
