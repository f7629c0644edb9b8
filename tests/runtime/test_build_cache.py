"""The disk cache and the compiler, as separate processes meet them."""

import os
import platform
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import handwritten
import pytest

from srcad_codegen.toolchain import cache, compilers, loader

HERE = Path(__file__).parent
SCRIPT = """
import handwritten
print(*handwritten.program({"double x": "wd"}, {"double y": "wd"}, "out->y = 2 * in->x;")(21.0))
"""


def start(script=SCRIPT, **environment):
    environment = {**os.environ, **{name: str(value) for name, value in environment.items()}}
    return subprocess.Popen(
        [sys.executable, "-c", script], cwd=HERE, env=environment, stdout=subprocess.PIPE, text=True
    )


def output(process):
    text, _ = process.communicate(timeout=300)
    assert process.returncode == 0
    return text.strip()


def executable(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def constant(value):
    return handwritten.program({}, {"double y": "wd"}, f"out->y = {value};")()[0]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty cache, in a process that has loaded its runtime already."""
    loader.runtime()
    monkeypatch.setenv("SRCAD_CACHE_DIR", str(tmp_path / "cache é"))
    return cache.directory()


def test_racing_processes_then_a_warm_cache_then_damage(tmp_path):
    log = tmp_path / "log"
    compiler = executable(tmp_path / "cc", f'echo run >> "{log}"; exec cc "$@"')
    settings = {"SRCAD_CACHE_DIR": tmp_path / "cache", "CC": compiler}
    assert list(map(output, [start(**settings) for _ in range(3)])) == ["42.0"] * 3
    program, runtime = sorted(tmp_path.glob("cache/*/*"), key=lambda path: path.stat().st_size)

    log.unlink()
    assert output(start(**settings)) == "42.0"
    assert not log.exists()

    sound = program.read_bytes(), runtime.read_bytes()
    program.write_bytes(sound[0][:2000] + bytes(4000) + sound[0][6000:])
    runtime.write_bytes(sound[1][: len(sound[1]) // 2])
    assert output(start(**settings)) == "42.0"
    assert (program.read_bytes(), runtime.read_bytes()) == sound


def test_an_entry_under_another_s_name_is_rebuilt(folder):
    assert constant(1) == 1
    (first,) = folder.iterdir()
    assert constant(2) == 2
    (second,) = set(folder.iterdir()) - {first}
    first.replace(second)
    assert cache._sound_entry(folder, second.name.partition("-")[0]) is None


def test_an_entry_holds_nothing_but_what_the_linker_wrote(folder):
    def build(workspace):
        (workspace / "signed.so").write_bytes(b"code, then a signature")
        return workspace / "signed.so"

    assert cache.fetch(cache.make_key(), build, Path.read_bytes) == b"code, then a signature"
    assert cache.fetch(cache.make_key(), None, Path.read_bytes) == b"code, then a signature"


def test_the_key_covers_compiler_flags_and_processor(folder, monkeypatch):
    source = handwritten.source({}, {}, "")
    loader.load(source, (), handwritten.explain)
    loader.load(source, (), handwritten.explain)
    monkeypatch.setattr(compilers, "PROGRAM_FLAGS", (*compilers.PROGRAM_FLAGS, "-O1"))
    loader.load(source, (), handwritten.explain)
    monkeypatch.setenv("CC", "cc -g")
    loader.load(source, (), handwritten.explain)
    monkeypatch.setattr(compilers, "cpu_identity", lambda: "another processor")
    loader.load(source, (), handwritten.explain)
    assert len(list(folder.iterdir())) == 4


def test_the_cache_is_private_and_a_shared_one_is_not_used(folder):
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    folder.chmod(0o777)
    assert constant(3) == 3
    assert not list(folder.iterdir())


def test_a_cache_that_cannot_be_made_gives_way_to_a_temporary_folder(folder, monkeypatch):
    (folder / "file").touch()
    monkeypatch.setenv("SRCAD_CACHE_DIR", str(folder / "file" / "cache"))
    assert constant(4) == 4


@pytest.mark.skipif(os.getuid() == 0, reason="root may write anywhere")
def test_a_read_only_cache_gives_way_to_a_temporary_folder(folder):
    folder.chmod(0o500)
    assert constant(5) == 5


def test_a_full_cache_gives_way_to_a_temporary_folder(folder, tmp_path, monkeypatch):
    full = 'echo "ld: No space left on device" >&2; exit 1'
    body = f'case "$PWD" in "{folder}"/*) {full};; esac; exec cc "$@"'
    monkeypatch.setenv("CC", str(executable(tmp_path / "cc", body)))
    assert constant(6) == 6
    assert not list(folder.iterdir())


def test_the_least_recently_used_entries_go_first(folder, monkeypatch):
    constant(7)
    (used,) = folder.iterdir()
    constant(8)
    (unused,) = set(folder.iterdir()) - {used}
    (folder / "srcad-build-killed").mkdir()
    for age, path in enumerate([used, unused, folder / "srcad-build-killed"]):
        os.utime(path, (age, age))
    constant(7)
    monkeypatch.setattr(cache, "SIZE_LIMIT", 2.5 * used.stat().st_size)
    constant(9)
    assert used.exists() and not unused.exists() and len(list(folder.iterdir())) == 2


def test_a_missing_or_failing_compiler_is_reported(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(compilers.CompilerError, match="no-such-compiler"):
        constant(10)
    monkeypatch.setenv(
        "CC", str(executable(tmp_path / "my cc", "echo licence expired >&2; exit 3"))
    )
    with pytest.raises(compilers.CompilerError, match="licence expired"):
        constant(10)
    assert not list(folder.iterdir())


VARIANT = """
import numpy as np, handwritten, test_gemm
from srcad_codegen.toolchain import compilers
{setup}
test_gemm.sweep("{dtype}", 300)
body = "for (sr_int i = 0; i < in->x.shape[0]; i++) in->x.data[i] = exp(sin(in->x.data[i]));"
x = np.linspace(0, 1, 100)
expected = np.exp(np.sin(x))
handwritten.program({{"vector x": "md1"}}, {{}}, body)(x)
print(np.allclose(x, expected, rtol=1e-14, atol=0))
"""


@pytest.mark.parametrize(
    ("compiler", "dtype", "setup"),
    [
        ("clang", "float32", ""),
        ("gcc -march=haswell", "float32", ""),
        ("gcc -march=x86-64", "float64", "compilers.vector_functions = tuple"),
    ],
)
def test_other_compilers_and_processors(compiler, dtype, setup):
    if not shutil.which(compiler.split()[0]) or platform.machine() != "x86_64":
        pytest.skip(f"needs {compiler}")
    if "haswell" in compiler and "avx2" not in compilers.cpu_identity():
        pytest.skip("needs AVX2")
    script = VARIANT.format(setup=setup, dtype=dtype)
    assert output(start(script, CC=compiler, SRCAD_NUM_THREADS=3)) == "True"


@pytest.mark.skipif(not shutil.which("aarch64-linux-gnu-gcc"), reason="needs a cross-compiler")
def test_the_runtime_builds_for_arm(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "aarch64-linux-gnu-gcc")
    compiler = compilers.Compiler.find()
    parts = ("srcad.h", *compilers.RUNTIME_FILES, *compilers.GEMM_FILES)
    (tmp_path / "all.c").write_text("\n".join(map(compilers.runtime_text, parts)))
    flags = [*compilers.COMMON_FLAGS, *compiler.tuning(True), *compiler.vector_maths(True)]
    compiler.run([*flags, "-O1", "-DSR_GEMM_BITS=64", "all.c", *compiler.linking()], tmp_path)
    assert (tmp_path / "a.out").read_bytes()[18] == 183  # ELF's number for AArch64
