"""A setting that opaque code changes is read by the program, wherever the function reads it."""

from __future__ import annotations

from typing import Any

from srcad import ops
from srcad.frontend.foreign import callbacks
from srcad.frontend.model import lifting, specialising
from srcad.frontend.model.signature import Path, Step, fetch_from
from srcad.ir.nodes import Const
from srcad.ir.primitive import Effect


def read(step: Step) -> Any:
    root, way = step, []
    while root.parent is not None and root.parent.fetch not in ("args", "kwargs"):
        way.append((root.fetch, root.key))
        root = root.parent
    given = [Const(step.path), lifting.as_object(root), Const(tuple(reversed(way)))]
    place = specialising.new_site("type")
    op = ops.callback(current, given, effect=Effect.ORDERED, place=place)
    return callbacks.typed(op.result)


def current(path: Path, root: object, way: tuple[tuple[str, Any], ...]) -> Any:
    """`path` names the setting for the journal."""
    for fetch, key in way:
        root = fetch_from(fetch, root, key)
    return root
