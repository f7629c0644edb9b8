"""Puts effects, errors and special points inside control flow, inside each transformation.

    python tests/generators/nested_effects.py --programs 500 --seed 0 --backend numpy

Most faults show in a first call, which stops to learn a type and runs again. So each program has a
file of its own, and with it fresh dispatchers. No effect depends on the argument's value, so plain
copies that are called at shifted points give the differences, and the state to end in.
"""

import random
import sys
import textwrap
import traceback
import types
import warnings
from pathlib import Path

import numpy as np
import verdicts

import srcad

WORLD = '''
import collections, contextlib, functools, heapq, io, itertools, math, queue, random
import threading, types
import numpy as np
from scipy import integrate, linalg, optimize, special
import srcad

STATE = types.SimpleNamespace(count=0, bumps=0, scale=1.0, last=1.0, text="", evaluations=0)
STATE.part = types.SimpleNamespace(count=1)
LOG, GROWN, HISTORY, HEAP, ORDER = [], [], [], [], [0, 1, 2, 3]
TABLE, MEMO, SEEN, TALLY = {"count": 0}, {}, set(), collections.Counter()
RECENT, RING = collections.deque(maxlen=50), collections.deque([0.5, 1.0, 2.0])
RNG, PYTHON_RNG, LOCK = np.random.default_rng(0), random.Random(1), threading.RLock()
COUNTER, CYCLE = itertools.count(1), itertools.cycle([0.5, 1.5, 2.5])
STACK, QUEUE, MASK = [k / 7 for k in range(400)], queue.Queue(), np.array([1.0, 0.0, 2.0])
STREAM, OUT = (k / 3 for k in itertools.count()), io.StringIO()
FILE = io.StringIO("".join(f"{number}\\n" for number in STACK))
QUEUE.queue.extend(STACK)

exec("""
def doubled(v): return 2.0 * v
def ramp(n): return np.arange(n) * 0.5 + 1
def bumped(state):
    state.bumps += 1
    return float(state.bumps)
def grown(items):
    items.append(1.0)
    return len(items)
def checked(is_bad):
    if is_bad: raise RuntimeError
    return 1.0
""")

@functools.cache
def cached(key): return RNG.normal()

@contextlib.contextmanager
def scaled(value):
    old, STATE.scale = STATE.scale, value
    try: yield
    finally: STATE.scale = old

@contextlib.contextmanager
def noted():
    print("in", file=OUT)
    yield
    print("out", file=OUT)

@noted()
def decorated(v): return 0.9 * v

class Model:
    total = 0
    def __init__(self): self.ticks, self.noise = 0, None
    def tick(self):
        self.ticks += 1
        return 1.0 / self.ticks
    def lazy_noise(self):
        if self.noise is None: self.noise = RNG.normal(size=2)
        return self.noise
    @functools.cached_property
    def weights(self): return RNG.normal(size=3)
MODEL = Model()

def shifted(y):
    print("shifted", file=OUT)
    return y + RNG.normal() * doubled(0.1)
srcad.defvjp(shifted)(lambda d_out, out, y: (d_out,))
srcad.defjvp(shifted)(lambda tangents, out, y: tangents[0])

def wavy(y):
    STATE.evaluations += 1
    return y + 0.1 * np.sin(y)
srcad.defvjp(wavy)(lambda d_out, out, y: (d_out * (1 + 0.05 * doubled(1.0) * np.cos(y)),))
srcad.defjvp(wavy)(lambda tangents, out, y: tangents[0] * (1 + 0.1 * np.cos(y)))

def counted(value):
    STATE.evaluations += 1
    return value

def masked_roots(y):
    squares = np.zeros(len(y))
    for k in range(len(y)): squares[k] = (2 + np.sin(y[k])) * MASK[k]
    return 0.1 * np.sqrt(squares)

def offset(x):
    """Exactly 0 at each of the points, with a slope of 1."""
    return x - np.round(20 * x) / 20

def is_locked():
    with contextlib.suppress(RuntimeError): return LOCK.release() is None
    return False

def state():
    lengths = map(len, (LOG, GROWN, HISTORY, HEAP, SEEN, RECENT, STACK, QUEUE.queue))
    draws = RNG.random(), PYTHON_RNG.random(), next(COUNTER), next(CYCLE), next(STREAM)
    fields = vars(STATE) | {"part": STATE.part.count, "last": round(STATE.last, 6)}
    counts = TABLE, MEMO, TALLY, ORDER, RING, MODEL.ticks, Model.total
    return [*fields.items(), *lengths, *draws, *counts, FILE.tell(), OUT.getvalue(), is_locked()]

def gradient(x): return srcad.grad(f)(x)
def slope(x, v): return srcad.grad(f)(x) @ v
def total(rows): return srcad.vmap(f)(rows).sum()
def gradients(rows):
    return np.array([srcad.grad(f)(rows[k]) for k in range(2 + int(rows[0, 0] > 9))])
'''

# Each gives the number `c`, or changes the vector `y`.
EFFECTS = [
    "STATE.count += 1; c = STATE.count",
    "STATE.part = types.SimpleNamespace(count=STATE.part.count + 1); c = STATE.part.count",
    "c = STATE.last; STATE.last = srcad.stop_gradient(0 * y[0]) + c + 0.1",
    "STATE.text += 'a'; c = len(STATE.text)",
    "TABLE['count'] += 1; c = TABLE['count']",
    "TALLY['a'] += 1; c = TALLY['a']",
    "MEMO.setdefault('a', []).append(1); c = len(MEMO['a'])",
    "SEEN.add(len(SEEN)); c = len(SEEN)",
    "LOG.append(1)",
    "RECENT.append(2)",
    "HISTORY.append(0.5 * len(HISTORY)); c = HISTORY[-1]",
    "heapq.heappush(HEAP, -1.0 * len(HEAP)); c = HEAP[0]",
    "RING.rotate(1); c = RING[0]",
    "c = STACK.pop()",
    "c = QUEUE.get_nowait()",
    "c = MODEL.tick()",
    "Model.total += 1; c = Model.total",
    "c = MODEL.lazy_noise()[0]",
    "c = MODEL.weights[1]",
    "c = cached(2)",
    "c = RNG.normal()",
    "c = PYTHON_RNG.random()",
    "noise = RNG.normal(size=3); noise *= 0.2; y = y + noise",
    "y = y[RNG.permutation(3)]",
    "PYTHON_RNG.shuffle(ORDER); c = ORDER[0]",
    "c = next(COUNTER)",
    "c = next(CYCLE)",
    "c = next(STREAM)",
    "c = float(FILE.readline())",
    "print('step', file=OUT)",
    "c = doubled(0.7)",
    "c = ramp(3)[2]",
    "c = bumped(STATE)",
    "c = grown(GROWN)",
    "c = decorated(2.0)",
    "y = decorated(y)",
    "with scaled(3.0): c = STATE.scale * doubled(1.0)",
    "with LOCK: c = doubled(0.2)",
    "y = shifted(y)",
    "y = wavy(y)",
    "c = optimize.brentq(lambda t: t**3 + t - doubled(np.sin(0.3)), -2, 2)",
    "c = optimize.brentq(lambda t: t**3 + t * doubled(1.0) - np.sin(y[0]), -2, 2, xtol=1e-15)",
    "c = optimize.fsolve(lambda t: counted(t**3 + t - 1), 0.5)[0]",
    "c = integrate.quad(lambda t: counted(t * np.sin(y[1])), 0, 1)[0]",
    "c = integrate.quad(lambda t: doubled(t) * RNG.integers(1, 2), 0, 1)[0]",
    *["y = y + masked_roots(y)"] * 4,  # its NaN calls for the careful second run
]
# The same, but smooth only as a whole: a part is at a kink, a pole or an overflow.
SPECIAL_POINTS = [
    "c = np.linalg.norm(offset(x)) ** 2 * y[0]",
    "c = np.sinc(np.linalg.norm(offset(x))) * y[1]",
    "z = offset(x); c = np.cos(np.sqrt(z @ z)) * y[1]",
    "z = offset(x); c = np.cosh(np.hypot(z[0], z[1] * y[0]))",
    "z = offset(x); c = special.j0(np.linalg.norm(z)) + special.exprel(z[1])",
    "z = offset(x); c = np.abs(z[0] + 1j * z[1]) ** 2 + np.std(z) ** 2",
    "z = offset(x); c = np.sum(np.maximum(z, 0) + np.log1p(np.exp(-np.abs(z))))",
    "z = offset(x); c = np.prod(z + MASK) + np.cumprod(z)[1] + np.sum(z ** np.arange(3))",
    "z = offset(x); c = np.linalg.det(np.diag(z + MASK) + np.outer(z, y))",
    "c = linalg.expm(np.outer(offset(x), y))[0, 1]",
    "c = np.linalg.pinv(np.eye(3) + np.outer(offset(x), np.sin(y)))[0, 1]",
    "c = np.polynomial.Polynomial(offset(x))(y[0])",
    "c = special.logsumexp(np.log(MASK) + y)",
    "c = np.sum(np.where(MASK > 0, np.log(MASK * (2 + np.sin(y))), 0))",
    "c = np.sum((MASK / 3) ** (1.5 + np.sin(y[0])))",
    "c = np.sum(1 / (1 + np.exp(y + 900 * MASK)))",
    "w = y + 9 * MASK; c = np.sqrt(w - w.min()).sum()",
    "c = np.arcsin(2 + np.sin(y[0]) / 2 + 0j).imag",
]
# Each fails at the second of the points.
ERRORS = [
    "if x[0] < 0: raise ValueError('negative')",
    "assert x[2] > 0.3",
    "y = y + 0.1 * np.sin(y[7 * int(x[1] > 0)])",
    "y = y * (1.0 / int(x[0] > 0))",
    "y = y * checked(bool(x[0] < 0))",
    "y = y * np.linalg.cholesky(np.eye(2) * 3 * x[0])[0, 0]",
    "y = y * math.sqrt(3 * x[0])",
]
AROUND_ERRORS = [
    "BODY\nERROR",
    "ERROR\nBODY",
    "with scaled(2.0):\n    BODY\n    ERROR",
    "with LOCK:\n    BODY\n    ERROR",
    "try:\n    ERROR\nfinally:\n    BODY",
]
# `NAME` stands for a name of the context's own.
CONTEXTS = [
    "BODY",
    "for _ in range(len(x) - 1):\n    BODY",
    "NAME = 0\nwhile NAME < 2 + (x[0] > 9):\n    BODY\n    NAME += 1",
    "if x[0] > 0:\n    BODY",
    "try:\n    BODY\n    if x[1] < 0: raise KeyError(1)\nexcept KeyError:\n    y = 0.9 * y",
    "try:\n    y = y * doubled(0.55)\nfinally:\n    BODY",
    "with noted():\n    BODY",
    "def NAME(y):\n    BODY\n    return y\ny = NAME(NAME(y))",
    "def NAME(y):\n    BODY\n    return y\ny = np.array([NAME(y)[k] for k in range(3)])",
    "def NAME(y):\n    BODY\n    return y\ny = srcad.checkpoint(NAME)(y)",
    "for _ in srcad.checkpointed(range(3)):\n    BODY",
    "def NAME(y):\n    for _ in range(2):\n        BODY\n        yield y\ny = sum(NAME(y)) / 2",
    "def NAME(y, n):\n    if n == 0: return y\n    BODY\n    return NAME(y, n - 1)\n"
    "y = NAME(y, len(x) - 1)",
]
POINTS = np.array([[0.3, -0.9, 0.55], [-0.4, 0.2, 0.1], [0.4, -0.5, 0.6]])
DIRECTION, STEP = np.array([0.5, -1.0, 0.8]), 1e-3
STENCILS = np.array([[0, 0, 12, 0, 0], [1, -8, 0, 8, -1], [-1, 16, -30, 16, -1]]) / 12


def filled(template, body):
    before, _, after = template.partition("BODY")
    lines, _, margin = before.rpartition("\n")
    return f"{lines}\n{textwrap.indent(body, margin)}{after}".strip("\n")


def program(rng):
    """The text of the function `f`."""
    parts, has_error = [], rng.random() < 0.3
    for k in range(rng.choice([2, 2, 3])):
        part = f"c = 0.5\n{rng.choice(EFFECTS + SPECIAL_POINTS)}\ny = y + 0.2 * np.sin(y + c)"
        if has_error and k == 1:
            part = filled(rng.choice(AROUND_ERRORS).replace("ERROR", rng.choice(ERRORS)), part)
        for depth, context in enumerate(rng.sample(CONTEXTS, rng.choice([1, 1, 2]))):
            part = filled(context.replace("NAME", f"own_{k}_{depth}"), part)
        parts.append(part)
    template = "def f(x):\n    y = 1.0 * x\n    BODY\n    return y @ np.array([1.0, 2.0, 3.0])"
    return filled(template, "\n".join(parts)) + "\n"


def loaded(code):
    world = types.ModuleType("world")
    exec(code, vars(world))
    return world


def late_slope(function, x, backend):
    """Its pullback is called twice, and only when all the calls have been made."""
    _, pullback = srcad.vjp(function, x, backend=backend)
    return lambda: (pullback(3.0)[0] - pullback(2.0)[0]) @ DIRECTION


def transformations(world, backend):
    """By name: the order of a derivative along `DIRECTION`, and what gives it for some points."""
    f, on = world.f, {"backend": backend}

    def each(function):
        return lambda rows: [function(rows[0])]

    def slope(function):
        return each(lambda x: function(x) @ DIRECTION)

    def slopes(function):
        return lambda rows: list(function(rows) @ DIRECTION)

    hvp, hessian = srcad.hvp(f, **on), srcad.hessian(f, **on)
    return {
        "jit": (0, each(srcad.jit(f, **on))),
        "grad": (1, slope(srcad.grad(f, **on))),
        "jvp": (1, each(lambda x: srcad.jvp(f, (x,), (DIRECTION,), **on)[1])),
        "vjp": (1, each(lambda x: late_slope(f, x, backend)())),
        "late vjp": (1, each(lambda x: late_slope(f, x, backend))),
        "jacobian": (1, slope(srcad.jacobian(f, mode="forward", **on))),
        "jit of grad": (1, slope(srcad.jit(world.gradient, **on))),
        "hvp": (2, slope(lambda x: hvp(x, DIRECTION))),
        "hessian": (2, slope(lambda x: hessian(x) @ DIRECTION)),
        "grad of grad": (2, slope(lambda x: srcad.grad(world.slope, **on)(x, DIRECTION))),
        "batch: vmap of grad": (1, slopes(srcad.vmap(srcad.grad(f, **on), **on))),
        "batch: grad of vmap": (1, slopes(srcad.grad(world.total, **on))),
        "batch: jit of a loop of grads": (1, slopes(srcad.jit(world.gradients, **on))),
    }


def outcomes(function, calls):
    """For each call, its numbers or the name of its error."""
    found = []
    for rows in calls:
        try:
            found.append(function(rows.copy()))
        except srcad.SrcadError:
            raise
        except Exception as error:
            found.append(type(error).__name__)
    return [
        one
        if isinstance(one, str)
        else [number() if callable(number) else number for number in one]
        for one in found
    ]


def expected(code, calls, order):
    """The outcomes that plain copies of the program give, and the state that they end in."""
    worlds = [loaded(code) for _ in range(5)]
    runs = [
        outcomes(lambda rows, f=world.f: list(map(f, rows)), calls + shift * STEP * DIRECTION)
        for shift, world in enumerate(worlds, -2)
    ]
    wanted = [
        values[2] if isinstance(values[2], str) else STENCILS[order] @ values / STEP**order
        for values in zip(*runs)
    ]
    return wanted, worlds[2].state()


def agrees(got, want):
    if isinstance(got, str) or isinstance(want, str):
        return str(got) == str(want)
    return np.allclose(got, want, rtol=1e-4, atol=1e-5)


def judge(seed, backend, folder):
    """One of "right", "refused", "wrong" and "crashed", and what happened."""
    rng = random.Random(seed)
    text, path = program(rng), Path(folder) / f"world_{seed}.py"
    path.write_text(WORLD + text)
    code = compile(WORLD + text, str(path), "exec")
    world = loaded(code)
    kind, (order, transformed) = rng.choice(list(transformations(world, backend).items()))
    rows = 2 if kind.startswith("batch") else 1
    calls = np.array([rng.sample(list(POINTS), rows) for _ in range(3)])
    wanted, state = expected(code, calls, order)
    try:
        got = outcomes(transformed, calls)
    except srcad.SrcadError as refusal:
        return "refused", f"{kind}: {str(refusal).splitlines()[0]}"
    except Exception:
        return "crashed", f"{kind} of\n{text}{traceback.format_exc(limit=-3)}"
    if not all(map(agrees, got, wanted)):
        raises = any(isinstance(a, str) and str(a) != str(b) for a, b in zip(got, wanted))
        return "crashed" if raises else "wrong", f"{kind} of\n{text}gives {got}, not {wanted}"
    if unlike := [pair for pair in zip(world.state(), state) if pair[0] != pair[1]]:
        return "wrong", f"{kind} of\n{text}leaves the first of each of {unlike}"
    return "right", ""


def sweep(seeds, backend):
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.filterwarnings("ignore", "srcad keeps compiling")
        return verdicts.collect(judge, seeds, backend)


if __name__ == "__main__":
    sys.exit(verdicts.main(sweep, __doc__))
