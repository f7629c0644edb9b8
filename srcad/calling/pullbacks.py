"""`vjp` called from Python. The pullback keeps the inputs, and runs both sweeps at each call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from srcad import trees
from srcad.calling import dispatch, journal
from srcad.frontend.model.signature import Step, is_device_array

_COTANGENT = ("args", None, "item", 2)  # the path of that argument of `pulled_back`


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
    variant, inputs = reverse.find((f, primals, model), {})
    steps = variant.traced.signature.inputs
    # Captured arrays and numbers may change before the pullback is called.
    frozen = [
        value if _is_cotangent(step) or step.is_argument else _kept(value)
        for step, value in zip(steps, inputs)
    ]

    def pullback(cotangent: Any) -> Any:
        args = f, primals, _like(model, cotangent)
        given = [
            step.fetched(args, {}) if _is_cotangent(step) else value
            for step, value in zip(steps, frozen)
        ]
        return reverse.run(variant, given, args, {}, list(effects), checked=False)

    return out, pullback


def _is_cotangent(step: Step) -> bool:
    return step.path[: len(_COTANGENT)] == _COTANGENT


def _is_float(leaf: Any) -> bool:
    return isinstance(leaf, float) or getattr(getattr(leaf, "dtype", None), "kind", "") == "f"


def _kept(leaf: Any) -> Any:
    return leaf.copy(order="A") if isinstance(leaf, np.ndarray) or is_device_array(leaf) else leaf


def _like(model: Any, cotangent: Any) -> Any:
    """The cotangent in exactly the types of the result. None stands for zeros."""
    if model is None:
        return None
    if not _is_float(model):
        ours, theirs = trees.children(model), trees.children(cotangent)
        if cotangent is not None and (
            theirs is None or ours is None or theirs.keys() != ours.keys()
        ):
            raise ValueError("a cotangent must have the same nesting of containers as the result")
        parts = (_like(part, theirs[key] if theirs else None) for key, part in (ours or {}).items())
        return trees.flatten(model)[1](leaf for part in parts for leaf in trees.flatten(part)[0])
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
