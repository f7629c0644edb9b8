"""The generated C builds with other compilers, and for other machines."""

import shutil
import subprocess

import numpy as np
import pytest

import srcad


def mixed(x, weights, labels):
    """Vector maths, extremes, a product, a scatter, a stencil and a recurrence."""
    scores = np.tanh(x @ weights)
    shares = np.exp(scores - scores.max(axis=1, keepdims=True))
    total = np.sum(np.log(shares.sum(axis=1))[labels]) + np.sum((x[1:] - x[:-1]) ** 2)
    for i in range(len(x)):
        total = total + np.sin(total * 1e-6) * x[i, 0]
    return total


def arguments():
    rng = np.random.default_rng(0)
    return rng.standard_normal((700, 30)), rng.standard_normal((30, 50)), rng.integers(0, 700, 900)


def installed(compiler):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    return compiler


def test_clang_gives_the_same_gradient(monkeypatch):
    monkeypatch.setenv("CC", installed("clang"))
    got, want = (srcad.grad(mixed, backend=name)(*arguments()) for name in ("c", "numpy"))
    np.testing.assert_allclose(got, want, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("compiler", ["cc", "aarch64-linux-gnu-gcc"])
def test_the_source_builds_with_no_openmp_and_no_vector_library(compiler, tmp_path):
    source = tmp_path / "program.c"
    source.write_text(srcad.grad(mixed).source(*arguments(), target="c"))
    flags = ["-std=gnu11", "-O1", "-Werror=implicit-function-declaration", "-c"]
    subprocess.run([installed(compiler), *flags, source], cwd=tmp_path, check=True)
