"""Where buffers live, and when they are given back."""

from __future__ import annotations

from srcad_codegen.ir.commands import Output
from srcad_codegen.ir.dependence import Name, escaping, summarise
from srcad_codegen.ir.expressions import Buffer, Index, Load, View, cell, leaves
from srcad_codegen.ir.rewrite import Relocation, Rewriter
from srcad_codegen.ir.statements import (
    Alloc,
    Block,
    Command,
    Handle,
    Let,
    Release,
    Store,
    blocks,
    walk,
)

_LARGEST_ON_STACK = 64  # elements


def place_buffers(block: Block) -> Block:
    """Puts small private buffers on the stack, and splits those with constant indices into cells.

    The block must be simplified, so that every load is in a `Let`.
    """
    shared = escaping(block)
    elements: dict[Buffer, dict[Index, Buffer]] = {}
    accesses: list[Load | Store] = []
    whole: set[Buffer] = set()
    for statement in walk(block):
        match statement:
            case Alloc(Buffer() as buffer) if buffer not in shared:
                buffer.storage = None
                size = buffer.static_size
                if size is not None and size <= _LARGEST_ON_STACK:
                    buffer.space = "stack"
                    if buffer.shape:
                        elements[buffer] = {}
            case Let(_, value):
                accesses += [leaf for leaf in leaves(value) if isinstance(leaf, Load)]
            case Store():
                accesses.append(statement)
            case Command():
                whole.update(view.buffer for view in statement.operands if isinstance(view, View))
    for access in accesses:
        if any(position.terms for position in access.index):
            whole.add(access.buffer)
        elif access.buffer in elements:
            buffer = access.buffer
            elements[buffer].setdefault(access.index, cell(buffer.dtype, buffer.hint))
    split = {buffer: cells for buffer, cells in elements.items() if buffer not in whole}
    if not split:
        return block
    _allocate_cells(block, split)
    relocations = {buffer: _to_cells(cells) for buffer, cells in split.items()}
    return Rewriter(relocations=relocations).block(block)


def _to_cells(cells: dict[Index, Buffer]) -> Relocation:
    return lambda index: (cells[index], ())


def _allocate_cells(block: Block, split: dict[Buffer, dict[Index, Buffer]]) -> None:
    result: Block = []
    for statement in block:
        for inner in blocks(statement):
            _allocate_cells(inner, split)
        match statement:
            case Alloc(Buffer() as buffer) if buffer in split:
                result += [Alloc(part) for part in split[buffer].values()]
            case _:
                result.append(statement)
    block[:] = result


def manage_lifetimes(block: Block) -> Block:
    """Allocates each heap buffer just before its first use, and releases it after its last."""
    owned: dict[Name, Buffer | Handle] = {}
    delayed: dict[Name, Alloc] = {}
    last_use: dict[Name, int] = {}
    slots: list[Block] = []
    for statement in block:
        if isinstance(statement, Alloc) and _is_counted(statement.target):
            delayed[statement.target] = statement
            owned[statement.target] = statement.target
            continue
        names = list(summarise([statement]).names) if owned else []
        if isinstance(statement, Command):
            received = [result for result in statement.results if isinstance(result, Buffer)]
            owned.update(zip(received, received))
            names += received
        last_use.update((name, len(slots)) for name in names if name in owned)
        slots.append([*(delayed.pop(name) for name in names if name in delayed), statement])
        for inner in blocks(statement):
            inner[:] = manage_lifetimes(inner)
    for name, position in last_use.items():
        # The run time takes over whatever is alive at the end of the program.
        if not any(isinstance(s, Output) for s in slots[position]):
            slots[position].append(Release(owned[name]))
    return [statement for slot in slots for statement in slot]


def _is_counted(target: Buffer | Handle) -> bool:
    return isinstance(target, Handle) or target.space == "heap"
