"""Functions that were typed at Python's own prompt."""

import subprocess
import sys

import pytest

TYPED = """\
import srcad
def f(x):
    square = lambda y: y * y
    return square(x)

class Model:
    def loss(self, x):
        return x * f(x)

def slope(function):
    return srcad.grad(function, backend="numpy")(2.0)

print(slope(f), slope(Model().loss), slope(lambda x: 3 * x))
def f(x):
    return 5 * x

print(slope(f), slope(Model().loss))
"""


@pytest.mark.skipif(sys.version_info < (3, 13), reason="older prompts keep no source")
@pytest.mark.parametrize("options", [["-i"], ["-c", TYPED]], ids=["prompt", "command"])
def test_typed_functions_and_their_redefinitions(options, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHON_HISTORY", str(tmp_path / "history"))
    done = subprocess.run([sys.executable, *options], input=TYPED, capture_output=True, text=True)
    assert done.stdout.split() == ["4.0", "12.0", "3.0", "5.0", "20.0"], done.stderr
