"""What every back end makes of a finished IR function."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

Run = Callable[..., tuple[Any, ...]]  # from flat inputs to flat results


class Executable(Protocol):
    """Its descriptions need no compiler and no device. Only `load` does."""

    @property
    def source(self) -> str: ...

    @property
    def kernels(self) -> list[str]:
        """A line about each fused loop nest."""

    @property
    def host_calls(self) -> list[str]:
        """What is left to Python."""

    def load(self) -> Run: ...
