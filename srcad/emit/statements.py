"""Writes a function's body as Python statements that keep the user's names and loops."""

from __future__ import annotations

import ast
import itertools
import keyword
import unicodedata
import warnings
from collections.abc import Iterable, Sequence

import numpy as np

from srcad import ops
from srcad.emit.naming import Names
from srcad.emit.objects import Objects, is_reserved
from srcad.emit.schedule import Schedule, unpacks
from srcad.errors import Position
from srcad.ir.nodes import Block, Const, Function, Op, Value, is_const
from srcad.ir.types import Scalar
from srcad.ops import LoopParts
from srcad.ops.spelling import tuple_text

with warnings.catch_warnings():
    # astor looks up `ast.Num` and its kin, which Python 3.12 and 3.13 deprecate.
    warnings.simplefilter("ignore", DeprecationWarning)
    import astor

Line = tuple[str, Position | None]
INDENT = "    "
_UPDATES = {np.add: "+=", np.subtract: "-="}


def printed(code: str) -> list[str]:
    """One statement or header, printed by astor from its syntax tree."""
    header = code.endswith(":")
    tree = ast.parse(f"{code} pass" if header else code)
    _tidy(tree.body[0])
    # astor's own wrapping breaks lines at odd places, such as within `axis=1`.
    text = astor.to_source(
        tree, pretty_string=lambda string, *_, **__: repr(string), pretty_source="".join
    )
    lines: list[str] = text.rstrip().splitlines()
    return lines[:-1] if header else lines


def _tidy(statement: ast.stmt) -> None:
    match statement:
        case ast.If(ast.UnaryOp(ast.Not(), ast.UnaryOp(ast.Not(), condition))):
            statement.test = condition


def comment(text: str) -> str:
    return "# " + "".join(c if c.isprintable() else " " for c in text)[:96]


class Writer:
    def __init__(
        self,
        body: Block,
        objects: Objects,
        reserved: Iterable[str] = (),
        functions: dict[Function, str] | None = None,
    ) -> None:
        self._functions = functions or {}
        self.lines: list[Line] = []
        self.names: dict[Value, str] = {}
        self._schedule, self._objects = Schedule(body), objects
        self._suggested = Names(body)
        self._reserved = {*reserved, *self._functions.values()}
        self._taken: set[str] = set()
        self._position: Position | None = None
        self._cited: object = None
        self._depth = 1

    def name(self, value: Value, preferred: str = "") -> str:
        """Give `value` a variable that holds nothing live."""
        hint = unicodedata.normalize(
            "NFKC", preferred or self._suggested.of(value)
        )  # as Python reads names
        stem = hint if hint.isidentifier() and not keyword.iskeyword(hint) else "value"
        names = itertools.chain([stem], (f"{stem}_{k}" for k in itertools.count(2)))
        name = next(name for name in names if self._is_free(name))
        self._taken.add(name)
        self.names[value] = name
        return name

    def _is_free(self, name: str) -> bool:
        imported = any(module.partition(".")[0] == name for module in self._objects.modules)
        return not (name in self._taken or name in self._reserved or is_reserved(name) or imported)

    def _release(self, values: Iterable[Value]) -> None:
        self._taken.difference_update(self.names[value] for value in values if value in self.names)

    def text(self, value: Value) -> str:
        if isinstance(value, Const):
            return f"({self._objects.refer_to(value.value)})"
        if value in self._schedule.folded and value.op is not None:
            return f"({self.expression(value.op)})"
        return self.names[value]

    def expression(self, op: Op) -> str:
        texts = [self.text(arg) for arg in op.args]
        if isinstance(op.primitive, ops.Call):
            return f"{self._functions[op.primitive.function]}({', '.join(texts)})"
        # Beside an operand of its own type, a NumPy constant reads better as a plain number.
        typed = [a for a in op.args if not isinstance(a, Const) and not a.is_weak]
        if op.is_a(ops.Elementwise) or op.is_a(ops.Store):
            for k, arg in enumerate(op.args):
                matched = not op.is_a(ops.Where) and any(
                    other.dtype == arg.dtype for other in typed
                )
                if isinstance(arg, Const) and not arg.is_weak and matched:
                    texts[k] = f"({self._objects.spell(arg.value.item())})"
        code = op.primitive.python(op, *texts)
        if op.is_a(ops.Broadcast, ops.Unbroadcast) and (like := self._shaped_like(op.args[1:])):
            code = code.replace(tuple_text(texts[1:]), f"{like}.shape")
        return code

    def _shaped_like(self, extents: Sequence[Value]) -> str | None:
        """The text of an array, if these are all of its extents and each is written out here."""
        makers = [n.op for n in extents if n in self._schedule.folded and n.op]
        if [op.primitive for op in makers] != [ops.Dim(axis) for axis in range(len(extents))]:
            return None
        arrays = {op.args[0] for op in makers}
        if len(arrays) != 1 or (array := arrays.pop()).ndim != len(extents):
            return None
        return self.text(array)

    def write(self, code: str, cites: bool = True) -> None:
        indent = INDENT * self._depth
        position = self._position
        if cites and position is not None and self._cited != (position.file, position.line):
            self._cited = position.file, position.line
            self.lines.append(
                (indent + comment(f"{position.label()}  {position.text.strip()}"), None)
            )
        self.lines += [(indent + line, position) for line in printed(code)]

    def unpack(self, inputs: Sequence[Value], sources: Sequence[str], scope: Sequence[str]) -> None:
        """Bind the function's inputs to expressions over the parameters named in `scope`."""
        self._taken.update(scope)
        for value, source in zip(inputs, sources):
            if source in scope and not is_reserved(source):
                self.names[value] = source
            else:
                self.write(f"{self.name(value)} = {source}")

    def finish(self, code: str) -> None:
        self._position = None
        self.write(code)

    def block(self, block: Block) -> None:
        for op in self._schedule.statements(block):
            self._position = op.position
            if op.is_a(ops.Loop):
                self._loop(LoopParts(op))
            elif op.is_a(ops.Branch):
                self._branch(op)
            else:
                self.statement(op)
            self._release(value for value in op.results if not self._schedule.uses[value])

    def statement(self, op: Op) -> None:
        if isinstance(op.primitive, ops.Require):
            error = f"{self._objects.spell(op.primitive.error)}({op.primitive.message!r})"
            self.write(f"if not {self.text(op.args[0])}:")
            self.lines += [
                (INDENT * (self._depth + 1) + line, op.position)
                for line in printed(f"raise {error}")
            ]
            self._release(self._schedule.dying[op])
            return
        code, operands = self.expression(op), [self.text(arg) for arg in op.args]
        if op.is_a(ops.Store):
            code = self._store(op, operands)
        self._release(self._schedule.dying[op])
        if not any(self._schedule.uses[result] for result in op.results):
            self.write(code)
            if not (op.primitive.has_effect(op) or op.primitive.written(op)):
                line, position = self.lines.pop()
                self.lines.append((f"{line}  # unused, but it may raise", position))
            return
        targets = ", ".join(self.name(result) for result in op.results)
        sign = _UPDATES.get(ops.function_of(op))
        in_place = sign and isinstance(op.result.type, Scalar) and targets == operands[0]
        if in_place and op.args[0].type == op.result.type:
            self.write(f"{targets} {sign} {operands[1]}")
        else:
            self.write(f"{targets}{',' if unpacks(op) else ''} = {code}", not _only_fetches(op))

    def _store(self, op: Op, operands: list[str]) -> str:
        """`x[...] += -y` reads better as `x -= y`."""
        array, term = op.args[:2]
        if not op.as_a(ops.Store).adds:
            return self.expression(op)
        target = op.primitive.python(op, operands[0], "", *operands[2:]).removesuffix(" += ")
        if array.op is not None and array in self.names:
            target = target.removesuffix("[...]")
        is_negated = term in self._schedule.folded and ops.function_of(term.op) is np.negative
        if is_negated and term.op is not None and term.dtype.kind in "fc":
            return f"{target} -= {self.text(term.op.args[0])}"
        return f"{target} += {operands[1]}"

    def _assign(self, targets: Sequence[str], sources: Sequence[str]) -> None:
        pairs = [(target, source) for target, source in zip(targets, sources) if target != source]
        if any(source in dict(pairs) for _, source in pairs):
            self.write(f"{', '.join(dict(pairs))} = {', '.join(dict(pairs).values())}")
        else:
            for target, source in pairs:
                self.write(f"{target} = {source}")

    def _loop(self, loop: LoopParts) -> None:
        op, position = loop.op, loop.op.position
        counts_trips = bool(self._schedule.uses[loop.end])
        start, stop, step = map(self.text, loop.bounds)
        initial = [self.text(value) for value in loop.initial]
        bounds = self._schedule.reads(loop.bounds)
        self._release(self._schedule.dying[loop.body] - bounds)
        variables = [self.name(carried) for carried in loop.carried]
        self._assign(variables, initial)
        tapes = [self.name(tape) for tape in loop.tapes]
        self._assign(tapes, ["[]"] * len(tapes))
        end = self.name(loop.end, "end") if counts_trips else ""
        if counts_trips:
            self.write(f"{end} = {start}")
        outside, outer_depth = set(self._taken), self._depth
        index = self.name(loop.index, loop.index.name or "i")
        if loop.kind == "while" and not is_const(loop.stop, True):
            self.write(f"if {stop}:")
            self._depth += 1
        self.write(self._header(loop, index, [start, stop, step]))
        self._depth += 1
        self._release(self._schedule.dying[loop.body] & {*bounds, *loop.body.params})
        before = len(self.lines)
        self.block(loop.body)
        self._position = self._position or position
        for tape, value in zip(tapes, loop.collected):
            self.write(f"{tape}.append({self.text(value)})")
        if counts_trips:
            self.write(f"{end} = {index} + {step}")
        go_on = self.text(loop.go_on)
        if go_on in variables:
            self.write(f"{self.name(flag := Value(loop.go_on.type, 'go_on'))} = {go_on}")
            go_on = self.names[flag]
        self._assign(variables, [self.text(value) for value in loop.following])
        if not is_const(loop.go_on, True):
            self.write(f"if not {go_on}:")
            self.lines.append((INDENT * (self._depth + 1) + "break", None))
        self._close(before)
        self._depth, self._taken = outer_depth, outside
        self._release(self._schedule.dying[op])
        self._taken.update([*variables, *tapes])
        self.names.update(zip(loop.final, variables))
        for tape in tapes if loop.kind == "reversed" else ():
            self.write(f"{tape}.reverse()")

    def _header(self, loop: LoopParts, index: str, bounds: list[str]) -> str:
        if loop.kind == "while":
            counted = self._schedule.uses[loop.index] or self._schedule.uses[loop.end]
            return f"for {index} in itertools.count():" if counted else "while True:"
        if is_const(loop.step, 1):
            bounds = bounds[is_const(loop.start, 0) : 2]
        numbers = f"range({', '.join(bounds)})"
        return f"for {index} in {f'reversed({numbers})' if loop.kind == 'reversed' else numbers}:"

    def _close(self, before: int) -> None:
        if len(self.lines) == before:
            self.lines.append((INDENT * self._depth + "pass", None))

    def _branch(self, op: Op) -> None:
        condition, entry, outer_lines = self.text(op.args[0]), set(self._taken), self.lines
        self.write(f"if {condition}:")
        self._depth += 1
        bodies = []
        for region in op.regions:
            self.lines, self._taken = [], set(entry)
            self._release(self._schedule.dying[region])
            self.block(region)
            bodies.append((self.lines, [self.text(value) for value in region.results]))
        self._taken, self._position = entry, None
        self._release(self._schedule.dying[op])
        pairs = zip(op.results, bodies[0][1])
        variables = [
            self.name(result, result.name or (first if first.isidentifier() else ""))
            for result, first in pairs
        ]
        for self.lines, sources in bodies:
            self._assign(variables, sources)
        (then, _), (otherwise, _) = bodies
        self._depth -= 1
        self.lines = outer_lines
        self.lines += then or [(INDENT * (self._depth + 1) + "pass", None)]
        if otherwise:
            self.lines += [(INDENT * self._depth + "else:", None), *otherwise]


def _only_fetches(op: Op) -> bool:
    """Such bookkeeping needs no comment, which would only break up those of the real work."""
    return op.derived and op.is_a(ops.Dim, ops.ListGet, ops.Index, ops.Cast)
