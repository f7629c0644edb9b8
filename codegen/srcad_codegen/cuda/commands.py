"""The commands that only the host's side of a CUDA program has."""

from __future__ import annotations

import dataclasses

from srcad_codegen.ir.commands import Bookkeeping, Callback, ListChange
from srcad_codegen.ir.statements import Command


@dataclasses.dataclass(eq=False, kw_only=True)
class Launch(Command):
    """It declares no effects, because no pass may run once kernels are split off."""

    kernel: int


class Fetch(Bookkeeping):
    """`fetch(a variable, or the load of a cell)` copies it from the device."""


@dataclasses.dataclass(eq=False, kw_only=True)
class Query(Bookkeeping):
    """`answer = function(*sizes)` asks `runtime/` how to shape a launch."""

    function: str


@dataclasses.dataclass(eq=False, kw_only=True)
class TwinCallback(Callback):
    """A callback whose work CuPy can do on the device."""

    twin: str  # the text of that function


class LayoutCallback(Callback):
    """A callback that looks at where its arrays lie, and not at what they hold."""


class ListOpen(Bookkeeping):
    """`buffer = open(list, room for how many more)` binds the buffer's extent."""


class ListClose(ListChange):
    """`close(list, length)`"""
