"""Tells of each compilation: to the logger `srcad`, and while it lasts to whoever is watching."""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
import logging
import sys
import threading
import time
from collections.abc import Iterator
from typing import TextIO

LOGGER = logging.getLogger("srcad")
QUIET_SECONDS = 2.0
_REFRESH_SECONDS = 0.5


@dataclasses.dataclass
class _Compilation:
    name: str
    start: float
    stage: str = "starting"
    seconds: dict[str, float] = dataclasses.field(default_factory=dict)


_current = contextvars.ContextVar[_Compilation | None]("compilation", default=None)


@contextlib.contextmanager
def reported(name: str, cause: str) -> Iterator[None]:
    """One compilation of the function `name`."""
    compilation = _Compilation(name, time.perf_counter())
    is_shown = _current.get() is None and _is_watched(sys.stderr)
    token = _current.set(compilation)
    try:
        with _shown(compilation, sys.stderr) if is_shown else contextlib.nullcontext():
            yield
    finally:
        _current.reset(token)
    stages = ", ".join(f"{stage} {taken:.2f} s" for stage, taken in compilation.seconds.items())
    total = time.perf_counter() - compilation.start
    LOGGER.info("compiled %s in %.2f s (%s): %s", name, total, stages, cause)


@contextlib.contextmanager
def stage(name: str) -> Iterator[None]:
    start = time.perf_counter()
    compilation = _current.get() or _Compilation("", start)
    compilation.stage = name
    try:
        yield
    finally:
        taken = time.perf_counter() - start
        compilation.seconds[name] = compilation.seconds.get(name, 0.0) + taken


def _is_watched(stream: TextIO | None) -> bool:
    if type(stream).__module__.startswith("ipykernel."):
        return True
    try:
        return stream.isatty()  # type: ignore[union-attr]
    except (AttributeError, ValueError):  # missing, minimal or closed
        return False


@contextlib.contextmanager
def _shown(compilation: _Compilation, stream: TextIO) -> Iterator[None]:
    """Keeps one line up to date, and wipes it at the end."""
    done = threading.Event()

    def show() -> None:
        width = 0
        while not done.wait(_REFRESH_SECONDS if width else QUIET_SECONDS):
            taken = time.perf_counter() - compilation.start
            line = f"srcad: compiling {compilation.name[:30]}, {taken:.0f} s ({compilation.stage})"
            width = max(width, len(line))
            print(f"\r{line:{width}}", end="", file=stream, flush=True)
        if width:
            print(f"\r{'':{width}}\r", end="", file=stream, flush=True)

    thread = threading.Thread(target=show, name="srcad progress", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
