"""The system's C compiler: finding it, choosing its flags and running it."""

from __future__ import annotations

import ctypes
import dataclasses
import functools
import importlib.util
import os
import platform
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from srcad_codegen.toolchain import binding, units

RUNTIME_DIRECTORY = Path(__file__).parents[1] / "runtime"
RUNTIME_FILES = (
    "python_api.h",
    "context.h",
    "memory.c",
    "lists.c",
    "threads.c",
    "boundary.c",
    "calls.c",
    "entry.c",
)
GEMM_FILES = ("gemm_tiles.c", "gemm_blas.c", "gemm.c")

COMMON_FLAGS = ("-std=gnu11", "-fPIC", "-pipe", "-w", "-fno-strict-aliasing")
RUNTIME_FLAGS = ("-O1", "-pthread", "-U_FORTIFY_SOURCE", "-fno-semantic-interposition")
GEMM_FLAGS = ("-O2", "-ffp-contract=fast")
PROGRAM_FLAGS = (
    "-O2",
    "-ftree-vectorize",
    "-fopenmp-simd",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-fwrapv",
    "-ffp-contract=off",
    # Otherwise gcc merges `sin` and `cos` into one call that has no vector form.
    "-fno-builtin-cos",
    "-fno-builtin-cosf",
)
GCC_FLAGS = (
    # That pass turns selects into branches, which then keep a loop from vectorising.
    "-fno-tree-pre",
    # So does that one, where several selects share a condition, as masked products do.
    "-fno-thread-jumps",
    # In a simd loop, that pass moves a store of zeros ahead of a read of the same entry.
    "-fno-tree-loop-distribute-patterns",
    # gcc 12.2 may rebase a backward walk on address 0, take that for a null access, decide that
    # the kernel writes nothing, and drop its call.
    "-fno-delete-null-pointer-checks",
    # With AVX-512, gcc 12.2 packs unrolled short rows into vectors wrongly. Loops still vectorise.
    "-fno-tree-slp-vectorize",
    # A recurrence along an array then keeps its last entry in a register.
    "-fpredictive-commoning",
    "-ftrack-macro-expansion=0",
)
# These take a fifth of gcc's time, and the benchmarks run no faster for them.
_IDLE_GCC_PASSES = (
    "ipa-icf ipa-sra ipa-vrp ipa-bit-cp tree-vrp tree-bit-ccp tree-slsr tree-tail-merge "
    "code-hoisting store-merging optimize-strlen isolate-erroneous-paths-dereference gcse dse "
    "cse-follow-jumps rerun-cse-after-loop crossjumping reorder-blocks-and-partition"
)
# Unlike other compilers, zig adds run-time checks and debugging information unless told not to.
ZIG_COMMAND = ("cc", "-fno-sanitize=undefined", "-g0")

_UNARY = (
    "exp exp2 expm1 cbrt erf erfc log log2 log10 log1p "
    "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"
)
_BINARY = "pow atan2 hypot"
# Newer functions would tie a library that is shipped elsewhere to glibc 2.35.
_OLDEST_VECTOR_FUNCTIONS = ("exp", "log", "sin", "cos", "pow")
_CPU_FIELDS = ("vendor_id", "cpu family", "model", "flags", "Features", "CPU part")


class CompilerError(Exception):
    """Native code cannot be built or loaded here. The message says why."""


@functools.cache
def runtime_text(name: str) -> str:
    return (RUNTIME_DIRECTORY / name).read_text(encoding="utf-8")


def runtime_source() -> str:
    """The runtime, without `srcad.h`, which must come before it."""
    return "\n".join(runtime_text(name) for name in RUNTIME_FILES)


@dataclasses.dataclass(frozen=True)
class RoutineLibrary:
    """A part of the runtime that is built only for the programs that ask for it."""

    title: str
    files: tuple[str, ...]
    macros: dict[str, int]
    flags: tuple[str, ...]


ROUTINE_LIBRARIES = {
    f"gemm_f{bits}": RoutineLibrary(
        "matrix products", GEMM_FILES, {"SR_GEMM_BITS": bits}, GEMM_FLAGS
    )
    for bits in (32, 64)
}
ROUTINE_LIBRARIES |= {
    f"lapack_{family}": RoutineLibrary(
        f"LAPACK: {family}",
        ("lapack/tools.h", f"lapack/{family}.c"),
        {},
        ("-O1", "-fno-math-errno"),
    )
    for family in ("systems", "spectra", "decompositions", "exponential")
}
ROUTINE_LIBRARIES |= {
    "numpy_loops": RoutineLibrary("NumPy's inner loops", ("numpy_loops.c",), {}, ("-O1",)),
    "search": RoutineLibrary("searches", ("search.c",), {}, ("-O2",)),
    "fourier": RoutineLibrary("Fourier transforms", ("fourier.c",), {}, GEMM_FLAGS),
}


@functools.cache
def cpu_identity() -> str:
    """What `-march=native` depends on."""
    lines = [platform.machine()]
    try:
        with open("/proc/cpuinfo", encoding="utf-8", errors="replace") as file:
            for line in file:
                if not line.strip():
                    break
                if line.partition(":")[0].strip() in _CPU_FIELDS:
                    lines.append(line)
    except OSError:
        lines += [platform.processor(), platform.node()]
    return "".join(lines)


@functools.cache
def vector_functions() -> tuple[str, ...]:
    """The maths functions of which libmvec has every vector width."""
    if platform.machine() != "x86_64":
        return ()
    try:
        library = ctypes.CDLL("libmvec.so.1")
    except OSError:
        return ()
    found = []
    for names, operands in ((_UNARY, "v"), (_BINARY, "vv")):
        for name in names.split():
            for suffix, scale in (("", 1), ("f", 2)):
                widths = (("b", 2), ("c", 4), ("d", 4), ("e", 8))
                symbols = [f"_ZGV{isa}N{n * scale}{operands}_{name}{suffix}" for isa, n in widths]
                if all(hasattr(library, symbol) for symbol in symbols):
                    found.append(name + suffix)
    return tuple(found)


@dataclasses.dataclass(frozen=True)
class Compiler:
    """A command such as `cc` or `gcc -fsanitize=address`."""

    command: tuple[str, ...]
    identity: str  # changes when the compiler is upgraded; found without running it

    @classmethod
    def find(cls) -> Compiler:
        """The compiler that CC names, or else the first usual one on the path, or else zig."""
        setting = os.environ.get("CC", "").strip()
        try:
            words = [setting] if os.path.isfile(setting) else shlex.split(setting)
        except ValueError as error:
            raise CompilerError(f"cannot read CC={setting!r}: {error}") from None
        for name in words[:1] or ("cc", "gcc", "clang"):
            if path := shutil.which(name):
                # With a launcher such as ccache, the compiler proper is a later word.
                programs = [os.path.realpath(found) for found in map(shutil.which, words) if found]
                stamps = map(_stamp, programs or [os.path.realpath(path)])
                return cls((os.path.abspath(path), *words[1:]), " ".join(stamps))
        if setting:
            raise CompilerError(f"the C compiler that CC names was not found: {setting}")
        return cls.zig()

    @classmethod
    def zig(cls, *options: str) -> Compiler:
        """What `python -m ziglang cc` runs, without the interpreter's start-up."""
        package = importlib.util.find_spec("ziglang")
        if package is None or package.origin is None:
            raise CompilerError(
                "no C compiler was found: install gcc or clang, set CC, or run "
                '`pip install ".[compiler]"` in a clone of srcad'
            )
        path = os.path.join(os.path.dirname(package.origin), "zig")
        return cls((path, *ZIG_COMMAND, *options), _stamp(package.origin))

    @property
    def is_zig(self) -> bool:
        return any(os.path.basename(word) in ("zig", "ziglang") for word in self.command)

    @property
    def has_libmvec(self) -> bool:
        return {"__x86_64__", "__linux__"} <= self.macros and bool(vector_functions())

    @functools.cached_property
    def macros(self) -> frozenset[str]:
        """The names that the compiler predefines, which tell its family and target."""
        definitions = self.run(["-dM", "-E", "-x", "c", os.devnull]).splitlines()
        return frozenset(line.split()[1] for line in definitions if line.startswith("#define "))

    def tuning(self, native: bool) -> list[str]:
        """Flags that depend on the compiler and its target."""
        flags = []
        if "__SANITIZE_ADDRESS__" in self.macros or any("address" in w for w in self.command[1:]):
            flags += ["-DSR_SANITIZE", "-g"]
        if "__linux__" in self.macros:
            flags.append("-fno-plt")
        if "__GNUC__" in self.macros and "__clang__" not in self.macros:
            flags += [*GCC_FLAGS, *(f"-fno-{name}" for name in _IDLE_GCC_PASSES.split())]
            if "__x86_64__" in self.macros:  # these processors all reorder for themselves
                flags.append("-fno-schedule-insns2")
        chosen = any(word.startswith(("-march=", "-mcpu=")) for word in self.command)
        if native and not chosen and "__x86_64__" in self.macros:
            flags.append("-march=native")
        elif not native and not chosen and self.is_zig:
            flags.append("-mcpu=baseline")  # its default is this very processor
        return flags

    def vector_maths(self, native: bool) -> list[str]:
        """Flags that send calls in vectorised loops to libmvec."""
        names = vector_functions() if self.has_libmvec else ()
        if not native:
            names = tuple(n for n in names if n.removesuffix("f") in _OLDEST_VECTOR_FUNCTIONS)
        if not names:
            return []
        if "__clang__" in self.macros:
            return ["-fveclib=libmvec"]
        return ["-DSR_VECTOR_FUNCTIONS=" + "".join(f"SR_VECTOR({name})" for name in names)]

    def linking(self) -> list[str]:
        """Flags that follow the inputs. Python and the runtime are found when loading."""
        if "__APPLE__" in self.macros:
            return ["-shared", "-undefined", "dynamic_lookup"]
        return ["-shared", *(["-l:libmvec.so.1"] if self.has_libmvec else []), "-lm"]

    def build_library(
        self,
        source: str,
        flags: Sequence[str],
        workspace: Path,
        native: bool,
        on_start: Callable[[], None] = lambda: None,
    ) -> Path:
        """`on_start` is called once the compiler is at work."""
        options = [*COMMON_FLAGS, *self.tuning(native), *self.vector_maths(native), *flags]
        processors = binding.thread_count()
        parts = units.split(source, processors)

        def compile_unit(number: int, output: Sequence[str]) -> None:
            unit, name = parts[number], f"program{number or ''}.c"
            (workspace / name).write_text(unit.source, encoding="utf-8", errors="replace")
            self.run([*options, *unit.flags, name, *output], workspace, on_start)

        linking = ["-o", "program.so", *self.linking()]
        if len(parts) == 1:
            compile_unit(0, linking)
        else:
            objects = [f"{number}.o" for number in range(len(parts))]
            with ThreadPoolExecutor(processors) as pool:
                list(pool.map(compile_unit, range(len(parts)), (["-c", "-o", o] for o in objects)))
            self.run([*objects, *linking], workspace)
        if not (workspace / "program.so").exists():
            raise CompilerError(f"the C compiler {self.command[0]} made no library")
        return workspace / "program.so"

    def run(
        self,
        arguments: Sequence[str],
        directory: Path | None = None,
        on_start: Callable[[], None] = lambda: None,
    ) -> str:
        environment = dict(os.environ)
        if directory is not None:
            environment["TMPDIR"] = str(directory)
        # A preloaded sanitizer is meant for the program, and would only slow the compiler.
        if "asan" in environment.get("LD_PRELOAD", ""):
            del environment["LD_PRELOAD"]
        try:
            process = subprocess.Popen(
                [*self.command, *arguments],
                cwd=directory,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                encoding=sys.getfilesystemencoding(),
                errors="replace",
            )
        except OSError as error:
            raise CompilerError(f"cannot run the C compiler {self.command[0]}: {error}") from None
        with process:
            try:
                on_start()
                output, errors = process.communicate()
            finally:
                process.kill()  # if it is still running, as after Ctrl-C
        if process.returncode:
            message = (errors or output).strip()[:4000]
            status = f"{shlex.join(self.command)} failed with status {process.returncode}"
            raise CompilerError(f"the C compiler {status}" + (f":\n{message}" if message else ""))
        return output


def _stamp(path: str) -> str:
    status = os.stat(path)
    return f"{path}:{status.st_size}:{status.st_mtime_ns}"
