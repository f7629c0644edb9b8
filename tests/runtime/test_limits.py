"""Runaway programs are refused with a reason, in a process that lives to tell of it."""

import subprocess
import sys

import pytest

RUNAWAYS = {
    "recursion": "def f(x):\n    return f(x) * 2",
    "recursion on data": "def f(x):\n    return x if x < 0 else f(x + 1)",
    "branching recursion": (
        "def g(x, n=60):\n    return x if n == 0 else g(x, n - 1) * g(x + 1, n - 1)\nf = g"
    ),
    "unrolling": (
        "def f(x):\n    state = ()\n    for _ in range(10**9):\n        state = (state, x)\n"
        "    return state[1]"
    ),
    "nested loops": (
        "def f(x, n=40):\n    for _ in range(int(x)):\n        x = f(x, n - 1) if n else x\n"
        "    return x"
    ),
    "a long expression": "def f(x):\n    return " + " + ".join(["x"] * 2500),
    "a cyclic argument": "def f(x):\n    return x[0]\nx = [2.0]\nx.append(x)",
}
RUN = """
import threading, srcad, runaway

def run():
    try:
        print("gradient", srcad.grad(runaway.f, backend="c")(getattr(runaway, "x", 2.0)))
    except srcad.UnsupportedError as error:
        print("refused", error)

thread = threading.Thread(target=run)
thread.start()
thread.join()
"""


@pytest.mark.parametrize("name", RUNAWAYS)
def test_a_runaway_is_refused(name, tmp_path):
    (tmp_path / "runaway.py").write_text(RUNAWAYS[name])
    command = [sys.executable, "-c", RUN]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0 and not done.stderr, done.stderr[-2000:]
    assert done.stdout == "gradient 2500.0\n" or "runaway.py" in done.stdout
