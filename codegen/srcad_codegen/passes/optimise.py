"""The passes that every target runs."""

from __future__ import annotations

from srcad_codegen.ir.dependence import mark_parallel
from srcad_codegen.ir.statements import Block, LoopProgram
from srcad_codegen.ir.verifier import run_passes
from srcad_codegen.passes.buffers import place_buffers
from srcad_codegen.passes.fusion import fuse
from srcad_codegen.passes.simplify import simplify


def fused_body(program: LoopProgram) -> Block:
    """Fused loops with their verdicts, and no `Release` yet."""
    body = run_passes(
        program.body, simplify, place_buffers, fuse, place_buffers, simplify, place_buffers
    )
    mark_parallel(body)
    return body
