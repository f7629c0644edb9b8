"""One compilation runs at a time, since the builder and the front end have shared state."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator

from srcad_codegen.toolchain import loader

_PYTHON_FRAMES = 30_000  # each of the user's nested calls takes dozens of the interpreter's


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """Whatever changes state that threads share happens in here, where no fork can see it."""
    with loader.COMPILATION:
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(max(limit, _PYTHON_FRAMES))
        try:
            yield
        finally:
            sys.setrecursionlimit(limit)
