"""How long the first call takes: beside JAX's, with a warm cache, and for deep models.

Each figure is the least of several fresh processes, and leaves out imports. Exits with status 1 if
the geometric mean is above JAX's, or 24 layers take more than three times as long as 2.
"""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import run

SHALLOW, DEEP, LIMIT = 2, 24, 3.0
MODEL = """
import dataclasses
import numpy as np

GROUP, ARGNUMS = "array", (0,)

def norm(x, gain):
    centred = x - x.mean(axis=-1, keepdims=True)
    return gain * centred / np.sqrt((centred**2).mean(axis=-1, keepdims=True) + 1e-5)

def block(x, gain, q, k, v, up, down):
    h = norm(x, gain)
    scores = (h @ q) @ (h @ k).T / np.sqrt(x.shape[1])
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    x = x + (weights / weights.sum(axis=-1, keepdims=True)) @ (h @ v)
    return x + np.tanh(norm(x, gain) @ up) @ down

@dataclasses.dataclass
class Layer:
    gain: np.ndarray
    q: np.ndarray
    k: np.ndarray
    v: np.ndarray
    up: np.ndarray
    down: np.ndarray

    def __call__(self, x):
        return block(x, self.gain, self.q, self.k, self.v, self.up, self.down)

def fn(layers, x):
    {body}
    return np.mean(x**2)

def make_args(rng, scale=1):
    shapes = dict(gain=32, q=(32, 32), k=(32, 32), v=(32, 32), up=(32, 64), down=(64, 32))
    weights = [{{n: rng.normal(0, 0.2, s) for n, s in shapes.items()}} for _ in range({depth})]
    return [{layer} for w in weights], rng.normal(size=(20, 32))
"""
IN_THE_LOOP = """for gain, q, k, v, up, down in layers:
        h = norm(x, gain)
        scores = (h @ q) @ (h @ k).T / np.sqrt(x.shape[1])
        weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
        x = x + (weights / weights.sum(axis=-1, keepdims=True)) @ (h @ v)
        x = x + np.tanh(norm(x, gain) @ up) @ down"""
# How one layer is held, and the statement that applies them all or the one numbered `{n}`.
SPELLINGS = {
    "objects": ("Layer(**w)", "for layer in layers: x = layer(x)"),
    "dicts": ("w", "for layer in layers: x = block(x, **layer)"),
    "tuples": ("tuple(w.values())", "for layer in layers: x = block(x, *layer)"),
    "written out": ("w", "x = block(x, **layers[{n}])"),
    "no function": ("tuple(w.values())", IN_THE_LOOP),
}


def model(spelling: str, depth: int) -> str:
    layer, statement = SPELLINGS[spelling]
    statements = dict.fromkeys(statement.format(n=n) for n in range(depth))
    return MODEL.format(body="\n    ".join(statements), depth=depth, layer=layer)


def measure(path: Path, tool: str) -> float:
    work = run.load(path)
    __import__(tool.split("-")[0])
    args = work.make_args(np.random.default_rng(0))
    start = time.perf_counter()
    convert, call = run.adapt(tool, work, args)
    setup = time.perf_counter() - start
    args = convert(args)
    start = time.perf_counter()
    call(*args)
    return setup + time.perf_counter() - start


def in_child(path: Path, tool: str, cache: str) -> float:
    variables = {"SRCAD_CACHE_DIR": cache, "JAX_PLATFORMS": "cpu", "XLA_FLAGS": run.XLA_WHOLE_LOOPS}
    command = [sys.executable, __file__, "--child", str(path), tool]
    return float(subprocess.check_output(command, env=os.environ | variables))


def cold_and_warm(path: Path, rounds: int) -> tuple[float, float]:
    cold, warm = [], []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as cache:
            cold.append(in_child(path, "srcad-c", cache))
            warm.append(in_child(path, "srcad-c", cache))
    return min(cold), min(warm)


def beside_jax(paths: list[Path], rounds: int) -> bool:
    print(f"{'workload':20}{'empty (s)':>10}{'warm (s)':>10}{'JAX (s)':>10}{'ratio':>7}")
    ratios = []
    for path in paths:
        cold, warm = cold_and_warm(path, rounds)
        jax = min(in_child(path, "jax", "") for _ in range(rounds))
        ratios.append(cold / jax)
        print(f"{path.stem:20}{cold:10.2f}{warm:10.2f}{jax:10.2f}{ratios[-1]:7.2f}", flush=True)
    mean = statistics.geometric_mean(ratios)
    print(f"{'geometric mean':50}{mean:7.2f}")
    return mean <= 1


def by_depth(spellings: list[str], rounds: int) -> bool:
    print(f"{'layers':20}{f'{SHALLOW} (s)':>10}{f'{DEEP} (s)':>10}{'warm (s)':>10}{'ratio':>7}")
    ratios = []
    for spelling in spellings:
        times = []
        for depth in (SHALLOW, DEEP):
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "model.py")
                path.write_text(model(spelling, depth))
                times.append(cold_and_warm(path, rounds))
        (shallow, _), (deep, warm) = times
        ratios.append(deep / shallow)
        print(f"{spelling:20}{shallow:10.2f}{deep:10.2f}{warm:10.2f}{ratios[-1]:7.2f}", flush=True)
    return max(ratios) <= LIMIT


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", choices=("workloads", "layers"))
    add("-k", default="", metavar="TEXT", help="only rows whose name contains TEXT")
    add("--dir", type=Path, default=Path(__file__).parent / "workloads", metavar="FOLDER")
    add("--rounds", type=int, default=2, metavar="N")
    add("--child", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        path, tool = options.child
        print(measure(Path(path), tool))
        return 0
    paths = sorted(path for path in options.dir.glob("[!_]*.py") if options.k in path.stem)
    spellings = [spelling for spelling in SPELLINGS if options.k in spelling]
    verdicts = []
    if paths and options.only != "layers":
        verdicts.append(beside_jax(paths, options.rounds))
    if spellings and options.only != "workloads":
        verdicts.append(by_depth(spellings, options.rounds))
    if not verdicts:
        sys.exit("no row matches")
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
