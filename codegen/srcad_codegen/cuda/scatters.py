"""Runs an overwriting scatter in parallel, so that the last writer of an element still wins."""

from __future__ import annotations

from collections.abc import Callable

from srcad_codegen.cuda.nests import may_be_long, temporaries
from srcad_codegen.ir.dependence import READ, WORLD, WRITE, mark_parallel, resource, summarise
from srcad_codegen.ir.expressions import BOOL, INT, Affine, Apply, Buffer, Load
from srcad_codegen.ir.rewrite import Rewriter
from srcad_codegen.ir.statements import Block, For, If, Parallel, Statement, Store


class _Stores(Rewriter):
    """Copies statements, with something else in place of each store to `target`."""

    def __init__(self, target: Buffer, replace: Callable[[Store], Block]) -> None:
        super().__init__(clone=True)
        self.target, self.replace = target, replace

    def block(self, block: Block) -> Block:
        result: Block = []
        for statement in super().block(block):
            if isinstance(statement, Store) and statement.buffer is self.target:
                result += self.replace(statement)
            else:
                result.append(statement)
        return result


def scatter_target(loop: Statement) -> Buffer | None:
    """The array that a loop overwrites, if only the order of those writes keeps it sequential."""
    if not isinstance(loop, For) or loop.parallel or loop.until or not may_be_long(loop):
        return None
    body = summarise(loop.body)
    if body.commands or body.routines or body.fails or temporaries(loop.body):
        return None
    if WORLD in body.uses and body.uses[WORLD].mode == WRITE:
        return None
    written = [use for place, use in body.uses.items() if use.mode != READ and place is not WORLD]
    target = written[0].buffer if len(written) == 1 else None
    if target is None or target.space != "heap":
        return None

    def reads_only(store: Store) -> Block:
        old = [If(Load(target, store.index), [])] if store.combine else []
        return [*old, If(store.value, [])]

    reads = summarise(_Stores(target, reads_only).block(loop.body))
    return None if resource(target) in reads.uses else target


def scatter_in_passes(loop: For, target: Buffer) -> tuple[Buffer, list[For]]:
    """Three parallel loops, and an array in which they note each element's last writer.

    The array starts uninitialised, and only the elements that the scatter reaches are touched.
    """
    writers = Buffer(INT, target.shape, hint="writers")
    turn = loop.stop - loop.var if loop.reverse else Affine.of(loop.var) - loop.start

    def clear(store: Store) -> Block:
        return [Store(writers, store.index, Affine((), -1), "minimum")]

    def claim(store: Store) -> Block:
        return [Store(writers, store.index, turn, "maximum")]

    def write(store: Store) -> Block:
        return [If(Apply("equal", (Load(writers, store.index), turn), BOOL), [store])]

    passes = [
        For(loop.var, loop.start, loop.stop, _Stores(target, step).block(loop.body))
        for step in (clear, claim, write)
    ]
    mark_parallel(list(passes))
    passes[-1].parallel = Parallel({})
    return writers, passes
