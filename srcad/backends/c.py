"""The back end that compiles the whole function to C."""

from __future__ import annotations

import contextlib
import functools
import gc
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from srcad import emit, ops
from srcad.errors import BackendError
from srcad.frontend import driver
from srcad.ir.nodes import Function
from srcad.lower import Lowered, Target, lower
from srcad.lower.products import is_likely_gemm
from srcad.lower.speculation import Speculative
from srcad_codegen.cpu.program_printer import Translation, translate
from srcad_codegen.toolchain import loader
from srcad_codegen.toolchain.compilers import CompilerError


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """The passes make so many objects that scanning them for cycles takes a third of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Program:
    """`careful` lists the guesses about extents and indices that the code must do without."""

    def __init__(self, function: Function, careful: frozenset[Hashable] = frozenset()) -> None:
        self.function, self.careful = function, careful

    @functools.cached_property
    def lowered(self) -> Lowered:
        with _collector_paused():
            return lower(self.function, self.careful, Target(loops_over_batches=True))

    @functools.cached_property
    def _translation(self) -> Translation:
        with _collector_paused():
            return translate(self.lowered.program)

    @property
    def source(self) -> str:
        return self._translation.source

    @property
    def kernels(self) -> list[str]:
        return self._translation.kernels

    @property
    def host_calls(self) -> list[str]:
        return self.lowered.host_calls

    def load(self) -> Callable[..., tuple[Any, ...]]:
        products = [op for op in self.function.body.walk() if op.is_a(ops.Matmul)]
        loader.prepare([8 * op.result.dtype.itemsize for op in products if is_likely_gemm(op)])
        if not any(site.miss for site in self.lowered.sites):
            return self.load_once()
        return Speculative(self._load_variant)

    @driver.compiling()
    def _load_variant(self, careful: frozenset[Hashable]) -> Callable[..., tuple[Any, ...]]:
        return (Program(self.function, careful) if careful else self).load_once()

    def load_once(self) -> Callable[..., tuple[Any, ...]]:
        """The native function itself, which raises `Miss` if one of its guesses fails."""
        ops = self.lowered.callbacks
        namespace = emit.callbacks(ops).load() if ops else {}
        callbacks = [namespace[f"callback_{number}"] for number in range(len(ops))]
        try:
            return loader.load(self.source, callbacks, self.lowered.explain)
        except CompilerError as error:
            raise BackendError(f"the C back end cannot build its code: {error}") from error
