"""`check`: a second opinion on compiled derivatives."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from srcad.api import grad, hvp, jvp, value_and_grad
from srcad.calling.first_calls import Uncheckable, unchecked
from srcad.devices import is_device_array, on_host
from srcad.tape import verdict
from srcad.tape.replay import Replay, is_float
from srcad.tape.verdict import Report
from srcad.trees import flatten, map_leaves

Argnums = int | str | tuple[int | str, ...]


def check(
    f: Callable[..., Any],
    *args: Any,
    argnums: Argnums = 0,
    kwargs: Mapping[str, Any] | None = None,
    backend: str = "auto",
    rtol: float | None = None,
    order: int = 1,
) -> Report:
    """Compare the compiled value and gradient of `f` with independent ones, or raise `CheckError`.

    The report's `method` is "tape", or "differences" where the tape cannot follow `f`. Its
    `max_error` is the largest relative error. By default `rtol` is 1e-6, or 2e-4 in float32.
    With `order=2`, `jvp` and `hvp` are checked too.
    """
    if order not in (1, 2):
        raise ValueError(f"order must be 1 or 2, not {order!r}")
    kwargs = dict(kwargs or {})
    compiled = value_and_grad(f, argnums, backend=backend)
    replay = Replay(f, map_leaves(on_host, args), map_leaves(on_host, kwargs), argnums)
    try:
        with unchecked():
            value, gradient = compiled(*args, **kwargs)
            slopes = _on_host(gradient)
            if len(slopes) != len(replay.point) or not all(map(is_float, slopes)):
                raise Uncheckable(
                    "cannot check a gradient in a complex number or a plain object",
                    "Check a function that makes it from real numbers.",
                )
            verdict.judge_value(replay, float(on_host(value)), slopes, rtol)
            report = verdict.judge(replay, slopes, rtol)
            if report.method == "tape" and (doubt := verdict.doubt(replay, slopes, rtol)):
                warnings.warn(doubt, RuntimeWarning, stacklevel=2)
            if order == 1:
                return report
            given = dict(replay.arguments)  # it has the defaults, but its arrays are on the host
            given.update([*enumerate(args), *kwargs.items()])
            error = _second_order(replay, given, slopes, report.method, backend, rtol)
            return dataclasses.replace(report, max_error=max(report.max_error, error))
    finally:
        replay.rewind()


def _on_host(tree: Any) -> list[Any]:
    return [on_host(leaf) for leaf in flatten(tree)[0] if leaf is not None]


def _restricted(f: Callable[..., Any], keys: Sequence[int | str]) -> Callable[..., Any]:
    """`f` as a function of the tuple of chosen arguments, and a dict of the others."""

    def restricted(chosen: Any, others: Any) -> Any:
        given = {**others, **dict(zip(keys, chosen))}
        count = len([key for key in given if isinstance(key, int)])
        named = {key: value for key, value in given.items() if isinstance(key, str)}
        return f(*[given[k] for k in range(count)], **named)

    return restricted


def _second_order(
    replay: Replay,
    given: dict[int | str, Any],
    slopes: Sequence[Any],
    method: str,
    backend: str,
    rtol: float | None,
) -> float:
    """The largest error of `jvp` and `hvp`, along one random direction."""
    f = _restricted(replay.function, tuple(replay.chosen))
    chosen = tuple(given[key] for key in replay.chosen)
    others = {key: value for key, value in given.items() if key not in replay.chosen}
    leaves, rebuild = flatten(chosen)

    def like_chosen(floats: Sequence[Any], keeps_others: bool) -> Any:
        remaining = iter(floats)
        rest = leaves if keeps_others else [None] * len(leaves)
        pairs = zip(leaves, rest)
        return rebuild([_like(a, next(remaining)) if is_float(on_host(a)) else b for a, b in pairs])

    generator = np.random.default_rng(0)
    direction = [
        generator.choice([-1.0, 1.0], np.shape(x)) * generator.integers(64, 128, np.shape(x)) / 128
        for x in replay.point
    ]
    tangent = like_chosen(direction, keeps_others=False)
    replay.rewind()
    _, slope = jvp(f, (chosen, others), (tangent, None), backend=backend)
    error = verdict.judge_slope(replay, float(on_host(slope)), slopes, direction, rtol)
    replay.rewind()
    product = _on_host(hvp(f, backend=backend)(chosen, tangent, others))
    compiled = grad(f, backend=backend)

    def gradient_at(point: Sequence[Any]) -> Sequence[Any]:
        if method == "tape":
            return replay.trace(point).gradient
        replay.rewind()
        return _on_host(compiled(like_chosen(point, keeps_others=True), others))

    return max(error, verdict.judge_curvature(replay, product, gradient_at, direction, rtol))


def _like(leaf: Any, entries: Any) -> Any:
    """`entries` in the type of `leaf`, and on its device."""
    if is_device_array(leaf):
        placed = leaf.copy()
        placed.set(np.asarray(entries, leaf.dtype))
        return placed
    return np.asarray(entries, leaf.dtype) if isinstance(leaf, np.ndarray) else type(leaf)(entries)
