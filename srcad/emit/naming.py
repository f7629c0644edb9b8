"""Names for the values that the user has not named, derived from those that they have."""

from __future__ import annotations

import re

import numpy as np

from srcad import ops
from srcad.ir.nodes import Block, Const, Op, Value
from srcad.ir.types import INT
from srcad.ops import LoopParts, calls_in

_LONGEST = 22  # characters; a longer name says less of what the value was made from
_NOUNS = {
    np.add: "total",
    np.subtract: "difference",
    np.multiply: "product",
    np.divide: "ratio",
    np.power: "power",
}
_SCALINGS = (np.multiply, np.divide, np.negative)
_AXES = {1: ["length"], 2: ["rows", "columns"]}
_CALL = re.compile(r"(?:\w+\.)*(\w+)\(")


def name_across_calls(body: Block) -> None:
    """What a function returns keeps its name in the caller, and in the next that is given it."""
    for function, calls in calls_in(body).items():
        for param, arg in zip(function.body.params, calls[0].args):
            param.name = param.name or _name_through_views(arg)
        names = Names(function.body, is_entry=False)
        for k, result in enumerate(function.body.results):
            name = names.of(result)
            if result.op is not None:
                result.name = name
            for call in calls:
                call.results[k].name = call.results[k].name or name


def _name_through_views(value: Value) -> str:
    maker = value.op
    if value.name or maker is None or not maker.is_a(ops.Transpose, ops.Dim):
        return value.name
    return "_".join(filter(None, (_name_through_views(maker.args[0]), _affixes(maker)[1])))


class Names:
    def __init__(self, body: Block, is_entry: bool = True) -> None:
        self._stems: dict[Value, str] = {}  # the user's variable that each value comes from
        self._names: dict[Value, str] = {}
        self._cotangents: set[Value] = set()
        for op in reversed(list(body.walk())):
            if op.derived and any(
                map(self._is_cotangent, [*op.results, *op.primitive.written(op)])
            ):
                self._cotangents.update(_seeds_of(op))
        self._visit(body)
        for result in body.results if is_entry else ():
            if result.op is not None and not (result.name or result.op.derived):
                self._names[result] = "value"

    def of(self, value: Value) -> str:
        return self._names.get(value) or value.name

    def _visit(self, block: Block) -> None:
        for op in block.ops:
            for region in op.regions:
                self._visit(region)
            if op.is_a(ops.Loop):
                self._name_parts(LoopParts(op))
            for result in op.results:
                self._stems[result] = result.name or self._stem_of(op)
                is_carried_on = any(map(self._is_cotangent, op.primitive.inputs(op)))
                if op.derived and (is_carried_on or _shares_out(op)):
                    self._cotangents.add(result)
                if not result.name or self._reads_a_new_value(op):
                    self._names[result] = self._describe(op, result)

    def _name_parts(self, loop: LoopParts) -> None:
        for initial, carried in zip(loop.initial, loop.carried):
            if carried.name and not initial.name:
                self._names[initial] = carried.name
        for carried, following in zip(loop.carried, loop.following):
            is_renewed = following.op is not None and following.name == carried.name != ""
            if is_renewed and carried in loop.collected:
                self._names[following] = f"new_{carried.name}"  # both are needed at once
        for value, tape in zip(loop.collected, loop.tapes):
            name = self.of(value) or "item"
            self._names[tape] = f"{name}s" if name.endswith("_tape") else f"{name}_tape"

    def _reads_a_new_value(self, op: Op) -> bool:
        return op.is_a(ops.ListGet) and self.of(op.args[0]) == f"new_{op.result.name}_tape"

    def _is_cotangent(self, value: Value) -> bool:
        return value in self._cotangents or value.name.startswith("d_")

    def _stem_of(self, op: Op) -> str:
        stems = (self._stems.get(arg, arg.name) for arg in op.args if not isinstance(arg, Const))
        return next(filter(None, stems), "")

    def _describe(self, op: Op, result: Value) -> str:
        if op.is_a(ops.ListGet) and "_tape" in self.of(op.args[0]):
            tape = self.of(op.args[0])
            return tape.removesuffix("_tape") if tape.endswith("_tape") else tape[:-1]
        if result in self._cotangents and not op.is_view:
            return _cotangent_name(op)
        prefix, suffix = _affixes(op)
        if op.is_a(ops.Arange):
            return "positions"
        operand = next((self.of(arg) for arg in op.args if not isinstance(arg, Const)), "")
        stems = [operand.removesuffix(f"_{suffix}"), self._stem_of(op), ""]
        names = ("_".join(filter(None, (prefix, stem, suffix))) for stem in stems)
        return next((name for name in names if len(name) <= _LONGEST), prefix or suffix)


def _seeds_of(op: Op) -> list[Value]:
    """The operands that are cotangents if the result is. A rule puts its seed first."""
    if op.is_a(ops.Store, ops.Scatter):
        seed = op.args[1]
    elif op.is_a(ops.Reduce, ops.Unbroadcast, ops.Broadcast) or ops.function_of(op) in _SCALINGS:
        seed = op.args[0]
    else:
        return []
    return [seed] if seed.op is not None and seed.op.derived else []


def _shares_out(op: Op) -> bool:
    """Whether it divides a constant by a count, as the cotangent of a mean begins."""
    if ops.function_of(op) is not np.divide or not isinstance(op.args[0], Const):
        return False
    count = op.args[1].op
    return count is not None and count.is_a(ops.Cast) and count.args[0].type == INT


def _cotangent_name(op: Op) -> str:
    """It belongs to an operand of the expression that the operation is part of the adjoint of."""
    position = op.position
    call = _CALL.match(position.text, position.start) if position else None
    return f"d_{call[1]}_arg" if call else "d_term"


def _affixes(op: Op) -> tuple[str, str]:
    """What goes before and after the name of the operand."""
    match op.primitive:
        case ops.Dim(axis):
            words = _AXES.get(op.args[0].ndim)
            return "", words[axis] if words else f"extent{axis}"
        case ops.Reduce(kind):
            return "", kind
        case ops.Cumulative(kind):
            return "", f"cum{kind}"
        case ops.Index() | ops.Gather() | ops.ListGet():
            return "", "part" if op.result.ndim else "entry"
        case ops.Matmul():
            return "", "product"
        case ops.Broadcast():
            return "", "filled"
        case ops.Transpose():
            return "", "T"
        case ops.Call():
            return "", "saved"
        case ops.Callback():
            name = getattr(ops.callee(op), "__name__", "")
            return "", name if name.isidentifier() else "result"
        case ops.Cast():
            return "", "index" if op.result.dtype.kind in "iu" else "cast"
        case ops.Where():
            return "", "chosen"
        case ops.Elementwise(function=function) as elementwise:
            if op.result.dtype.kind == "b":
                return "", "mask" if op.result.ndim else "test"
            if function is np.divide and isinstance(op.args[0], Const):
                return "inverse", ""
            if function in _NOUNS:
                return "", _NOUNS[function]
            return elementwise.name, ""
    return "", "result" if op.regions else op.name
