"""IR-to-IR passes, and the two pipelines that run them."""

from __future__ import annotations

from collections.abc import Sequence

from srcad.ir.nodes import Block, Function, Value
from srcad.ir.verifier import verify
from srcad.passes.aliasing import protect_outer_arrays, settle_views
from srcad.passes.copies import elide_copies
from srcad.passes.dead_code import remove_dead_code
from srcad.passes.hoisting import hoist_invariants
from srcad.passes.shifts import stop_cancelling_shifts
from srcad.passes.simplify import drop_markers, simplify


def prepare(block: Block, variables: Sequence[Value] = ()) -> None:
    """Ready a block for differentiation by `variables`. It then writes only its own memory."""
    remove_dead_code(block, keep=variables)
    protect_outer_arrays(block, variables)
    settle_views(block)
    stop_cancelling_shifts(block)


def finish(function: Function) -> None:
    """Leave only what a back end knows, and no work that nothing needs."""
    body = function.body
    settle_views(body)
    drop_markers(body)
    for step in (
        remove_dead_code,
        simplify,
        remove_dead_code,
        elide_copies,
        hoist_invariants,
        simplify,
    ):
        step(body)
    remove_dead_code(body)
    verify(function)
