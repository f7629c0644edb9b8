"""The back end that always runs: the readable Python itself."""

from __future__ import annotations

import functools
import traceback
from typing import Any

from srcad import emit, ops
from srcad.backends.executable import Run
from srcad.errors import Position, locate
from srcad.ir.nodes import Const, Function


class NumpyExecutable:
    def __init__(self, function: Function) -> None:
        self.function = function
        self.kernels: list[str] = []

    @functools.cached_property
    def _module(self) -> emit.Module:
        return emit.module(self.function)

    @property
    def source(self) -> str:
        return self._module.text

    @property
    def host_calls(self) -> list[str]:
        callees = [op.args[0] for op in self.function.body.walk() if op.is_a(ops.Callback)]
        named = [callee.value for callee in callees if isinstance(callee, Const)]
        return list(dict.fromkeys(getattr(callee, "__name__", "a callable") for callee in named))

    def load(self) -> Run:
        entry: Run = self._module.load()[self._module.entry]

        def run(*inputs: Any) -> tuple[Any, ...]:
            try:
                return entry(*inputs)
            except MemoryError as error:
                error.add_note("Loop over `srcad.checkpointed(...)` to keep fewer saved values.")
                raise
            except Exception as error:
                located = locate(error, self._position_of(error))
                if located is error:
                    raise
                raise located from error

        return run

    def _position_of(self, error: Exception) -> Position | None:
        for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
            if frame.f_code.co_filename == self._module.filename and line in self._module.positions:
                return self._module.positions[line]
        return None
