"""Keeps running products in their order, since a product of every other factor may overflow."""

from __future__ import annotations

from srcad_codegen.ir.expressions import Apply, Load
from srcad_codegen.ir.operations import kind
from srcad_codegen.ir.statements import Block, Store, walk


def keep_products_in_order(block: Block) -> None:
    """A store that reads what it replaces is a recurrence, which no pass reorders."""
    for store in walk(block):
        match store:
            case Store(buffer, index, factor, "multiply") if kind(buffer.dtype) in "fc":
                store.value = Apply("multiply", (Load(buffer, index), factor), buffer.dtype)
                store.combine = None
