"""Splits a loop program into the host's statements and the kernels that it launches.

Device work is gathered into one open kernel for as long as that is sound. The host's own
statements do not close it unless they depend on it, so they run ahead of its launch.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Container

from srcad_codegen.cuda.arithmetic import fuse_products
from srcad_codegen.cuda.bounds import Bounds, largest, product
from srcad_codegen.cuda.commands import (
    Fetch,
    Launch,
    LayoutCallback,
    ListClose,
    ListOpen,
    Query,
    TwinCallback,
)
from srcad_codegen.cuda.cooperation import for_whole_device, row_nests
from srcad_codegen.cuda.kernel_plans import Grid, Guesses, Kernel, Plan
from srcad_codegen.cuda.nests import (
    Nest,
    can_share,
    conflict,
    has_wide_loop,
    is_wide,
    nest_of,
    remove_statements,
    routines_as_loops,
    team_nests,
    temporaries,
    trips,
    widest_work,
)
from srcad_codegen.cuda.packs import pack_length
from srcad_codegen.cuda.pairs import split_pairs, visits_pairs
from srcad_codegen.cuda.placement import Placement, Where, boxed_results, is_boxed
from srcad_codegen.cuda.reductions import column_sums_in_chunks, sums_in_cells
from srcad_codegen.cuda.scatters import scatter_in_passes, scatter_target
from srcad_codegen.ir import commands
from srcad_codegen.ir.dependence import WORLD, Name, Summary, resource, summarise
from srcad_codegen.ir.expressions import (
    FALSE,
    INT,
    ONE,
    Affine,
    Apply,
    Buffer,
    Expr,
    Load,
    Var,
    View,
    all_of,
    leaves,
)
from srcad_codegen.ir.statements import (
    Alloc,
    Block,
    Check,
    Command,
    For,
    Handle,
    If,
    Let,
    Operand,
    Release,
    ScalarType,
    Statement,
    Store,
    While,
    blocks,
)

_MOST_NAMES = 200  # in an open kernel; parameters are limited to 4 KiB
_UNKNOWN_EXTENT = Affine((), 1 << 20)  # guessed for sizing a launch, which any guess leaves correct


def is_self_contained(command: Command) -> bool:
    """Whether a callback has no effect and no use for the device, so that it need not wait."""
    numbers_only = not any(isinstance(operand, View | Handle) for operand in command.operands)
    return type(command) is commands.Callback and numbers_only and not command.is_observable


def plan(block: Block, guesses: Guesses) -> Plan:
    planner = _Planner(Placement(block, rows_in_teams=guesses.many_rows is not None), guesses)
    body = planner.host_block(lambda: planner.add_all(block))
    fuse_products(body, [part for kernel in planner.kernels for part in kernel.statements])
    return Plan(body, planner.kernels, planner.fetched, planner.placement.tables)


class _Planner:
    def __init__(self, placement: Placement, guesses: Guesses) -> None:
        self.placement, self.guesses = placement, guesses
        self.summary = placement.summary
        self.remote: set[Name] = {name for name in placement.remote if isinstance(name, Buffer)}
        self.kernels: list[Kernel] = []
        self.fetched: list[Name] = []
        self.formulas: dict[Var, Let] = {}  # of the device's integers that the host can work out
        self.host: Block = []
        self.open = Kernel()  # its epilogue is scalar glue that may yet open the next kernel
        self.releases: list[Release] = []
        self.has_unnamed_writes = False  # the open kernel writes what a handle refers to

    def host_block(self, fill: Callable[[], None]) -> Block:
        self.launch()
        outer, remote = self.host, set(self.remote)
        self.host = []
        fill()
        self.launch()
        block, self.host = self.host, outer
        self.remote |= remote  # what was fetched inside is not known after
        return block

    def launch(self, keep: Container[Name] = ()) -> None:
        """Closes the open kernel, and releases what was waiting for it, except `keep`."""
        kernel, self.open = self.open, Kernel()
        self.has_unnamed_writes = False
        if kernel.statements:
            defined = {part.var for part in kernel.statements if isinstance(part, Let)}
            kernel.remote = self.remote & (summarise(kernel.statements).names.keys() | defined)
            self.host.append(Launch(kernel=len(self.kernels)))
            self.kernels.append(kernel)
        self.host += [release for release in self.releases if release.target not in keep]
        self.releases = [release for release in self.releases if release.target in keep]

    def is_open(self, name: Name) -> bool:
        """Whether the open kernel mentions `name`."""
        summaries = map(self.summary, self.open.statements)
        return any(name in summary.names or name in summary.defined for summary in summaries)

    def needs_device(self, expr: Expr) -> bool:
        return self.placement.needs_device(expr, self.remote)

    def on_host(self, expr: Expr) -> Expr:
        """`expr` in a form that the host can compute, after waiting for the device if it must."""
        if not self.placement.host_can_compute(expr):
            var = Var(expr.dtype)
            self.add(Let(var, expr))
            expr = var
        for leaf in dict.fromkeys(leaves(expr)):
            name = leaf.buffer if isinstance(leaf, Load) else leaf
            if isinstance(name, Var) and name in self.remote and name in self.formulas:
                # What it comes from may be here already, or be needed again.
                let = self.formulas[name]
                self.on_host(let.value)
                for glue in self.open.prologue, self.open.epilogue:
                    remove_statements(glue, [let])
                self.host.append(Let(name, let.value))
                self.remote.remove(name)
            elif name in self.remote:
                self.launch()
                self.host.append(Fetch(operands=(leaf,)))
                self.fetched.append(name)
                if isinstance(name, Var):
                    self.remote.remove(name)
        return expr

    def known(self, size: Expr | None) -> Expr | None:
        """`size`, if the host can have it without waiting."""
        return None if size is None or self.needs_device(size) else size

    def ask_host(self, function: str, dtype: str, *operands: Expr) -> Var:
        answer = Var(dtype, function)
        self.host.append(Query((answer,), operands, function=function))
        return answer

    # Statements

    def add_all(self, block: Block) -> None:
        for statement in block:
            self.add(statement)

    def add(self, statement: Statement) -> None:
        match statement:
            case Let(var, value) if self.needs_device(value):
                self.remote.add(var)
                reads_memory = any(isinstance(leaf, Load) for leaf in leaves(value))
                are_indices = all(leaf.dtype == INT for leaf in (var, *leaves(value)))
                if are_indices and not reads_memory and self.placement.host_can_compute(value):
                    self.formulas[var] = statement
                self.glue(statement)
            case Store(buffer, index) if self.needs_device(Load(buffer, index)):
                self.glue(statement)
            case Store(buffer):
                if self.is_open(buffer):
                    self.launch()
                self.host.append(statement)
            case Check():
                self.check(statement)
            case Alloc(Buffer() as buffer) if not buffer.is_cell:
                buffer.space = "heap"
                for extent in buffer.shape:
                    self.on_host(extent)
                self.host.append(statement)
            case Alloc(target) if target in self.remote:
                pass
            case Release(target) if self.is_open(target):
                self.releases.append(statement)
            case Command():
                self.command(statement)
            case For() | While() | If():
                self.control(statement)
            case _:
                self.host.append(statement)

    def check(self, check: Check) -> None:
        if self.needs_device(check.condition):
            self.glue(check)
            return
        if any(WORLD in self.summary(statement).uses for statement in self.open.statements):
            self.launch()  # its failures and its writes to the caller's arrays come first

        def fail() -> None:
            details = tuple(map(self.on_host, check.details))
            self.host.append(dataclasses.replace(check, details=details))

        if any(self.needs_device(detail) for detail in check.details):
            self.host_branch(check.condition, lambda: None, fail)
        else:
            fail()

    def control(self, statement: For | While | If) -> None:
        where = self.placement.where(statement)
        if where is Where.HOST:
            self.host_control(statement)
        elif where is Where.KERNEL:
            self.in_kernel(statement)
        elif where is Where.BY_ROWS:
            assert isinstance(statement, For)
            self.rows(statement)
        else:
            assert not isinstance(statement, If)
            work = widest_work(blocks(statement)[0], Bounds([statement]))
            # Sizes that only the device knows would otherwise cost a wait in every iteration.
            small: Expr = self.ask_host("is_small", "bool", self.known(work) or ONE)
            if isinstance(statement, For) and is_wide(statement):
                small = self.has_many_rows([nest_of(statement)], Bounds([statement])) or small
            whole = routines_as_loops(statement)
            if together := for_whole_device(statement):
                self.host_branch(
                    small, lambda: self.in_kernel(whole), lambda: self.large(statement, together)
                )
            elif self.guesses.small_loops is None:
                self.host_branch(
                    small, lambda: self.in_kernel(whole), lambda: self.host_control(statement)
                )
            else:
                self.host.append(Check(small, self.guesses.small_loops))
                self.in_kernel(whole)

    def rows(self, loop: For) -> None:
        """A team for each row, or else the whole device for one row after another."""
        many = self.has_many_rows([nest_of(loop)], Bounds([loop]))
        self.unless_few_rows(many, loop, lambda: self.in_kernel(routines_as_loops(loop)))

    def large(self, loop: For | While, together: Statement) -> None:
        """A loop over large arrays, which is `together` if the whole device runs it at once."""
        many = self.has_many_rows(row_nests([together]), Bounds([together]))
        self.unless_few_rows(many, loop, lambda: self.cooperate(together))

    def unless_few_rows(
        self, many: Expr | None, loop: For | While, in_teams: Callable[[], None]
    ) -> None:
        if many is None:
            in_teams()
        elif self.guesses.many_rows is None:
            self.host_branch(many, in_teams, lambda: self.host_control(loop))
        else:
            self.host.append(Check(many, self.guesses.many_rows))
            in_teams()

    def has_many_rows(self, nests: list[Nest], bounds: Bounds) -> Expr | None:
        """Whether a team for each row suits all the nests, if the host can tell for any."""
        answers = []
        for nest in nests:
            count = self.known(bounds.size(map(trips, nest.loops)))
            work = self.known(widest_work(nest.body, bounds))
            if count is not None and work is not None:
                answers.append(self.ask_host("suits_teams", "bool", count, work))
        return all_of(answers) if answers else None

    def host_branch(
        self, condition: Expr, body: Callable[[], None], otherwise: Callable[[], None]
    ) -> None:
        branch = If(self.on_host(condition), self.host_block(body), self.host_block(otherwise))
        self.host.append(branch)

    def host_control(self, statement: For | While | If) -> None:
        if isinstance(statement, If):
            branch = statement
            self.host_branch(
                branch.condition,
                lambda: self.add_all(branch.body),
                lambda: self.add_all(branch.otherwise),
            )
            return
        if self.guesses.small_loops is not None:
            self.host.append(Check(FALSE, self.guesses.small_loops))

        def iteration() -> None:
            self.add_all(statement.body)
            if statement.until:
                self.on_host(Load(statement.until))

        if isinstance(statement, For):
            self.on_host(statement.start)
            self.on_host(statement.stop)
        else:
            self.on_host(Load(statement.until))
        loop = dataclasses.replace(statement, body=self.host_block(iteration))
        self.host.append(loop)

    def command(self, command: Command) -> None:
        operands = tuple(self.operand(command, k) for k in range(len(command.operands)))
        boxes = {var: Buffer(var.dtype, hint=var.hint) for var in boxed_results(command)}
        results = tuple(boxes.get(r, r) if isinstance(r, Var) else r for r in command.results)
        command = dataclasses.replace(command, operands=operands, results=results)
        if isinstance(command, commands.Routine):
            if conflict(summarise(self.open.statements), summarise([command])):
                self.launch()
        elif isinstance(command, LayoutCallback):
            self.pass_reference(command)
        elif isinstance(command, commands.Callback | commands.Output | ListOpen | ListClose):
            if not is_self_contained(command):
                self.launch()
        elif not isinstance(command, commands.Reshape):
            self.pass_reference(command)
        self.host.append(command)
        self.add_all([Let(var, Load(box)) for var, box in boxes.items()])

    def pass_reference(self, command: Command) -> None:
        """An array that comes back under a new name must not seem independent of its writer."""
        views = [operand for operand in command.operands if isinstance(operand, View)]
        if views and not self.has_unnamed_writes:
            written = summarise(self.open.statements).written()
            self.has_unnamed_writes = any(resource(view.buffer) in written for view in views)
        if self.has_unnamed_writes and any(isinstance(r, Buffer) for r in command.results):
            self.launch()

    def operand(self, command: Command, position: int) -> Operand:
        operand = command.operands[position]
        if isinstance(operand, View):
            for extent in operand.shape + operand.origin:
                self.on_host(extent)
        if isinstance(operand, View | Handle):
            return operand
        boxed = is_boxed(operand.dtype) and isinstance(
            command, commands.ListAppend | commands.ListSet
        )
        if isinstance(command, commands.Output | TwinCallback):
            boxed = is_boxed(operand.dtype) and self.needs_device(operand)
        if isinstance(command, commands.Output):
            type_ = command.types[position]
            if isinstance(type_, ScalarType) and not type_.weak:
                boxed = True  # as CuPy gives what NumPy gives as a scalar
        if not boxed:
            return self.on_host(operand)
        box = Buffer(operand.dtype, hint="box")
        self.add_all([Alloc(box), Store(box, (), operand)])
        return View.whole(box)

    # Kernels

    def in_kernel(self, statement: Statement) -> None:
        if isinstance(statement, For) and (target := scatter_target(statement)):
            writers, passes = scatter_in_passes(statement, target)
            self.add(Alloc(writers))
            for loop in passes:
                self.grid(loop)
            self.add(Release(writers))
            return
        for part in _without_atomics(statement):
            if isinstance(part, Alloc) and _is_cell(part.target):
                self.remote.add(part.target)
            elif isinstance(part, For) and can_share(part):
                self.grid(part)
            elif blocks(part):
                self.glue(part)
            else:
                self.add(part)

    def cooperate(self, loop: Statement) -> None:
        """One launch for a loop over large arrays, with a barrier where a kernel would end."""
        workspace, bounds = self.workspace(loop), Bounds([loop])
        self.launch()
        counts = [self.steps(nest, bounds) for nest in team_nests([loop])]
        rows = row_nests([loop])
        width = self.team_width([part for nest in rows for part in nest.body], bounds)
        if width:
            counts += [product([self.steps(nest, bounds), Affine.of(width)]) for nest in rows]
        self.open = Kernel(epilogue=[loop], workspace=workspace, cooperating=largest(counts))
        self.open.row_width = width
        self.launch()

    def team_width(self, row: Block, bounds: Bounds) -> Var | None:
        extents = [self.steps(inner, bounds) for inner in team_nests(row)]
        return self.ask_host("team_width", INT, largest(extents)) if extents else None

    def workspace(self, statement: Statement) -> dict[Buffer, Expr]:
        sizes = {}
        if buffers := temporaries([statement]):
            bounds = Bounds([statement])
            for buffer in buffers:
                size = bounds.size(buffer.shape)
                assert size is not None
                sizes[buffer] = self.on_host(size)
        return sizes

    def is_full(self) -> bool:
        summaries = [self.summary(statement) for statement in self.open.statements]
        if sum(len(summary.names) for summary in summaries) <= _MOST_NAMES:
            return False
        return len(summarise(self.open.statements).names) > _MOST_NAMES

    def glue(self, statement: Statement) -> None:
        workspace = self.workspace(statement)
        if workspace and (self.open.grids or self.open.workspace):
            self.launch()
        self.open.workspace |= workspace
        self.open.epilogue.append(statement)
        if len(self.open.epilogue) % 32 == 0 and self.is_full():
            self.launch()

    def grid(self, loop: For) -> None:
        workspace = self.workspace(loop)
        prologue = self.take_prologue(loop)
        arriving, running = summarise([*prologue, loop]), summarise(self.open.loops)
        if (
            self.open.epilogue
            or (workspace and self.open.workspace)
            or running.fails
            or conflict(running, arriving)
            or conflict(summarise(self.open.prologue), _in_memory(loop))
            or self.is_full()
        ):
            self.launch(keep=arriving.names)

        nest, bounds = nest_of(loop), Bounds([loop])
        width, count = self.team_width(nest.body, bounds), self.steps(nest, bounds)
        if width and visits_pairs(nest):
            width = self.ask_host("call.pair_width", INT, width, count)
        self.open.prologue += prologue
        self.open.grids.append(Grid(loop, count, width, bool(workspace)))
        self.open.workspace |= workspace

    def steps(self, nest: Nest, bounds: Bounds) -> Expr:
        """About how many steps threads take over a nest, given that one step may move a pack."""
        size = self.known(bounds.size(map(trips, nest.loops))) or _UNKNOWN_EXTENT
        length = pack_length(nest)
        if length == 1:
            return size
        rounded_up = Apply("add", (size, Affine((), length - 1)), INT)
        return Apply("floor_divide", (rounded_up, Affine((), length)), INT)

    def take_prologue(self, loop: For) -> Block:
        """Removes the last of the open kernel's glue, as far as every thread can repeat it."""
        glue, memory = self.open.epilogue, _in_memory(loop)
        split = len(glue)
        while split:
            summary = self.summary(glue[split - 1])
            if summary.loops or not all(map(_is_cell, summary.written())):
                break
            if conflict(summary, memory) or temporaries([glue[split - 1]]):
                break
            split -= 1
        self.open.epilogue = glue[:split]
        return glue[split:]


def _without_atomics(statement: Statement) -> Block:
    """Statements that do the same, and leave as little to atomics as they can."""
    if not has_wide_loop([statement]):
        return [statement]
    result: Block = []
    for part in sums_in_cells([statement]):
        if isinstance(part, For) and is_wide(part):
            rows, *transposed = split_pairs(part)
            result += [*column_sums_in_chunks(rows), *transposed]
        else:
            result.append(part)
    return result


def _is_cell(place: object) -> bool:
    return isinstance(place, Buffer) and place.is_cell


def _in_memory(loop: For) -> Summary:
    """A loop's summary without its cells, which threads do not share."""
    summary = summarise([loop])
    summary.uses = {place: use for place, use in summary.uses.items() if not _is_cell(place)}
    return summary
