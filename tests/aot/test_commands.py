"""`show`, `check`, help, and bad input."""

import ast
import os
import pty
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from command_line import declare, srcad

from srcad.version import __version__

MODEL = """\
import numpy as np
import srcad

print("importing")
GENERATOR = np.random.default_rng(0)

def loss(w, x, steps=2):
    for _ in range(steps):
        x = np.sin(w * x)
    return np.sum(x)

def cube(w):
    return w**3

@srcad.defvjp(cube)
def _(d_out, out, w):
    return (2 * d_out * w**2,)

def wrong(w, x, steps):
    return np.sum(cube(w) * x)

def vector(w):
    return 2 * w

def noisy(w):
    return np.sum(w * GENERATOR.normal())

def broken(w):
    return undefined * w
"""
TYPES = declare("w: float64[:]", "x: float64[:]")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "model.py").write_text(MODEL)
    (tmp_path / "bad.py").write_text("def f(:\n")
    (tmp_path / "exits.py").write_text("raise RuntimeError('no data')\n")
    np.savez(tmp_path / "point.npz", w=np.arange(1.0, 6.0), x=np.ones(5), steps=3)
    np.savez(tmp_path / "pickled.npz", w=np.array([{}]))
    (tmp_path / "cut.npz").write_bytes((tmp_path / "point.npz").read_bytes()[:100])
    return tmp_path


def test_version_and_help(folder):
    installed = Path(sys.executable).with_name("srcad")
    assert subprocess.check_output([installed, "--version"], text=True) == f"srcad {__version__}\n"
    assert "srcad check model.py:loss" in srcad(folder, "--help").stdout
    assert "srcad compile model.py:loss" in srcad(folder, "compile", "--help").stdout


def test_show_prints_plain_source_or_a_report(folder):
    shown = srcad(folder, "show", "model:loss", *TYPES).stdout
    assert "np.cos" in ast.unparse(ast.parse(shown))
    for target, word in ("c", "srcad_program"), ("cuda", "__global__"):
        shown = srcad(folder, "show", "model.py:loss", *TYPES, "--target", target, CC="none").stdout
        assert word in shown and "\x1b" not in shown
    report = srcad(folder, "show", "model.py:loss", "--inputs", "point.npz", "--explain").stdout
    assert "kernels:" in report and "bytes  (model.py:" in report


def test_show_colours_a_terminal(folder):
    reader, writer = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "NO_COLOR": ""}
    command = [sys.executable, "-m", "srcad", "show", "model.py:loss", *TYPES]
    subprocess.run(command, cwd=folder, env=environment, stdout=writer, check=True, timeout=120)
    assert b"\x1b[35mdef\x1b[0m" in os.read(reader, 10_000)
    os.close(reader)
    os.close(writer)


def test_check_passes_a_right_gradient_and_fails_a_wrong_rule(folder):
    options = ["--inputs", "point.npz", "--wrt", "w", "--wrt", "x"]
    assert "agrees with the tape" in srcad(folder, "check", "model.py:loss", *options).stdout
    assert "w[" in srcad(folder, "check", "model.py:wrong", *options, status=1).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.py:loss"], "no such file: missing.py"),
        (["missing.module:loss"], "No module named 'missing'"),
        (["model.py"], "FILE.py:NAME"),
        (["model.py:los"], "did you mean `loss`?"),
        (["model.py:GENERATOR"], "not a function"),
        (["bad.py:f"], "SyntaxError"),
        (["exits.py:f"], "RuntimeError: no data"),
        (["model.py:loss", *declare("w: float64[:]")], "the type of `x` is not known"),
        (["model.py:loss", *declare("w: float65[:]")], "`float65` is not a type"),
        (["model.py:loss", *declare("w: float64[")], "NAME: TYPE"),
        (["model.py:loss", *declare("w: float64[1:]")], "an extent is"),
        (["model.py:loss", *TYPES, "--wrt", "v"], "the parameters are: w, x, steps"),
        (["model.py:loss", *TYPES, "--wrt", "steps"], "holds no floats"),
        (["model.py:loss", "--inputs", "pickled.npz"], "pickles are never loaded"),
        (["model.py:loss", "--inputs", "cut.npz"], "cannot read cut.npz"),
        (["model.py:loss", *TYPES, "-o", "model.py/out.py"], "cannot write"),
        (["model.py:vector", *TYPES[:2]], "real scalar result"),
        (["model.py:noisy", *TYPES[:2]], "stands alone"),
        (["model.py:broken", *TYPES[:2]], "NameError"),
    ],
)
def test_bad_input_gives_one_message_and_writes_nothing(folder, arguments, message):
    before = set(folder.iterdir())
    errors = srcad(folder, "compile", *arguments, status=2).stderr
    assert message in errors and errors.count("srcad: error:") == 1
    assert set(folder.iterdir()) - {folder / "__pycache__"} == before


def test_other_people_s_files_are_overwritten_only_by_force(folder):
    command = ["compile", "model.py:loss", *TYPES, "-o", "mine.py"]
    for name, extra in ("mine.c", ["--target", "c"]), ("mine.py", []):
        (folder / name).write_text("precious")
        assert "--force" in srcad(folder, *command, *extra, status=2).stderr
        assert (folder / name).read_text() == "precious"
    srcad(folder, *command, "--force")
    srcad(folder, *command)
    assert "def value_and_grad" in (folder / "mine.py").read_text()
