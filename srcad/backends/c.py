"""The back end that compiles the whole function to C."""

from __future__ import annotations

import functools

from srcad.backends.executable import Run
from srcad.backends.speculation import SpeculativeExecutable
from srcad.errors import BackendError
from srcad.ir.compilation import compiling
from srcad.lower import Lowered, Target, lower
from srcad.lower.numpy_kernels import ThisProcess
from srcad.lower.products import likely_links
from srcad_codegen.cpu.program_printer import Translation, translate
from srcad_codegen.toolchain import loader
from srcad_codegen.toolchain.compilers import CompilerError


class CExecutable(SpeculativeExecutable):
    target: type[Target] = ThisProcess

    def _lower(self) -> Lowered:
        with compiling():
            target = self.target(loops_over_batches=True, inlines_small_products=True)
            return lower(self.function, self.careful, target)

    @functools.cached_property
    def translation(self) -> Translation:
        with compiling():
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
