"""Lowers a function's inputs, and calls of the functions that a program keeps.

A callee is lowered once for each layout of its arguments. What it would guess about their extents
is left to each caller to guess, who in turn learns the extents of the results.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Sequence

from srcad import ops
from srcad.errors import Position
from srcad.ir.nodes import Function, Op, Value
from srcad.lower import arrays
from srcad.lower.context import Lowering, rule
from srcad.lower.sites import EVERYWHERE
from srcad_codegen.ir.commands import Input, Invoke, Output
from srcad_codegen.ir.dependence import summarise
from srcad_codegen.ir.expressions import Affine, Index, Var, View
from srcad_codegen.ir.statements import ArrayType, Handle, LoopProgram, Operand, Type


def receive_input(lowering: Lowering, number: int, param: Value, type_: Type, order: str) -> Type:
    lowering.receive(Input(position=number), [param], [type_])
    found = lowering.values[param]
    if isinstance(found, Affine):
        lowering.input_vars.update(found.variables())
    if not isinstance(type_, ArrayType):
        return type_
    assert isinstance(found, View)
    buffer = found.buffer
    lowering.inputs.add(buffer)
    lowering.input_vars.update(var for extent in buffer.shape for var in extent.variables())
    if order == "F" and buffer.strides:
        # Seen transposed, its last axis is the one that runs fastest, with a step of one.
        buffer.shape = buffer.shape[::-1]
        buffer.strides = (*buffer.strides[:0:-1], Affine.of(1))
        axes = range(len(buffer.shape))[::-1]
        lowering.values[param] = arrays.permuted(lowering, View.whole(buffer), axes)
    return dataclasses.replace(type_, written=lowering.classes.is_written(param))


@dataclasses.dataclass(frozen=True)
class _Variant:
    """All that the lowering of a function depends on."""

    function: Function
    inputs: tuple[tuple[Type, str], ...]  # each with its order in memory
    careful: frozenset[Hashable]
    may_rerun: bool


@dataclasses.dataclass(frozen=True)
class _Assumption:
    kind: str
    value: Affine  # of the inputs
    equal: bool
    position: Position | None


class _Callee(Lowering):
    def __init__(self, variant: _Variant, caller: Lowering) -> None:
        super().__init__(variant.function, variant.careful, caller.target)
        self.sites, self.callbacks, self.callees = caller.sites, caller.callbacks, caller.callees
        self.may_rerun, self.is_pure = variant.may_rerun, caller.is_pure
        self.assumptions: list[_Assumption] = []
        body = variant.function.body
        inputs = [
            receive_input(self, k, param, *given)
            for k, (param, given) in enumerate(zip(body.params, variant.inputs))
        ]
        self.given = [_integers(self.values[param]) for param in body.params]
        entry, self.block = self.block, []
        self.lower(body)
        results = [self.operand(value, self.type_of(value, True)) for value in body.results]
        types = tuple(_type(self, v, result, True) for v, result in zip(body.results, results))
        self.emit(Output(operands=tuple(results), types=types))
        self.returned = [self.canonical(_integers(result)) for result in results]
        self.program = LoopProgram(tuple(inputs), types, [*entry, *self.prologue, *self.block])
        self.guesses = summarise(self.program.body).guesses

    def guess(self, kind: str, value: Affine, equal: bool = False) -> bool:
        value, checks = self.facts.canonical(value), len(self.prologue)
        holds = super().guess(kind, value, equal)
        if len(self.prologue) > checks:
            del self.prologue[checks:]
            self.assumptions.append(_Assumption(kind, value, equal, self.position))
        return holds

    def variables(self, operands: Sequence[Operand]) -> dict[Var, Affine]:
        """What its input variables are to a caller."""
        return {
            var: theirs
            for own, operand in zip(self.given, operands)
            for ours, theirs in zip(own, _integers(operand))
            for var in ours.variables()
        }


def _integers(found: object) -> Index:
    if isinstance(found, View):
        return found.shape
    return (found,) if isinstance(found, Affine) else ()


def _type(lowering: Lowering, value: Value, operand: Operand, contiguous: bool) -> Type:
    return operand.type if isinstance(operand, Handle) else lowering.type_of(value, contiguous)


def _layout(lowering: Lowering, value: Value, operand: Operand) -> tuple[Type, str]:
    order = ""
    if isinstance(operand, View):
        transposed = arrays.permuted(lowering, operand, range(value.ndim)[::-1])
        assert isinstance(transposed, View)
        if arrays.is_contiguous(lowering, operand):
            order = "C"
        elif arrays.is_contiguous(lowering, transposed) and None in value.dims:
            order = "F"
    return _type(lowering, value, operand, order == "C"), order


@rule(ops.Call)
def lower_call(lowering: Lowering, op: Op) -> None:
    primitive = op.as_a(ops.Call)
    operands = [_passed(lowering, arg) for arg in op.args]
    callee = _callee_for(lowering, op, operands)
    variables = callee.variables(operands)
    known = [
        [n.substitute(variables) if variables.keys() >= {*n.variables()} else None for n in numbers]
        for numbers in callee.returned
    ]
    reads_lists = any(isinstance(operand, Handle) for operand in operands)
    command = Invoke(
        operands=tuple(operands),
        name=primitive.function.name,
        program=callee.program,
        touches=lowering.all_storage() if reads_lists else (),
        checks=primitive.checks,
        guesses=callee.guesses,
    )
    lowering.receive_each(command, op.results, callee.program.outputs, known)
    for result, numbers in zip(op.results, known):
        if not result.is_array and numbers and numbers[0] is not None:
            lowering.values[result] = numbers[0]


def _passed(lowering: Lowering, arg: Value) -> Operand:
    operand = lowering.operand(arg)
    if isinstance(operand, View | Handle) or operand.dtype != "int64":
        return operand
    return Affine.of(lowering.let(operand))


def _callee_for(lowering: Lowering, op: Op, operands: list[Operand]) -> _Callee:
    """The boldest variant whose assumptions the caller can make."""
    inputs = tuple(_layout(lowering, *pair) for pair in zip(op.args, operands))
    careful = lowering.careful
    while True:
        variant = _Variant(op.as_a(ops.Call).function, inputs, careful, lowering.may_rerun)
        if variant not in lowering.callees:
            lowering.callees[variant] = _Callee(variant, lowering)
        callee = lowering.callees[variant]
        assert isinstance(callee, _Callee)
        if callee.prologue and not lowering.may_rerun:
            careful |= EVERYWHERE
        elif kind := _kind_refused(lowering, callee, operands):
            careful |= {kind}
        else:
            return callee


def _kind_refused(lowering: Lowering, callee: _Callee, operands: list[Operand]) -> str | None:
    variables, position = callee.variables(operands), lowering.position
    try:
        for assumed in callee.assumptions:
            lowering.position = assumed.position
            if not lowering.guess(assumed.kind, assumed.value.substitute(variables), assumed.equal):
                return assumed.kind
    finally:
        lowering.position = position
    return None
