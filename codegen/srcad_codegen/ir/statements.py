"""The statements of a loop program. Nothing here is particular to C or to CUDA.

Definitions are scoped like C's: visible from their statement to the end of its block. There is no
jump, so every block runs to its end unless the whole call fails.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from srcad_codegen.ir.expressions import Affine, Buffer, Expr, Index, Storage, Var, View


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
    atomics or private partial results. The body's only commands are "gemm".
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
    `unordered` one may run before or after any other check or effect.
    """

    condition: Expr
    site: int
    details: tuple[Expr, ...] = ()
    explicit: bool = False
    unordered: bool = False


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


@dataclasses.dataclass(eq=False, slots=True)
class Command:
    """Work for the run time. A `Var` or `Buffer` result is defined here; a `Handle` is assigned.

    A buffer result shares the memory of the array that it receives, and the variables in `binds`
    are defined as that array's extents and then its strides (`None` where already known).

    | op          | results   | operands                                                        |
    |-------------|-----------|-----------------------------------------------------------------|
    | input       | x         | none; `number` says which input                                 |
    | output      |           | all of the program's results                                    |
    | move        | x         | an array or handle; the result refers to the same thing         |
    | reshape     | buffer    | a C-contiguous view; the result has its own shape in C order    |
    | gemm        |           | c, a, b of shapes (batch, m, n), (batch, m, k), (batch, k, n);  |
    |             |           | c = a @ b, or += if `number` is 1. A batch step of zero in c    |
    |             |           | sums the products. c overlaps neither operand                   |
    | call        | any       | the arguments of callback `number`; `types` lists their types,  |
    |             |           | then the results'; a Python exception is reported at `site`     |
    | list_new    | list      | none                                                            |
    | list_append |           | list, item                                                      |
    | list_get    | item      | list, index in range                                            |
    | list_set    |           | list, index in range, item                                      |
    | list_length | int64     | list                                                            |
    | list_resize |           | list, length: truncates, or extends with zeros                  |
    | table       | table     | none                                                            |
    | shadow      | x         | table, array or list: the same view of its zeroed twin          |

    `touches` is memory reached through lists and objects. A call with `writes` may change that
    and its operands. `effect` marks a call that the outside world can observe.
    """

    op: str
    results: tuple[Result, ...] = ()
    operands: tuple[Operand, ...] = ()
    binds: tuple[Var | None, ...] = ()
    number: int = 0
    site: int = -1
    types: tuple[Type, ...] = ()
    touches: tuple[Storage, ...] = ()
    writes: bool = False
    effect: bool = False


Statement = Let | Store | For | While | If | Check | Alloc | Release | Command
Block = list[Statement]


@dataclasses.dataclass
class Program:
    inputs: tuple[Type, ...]
    outputs: tuple[Type, ...]
    body: Block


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
        for inner in blocks(statement):
            yield from walk(inner)
