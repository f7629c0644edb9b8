"""The passes that every target runs."""

from __future__ import annotations

import dataclasses

from srcad_codegen.ir.dependence import mark_parallel
from srcad_codegen.ir.statements import Block, Program
from srcad_codegen.passes.buffers import manage_lifetimes, place_buffers
from srcad_codegen.passes.fusion import fuse
from srcad_codegen.passes.simplify import simplify


def fused_body(program: Program) -> Block:
    """Fused loops with their verdicts, and no `Release` yet."""
    body = place_buffers(simplify(program.body))
    body = place_buffers(simplify(place_buffers(fuse(body))))
    mark_parallel(body)
    return body


def optimise(program: Program) -> Program:
    return dataclasses.replace(program, body=manage_lifetimes(fused_body(program)))
