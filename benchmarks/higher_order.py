"""The memory of long time loops, with and without checkpoints, and the cost of `hvp`.

Each memory figure is the peak resident size of a fresh process.
"""

from __future__ import annotations

import argparse
import resource
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
from run import load, median_seconds

import srcad

CELLS, STEPS = 100_000, 4_000


def nonlinear(u: Any, turns: Any) -> Any:
    for _ in turns:
        u[1:-1] += 0.2 * np.tanh(u[2:] - 2.0 * u[1:-1] + u[:-2])
    return np.sum(u**2)


def checkpointed(u: Any, steps: int) -> Any:
    return nonlinear(u, srcad.checkpointed(range(steps)))


def every_step_saved(u: Any, steps: int) -> Any:
    return nonlinear(u, range(steps))


def linear(u: Any, steps: int) -> Any:
    for _ in range(steps):
        u[1:-1] += 0.2 * (u[2:] - 2.0 * u[1:-1] + u[:-2])
    return np.sum(u**2)


STENCILS = {f.__name__: f for f in (checkpointed, every_step_saved, linear)}


def peak_megabytes(name: str, backend: str) -> float:
    srcad.grad(STENCILS[name], backend=backend)(np.random.default_rng(0).random(CELLS), STEPS)
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit / 1e6


def hvp_in_gradients(path: Path, backend: str) -> float:
    work = load(path)
    x, *rest = work.make_args(np.random.default_rng(0))
    gradient, product = srcad.grad(work.fn, backend=backend), srcad.hvp(work.fn, backend=backend)
    times = []
    for call, args in ((gradient, (x, *rest)), (product, (x, np.ones_like(x), *rest))):
        call(*args)
        times.append(median_seconds(call, args, 0.2)[0])
    return times[1] / times[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="c")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        print(f"{options.child:<18}{peak_megabytes(options.child, options.backend):8.0f} MB")
        return
    for name in STENCILS:
        command = [sys.executable, __file__, "--backend", options.backend, "--child", name]
        subprocess.run(command, check=True)
    ratios = []
    for path in sorted((Path(__file__).parent / "workloads").glob("[!_]*.py")):
        ratios.append(hvp_in_gradients(path, options.backend))
        print(f"{path.stem:<18}{ratios[-1]:8.1f} gradients for one hvp", flush=True)
    print(f"{'geometric mean':<18}{statistics.geometric_mean(ratios):8.1f}")


if __name__ == "__main__":
    main()
