"""The back end that compiles to CUDA kernels, which generated Python launches through CuPy."""

from __future__ import annotations

import functools

from srcad import emit, ops
from srcad.backends.cupy_twins import left_to_cupy, twin
from srcad.backends.executable import Run
from srcad.backends.speculation import SpeculativeExecutable
from srcad.errors import BackendError, UnsupportedError
from srcad.lower import EVERYWHERE, Lowered, Site, Target, lower
from srcad_codegen import cuda

MANY_ROWS = ("rows", None)  # the guess that no parallel loop has just a few very long rows
SMALL_LOOPS = ("loops", None)  # the guess that every sequential loop stays inside a kernel
WHOLE_TAPES = ("tapes", None)  # the guess that the device has room for an ensemble's tapes
GUESSES = (MANY_ROWS, SMALL_LOOPS, WHOLE_TAPES)


def require_gpu() -> None:
    try:
        import cupy
    except ImportError as error:
        raise BackendError(
            f"the CUDA back end needs CuPy ({error}). Install `cupy-cuda12x[ctk]` or "
            '`cupy-cuda13x[ctk]`, or pass NumPy arrays with backend="auto".'
        ) from error
    if not cupy.is_available():
        raise BackendError(
            "the CUDA back end needs a GPU, and CuPy finds none. Check the driver with "
            '`nvidia-smi`, or pass NumPy arrays with backend="auto".'
        )


class CudaExecutable(SpeculativeExecutable):
    def _lower(self) -> Lowered:
        guesses = set() if self.careful == EVERYWHERE else {*GUESSES} - self.careful
        small_loops = SMALL_LOOPS if SMALL_LOOPS in guesses else None
        target = Target(delegates=left_to_cupy, copies_in_loops=small_loops)
        lowered = lower(self.function, self.careful, target)
        lowered.sites += [Site(None, miss=g) for g in (MANY_ROWS, WHOLE_TAPES) if g in guesses]
        return lowered

    @functools.cached_property
    def _generated(self) -> cuda.Generated:
        callbacks = dict(enumerate(self.lowered.callbacks))
        twins = {number: text for number, op in callbacks.items() if (text := twin(op))}
        layout_only = {number for number, op in callbacks.items() if op.is_a(ops.Distinct)}
        sites = {site.miss: number for number, site in enumerate(self.lowered.sites)}
        guesses = cuda.Guesses(*map(sites.get, GUESSES))
        try:
            return cuda.generate(self.lowered.program, twins, layout_only, guesses)
        except cuda.TooManyParameters:
            raise UnsupportedError(
                "one loop uses more arrays and numbers than a CUDA kernel can be given",
                "Stack arrays of the same shape into one, or split the loop.",
                next((site.position for site in self.lowered.sites if site.position), None),
            ) from None

    @property
    def source(self) -> str:
        return self._generated.source

    @property
    def module(self) -> str:
        """Python that needs only NumPy and CuPy, and defines `load(callbacks, explain)`."""
        return self._generated.module

    @property
    def kernels(self) -> list[str]:
        return self._generated.kernels

    def load(self) -> Run:
        require_gpu()
        return super().load()

    def _link(self, callbacks: list[Run]) -> Run:
        launcher = emit.Module(self.module, "cuda").execute()
        run: Run = launcher["load"](callbacks, self.lowered.explain)
        return run
