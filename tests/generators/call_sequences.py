"""Calls a transformed function again and again while the world around it changes.

    python tests/generators/call_sequences.py --programs 500 --seed 0 --backend numpy

Each program is imported twice. One copy is only ever called as plain Python, the other only through
srcad, and both have the same changes made to them between the calls. A function is `x @ weights`
plus `x @ x` times a scale, so the plain copy can state its exact gradient as it runs.
"""

import importlib.util
import random
import sys
import traceback
from pathlib import Path

import numpy as np
import verdicts

import srcad

WORLD = """
import collections, contextlib, dataclasses, enum, functools, types
import numpy as np
import scipy.io, scipy.sparse, scipy.stats
import srcad

GAIN, TABLE, FLAG, MODE = 1.5, np.arange(1.0, 4.0), True, "a"
OPTIONS, STACK, BIG = {"k": 2.0}, [0.5, 2.0], np.arange(6.0)
VIEW, QUEUE, CHOSEN = BIG[::2], collections.deque([1.0]), {1}
SETTINGS = types.SimpleNamespace(scale=1.0, calls=0, level=1.0, noise=None)
RNG, SPARSE = np.random.default_rng(0), scipy.sparse.csr_array(np.eye(3))
KDE = scipy.stats.gaussian_kde([0.0, 1.0, 3.0])
NOISE, WIDENED = np.random.default_rng(1), scipy.stats.gaussian_kde([0.0, 2.0, 3.0])
BATCHES = (np.full(3, float(k)) for k in range(100))
PATH = __file__ + str(id(STACK)) + ".mtx"

class Base:
    rate = 0.5
    def prior(self): return 2.0
    @property
    def size(self): return self.rate * 2

class Model(Base):
    def __init__(self): self.w, self.steps = np.ones(3), 0
    def step(self):
        self.steps += 1
        return self.steps

class Other(Model):
    rate = 7.0

class Metal(enum.Enum):
    STEEL = 1
    def __init__(self, code): self.moduli = np.ones(3)

@dataclasses.dataclass
class Layer:
    width: float = 2.0

MODEL, LAYER = Model(), Layer()

def helper(k=1.0, *, shift=0.5): return k + shift
def another(k=4.0, *, shift=0.0): return k - shift
def counter(start):
    def read(): return start
    def write(value):
        nonlocal start
        start = value
    return read, write
READ, WRITE = counter(3.0)
PARTIAL = functools.partial(helper, shift=2.0)

@functools.cache
def shared(): return types.SimpleNamespace(weight=1.0)
@functools.lru_cache
def remembered(): return GAIN * 2

@contextlib.contextmanager
def scaled(value):
    old, SETTINGS.scale = SETTINGS.scale, value
    try: yield
    finally: SETTINGS.scale = old
def within():
    with scaled(3.0): return SETTINGS.scale
def counted():
    SETTINGS.calls += 1
    return SETTINGS.calls
def two_batches():
    total = np.zeros(3)
    for _, batch in zip(range(2), BATCHES): total += batch
    return total
exec("def hidden(): return GAIN + 1.0")
exec("def set_level(level): SETTINGS.level = level")
def hushed():
    before = SETTINGS.level
    set_level(0.25)
    during = SETTINGS.level
    set_level(before)
    return before + during * SETTINGS.level
@functools.lru_cache
def by_time(t): return GAIN * t
@functools.lru_cache
def kernel(width): return np.full(3, width)
exec("def fill(t, out): out[:] = GAIN * t")
def filled(t):
    out = np.zeros(3)
    fill(t, out)
    return out
srcad.defvjp(filled)(lambda d_out, out, t: (GAIN * np.sum(d_out),))
def lazy_noise():
    if SETTINGS.noise is None: SETTINGS.noise = NOISE.normal(size=3)
    return SETTINGS.noise
def widened():
    before = WIDENED(1.0)[0]
    WIDENED.set_bandwidth(2.0)
    return before
"""

# An expression for a number or a vector of three, then changes that may alter it. `v` is a number.
READS = {
    "GAIN": ["GAIN = v", "GAIN = int(v)", "GAIN = np.full(3, v)[0]"],
    "TABLE": ["TABLE *= int(v)", "TABLE = np.full(3, v)", "TABLE = np.arange(3)", "TABLE = v"],
    "VIEW": ["BIG[2] = v", "VIEW = BIG[3:]"],
    "(2.0 if FLAG else 3.0)": ["FLAG = not FLAG", "FLAG = None", "FLAG = [v]"],
    "{'a': 1.0, 'b': 4.0}[MODE]": ["MODE = 'b'", "MODE = 'a'"],
    "OPTIONS.get('extra', 1.0)": ["OPTIONS['extra'] = v", "OPTIONS.pop('extra', 0)"],
    "sum(OPTIONS.values())": ["OPTIONS['k'] = v", "OPTIONS[str(v)] = v"],
    "STACK[-1] * len(STACK)": ["STACK.append(v)", "STACK[-1] = v", "STACK.reverse()"],
    "QUEUE[0]": ["QUEUE.appendleft(v)"],
    "(5.0 if 2 in CHOSEN else 1.0)": ["CHOSEN ^= {2}"],
    "getattr(SETTINGS, 'bonus', 1.0)": ["SETTINGS.bonus = v", "vars(SETTINGS).pop('bonus', 0)"],
    "(2.0 if hasattr(MODEL, 'tag') else 1.0)": ["MODEL.tag = v", "Base.tag = v", "MODEL = Model()"],
    "MODEL.rate": ["Model.rate = v", "Base.rate = v", "MODEL.rate = v", "MODEL.__class__ = Other"],
    "MODEL.size": ["Model.rate = v", "Model.size = property(lambda self: 9.0)"],
    "MODEL.prior()": ["Model.prior = lambda self: 5.0", "MODEL.prior = another"],
    "MODEL.w": ["MODEL.w *= v", "MODEL.w = np.full(3, v)", "MODEL = Other()"],
    "MODEL.step()": ["MODEL.steps = 10", "MODEL = Model()"],
    "Metal.STEEL.moduli": ["Metal.STEEL.moduli[0] = v"],
    "LAYER.width": ["LAYER.width = v", "LAYER = Layer(v)"],
    "helper()": ["helper = another", "helper.__defaults__ = (v,)"],
    "helper(2.0)": ["helper.__kwdefaults__['shift'] = v", "helper.__code__ = another.__code__"],
    "abs(-2.0)": ["abs = another", "globals().pop('abs', 0)"],
    "READ()": ["WRITE(v)", "READ, WRITE = counter(v)"],
    "PARTIAL()": ["PARTIAL.keywords['shift'] = v"],
    "shared().weight": ["shared().weight = v", "shared.cache_clear()"],
    "remembered()": ["GAIN = v", "remembered.cache_clear()"],
    "within()": ["SETTINGS.scale = v"],
    "counted()": ["SETTINGS.calls = 0"],
    "hushed()": ["SETTINGS.level = v", "SETTINGS.level = int(v)"],
    "by_time(np.floor(np.sum(VIEW)))": ["GAIN = v", "by_time.cache_clear()", "BIG[2] = v"],
    "kernel(BIG[1])": ["kernel(BIG[1])[0] = v", "kernel.cache_clear()", "BIG[1] = v"],
    "filled(BIG[1])": ["GAIN = v", "BIG[1] = v"],
    "lazy_noise()": ["SETTINGS.noise = None", "NOISE.random()"],
    "widened()": ["WIDENED.set_bandwidth(v)"],
    "hidden()": ["GAIN = v"],
    "two_batches()": ["next(BATCHES)"],
    "next(BATCHES)": ["next(BATCHES)"],
    "RNG.normal(size=3)": ["RNG = np.random.default_rng(int(v))", "RNG.random()"],
    "KDE.resample(3, RNG)[0]": ["KDE.set_bandwidth(v)"],
    "KDE.resample(3)[0]": ["KDE.set_bandwidth(v)"],
    "(SPARSE @ np.ones(3))": ["SPARSE.data[0] = v", "SPARSE = SPARSE * v"],
    "scipy.io.mmread(PATH)[0]": ["scipy.io.mmwrite(PATH, np.full((2, 3), v))"],
}
STATE = "SETTINGS.calls, SETTINGS.scale, MODEL.steps, RNG.bit_generator.state['state']"
CALLS = 5


def program(rng):
    """A module's text, and the expressions that its function reads."""
    reads = rng.sample(sorted(READS), rng.randint(1, 3))
    lines = ["weights, scale = np.zeros(3), 0.0"]
    for read in reads:
        target = rng.choice(["weights = weights + {}", "scale = scale + np.sum({})"])
        around = rng.choice(["", "", "for _ in range(2): ", "if x[0] > 0: "])
        lines.append(around + target.format(read))
    lines.append("return x @ weights + scale * (x @ x), weights + 2 * scale * x")
    body = "".join(f"    {line}\n" for line in lines)
    return f"{WORLD}\ndef both(x):\n{body}\ndef f(x): return both(x)[0]\n", reads


def imported(path, name):
    spec = importlib.util.spec_from_file_location(name, path)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def value_and_gradient(world, kind, backend):
    """A function of `x`, and of the changes to make between the sweeps where there is a gap."""
    if kind == "vjp":

        def by_pullback(x, change):
            value, pullback = srcad.vjp(world.f, x, backend=backend)
            change()
            return value, pullback(1.0)[0]

        return by_pullback
    if kind == "jit":
        compiled = srcad.jit(world.both, backend=backend)
    else:
        compiled = srcad.value_and_grad(world.f, backend=backend)

    def at_once(x, change):
        result = compiled(x)
        change()
        return result

    return at_once


def judge(seed, backend, folder):
    """One of "right", "refused", "wrong" and "crashed", and what happened."""
    rng = random.Random(seed)
    text, reads = program(rng)
    # Changes are in the file, so that the functions which they define have source.
    changes = [rng.choice(READS[rng.choice(reads)]) for _ in range(CALLS)]
    names = "GAIN, TABLE, VIEW, FLAG, MODE, CHOSEN, MODEL, LAYER, helper, abs, READ, WRITE, RNG"
    for k, change in enumerate(changes):
        text += f"def change_{k}(v):\n    global {names}, SPARSE\n    {change}\n"
    if any("PATH" in read for read in reads):
        text += "scipy.io.mmwrite(PATH, np.ones((2, 3)))\n"
    path = Path(folder) / f"world_{seed}.py"
    path.write_text(f"{text}def state(): return {STATE}\n")
    plain, ours = (imported(path, f"world_{seed}_{copy}") for copy in ("plain", "ours"))
    kind = rng.choice(["value_and_grad", "value_and_grad", "jit", "vjp"])
    transformed, story = value_and_gradient(ours, kind, backend), f"{kind} of {reads}"
    try:
        for k in range(CALLS):
            x, v = np.array([rng.uniform(-0.5, 2.0) for _ in range(3)]), rng.uniform(2.0, 5.0)
            np.random.seed(k)
            want = plain.both(x)
            getattr(plain, f"change_{k}")(v)
            np.random.seed(k)
            got = transformed(x, lambda k=k, v=v: getattr(ours, f"change_{k}")(v))
            agrees = all(np.allclose(a, b, rtol=1e-9) for a, b in zip(got, want))
            if not agrees or ours.state() != plain.state():
                return "wrong", f"{story} at call {k} of {changes}: {got} is not {want}"
    except srcad.SrcadError as refusal:
        return "refused", f"{story}: {str(refusal).splitlines()[0]}"
    except Exception:
        return "crashed", f"{story} with {changes}\n{traceback.format_exc(limit=-3)}"
    finally:
        del sys.modules[plain.__name__], sys.modules[ours.__name__]
    return "right", ""


def sweep(seeds, backend):
    return verdicts.collect(judge, seeds, backend)


if __name__ == "__main__":
    sys.exit(verdicts.main(sweep, __doc__))
