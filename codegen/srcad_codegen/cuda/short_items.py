"""Keeps a list of short arrays as one list of numbers for each element, which kernels can use."""

from __future__ import annotations

import collections
import dataclasses

from srcad_codegen.cuda.nests import constant_indices, has_wide_loop
from srcad_codegen.ir.commands import ListAppend, ListGet, ListLength, NewList, list_of
from srcad_codegen.ir.dependence import mark_parallel
from srcad_codegen.ir.expressions import INT, Buffer, Index, Load, Var, View
from srcad_codegen.ir.statements import (
    Alloc,
    Block,
    Command,
    For,
    Handle,
    Let,
    ListType,
    ScalarType,
    Statement,
    Store,
    While,
    blocks,
    walk,
)
from srcad_codegen.passes.buffers import place_buffers

_MOST_ELEMENTS = 16


def lists_of_numbers(block: Block) -> Block:
    uses: dict[Handle, list[Command]] = collections.defaultdict(list)
    in_scalar_loops: set[Statement] = set()
    for statement in walk(block):
        if isinstance(statement, Command):
            for named in statement.operands + statement.results:
                if isinstance(named, Handle):
                    uses[named].append(statement)
        elif isinstance(statement, For | While) and not has_wide_loop(statement.body):
            in_scalar_loops.update(statement.body)
    parts: dict[Handle, dict[Index, Handle]] = {}
    for items, commands in uses.items():
        appends = [command for command in commands if isinstance(command, ListAppend)]
        if in_scalar_loops.issuperset(appends) and (item := _common_item(commands)):
            type_ = ListType(ScalarType(item.dtype))
            parts[items] = {at: Handle(type_, items.hint) for at in constant_indices(item.shape)}
    if not parts:
        return block
    block = place_buffers(_split(block, parts))
    mark_parallel(block)
    return block


def _common_item(commands: list[Command]) -> View | None:
    """One of a list's items, if they are short, have one shape, and are never written."""
    items = []
    for command in commands:
        match command:
            case ListAppend((), (_, View() as item)):
                items.append(item)
            case ListGet((Buffer(strides=None) as buffer,)):
                items.append(View.whole(buffer))
            case NewList() | ListLength():
                pass
            case _:
                return None
    is_new = any(isinstance(command, NewList) for command in commands)
    if not is_new or len({(item.dtype, item.shape) for item in items}) != 1:
        return None
    size = Buffer(items[0].dtype, items[0].shape).static_size
    is_short = size is not None and 0 < size <= _MOST_ELEMENTS
    return items[0] if is_short and not any(item.buffer.storage for item in items) else None


def _split(block: Block, parts: dict[Handle, dict[Index, Handle]]) -> Block:
    result: Block = []
    for statement in block:
        for inner in blocks(statement):
            inner[:] = _split(inner, parts)
        match statement:
            case Alloc(Handle() as items) if items in parts:
                result += map(Alloc, parts[items].values())
            case NewList((Handle() as items,)) if items in parts:
                result += [NewList((part,)) for part in parts[items].values()]
            case ListAppend() | ListGet() | ListLength() if list_of(statement) in parts:
                result += _for_each_element(statement, parts[list_of(statement)])
            case _:
                result.append(statement)
    return result


def _for_each_element(command: Command, lists: dict[Index, Handle]) -> Block:
    result: Block = []
    match command:
        case ListAppend((), (_, View() as item)):
            for at, items in lists.items():
                number = Var(item.dtype, items.hint)
                result.append(Let(number, Load(item.buffer, item.locate(at))))
                result.append(ListAppend(operands=(items, number)))
        case ListGet((Buffer() as buffer,), (_, position)):
            result.append(Alloc(buffer))
            for at, items in lists.items():
                number = Var(buffer.dtype, items.hint)
                result += [ListGet((number,), (items, position)), Store(buffer, at, number)]
        case ListLength((length,)):
            # All have one length, but a list is only interleaved if it has a mark of its own.
            lengths = [length, *(Var(INT, "length") for _ in range(len(lists) - 1))]
            for var, items in zip(lengths, lists.values()):
                result.append(dataclasses.replace(command, results=(var,), operands=(items,)))
    return result
