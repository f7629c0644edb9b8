"""Builds programs and the runtime, side by side, and loads them.

The runtime and the matrix products are libraries of their own, so that each is built only once for
a cache. Programs find them among the process's global symbols.
"""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import functools
import os
import platform
import threading
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

from srcad_codegen import forking
from srcad_codegen.toolchain import binding, cache, compilers, numpy_kernels, units
from srcad_codegen.toolchain.compilers import Compiler, CompilerError

Explain = Callable[[int, tuple[int, int, int], BaseException | None], BaseException]
_HEAD_START_SECONDS = 0.05


@dataclasses.dataclass
class _Support:
    """A library that all programs share. One thread may build it while others do other work."""

    files: Sequence[str]
    flags: Sequence[str]
    start: Callable[[ctypes.PyDLL], None]
    needs: Sequence[_Support] = ()
    library: ctypes.PyDLL | None = None
    refusal: str | None = None  # why it was built but cannot start in this process
    _has_begun: bool = False
    _is_under_way: threading.Event = dataclasses.field(default_factory=threading.Event)
    _lock: threading.RLock = dataclasses.field(default_factory=forking.lock)

    def begin(self) -> None:
        if self.library is None and not self._has_begun:
            self._has_begun = True
            with contextlib.suppress(RuntimeError):  # no more threads: `get` will build it
                threading.Thread(target=self._get_quietly, name="srcad build").start()
                # Against a busy thread, each of its many system calls would wait for the GIL.
                self._is_under_way.wait(_HEAD_START_SECONDS)

    def _get_quietly(self) -> None:
        # The thread that needs the library meets the same failure, and reports it.
        with contextlib.suppress(Exception):
            self.get()
        self._is_under_way.set()

    def get(self) -> ctypes.PyDLL:
        with self._lock:
            if self.library is None:
                source = "\n".join(map(compilers.runtime_text, ("srcad.h", *self.files)))
                mode, on_start = ctypes.RTLD_GLOBAL, self._is_under_way.set
                library = _library(source, self.flags, self.needs, mode, on_start)
                try:
                    self.start(library)
                except OSError as error:
                    self.refusal = str(error)
                    raise CompilerError(self.refusal) from error
                self.library = library
            return self.library


_RUNTIME = _Support(compilers.RUNTIME_FILES, compilers.RUNTIME_FLAGS, binding.start_runtime)
_ROUTINES = {
    name: _Support(
        library.files,
        [*library.flags, *(f"-D{macro}={value}" for macro, value in library.macros.items())],
        binding.share_blas if "gemm_blas.c" in library.files else numpy_kernels.share,
        [_RUNTIME],
    )
    for name, library in compilers.ROUTINE_LIBRARIES.items()
}
# Held for the whole of a compilation. It is made last, because its holder waits for the others.
COMPILATION = forking.lock()


def obstacle() -> str | None:
    """What rules out all native code, as far as is known without building any."""
    try:
        _compiler()
    except CompilerError as error:
        return str(error)
    return _RUNTIME.refusal


def prepare(links: Collection[str] = ()) -> None:
    """Start to build the runtime, and these libraries of routines, in the background."""
    _RUNTIME.begin()
    for name in links:
        _ROUTINES[name].begin()


def runtime() -> ctypes.PyDLL:
    return _RUNTIME.get()


def load(
    source: str,
    callbacks: Sequence[Callable[..., Any]],
    explain: Explain,
    links: Collection[str] = (),
) -> Callable[..., tuple[Any, ...]]:
    """The program in `source`, as a function from its inputs to the tuple of its outputs.

    When it fails, it raises what `explain(site, numbers, cause)` returns.
    """
    prepare(links)
    needs = [_RUNTIME, *(_ROUTINES[name] for name in sorted(links))]
    library = _library(source, compilers.PROGRAM_FLAGS, needs, ctypes.RTLD_LOCAL)
    return binding.bind(runtime(), library, callbacks, explain)


@functools.cache
def _remembered(compiler: Compiler) -> Compiler:
    """The first equal compiler, which may already know its macros."""
    return compiler


def _compiler() -> Compiler:
    if os.name != "posix":
        raise CompilerError("native code needs Linux or macOS")
    return _remembered(Compiler.find())


def _library(
    source: str,
    flags: Sequence[str],
    needs: Sequence[_Support],
    mode: int,
    on_start: Callable[[], None] = lambda: None,
) -> ctypes.PyDLL:
    compiler = _compiler()

    def build(workspace: Path) -> Path:
        return compiler.build_library(source, flags, workspace, True, on_start)

    def open_library(path: Path) -> ctypes.PyDLL:
        for support in needs:
            support.get()
        return ctypes.PyDLL(str(path), mode)

    machine = compilers.cpu_identity(), compilers.vector_functions(), platform.libc_ver()
    parts = units.split(source, binding.thread_count())  # what shares a unit may round differently
    key = cache.make_key(parts, list(flags), compiler, machine, _own_version())
    return cache.fetch(key, build, open_library)


@functools.cache
def _own_version() -> str:
    """Covers the flags that are chosen only once the compiler has been run."""
    return cache.make_key(Path(compilers.__file__).read_bytes())
