"""The C source that goes beside a compiled module, and the library built from it."""

from __future__ import annotations

import dataclasses
import itertools
import tempfile
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from srcad.aot import CommandError
from srcad.aot.files import MARK
from srcad.aot.shipped.integrity import sealed
from srcad_codegen.cpu.program_printer import Translation
from srcad_codegen.toolchain import compilers
from srcad_codegen.toolchain.compilers import Compiler, CompilerError

_HEADING = """\
/* {mark}: do not edit.

   This file is compiled once for each value of SR_PART, and the objects are linked into one shared
   library. The flags for each part:

{flags}

   With gcc, every part also needs: {gcc_flags}
*/
"""


@dataclasses.dataclass(frozen=True)
class _Part:
    title: str
    text: str
    flags: tuple[str, ...]


def _parts(programs: Mapping[str, Translation], source_hash: str) -> list[_Part]:
    header, read = compilers.runtime_text("srcad.h"), compilers.runtime_text
    parts = [
        _Part(
            symbol.replace("_", " "),
            f"#define srcad_program {symbol}\n{program.source.replace(header, '')}",
            compilers.PROGRAM_FLAGS,
        )
        for symbol, program in programs.items()
    ]
    identity = (
        f'SR_EXPORT const char *const srcad_hash = "{source_hash}";\n'
        f'SR_EXPORT const char srcad_origin[] = "{MARK}";\n'
    )
    runtime = "\n".join([identity, read("processor.c"), compilers.runtime_source()])
    parts.append(_Part("the runtime", runtime, compilers.RUNTIME_FLAGS))
    for name in sorted({name for program in programs.values() for name in program.links}):
        library = compilers.ROUTINE_LIBRARIES[name]
        macros = "".join(f"#define {macro} {value}\n" for macro, value in library.macros.items())
        text = macros + "\n".join(map(read, library.files))
        parts.append(_Part(library.title, text, library.flags))
    return parts


def _flags(number: int, part: _Part) -> list[str]:
    return [f"-DSR_PART={number}", "-fvisibility=hidden", *compilers.COMMON_FLAGS, *part.flags]


def source(programs: Mapping[str, Translation], source_hash: str) -> str:
    """`programs` maps each symbol to the translation unit that it will name."""
    parts = list(enumerate(_parts(programs, source_hash)))
    flags = "\n".join(f"   {' '.join(_flags(number, part))}" for number, part in parts)
    sections = [
        f"#if SR_PART == {n} /* {part.title} */\n{part.text}\n#endif\n" for n, part in parts
    ]
    heading = _HEADING.format(gcc_flags=" ".join(compilers.GCC_FLAGS), mark=MARK, flags=flags)
    return "\n".join([heading, compilers.runtime_text("srcad.h"), *sections])


def build(programs: Mapping[str, Translation], source_hash: str, native: bool) -> bytes:
    """The library, sealed so that the module can verify it before loading it."""
    try:
        compiler = Compiler.find()
        with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor() as pool:
            workspace = Path(name)
            (workspace / "module.c").write_text(source(programs, source_hash), encoding="utf-8")
            tuning = [*compiler.tuning(native), *compiler.vector_maths(native)]

            def compile_part(number: int, part: _Part) -> str:
                files = ["-c", "module.c", "-o", f"{number}.o"]
                compiler.run([*_flags(number, part), *tuning, *files], workspace)
                return files[-1]

            objects = pool.map(compile_part, itertools.count(), _parts(programs, source_hash))
            compiler.run([*objects, "-pthread", "-o", "module.so", *compiler.linking()], workspace)
            library = (workspace / "module.so").read_bytes()
    except (CompilerError, OSError) as error:
        raise CommandError(f"cannot build the library: {error}") from None
    return sealed(library)
