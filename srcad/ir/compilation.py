"""One compilation runs at a time, since the builder and the front end have shared state."""

from __future__ import annotations

import contextlib
import gc
import sys
from collections.abc import Iterator

from srcad_codegen.toolchain import loader

_PYTHON_FRAMES = 30_000  # each of the user's nested calls takes dozens of the interpreter's
# The passes make so many objects that scanning for cycles at the usual rate is slow.
_OBJECTS_BETWEEN_COLLECTIONS = 500_000


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """Whatever changes state that threads share happens in here, where no fork can see it."""
    with loader.COMPILATION:
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(max(limit, _PYTHON_FRAMES))
        usual, *older = gc.get_threshold()
        if usual:  # zero turns collection off
            gc.set_threshold(max(usual, _OBJECTS_BETWEEN_COLLECTIONS), *older)
        try:
            yield
        finally:
            sys.setrecursionlimit(limit)
            gc.set_threshold(usual, *older)
