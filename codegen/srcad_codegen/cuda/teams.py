"""Prints the statements inside a kernel, for one thread or for a team of them.

A team's lanes all run the same code and hold the same scalars. Only the first lane stores to
memory, the lanes share out parallel loops, and a barrier stands between accesses that conflict.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Container, Iterator

from srcad_codegen.cuda.arithmetic import only_adds_widened, operands_of
from srcad_codegen.cuda.nests import Nest, nest_of, suits_team, team_nests, trips
from srcad_codegen.cuda.packs import Element, Pack, crossing_loop, pack_length, packs_of
from srcad_codegen.ir.dependence import READ, WORLD, Resource, resource, summarise
from srcad_codegen.ir.expressions import (
    ZERO,
    Affine,
    Apply,
    Buffer,
    Expr,
    Index,
    Var,
    all_of,
    nonnegative,
)
from srcad_codegen.ir.operations import C_TYPES, identity, spell
from srcad_codegen.ir.statements import (
    Alloc,
    Block,
    Check,
    For,
    If,
    Let,
    Release,
    Statement,
    Store,
    While,
    blocks,
)
from srcad_codegen.printer import Printer

FIRST_LANE, ANY_LANE = "written by the first lane", "written by any lane"
_WRAPPING = ("add", "subtract", "multiply", "negative")
_PATCH_ROWS, _PATCH_STEPS = 8, 4  # a warp's: eight floats down a column fill a memory sector


@dataclasses.dataclass
class Variant:
    """What the host must find true to launch a kernel's leaner variants."""

    counts: list[Index] = dataclasses.field(default_factory=list)  # their products fit 31 bits
    multiples: list[tuple[Affine, int]] = dataclasses.field(default_factory=list)  # for SR_WHOLE


class TeamPrinter(Printer):
    def __init__(self) -> None:
        super().__init__()
        self.in_team = False
        self.spans_grid = False  # the team is every thread of the launch
        self.row_width: Var | None = None  # of the smaller teams that then take rows
        self.atomic: set[Buffer] = set()
        self.bins: dict[Buffer, str] = {}  # a block's own copies of some of those
        self.pack_sums: dict[Buffer, str] = {}  # what a pack adds to a cell, in single precision
        self.sums: set[Buffer] = set()  # each thread combines into its own, until the kernel ends
        self.written: set[Resource] = set()  # anywhere in the kernel
        self.unsynced: set[tuple[Resource, str]] = set()
        self.on_failure = "return;"
        self.packed: dict[Element, str] = {}
        self.offsets: dict[Buffer, str] = {}  # in the team's workspace
        self.interleaved: Container[Buffer] = ()  # those of which every thread has its own
        self.arguments: Container[Var | Buffer] = ()  # what the host passes
        self.variant = Variant()

    def host_knows(self, *extents: Affine) -> bool:
        return all(var in self.arguments for extent in extents for var in extent.variables())

    # Barriers

    def sync(self) -> None:
        self.line("sr_sync(team);")
        self.unsynced = set()

    def touch(self, block: Block, writer: str) -> None:
        """Notes a team's accesses to memory, after a barrier if they conflict with earlier ones."""
        accesses = {
            (place, READ if use.mode == READ else writer)
            for place, use in summarise(block).uses.items()
            if place is not WORLD and not (isinstance(place, Buffer) and place.space == "stack")
        }
        for place, kind in accesses:
            earlier = {other for where, other in self.unsynced if where is place}
            if earlier - {kind} or (kind == ANY_LANE and earlier):
                self.sync()
        self.unsynced |= accesses

    def statement(self, statement: Statement) -> None:
        if not self.in_team:
            super().statement(statement)
        elif isinstance(statement, For) and suits_team(statement):
            self.touch([statement], ANY_LANE)
            self.team_loop(nest_of(statement))
        elif isinstance(statement, Store):
            self.touch([Let(Var(statement.value.dtype), statement.value)], FIRST_LANE)
            self.touch([Store(statement.buffer, statement.index, ZERO)], FIRST_LANE)
            super().statement(statement)
        else:
            if not blocks(statement):
                self.touch([statement], FIRST_LANE)
            super().statement(statement)

    def branch(self, branch: If) -> None:
        if not self.in_team:
            super().branch(branch)
            return
        self.touch([If(branch.condition, [])], FIRST_LANE)
        before = set(self.unsynced)
        with self.braces(f"if ({self.expr(branch.condition)})"):
            self.block(branch.body)
        before, self.unsynced = self.unsynced, before
        if branch.otherwise:
            self.lines.pop()
            with self.braces("} else"):
                self.block(branch.otherwise)
        self.unsynced |= before

    def loop_body(self, loop: For | While) -> None:
        self.repeated(loop.body)

    def repeated(self, body: Block) -> None:
        before = set(self.unsynced)
        self.block(body)
        if self.in_team:
            inside = [*summarise(body).written(), *map(resource, self.offsets)]
            if any(place in inside for place, _ in self.unsynced):
                self.sync()
            self.unsynced |= before

    # Simple statements

    def store(self, store: Store) -> None:
        buffer = store.buffer
        once = self.in_team and (buffer.space == "heap" or buffer in self.sums)
        with self.braces("if (team.lane == 0)") if once else contextlib.nullcontext():
            if buffer in self.atomic:
                value = f"({C_TYPES[buffer.dtype]}){self.operand(store.value)}"
                operands = f"&{self.element(buffer, store.index)}, {value}"
                if bins := self.bins.get(buffer):
                    own = f"&{bins}.item[{self.offset(buffer, store.index)}]"
                    self.line(f"if ({bins}_used) sr_atomic_add({own}, {value});")
                    self.line(f"else sr_atomic_add({operands});")
                elif store.combine == "add":
                    self.line(f"sr_atomic_add({operands});")
                else:
                    assert store.combine
                    self.line(
                        f"sr_atomic({operands}, {self.combiner(store.combine, buffer.dtype)});"
                    )
            elif buffer in self.pack_sums and (narrow := operands_of("widen", store.value)):
                self.add(self.pack_sums[buffer], narrow[0])
            elif operands_of("product", store.value):
                self.add(self.element(buffer, store.index), store.value)
            else:
                super().store(store)

    def add(self, total: str, term: Expr) -> None:
        if factors := operands_of("product", term):
            self.line(f"{total} = {self.fused(factors, total)};")
        else:
            self.line(f"{total} += {self.expr(term)};")

    def fused(self, factors: tuple[Expr, ...], addend: str, sign: str = "") -> str:
        name = "fmaf" if factors[0].dtype == "float32" else "fma"
        return f"{name}({sign}{self.operand(factors[0])}, {self.expr(factors[1])}, {addend})"

    def apply(self, expr: Apply) -> str:
        if expr.op == "product":
            return " * ".join(map(self.operand, expr.operands))
        if expr.op in ("add", "subtract"):
            (left, right), sign = expr.operands, "-" if expr.op == "subtract" else ""
            if factors := operands_of("product", left):
                return self.fused(factors, sign + self.operand(right))
            if factors := operands_of("product", right):
                return self.fused(factors, self.expr(left), sign)
        template = spell(expr.op, expr.dtype)
        if template and expr.op in _WRAPPING and expr.dtype in ("int32", "int64"):
            # NVRTC has no -fwrapv, and only unsigned arithmetic is sure to wrap as NumPy's does.
            operands = [f"(sr_uint){self.operand(operand)}" for operand in expr.operands]
            return f"({C_TYPES[expr.dtype]})({template.format(*operands)})"
        return super().apply(expr)

    def element(self, buffer: Buffer, index: Index) -> str:
        return self.packed.get((buffer, index)) or super().element(buffer, index)

    def offset(self, buffer: Buffer, index: Index) -> str:
        offset = super().offset(buffer, index)
        return f"({offset}) * sr_threads()" if buffer in self.interleaved else offset

    def alloc(self, alloc: Alloc) -> None:
        buffer = alloc.target
        assert isinstance(buffer, Buffer)
        if buffer.space == "stack":
            super().alloc(alloc)
            return
        pointer = f"{C_TYPES[buffer.dtype]}*"
        address = f"({pointer})(workspace + {self.offsets[buffer]})"
        if buffer in self.interleaved:
            address = f"({pointer})(spill + {self.offsets[buffer]} * sr_threads()) + sr_thread()"
        self.line(f"{pointer} {self.name(buffer)} = {address};")

    def release(self, release: Release) -> None:
        pass

    def check(self, check: Check) -> None:
        details = "".join(f", {self.expr(detail)}" for detail in check.details)
        with self.braces(f"if (!{self.operand(check.condition)})"):
            self.line(f"sr_fail(state, {check.site}{details});")
            self.line(self.on_failure)

    @contextlib.contextmanager
    def failing_apart(self, nest: Nest, vote: str) -> Iterator[None]:
        """Threads that fail inside wait for the others at its end, and then all leave together."""
        if not summarise(nest.body).fails:
            yield
            return
        outer, flag, label = self.on_failure, self.fresh("failed"), self.fresh("leave")
        self.on_failure = f"{{ {flag} = true; goto {label}; }}"
        self.line(f"bool {flag} = false;")
        with self.braces(""):
            yield
        self.on_failure = outer
        self.line(f"{label}: if ({vote.format(flag)}) {outer}")

    # Shared loops

    def combiner(self, op: str, dtype: str) -> str:
        type_ = C_TYPES[dtype]
        return f"[]({type_} a, {type_} b) {{ {self.update('a', op, 'b', dtype)} return a; }}"

    def team_loop(self, nest: Nest) -> None:
        private = {
            buffer: op
            for buffer, op in nest.reductions.items()
            if buffer.space == "stack" and buffer not in self.sums
        }
        # The lanes' shares of these are added in single precision, which a tree keeps accurate.
        widened = {
            buffer: self.name(buffer)
            for buffer in private
            if buffer.is_cell and only_adds_widened(nest.body, buffer)
        }
        totals = [
            (self.name(buffer) + ("" if buffer.is_cell else f"[{position}]"), buffer.dtype, op)
            for buffer, op in private.items()
            if buffer not in widened
            for position in range(buffer.static_size or 0)
        ]
        for total, dtype, op in totals:
            self.line(f"if (team.lane != 0) {total} = {self.expr(identity(op, dtype))};")
        for buffer in widened:
            self.names[buffer] = self.fresh("share")
            self.line(f"double {self.name(buffer)} = 0.0;")
        self.in_team = False
        with self.failing_apart(nest, "sr_any(team, {})"):
            if self.spans_grid and any(team_nests(nest.body)):
                self.rows_in_teams(nest, set(private))
            else:
                self.shared_loop(nest, "team.lane", "team.width", in_patches=self.spans_grid)
        self.in_team = True
        for total, dtype, op in totals:
            self.line(f"{total} = {self.reduced(total, op, dtype)};")
        for buffer, total in widened.items():
            share = f"(float){self.name(buffer)}"
            self.line(f"{total} += {self.reduced(share, 'add', 'float32')};")
            self.names[buffer] = total

    def rows_in_teams(self, nest: Nest, totals: set[Buffer]) -> None:
        """The whole launch breaks up into teams, whose threads keep their own `totals`."""
        assert self.row_width
        unsynced, self.unsynced = self.unsynced, set()
        self.spans_grid, self.in_team, self.sums = False, True, totals
        with self.braces(""):
            self.line(f"sr_team team = sr_team_of(SR_WIDTH({self.name(self.row_width)}));")
            self.shared_loop(nest, "sr_team_number(team)", "sr_teams(team)")
        self.spans_grid, self.unsynced, self.sums = True, unsynced, set()

    def reduced(self, value: str, op: str, dtype: str) -> str:
        """What the team's lanes get by combining each one's `value`."""
        if self.spans_grid:
            value += f", ({C_TYPES[dtype]}){self.operand(identity(op, dtype))}"
        return f"sr_reduce(team, {value}, {self.combiner(op, dtype)})"

    def shared_loop(self, nest: Nest, first: str, stride: str, in_patches: bool = False) -> None:
        """Runs the steps `first`, `first + stride`, ... of a nest."""
        outer = self.atomic
        self.atomic = outer | {buffer for buffer in nest.reductions if buffer.space == "heap"}
        packs = {} if self.in_team or self.interleaved else self.safe_packs(nest)
        length = pack_length(nest) if packs else 1
        innermost = nest.loops[-1]
        lead = Var(innermost.var.dtype, "lead") if length > 1 else innermost.var
        patch: dict[For, int] = {}
        if in_patches and (crossing := crossing_loop(nest)):
            patch = {innermost: _PATCH_STEPS, crossing: _PATCH_ROWS}
        spans = {loop: patch.get(loop, 1) for loop in nest.loops}
        spans[innermost] *= length
        counter = "sr_uint"
        if self.host_knows(*map(trips, nest.loops)):
            counter = "sr_step"
            padding = {loop: spans[loop] for loop in patch}
            self.variant.counts.append(tuple(trips(loop) + padding.get(loop, 0) for loop in spans))

        # A step's number has a digit for each loop, and last one for each side of a patch.
        digits = [
            (loop, f"({counter})sr_steps({self.affine(trips(loop))}, {span})", span)
            for loop, span in spans.items()
        ]
        digits += [(loop, str(side), spans[loop] // side) for loop, side in reversed(patch.items())]
        step, total = self.fresh("step"), " * ".join(count for _, count, _ in digits)
        self.lines.append("#pragma unroll 1")  # unrolled, it would cost a division and registers
        with self.braces(f"for ({counter} {step} = {first}; {step} < {total}; {step} += {stride})"):
            if first == "team.lane":  # only loops inside another have addresses to hoist
                step = f"sr_hidden({step})"
            terms: dict[For, list[str]] = {loop: [] for loop in nest.loops}
            for depth, (loop, count, scale) in reversed(list(enumerate(digits))):
                digit = f"{step} % {count}" if depth else step
                terms[loop].append(digit if scale == 1 else f"{digit} * {scale}")
                if depth:
                    rest = self.fresh("rest")
                    self.line(f"{counter} {rest} = {step} / {count};")
                    step = rest
            for loop, parts in terms.items():
                name = self.name(lead if loop is innermost else loop.var)
                start = "" if loop.start == ZERO else f" + {self.operand(loop.start)}"
                self.line(f"sr_int {name} = (sr_int)({' + '.join(parts)}){start};")
                if loop in patch:
                    self.line(f"if ({name} >= {self.affine(loop.stop)}) continue;")
            if length > 1:
                self.packed_body(nest, packs, lead, length)
            else:
                self.repeated(nest.body)
        self.atomic = outer

    def safe_packs(self, nest: Nest) -> dict[Element, Pack]:
        """A pack may hold elements that the loop skips, but none that other threads write."""
        return {
            element: pack
            for element, pack in packs_of(nest).items()
            if element[0] not in self.atomic
            and (pack.certain or resource(element[0]) not in self.written)
        }

    def packed_body(self, nest: Nest, packs: dict[Element, Pack], lead: Var, length: int) -> None:
        loop, item = nest.loops[-1], self.fresh("item")
        left = self.affine(loop.stop - lead)
        may_be_whole = loop.start == ZERO and self.host_knows(loop.stop)
        if may_be_whole:
            self.variant.multiples.append((loop.stop, length))
        stores = []
        items = {}
        for (buffer, index), pack in packs.items():
            name = self.fresh(buffer.hint)
            at = tuple(position.substitute({loop.var: Affine.of(lead)}) for position in index)
            address = f"&{self.element(buffer, at)}"
            value, whole = "{}", "false"
            in_step = pack.certain and buffer.strides is None and index[-1] == Affine.of(loop.var)
            if may_be_whole and in_step and self.host_knows(buffer.shape[-1]):
                if len(index) > 1:
                    self.variant.multiples.append((buffer.shape[-1], length))
                whole = "SR_WHOLE"
            if pack.loaded:
                valid = self.valid_items(buffer, at, pack, left)
                value = f"sr_load<{length}, {whole}>({address}, {valid})"
            self.line(f"sr_pack<{C_TYPES[buffer.dtype]}, {length}> {name} = {value};")
            items[buffer, index] = f"{name}.item[{item}]"
            if pack.stored:
                stores.append(f"sr_store<{whole}>({address}, {name}, {left});")
        self.packed = items
        for total in nest.reductions:
            if total.is_cell and only_adds_widened(nest.body, total):
                self.pack_sums[total] = self.fresh("sum")
                self.line(f"float {self.pack_sums[total]} = -0.0f;")  # which adding leaves out
        self.lines.append("#pragma unroll")
        with self.braces(f"for (int {item} = 0; {item} < {length}; {item}++)"):
            self.line(f"sr_int {self.name(loop.var)} = {self.name(lead)} + {item};")
            inside = f"{self.name(loop.var)} < {self.affine(loop.stop)}"
            with self.braces(f"if (SR_WHOLE || {inside})" if may_be_whole else f"if ({inside})"):
                self.block(nest.body)
        for total, name in self.pack_sums.items():
            self.line(f"{self.name(total)} += {name};")
        self.packed, self.pack_sums = {}, {}
        for store in stores:
            self.line(store)

    def valid_items(self, buffer: Buffer, at: Index, pack: Pack, left: str) -> str:
        """The range of a pack's items that lie inside its buffer."""
        if pack.certain:
            return f"0, {left}"
        others = [pair for axis, pair in enumerate(zip(at, buffer.shape)) if axis != pack.axis]
        inside = all_of(nonnegative(gap) for i, extent in others for gap in (i, extent - i - 1))
        last = self.affine(buffer.shape[pack.axis] - at[pack.axis])
        last = f"{self.operand(inside)} ? {last} : 0" if others else last
        return f"{self.affine(-at[pack.axis])}, {last}"
