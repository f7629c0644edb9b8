"""The commands that every target runs. Each docstring reads `results = command(operands)`."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

from srcad_codegen.ir.expressions import Affine, AliasSet, Index, View
from srcad_codegen.ir.statements import Access, Block, Command, Effects, Handle, LoopProgram, Type


class Bookkeeping(Command):
    """A command that cannot fail, and writes nothing but its results."""

    effects = Effects(lists=Access.READ)

    def access(self, position: int) -> Access:
        return Access.READ


@dataclasses.dataclass(eq=False, kw_only=True)
class Input(Bookkeeping):
    """`x = input()`"""

    position: int


@dataclasses.dataclass(eq=False, kw_only=True)
class Output(Command):
    """`output(*results)` ends the program."""

    types: tuple[Type, ...]
    effects = Effects(lists=Access.READ, world=Access.WRITE)

    def access(self, position: int) -> Access:
        return Access.READ


class Move(Bookkeeping):
    """`x = move(array or handle)` refers to the same thing."""

    def access(self, position: int) -> Access:
        return Access.KEEP


class Reshape(Bookkeeping):
    """`buffer = reshape(C-contiguous view)` has a shape of its own, in C order."""


@dataclasses.dataclass(eq=False, kw_only=True)
class Callback(Command):
    """`results = callback(*arguments)` runs Python, whose exception is reported at `site`."""

    callback: int  # its position among the program's callbacks
    site: int
    types: tuple[Type, ...]  # of the arguments, and then of the results
    touches: tuple[AliasSet, ...] = ()  # memory that it reaches through lists and objects
    writes: bool = False  # it may change that memory, and its operands
    is_observable: bool = False

    @property
    def effects(self) -> Effects:
        world = Access.WRITE if self.is_observable else Access.READ
        return Effects(self.access(0), self.touches, world, self.is_observable)

    def access(self, position: int) -> Access:
        return Access.WRITE if self.writes else Access.READ


@dataclasses.dataclass(eq=False, kw_only=True)
class Invoke(Command):
    """`results = invoke(*arguments)` runs another program, which writes only memory of its own."""

    name: str
    program: LoopProgram
    touches: tuple[AliasSet, ...] = ()  # memory that it reads through lists
    checks: bool = False  # it holds one of the user's own `raise`
    guesses: bool = False  # it holds a check that is a guess

    @property
    def effects(self) -> Effects:
        return Effects(Access.READ, self.touches, Access.WRITE if self.checks else Access.READ)

    def access(self, position: int) -> Access:
        return Access.READ


class NewList(Bookkeeping):
    """`list = new_list()`"""


class NewTable(Bookkeeping):
    """`table = new_table()`"""


class Shadow(Command):
    """`x = shadow(table, array or list)` is the same view of its zeroed twin."""

    effects = Effects(lists=Access.WRITE)

    def access(self, position: int) -> Access:
        return Access.READ


class ListGet(Bookkeeping):
    """`item = get(list, index in range)`"""


@dataclasses.dataclass(eq=False, kw_only=True)
class ListLength(Bookkeeping):
    """`length = length(list)`"""

    is_mark: bool = False  # it serves only to read back what the next loop appends


class ListChange(Command):
    """A command that changes the list that is its first operand."""

    effects = Effects(lists=Access.WRITE)

    def access(self, position: int) -> Access:
        return Access.KEEP


class ListAppend(ListChange):
    """`append(list, item)`"""


class ListSet(ListChange):
    """`set(list, index in range, item)`"""


class ListResize(ListChange):
    """`resize(list, length)` truncates, or extends with zeros."""


def list_of(command: Command) -> Handle:
    items = command.operands[0]
    assert isinstance(items, Handle)
    return items


class Routine(Command):
    """Native code that touches only its operands, keeps none of them, and cannot fail.

    Threads may call it at once. The passes and printers know a routine only by these methods.
    """

    effects = Effects(lists=None)
    has_loops = False  # whether it defines `as_loops`, and so can run inside a CUDA kernel
    header = ""  # the file of the runtime that defines it inline, if it needs no `library`

    @property
    def views(self) -> list[View]:
        return [operand for operand in self.operands if isinstance(operand, View)]

    @property
    def library(self) -> str:
        """What the C must be linked with: a key of `compilers.ROUTINE_LIBRARIES`."""
        raise NotImplementedError

    def work(self) -> Index:
        """Extents whose product estimates its count of operations."""
        raise NotImplementedError

    def in_c(self, integer: Callable[[Affine], str], strided: Callable[[View], str]) -> str:
        """The C statement. `strided` spells a view as `{address, *strides}`."""
        raise NotImplementedError

    def definition(self) -> str:
        """The C that must follow its `header`, once for all the routines that give the same."""
        raise NotImplementedError

    def in_cupy(self, operands: Sequence[str]) -> str:
        """The Python statement, over the names that `cuda/runtime/` defines."""
        raise NotImplementedError

    def as_loops(self) -> Block:
        raise NotImplementedError
