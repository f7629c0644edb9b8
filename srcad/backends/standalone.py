"""A piece of a program as a Python function, for a callback that must call it many times."""

from __future__ import annotations

from typing import Any

from srcad import passes
from srcad.backends.c import CExecutable
from srcad.backends.executable import Run
from srcad.backends.numpy import NumpyExecutable
from srcad.ir import builder
from srcad.ir.compilation import compiling
from srcad.ir.nodes import Block, Function, Value, free_values


class Standalone:
    """It takes the block's free values and then its parameters, and is compiled when first run."""

    def __init__(self, block: Block) -> None:
        self.outer = [
            value for value in free_values(block.ops, block.results) if value not in block.params
        ]
        self._block = block
        self._runs: dict[bool, Run] = {}

    def loaded(self, in_c: bool) -> Run:
        if in_c not in self._runs:
            self._runs[in_c] = self._compiled(in_c)
        return self._runs[in_c]

    @compiling()
    def _compiled(self, in_c: bool) -> Run:
        mapping = {v: Value(v.type, v.name) for v in (*self.outer, *self._block.params)}
        with builder.building(Block(list(mapping.values()))) as body, builder.stamped(None, False):
            builder.clone(self._block.ops, mapping)
        body.results = [mapping.get(value, value) for value in self._block.results]
        function = Function("solver_function", body)
        passes.finish(function, "c" if in_c else "numpy")
        executable: Any = CExecutable if in_c else NumpyExecutable
        run: Run = executable(function).load()
        return run
