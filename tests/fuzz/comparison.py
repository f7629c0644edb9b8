"""Comparing a generated program's compiled forms with plain NumPy and with the tape."""

import contextlib
import dataclasses
import hashlib
import re
import runpy
import tempfile
import warnings
from pathlib import Path

import numpy as np

import srcad
from srcad.tape import TapeError
from srcad.tape.replay import Replay
from srcad.tape.verdict import rounding_noise

ACTIVE = [(0, 1, 2, 3, 4), (0, 1, 2, 3, 4), (0,), (0, 4), (2,), (1, 3)]
# Extents up to 4 are compiled as constants. Longer ones reach the vectorised loops.
SIZES = [
    [(5, 6), (7, 5)],
    [(6, 6), (11, 9)],
    [(3, 4)],
    [(5, 3), (8, 3)],
    [(4, 5)],
    [(5, 5), (19, 6)],
]
MODES = ("grad", "jvp", "jit", "hvp")


class Disagreement(AssertionError):
    """A compiled program gave a wrong answer."""


class Unsuitable(Exception):
    """The program overflows, or rounding changes its result too much to compare."""


@dataclasses.dataclass
class Reference:
    """What a program should give at one point."""

    replay: Replay
    value: float
    gradient: list
    arguments_after: tuple
    tolerance: float


def arguments(n, m, seed, dtype=np.float64):
    rng = np.random.default_rng([n, m, seed])
    x, y, a, w, c = (rng.uniform(-1, 1, shape) for shape in [n, n, (n, m), m, n])
    a = np.asfortranarray(a) if seed % 5 == 0 else a
    s, k = float(rng.uniform(-1, 1)), int(rng.choice([0, 1, 2, 3, 3, 4]))
    return x, y.astype(dtype), a, w, s, c, rng.integers(-n, n, n), k


def copies(args):
    return tuple(a.copy("K") if isinstance(a, np.ndarray) else a for a in args)


@contextlib.contextmanager
def loaded(source):
    """The program's function, from a real file so that the compiler can read it."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        path = Path(folder, f"program_{hashlib.sha256(source.encode()).hexdigest()[:12]}.py")
        path.write_text(source)
        yield runpy.run_path(str(path))["f"]


def reference(f, args, argnums, is_single):
    replay, after = Replay(f, args, {}, argnums), copies(args)
    try:
        with np.errstate(over="raise", invalid="raise", divide="raise"):
            value = float(f(*after))
    except (FloatingPointError, OverflowError) as error:
        raise Unsuitable from error
    try:
        trace = replay.trace(replay.point)
    except TapeError as error:
        raise (Unsuitable if "too long" in str(error) else error) from None
    tolerance = 2e-3 if is_single else 1e-8
    scale = max(1.0, *(np.abs(leaf).max() for leaf in trace.gradient))
    if not scale < 1e6 or max(rounding_noise(replay, trace)) > tolerance * scale / 4:
        raise Unsuitable
    require_close("the tape's value", trace.value, value, tolerance * scale)
    return Reference(replay, value, trace.gradient, after, tolerance * scale)


def require_close(what, got, expected, tolerance):
    got = np.asarray(got.get() if hasattr(got, "get") else got)
    if got.shape != np.shape(expected) or not np.allclose(got, expected, tolerance, tolerance):
        raise Disagreement(f"{what} is\n{got}\nand should be\n{expected}")


def compare(source, seed, backend, modes=MODES):
    """Raise Disagreement if `backend` gets the program wrong. `seed` picks the arguments."""
    argnums = ACTIVE[seed % len(ACTIVE)]
    is_single = "float32" in source
    dtype = np.float32 if is_single and seed % 2 else np.float64
    with loaded(source) as f, placement(backend) as place:
        transformed = srcad.value_and_grad(f, argnums, backend=backend)
        for n, m in sizes(source, seed, backend):
            args = arguments(n, m, seed, dtype)
            right = reference(f, args, argnums, is_single)
            point = f"at arguments({n}, {m}, {seed}, np.{dtype.__name__}), argnums={argnums},"
            for mode in modes:
                placed = tuple(map(place, copies(args)))
                if mode == "grad":
                    results = gradients(transformed, placed, right)
                else:
                    results = globals()[mode](f, placed, argnums, right, backend, place)
                for what, got, expected, tolerance in results:
                    require_close(f"{point} {mode}'s {what}", got, expected, tolerance)
                for got, expected in zip(placed, right.arguments_after if mode == "jit" else args):
                    require_close(
                        f"{point} after {mode}, an argument", got, expected, right.tolerance
                    )


def sizes(source, seed, backend):
    """Pairs (n, m). Native code also gets arrays long enough for threads, if the tape can cope."""
    small = SIZES[seed // len(ACTIVE) % len(SIZES)]
    if backend == "numpy" or min(small[0]) <= 4 or "float32" in source:
        return small
    long_loops = len(re.findall(r"enumerate|range\(.*\b[nmi]\d*\b.*:$", source, re.MULTILINE))
    large = [(20011, 9) if seed % 2 else (401, 257), (131, 67), (35, 18)]
    return small + large[long_loops : long_loops + 1]


@contextlib.contextmanager
def placement(backend):
    """A function that puts an argument where `backend` wants it."""
    if backend != "cuda":
        yield lambda value: value
        return
    import gpu_emulator

    with gpu_emulator.installed() as cupy:
        yield lambda value: cupy.asarray(value) if isinstance(value, np.ndarray) else value


def gradients(transformed, args, right):
    value, gradient = transformed(*args)
    yield "value", value, right.value, right.tolerance
    for name, got, expected in zip(right.replay.names, gradient, right.gradient):
        yield f"d_{name}", got, expected, right.tolerance


def directions(right):
    rng = np.random.default_rng(0)
    return [
        rng.uniform(-1, 1, x.shape).astype(x.dtype) if np.ndim(x) else rng.uniform(-1, 1)
        for x in right.replay.point
    ]


def jvp(f, args, argnums, right, backend, place):
    tangents = dict(zip(argnums, directions(right)))
    placed = tuple(place(tangents.get(position)) for position in range(len(args)))
    value, slope = srcad.jvp(f, args, placed, backend=backend)
    expected = sum(np.sum(g * d) for g, d in zip(right.gradient, tangents.values()))
    yield "value", value, right.value, right.tolerance
    yield "slope", 0.0 if slope is None else slope, expected, 10 * right.tolerance


def jit(f, args, argnums, right, backend, place):
    yield "value", srcad.jit(f, backend=backend)(*args), right.value, right.tolerance


def hvp(f, args, argnums, right, backend, place):
    """Against differences of the tape's gradient, where two steps agree."""
    if argnums[0] != 0 or right.tolerance > 1e-6:
        return
    (x, *rest), v = right.replay.point, directions(right)[0]

    def difference(step):
        above, below = (right.replay.trace([x + h * v, *rest]).gradient[0] for h in (step, -step))
        return (above - below) / (2 * step)

    expected = difference(1e-6)
    tolerance = 1e-5 * max(1.0, np.abs(expected).max())
    if np.allclose(expected, difference(1e-5), 0, tolerance / 10):
        got = srcad.hvp(f, backend=backend)(args[0], place(v), *args[1:])
        yield "product", got, expected, tolerance
