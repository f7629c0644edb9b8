"""Context managers of `contextlib`."""

from __future__ import annotations

import contextlib
from typing import Any

from srcad.library.tools import implements, intrinsic
from srcad.library.tools.semantics import generator_managers

intrinsic(contextlib.contextmanager)(generator_managers.contextmanager)


class Suppress:
    def __init__(self, exceptions: Any) -> None:
        self.exceptions = exceptions

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> bool:
        return kind is not None and issubclass(kind, self.exceptions)


@implements(contextlib.suppress)
def suppress(*exceptions: Any) -> Suppress:
    return Suppress(exceptions)
