"""Every Python snippet in the README and the docs runs, and every link leads somewhere."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# Pages for a GPU run against the stand-in for CuPy.
PRELUDES = {"cuda.md": "import gpu_emulator\ngpu_emulator.install()\n"}
# Snippets that import these run under `make test-all`, which installs them.
ABSENT = [name for name in ("jax", "torch") if importlib.util.find_spec(name) is None]


def snippets(page):
    found = re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [code for code in found if not any(f"import {name}\n" in code for name in ABSENT)]


@pytest.mark.parametrize("page", [p for p in PAGES if snippets(p)], ids=lambda page: page.name)
def test_snippets_run_in_order(page, tmp_path):
    script = tmp_path / "snippets.py"
    script.write_text(PRELUDES.get(page.name, "") + "\n".join(snippets(page)))
    env = os.environ | {"PYTHONPATH": str(ROOT / "tests" / "cuda")}
    done = subprocess.run(
        [sys.executable, script], capture_output=True, text=True, cwd=tmp_path, env=env
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\(([^)#]+)[^)]*\)", prose)
    assert [t for t in targets if "://" not in t and not (page.parent / t).exists()] == []


USES_THE_PRIMITIVE = """
import ast
import numpy as np
import srcad

def f(x):
    return np.sum(np.tril(x, -1) ** 3)

x, v = np.random.default_rng(0).normal(size=(2, 5, 6))
for backend in ("numpy", "c"):
    g = srcad.grad(f, backend=backend)
    assert np.allclose(g(x), 3 * np.tril(x, -1) ** 2)
    assert np.allclose(srcad.hvp(f, backend=backend)(x, v), 6 * np.tril(x, -1) * v)

# The comments quote `f`, so leave them out.
assert "np.tril" in ast.unparse(ast.parse(g.source(x, target="numpy")))
assert not g.explain(x).host_calls
"""


def test_a_primitive_is_added_in_three_files(tmp_path):
    shutil.copytree(ROOT / "srcad", tmp_path / "srcad")
    page = (ROOT / "docs/architecture.md").read_text()
    pieces = re.findall(r"^```py\n# (\S+)\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    assert len(pieces) == 3
    for path, code in pieces:
        (tmp_path / path).write_text(f"{(ROOT / path).read_text()}\n\n{code}")
    script = tmp_path / "example.py"  # beside the copy, which it therefore imports
    script.write_text(USES_THE_PRIMITIVE)
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
