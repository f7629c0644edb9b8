"""The statements of a loop program. Nothing here is particular to C or to CUDA.

Definitions are scoped like C's: visible from their statement to the end of its block. There is no
jump, so every block runs to its end unless the whole call fails.
"""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Iterator

from srcad_codegen.ir.expressions import Affine, AliasSet, Buffer, Expr, Index, Var, View


@dataclasses.dataclass(frozen=True)
class ScalarType:
    dtype: str
    weak: bool = False  # a Python number, as opposed to a NumPy scalar


@dataclasses.dataclass(frozen=True)
class ArrayType:
    dtype: str
    rank: int
    contiguous: bool = False  # copied into C order, if need be, when it comes from Python
    written: bool = False  # an input that the program changes in place
    is_new_view: bool = False  # a result that is an object of its own, whatever memory it shares


@dataclasses.dataclass(frozen=True)
class ListType:
    element: Type


@dataclasses.dataclass(frozen=True)
class ObjectType:
    """Any Python object, or a table of shadows."""


Type = ScalarType | ArrayType | ListType | ObjectType


@dataclasses.dataclass(eq=False, slots=True)
class Handle:
    """A mutable variable that holds a reference: to a strided array, a list or an object.

    It is defined by an `Alloc`, starts empty, and is assigned as the result of a `Command`.
    """

    type: Type
    hint: str = "h"


@dataclasses.dataclass(eq=False, slots=True)
class Let:
    var: Var
    value: Expr


@dataclasses.dataclass(eq=False, slots=True)
class Store:
    """`buffer[index] = value`, or with `combine`, `buffer[index] = combine(buffer[index], value)`.

    `combine` is one of `operations.REDUCTIONS`, so such stores may be reordered among themselves.
    """

    buffer: Buffer
    index: Index
    value: Expr
    combine: str | None = None


@dataclasses.dataclass(frozen=True)
class Parallel:
    """The verdict that a loop's iterations may run in any order, or at once.

    Whatever the body writes is defined in the body, or is written at places that differ between
    iterations, or is in `reductions`: only ever combined into, by the operation given. Those need
    atomics or private partial results. The body's only commands are routines.
    """

    reductions: dict[Buffer, str]


@dataclasses.dataclass(eq=False, slots=True)
class For:
    """Runs `var` over [start, stop), downwards if `reverse`.

    It ends early after an iteration that leaves the cell `until` true. `parallel` is filled in by
    `dependence.mark_parallel`.

    With `strip_end`, which only the CPU schedule sets, the range is cut into strips and the body
    runs once for each strip [var, strip_end).
    """

    var: Var
    start: Affine
    stop: Affine
    body: list[Statement]
    reverse: bool = False
    until: Buffer | None = None
    parallel: Parallel | None = None
    strip_end: Var | None = None


@dataclasses.dataclass(eq=False, slots=True)
class While:
    """Runs its body until the cell `until` is true, which it tests before each iteration."""

    until: Buffer
    body: list[Statement]


@dataclasses.dataclass(eq=False, slots=True)
class If:
    condition: Expr
    body: list[Statement]
    otherwise: list[Statement] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(eq=False, slots=True)
class Check:
    """Abandons the call unless `condition` holds, reporting `site` and up to three integers.

    An `explicit` check is the user's own `raise`, which later checks must not overtake. An
    `unordered` one may run before or after any other check or effect. Extents may rest on one that
    `is_guess`, even past the end of its loop or branch, so later checks cannot be made ahead of it.
    If it `spans_turns`, that goes for the checks of its loop's later turns too.
    """

    condition: Expr
    site: int
    details: tuple[Expr, ...] = ()
    explicit: bool = False
    unordered: bool = False
    is_guess: bool = False
    spans_turns: bool = False


@dataclasses.dataclass(eq=False, slots=True)
class Alloc:
    """Defines an uninitialised buffer in C order, or an empty handle."""

    target: Buffer | Handle


@dataclasses.dataclass(eq=False, slots=True)
class Release:
    """Drops the reference that a heap buffer or a handle holds, after its last use."""

    target: Buffer | Handle


Operand = Expr | View | Handle
Result = Var | Buffer | Handle


class Access(enum.Enum):
    READ = "read"
    WRITE = "write"
    ADD = "add"
    KEEP = "keep"  # takes a reference, through which the memory may be written later


@dataclasses.dataclass(frozen=True)
class Effects:
    """What a command does beyond its operands and results."""

    lists: Access | None  # to the contents of lists and tables
    touches: tuple[AliasSet, ...] = ()  # memory that it accesses as it does the lists
    world: Access | None = None  # READ if it may fail; WRITE if no failure may overtake it
    is_observable: bool = False


@dataclasses.dataclass(eq=False)
class Command:
    """Work for the run time. A `Var` or `Buffer` result is defined here; a `Handle` is assigned.

    A buffer result shares the memory of the array that it receives, and the variables in `binds`
    are defined as that array's extents and then its strides (`None` where already known).
    The kinds of command are in `commands.py`.
    """

    results: tuple[Result, ...] = ()
    operands: tuple[Operand, ...] = ()
    binds: tuple[Var | None, ...] = ()

    @property
    def effects(self) -> Effects:
        raise NotImplementedError

    def access(self, position: int) -> Access:
        """What it does to the memory of the view that is its operand at `position`."""
        raise NotImplementedError


Statement = Let | Store | For | While | If | Check | Alloc | Release | Command
Block = list[Statement]


@dataclasses.dataclass
class LoopProgram:
    inputs: tuple[Type, ...]
    outputs: tuple[Type, ...]
    body: Block
    # If it may guess that the factors of its masked products are finite, the site for a failure.
    finite_site: int | None = None
    # The site for a lack of memory while guesses, on which sizes may rest, are still unchecked.
    room_site: int | None = None


def blocks(statement: Statement) -> tuple[Block, ...]:
    """The blocks directly inside a statement."""
    if isinstance(statement, (For, While)):
        return (statement.body,)
    if isinstance(statement, If):
        return (statement.body, statement.otherwise)
    return ()


def walk(block: Block) -> Iterator[Statement]:
    """Every statement in a block, at any depth, in program order."""
    for statement in block:
        yield statement
        if type(statement) is not Let:  # as most are
            for inner in blocks(statement):
                yield from walk(inner)
