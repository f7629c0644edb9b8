"""The back end that compiles the whole function to C."""

from __future__ import annotations

import contextlib
import functools
import gc
from collections.abc import Iterator

from srcad.backends.executable import Run
from srcad.backends.speculation import SpeculativeExecutable
from srcad.errors import BackendError
from srcad.lower import Lowered, Target, lower
from srcad.lower.numpy_kernels import ThisProcess
from srcad.lower.products import likely_links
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


class CExecutable(SpeculativeExecutable):
    target: type[Target] = ThisProcess

    def _lower(self) -> Lowered:
        with _collector_paused():
            target = self.target(loops_over_batches=True, inlines_small_products=True)
            return lower(self.function, self.careful, target)

    @functools.cached_property
    def translation(self) -> Translation:
        with _collector_paused():
            return translate(self.lowered.program)

    @property
    def source(self) -> str:
        return self.translation.source

    @property
    def kernels(self) -> list[str]:
        return self.translation.kernels

    def load(self) -> Run:
        loader.prepare(likely_links(self.function))
        return super().load()

    def _link(self, callbacks: list[Run]) -> Run:
        try:
            return loader.load(self.source, callbacks, self.lowered.explain, self.translation.links)
        except CompilerError as error:
            raise BackendError(f"the C back end cannot build its code: {error}") from error


class ShippedCExecutable(CExecutable):
    """For a compiled module, which may meet another build of NumPy."""

    target = Target
