"""How the first call grows with the length of a function.

Each measurement is a fresh process, whose cache holds the runtime but not the program. Exits with
status 1 if ten times the statements take more than twenty times as long.
"""

from __future__ import annotations

import argparse
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

LIMIT = 20
VARIABLES = 8
TEMPLATES = {
    "scalar": ["{a} = np.sin({b}) * {c} + {k}", "{a} = {b} * {k} + {c} * x[{i}]"],
    "array": ["{a} = np.tanh({b} * {k} + {c})", "{a} = {b} * {c} * {k} + x"],
    "mixed": [
        "{a} = np.tanh({b} * {k} + {c})",
        "{a} = {b} - np.mean({c}) * {k}",
        "{a}[1:] += {k} * x[:-1]",
        "if x[{i}] > {k}: {a} = {b} * {c}",
        "{a}[{i}] = {b}[{i}] * {k}",
    ],
}
TIMER = """
import sys, time
import numpy as np
import srcad
from model import f

start = time.perf_counter()
srcad.value_and_grad(f, backend=sys.argv[1])(np.linspace(0.1, 0.9, 50))
print(time.perf_counter() - start)
"""


def model(kind: str, statements: int) -> str:
    """A function in which every statement contributes to the result."""
    rng = random.Random(statements)
    names = [f"v{n}" for n in range(VARIABLES)]
    first = "x[{n}]" if kind == "scalar" else "x * 0.{n}5"
    lines = [f"{name} = {first.format(n=n)}" for n, name in enumerate(names)]
    for n in range(statements - VARIABLES - 1):
        a, c = names[n % VARIABLES], names[(n - 1) % VARIABLES]
        fields = {"a": a, "b": a, "c": c, "i": rng.randrange(50), "k": round(rng.random(), 3)}
        lines.append(rng.choice(TEMPLATES[kind]).format(**fields))
    lines.append(f"return np.sum({' + '.join(names)})")
    return "import numpy as np\n\ndef f(x):\n" + "".join(f"    {line}\n" for line in lines)


def first_call(folder: Path, source: str, backend: str) -> float:
    (folder / "model.py").write_text(source)
    environment = {**os.environ, "SRCAD_CACHE_DIR": str(folder / "cache")}
    command = [sys.executable, "-B", "-c", TIMER, backend]
    return float(subprocess.check_output(command, cwd=folder, env=environment))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", action="append", choices=["c", "numpy"])
    parser.add_argument("--kind", action="append", choices=list(TEMPLATES))
    options = parser.parse_args()
    worst = 0.0
    print(f"{'statements':12}{'back end':10}{'100 (s)':>9}{'1,000 (s)':>11}{'ratio':>7}")
    with tempfile.TemporaryDirectory() as name:
        for backend in options.backend or ["c", "numpy"]:
            first_call(Path(name), model("scalar", 10), backend)
            for kind in options.kind or TEMPLATES:
                short, long = (first_call(Path(name), model(kind, n), backend) for n in (100, 1000))
                worst = max(worst, long / short)
                print(
                    f"{kind:12}{backend:10}{short:9.2f}{long:11.2f}{long / short:7.1f}", flush=True
                )
    return int(worst > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
