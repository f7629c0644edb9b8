"""Keeps on disk what the passes and the C back end make of the front end's IR."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import sys
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

import numpy as np

from srcad import version
from srcad.backends.c import CExecutable, CProgram
from srcad.backends.executable import Run
from srcad.backends.fingerprints import Fingerprint
from srcad.backends.speculation import callback_functions, speculating
from srcad.errors import BackendError
from srcad.ir.nodes import Function
from srcad_codegen import installation
from srcad_codegen.toolchain import binding, cache, compilers, numpy_kernels

Facts = TypeVar("Facts")


@dataclasses.dataclass(frozen=True)
class _Entry(Generic[Facts]):
    facts: Facts
    program: CProgram


class RememberedProgram(Generic[Facts]):
    """`finish` readies `function` for the back end, and is called only if an entry is missing.

    What it does and returns may depend on the function and on `settings` alone.
    """

    def __init__(self, function: Function, finish: Callable[[], Facts], settings: object) -> None:
        self._function, self._finish = function, finish
        self._has_begun_finishing = False
        self._fingerprint: Fingerprint | None = None
        if _code() is not None:
            with contextlib.suppress(Exception):  # what cannot be pickled is not kept
                self._key = cache.make_key(settings, _surroundings())
                self._fingerprint = Fingerprint(function)
        self._first = self._read(frozenset())
        self.facts = self._first.facts if self._first else self._finished

    def load(self) -> Run:
        first = self._first or self._generated(frozenset())

        def link(careful: frozenset[Hashable]) -> Run:
            entry = (self._read(careful) or self._generated(careful)) if careful else first
            return entry.program.link(callback_functions(entry.program.callbacks))

        return speculating(self._function.name, first.program.sites, link)

    @functools.cached_property
    def _finished(self) -> Facts:
        if self._has_begun_finishing:
            raise BackendError("this program's compilation was interrupted: call it again")
        self._has_begun_finishing = True
        return self._finish()

    def _generated(self, careful: frozenset[Hashable]) -> _Entry[Facts]:
        entry = _Entry(self._finished, CExecutable(self._function, careful).program())
        if self._fingerprint:
            with contextlib.suppress(Exception):  # what cannot be pickled is not kept
                cache.write(self._key_for(careful), self._fingerprint.dumps(entry))
        return entry

    def _read(self, careful: frozenset[Hashable]) -> _Entry[Facts] | None:
        if self._fingerprint and (data := cache.read(self._key_for(careful))):
            entry: _Entry[Facts] = self._fingerprint.loads(data)
            return entry
        return None

    def _key_for(self, careful: frozenset[Hashable]) -> str:
        assert self._fingerprint is not None
        return cache.make_key(self._fingerprint.digest, self._key, sorted(map(repr, careful)))


@functools.cache
def _code() -> str | None:
    """Stands for the compiler itself. None if its files are no longer the code that is running."""
    folders = (os.path.dirname(str(module.__file__)) for module in (version, installation))
    stamps = list(map(installation.stamps, folders))
    if None in stamps:
        return None
    return cache.make_key(stamps, sys.version, np.__version__, np.__path__)


def _surroundings() -> tuple[object, ...]:
    names = (name for name in os.environ if name.startswith("SRCAD_"))
    variables = {name: os.environ[name] for name in sorted(names) if name != "SRCAD_CACHE_DIR"}
    machine = compilers.cpu_identity(), binding.thread_count(), bool(numpy_kernels.lapack())
    return _code(), variables, machine
