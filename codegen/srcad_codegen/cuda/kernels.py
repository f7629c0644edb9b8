"""Prints a plan's kernels as one CUDA translation unit."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib.resources
from collections.abc import Iterator

from srcad_codegen.cuda.kernel_plans import Grid, Kernel, Plan
from srcad_codegen.cuda.nests import Nest, team_nests
from srcad_codegen.cuda.teams import TeamPrinter, Variant
from srcad_codegen.ir.dependence import Name, resource, summarise
from srcad_codegen.ir.expressions import Buffer, Load, Var, leaves
from srcad_codegen.ir.operations import C_TYPES, identity, kind
from srcad_codegen.ir.statements import Store

BLOCK = 128  # threads; the launcher has the same number
FIRST_SLOT = 5  # of the call's state, after the failure and the count of finished blocks
MOST_PARAMETERS = 500
_MOST_BINNED = 4  # arrays in one kernel, each of which takes shared memory

_PRELUDE = f"""\
#define SR_INLINE static __device__ __forceinline__
#define SR_BLOCK {BLOCK}
typedef long long sr_int;
"""


class TooManyParameters(Exception):
    pass


@dataclasses.dataclass
class Entry:
    """A kernel's parameters are the call's state, `arguments`, and then what the launcher adds:
    an array of partial results for each of `sums`, the workspace's address and layout, and the
    place where the blocks of a cooperative kernel meet.
    """

    name: str
    arguments: list[Var | Buffer]
    sums: list[str]  # dtypes
    uses_state: bool
    variant: Variant


@dataclasses.dataclass
class Unit:
    source: str
    entries: list[Entry]
    slots: dict[Name, int]
    state_size: int
    may_fail: bool


def package_text(path: str) -> str:
    return importlib.resources.files("srcad_codegen").joinpath(path).read_text(encoding="utf-8")


def print_kernels(plan: Plan) -> Unit:
    imports = [_imports(kernel) for kernel in plan.kernels]
    slots: dict[Name, int] = {}
    size = FIRST_SLOT
    for name in [*(name for names in imports for name in names), *plan.fetched]:
        if name not in slots:
            assert isinstance(name, Var | Buffer)
            words = 2 if name.dtype == "complex128" else 1
            slots[name] = size + -size % words
            size = slots[name] + words
    parts = [
        _PRELUDE,
        package_text("runtime/elementwise.h"),
        package_text("cuda/runtime/device.cuh"),
    ]
    entries = []
    may_fail = any(summarise(kernel.statements).fails for kernel in plan.kernels)
    for number, kernel in enumerate(plan.kernels):
        printer = _KernelPrinter(kernel, slots, imports[number], may_fail)
        entries.append(printer.entry(number))
        parts.append("\n".join(printer.lines) + "\n")
    return Unit("\n".join(parts), entries, slots, size, may_fail)


def _imports(kernel: Kernel) -> list[Name]:
    """The device scalars whose earlier values a kernel needs."""
    known: set[Name] = set()
    needed: dict[Name, None] = {}
    for statement in kernel.statements:
        summary = summarise([statement])
        match statement:
            case Store(buffer, (), value, None) if Load(buffer) not in leaves(value):
                known.add(buffer)
        needed.update({name: None for name in summary.names if name in kernel.remote - known})
        known |= summary.defined
    return list(needed)


class _KernelPrinter(TeamPrinter):
    def __init__(
        self, kernel: Kernel, slots: dict[Name, int], imports: list[Name], may_fail: bool
    ) -> None:
        super().__init__()
        self.kernel, self.slots, self.imports, self.may_fail = kernel, slots, imports, may_fail
        self.summary = summarise(kernel.statements)
        self.written = set(self.summary.written()) | set(kernel.workspace)
        changed = self.written | self.summary.defined
        self.exports = [name for name in slots if name in kernel.remote and name in changed]
        self.totals = {
            buffer: op
            for grid in kernel.grids
            for buffer, op in grid.nest.reductions.items()
            if buffer.space == "stack"
        }
        self.offsets = {buffer: self.fresh("offset") for buffer in kernel.workspace}
        self.spare_bins = _MOST_BINNED
        self.finishes = bool(kernel.epilogue or self.exports or self.totals)

    def entry(self, number: int) -> Entry:
        kernel = self.kernel
        names = [name for name in self.summary.names if isinstance(name, Var | Buffer)]
        buffers = [name for name in names if isinstance(name, Buffer)]
        for buffer in buffers:
            extents = buffer.shape + (buffer.strides or ())
            names += [var for extent in extents for var in extent.variables()]
        names += kernel.widths
        arguments = [name for name in dict.fromkeys(names) if name not in kernel.remote]
        self.arguments = arguments
        partials = {total: self.fresh("partials") for total in self.totals}

        parameters = ["sr_int* state", *map(self.parameter, arguments)]
        parameters += [f"{C_TYPES[total.dtype]}* {name}" for total, name in partials.items()]
        if kernel.workspace:
            parameters += ["unsigned char* spill", "sr_int bytes"]
            parameters += [f"sr_int {offset}" for offset in self.offsets.values()]
        if kernel.cooperating:
            parameters.append("sr_uint* meeting")
        if len(parameters) > MOST_PARAMETERS:
            raise TooManyParameters
        outputs = [buffer.hint for buffer in buffers if resource(buffer) in self.written]
        name = f"kernel{number}_{self.fresh(outputs[0] if outputs else 'check').rpartition('_')[0]}"
        bounds = "SR_ROW_BOUNDS" if any(grid.width for grid in kernel.grids) else "SR_BLOCK, 1"
        heading = f'extern "C" __global__ void __launch_bounds__({bounds}) {name}('
        with self.braces(heading + _wrapped(parameters) + ")"):
            self.body(partials)
        state = self.may_fail or bool(
            self.imports or self.exports or (self.finishes and kernel.grids)
        )
        return Entry(name, arguments, [total.dtype for total in partials], state, self.variant)

    def parameter(self, named: Var | Buffer) -> str:
        type_ = C_TYPES[named.dtype]
        if isinstance(named, Var) or named.is_cell:
            return f"{type_} {self.name(named)}"
        if resource(named) in self.written:
            # With __restrict__ the compiler may keep a value across a barrier.
            return f"{type_}* {self.name(named)}"
        return f"const {type_}* __restrict__ {self.name(named)}"

    def slot(self, named: Name) -> str:
        assert isinstance(named, Var | Buffer)
        return f"*({C_TYPES[named.dtype]}*)(state + {self.slots[named]})"

    def body(self, partials: dict[Buffer, str]) -> None:
        kernel = self.kernel
        if kernel.cooperating:
            self.start_grid()
        elif self.may_fail:
            self.line("if (sr_has_failed(state)) return;")
        shared = next(team_nests(kernel.epilogue), None) is not None
        if not (kernel.grids or shared):
            self.line("if (threadIdx.x != 0) return;")
        for named in self.summary.names:
            if named in kernel.remote:
                assert isinstance(named, Var | Buffer)
                value = f" = {self.slot(named)}" if named in self.imports else ""
                self.line(f"{C_TYPES[named.dtype]} {self.name(named)}{value};")
        self.block(kernel.prologue)
        if kernel.grids:
            self.grids(partials)
        if not self.finishes:
            return
        if not kernel.cooperating and (shared or kernel.workspace and not kernel.grids):
            self.start_team("SR_BLOCK", with_workspace=not kernel.grids)
        if kernel.grids and not shared:
            self.line("if (threadIdx.x != 0) return;")
        self.in_team = shared
        self.block(kernel.epilogue)
        if shared and self.exports:
            self.sync()  # every lane has read the old values
            self.line("if (team.lane != 0) return;")
        for named in self.exports:
            self.line(f"{self.slot(named)} = {self.name(named)};")

    def start_grid(self) -> None:
        self.spans_grid, self.row_width = True, self.kernel.row_width
        self.line("sr_grid team = sr_grid_of(meeting);")
        if self.may_fail:
            # A block that left by itself would keep the others waiting.
            self.line("if (sr_any(team, sr_has_failed(state))) return;")
        if self.kernel.workspace:
            self.line("char* workspace = (char*)spill;")

    def start_team(self, width: str, with_workspace: bool) -> None:
        self.line(f"sr_team team = sr_team_of({width});")
        if with_workspace and self.kernel.workspace:
            self.line("char* workspace = sr_workspace(team, spill, bytes);")

    def grids(self, partials: dict[Buffer, str]) -> None:
        cells = {total: self.name(total) for total in self.totals}
        for total, op in self.totals.items():
            self.names[total] = self.fresh("own")
            start = self.expr(identity(op, total.dtype))
            self.line(f"{C_TYPES[total.dtype]} {self.name(total)} = {start};")
        self.sums = set(self.totals)
        for grid in self.kernel.grids:
            with self.in_bins(grid.nest), self.failing_apart(grid.nest, "__syncthreads_or({})"):
                self.grid(grid)
        self.sums = set()
        for total, op in self.totals.items():
            own, combiner = self.name(total), self.combiner(op, total.dtype)
            self.line(f"{own} = sr_reduce(sr_team_of(SR_BLOCK), {own}, {combiner});")
            self.line(f"if (threadIdx.x == 0) {partials[total]}[blockIdx.x] = {own};")
        self.names.update(cells.items())
        if self.finishes:
            self.line("if (!sr_is_last_block(state)) return;")
        for total, op in self.totals.items():
            start = f"({C_TYPES[total.dtype]}){self.operand(identity(op, total.dtype))}"
            own, combiner = self.fresh("all"), self.combiner(op, total.dtype)
            combined = f"sr_reduce_blocks({partials[total]}, {start}, {combiner})"
            self.line(f"{C_TYPES[total.dtype]} {own} = {combined};")
            self.line(self.update(self.name(total), op, own, total.dtype))

    @contextlib.contextmanager
    def in_bins(self, nest: Nest) -> Iterator[None]:
        """A block adds into its own copy of a scatter's target, if that turns out to be small."""
        sizes = {}
        for buffer, op in nest.reductions.items():
            is_plain = buffer.space == "heap" and buffer.strides is None
            is_sum = op == "add" and kind(buffer.dtype) != "c"
            if is_plain and is_sum and self.host_knows(*buffer.shape) and self.spare_bins:
                self.spare_bins -= 1
                self.bins[buffer] = bins = self.fresh("bins")
                sizes[buffer] = " * ".join(["(sr_int)1", *map(self.operand, buffer.shape)])
                self.line(f"__shared__ sr_bins<{C_TYPES[buffer.dtype]}> {bins};")
                self.line(f"bool {bins}_used = sr_open_bins({bins}, {sizes[buffer]});")
        yield
        for buffer, size in sizes.items():
            bins = self.bins.pop(buffer)
            self.line(f"if ({bins}_used) sr_empty_bins({bins}, {self.name(buffer)}, {size});")

    def grid(self, grid: Grid) -> None:
        with self.braces("") if grid.width else contextlib.nullcontext():
            if grid.width is None:
                self.interleaved = self.kernel.workspace if grid.has_workspace else ()
                self.shared_loop(grid.nest, "sr_thread()", "sr_threads()", in_patches=True)
                self.interleaved = ()
                return
            self.start_team(f"SR_WIDTH({self.name(grid.width)})", with_workspace=grid.has_workspace)
            self.in_team = True
            self.shared_loop(grid.nest, "sr_team_number(team)", "sr_teams(team)")
            self.in_team, self.unsynced = False, set()


def _wrapped(parameters: list[str]) -> str:
    lines = [""]
    for parameter in parameters:
        if lines[-1] and len(lines[-1]) + len(parameter) > 88:
            lines.append("")
        lines[-1] += f" {parameter},"
    return "".join(f"\n       {line}" for line in lines).rstrip(",")
