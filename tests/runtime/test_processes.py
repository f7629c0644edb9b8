"""Threads, forks, signals and memory, each in a real process."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SCENARIOS = Path(__file__).with_name("process_scenarios.py")
needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
needs_zig = pytest.mark.skipif(not importlib.util.find_spec("ziglang"), reason="needs ziglang")


def play(name, **settings):
    environment = {**os.environ, "SRCAD_NUM_THREADS": "3", **settings}
    command = [sys.executable, SCENARIOS, name]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr


def test_many_threads_compile_and_call_at_once(tmp_path):
    play("threads", SRCAD_CACHE_DIR=str(tmp_path))


def test_fork_spawn_and_pickle():
    play("other_processes")


def test_fork_while_another_thread_is_in_native_code():
    play("fork_while_busy")


def test_fork_while_another_thread_compiles(tmp_path):
    play("fork_while_compiling", SRCAD_CACHE_DIR=str(tmp_path))


def test_ctrl_c_stops_serial_and_parallel_loops_and_frees_their_memory():
    play("interrupt")


@needs_proc
def test_exhausted_memory_points_to_checkpointing_and_the_next_call_works():
    play("exhaustion")


@needs_proc
@pytest.mark.parametrize("calls", [40_000, pytest.param(300_000, marks=pytest.mark.slow)])
def test_many_calls_some_failing_do_not_grow_memory(calls):
    play("many_calls", CALLS=str(calls))


def test_no_compiler(tmp_path):
    play("without_a_compiler", CC="", PATH=str(tmp_path), REASON='pip install ".[compiler]"')


def test_a_failing_compiler(tmp_path):
    compiler = tmp_path / "cc"
    compiler.write_text("#!/bin/sh\necho 'internal compiler error' >&2\nexit 4\n")
    compiler.chmod(0o755)
    play("without_a_compiler", CC=str(compiler), REASON="internal compiler error")


@pytest.mark.skipif(not shutil.which("cc"), reason="needs cc")
def test_a_failed_build_is_reported_and_affects_only_its_own_function(tmp_path):
    compiler = tmp_path / "cc"
    compiler.write_text('#!/bin/sh\n[ -n "$OUT_OF_MEMORY" ] && kill -9 $$\nexec cc "$@"\n')
    compiler.chmod(0o755)
    play("one_failed_build", CC=str(compiler), SRCAD_CACHE_DIR=str(tmp_path))


@pytest.mark.slow
@needs_zig
def test_zig_builds_programs_when_the_system_has_no_compiler(tmp_path):
    play("with_zig", CC="", PATH=str(tmp_path))


@pytest.mark.slow
@needs_zig
def test_zig_builds_a_compiled_module(tmp_path):
    model = "import numpy as np\ndef f(a):\n    return np.sum(np.exp(a @ a))\n"
    (tmp_path / "model.py").write_text(model)
    check = """
import numpy as np, f_grad
a = np.linspace(0, 0.1, 1600).reshape(40, 40)
assert f_grad.BACKEND == "c"
assert np.allclose(f_grad.grad(a), np.exp(a @ a) @ a.T + a.T @ np.exp(a @ a))
"""
    build = ["-m", "srcad", "compile", "model.py:f", "--arg", "a: float64[:, :]", "--target", "c"]
    environment = {**os.environ, "CC": "", "PATH": str(tmp_path)}
    for arguments in build, ["-c", check]:
        subprocess.run([sys.executable, *arguments], cwd=tmp_path, env=environment, check=True)
