"""Puts a compiled module together."""

from __future__ import annotations

import dataclasses
import hashlib
import inspect
import json
import re
from collections.abc import Callable, Sequence
from typing import Any

from srcad import emit
from srcad.aot import library
from srcad.aot.assembly import INDENT, Assembly, renamed, tuple_of
from srcad.aot.files import MARK
from srcad.aot.interface import Interface, notation
from srcad.aot.parameters import Parameters
from srcad.aot.shipped import arguments, device, native
from srcad.aot.tracing import Compiled, compile_gradient
from srcad.backends import c, cuda
from srcad.errors import UnsupportedError
from srcad.frontend import driver
from srcad.lower import Lowered
from srcad.lower.sites import TOO_LARGE, Site
from srcad.version import __version__
from srcad_codegen import binding, entries

FORMAT_VERSION = 1
_UNHASHED = "0" * 64
_PUBLIC = ("BACKEND", "FORMAT_VERSION", "SOURCE_HASH", "grad", "value_and_grad")


@dataclasses.dataclass
class Generated:
    python: str
    c_source: str  # empty without the C target
    c_program: str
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
    with driver.compiling():
        compiled = compile_gradient(function, parameters, targets)
        writer = _Writer(name, parameters, compiled, stem)
        python = writer.text()
    program = writer.c_program
    everything = (python, program and library.source(program, _UNHASHED), native_tuning and program)
    source_hash = hashlib.sha256(repr(everything).encode()).hexdigest()
    notes = [
        f"`{part.expression}` is fixed to {notation(part.declared)}" for part in compiled.fixed
    ]
    return Generated(
        python.replace(f'"{_UNHASHED}"', f'"{source_hash}"', 1),
        program and library.source(program, source_hash),
        program,
        source_hash,
        notes,
    )


class _Writer:
    def __init__(self, name: str, parameters: Parameters, compiled: Compiled, stem: str) -> None:
        self.name, self.parameters, self.compiled, self.stem = name, parameters, compiled, stem
        self.functions = compiled.functions
        self.assembly = Assembly()
        self.c_program = ""

    def text(self) -> str:
        assembly, interface = (
            self.assembly,
            Interface(self.parameters, self.compiled, self.assembly),
        )
        value = f"np.{self.functions['numpy'].body.results[0].dtype.name}"
        assembly.add(interface.functions(self.name, value, "cuda" in self.functions))
        self.functions["numpy"].name = "_run_numpy"
        module = emit.module(self.functions["numpy"])
        adjoint = module.text.index("\n@np.errstate")
        assembly.add(module.text[adjoint:], module.externals)
        assembly.add(module.text[:adjoint])
        assembly.add(interface.input_table())
        assembly.add(self._dispatch())
        for shipped in (arguments, native, device, binding, entries):
            assembly.add(inspect.getsource(shipped))
        if "cuda" in self.functions:
            self._add_cuda()
        if "c" in self.functions:
            self._add_c()
        else:
            assembly.add('BACKEND = "numpy"\n_run = _check_and_run')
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
        if any(op.name == "distinct" for op in self.functions["numpy"].body.walk()):
            lines.append("    _refuse_overlap(values, inputs, _INPUTS)")
        if "cuda" in self.functions:
            lines += [
                "    if _are_on_device(inputs, _INPUTS):",
                "        launcher = _load_launcher(_CUDA_LAUNCHER, _CUDA_CALLBACKS, _CUDA_SITES)",
                "        return _run_on_device(launcher, _run_numpy, inputs)",
            ]
        if "c" in self.functions:
            lines += [
                "    if _run_c is not None:",
                "        with contextlib.suppress(_UseNumPy):",
                "            return _run_c(*inputs)",
            ]
        return "\n".join([*lines, "    return _run_numpy(*inputs)"])

    def _add_c(self) -> None:
        program = c.Program(self.functions["c"])
        self.c_program = program.source
        self._add_callbacks_and_sites("c", program.lowered)
        outputs = len(self.functions["c"].body.results)
        self.assembly.add(
            f"_library = _load_library({library_name(self.stem)!r}, SOURCE_HASH)\n"
            "_run_c = _library and bind(_library, _library, _C_CALLBACKS, _explainer(_C_SITES))\n"
            f"_run = _native_entry(_library, _run_c, _INPUTS, {outputs}, _check_and_run)\n"
            'BACKEND = "c" if _library else "numpy"\n'
        )

    def _add_cuda(self) -> None:
        program = cuda.Program(self.functions["cuda"])
        self._add_callbacks_and_sites("cuda", program.lowered)
        escaped = program.module.replace("\\", "\\\\").replace("'''", "\\'\\'\\'")
        self.assembly.add(f"_CUDA_LAUNCHER = '''\\\n{escaped.rstrip()}\n'''")

    def _add_callbacks_and_sites(self, target: str, lowered: Lowered) -> None:
        names = {f"callback_{k}": f"_{target}_callback_{k}" for k in range(len(lowered.callbacks))}
        if names:
            module = emit.callbacks(lowered.callbacks)
            self.assembly.add(renamed(module.text, names), module.externals)
        self.assembly.add(tuple_of(names.values(), f"_{target.upper()}_CALLBACKS = "))
        rows = [(k, self._site(site)) for k, site in enumerate(lowered.sites)]
        lines = "".join(f"{INDENT}({k}, {row}),\n" for k, row in rows if row)
        comment = "# Site, exception, message and source. At other sites, the call goes to NumPy."
        self.assembly.add(f"{comment}\n_{target.upper()}_SITES = (\n{lines})")

    def _site(self, site: Site) -> str | None:
        if site.miss:
            return None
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
        return f"{self.assembly.spell(error)}, {message!r}, {place!r}"


def _spaced(definitions: Sequence[str]) -> str:
    """Two blank lines between definitions, except between one-line assignments."""
    text = definitions[0]
    for previous, definition in zip(definitions, definitions[1:]):
        text += ("\n\n\n" if "\n" in previous + definition else "\n") + definition
    return text
