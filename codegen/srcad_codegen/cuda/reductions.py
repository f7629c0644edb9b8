"""Rewrites reductions into memory so that only true scatters are left to atomics."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator

from srcad_codegen.cuda.arithmetic import operands_of
from srcad_codegen.cuda.bounds import integer, largest, product
from srcad_codegen.cuda.commands import Query
from srcad_codegen.cuda.nests import Nest, has_wide_loop, is_wide, memory_reductions, trips
from srcad_codegen.ir.dependence import mark_parallel, summarise, verdict
from srcad_codegen.ir.expressions import (
    BOOL,
    INT,
    ZERO,
    Affine,
    Apply,
    Buffer,
    Expr,
    Index,
    Load,
    Var,
    cell,
)
from srcad_codegen.ir.operations import identity
from srcad_codegen.ir.rewrite import Rewriter, loops_over
from srcad_codegen.ir.statements import (
    Alloc,
    Block,
    For,
    If,
    Let,
    Parallel,
    Release,
    Store,
    blocks,
    walk,
)

_RUN = 32  # rows that may be summed in single precision


def _redirect(block: Block, move: Callable[[Store], Store]) -> None:
    for position, statement in enumerate(block):
        if isinstance(statement, Store):
            block[position] = move(statement)
        for inner in blocks(statement):
            _redirect(inner, move)


def _start(total: Buffer, op: str) -> Block:
    return [Alloc(total), Store(total, (), identity(op, total.dtype))]


def _flush(total: Buffer, buffer: Buffer, index: Index, op: str) -> If:
    """If no iteration reached the original store, its index may be out of range."""
    changed = Apply("not_equal", (Load(total), identity(op, total.dtype)), BOOL)
    return If(changed, [Store(buffer, index, Load(total), op)])


def sums_in_cells(block: Block) -> Block:
    """A copy in which a wide loop that combines into one fixed element does so in a cell."""
    block = _in_cells(Rewriter().block(block))
    mark_parallel(block)
    return block


def _in_cells(block: Block) -> Block:
    result: Block = []
    for statement in block:
        totals = _fixed_totals(statement) if isinstance(statement, For) else {}
        for inner in blocks(statement):
            inner[:] = _in_cells(inner)
        for (_, _, op), total in totals.items():
            result += _start(total, op)
        result.append(statement)
        result += [_flush(total, *element) for element, total in totals.items()]
    return result


def _fixed_totals(loop: For) -> dict[tuple[Buffer, Index, str], Buffer]:
    totals: dict[tuple[Buffer, Index, str], Buffer] = {}
    if not (is_wide(loop) and (reductions := memory_reductions(loop))):
        return totals
    varying = summarise([loop]).defined

    def move(store: Store) -> Store:
        fixed = all(varying.isdisjoint(position.variables()) for position in store.index)
        if not (fixed and store.buffer in reductions):
            return store
        element = store.buffer, store.index, reductions[store.buffer]
        total = totals.setdefault(element, cell(store.buffer.dtype, store.buffer.hint))
        return Store(total, (), store.value, store.combine)

    _redirect(loop.body, move)
    return totals


@dataclasses.dataclass(frozen=True)
class _Columns:
    """The part of a buffer that every row combines into: whole axes where `index` has None."""

    buffer: Buffer
    index: tuple[Affine | None, ...]
    op: str

    @property
    def axes(self) -> tuple[int, ...]:
        return tuple(axis for axis, position in enumerate(self.index) if position is None)

    @property
    def shape(self) -> Index:
        return tuple(self.buffer.shape[axis] for axis in self.axes)

    def at(self, columns: list[Var]) -> Index:
        free = iter(columns)
        return tuple(position or Affine.of(next(free)) for position in self.index)


def column_stores(rows: For, body: Block) -> dict[Store, _Columns]:
    """The stores that reach the same elements in every row, by way of inner loops."""
    counters = {statement.var for statement in walk(rows.body) if isinstance(statement, For)}
    by_row = (summarise(body).defined | {rows.var}) - counters
    reductions = memory_reductions(rows)
    found = {}
    for store in walk(body):
        if isinstance(store, Store) and store.buffer in reductions:
            variables = [position.variables() for position in store.index]
            index = [p if counters.isdisjoint(v) else None for p, v in zip(store.index, variables)]
            if None in index and all(map(by_row.isdisjoint, variables)):
                found[store] = _Columns(store.buffer, tuple(index), reductions[store.buffer])
    return found


def column_sums_in_chunks(loop: For) -> Block:
    """Deals the rows of a column reduction into chunks, each with partial results of its own.

    A second loop combines the chunks. `loop` is used up.
    """
    kept: list[For] = []
    nest = Nest([loop], loop.body)
    while not memory_reductions(nest.loops[-1]):
        if (deeper := nest.deeper()) is None:
            return [loop]
        kept, nest = nest.loops, deeper
    stores = column_stores(nest.loops[-1], nest.body)
    if not stores:
        return [loop]
    columns = {var for store in stores for position in store.index for var in position.variables()}
    while (deeper := nest.deeper()) and deeper.loops[-1].var not in columns:
        nest = deeper
    return _Chunks(kept, nest.loops[len(kept) :], nest.body, stores).statements()


def _widened_once(block: Block, counters: list[Var]) -> Iterator[Store]:
    """The stores of widened terms that reach no element twice in the loops around them."""
    for statement in block:
        match statement:
            case Store(_, index, value) if operands_of("widen", value):
                by_axis = [[var for var in counters if at.coefficient(var)] for at in index]
                if all([var] in by_axis for var in counters):
                    yield statement
            case For(var, body=body):
                yield from _widened_once(body, [*counters, var])
            case If(_, body, otherwise):
                yield from _widened_once(body + otherwise, counters)


class _Chunks:
    def __init__(
        self, kept: list[For], rows: list[For], body: Block, stores: dict[Store, _Columns]
    ) -> None:
        self.kept, self.rows, self.body, self.stores = kept, rows, body, stores
        self.before: Block = []
        self.chunk, self.chunks = Var(INT, "chunk"), Var(INT, "chunks")
        self.own = tuple(Affine.of(loop.var) - loop.start for loop in kept)
        self.own += (Affine.of(self.chunk),)
        kept_shape = tuple(self._named(largest([trips(loop)])) for loop in kept)
        self.row_count = self._named(product(largest([trips(loop)]) for loop in rows))
        # A row that walks along the columns, as a member does through time, is one thread's work.
        is_long = any(extent.terms for part in stores.values() for extent in part.shape)
        self.by_threads = is_long and not has_wide_loop(body)
        own_shape = (*kept_shape, Affine.of(self.chunks))
        self.partials = {
            part: Buffer(part.buffer.dtype, self._laid_out(own_shape, part.shape), hint="partial")
            for part in stores.values()
        }
        # These sum a run of rows in the team's own memory, and only then touch the partial results.
        short = set(() if self.by_threads else _widened_once(body, []))
        exact = {part for store, part in stores.items() if store not in short}
        self.runs = {
            part: Buffer("float32", part.shape, hint="run")
            for part in self.partials
            if part not in exact
        }
        # Columns that lie the same way are cleared in one loop, and combined in one.
        self.groups: dict[object, list[_Columns]] = {}
        for part in self.partials:
            self.groups.setdefault((part.axes, part.shape), []).append(part)
        widest = largest(product(part.shape) for part in self.partials)
        operands = product(kept_shape), self.row_count, widest, Affine((), len(self.partials))
        function = "call.thread_chunks" if self.by_threads else "call.chunks"
        self.before.append(Query((self.chunks,), operands, function=function))

    def _laid_out(self, own: Index, columns: Index) -> Index:
        """The axis along which threads lie is last."""
        return (*columns, *own) if self.by_threads else (*own, *columns)

    def _named(self, value: Expr) -> Affine:
        var = Var(INT, "count")
        self.before.append(Let(var, value))
        return Affine.of(var)

    def statements(self) -> Block:
        partials = self.partials.values()
        combines = [part for group in self.groups.values() for part in self._combine(group)]
        mark_parallel(combines)
        loops = [*self._clear_all(), self._main(), *combines]
        return [*self.before, *map(Alloc, partials), *loops, *map(Release, partials)]

    def _clear_all(self) -> Block:
        block: Block = []
        for part, partial in self.partials.items() if self.by_threads else ():
            axes = [Var(INT, "i") for _ in partial.shape]
            store = Store(partial, tuple(map(Affine.of, axes)), identity(part.op, partial.dtype))
            block += loops_over(axes, list(partial.shape), [store])
        mark_parallel(block)
        return block

    def _to_partial(self, store: Store) -> Store:
        if (part := self.stores.get(store)) is None:
            return store
        columns = tuple(store.index[axis] for axis in part.axes)
        if part in self.runs and (narrow := operands_of("widen", store.value)):
            return Store(self.runs[part], columns, narrow[0], store.combine)
        return Store(
            self.partials[part], self._laid_out(self.own, columns), store.value, store.combine
        )

    def _main(self) -> For:
        _redirect(self.body, self._to_partial)
        shared: dict[Buffer, str] = {}
        body = self.body
        for loop in reversed(self.rows):
            body = [row := dataclasses.replace(loop, body=body)]
            independent = verdict(row)
            assert independent
            shared |= independent.reductions
        private = [*self.partials.values(), *self.runs.values()]
        shared = {buffer: op for buffer, op in shared.items() if buffer not in private}

        groups = () if self.by_threads else self.groups.values()
        clears = [part for group in groups for part in self._clear(group)]
        mark_parallel(clears + self.body)
        body = [*map(Alloc, self.runs.values()), *clears, *self._rows_of_chunk()]
        loop = For(self.chunk, ZERO, Affine.of(self.chunks), body)
        loop.parallel = Parallel(shared)
        for outer in reversed(self.kept):
            loop = dataclasses.replace(outer, body=[loop], parallel=Parallel(shared))
        return loop

    def _rows_of_chunk(self) -> Block:
        """Rows are dealt in turn, which evens out triangular loops."""
        chunks = Affine.of(self.chunks)
        turn, turns, rest = Var(INT, "turn"), Var(INT, "turns"), Var(INT, "row")
        skipped = integer("multiply", Affine.of(turn), chunks)
        body: Block = [Let(rest, integer("add", skipped, Affine.of(self.chunk)))]
        for loop in self.rows[:0:-1]:
            position = integer("remainder", Affine.of(rest), trips(loop))
            quotient = integer("floor_divide", Affine.of(rest), trips(loop))
            rest = Var(INT, "row")
            body += [Let(loop.var, integer("add", position, loop.start)), Let(rest, quotient)]
        body.append(Let(self.rows[0].var, self.rows[0].start + rest))
        count = integer("floor_divide", self.row_count + chunks - self.chunk - 1, chunks)
        body += self.body
        if not self.runs:
            return [Let(turns, count), For(turn, ZERO, Affine.of(turns), body)]
        run, runs, end = Var(INT, "run"), Var(INT, "runs"), Var(INT, "end")
        first = Affine.of(run) * _RUN
        flushes = [part for group in self.groups.values() for part in self._end_run(group)]
        mark_parallel(flushes)
        one_run = [
            Let(end, integer("minimum", first + _RUN, Affine.of(turns))),
            For(turn, first, Affine.of(end), body),
            *flushes,
        ]
        return [
            Let(turns, count),
            Let(runs, integer("floor_divide", Affine.of(turns) + _RUN - 1, Affine.of(_RUN))),
            For(run, ZERO, Affine.of(runs), one_run),
        ]

    def _end_run(self, group: list[_Columns]) -> Block:
        columns = [Var(INT, "column") for _ in group[0].axes]
        index = tuple(map(Affine.of, columns))
        body: Block = []
        for part in group:
            if run := self.runs.get(part):
                term = Apply("cast", (Load(run, index),), part.buffer.dtype)
                body.append(Store(self.partials[part], (*self.own, *index), term, "add"))
                body.append(Store(run, index, identity("add", run.dtype)))
        return loops_over(columns, list(group[0].shape), body) if body else []

    def _clear(self, group: list[_Columns]) -> Block:
        columns = [Var(INT, "column") for _ in group[0].axes]
        index = (*self.own, *map(Affine.of, columns))
        body: Block = [
            Store(self.partials[part], index, identity(part.op, part.buffer.dtype))
            for part in group
        ]
        runs = [self.runs[part] for part in group if part in self.runs]
        body += [Store(run, index[len(self.own) :], identity("add", run.dtype)) for run in runs]
        return loops_over(columns, list(group[0].shape), body)

    def _combine(self, group: list[_Columns]) -> Block:
        columns = [Var(INT, "column") for _ in group[0].axes]
        index = self._laid_out(self.own, tuple(map(Affine.of, columns)))
        starts: Block = []
        terms: Block = []
        flushes: Block = []
        for part in group:
            total = cell(part.buffer.dtype, "total")
            starts += _start(total, part.op)
            terms.append(Store(total, (), Load(self.partials[part], index), part.op))
            flush = _flush(total, part.buffer, part.at(columns), part.op)
            flushes += flush.body if part.shape == part.buffer.shape else [flush]
        body = [*starts, For(self.chunk, ZERO, Affine.of(self.chunks), terms), *flushes]
        body = loops_over(columns, list(group[0].shape), body)
        for outer in reversed(self.kept):
            body = [For(outer.var, outer.start, outer.stop, body)]
        return Rewriter(clone=True).block(body)
