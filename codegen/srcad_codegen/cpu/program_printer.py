"""Prints a whole program as one C translation unit, for the runtime in `runtime/srcad.h`."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from srcad_codegen.cpu.loop_printer import LoopPrinter
from srcad_codegen.cpu.products import keep_products_in_order
from srcad_codegen.cpu.schedule import schedule
from srcad_codegen.cpu.short_loops import write_out_short_loops
from srcad_codegen.ir import commands
from srcad_codegen.ir.dependence import summarise
from srcad_codegen.ir.expressions import ZERO, Affine, Buffer, Var, View
from srcad_codegen.ir.operations import C_TYPES
from srcad_codegen.ir.statements import (
    Alloc,
    ArrayType,
    Block,
    Check,
    Command,
    For,
    Handle,
    Let,
    ListType,
    LoopProgram,
    Operand,
    Release,
    Result,
    ScalarType,
    Type,
    While,
    walk,
)
from srcad_codegen.ir.verifier import run_passes
from srcad_codegen.passes.buffers import manage_lifetimes
from srcad_codegen.passes.optimise import fused_body
from srcad_codegen.toolchain import compilers, units

_HEADERS = ("srcad.h", "elementwise.h", "vectors.h", "lane_maths.h", "kernels.h")
_MANY_CALLS, _MANY_KERNELS = 12, 40


@dataclasses.dataclass(frozen=True)
class Translation:
    source: str
    outlined: dict[str, Block]  # by the name of its kernel
    links: frozenset[str]  # keys of `compilers.ROUTINE_LIBRARIES`
    body: Block = dataclasses.field(default_factory=list)  # as scheduled, callees first

    @property
    def kernels(self) -> list[str]:
        return list(self.outlined)


def translate(program: LoopProgram) -> Translation:
    """Optimises a program for the CPU, and prints it."""
    body = _scheduled(program)
    printer = CPrinter()
    printer.program(dataclasses.replace(program, body=body))
    headers = map(compilers.runtime_text, [*_HEADERS, *sorted(printer.headers)])
    declarations = [*printer.vector_helpers.values(), *printer.typedefs.values()]
    parts = [*headers, *declarations, *printer.definitions, "\n".join(printer.lines)]
    source, bodies = "\n\n".join(parts) + "\n", [*printer.callee_bodies, *body]
    return Translation(source, printer.kernels, frozenset(printer.links), bodies)


def _scheduled(program: LoopProgram) -> Block:
    def scheduling(block: Block) -> Block:
        return schedule(block, program.finite_site)

    keep_products_in_order(program.body)
    return run_passes(fused_body(program), write_out_short_loops, scheduling, manage_lifetimes)


def _launches(body: Block) -> int:
    """The loops that are kernels, if there are so many that optimising their calls is slow."""
    count = sum(isinstance(each, For) and each.strip_end is not None for each in body)
    return count if count >= _MANY_KERNELS else 0


def _only_calls(body: Block, calls: int) -> bool:
    """Whether a function leaves all its work to others, once each of its loops is a kernel."""
    if calls < _MANY_CALLS:
        return False
    loops = [each for each in walk(body) if isinstance(each, For | While)]
    if any(isinstance(loop, While) or summarise(loop.body).commands for loop in loops):
        return False
    in_loops = {each for loop in loops for each in walk(loop.body)}
    return sum(isinstance(each, Let) and each not in in_loops for each in walk(body)) < 8 * calls


def _count_guessing(body: Block) -> int:
    """The first statements, which may allocate ahead of the guesses that decide how much."""
    count = 0
    for position, statement in enumerate(body, 1):
        summary = summarise([statement])
        if summary.guesses and not (summary.effect or isinstance(statement, Check)):
            count = position  # all before a guess may be run again
    return count


def type_code(type_: Type) -> str:
    """How the runtime's records spell a type."""
    match type_:
        case ScalarType(dtype, weak):
            return ("w" if weak else "") + np.dtype(dtype).char
        case ArrayType(dtype, rank, written=True):
            return f"m{np.dtype(dtype).char}{rank}"
        case ArrayType(dtype, rank, is_new_view=True):
            return f"v{np.dtype(dtype).char}{rank}"
        case ArrayType(dtype, rank, contiguous):
            return f"{'c' if contiguous else 'a'}{np.dtype(dtype).char}{rank}"
        case ListType(element):
            return f"[{type_code(element)}"
    return "O"


def _type_of(value: Operand | Result) -> Type:
    if isinstance(value, Handle):
        return value.type
    if isinstance(value, View | Buffer):
        return ArrayType(value.dtype, len(value.shape))
    return ScalarType(value.dtype)


def _owner(text: str, type_: Type) -> str:
    return f"{text}.owner" if isinstance(type_, ArrayType) else text


class CPrinter(LoopPrinter):
    def __init__(self) -> None:
        super().__init__()
        self.typedefs: dict[str, str] = {}
        self.links: set[str] = set()
        self.headers: set[str] = set()
        self.callee_bodies: Block = []
        self._callees: dict[int, str] = {}  # by the ids of their programs
        # The fields of records that hold whole arrays. Thousands of variables that live across
        # calls would take the C compiler longer than the functions themselves.
        self._fields: dict[Buffer, str] = {}
        self._passed: set[Buffer] = set()
        self._only_calls = False
        self._is_in_callee = False  # which borrows its inputs, and hands over its outputs

    def program(self, program: LoopProgram) -> None:
        self.line(f"typedef {self.record(program.inputs)} inputs;")
        self.line(f"typedef {self.record(program.outputs)} outputs;")
        with self.braces("static void run(sr_context *cx, void *given, void *wanted)"):
            self.line("inputs *in = given;")
            self.line("outputs *out = wanted;")
            self.function_body(program.body, program.room_site)
        codes = f"{self.codes(program.inputs)}, {self.codes(program.outputs)}"
        self.line(f"SR_EXPORT const sr_program srcad_program = {{run, {codes}}};")

    def function_body(self, body: Block, room_site: int | None = None) -> None:
        calls = [each for each in walk(body) if isinstance(each, commands.Invoke)]
        for command in calls:
            self._passed.update(view.buffer for view in command.operands if isinstance(view, View))
            self._passed.update(each for each in command.results if isinstance(each, Buffer))
        outer, self._only_calls = self._only_calls, _only_calls(body, len(calls) + _launches(body))
        if self._only_calls:
            self.line(units.ONLY_CALLS)
        guessing = 0 if room_site is None else _count_guessing(body)
        if guessing:
            self.line(f"sr_blame_memory_on(cx, {room_site});")
            self.block(body[:guessing])
            self.line("sr_blame_memory_on(cx, -1);")
        self.block(body[guessing:])
        self._only_calls = outer

    def loop(self, loop: For) -> None:
        if self._only_calls and not (self._outlined or loop.strip_end):
            name, parameters = self._kernel([loop], summarise([loop]), [])
            self.line(f"{name}({', '.join(['cx', *self._arguments(parameters)])});")
        else:
            super().loop(loop)

    def owner(self, buffer: Buffer) -> str:
        field = self._fields.get(buffer)
        return f"{field}.owner" if field else f"{self.name(buffer)}_owner"

    def callee(self, command: commands.Invoke) -> str:
        """The name of its function, which is printed the first time."""
        program = command.program
        if id(program) not in self._callees:
            name = self._callees[id(program)] = self.fresh(command.name)
            body = _scheduled(program)
            self.callee_bodies += body
            parameters = [
                f"{self.c_type(type_)} {'*' if isinstance(type_, ArrayType) else ''}in{k}"
                for k, type_ in enumerate(program.inputs)
            ]
            signature = ", ".join(["sr_context *cx", f"{name}_outputs *out", *parameters])
            self.typedefs[name] = f"typedef {self.record(program.outputs)} {name}_outputs;"
            outer, self._is_in_callee = self._is_in_callee, True
            with self.definition(), self.braces(f"SR_KERNEL void {name}({signature})"):
                self._outlined = False
                self.function_body(body)
            self._is_in_callee = outer
        return self._callees[id(program)]

    def invoke(self, command: commands.Invoke) -> None:
        name, results = self.callee(command), self.fresh("results")
        self.line(f"{name}_outputs {results};")
        arguments = [
            f"&{self.value(operand)}" if isinstance(operand, View) else self.value(operand)
            for operand in command.operands
        ]
        self.line(f"{name}({', '.join(['cx', f'&{results}', *arguments])});")
        self.receive_all(command, results)

    def output(self, command: commands.Output) -> None:
        owners: set[object] = set()
        for k, operand in enumerate(command.operands):
            self.line(f"out->f{k} = {self.value(operand)};")
            owner = operand.buffer if isinstance(operand, View) else operand
            if self._is_in_callee and isinstance(owner, Buffer | Handle) and owner in owners:
                self.line(f"sr_retain({_owner(f'out->f{k}', _type_of(operand))});")
            owners.add(owner)

    def c_type(self, type_: Type) -> str:
        if isinstance(type_, ScalarType):
            return C_TYPES[type_.dtype]
        if not isinstance(type_, ArrayType):
            return "sr_list *" if isinstance(type_, ListType) else "sr_buffer *"
        name, element = f"{type_.dtype}_rank{type_.rank}", C_TYPES[type_.dtype]
        layout = f"SR_ARRAY({element}, {type_.rank})"
        if not type_.rank:
            layout = f"struct {{ sr_buffer *owner; {element} *data; }}"
        self.typedefs[name] = f"typedef {layout} {name};"
        return name

    def record(self, types: Sequence[Type]) -> str:
        fields = [f"{self.c_type(type_)} f{k} SR_FIELD;" for k, type_ in enumerate(types)]
        return f"struct {{ {' '.join(fields) or 'char unused;'} }}"

    def codes(self, types: Sequence[Type]) -> str:
        # A `?` is escaped so that it cannot be part of a trigraph.
        return '"' + " ".join(map(type_code, types)).replace("?", "\\?") + '"'

    def check(self, check: Check) -> None:
        details = [*map(self.expr, check.details), "0", "0", "0"][:3]
        failure = f"sr_fail(cx, {check.site}, {', '.join(details)});"
        self.line(f"if (SR_UNLIKELY(!{self.operand(check.condition)})) {failure}")

    def alloc(self, alloc: Alloc) -> None:
        target = alloc.target
        name = self.name(target)
        if isinstance(target, Handle):
            empty = "{0}" if isinstance(target.type, ArrayType) else "0"
            self.line(f"{self.c_type(target.type)} {name} = {empty};")
        elif target.space == "stack" and len(target.shape) == 1:
            size = target.static_size or 1
            start = " = {0}" if size % 16 else ""  # stray bits may be slow as numbers
            self.line(f"{C_TYPES[target.dtype]} {name}[SR_PADDED({size})]{start};")
        elif target.space == "stack":
            super().alloc(alloc)
        else:
            count, *others = [*map(self.affine, target.shape)] or ["1"]
            for extent in others:
                count = f"sr_times({count}, {extent})"
            element = C_TYPES[target.dtype]
            self.line(f"sr_buffer *{name}_owner = sr_allocate(cx, {count}, sizeof({element}));")
            self.line(f"{element} *{name} = ({element} *){name}_owner->data;")

    def release(self, release: Release) -> None:
        target, name = release.target, self.name(release.target)
        owner = _owner(name, target.type) if isinstance(target, Handle) else self.owner(target)
        self.line(f"sr_release(cx, {owner});")

    # Values that cross to the runtime

    def address(self, view: View) -> str:
        offset = self.offset(view.buffer, view.origin)
        return self.name(view.buffer) + ("" if offset == "0" else f" + {offset}")

    def strides(self, view: View) -> list[str]:
        steps = [tuple(Affine((), step) if step else ZERO for step in axis) for axis in view.steps]
        return [self.offset(view.buffer, step) for step in steps]

    def strided(self, view: View) -> str:
        return f"{{{self.address(view)}, {', '.join(self.strides(view))}}}"

    def value(self, operand: Operand) -> str:
        """An operand as a C value. A reference in it is borrowed."""
        if isinstance(operand, Handle):
            return self.name(operand)
        if not isinstance(operand, View):
            return self.expr(operand)
        if operand.buffer in self._fields and operand == View.whole(operand.buffer):
            return self._fields[operand.buffer]
        fields = [self.owner(operand.buffer), self.address(operand)]
        if operand.shape:
            layout = map(self.affine, operand.shape), self.strides(operand)
            fields += [f"{{{', '.join(numbers)}}}" for numbers in layout]
        return f"({self.c_type(_type_of(operand))}){{{', '.join(fields)}}}"

    def receive(self, result: Result, text: str, binds: list[Var | None], borrowed: bool) -> None:
        """Defines or assigns a result, taking what it needs from the front of `binds`."""
        name, type_ = self.name(result), _type_of(result)
        if isinstance(result, Var):
            self.line(f"{C_TYPES[result.dtype]} {name} = {text};")
            return
        is_field = text.startswith(("in->", "results_"))
        if (
            is_field
            and isinstance(result, Buffer)
            and result in self._passed
            and not result.strides
        ):
            new = self._fields[result] = text
        else:
            new = self.fresh("new")
            self.line(f"{self.c_type(type_)} {new} = {text};")
        if borrowed:
            self.line(f"sr_retain({_owner(new, type_)});")
        if isinstance(result, Handle):
            self.line(f"sr_release(cx, {_owner(name, type_)});")
            self.line(f"{name} = {new};")
            return
        if result not in self._fields:
            self.line(f"sr_buffer *{name}_owner = {new}.owner;")
        self.line(f"{C_TYPES[result.dtype]} *{name} = {new}.data;")
        for field in ("shape", "stride"):
            for axis in range(len(result.shape)):
                if binds and (var := binds.pop(0)):
                    self.line(f"sr_int {self.name(var)} = {new}.{field}[{axis}];")

    def command(self, command: Command) -> None:
        match command:
            case commands.Routine():
                if command.header:
                    self.headers.add(command.header)
                    if command.definition() not in self.definitions:
                        self.definitions.append(command.definition())
                else:
                    self.links.add(command.library)
                self.line(command.in_c(self.affine, self.strided))
            case commands.Callback():
                self.callback(command)
            case commands.Reshape():
                self.reshape(command)
            case commands.Output():
                self.output(command)
            case commands.Invoke():
                self.invoke(command)
            case commands.ListChange():
                self.change_list(command)
            case _:
                text, borrowed = self.fetch(command)
                self.receive(command.results[0], text, list(command.binds), borrowed)

    def fetch(self, command: Command) -> tuple[str, bool]:
        """The result of a command, and whether it is borrowed."""
        operands, type_ = list(map(self.value, command.operands)), _type_of(command.results[0])
        match command:
            case commands.Input() if self._is_in_callee:
                return f"{'*' if isinstance(type_, ArrayType) else ''}in{command.position}", True
            case commands.Input():
                return f"in->f{command.position}", False
            case commands.Move():
                return operands[0], True
            case commands.NewList():
                assert isinstance(type_, ListType)
                owned = int(not isinstance(type_.element, ScalarType))
                return f"sr_list_new(cx, sizeof({self.c_type(type_.element)}), {owned}, 0)", False
            case commands.ListGet():
                return f"SR_ITEM({self.c_type(type_)}, {operands[0]}, {operands[1]})", True
            case commands.ListLength():
                return f"{operands[0]}->length", False
            case commands.NewTable():
                return "(sr_buffer *)sr_table_new(cx)", False
        assert isinstance(command, commands.Shadow), command
        table = f"(sr_table *){operands[0]}"
        if isinstance(type_, ListType):
            return f"sr_shadow_list(cx, {table}, {operands[1]})", True
        array, twin = self.fresh("shadow"), self.fresh("twin")
        self.line(f"{self.c_type(type_)} {array} = {operands[1]};")
        self.line(f"sr_buffer *{twin} = sr_shadow(cx, {table}, {array}.owner);")
        self.line(f"{array}.data = sr_rebase({array}.data, {array}.owner, {twin});")
        self.line(f"{array}.owner = {twin};")
        return array, True

    def change_list(self, command: Command) -> None:
        items, *others = map(self.value, command.operands)
        if isinstance(command, commands.ListResize):
            self.line(f"sr_list_resize(cx, {items}, {others[0]});")
            return
        type_ = _type_of(command.operands[-1])
        item, declared = self.fresh("item"), self.c_type(type_)
        self.line(f"{declared} {item} = {others[-1]};")
        counted = not isinstance(type_, ScalarType)
        if counted:
            self.line(f"sr_retain({_owner(item, type_)});")
        slot = f"SR_PUSH({declared}, cx, {items})"
        if isinstance(command, commands.ListSet):
            slot = f"SR_ITEM({declared}, {items}, {others[0]})"
            if counted:
                self.line(f"sr_release(cx, {_owner(slot, type_)});")
        self.line(f"{slot} = {item};")

    def reshape(self, command: Command) -> None:
        (source,), (result,) = command.operands, command.results
        assert isinstance(source, View) and isinstance(result, Buffer)
        name = self.name(result)
        self.line(f"sr_buffer *{name}_owner = {self.owner(source.buffer)};")
        self.line(f"sr_retain({name}_owner);")
        self.line(f"{C_TYPES[result.dtype]} *{name} = {self.address(source)};")

    def callback(self, command: commands.Callback) -> None:
        count = len(command.operands)
        given, wanted = command.types[:count], command.types[count:]
        arguments, results = self.fresh("arguments"), self.fresh("results")
        values = ", ".join(map(self.value, command.operands)) or "0"
        self.line(f"{self.record(given)} {arguments} = {{{values}}};")
        self.line(f"{self.record(wanted)} {results};")
        records = f"{self.codes(given)}, &{arguments}, {self.codes(wanted)}, &{results}"
        self.line(f"sr_call(cx, {command.site}, {command.callback}, {records});")
        self.receive_all(command, results)

    def receive_all(self, command: Command, record: str) -> None:
        binds = list(command.binds)
        for k, result in enumerate(command.results):
            self.receive(result, f"{record}.f{k}", binds, borrowed=False)
