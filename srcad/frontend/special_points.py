"""Prepares a call for the zeros, ties and infinities at which the plain rules would mislead."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from srcad import ops
from srcad.ad.abridged import check_dropped_zeros
from srcad.ad.directions import Program
from srcad.ad.false_zeros import find_undoings, is_at_singularity, mark_false_zeros
from srcad.ad.kinks import restore_curvature
from srcad.ad.probes import Probes
from srcad.ad.seams import join_seams
from srcad.ad.spectra import guard_spectra
from srcad.ad.stillness import is_root, is_singular, mark_stillness
from srcad.analysis.undoings import Undoings
from srcad.frontend.model import specialising
from srcad.frontend.model.trace import CAREFUL, trace
from srcad.frontend.numpy import result_types
from srcad.ir import builder
from srcad.ir.nodes import Value
from srcad.ops.ufuncs import anywhere, is_not
from srcad.passes.lengths import flatten_powers

_MOST_WITH_CARE = 5_000  # operations; more would take minutes to compile for the sake of a NaN


@dataclasses.dataclass(frozen=True)
class Use:
    """How the call is going to be differentiated."""

    mode: str = "reverse"  # or "forward", or "auto" where the sizes will choose
    is_repeated: bool = False  # for each tangent; one that cannot be gets reverse sweeps instead
    is_handed_over: bool = False  # as a pullback
    masks_seeds: bool = False


GRADIENT = Use()


def prepare(probes: Probes, outputs: Sequence[Value], use: Use) -> None:
    may_go_forwards = use.mode != "reverse"
    if may_go_forwards and use.is_repeated:
        may_go_forwards = Program(probes.block, list(probes.inputs), list(outputs)).can_repeat()
    is_forwards = may_go_forwards and use.mode == "forward"
    is_nested = result_types.DIFFERENTIATED in trace.path
    if is_nested:
        flatten_powers(probes.block)
    join_seams(probes, outputs, is_nested, may_go_forwards)
    guard_spectra(probes, outputs, is_forwards)
    check_dropped_zeros(probes, outputs)
    restore_curvature(probes, outputs, specialising.assumption, with_roots=not is_forwards)
    undoings = find_undoings(probes, outputs, is_forwards, use.masks_seeds)
    _attend_to_singularities(probes, outputs, undoings, use.is_handed_over)


def _attend_to_singularities(
    probes: Probes, outputs: Sequence[Value], undoings: Sequence[Undoings], is_handed_over: bool
) -> None:
    """A call that gives a NaN is run again with care.

    A pullback's would come too late for that, and a false zero would not show. There the program
    stops at the point itself.
    """
    operations = list(probes.block.walk())
    is_careful = CAREFUL in trace.hints.observed
    if len(operations) > _MOST_WITH_CARE and not is_careful:
        return
    singular = list(filter(is_singular, operations))
    roots = list(filter(is_root, singular))
    trace.hints.is_singular |= bool(singular)
    trace.hints.has_roots |= bool(roots)
    causes = {cause for undoing in undoings for cause in undoing.causes}
    if causes or (is_handed_over and roots):
        check = specialising.assumption()
        is_careful |= check is None
        if check is not None and not is_careful:
            for op in roots if is_handed_over else ():
                with builder.before(op), builder.stamped(op.position, True):
                    check(is_not(anywhere(ops.apply("equal", op.args[0], 0))))
            for op in filter(causes.__contains__, operations):
                with builder.after(op), builder.stamped(op.position, True):
                    check(is_not(anywhere(is_at_singularity(op))))
    if singular and is_careful:
        mark_stillness(probes, outputs)
        for undoing in undoings:
            mark_false_zeros(probes.block, undoing)
