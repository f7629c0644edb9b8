"""Prints the body of a loop for a vector of its turns, with the helpers of `runtime/vectors.h`."""

from __future__ import annotations

from srcad_codegen.cpu.vector_types import PARTS, VectorTypes
from srcad_codegen.cpu.vectors import Spread
from srcad_codegen.ir.expressions import (
    BOOL,
    INT,
    ONE,
    ZERO,
    Affine,
    Apply,
    Buffer,
    Expr,
    Index,
    Load,
    Var,
    compared_with_zero,
    constant,
)
from srcad_codegen.ir.operations import C_TYPES, LIBRARY_CALLS, kind, neutral, spell
from srcad_codegen.ir.statements import Alloc, For, Handle, Let, Store, walk
from srcad_codegen.printer import Printer, parenthesised

_COMPARISONS = {"less", "less_equal", "greater", "greater_equal", "equal", "not_equal", "isnan"}
_MASK_OPERATORS = {"logical_and": "&", "logical_or": "|", "logical_xor": "^", "multiply": "&"}
_MASK_OPERATORS |= {"bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^", "add": "|"}
_MASK_OPERATORS |= {"minimum": "&", "maximum": "|"}
# For each kind of number, the operations whose scalar spelling serves vectors too.
_ALIKE = {
    "f": {"add", "subtract", "multiply", "divide", "negative", "positive"},
    "i": {"add", "subtract", "multiply", "negative", "positive", "invert", *_MASK_OPERATORS},
    "c": {"add", "subtract", "multiply", "negative", "conjugate", "real", "imag"},
}
_ALIKE["i"] -= {"minimum", "maximum"}
_OWN_FUNCTIONS = ("exp", "tanh", "maximum", "minimum", "absolute")  # in lane_maths.h
_MOST_INLINED = 8  # slow functions in one loop; more take too long to compile
_WIDEST_ROW = 4  # whose columns are picked out of whole vectors


class VectorPrinter(Printer):
    """Writes among the lines of another printer, which spells what all the lanes have in common."""

    def __init__(self, scalars: Printer, types: VectorTypes, loop: For, spread: Spread) -> None:
        super().__init__()
        self.lines, self.depth = scalars.lines, scalars.depth
        self.names, self._counts = scalars.names, scalars._counts
        self.is_scattered = False  # whether the lanes of some access lie apart in memory
        self._scalars, self._types, self._spread = scalars, types, spread
        self._loop, self._counter = loop, loop.var
        self._totals: dict[object, str] = {}
        self._inlined = 0

    # Expressions

    def vector(self, expr: Expr) -> str:
        if self._spread.varies(expr):
            return self.expr(expr)
        value = self._scalars.expr(expr)
        value = f"-({parenthesised(value)} != 0)" if expr.dtype == BOOL else value
        return f"{self._types.of(expr.dtype)}_all({value})"

    def _operands(self, operands: tuple[Expr, ...]) -> list[str]:
        """An operator takes a real number beside a vector as it is."""
        return [
            parenthesised(self.expr(x) if kind(x.dtype) in "fi" else self.vector(x))
            for x in operands
        ]

    def expr(self, expr: Expr) -> str:
        if not self._spread.varies(expr):
            return self._scalars.expr(expr)
        if isinstance(expr, Load) and not expr.buffer.is_cell:
            form, place = self._access(expr.buffer, expr.index)
            stem = self._types.in_memory(expr.dtype)
            return f"{stem}_load{form}({place}, {self._live(expr)})"
        return super().expr(expr)

    def name(self, named: Var | Buffer | Handle) -> str:
        if named is self._counter:
            return f"({self._scalars.name(named)} + {self._types.of(INT)}_numbers())"
        return self._totals.get(named) or super().name(named)

    def apply(self, expr: Apply) -> str:
        op, operands, dtype = expr.op, expr.operands, expr.operands[-1].dtype
        if op in ("cast", "widen"):
            return self.cast(operands[0], expr.dtype)
        if op == "where":
            return self._where(*operands)
        if dtype == BOOL and op in _MASK_OPERATORS:
            return f" {_MASK_OPERATORS[op]} ".join(self._operands(operands))
        if dtype == BOOL and op in ("logical_not", "invert"):
            return f"~{self.operand(operands[0])}"
        if op in _COMPARISONS and kind(dtype) in "fi":
            return self._resized(self._comparison(expr), dtype, BOOL)
        if op == "complex" or op in _ALIKE.get(kind(dtype), ()):
            return self._spelled(op, dtype, list(map(self.vector, operands)), operands)
        if kind(dtype) == "f" and op in ("isinf", "isfinite"):
            size = Apply("absolute", operands, dtype)
            limit = constant(float("inf"), dtype)
            return self.apply(Apply("equal" if op == "isinf" else "less", (size, limit), BOOL))
        if kind(dtype) == "c" and op == "equal":
            parts = [
                [Apply(part, (x,), PARTS[dtype]) for x in operands] for part in ("real", "imag")
            ]
            both = tuple(Apply("equal", tuple(pair), BOOL) for pair in parts)
            return self.apply(Apply("logical_and", both, BOOL))
        return self._call(op, list(map(self.vector, operands)), dtype, expr.dtype)

    def _spelled(self, op: str, dtype: str, vectors: list[str], operands: tuple[Expr, ...]) -> str:
        template = spell(op, dtype)
        assert template
        if "sr_c" not in template:
            return template.format(*self._operands(operands))
        pairs = {"float64": "complex128", "float32": "complex64"}.get(dtype, dtype)
        template = template.replace(C_TYPES[pairs], self._types.of(pairs))
        return template.format(*map(parenthesised, vectors))

    def _comparison(self, expr: Apply) -> str:
        if any(compared_with_zero(expr, op) for op in ("greater_equal", "equal")):
            text = super().apply(expr)
        else:
            template = spell(expr.op, expr.operands[0].dtype)
            assert template
            text = template.format(*self._operands(expr.operands))
        return f"({self._types.of(self._types.bits(expr.operands[0].dtype))})({text})"

    def _where(self, condition: Expr, first: Expr, second: Expr) -> str:
        vector, zero = self._types.of(first.dtype), constant(0, first.dtype)
        mask = self._resized(self.vector(condition), BOOL, first.dtype)
        if first == zero:
            return f"{vector}_only(~{parenthesised(mask)}, {self.vector(second)})"
        if second == zero:
            return f"{vector}_only({mask}, {self.vector(first)})"
        return f"{vector}_where({mask}, {self.vector(first)}, {self.vector(second)})"

    def cast(self, value: Expr, dtype: str) -> str:
        if value.dtype == dtype:
            return self.vector(value)
        if value.dtype == BOOL:
            return self._where(value, constant(1, dtype), constant(0, dtype))
        if dtype == BOOL:
            return self.apply(Apply("not_equal", (value, constant(0, value.dtype)), BOOL))
        real, imaginary = value, None
        if part := PARTS.get(value.dtype):
            real, imaginary = Apply("real", (value,), part), Apply("imag", (value,), part)
        if part := PARTS.get(dtype):
            second = self.cast(imaginary, part) if imaginary else self.vector(constant(0, part))
            return f"{self._types.of(dtype)}_make({self.cast(real, part)}, {second})"
        return f"__builtin_convertvector({self.vector(real)}, {self._types.of(dtype)})"

    def _call(self, op: str, operands: list[str], dtype: str, result: str) -> str:
        if op in _OWN_FUNCTIONS and kind(dtype) == "f":
            self._inlined += op in LIBRARY_CALLS
            is_outlined = op in LIBRARY_CALLS and self._inlined > _MOST_INLINED
            function = f"{self._types.of(dtype)}_{op}{'_call' if is_outlined else ''}"
        else:
            function = self._types.by_lane(op, len(operands), dtype, result)
            if op in LIBRARY_CALLS:
                operands = [f"{self._types.of(dtype)}_tamed({x}, live)" for x in operands]
        return f"{function}({', '.join(operands)})"

    def _resized(self, mask: str, dtype: str, wanted: str) -> str:
        """A mask for lanes of one dtype, as one for lanes of another."""
        old, new = self._types.bits(dtype), self._types.bits(wanted)
        return mask if old == new else f"__builtin_convertvector({mask}, {self._types.of(new)})"

    # Memory

    def _access(self, buffer: Buffer, index: Index, by_rows: bool = True) -> tuple[str, str]:
        """Which helpers reach an element in every lane, and their first arguments."""
        scalars, counter = self._scalars, self._counter
        if any(
            x in self._spread.varying and x is not counter for at in index for x in at.variables()
        ):
            self.is_scattered = True
            offsets = f"{self._types.of(INT)}_tamed({self.offset(buffer, index)}, live)"
            return "_gathered", f"{self.name(buffer)}, {offsets}"
        start = f"&{scalars.element(buffer, index)}"
        steps = tuple(Affine.of(at.coefficient(counter)) for at in index)
        step = scalars.offset(buffer, steps)
        if step == "1":
            return "", start
        if step == "-1" and kind(buffer.dtype) in "fi":
            return "_backwards", start
        self.is_scattered = True
        if by_rows and kind(buffer.dtype) in "fi":
            width, column = buffer.shape[-1].constant or 0, index[-1].constant
            is_down = buffer.strides is None and steps == (*[ZERO] * (len(steps) - 2), ONE, ZERO)
            if is_down and 1 < width <= _WIDEST_ROW and column is not None:
                row = scalars.element(buffer, (*index[:-1], ZERO))
                return "_column", f"&{row}, {width}, {column}"
        return "_spaced", f"{start}, {step}"

    def _live(self, access: Load) -> str:
        """How many lanes to move. A whole vector on the stack is moved with its padding, since a
        part of a register can neither stay in it nor be read back quickly."""
        loop, buffer = self._loop, access.buffer
        is_whole = access.index == (Affine.of(loop.var),) and buffer.shape == (loop.stop,)
        is_padded = buffer.space == "stack" and kind(buffer.dtype) != "c"
        return self._types.lanes if is_whole and is_padded and loop.start == ZERO else "live"

    # Statements

    def let(self, let: Let) -> None:
        if let.var not in self._spread.varying:
            super().let(let)
            return
        value = self.vector(let.value)
        self.line(f"{self._types.of(let.var.dtype)} {self.name(let.var)} = {value};")

    def alloc(self, alloc: Alloc) -> None:
        assert isinstance(alloc.target, Buffer)
        self.line(f"{self._types.of(alloc.target.dtype)} {self.name(alloc.target)};")

    def store(self, store: Store) -> None:
        buffer, value, op = store.buffer, store.value, store.combine
        dtype = buffer.dtype
        if op and buffer in self._totals:
            vector, rest = self._types.of(dtype), self.vector(neutral(op, dtype))
            term = f"{vector}_if_live({self.vector(value)}, {rest}, live)"
            self.line(f"{self.name(buffer)} = {self.combined(op, self.name(buffer), term, dtype)};")
            return
        text = self.vector(Apply(op, (Load(buffer, store.index), value), dtype) if op else value)
        if buffer.is_cell:
            self.line(f"{self.name(buffer)} = {text};")
        else:
            form, place = self._access(buffer, store.index, self._owns_rows(store))
            live = self._live(Load(buffer, store.index))
            self.line(f"{self._types.in_memory(dtype)}_store{form}({place}, {text}, {live});")

    def _owns_rows(self, store: Store) -> bool:
        """Whether no other turn, which another thread may run, writes to the row of this store."""
        stores = (other for other in walk(self._loop.body) if isinstance(other, Store))
        return all(x.index[:-1] == store.index[:-1] for x in stores if x.buffer is store.buffer)

    # Reductions

    def combined(self, op: str, old: str, new: str, dtype: str) -> str:
        if dtype == BOOL:
            return f"{old} {_MASK_OPERATORS[op]} {new}"
        if op in ("maximum", "minimum"):
            return self._call(op, [new, old], dtype, dtype)
        if kind(dtype) == "c":
            return f"{self._types.of(dtype)}_{op}({old}, {new})"
        return f"{old} {'+' if op == 'add' else '*'} {new}"

    def begin(self, total: Buffer, op: str) -> None:
        name = self._totals[total] = self.fresh("lanes")
        start = self.vector(neutral(op, total.dtype))
        self.line(f"{self._types.of(total.dtype)} {name} = {start};")

    def finish(self, total: Buffer, op: str) -> None:
        name, vector = self._totals[total], self._types.of(total.dtype)
        step = self.combined(op, name, "other", total.dtype)
        self.line(f"SR_ACROSS({vector}, {self._types.lanes}, {name}, {step})")
        first = f"{vector}_first({name})" + (" != 0" if total.dtype == BOOL else "")
        self.line(self._scalars.update(self._scalars.name(total), op, first, total.dtype))
