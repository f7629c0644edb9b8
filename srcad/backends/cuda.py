"""The back end that compiles to CUDA kernels, which generated Python launches through CuPy."""

from __future__ import annotations

import functools
import hashlib
import linecache
from collections.abc import Callable, Hashable
from typing import Any

from srcad import emit, ops
from srcad.backends.cupy_twins import left_to_cupy, twin
from srcad.errors import BackendError, UnsupportedError
from srcad.frontend import driver
from srcad.ir.nodes import Function
from srcad.lower import EVERYWHERE, Lowered, Site, Target, lower
from srcad.lower.speculation import Speculative
from srcad_codegen import cuda

MANY_ROWS = ("rows", None)  # the guess that no parallel loop has just a few very long rows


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


class Program:
    """`careful` lists the guesses about extents and indices that the code must do without."""

    def __init__(self, function: Function, careful: frozenset[Hashable] = frozenset()) -> None:
        self.function, self.careful = function, careful

    @functools.cached_property
    def lowered(self) -> Lowered:
        lowered = lower(self.function, self.careful, Target(delegates=left_to_cupy))
        if self.careful != EVERYWHERE and MANY_ROWS not in self.careful:
            lowered.sites.append(Site(None, miss=MANY_ROWS))
        return lowered

    @functools.cached_property
    def _generated(self) -> cuda.Generated:
        callbacks = dict(enumerate(self.lowered.callbacks))
        twins = {number: text for number, op in callbacks.items() if (text := twin(op))}
        layout_only = {number for number, op in callbacks.items() if op.is_a(ops.Distinct)}
        guesses = [site.miss for site in self.lowered.sites]
        rows_site = guesses.index(MANY_ROWS) if MANY_ROWS in guesses else None
        try:
            return cuda.generate(self.lowered.program, twins, layout_only, rows_site)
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

    @property
    def host_calls(self) -> list[str]:
        return self.lowered.host_calls

    def load(self) -> Callable[..., tuple[Any, ...]]:
        require_gpu()
        return Speculative(self._load_variant)

    @driver.compiling()
    def _load_variant(self, careful: frozenset[Hashable]) -> Callable[..., tuple[Any, ...]]:
        return (Program(self.function, careful) if careful else self).load_once()

    def load_once(self) -> Callable[..., tuple[Any, ...]]:
        """The launcher itself, which raises `Miss` if one of its guesses fails."""
        ops, text = self.lowered.callbacks, self.module
        functions = emit.callbacks(ops).load() if ops else {}
        callbacks = [functions[f"callback_{number}"] for number in range(len(ops))]
        name = f"<srcad cuda {hashlib.sha256(text.encode()).hexdigest()[:8]}>"
        linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
        namespace: dict[str, Any] = {"__name__": "srcad_cuda"}
        exec(compile(text, name, "exec", dont_inherit=True), namespace)
        run: Callable[..., tuple[Any, ...]] = namespace["load"](callbacks, self.lowered.explain)
        return run
