"""srcad works when installed outside the checkout, with a C compiler and without one."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PROGRAM = """
import sys, warnings
import numpy as np
import srcad, srcad_codegen

assert all(sys.argv[1] in package.__file__ for package in (srcad, srcad_codegen))

def f(x):
    return np.sum(np.sin(x) * (np.ones((40, 40)) @ np.ones((40, 40)))[0, 0])

with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    for g in (srcad.grad(f), srcad.grad(lambda x: f(x))):
        assert np.allclose(g(np.zeros(9)), 40.0)
assert "srcad.tape" not in sys.modules and "scipy" not in sys.modules
print(g.explain(np.zeros(9)).backend, len(caught))
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(source, target):
    flags = "--quiet", "--no-deps", "--no-build-isolation", "--no-index"
    run(sys.executable, "-m", "pip", "install", *flags, "--target", target, source)


def verdict(target, tmp_path, **env):
    script = tmp_path / "program.py"
    script.write_text(PROGRAM)
    env = os.environ | {"PYTHONPATH": str(target), "SRCAD_CACHE_DIR": str(tmp_path / "cache")} | env
    return run(sys.executable, script, target, cwd=tmp_path, env=env).split()


def test_from_a_wheel(tmp_path):
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT)
    install(next(tmp_path.glob("*.whl")), target := tmp_path / "site")
    assert (target / "srcad" / "py.typed").exists()
    assert verdict(target, tmp_path, CC="no-such-compiler") == ["numpy", "1"]
    assert verdict(target, tmp_path) == ["c", "0"]


@pytest.mark.skipif(not (shutil.which("git") and (ROOT / ".git").exists()), reason="needs a clone")
def test_from_a_git_url(tmp_path):
    install(f"git+{ROOT.as_uri()}", target := tmp_path / "site")
    assert verdict(target, tmp_path) == ["c", "0"]
