"""`check`: a second opinion on a compiled gradient."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from srcad.api import grad
from srcad.devices import on_host
from srcad.tape.replay import Replay
from srcad.tape.verdict import Report, judge
from srcad.trees import flatten, map_leaves


def check(
    f: Callable[..., Any],
    *args: Any,
    argnums: int | str | tuple[int | str, ...] = 0,
    kwargs: Mapping[str, Any] | None = None,
    backend: str = "auto",
    rtol: float | None = None,
) -> Report:
    """Compare the compiled gradient of `f` with an independent one, or raise `CheckError`.

    The report's `method` is "tape", or "differences" where the tape cannot follow `f`. Its
    `max_error` is the largest relative error. By default `rtol` is 1e-6, or 2e-4 in float32.
    """
    kwargs = dict(kwargs or {})
    compiled = grad(f, argnums, backend=backend)
    replay = Replay(f, map_leaves(on_host, args), map_leaves(on_host, kwargs), argnums)
    try:
        leaves, _ = flatten(compiled(*args, **kwargs))
        return judge(replay, [on_host(leaf) for leaf in leaves if leaf is not None], rtol)
    finally:
        replay.rewind()
