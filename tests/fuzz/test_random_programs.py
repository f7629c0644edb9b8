"""A short, seeded run of the generator. `make fuzz` is the long one."""

import contextlib

import gpu_emulator
import hypothesis
import pytest
from comparison import MODES, Unsuitable, compare
from generator import programs
from hypothesis import strategies
from reduction import reduce

import srcad


@pytest.mark.parametrize(("backend", "count"), [("numpy", 15), ("c", 3), ("cuda", 1)])
def test_random_programs_agree_with_numpy_and_the_tape(backend, count):
    if backend == "cuda" and not gpu_emulator.available():
        pytest.skip("the CUDA emulator needs g++")

    @hypothesis.settings(
        max_examples=count,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],  # shrinking compiles too much; sweep.py reduces instead
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(programs(), strategies.integers(0, 999), strategies.sampled_from(MODES[1:]))
    def run(source, seed, mode):
        hypothesis.note(source)
        try:
            compare(source, seed, backend, ["grad", mode])
        except Unsuitable:
            hypothesis.reject()
        except srcad.UnsupportedError as refusal:
            hypothesis.assume("is a view or a copy" not in refusal.reason)  # a documented limit
            raise

    run()


def test_the_reducer_keeps_only_what_fails():
    source = "def f(x):\n    y = x + 1\n    if y:\n        y = 2 * g(x[0], x)\n    return y\n"
    assert reduce(source, lambda text: "x[0]" in text) == "def f(x):\n    y = x[0]\n    return y\n"


def test_a_reduction_that_never_ends_is_passed_over():
    def counts_to_three(text):
        names = {}
        with contextlib.suppress(Exception):
            exec(text, names)
        return names.get("k") == 3

    source = "k = 0\nwhile k < 3:\n    unused = 1\n    k += 1\n"
    assert reduce(source, counts_to_three, seconds=0.5) == "k = 0\nwhile k < 3:\n    k += 1\n"
