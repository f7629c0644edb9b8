"""IR-to-IR passes, and the two pipelines that run them."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence

from srcad.ir.nodes import Block, Function, Value, free_values
from srcad.ir.verifier import verify
from srcad.lanes import widen_loops
from srcad.passes.aliasing import pin_layouts, protect_outer_arrays, settle_views
from srcad.passes.contractions import find_contractions
from srcad.passes.copies import elide_copies
from srcad.passes.dead_code import remove_dead_code, remove_safe_reads
from srcad.passes.dense_lists import stack_lists
from srcad.passes.exact_shapes import drop_needless_broadcasts, drop_needless_sums
from srcad.passes.first_turns import peel_first_turns
from srcad.passes.functions import outline
from srcad.passes.functions.extraction import unshare
from srcad.passes.functions.signatures import trim_parameters, trim_results
from srcad.passes.hoisting import hoist_invariants
from srcad.passes.invariants import hoist_costly_arrays
from srcad.passes.large_integers import float_large_integers
from srcad.passes.lengths import recognise_lengths
from srcad.passes.looped_products import gather_dots, gather_vector_products
from srcad.passes.masks import select_through_masks
from srcad.passes.outer_products import gather_outer_products, gather_written_outer_products
from srcad.passes.shifts import stop_cancelling_shifts
from srcad.passes.simplify import drop_markers, simplify
from srcad.passes.tapes import shrink_tapes
from srcad.passes.targeting import resolve_target
from srcad.passes.tidying import tidy_arithmetic
from srcad.passes.updates import make_updates_values

Pass = Callable[[Block], None]

# These give one form to what users spell in several ways. The derivative then follows that form.
_RESPELLING: list[Pass] = [
    select_through_masks,
    find_contractions,
    gather_dots,
    gather_vector_products,
    gather_written_outer_products,
    hoist_costly_arrays,
]


def prepare(block: Block, variables: Sequence[Value] = ()) -> None:
    """Ready a block for differentiation by `variables`. It then writes only its own memory."""
    peel_first_turns(block)
    remove_dead_code(block, keep=variables)
    protect_outer_arrays(block, variables)
    _run(block, [settle_views, make_updates_values])
    _run(block, [stop_cancelling_shifts, recognise_lengths, stack_lists, *_RESPELLING])
    widen_loops(block)


def finish(function: Function, target: str, keeps_functions: bool = False) -> None:
    """Leave only what the target's back end knows, and no work that nothing needs."""
    resolve_target(function.body, target)
    if target == "numpy":  # native code guesses that nothing stretches, and learns
        _run(function.body, [drop_needless_sums])
    _run(function.body, [peel_first_turns])
    _run(function.body, [settle_views, drop_markers, *_RESPELLING, remove_dead_code])
    if target != "numpy":  # which has Python's own integers
        _run(function.body, [float_large_integers])
    keeps_functions = keeps_functions and target != "cuda"
    # What has no loops is optimised once. Loops wait, so that their tapes can be made fewer.
    for callee in outline(function.body, is_early=True) if keeps_functions else ():
        _optimise(callee.body, target)
        unshare(callee.body)
    trim_results(function.body)
    _optimise(function.body, target, [drop_needless_broadcasts])
    trim_parameters(function.body)
    if keeps_functions and outline(function.body):
        _run(function.body, [elide_copies, remove_dead_code])
        if target == "numpy":
            _run(function.body, [pin_layouts])
    verify(function)


def _optimise(body: Block, target: str, by_signature: Sequence[Pass] = ()) -> None:
    _run(body, [simplify, remove_dead_code])
    if widen_loops(body, target):
        _run(body, [remove_dead_code, simplify, remove_dead_code])
    _run(body, [elide_copies, hoist_invariants, simplify, remove_dead_code])
    _run(body, [shrink_tapes, gather_outer_products, remove_dead_code])
    if target == "numpy":
        _run(body, [*by_signature, tidy_arithmetic, remove_safe_reads, remove_dead_code])
        _run(body, [pin_layouts])


def _run(block: Block, steps: Sequence[Pass]) -> None:
    for step in steps:
        if os.environ.get("SRCAD_VERIFY"):  # for tests: dead code would hide a pass's mistakes
            verify(
                Function(f"before {step.__name__}", block), free_values(block.ops, block.results)
            )
        step(block)
