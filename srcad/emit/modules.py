"""Whole Python modules, and loading them so that tracebacks and pdb can show their source."""

from __future__ import annotations

import dataclasses
import hashlib
import keyword
import linecache
import re
from collections.abc import Callable, Sequence
from typing import Any

from srcad.emit.naming import name_across_calls
from srcad.emit.objects import Objects, is_reserved
from srcad.emit.statements import INDENT, Line, Writer, printed
from srcad.errors import Position
from srcad.ir.nodes import Block, Const, Function, Op, Value
from srcad.ir.types import OBJECT
from srcad.ops import bodies, callees
from srcad.runtime import PORTABLE
from srcad.runtime.originals import UNPATCHED


@dataclasses.dataclass
class Module:
    text: str
    entry: str  # the name of the main function
    # Objects that the text names but cannot define, and the user's source behind each line.
    externals: dict[str, Any] = dataclasses.field(default_factory=dict)
    positions: dict[int, Position] = dataclasses.field(default_factory=dict)

    @property
    def filename(self) -> str:
        digest = hashlib.sha256(self.text.encode()).hexdigest()[:8]
        return f"<srcad {self.entry} {digest}>"

    def execute(self) -> dict[str, Any]:
        """What the text defines."""
        name = self.filename
        linecache.cache[name] = len(self.text), None, self.text.splitlines(keepends=True), name
        namespace = {"__name__": self.entry, **self.externals}
        exec(compile(self.text, name, "exec", dont_inherit=True), namespace)
        return namespace

    def load(self) -> dict[str, Any]:
        """What the text defines, with srcad's own helpers in place of their copies."""
        namespace = self.execute()
        namespace.update({key: value for key, value in PORTABLE.items() if key in namespace})
        for name in ("np", "math"):
            if name in namespace:
                namespace[name] = UNPATCHED[namespace[name]]
        return namespace


@dataclasses.dataclass
class Interface:
    """How a function with flat inputs and results looks to someone who calls it by hand."""

    parameters: list[str]
    inputs: Sequence[Callable[[Objects], str]]  # an expression over the parameters, for each input
    result: Callable[[list[str], Objects], str]


def module(function: Function, interface: Interface | None = None) -> Module:
    """The NumPy program. Without an interface, it takes flat inputs and returns a flat tuple."""
    objects, body = Objects(), function.body
    # Learn which module names the variables must avoid.
    for op in (op for block in bodies(body) for op in block.walk()):
        for value in op.args:
            if isinstance(value, Const):
                objects.refer_to(value.value)
    is_legal = function.name.isidentifier() and not keyword.iskeyword(function.name)
    entry = function.name if is_legal else "function"
    if is_reserved(entry):  # it would hide a helper or a built-in that the code may call
        entry += "_jit"
    name_across_calls(body)
    names = _names_of(callees(body), objects, [entry, *(interface.parameters if interface else ())])
    lines = [line for callee in names for line in _definition(callee, names, objects)]
    writer = Writer(body, objects, [entry], names)
    if interface is None:
        parameters = [writer.name(param) for param in body.params]
    else:
        parameters = interface.parameters
        writer.unpack(body.params, [source(objects) for source in interface.inputs], parameters)
    writer.block(body)
    results = [writer.text(value) for value in body.results]
    flat = f"({''.join(f'{result}, ' for result in results)})"
    writer.finish(f"return {interface.result(results, objects) if interface else flat}")
    header = ['@np.errstate(all="ignore")', f"def {entry}({', '.join(parameters)}):"]
    return _assemble([*lines, *((line, None) for line in header), *writer.lines], entry, objects)


def _names_of(functions: list[Function], objects: Objects, taken: list[str]) -> dict[Function, str]:
    namer = Writer(Block(), objects, taken)
    stems = {f: re.sub(r"^_+|_+(?=_|$)|[<>]", "", f.name) for f in functions}
    return {
        function: namer.name(Value(OBJECT), "function" if keyword.iskeyword(stem) else stem)
        for function, stem in stems.items()
    }


def _definition(function: Function, names: dict[Function, str], objects: Objects) -> list[Line]:
    body = function.body
    writer = Writer(body, objects, (), names)
    parameters = [writer.name(param) for param in body.params]
    writer.block(body)
    writer.finish(f"return {', '.join(map(writer.text, body.results))}")
    header = f"def {names[function]}({', '.join(parameters)}):"
    return [(header, None), *writer.lines, ("", None), ("", None)]


def callbacks(ops: Sequence[Op]) -> Module:
    """`callback_K` runs `ops[K]` on its operands that are not constants, and returns a tuple."""
    objects = Objects()
    lines: list[Line] = []
    for number, op in enumerate(ops):
        args = [a if isinstance(a, Const) else Value(a.type, "operand") for a in op.args]
        alone = dataclasses.replace(op, args=args, position=None, results=[])
        results = [alone.add_result(result.type, "result") for result in op.results]
        body = Block([arg for arg in args if not isinstance(arg, Const)], [alone], results)
        writer = Writer(body, objects)
        parameters = [writer.name(param) for param in body.params]
        writer.block(body)
        returned = "".join(f"{writer.text(result)}, " for result in results)
        header = ['@np.errstate(all="ignore")', f"def callback_{number}({', '.join(parameters)}):"]
        footer = [INDENT + line for line in printed(f"return ({returned})")]
        lines += [
            *((x, None) for x in header),
            *writer.lines,
            *((x, None) for x in [*footer, "", ""]),
        ]
    return _assemble(lines[:-2], "callbacks", objects)


def _assemble(lines: Sequence[Line], entry: str, objects: Objects) -> Module:
    code = "\n".join(line for line, _ in lines)
    imports, *helpers = objects.imports_and_helpers(code + objects.appendix())
    head = f'"""Generated by srcad."""\n\n{imports}\n\n\n'
    body = "\n\n\n".join([code, *helpers])  # what the reader came for is first
    first = head.count("\n") + 1
    positions = {first + k: position for k, (_, position) in enumerate(lines) if position}
    return Module(f"{head}{body}\n{objects.appendix()}", entry, objects.externals, positions)
