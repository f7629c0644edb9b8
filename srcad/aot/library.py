"""The C source that goes beside a compiled module, and the library built from it."""

from __future__ import annotations

import hashlib
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from srcad.aot import CommandError
from srcad.aot.files import MARK
from srcad.aot.shipped.native import _CHECKSUM_MARK
from srcad_codegen import toolchain
from srcad_codegen.toolchain import Compiler, CompilerError

_HEADING = """\
/* {mark}: do not edit.

   This file is compiled once for each value of SR_PART, and the objects are linked into one shared
   library. The flags for each part:

{flags}
*/
"""


def _parts(program: str) -> dict[str, tuple[str, ...]]:
    """Each part's name, and its flags."""
    parts = {"PROGRAM": toolchain.PROGRAM_FLAGS, "RUNTIME": toolchain.RUNTIME_FLAGS}
    for bits in toolchain.gemm_widths(program):
        parts[f"GEMM_{bits}"] = (*toolchain.GEMM_FLAGS, f"-DSR_GEMM_BITS={bits}")
    return {
        name: (f"-DSR_PART={number}", "-fvisibility=hidden", *toolchain.COMMON_FLAGS, *flags)
        for number, (name, flags) in enumerate(parts.items())
    }


def source(program: str, source_hash: str) -> str:
    flags = "\n".join(f"   {' '.join(flags)}" for flags in _parts(program).values())
    header = toolchain.runtime_text("srcad.h")
    sections = [
        _HEADING.format(mark=MARK, flags=flags),
        header,
        "#if SR_PART == 0 /* the gradient */\n",
        program.replace(header, ""),
        f'SR_EXPORT const char *const srcad_hash = "{source_hash}";',
        f'SR_EXPORT const char srcad_origin[] = "{MARK}";\n',
        toolchain.runtime_text("processor.c"),
        "#elif SR_PART == 1 /* the runtime */\n",
        toolchain.runtime_source(),
    ]
    if toolchain.gemm_widths(program):
        sections += ["#else /* matrix products */\n", toolchain.runtime_text("gemm.c")]
    return "\n".join([*sections, "#endif\n"])


def build(text: str, program: str, native: bool) -> bytes:
    """The library, followed by the checksum that the module verifies before loading it."""
    try:
        compiler = Compiler.find()
        with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor() as pool:
            workspace = Path(name)
            (workspace / "module.c").write_text(text, encoding="utf-8")
            tuning = [*compiler.tuning(native), *compiler.vector_maths(native)]

            def compile_part(part: str, flags: tuple[str, ...]) -> str:
                compiler.run([*flags, *tuning, "-c", "module.c", "-o", f"{part}.o"], workspace)
                return f"{part}.o"

            parts = _parts(program)
            objects = pool.map(compile_part, parts, parts.values())
            compiler.run([*objects, "-pthread", "-o", "module.so", *compiler.linking()], workspace)
            library = (workspace / "module.so").read_bytes()
    except (CompilerError, OSError) as error:
        raise CommandError(f"cannot build the library: {error}") from None
    return library + _CHECKSUM_MARK + hashlib.sha256(library).digest()
