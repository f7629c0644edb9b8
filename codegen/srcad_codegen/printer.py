"""Prints loop statements in the part of C that CUDA shares."""

from __future__ import annotations

import collections
import contextlib
import math
import re
from collections.abc import Iterator

from srcad_codegen.ir.expressions import (
    BOOL,
    ONE,
    ZERO,
    Affine,
    Apply,
    Buffer,
    Const,
    Expr,
    Index,
    Load,
    Var,
    compared_with_zero,
)
from srcad_codegen.ir.operations import C_TYPES, kind, spell
from srcad_codegen.ir.statements import (
    Alloc,
    Block,
    Check,
    Command,
    For,
    Handle,
    If,
    Let,
    Release,
    Statement,
    Store,
    While,
)

_SIMPLE = re.compile(r"[\w.]+(\[[^\[\]]*\]|\([^()]*\))?")  # needs no parentheses as an operand
_NARROW = ("int8", "int16", "int32", "uint8", "uint16", "uint32", "uint64")
# A float that is out of range wraps in NumPy. In C that takes a wider integer in between.
_CONVERTED_THROUGH = dict.fromkeys(("int8", "int16", "uint8", "uint16"), "int32")
_CONVERTED_THROUGH["uint32"] = "int64"


class Printer:
    """A target subclasses this to print checks, heap buffers and commands."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.depth = 0
        self.names: dict[object, str] = {}
        self._counts: collections.Counter[str] = collections.Counter()

    def line(self, text: str) -> None:
        self.lines.append("    " * self.depth + text)

    @contextlib.contextmanager
    def braces(self, heading: str) -> Iterator[None]:
        self.line(f"{heading} {{".lstrip())
        self.depth += 1
        yield
        self.depth -= 1
        self.line("}")

    def fresh(self, hint: str) -> str:
        """A new identifier. Its number keeps it apart from every keyword and library name."""
        stem = "".join(re.findall("[A-Za-z]+", hint))[:20].lower()
        stem = "t" if stem in ("", "sr") else stem
        self._counts[stem] += 1
        return f"{stem}_{self._counts[stem]}"

    def name(self, named: Var | Buffer | Handle) -> str:
        if named not in self.names:
            self.names[named] = self.fresh(named.hint)
        return self.names[named]

    # Expressions

    def expr(self, expr: Expr) -> str:
        match expr:
            case Var():
                return self.name(expr)
            case Affine():
                return self.affine(expr)
            case Const():
                return self.constant(expr)
            case Load(buffer, index):
                return self.element(buffer, index)
        return self.apply(expr)

    def operand(self, expr: Expr) -> str:
        return parenthesised(self.expr(expr))

    def affine(self, value: Affine) -> str:
        parts = []
        for var, factor in sorted(value.terms, key=lambda term: term[1] < 0):
            scale = "" if abs(factor) == 1 else f"{abs(factor)} * "
            parts.append(f"{'-' if factor < 0 else '+'} {scale}{self.name(var)}")
        if value.offset == -(2**63):
            parts.append(f"- {2**63 - 1} - 1")
        elif value.offset or not parts:
            parts.append(f"{'-' if value.offset < 0 else '+'} {abs(value.offset)}")
        text = " ".join(parts)
        return text[2:] if text[0] == "+" else f"-{text[2:]}"

    def constant(self, constant: Const) -> str:
        value, dtype = constant.value, constant.dtype
        if isinstance(value, complex):
            part = "float32" if dtype == "complex64" else "float64"
            real, imaginary = _real(value.real, part), _real(value.imag, part)
            return f"{C_TYPES[dtype]}_make({real}, {imaginary})"
        if isinstance(value, float):
            return _real(value, dtype)
        return f"{int(value)}{'ULL' if dtype == 'uint64' else ''}"

    def apply(self, expr: Apply) -> str:
        if expr.op in ("cast", "widen"):
            return self.cast(expr.operands[0], expr.dtype)
        for op, sign in (("greater_equal", ">="), ("equal", "==")):
            if difference := compared_with_zero(expr, op):
                if sign == ">=" and difference.offset < 0:  # `i + 1` could wrap where `i` does not
                    sign, difference = ">", difference + 1
                right = Affine(tuple((var, -by) for var, by in difference.terms if by < 0))
                right += max(0, -difference.offset)
                return f"{self.affine(difference + right)} {sign} {self.affine(right)}"
        template = spell(expr.op, expr.operands[-1].dtype)
        assert template, f"no spelling for {expr.op} on {expr.operands[-1].dtype}"
        text = template.format(*map(self.operand, expr.operands))
        return f"({C_TYPES[expr.dtype]})({text})" if expr.dtype in _NARROW else text

    def cast(self, value: Expr, dtype: str) -> str:
        text, target = self.operand(value), C_TYPES[dtype]
        if kind(value.dtype) == "c":
            if kind(dtype) == "c":
                return f"{target}_make({text}.re, {text}.im)"
            return (
                f"({text}.re != 0) | ({text}.im != 0)" if dtype == BOOL else f"({target}){text}.re"
            )
        if kind(dtype) == "c":
            return f"{target}_make({text}, 0)"
        if value.dtype == BOOL:  # a select vectorises where a conversion does not
            return f"{text} ? ({target})1 : ({target})0"
        if kind(value.dtype) == "f" and dtype in _CONVERTED_THROUGH:
            text = f"({C_TYPES[_CONVERTED_THROUGH[dtype]]}){text}"
        return f"{text} != 0" if dtype == BOOL else f"({target}){text}"

    def offset(self, buffer: Buffer, index: Index) -> str:
        """How many elements from the start of a buffer an index lies."""
        if buffer.strides is not None:
            terms = [
                self._scaled(self.affine(position), stride)
                for position, stride in zip(index, buffer.strides)
                if position != ZERO
            ]
            return " + ".join(terms) or "0"
        text = ""
        for position, extent in zip(index, buffer.shape):
            terms = [self._scaled(text, extent)] if text else []
            if position != ZERO:
                terms.append(self.affine(position))
            text = " + ".join(terms)
        return text or "0"

    def _scaled(self, text: str, factor: Affine) -> str:
        return text if factor == ONE else f"{parenthesised(text)} * {self.operand(factor)}"

    def element(self, buffer: Buffer, index: Index) -> str:
        if buffer.is_cell:
            return self.name(buffer)
        return f"{self.name(buffer)}[{self.offset(buffer, index)}]"

    # Statements

    def block(self, block: Block) -> None:
        for statement in block:
            self.statement(statement)

    def statement(self, statement: Statement) -> None:
        match statement:
            case Let():
                self.let(statement)
            case Store():
                self.store(statement)
            case For():
                self.loop(statement)
            case While():
                self.repeat(statement)
            case If():
                self.branch(statement)
            case Check():
                self.check(statement)
            case Alloc():
                self.alloc(statement)
            case Release():
                self.release(statement)
            case Command():
                self.command(statement)

    def let(self, let: Let) -> None:
        declared = "sr_mask" if let.var.dtype == BOOL else C_TYPES[let.var.dtype]
        self.line(f"{declared} {self.name(let.var)} = {self.expr(let.value)};")

    def store(self, store: Store) -> None:
        target = self.element(store.buffer, store.index)
        self.line(self.update(target, store.combine, self.expr(store.value), store.buffer.dtype))

    def update(self, target: str, combine: str | None, value: str, dtype: str) -> str:
        if combine is None:
            return f"{target} = {value};"
        if combine == "add" and kind(dtype) in "iuf":
            return f"{target} += {value};"
        template = spell(combine, dtype)
        assert template
        return f"{target} = {template.format(target, parenthesised(value))};"

    def loop_heading(self, loop: For) -> str:
        var = self.name(loop.var)
        if loop.reverse:
            first, last = self.affine(loop.stop - 1), self.affine(loop.start)
            return f"for (sr_int {var} = {first}; {var} >= {last}; {var}--)"
        start, stop = self.affine(loop.start), self.affine(loop.stop)
        return f"for (sr_int {var} = {start}; {var} < {stop}; {var}++)"

    def loop(self, loop: For) -> None:
        with self.braces(self.loop_heading(loop)):
            self.loop_body(loop)
            if loop.until:
                self.line(f"if ({self.element(loop.until, ())}) break;")

    def repeat(self, loop: While) -> None:
        with self.braces(f"while (!{self.element(loop.until, ())})"):
            self.loop_body(loop)

    def loop_body(self, loop: For | While) -> None:
        self.block(loop.body)

    def branch(self, branch: If) -> None:
        with self.braces(f"if ({self.expr(branch.condition)})"):
            self.block(branch.body)
        if branch.otherwise:
            self.lines.pop()
            with self.braces("} else"):
                self.block(branch.otherwise)

    def alloc(self, alloc: Alloc) -> None:
        """Declares a buffer on the stack."""
        buffer = alloc.target
        assert isinstance(buffer, Buffer) and buffer.space == "stack"
        size = "" if buffer.is_cell else f"[{buffer.static_size or 1}]"
        self.line(f"{C_TYPES[buffer.dtype]} {self.name(buffer)}{size};")

    def check(self, check: Check) -> None:
        raise NotImplementedError

    def release(self, release: Release) -> None:
        raise NotImplementedError

    def command(self, command: Command) -> None:
        raise NotImplementedError


def parenthesised(text: str) -> str:
    return text if _SIMPLE.fullmatch(text) else f"({text})"


def _real(value: float, dtype: str) -> str:
    if math.isfinite(value):
        return f"{value!r}f" if dtype == "float32" else repr(value)
    sign = "-" if value < 0 else ""
    return f"{sign}({C_TYPES[dtype]}){'SR_NAN' if math.isnan(value) else 'SR_INFINITY'}"
