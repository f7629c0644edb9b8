"""From the typed IR to a loop program, which the C and CUDA back ends then print."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable

from srcad import ops
from srcad.ir.nodes import Function, Op, Value
from srcad.lower import control, elementwise, indexing, lists, products, reductions, shapes
from srcad.lower.context import Constant, Lowering, Target
from srcad.lower.functions import receive_input
from srcad.lower.sites import EVERYWHERE, Site, explain
from srcad_codegen.ir.commands import Output
from srcad_codegen.ir.dependence import summarise
from srcad_codegen.ir.statements import ArrayType, LoopProgram, Type
from srcad_codegen.passes.signed_zeros import mark_signed_zeros

__all__ = ["EVERYWHERE", "Lowered", "Site", "Target", "host_call_name", "lower"]

_RULE_MODULES = control, elementwise, indexing, lists, products, reductions, shapes
_FINITE = "finite", None
_ROOM = "room", None  # that arrays fit in memory at the sizes that other guesses give them


@dataclasses.dataclass
class Lowered:
    program: LoopProgram
    sites: list[Site]
    callbacks: list[Op]  # for `srcad.emit.callbacks`

    @property
    def shown_callbacks(self) -> list[Op]:
        return [op for op in self.callbacks if not op.is_a(Constant, ops.Distinct)]

    @property
    def host_calls(self) -> list[str]:
        return list(dict.fromkeys(map(host_call_name, self.shown_callbacks)))

    def explain(
        self, site: int, numbers: tuple[int, ...], cause: BaseException | None
    ) -> BaseException:
        return explain(self.sites, site, numbers, cause)


def host_call_name(op: Op) -> str:
    if not op.is_a(ops.Callback):
        return op.name
    return str(getattr(ops.callee(op), "__name__", "a callable"))


def _result_type(lowering: Lowering, result: Value) -> Type:
    type_ = lowering.type_of(result)
    if isinstance(type_, ArrayType) and result.op is not None and result.op.is_view:
        return dataclasses.replace(type_, is_new_view=True)
    return type_


def lower(
    function: Function, careful: frozenset[Hashable] = frozenset(), target: Target | None = None
) -> Lowered:
    """`careful` holds the guesses, and kinds of guess, that the program must do without."""
    if _ROOM in careful:
        careful |= EVERYWHERE
    lowering = Lowering(function, careful, target or Target())
    inputs = [
        receive_input(lowering, k, param, lowering.type_of(param, param.order == "C"), param.order)
        for k, param in enumerate(function.body.params)
    ]
    entry, lowering.block = lowering.block, []
    lowering.lower(function.body)
    results = function.body.results
    operands = tuple(map(lowering.operand, results))
    outputs = tuple(_result_type(lowering, result) for result in results)
    lowering.emit(Output(operands=operands, types=outputs))
    body = [*entry, *lowering.prologue, *lowering.block]
    mark_signed_zeros(body)
    program = LoopProgram(tuple(inputs), outputs, body)
    has_loops = any(op.is_a(ops.Loop) for op in function.body.walk())
    if has_loops and lowering.is_pure and careful.isdisjoint([_FINITE, *EVERYWHERE]):
        program.finite_site = lowering.site(Site(None, miss=_FINITE))
    if summarise(lowering.block).guesses:
        program.room_site = lowering.site(Site(None, miss=_ROOM))
    return Lowered(program, lowering.sites, lowering.callbacks)
