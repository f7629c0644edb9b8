"""The runtime, matrix products and programs compile and link for other systems. None is run."""

import numpy as np
import pytest

import srcad
from srcad.aot import library
from srcad_codegen.cpu.program_printer import Translation
from srcad_codegen.toolchain import compilers

pytest.importorskip("ziglang")
pytestmark = pytest.mark.slow

# For each target: how a library begins, and where it has which code for its processor.
MACH_O, ELF = b"\xcf\xfa\xed\xfe", b"\x7fELF"
TARGETS = {
    "aarch64-macos": (MACH_O, 4, b"\x0c\x00\x00\x01"),
    "x86_64-macos": (MACH_O, 4, b"\x07\x00\x00\x01"),
    "aarch64-linux-gnu": (ELF, 18, b"\xb7\x00"),
}


def network(w, x):
    z = np.tanh(x @ w) @ w
    return np.sum(np.log(np.sum(np.exp(z - np.max(z)), axis=1)))


def recurrence(x, steps):
    states = []
    while len(states) < steps:
        x = np.sin(x) * x[::-1] + 0.5
        states.append(x)
    return np.sum(states[-1] * states[0])


def mixed(x, indices):
    waves = np.abs(np.exp(1j * x) + x[indices] ** 1.5)
    return np.sum(waves) + np.linalg.eigvalsh(np.diag(x))[0]


@pytest.fixture(scope="module")
def programs():
    square = np.ones((64, 64))
    samples = {
        "doubles": (network, square, square),
        "singles": (network, square.astype("float32"), square.astype("float32")),
        "recurrence": (recurrence, np.ones(50), 5),
        "mixed": (mixed, np.ones(50), np.arange(50)),
    }
    found = {name: srcad.grad(f).source(*args, target="c") for name, (f, *args) in samples.items()}
    assert "sr_gemm_f64(cx" in found["doubles"] and "sr_gemm_f32(cx" in found["singles"]
    return found


@pytest.fixture(params=TARGETS)
def target(request, monkeypatch):
    compiler = compilers.Compiler.zig("-target", request.param)
    monkeypatch.setattr(compilers.Compiler, "find", lambda: compiler)
    return request.param


def assert_is_for(target, content):
    magic, offset, processor = TARGETS[target]
    assert content.startswith(magic)
    assert content[offset:].startswith(processor)


def test_a_compiled_module(target, programs):
    links = frozenset(compilers.ROUTINE_LIBRARIES)
    units = {name: Translation(source, [], links) for name, source in programs.items()}
    assert_is_for(target, library.build(units, "0" * 64, native=False))


def test_the_separate_libraries_of_the_cache(target, programs, tmp_path):
    compiler, header = compilers.Compiler.find(), compilers.runtime_text("srcad.h")
    gemm = header + "".join(map(compilers.runtime_text, compilers.GEMM_FILES))
    units = [
        (header + compilers.runtime_source(), compilers.RUNTIME_FLAGS),
        *((gemm, (*compilers.GEMM_FLAGS, f"-DSR_GEMM_BITS={bits}")) for bits in (32, 64)),
        *((source, compilers.PROGRAM_FLAGS) for source in programs.values()),
    ]
    for source, flags in units:
        built = compiler.build_library(source, flags, tmp_path, native=False)
        assert_is_for(target, built.read_bytes())
        built.unlink()
