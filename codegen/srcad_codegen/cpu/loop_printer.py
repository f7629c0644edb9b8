"""Prints loops for the CPU: as functions of their own, and across threads."""

from __future__ import annotations

import collections
import contextlib
import re
from collections.abc import Iterator

import numpy as np

from srcad_codegen.cpu.collapse import zeroed_run
from srcad_codegen.cpu.lane_printer import LanePrinter, is_bounded
from srcad_codegen.cpu.strips import is_short
from srcad_codegen.cpu.vectors import spread_of
from srcad_codegen.cpu.work import estimate, is_brief
from srcad_codegen.ir.dependence import READ, Summary, summarise
from srcad_codegen.ir.expressions import Buffer, Var
from srcad_codegen.ir.operations import C_TYPES, neutral
from srcad_codegen.ir.statements import Block, For, While, walk

_LARGEST_INLINE_FILL = 256  # bytes
_NAME = re.compile(r"\b([a-z]+)_\d+")


def _is_few_sweeps(loop: For | While, body: Summary) -> bool:
    """Whether it makes a few passes over arrays, which take no longer than a poll may wait."""
    if isinstance(loop, While) or not is_short(loop) or body.commands or body.routines:
        return False
    inner = [each for each in walk(loop.body) if isinstance(each, For | While)]
    return all(isinstance(each, For) and not summarise(each.body).loops for each in inner)


class LoopPrinter(LanePrinter):
    def __init__(self) -> None:
        super().__init__()
        self.definitions: list[str] = []  # of all that the main function refers to
        self.kernels: dict[str, Block] = {}
        self._outlined = False
        self._first_of_form: dict[tuple[str | None, str], str] = {}
        self._originals: dict[str, str] = {}  # the kernel whose code each one shares

    @contextlib.contextmanager
    def definition(self) -> Iterator[None]:
        """Prints at file level, ahead of the function that is being printed."""
        outer = self.lines, self.depth, self._outlined
        self.lines, self.depth, self._outlined = [], 0, True
        yield
        self.definitions.append("\n".join(self.lines))
        self.lines, self.depth, self._outlined = outer

    def size(self, buffer: Buffer) -> str:
        return " * ".join(map(self.operand, buffer.shape)) or "1"

    def loop(self, loop: For) -> None:
        if loop.strip_end:
            self._threads(loop)
            return
        if run := zeroed_run(loop):
            buffer, first, each = run
            size = (loop.stop - loop.start) * (each * np.dtype(buffer.dtype).itemsize)
            start = f"&{self.element(buffer, first)}"
            if 0 < (size.constant or 0) <= _LARGEST_INLINE_FILL:
                self.line(f"__builtin_memset({start}, 0, {size.offset});")
            else:
                self.line(f"sr_zero(cx, {start}, {self.affine(size)});")
            return
        body = summarise(loop.body)
        if spread := spread_of(loop, body):
            self.lanes(loop, body, spread)
        elif self._outlined or body.commands:
            super().loop(loop)
        else:
            # The compiler honours `restrict` only on parameters.
            name, parameters = self._kernel([loop], summarise([loop]), [])
            self.line(f"{name}({', '.join(['cx', *self._arguments(parameters)])});")

    def loop_body(self, loop: For | While) -> None:
        body = summarise(loop.body)
        is_long = isinstance(loop, While) or body.loops or not is_bounded(loop, body)
        if is_long and not (is_brief(loop) or _is_few_sweeps(loop, body)):
            self.line(f"sr_spend(cx, {self._work(loop.body, body)});")
        self.block(loop.body)

    def _work(self, block: Block, summary: Summary) -> str:
        terms = estimate(block, summary.defined).items()
        products = (" * ".join([str(count), *map(self.operand, by)]) for by, count in terms)
        return " + ".join(products) or "1"

    def _kernel(
        self, block: Block, summary: Summary, leading: list[Var]
    ) -> tuple[str, dict[Var | Buffer, bool]]:
        """Prints a block as a function. Each of its other parameters maps to "is a pointer"."""
        parameters: dict[Var | Buffer, bool] = {}
        for name in summary.names:
            if isinstance(name, Buffer):
                layout = name.shape if name.strides is None else name.strides
                parameters.update((var, False) for extent in layout for var in extent.variables())
                parameters[name] = not name.is_cell or summary.uses[name].mode != READ
            elif isinstance(name, Var):
                parameters[name] = False
        for var in leading:
            parameters.pop(var, None)
        sharing = collections.Counter(p.storage for p in parameters if isinstance(p, Buffer))
        declarations = ["sr_context *cx", *(f"sr_int {self.name(var)}" for var in leading)]
        cells = []
        for parameter, is_pointer in parameters.items():
            element, name_ = C_TYPES[parameter.dtype], self.name(parameter)
            if isinstance(parameter, Var) or not is_pointer:
                declarations.append(f"{element} {name_}")
            elif parameter.is_cell:
                declarations.append(f"{element} *{name_}_at")
                cells.append((element, name_))
            else:
                alone = parameter.storage is None or sharing[parameter.storage] == 1
                declarations.append(f"{element} *{'restrict ' if alone else ''}{name_}")

        kernel = self.fresh("kernel")
        self.kernels[kernel] = block
        with self.definition(), self.braces(f"SR_KERNEL void {kernel}({', '.join(declarations)})"):
            for element, name_ in cells:
                self.line(f"{element} {name_} = *{name_}_at;")
            self.block(block)
            for _, name_ in cells:
                self.line(f"*{name_}_at = {name_};")
        self._originals[kernel] = self._share(kernel, None, "")
        return kernel, parameters

    def _share(self, kernel: str, callee: str | None, *suffixes: str) -> str:
        """Replaces the last definition with an earlier one, if only variables' names differ."""
        variables = {kernel, *self.names.values()}
        numbers: dict[str, int] = {}

        def numbered(match: re.Match[str]) -> str:
            is_local = match[0] in variables or match[1] == "lanes"
            return f"${numbers.setdefault(match[0], len(numbers))}" if is_local else match[0]

        form = callee, _NAME.sub(numbered, self.definitions[-1])
        first = self._first_of_form.setdefault(form, kernel)
        if first != kernel:
            self.definitions[-1] = "\n".join(f"#define {kernel}{s} {first}{s}" for s in suffixes)
        return first

    def _arguments(self, parameters: dict[Var | Buffer, bool]) -> list[str]:
        return [
            ("&" if is_pointer and isinstance(name, Buffer) and name.is_cell else "")
            + self.name(name)
            for name, is_pointer in parameters.items()
        ]

    def _threads(self, loop: For) -> None:
        assert loop.parallel and loop.strip_end
        body = summarise(loop.body)
        kernel, parameters = self._kernel(loop.body, body, [loop.var, loop.strip_end])
        reductions = {b: op for b, op in loop.parallel.reductions.items() if b in parameters}
        self._task(kernel, parameters, reductions)
        self._share(kernel, self._originals[kernel], "_shared", "_task")

        start, count = self.affine(loop.start), self.affine(loop.stop - loop.start)
        one_iteration = For(
            loop.var, loop.start, loop.start + 1, loop.body, strip_end=loop.strip_end
        )
        work = self._work([one_iteration], summarise([one_iteration]))
        arrays = [buffer for buffer in reductions if not buffer.is_cell]
        chunks = self.fresh("chunks")
        if arrays:
            sizes = " + ".join(map(self.size, arrays))
            self.line(f"sr_int {chunks} = sr_split_private(cx, {count}, {work}, {sizes});")
        else:
            self.line(f"sr_int {chunks} = sr_split(cx, {count}, {work});")
        whole = ["cx", start, self.affine(loop.stop), *self._arguments(parameters)]
        with self.braces(f"if ({chunks} == 1)"):
            self.line(f"{kernel}({', '.join(whole)});")
        self.lines.pop()
        with self.braces("} else"):
            for buffer in reductions:
                self._allocate_partials(buffer, chunks)
            fields = [start, *map(self.name, parameters), *map(self._partials, reductions)]
            self.line(f"{kernel}_shared shared = {{{', '.join(fields)}}};")
            self.line(f"sr_parallel(cx, {kernel}_task, &shared, {count}, {chunks});")
            for buffer, op in reductions.items():
                self._combine_partials(buffer, op, chunks)

    def _partials(self, buffer: Buffer) -> str:
        return f"{self.name(buffer)}_partials"

    def _allocate_partials(self, buffer: Buffer, chunks: str) -> None:
        element, partials = C_TYPES[buffer.dtype], self._partials(buffer)
        if buffer.is_cell:
            self.line(f"{element} {partials}[{chunks}];")
        else:
            count = f"({chunks} - 1) * SR_PADDED({self.size(buffer)})"
            self.line(f"sr_buffer *{partials} = sr_allocate(cx, {count}, sizeof({element}));")

    def _combine_partials(self, buffer: Buffer, op: str, chunks: str) -> None:
        """In the order of the chunks, so that the result repeats from run to run."""
        name, partials = self.name(buffer), self._partials(buffer)
        if buffer.is_cell:
            with self.braces(f"for (sr_int chunk = 0; chunk < {chunks}; chunk++)"):
                self.line(self.update(name, op, f"{partials}[chunk]", buffer.dtype))
        else:
            arguments = f"{name}, {partials}, {self.size(buffer)}, {chunks}"
            self.line(f"sr_add_private_{C_TYPES[buffer.dtype]}({arguments});")
            self.line(f"sr_release(cx, {partials});")

    def _task(
        self, kernel: str, parameters: dict[Var | Buffer, bool], reductions: dict[Buffer, str]
    ) -> None:
        """Prints what the thread pool calls: it runs the kernel on one chunk."""
        fields = {"start": "sr_int "}
        for name in parameters:
            is_array = isinstance(name, Buffer) and not name.is_cell
            fields[self.name(name)] = f"{C_TYPES[name.dtype]} {'*' if is_array else ''}"
        for buffer in reductions:
            held = C_TYPES[buffer.dtype] if buffer.is_cell else "sr_buffer"
            fields[self._partials(buffer)] = f"{held} *"
        signature = "sr_context *cx, void *shared, sr_int begin, sr_int end, sr_int chunk"
        with self.definition():
            members = " ".join(f"{declared}{field};" for field, declared in fields.items())
            self.line(f"typedef struct {{ {members} }} {kernel}_shared;")
            with self.braces(f"static void {kernel}_task({signature})"):
                for field, declared in fields.items():
                    self.line(f"{declared}{field} = (({kernel}_shared *)shared)->{field};")
                for buffer, op in reductions.items():
                    name_, element = self.name(buffer), C_TYPES[buffer.dtype]
                    own = self.expr(neutral(op, buffer.dtype))
                    if not buffer.is_cell:
                        where = f"{self._partials(buffer)}, {self.size(buffer)}, chunk"
                        own = f"sr_private_{element}({name_}, {where})"
                    self.line(f"{name_} = {own};")
                arguments = ["cx", "start + begin", "start + end", *self._arguments(parameters)]
                self.line(f"{kernel}({', '.join(arguments)});")
                for buffer in reductions:
                    if buffer.is_cell:
                        self.line(f"{self._partials(buffer)}[chunk] = {self.name(buffer)};")
