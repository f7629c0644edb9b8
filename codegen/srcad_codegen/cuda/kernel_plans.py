"""What the planner decides, and the printers follow."""

from __future__ import annotations

import dataclasses

from srcad_codegen.cuda.nests import Nest, nest_of
from srcad_codegen.ir.dependence import Name
from srcad_codegen.ir.expressions import Buffer, Expr, Var
from srcad_codegen.ir.statements import Block, For


@dataclasses.dataclass(frozen=True)
class Guesses:
    """For each thing that a program may take for granted, the site where it fails otherwise."""

    many_rows: int | None = None  # its loops have rows enough to fill the device
    small_loops: int | None = None  # the host has no loop to run
    whole_tapes: int | None = None  # an ensemble needs no checkpoints


@dataclasses.dataclass
class Grid:
    """A nest that all the launch's threads share, in teams of `width` if it is not None.

    With no teams, each thread has a workspace, interleaved with those of the others.
    """

    loop: For
    count: Expr  # about how many iterations it has
    width: Var | None
    has_workspace: bool

    @property
    def nest(self) -> Nest:
        return nest_of(self.loop)


@dataclasses.dataclass
class Kernel:
    """Every thread runs the prologue, which writes only registers. The grids do not depend on one
    another. The block that finishes last runs the epilogue.

    A cooperative kernel has only an epilogue, which all its blocks run as one team.
    """

    prologue: Block = dataclasses.field(default_factory=list)
    grids: list[Grid] = dataclasses.field(default_factory=list)
    epilogue: Block = dataclasses.field(default_factory=list)
    workspace: dict[Buffer, Expr] = dataclasses.field(default_factory=dict)  # most elements in each
    remote: set[Name] = dataclasses.field(default_factory=set)  # scalars the host cannot pass
    cooperating: Expr | None = None  # about how many threads have work, if it is cooperative
    row_width: Var | None = None  # of the teams that take its rows, if it is cooperative

    @property
    def widths(self) -> list[Var]:
        return list(filter(None, [self.row_width, *(grid.width for grid in self.grids)]))

    @property
    def loops(self) -> Block:
        return [grid.loop for grid in self.grids]

    @property
    def statements(self) -> Block:
        return [*self.prologue, *self.loops, *self.epilogue]


@dataclasses.dataclass
class Plan:
    """`body` is for the host, and may have the commands of `cuda/commands.py`."""

    body: Block
    kernels: list[Kernel]
    fetched: list[Name]
    tables: set[Buffer]  # arrays in the host's memory
