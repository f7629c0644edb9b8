"""Differentiates published packages as they stand, and compares with central differences.

    python tests/packages/run.py [--backend c] [NAME ...]

Fails if a result is wrong, if an internal error escapes, or if a driver that is not listed in
`REFUSED` is refused.
"""

import argparse
import multiprocessing
import resource
import sys
import time
import traceback
import warnings

import numpy as np
from drivers import DRIVERS

import srcad

REFUSED = {"ase", "empymod", "hcipy", "impedance", "kinpy", "metpy", "pythermalcomfort", "trimesh"}
INTEGRATES = {"nashpy"}


def differences(function, x, step):
    steps = np.diag(step * np.where(x == 0, 1.0, np.abs(x)))
    return np.array([(function(x + h) - function(x - h)) / (2 * h.sum()) for h in steps])


def outcome(name, backend):
    # An adaptive integrator's result is only as smooth and as exact as its own tolerance.
    step, accuracy = (1e-3, 1e-6) if name in INTEGRATES else (1e-6, 1e-9)
    try:
        function, point = DRIVERS[name]()
        # The second point shows whether anything of the first was compiled in.
        points = [np.array(point, float) * scale for scale in (1.0, 1.003)]
        expected = [(function(x.copy()), differences(function, x, step)) for x in points]
        assert all(np.any(slopes) and np.isfinite(slopes).all() for _, slopes in expected)
    except Exception:
        return "BROKEN DRIVER", traceback.format_exc(limit=-2)
    compiled = srcad.value_and_grad(function, backend=backend)
    for x, (value, slopes) in zip(points, expected):
        try:
            got, gradient = compiled(x.copy())
        except srcad.UnsupportedError as refusal:
            return "refused", str(refusal)
        except Exception:
            return "ERROR", traceback.format_exc(limit=-8)
        scale = np.where(x == 0, 1.0, np.abs(x))
        slack = 1e-5 * np.abs(slopes * scale).max()
        is_close = np.allclose(gradient * scale, slopes * scale, rtol=0, atol=slack)
        if not (is_close and np.isclose(got, value, rtol=accuracy, atol=0)):
            return "WRONG", f"{got}, {gradient}\nexpected {value}, {slopes}"
    return "works", ""


def report(name, backend, limit):
    resource.setrlimit(resource.RLIMIT_CPU, (limit, limit))
    warnings.simplefilter("ignore")
    start = time.process_time()
    verdict, details = outcome(name, backend)
    print(f"{name}: {verdict} ({time.process_time() - start:.1f} s)\n{details}".strip(), flush=True)
    sys.exit(verdict != ("refused" if name in REFUSED else "works"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(DRIVERS))
    parser.add_argument("--backend", default="numpy")
    parser.add_argument("--limit", type=int, default=240, help="CPU seconds for each driver")
    options = parser.parse_args()
    failed = []
    for name in options.names:
        child = multiprocessing.get_context("fork").Process(
            target=report, args=(name, options.backend, options.limit)
        )
        child.start()
        child.join()
        if child.exitcode < 0:
            print(f"{name}: TOO SLOW, or ended by signal {-child.exitcode}", flush=True)
        if child.exitcode:
            failed.append(name)
    print(f"{len(options.names) - len(failed)} of {len(options.names)} as expected", *failed)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
