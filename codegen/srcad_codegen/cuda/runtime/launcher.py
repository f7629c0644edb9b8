"""Launches a program's kernels on the current stream of its arguments' device."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

import cupy
import numpy as np

from srcad_codegen.cuda.runtime.staging import Stage, Type, plain, receive
from srcad_codegen.cuda.runtime.values import scalar

BLOCK = 128  # threads
WARP = 32
BLOCKS_PER_PROCESSOR = 32  # a few waves, so that the last one matters little
COOPERATING_BLOCKS = 8  # for each processor; more would only lengthen the barriers
RESIDENT_THREADS = 2048  # on a processor, at most
BUSY_THREADS = 512  # on a processor; with fewer it would be faster to take steps twice
SMALL_WORK = 1 << 13  # iterations that one block gets through in about the time of a launch
SHARED_BYTES = 24 << 10  # for row temporaries; more would leave few blocks on a processor
SCRATCH_BYTES = 256 << 20  # for partial results; a larger workspace must fit the free memory
LARGE_LAUNCH = 1 << 16  # threads that repay compiling a kernel for their shapes
# Kernels name their fused multiply-adds. Others might make a recomputed value differ from itself.
OPTIONS = ("--std=c++17", "--fmad=false")
HEADING = 'extern "C" __global__'

# The extents of a kernel's nests, what its rows leave over from whole packs, and its teams' widths.
Variant = tuple[Sequence[Sequence[int]], Sequence[int], Sequence[int]]


@functools.cache
def processors(device: int) -> int:
    return int(cupy.cuda.Device(device).attributes["MultiProcessorCount"])


def free_bytes() -> int:
    return int(cupy.cuda.Device().mem_info[0] + cupy.get_default_memory_pool().free_bytes())


def resident_blocks(kernel: Any) -> int:
    """How many blocks of a cooperative launch to put on each processor, where all must fit."""
    most = cupy.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor(kernel.kernel.ptr, BLOCK, 0)
    return min(int(most), COOPERATING_BLOCKS)


def team_width(steps: int) -> int:
    """Lanes for a row: about one for every two steps, and the whole block for a long row."""
    if steps > 4 * WARP:
        return BLOCK
    return min(WARP, 1 << max(0, (steps + 1) // 2 - 1).bit_length())


def is_small(work: int) -> bool:
    return work <= SMALL_WORK


def suits_teams(rows: int, work: int) -> bool:
    """False if launches for each row would finish before one block got through one row."""
    return work <= 4 * SMALL_WORK * max(rows, 1)


def macros(variant: Variant, arguments: tuple[Any, ...], spills: bool) -> str:
    """What a launch has in common with others like it, as `device.cuh` takes it."""
    nests, tails, widths = variant
    is_short = all(math.prod(max(n, 0) for n in extents) < 1 << 31 for extents in nests)
    addresses = [array.data.ptr for array in arguments if isinstance(array, cupy.ndarray)]
    is_whole = not any(tails) and not any(address % 16 for address in addresses)
    return (
        f"#define SR_STEP {'unsigned' if is_short else 'sr_uint'}\n"
        f"#define SR_WHOLE {'true' if is_whole else 'false'}\n"
        f"#define SR_WIDTH(width) {widths[0] if len(set(widths)) == 1 else 'width'}\n"
        f"#define SR_MAY_SPILL {'true' if spills else 'false'}\n"
    )


class Call:
    """One run of a program. `state` holds its failure and its scalars on the device."""

    def __init__(self, module: Module, device: int) -> None:
        self.module, self.processors = module, processors(device)
        self.stage = Stage()
        self.state: Any = None
        self.snapshot: Any = np.zeros(module.state_size, np.int64)

    def chunks(self, outer: int, rows: int, columns: int, arrays: int) -> int:
        """How many partial results a column reduction keeps for each of `outer` iterations."""
        teams = self.processors * 8 * BLOCK // team_width(columns // 2)
        affordable = SCRATCH_BYTES // max(1, 8 * columns * arrays)
        return max(1, min((rows + 1) // 2, min(teams, affordable) // max(1, outer)))

    def thread_chunks(self, outer: int, rows: int, columns: int, arrays: int) -> int:
        """The same, where one thread takes each chunk."""
        wanted = min(rows * outer, self.processors * RESIDENT_THREADS // 2)
        each = max(1, 8 * columns * arrays)
        if wanted * each > SCRATCH_BYTES:
            wanted = min(wanted, free_bytes() // 4 // each)
        return max(1, wanted // max(1, outer))

    def pair_width(self, width: int, rows: int) -> int:
        """The narrowest team that still fills the device: a block's rows then share each load."""
        lanes = -(-self.processors * RESIDENT_THREADS // max(1, rows))
        if lanes > 2 * WARP:
            return width
        return min(width, WARP, 1 << (lanes - 1).bit_length())

    def stretch(self, members: int, steps: int, step_bytes: int, state_bytes: int) -> int:
        """How many steps an ensemble's tapes hold: all, or as many as take the least memory."""
        whole = min(members, self.processors * BUSY_THREADS) * steps * step_bytes
        if whole <= SCRATCH_BYTES or whole <= free_bytes() // 2:
            return max(1, steps)
        return max(1, math.isqrt(steps * state_bytes // step_bytes))

    def launch(
        self,
        name: str,
        threads: int,
        arguments: tuple[Any, ...],
        state: bool = False,
        sums: Sequence[str] = (),
        workspace: Sequence[int] = (),
        width: int | None = BLOCK,
        variant: Callable[[], Variant] | None = None,
        cooperative: bool = False,
    ) -> None:
        """`workspace` lists the bytes of each temporary that a team of `width` lanes needs.

        With no `width` each thread needs them, and they are interleaved in global memory.
        A cooperative launch is one team.
        """
        blocks = max(1, min(-(-threads // BLOCK), self.processors * BLOCKS_PER_PROCESSOR))
        shared, layout = 0, []
        if workspace:
            offsets = [0]
            for size in workspace:
                offsets.append(offsets[-1] + -(-size // 16) * 16)
            spill, shared = None, offsets[-1] * (BLOCK // (width or 1))
            if cooperative:
                spill, shared = cupy.empty(shared, np.uint8), 0
            elif shared > SHARED_BYTES or width is None:
                if blocks * shared > SCRATCH_BYTES:
                    blocks = max(1, min(blocks, free_bytes() // 2 // shared))
                spill, shared = cupy.empty(blocks * shared, np.uint8), 0
            layout = [spill, offsets[-1], *offsets[:-1]]
        if state:
            if self.state is None:
                self.state = cupy.zeros(self.module.state_size, np.int64)
            self.snapshot = None
        partials = [cupy.empty(blocks, dtype) for dtype in sums]
        known = ""
        if variant and threads >= LARGE_LAUNCH:
            known = macros(variant(), arguments, not shared)
        if known or cooperative:
            kernel = self.module.alone(name, known, cooperative)
        else:
            kernel = self.module.kernel(name)
        if cooperative:
            blocks = min(blocks, self.processors * resident_blocks(kernel))
            layout.append(cupy.zeros(16 + 4 * blocks, np.uint64))  # as `sr_grid` lays it out
        arguments = (self.state, *arguments, *partials, *layout)
        kernel((blocks,), (BLOCK,), arguments, shared_mem=shared)

    def read(self) -> Any:
        """Waits for the kernels so far, and raises what one of them failed with."""
        if self.snapshot is None:
            self.snapshot = self.state.get()
        if self.snapshot[0]:
            site, *numbers = self.snapshot[:4].tolist()
            raise self.module.explain(site - 1, tuple(numbers), None)
        return self.snapshot

    def fetch(self, slot: int, dtype: str) -> Any:
        size = np.dtype(dtype).itemsize
        return scalar(self.read()[slot:].view(np.uint8)[:size].view(dtype)[0], dtype)

    def check(self) -> None:
        if self.module.may_fail:
            self.read()

    def finish(self) -> None:
        self.check()
        self.stage.finish()

    def fail(self, site: int, *numbers: int) -> NoReturn:
        raise self.module.explain(site, (*numbers, 0, 0, 0)[:3], None)

    def receive(self, site: int, value: Any, type_: Type, boxed: bool = False) -> Any:
        try:
            return receive(value, type_, boxed)
        except (OverflowError, TypeError, ValueError) as error:
            raise self.module.explain(site, (0, 0, 0), error) from None

    def callback(self, site: int, number: int, arguments: Iterable[Any]) -> Any:
        try:
            return self.module.callbacks[number](*arguments) or ()
        except Exception as error:
            explained = self.module.explain(site, (0, 0, 0), error)
            if explained is error:
                raise
            raise explained from error

    def on_host(
        self, site: int, number: int, values: Sequence[Any], types: Sequence[Type], writes: bool
    ) -> list[Any]:
        """Runs a callback on copies of its arguments. `types` goes on to list its results."""
        stage = self.stage
        try:
            results = self.callback(site, number, stage.download(values, types))
        finally:
            if writes:
                stage.write_back()
        results = [stage.original(*pair) for pair in zip(results, types[len(values) :])]
        stage.end_callback()
        return results

    def in_cupy(
        self, site: int, number: int, values: Sequence[Any], types: Sequence[Type], twin: Any
    ) -> Sequence[Any]:
        """Runs CuPy's twin of a pure callback. NumPy decides the cases that CuPy rejects."""
        if all(value.size for value in values if isinstance(value, cupy.ndarray)):
            try:
                results = twin(*values)
                return results if isinstance(results, tuple) else (results,)
            except (ValueError, TypeError, IndexError, NotImplementedError):  # LinAlgError too
                pass
        self.check()
        return self.on_host(site, number, values, types, writes=False)


class Module:
    """A program's kernels, which CuPy compiles when each device first needs them."""

    def __init__(
        self,
        source: str,
        program: Callable[..., tuple[Any, ...]],
        state_size: int,
        may_fail: bool,
        callbacks: Sequence[Callable[..., Any]],
        explain: Callable[[int, tuple[int, ...], BaseException | None], BaseException],
    ) -> None:
        self.program, self.state_size, self.may_fail = program, state_size, may_fail
        self.callbacks, self.explain = callbacks, explain
        self.kernel = functools.cache(cupy.RawModule(code=source, options=OPTIONS).get_function)
        self.source, self.alone = source, functools.cache(self._alone)

    def _alone(self, name: str, macros: str, cooperative: bool) -> Any:
        """One kernel, in a module of its own."""
        helpers, *kernels = self.source.split(HEADING)
        (text,) = [text for text in kernels if f" {name}(" in text]
        code = macros + helpers + HEADING + text
        if macros and "SR_ROW_BOUNDS" in text:
            # Left to itself the compiler saves registers, and more blocks then fit a processor.
            frugal = cupy.RawKernel("#define SR_ROW_BOUNDS SR_BLOCK\n" + code, name, OPTIONS)
            if not frugal.local_size_bytes:
                return frugal
        return cupy.RawKernel(code, name, OPTIONS, enable_cooperative_groups=cooperative)

    @np.errstate(all="ignore")
    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        devices = {value.device.id for value in inputs if isinstance(value, cupy.ndarray)}
        if len(devices) > 1:
            raise ValueError(f"the arguments are on different devices: {sorted(devices)}")
        with cupy.cuda.Device(devices.pop() if devices else None) as device:
            call = Call(self, device.id)
            try:
                return tuple(map(plain, self.program(call, *inputs)))
            except Exception:
                if call.snapshot is None:
                    call.check()  # the host ran ahead, so a kernel's failure may be the cause
                raise
