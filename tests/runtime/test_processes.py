"""Threads, forks, signals and memory, each in a real process."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SCENARIOS = Path(__file__).with_name("process_scenarios.py")
needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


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
    play("without_a_compiler", CC="", PATH=str(tmp_path), REASON="no C compiler")


def test_a_failing_compiler(tmp_path):
    compiler = tmp_path / "cc"
    compiler.write_text("#!/bin/sh\necho 'internal compiler error' >&2\nexit 4\n")
    compiler.chmod(0o755)
    play("without_a_compiler", CC=str(compiler), REASON="internal compiler error")
