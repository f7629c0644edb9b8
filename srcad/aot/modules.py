"""Puts a compiled module together."""

from __future__ import annotations

import dataclasses
import hashlib
import inspect
import json
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from srcad import devices, emit, ops
from srcad.aot import library
from srcad.aot.assembly import INDENT, Assembly, renamed, table, tuple_of
from srcad.aot.files import MARK
from srcad.aot.interface import Interface, notation
from srcad.aot.parameters import Parameters
from srcad.aot.shipped import arguments, device, integrity, native
from srcad.aot.tracing import TUNED, Compiled, compile_gradient
from srcad.backends import c, cuda
from srcad.errors import UnsupportedError
from srcad.ir.compilation import compiling
from srcad.ir.nodes import Op
from srcad.lower import Lowered
from srcad.lower.sites import EVERYWHERE, TOO_LARGE, Site
from srcad.version import __version__
from srcad_codegen.cpu.program_printer import Translation
from srcad_codegen.toolchain import binding, entries

Native = TypeVar("Native", c.CExecutable, cuda.CudaExecutable)
FORMAT_VERSION = 1
_UNHASHED = "0" * 64
_PUBLIC = ("BACKEND", "FORMAT_VERSION", "SOURCE_HASH", "grad", "value_and_grad")
_PROGRAMS_COMMENT = (
    "# Code, callbacks and sites of failure. A later program covers more, but is slower."
)
_ONLY_NUMPY = 'BACKEND = "numpy"\n_run = _check_and_run'


@dataclasses.dataclass
class Generated:
    python: str
    c_source: str  # empty without the C target
    c_programs: dict[str, Translation]
    source_hash: str
    notes: list[str]


def library_name(stem: str) -> str:
    """Python would import a `STEM.so` in place of the module."""
    return f"lib{stem}.so"


def generate(
    function: Callable[..., Any],
    parameters: Parameters,
    targets: Sequence[str],
    stem: str,
    native_tuning: bool,
) -> Generated:
    targets = ["numpy", *(target for target in ("c", "cuda") if target in targets)]
    name = re.sub(r"\W", "", getattr(function, "__name__", "function"))
    with compiling():
        compiled = compile_gradient(function, parameters, targets)
        writer = _Writer(name, parameters, compiled, stem)
        python = writer.text()
    programs = writer.c_programs
    everything = python, programs and library.source(programs, _UNHASHED), native_tuning
    source_hash = hashlib.sha256(repr(everything).encode()).hexdigest()
    notes = [
        f"`{part.expression}` is fixed to {notation(part.declared)}" for part in compiled.fixed
    ]
    return Generated(
        python.replace(f'"{_UNHASHED}"', f'"{source_hash}"', 1),
        library.source(programs, source_hash) if programs else "",
        programs,
        source_hash,
        notes,
    )


class _Writer:
    def __init__(self, name: str, parameters: Parameters, compiled: Compiled, stem: str) -> None:
        self.name, self.parameters, self.compiled, self.stem = name, parameters, compiled, stem
        self.functions = compiled.functions
        self.assembly = Assembly()
        self.c_programs: dict[str, Translation] = {}
        self.failures: dict[str, int] = {}
        self.callbacks: dict[str, str] = {}  # names, by the text of the definition

    def text(self) -> str:
        assembly = self.assembly
        interface = Interface(self.parameters, self.compiled, assembly)
        value = f"np.{self.functions['numpy'].body.results[0].dtype.name}"
        assembly.add(interface.functions(self.name, value, "cuda" in self.functions))
        self.functions["numpy"].name = "_run_numpy"
        module = emit.module(self.functions["numpy"])
        adjoint = module.text.index("\n@np.errstate")
        assembly.add(module.text[adjoint:], module.externals)
        assembly.add(module.text[:adjoint])
        assembly.add(interface.input_table())
        assembly.add(self._dispatch())
        for shipped in (devices, arguments, integrity, native, device, binding, entries):
            assembly.add(inspect.getsource(shipped))
        loading = [self._cuda()] if "cuda" in self.functions else []
        loading.append(self._c(interface) if "c" in self.functions else _ONLY_NUMPY)
        assembly.add(f"# Exception, message and source.\n{table('_FAILURES', self.failures)}")
        assembly.add("\n".join(loading))
        imports, definitions = assembly.text(_PUBLIC)
        return f"{self._heading(imports)}\n\n\n{_spaced(definitions)}\n"

    def _heading(self, imports: str) -> str:
        wrt = ", ".join(f"`{name}`" for name in self.parameters.wrt)
        declared = (
            f"{name}: {notation(part.declared)}" for name, part in self.parameters.arguments.items()
        )
        types = (
            "".join(f"{INDENT}{line}\n" for line in declared)
            .replace("\\", "\\\\")
            .replace('"""', '\\"""')
        )
        return (
            f"# {MARK}, version {__version__}: do not edit.\n"
            f'"""The gradient of `{self.name}` with respect to {wrt}.\n\n'
            f"{types}\n"
            "An extent written `:` is free. `BACKEND` says what NumPy arrays run on.\n"
            f'"""\n\nfrom __future__ import annotations\n\n{imports}\n\n'
            f"__all__ = {json.dumps(_PUBLIC)}\n\n"
            f"FORMAT_VERSION = {FORMAT_VERSION}\n"
            f'SOURCE_HASH = "{_UNHASHED}"'
        )

    def _dispatch(self) -> str:
        extra = ", allow_device=True" if "cuda" in self.functions else ""
        lines = [
            "def _check_and_run(*values: Any) -> Any:",
            "    inputs = [",
            f"        value if kind is None else _checked(value, name, kind, shape{extra})",
            "        for value, (name, kind, shape) in zip(values, _INPUTS)",
            "    ]",
        ]
        if any(op.is_a(ops.Distinct) for op in self.functions["numpy"].body.walk()):
            lines.append("    _refuse_overlap(values, inputs, _INPUTS)")
        if self.compiled.uses_layout:
            lines.append("    _refuse_strides(values, _INPUTS)")
        if "cuda" in self.functions:
            lines += [
                "    if _are_on_device(inputs, _INPUTS):",
                "        return _run_on_device(_cuda_programs, inputs)",
            ]
        if "c" in self.functions:
            lines += [
                "    for program in _c_programs:",
                "        with contextlib.suppress(UncoveredArguments):",
                "            return program(*inputs)",
            ]
        return "\n".join([*lines, "    return _run_numpy(*inputs)"])

    def _c(self, interface: Interface) -> str:
        outputs = len(self.functions["c"].body.results)
        rows = list(map(self._c_row, _with_fallback(c.ShippedCExecutable(self.functions["c"]))))
        self.assembly.add(f"{_PROGRAMS_COMMENT}\n{table('_C_PROGRAMS', rows)}")
        lines = [
            f"_library = _load_library({library_name(self.stem)!r}, SOURCE_HASH)",
            'BACKEND = "c" if _library else "numpy"',
            "_c_programs = _bound(_library, _C_PROGRAMS, _FAILURES)",
        ]
        entry = f"_native_entry(_library, _c_programs, _INPUTS, {outputs}, _check_and_run)"
        if TUNED not in self.functions:
            return "\n".join([*lines, f"_run = {entry}"])
        self.assembly.add(interface.tuned_input_table())
        self.assembly.add(
            table("_TUNED_PROGRAMS", [self._c_row(c.ShippedCExecutable(self.functions[TUNED]))])
        )
        lines += [
            f"_run_any = {entry}",
            "_tuned_programs = _bound(_library, _TUNED_PROGRAMS, _FAILURES)",
            f"_run = _native_entry(_library, _tuned_programs, _TUNED_INPUTS, {outputs}, _run_any)",
        ]
        return "\n".join(lines)

    def _c_row(self, program: c.CExecutable) -> str:
        symbol = f"gradient_program_{len(self.c_programs)}"
        self.c_programs[symbol] = program.translation
        return self._row(f'"{symbol}"', program.lowered)

    def _cuda(self) -> str:
        rows = []
        programs = _with_fallback(
            cuda.CudaExecutable(self.functions["cuda"], frozenset([cuda.MANY_ROWS]))
        )
        for number, program in enumerate(programs):
            escaped = program.module.replace("\\", "\\\\").replace("'''", "\\'\\'\\'")
            self.assembly.add(f"_LAUNCHER_{number} = '''\\\n{escaped.rstrip()}\n'''")
            rows.append(self._row(f"_LAUNCHER_{number}", program.lowered))
        self.assembly.add(f"{_PROGRAMS_COMMENT}\n{table('_CUDA_PROGRAMS', rows)}")
        return "_cuda_programs = _launchers(_CUDA_PROGRAMS, _FAILURES)"

    def _row(self, code: str, lowered: Lowered) -> str:
        callbacks = [self._callback(op) for op in lowered.callbacks]
        sites = ["None" if site.miss else str(self._failure(site)) for site in lowered.sites]
        return tuple_of([code, tuple_of(callbacks), tuple_of(sites)])

    def _callback(self, op: Op) -> str:
        module = emit.callbacks([op])
        names = {name: self.assembly.constant(value) for name, value in module.externals.items()}
        text = renamed(module.text, names)
        name = self.callbacks.setdefault(text, f"_callback_{len(self.callbacks)}")
        self.assembly.add(renamed(text, {"callback_0": name}))
        return name

    def _failure(self, site: Site) -> int:
        position = site.position
        place = f"{position.label()}: {position.text.strip()}" if position else ""
        message = (
            site.message if site.template else site.message.replace("{", "{{").replace("}", "}}")
        )
        error: Any = site.error
        if site.message == TOO_LARGE:
            error, message = OverflowError, TOO_LARGE.partition("\n")[0]
        elif position and error and issubclass(error, position.handled):
            error, message = UnsupportedError, f"cannot enter an `except` block ({message})"
        row = tuple_of([self.assembly.spell(error), repr(message), repr(place)])
        return self.failures.setdefault(row, len(self.failures))


def _with_fallback(fastest: Native) -> list[Native]:
    """The fastest program and, if that makes guesses, one that makes none."""
    return [fastest, fastest.without(EVERYWHERE)] if fastest.makes_guesses else [fastest]


def _spaced(definitions: Sequence[str]) -> str:
    """Two blank lines between definitions, except between one-line assignments."""
    text = definitions[0]
    for previous, definition in zip(definitions, definitions[1:]):
        text += ("\n\n\n" if "\n" in previous + definition else "\n") + definition
    return text
