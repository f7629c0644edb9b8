"""The back end that compiles the whole function to C."""

from __future__ import annotations

import dataclasses
import functools

from srcad.backends.executable import Run
from srcad.backends.speculation import SpeculativeExecutable
from srcad.errors import BackendError
from srcad.ir.compilation import compiling
from srcad.ir.nodes import Const, Op, Value
from srcad.lower import Lowered, Target, lower
from srcad.lower.numpy_kernels import ThisProcess
from srcad.lower.products import likely_links
from srcad.lower.sites import Site, explain
from srcad_codegen.cpu.program_printer import Translation, translate
from srcad_codegen.toolchain import loader
from srcad_codegen.toolchain.compilers import CompilerError


@dataclasses.dataclass(frozen=True)
class CProgram:
    """All that it takes to run a function."""

    source: str
    links: frozenset[str]
    sites: list[Site]
    callbacks: list[Op]

    def link(self, callbacks: list[Run]) -> Run:
        on_failure = functools.partial(explain, self.sites)
        try:
            return loader.load(self.source, callbacks, on_failure, self.links)
        except CompilerError as error:
            raise BackendError(f"the C back end cannot build its code: {error}") from error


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

    def program(self) -> CProgram:
        """Starts to build the libraries that it will need."""
        loader.prepare(likely_links(self.function))
        callbacks = list(map(_alone, self.lowered.callbacks))
        return CProgram(self.source, self.translation.links, self.lowered.sites, callbacks)

    def _link(self, callbacks: list[Run]) -> Run:
        return self.program().link(callbacks)


def _alone(op: Op) -> Op:
    """A copy that leads to no other operation."""
    args = [arg if isinstance(arg, Const) else Value(arg.type) for arg in op.args]
    alone = dataclasses.replace(op, args=args, results=[], block=None)
    for result in op.results:
        alone.add_result(result.type)
    return alone


class ShippedCExecutable(CExecutable):
    """For a compiled module, which may meet another build of NumPy."""

    target = Target
