"""Prints the host's side of a plan as Python, over the names that `runtime/` defines."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Iterator

import numpy as np

from srcad_codegen.cuda.commands import (
    Fetch,
    Launch,
    LayoutCallback,
    ListClose,
    ListOpen,
    Query,
    TwinCallback,
)
from srcad_codegen.cuda.kernel_plans import Kernel, Plan
from srcad_codegen.cuda.kernels import Unit
from srcad_codegen.cuda.lists import number_dtype
from srcad_codegen.cuda.plan import is_self_contained
from srcad_codegen.cuda.teams import Variant
from srcad_codegen.ir import commands
from srcad_codegen.ir.dependence import summarise
from srcad_codegen.ir.expressions import (
    BOOL,
    INT,
    ZERO,
    Affine,
    Apply,
    Buffer,
    Const,
    Expr,
    Index,
    Load,
    Var,
    View,
)
from srcad_codegen.ir.statements import (
    Alloc,
    ArrayType,
    Check,
    Command,
    For,
    Handle,
    If,
    Let,
    ListType,
    LoopProgram,
    Operand,
    Release,
    Result,
    ScalarType,
    Store,
    Type,
    While,
    walk,
)
from srcad_codegen.printer import Printer, parenthesised

# Where Python's own operators give what NumPy's would, by the dtype of the operands.
_COMPARISONS = {
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "greater": "{0} > {1}",
    "greater_equal": "{0} >= {1}",
    "equal": "{0} == {1}",
    "not_equal": "{0} != {1}",
}
_ARITHMETIC = {"add": "{0} + {1}", "subtract": "{0} - {1}", "multiply": "{0} * {1}"}
_SPELLINGS = {
    BOOL: _COMPARISONS
    | {"logical_and": "{0} and {1}", "logical_or": "{0} or {1}", "logical_not": "not {0}"},
    INT: _COMPARISONS
    | {op: f"wrap({text})" for op, text in _ARITHMETIC.items()}
    | {"maximum": "max({0}, {1})", "minimum": "min({0}, {1})"}
    | {"floor_divide": "wrap({0} // {1}) if {1} else 0", "remainder": "{0} % {1} if {1} else 0"},
    "float64": _COMPARISONS | _ARITHMETIC | {"negative": "-{0}", "absolute": "abs({0})"},
}


def _tuple(items: Iterable[str]) -> str:
    items = list(items)
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"


def _described(type_: Type) -> tuple[object, ...]:
    if isinstance(type_, ScalarType):
        return "number" if type_.weak else "scalar", type_.dtype
    if isinstance(type_, ArrayType):
        return "array", type_.dtype, type_.contiguous
    return ("list", _described(type_.element)) if isinstance(type_, ListType) else ("object",)


class HostPrinter(Printer):
    def __init__(self, program: LoopProgram, plan: Plan, unit: Unit) -> None:
        super().__init__()
        self.program, self.plan, self.unit = program, plan, unit
        issued = [
            s for s in walk(plan.body) if isinstance(s, Command) and not isinstance(s, Launch)
        ]
        self.has_shadows = any(
            isinstance(c, commands.Shadow) and isinstance(c.operands[1], View) for c in issued
        )
        launched = [statement for kernel in plan.kernels for statement in kernel.statements]
        self.stored_to = set(summarise(launched + issued).written())

    def text(self) -> str:
        inputs = "".join(f", input{number}" for number in range(len(self.program.inputs)))
        with self.braces(f"def program(call{inputs})"):
            self.block(self.plan.body)
        return "\n".join(self.lines) + "\n"

    @contextlib.contextmanager
    def braces(self, heading: str) -> Iterator[None]:
        self.line(f"{heading}:")
        self.depth += 1
        start = len(self.lines)
        yield
        if len(self.lines) == start:
            self.line("pass")
        self.depth -= 1

    # Expressions

    def constant(self, constant: Const) -> str:
        value = constant.value
        finite = math.isfinite(value.real) and math.isfinite(value.imag)
        exact = finite and not isinstance(value, complex)
        text = repr(value) if exact else f"{type(value).__name__}({repr(value)!r})"
        return text if constant.dtype in _SPELLINGS else f"np.{constant.dtype}({text})"

    def apply(self, expr: Apply) -> str:
        operands = [self.operand(operand) for operand in expr.operands]
        if expr.op == "where":
            return "{1} if {0} else {2}".format(*operands)
        if expr.op == "cast":
            if (expr.operands[0].dtype, expr.dtype) == (INT, "float64"):
                return f"float({operands[0]})"
            return f"scalar({operands[0]}, {expr.dtype!r})"
        if expr.op == "floor_divide" and expr.dtype == INT:
            divisor = Affine.of(expr.operands[1]) if isinstance(expr.operands[1], Affine) else ZERO
            if (divisor.constant or 0) > 0:
                return "{} // {}".format(*operands)
        if template := _SPELLINGS.get(expr.operands[-1].dtype, {}).get(expr.op):
            return template.format(*operands)
        text = f"np.{expr.op}({', '.join(operands)})"
        return f"{text}.item()" if expr.dtype in _SPELLINGS else text

    def element(self, buffer: Buffer, index: Index) -> str:
        if buffer.is_cell:
            return self.name(buffer)
        text = f"{self.name(buffer)}[{self.extents(index)}]"
        return f"{text}.item()" if buffer.dtype in _SPELLINGS else text

    def stored(self, value: Expr) -> str:
        """An integer that a loop keeps scaling must wrap as it would in a kernel."""
        grows = isinstance(value, Affine) and any(abs(factor) > 1 for _, factor in value.terms)
        return f"wrap({self.expr(value)})" if grows else self.expr(value)

    def extents(self, index: Index) -> str:
        return _tuple(map(self.affine, index))

    def value(self, operand: Operand) -> str:
        if isinstance(operand, Handle):
            return self.name(operand)
        if not isinstance(operand, View):
            return self.stored(operand)
        if operand == View.whole(operand.buffer):
            return self.name(operand.buffer)
        shape, origin = self.extents(operand.shape), self.extents(operand.origin)
        return f"window({self.name(operand.buffer)}, {shape}, {origin}, {operand.steps})"

    # Statements

    def let(self, let: Let) -> None:
        self.line(f"{self.name(let.var)} = {self.stored(let.value)}")

    def store(self, store: Store) -> None:
        value = store.value
        if store.combine:
            value = Apply(
                store.combine, (Load(store.buffer, store.index), value), store.buffer.dtype
            )
        target = self.element(store.buffer, store.index).removesuffix(".item()")
        self.line(f"{target} = {self.stored(value)}")

    def loop(self, loop: For) -> None:
        numbers = f"range({self.affine(loop.start)}, {self.affine(loop.stop)})"
        numbers = f"reversed({numbers})" if loop.reverse else numbers
        with self.braces(f"for {self.name(loop.var)} in {numbers}"):
            self.block(loop.body)
            if loop.until:
                with self.braces(f"if {self.name(loop.until)}"):
                    self.line("break")

    def repeat(self, loop: While) -> None:
        with self.braces(f"while not {self.name(loop.until)}"):
            self.block(loop.body)

    def branch(self, branch: If) -> None:
        with self.braces(f"if {self.expr(branch.condition)}"):
            self.block(branch.body)
        if branch.otherwise:
            with self.braces("else"):
                self.block(branch.otherwise)

    def check(self, check: Check) -> None:
        details = "".join(f", {self.expr(detail)}" for detail in check.details)
        with self.braces(f"if not {self.operand(check.condition)}"):
            self.line(f"call.fail({check.site}{details})")

    def alloc(self, alloc: Alloc) -> None:
        target = alloc.target
        if isinstance(target, Handle):
            value = "None"
        elif target.is_cell:
            value = f"scalar(0, {target.dtype!r})" if target.dtype != INT else "0"
        else:
            module = "np" if target in self.plan.tables else "cupy"
            value = f"{module}.empty({self.extents(target.shape)}, {target.dtype!r})"
        self.line(f"{self.name(target)} = {value}")

    def release(self, release: Release) -> None:
        self.line(f"{self.name(release.target)} = None")

    def command(self, command: Command) -> None:
        if isinstance(command, Launch):
            self.launch(command.kernel)
        elif isinstance(command, Fetch):
            (leaf,) = command.operands
            named = leaf.buffer if isinstance(leaf, Load) else leaf
            assert isinstance(named, Var | Buffer)
            self.line(f"{self.name(named)} = call.fetch({self.unit.slots[named]}, {named.dtype!r})")
        elif isinstance(command, commands.Output):
            self.line("call.finish()")
            self.line(f"return {_tuple(map(self.value, command.operands))}")
        elif isinstance(command, commands.Callback) and not isinstance(command, LayoutCallback):
            self.callback(command)
        else:
            assigned = "".join(f"{self.name(result)} = " for result in command.results)
            self.line(assigned + self.simple_command(command))
        self.bind_layouts(command)

    def simple_command(self, command: Command) -> str:
        operands = [self.value(operand) for operand in command.operands]
        match command:
            case commands.Input():
                return self.input(command)
            case commands.Move():
                return operands[0]
            case commands.Reshape():
                (result,) = command.results
                assert isinstance(result, Buffer)
                shape = self.extents(result.shape)
                return f"cupy.ndarray({shape}, {result.dtype!r}, {parenthesised(operands[0])}.data)"
            case commands.Routine():
                return command.in_cupy(operands)
            case commands.NewList():
                (items,) = command.results
                dtype = isinstance(items, Handle) and number_dtype(items)
                return f"Numbers({dtype!r})" if dtype else "[]"
            case commands.Shadow():
                source = command.operands[1]
                if isinstance(source, Handle) and isinstance(source.type, ListType):
                    return "{}.of_list({})".format(*operands)
                return "{}.of_array({})".format(*operands)
            case LayoutCallback():
                arrays = f"map(phantom, {_tuple(operands)})"
                return f"call.callback({command.site}, {command.callback}, {arrays})"
            case Query():
                return f"{command.function}({', '.join(operands)})"
        return _SIMPLE_COMMANDS[type(command)].format(*operands)

    def received(self, site: int, text: str, type_: Type, result: Result, shared: bool) -> str:
        """With `shared`, Python may still hold the array, and must see what is written to it."""
        if shared and isinstance(result, Buffer) and result.storage in self.stored_to:
            text = f"call.stage.adopt({text})"
        boxed = isinstance(result, Buffer) and not isinstance(type_, ArrayType)
        return f"call.receive({site}, {text}, {_described(type_)}{', True' if boxed else ''})"

    def input(self, command: commands.Input) -> str:
        type_ = self.program.inputs[command.position]
        text = self.received(-1, f"input{command.position}", type_, command.results[0], shared=True)
        shadowed = self.has_shadows and isinstance(type_, ArrayType)
        return f"own_allocation({text})" if shadowed else text

    def callback(self, command: commands.Callback) -> None:
        values = _tuple(map(self.value, command.operands))
        types = tuple(map(_described, command.types))
        arguments = f"{command.site}, {command.callback}, {values}, {types}"
        if isinstance(command, TwinCallback):
            self.line(f"results = call.in_cupy({arguments}, {command.twin})")
        else:
            if not is_self_contained(command):
                self.line("call.check()")
            self.line(f"results = call.on_host({arguments}, writes={command.writes})")
        for position, result in enumerate(command.results):
            type_, text = command.types[len(command.operands) + position], f"results[{position}]"
            text = self.received(command.site, text, type_, result, shared=command.writes)
            self.line(f"{self.name(result)} = {text}")
        self.line("del results")

    def bind_layouts(self, command: Command) -> None:
        binds = iter(command.binds)
        for result in command.results:
            if not isinstance(result, Buffer):
                continue
            name, axes = self.name(result), range(len(result.shape))
            size = np.dtype(result.dtype).itemsize
            values = [f"{name}.shape[{axis}]" for axis in axes]
            values += [f"{name}.strides[{axis}] // {size}" for axis in axes]
            for value, var in zip(values, binds):
                if var is not None:
                    self.line(f"{self.name(var)} = {value}")
            # Any other array has a constant stride only by a guess, which is yet to be checked.
            strides_given = result.strides if isinstance(command, commands.Input) else None
            if strides_given and any(not stride.terms for stride in strides_given):
                # The program sees this array in another order than the one it came in.
                strides = self.extents(tuple(stride * size for stride in strides_given))
                layout = f"{self.extents(result.shape)}, {name}.dtype, {name}.data, {strides}"
                self.line(f"{name} = cupy.ndarray({layout})")

    def launch(self, number: int) -> None:
        kernel, entry = self.plan.kernels[number], self.unit.entries[number]
        counts = [
            f"{self.operand(grid.count)} * {self.name(grid.width)}"
            if grid.width
            else self.expr(grid.count)
            for grid in kernel.grids
        ]
        threads = f"max({', '.join(counts)})" if len(counts) > 1 else "".join(counts) or "1"
        if kernel.cooperating:
            threads = self.expr(kernel.cooperating)
        parts = [repr(entry.name), threads, _tuple(map(self.name, entry.arguments))]
        if entry.uses_state:
            parts.append("state=True")
        if entry.sums:
            parts.append(f"sums={tuple(entry.sums)}")
        if kernel.workspace:
            sizes = [
                f"{np.dtype(buffer.dtype).itemsize} * {self.operand(size)}"
                for buffer, size in kernel.workspace.items()
            ]
            parts.append(f"workspace={_tuple(sizes)}")
            owners = [grid.width for grid in kernel.grids if grid.has_workspace]
            parts += [f"width={width and self.name(width)}" for width in owners]
        if kernel.cooperating:
            parts.append("cooperative=True")
        if kernel.grids or kernel.cooperating:
            parts.append(f"variant=lambda: {self.variant(kernel, entry.variant)}")
        self.line(f"call.launch({', '.join(parts)})")

    def variant(self, kernel: Kernel, variant: Variant) -> str:
        counts = map(self.extents, dict.fromkeys(variant.counts))
        tails = (f"{self.operand(n)} % {length}" for n, length in dict.fromkeys(variant.multiples))
        widths = map(self.name, kernel.widths)
        return _tuple(map(_tuple, (counts, tails, widths)))


_SIMPLE_COMMANDS: dict[type[Command], str] = {
    commands.ListResize: "resize({}, {})",
    commands.ListAppend: "{}.append({})",
    commands.ListGet: "{}[{}]",
    commands.ListSet: "{}[{}] = {}",
    commands.ListLength: "len({})",
    commands.NewTable: "Shadows()",
    ListOpen: "{}.open({})",
    ListClose: "{}.close({})",
}
