"""What the compiled program does for each of the user's lines."""

from __future__ import annotations

from collections.abc import Iterator

from srcad import ops
from srcad.analysis.sizes import Sizes
from srcad.backends.c import CExecutable
from srcad.backends.cuda import CudaExecutable
from srcad.backends.cupy_twins import twin
from srcad.backends.executable import Executable
from srcad.backends.speculation import SpeculativeExecutable
from srcad.errors import Position
from srcad.ir.nodes import Block, Op
from srcad.lower import host_call_name
from srcad_codegen.cpu.report import LoopReport, loop_reports, origins

Note = tuple[Position, str]


def loop_notes(program: Executable) -> Iterator[Note]:
    if not isinstance(program, CExecutable):
        return
    for kernel, block in program.translation.outlined.items():
        yield from ((position, kernel) for position in _positions(origins(block)))
    reports = list(loop_reports(program.translation.body))
    # A line's work is in its innermost loops. Those around them only work out indices for it.
    inner = {p.label() for r in reports if r.is_innermost for p in _positions(r.origins)}
    for report in reports:
        for position in _positions(report.origins):
            if report.is_innermost or position.label() not in inner:
                yield position, _loop_text(report)


def _positions(found: list[object]) -> list[Position]:
    return [origin for origin in found if isinstance(origin, Position)]


def _loop_text(report: LoopReport) -> str:
    threads, lanes = report.why_not_threaded, report.why_not_vectorised
    if threads and threads == lanes:
        return f"a loop that is neither threaded nor vectorised: {threads}"
    first = f"not threaded ({threads})" if threads else "threaded when large"
    second = f"not vectorised ({lanes})" if lanes else "vectorised"
    return f"a loop that is {first} and {second}"


def host_call_notes(program: Executable, body: Block, sizes: Sizes) -> Iterator[Note]:
    if isinstance(program, SpeculativeExecutable):
        calls = set(program.lowered.shown_callbacks)
    else:
        calls = {op for op in body.walk() if op.is_a(ops.Callback)}
    totals: dict[tuple[Position, str], list[tuple[int | None, bool]]] = {}
    for op, count, is_certain in _runs(body, sizes, 1, True):
        if op in calls and op.position:
            totals.setdefault((op.position, _call_text(program, op)), []).append(
                (count, is_certain)
            )
    for (position, text), runs in totals.items():
        yield position, f"{text}, {_how_often(runs)}"


def _call_text(program: Executable, op: Op) -> str:
    name = host_call_name(op)
    if not isinstance(program, CudaExecutable):
        return f"calls back into Python for `{name}`"
    if twin(op):
        return f"calls CuPy on the device for `{name}`"
    return f"goes by the host, with NumPy copies of its arrays, for `{name}`"


def _how_often(runs: list[tuple[int | None, bool]]) -> str:
    if any(count is None for count, _ in runs):
        return "as often as the data decides"
    total = sum(count or 0 for count, _ in runs)
    bound = "" if all(is_certain for _, is_certain in runs) else "at most "
    return bound + ("once" if total == 1 else f"{total:,} times")


def _runs(
    block: Block, sizes: Sizes, count: int | None, is_certain: bool
) -> Iterator[tuple[Op, int | None, bool]]:
    """Each operation, the most times that a call runs it, and whether no branch can skip it."""
    for op in block.ops:
        yield op, count, is_certain
        inner = count
        if op.is_a(ops.Loop):
            trips = sizes.trips(ops.LoopParts(op))
            inner = None if trips is None or count is None else trips * count
        for region in op.regions:
            yield from _runs(region, sizes, inner, is_certain and op.is_a(ops.Loop))
