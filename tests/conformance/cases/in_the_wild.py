"""Features combined as real code combines them: ports, simulation classes, configuration."""

import collections
import copy
import dataclasses
import enum
import functools
import itertools
import logging
import math
import operator
from abc import ABC, abstractmethod
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
from _inputs import normal, positive
from case import Case

log = logging.getLogger(__name__)


def daxpy(n, alpha, x, incx, y, incy):
    ix = 0 if incx > 0 else (1 - n) * incx
    iy = 0 if incy > 0 else (1 - n) * incy
    for _ in range(n):
        y[iy] = y[iy] + alpha * x[ix]
        ix += incx
        iy += incy


def fortran_strides(x, alpha):
    y = np.ones(8)
    daxpy(4, alpha, x, 1, y, -2)
    daxpy(3, y[0], y[1:], 2, x, 1)
    return np.sum(y * y) + np.sum(np.sin(x))


def ludcmp(a):
    n, parity = len(a), 1.0
    for j in range(n):
        big, imax = 0.0, j
        for i in range(j, n):
            if abs(a[i, j]) > big:
                big, imax = abs(a[i, j]), i
        if big == 0.0:
            raise ValueError("singular matrix in ludcmp")
        if imax != j:
            for k in range(n):
                a[imax, k], a[j, k] = a[j, k], a[imax, k]
            parity = -parity
        for i in range(j + 1, n):
            a[i, j] /= a[j, j]
            a[i, j + 1 :] -= a[i, j] * a[j, j + 1 :]
    return parity


def determinant_by_pivoting(a):
    work = a.copy()
    d = ludcmp(work)
    for j in range(len(work)):
        d *= work[j][j]
    return d


def goto_style_flags(x):
    done, i, s, ierr = False, 0, 0.0, 0
    while not done:
        if i >= len(x):
            ierr, done = 1, True
        elif x[i] > 1.2:
            done = True
        else:
            s = s * 0.5 + x[i] ** 2
            i = i + 1
    return s * (i + ierr)


class Integrator(ABC):
    def __init__(self, dt):
        self.dt, self.time, self.history = dt, 0.0, []

    @abstractmethod
    def force(self, q): ...

    def step(self):
        self.p += self.dt * self.force(self.q)
        self.q = self.q + self.dt * self.p
        self.time += self.dt
        self.history.append(self.energy)


class Chain(Integrator):
    def __init__(self, q, stiffness, dt=0.05):
        super().__init__(dt)
        self.q, self.p, self.__k = q.copy(), np.zeros_like(q), stiffness

    def force(self, q):
        f = np.zeros_like(q)
        f[1:] -= self.__k * (q[1:] - q[:-1])
        f[:-1] += self.__k * (q[1:] - q[:-1])
        return f - np.sin(q + self.time)

    @property
    def energy(self):
        return 0.5 * self.p @ self.p


def simulation_class(q, stiffness, steps):
    chain = Chain(q, stiffness)
    while chain.time < steps * chain.dt - 1e-9:
        chain.step()
    return sum(chain.history) / len(chain.history) + max(chain.history)


def simulation_passed_in(q, chain):
    chain.q = q
    for _ in range(5):
        chain.step()
    return chain.energy + chain.history[-2]


class Scheme(enum.Enum):
    UPWIND = "upwind"
    CENTRAL = "central"


CONFIG = {
    "grid": {"cells": 8, "length": 2.0},
    "scheme": Scheme.UPWIND,
    "limits": (-3.0, 3.0),
    "steps": 4,
}


def configured_advection(u, speed, overrides=None):
    config = {**CONFIG, **(overrides or {})}
    dx = config["grid"]["length"] / config["grid"].get("cells", len(u))
    low, high = config["limits"]
    for step in range(config["steps"]):
        if config["scheme"] is Scheme.UPWIND:
            slope = (u - np.roll(u, 1)) / dx
        else:
            slope = (np.roll(u, -1) - np.roll(u, 1)) / (2 * dx)
        u = np.clip(u - config.get("dt", 0.05) * speed * slope, low, high)
        log.debug("step %d of %s: %.3f", step, config["scheme"].name, u.max())
    return np.sum(u**3)


@dataclasses.dataclass(frozen=True)
class State:
    position: np.ndarray
    velocity: np.ndarray
    clock: float = 0.0


def frozen_state_replaced(x, drag):
    state = State(x, np.ones_like(x))
    for _ in range(20):
        velocity = state.velocity * (1 - drag) - 0.1 * state.position
        state = dataclasses.replace(state, position=state.position + 0.1 * velocity)
        state = State(state.position, velocity, state.clock + 0.1)
    return state.clock * np.sum(state.position**2)


class Vec:
    __slots__ = ("x", "y")

    def __init__(self, x, y):
        self.x, self.y = x, y

    def __add__(self, other):
        return Vec(self.x + other.x, self.y + other.y)

    def __mul__(self, k):
        return Vec(self.x * k, self.y * k)

    __rmul__ = __mul__

    def __neg__(self):
        return self * -1

    def __abs__(self):
        return math.hypot(self.x, self.y)

    @classmethod
    def polar(cls, radius, angle):
        return cls(radius * math.cos(angle), radius * math.sin(angle))


def operator_overloading(speed, angle):
    r, v = Vec(0.0, 0.1), Vec.polar(speed, angle)
    while r.y > 0:
        v = v + 0.05 * (Vec(0, -9.8) + -v * (0.1 * abs(v)))
        r += v * 0.05
    return r.x - r.y * v.x / v.y


def table_of_nested_lists(a, b):
    n, m = len(a), len(b)
    cost = [[0] * (m + 1) for _ in range(n + 1)]
    for i in range(1, n + 1):
        for j in range(1, m + 1):
            cost[i][j] = (a[i - 1] - b[j - 1]) ** 2 + min(cost[i - 1][j], cost[i][j - 1] + 0.3)
    return cost[n][m] + cost[-1][1]


def two_rows_swapped(a, b):
    previous = [0.0] * (len(b) + 1)
    current = previous[:]
    for x in a:
        for j, y in enumerate(b, 1):
            current[j] = math.tanh(x * y + previous[j - 1] - 0.5 * current[j - 1])
        previous, current = current, previous
    return sum(previous)


def records_in_a_list(x):
    events = []
    for i, v in enumerate(x):
        if v > 0:
            events.append((i, v**2, x[:2] * v))
    return sum(t * size + np.sum(np.sin(vector)) for t, size, vector in events)


def stack_machine(x):
    stack = [1.0]
    for v in x:
        if v > 0 or len(stack) < 2:
            stack.append(v)
        else:
            stack.append(stack.pop() * stack.pop() + v)
    while len(stack) > 1:
        top = stack.pop()
        stack[-1] += math.sin(top)
    return stack[0]


def simpson(f, a, b, whole, tolerance):
    m = (a + b) / 2
    left = (m - a) / 6 * (f(a) + 4 * f((a + m) / 2) + f(m))
    right = (b - m) / 6 * (f(m) + 4 * f((m + b) / 2) + f(b))
    if abs(left + right - whole) < tolerance:
        return left + right
    return simpson(f, a, m, left, tolerance) + simpson(f, m, b, right, tolerance)


def adaptive_recursion(k):
    return simpson(lambda t: math.exp(-k * t * t), 0.0, 2.0, 0.0, 1e-3)


def halve_until_small(x):
    return x * x if abs(x) < 0.01 else math.sin(x) + halve_until_small(x / 2)


def power(x, n):
    if n == 0:
        return 1.0
    half = power(x, n // 2)
    return half * half * (x if n % 2 else 1.0)


def recursion_on_an_argument(x, n):
    return power(x, n)


def pairwise_sum(x):
    if len(x) <= 2:
        return np.sum(np.sin(x))
    middle = len(x) // 2
    return pairwise_sum(x[:middle]) * pairwise_sum(x[middle:])


def counted(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        wrapper.calls += 1
        return function(*args, **kwargs)

    wrapper.calls = 0
    return wrapper


@functools.lru_cache(maxsize=None)
def binomial_weights(n):
    return np.array([math.comb(n, k) for k in range(n + 1)]) / 2**n


@counted
def smooth(x, width=2):
    return np.convolve(x, binomial_weights(width), "valid")


def decorated_helpers(x):
    return np.sum(smooth(x) ** 2) + np.sum(np.sin(smooth(x, width=4)))


def itertools_pairs(p):
    energy = 0.0
    for a, b in itertools.combinations(p, 2):
        energy += 1 / math.sqrt(sum((u - v) ** 2 for u, v in zip(a, b)))
    for i, j in itertools.product(range(len(p)), range(2)):
        energy += p[i, j] ** 2 * (i - j)
    return energy + sum(itertools.accumulate(p[:, 0], operator.mul))


def layers_in_a_dict(params, x, depth):
    for i in range(depth):
        x = params[f"w{i}"] @ x + params["b" + str(i)]
        if i < depth - 1:
            x = np.tanh(x)
    return x.sum()


def layers_by_index(weights, x):
    activations = [x]
    for i in range(len(weights)):
        activations.append(np.tanh(weights[i] @ activations[-1]))
    return sum(np.sum(a**2) for a in activations[1:])


def namespace_and_default_dict(x):
    options = SimpleNamespace(gain=x[0], names=("a", "b", "a"))
    totals = collections.defaultdict(float)
    for name, v in zip(options.names, x):
        totals[name] += options.gain * v
    options.gain = 2.0
    return options.gain * totals["a"] * totals["b"] + totals["c"]


class Fit(NamedTuple):
    value: float
    converged: bool

    def penalised(self):
        return self.value + (0 if self.converged else 10)


def newton(f, slope, x, tolerance=1e-14):
    for _ in range(50):
        step = f(x) / slope(x)
        x -= step
        if abs(step) < tolerance:
            return Fit(x, True)
    return Fit(x, False)


def kepler(mean_anomaly, e):
    fit = newton(lambda E: E - e * math.sin(E) - mean_anomaly, lambda E: 1 - e * math.cos(E), 1.0)
    return fit.penalised() ** 2


def best_so_far(x):
    best = None
    for i in range(len(x) - 1):
        candidate = {"at": i, "score": x[i] * x[i + 1]}
        if best is None or candidate["score"] > best["score"]:
            best = candidate
    return best["score"] * x[best["at"]]


def strategy_chosen_by_the_data(x):
    total = 0.0
    for v in x:
        transform, label = (np.exp, "up") if v < 0 else (lambda t: t**3, "down")
        total += transform(v) * (2 if label == "up" else 3)
    return total


def deep_copied_state(x):
    state = {"fields": [x * 1.0, x**2], "t": 0}
    trial = copy.deepcopy(state)
    trial["fields"][0][1:] *= x[:-1]
    shallow = copy.copy(state)
    shallow["fields"][1] += 1.0
    return sum(np.sum(a * b) for a, b in zip(state["fields"], trial["fields"]))


def fibonacci_like(a, b):
    while True:
        yield a
        a, b = b, 0.5 * (a + math.sin(b))


def endless_generator(a, b):
    total = 0.0
    for k, term in enumerate(fibonacci_like(a, b)):
        if k > 6:
            break
        total += term**2
    return total + sum(itertools.islice(fibonacci_like(b, a), 2, 5))


def manual_iterator(x):
    values = iter(x)
    previous = next(values)
    total = 0.0
    for v in values:
        total, previous = total + (v - previous) ** 2, v
    return total * next((v for v in x if v > 0.5), 1.0)


def ring_buffer(x):
    delay, out, head = np.zeros(3), np.empty(len(x)), 0
    for n, sample in enumerate(x):
        out[n] = sample + 0.6 * delay[head]
        delay[head] = np.tanh(out[n])
        head = (head + 1) % len(delay)
    return out @ out


def bubble_sort(x):
    y, swapped = list(x), True
    while swapped:
        swapped = False
        for i in range(len(y) - 1):
            if y[i] > y[i + 1]:
                y[i], y[i + 1], swapped = y[i + 1], y[i], True
    return sum(k * v**2 for k, v in enumerate(y))


def shrinking_array(c):
    while len(c) > 1:
        c = 0.3 * c[1:] + 0.7 * np.sin(c[:-1])
    return c[0]


def multigrid_levels(u):
    levels = [u]
    while len(levels[-1]) > 2:
        fine = levels[-1]
        levels.append(0.5 * (fine[::2] + fine[1::2]) ** 2)
    for coarse, fine in zip(levels[:0:-1], levels[-2::-1]):
        fine[::2] += coarse
    return np.sum(levels[0] ** 2)


class Particle:
    def __init__(self, x):
        self.x, self.v = x, 0.0


def list_of_objects(x):
    particles = [Particle(v) for v in x]
    for _ in range(30):
        centre = sum(p.x for p in particles) / len(particles)
        for p in particles:
            p.v += 0.01 * math.sin(centre - p.x)
            p.x += p.v
    return sum(p.x * p.v for p in particles)


def long_python_list(a, data):
    total = 0.0
    for k, v in enumerate(data):
        total += math.sin(a * v) * data[k - 1]
    return total + np.sum(np.array(data) * a)


def foreign_helper_on_constants(x):
    from fractions import Fraction
    from statistics import median

    weights = np.histogram(np.arange(10.0) ** 2, bins=len(x))[0]
    return np.sum(x**2 * weights) * float(Fraction(1, 3)) * median([1.0, 4.0, 2.0])


def root_found_on_constants(x, level):
    from scipy.optimize import brentq

    root = brentq(lambda t: t**3 + t - level, 0.0, 5.0)
    return np.sum(np.sin(root * x))


def validated(x, mode="mean"):
    try:
        n = len(x)
    except TypeError:
        x, n = np.array([x]), 1
    try:
        reduce = {"mean": np.mean, "sum": np.sum}[mode]
    except KeyError:
        reduce = np.max
    finally:
        n += 1
    return reduce(x**n)


def network(r):
    shapes = {"w0": (3, 2), "b0": 3, "w1": (2, 3), "b1": 2}
    return {name: r.normal(size=shape) for name, shape in shapes.items()}, r.normal(size=2), 2


CASES = [
    Case(fortran_strides, normal(6, ()), argnums=(0, 1)),
    Case(determinant_by_pivoting, normal((5, 5))),
    Case(goto_style_flags, normal(9)),
    Case(simulation_class, positive(5, (), then=(7,)), argnums=(0, 1)),
    Case(simulation_passed_in, lambda r: (r.normal(size=5), Chain(np.zeros(5), 2.0))),
    Case(configured_advection, normal(8, ()), argnums=(0, 1)),
    Case(
        configured_advection,
        normal(8, (), then=({"scheme": Scheme.CENTRAL, "dt": 0.02},)),
        label="overridden",
    ),
    Case(frozen_state_replaced, positive(5, ()), argnums=(0, 1)),
    Case(operator_overloading, lambda r: (6.0, 0.7), argnums=(0, 1)),
    Case(table_of_nested_lists, normal(6, 5), argnums=(0, 1)),
    Case(two_rows_swapped, normal(6, 5), argnums=(0, 1)),
    Case(records_in_a_list, normal(8)),
    Case(stack_machine, normal(10)),
    Case(adaptive_recursion, lambda r: (1.7,)),
    Case(halve_until_small, lambda r: (2.3,)),
    Case(recursion_on_an_argument, lambda r: (1.1, 11)),
    Case(pairwise_sum, normal(11)),
    Case(decorated_helpers, normal(7)),
    Case(itertools_pairs, normal((5, 3))),
    Case(layers_in_a_dict, network),
    Case(layers_by_index, lambda r: ([r.normal(size=(6, 5)), r.normal(size=(2, 6))], np.ones(5))),
    Case(namespace_and_default_dict, normal(5)),
    Case(kepler, lambda r: (0.8, 0.3), argnums=(0, 1)),
    Case(best_so_far, normal(7)),
    Case(strategy_chosen_by_the_data, normal(7)),
    Case(deep_copied_state, normal(5)),
    Case(endless_generator, normal((), ()), argnums=(0, 1)),
    Case(manual_iterator, normal(7)),
    Case(ring_buffer, normal(9)),
    Case(bubble_sort, normal(6)),
    Case(shrinking_array, normal(6)),
    Case(multigrid_levels, normal(8)),
    Case(list_of_objects, normal(5)),
    Case(long_python_list, lambda r: (0.7, r.normal(size=3000).tolist())),
    Case(foreign_helper_on_constants, normal(5)),
    Case(root_found_on_constants, normal(5, then=(3.0,))),
    Case(validated, normal(5)),
    Case(validated, lambda r: (1.3, "other"), label="scalar"),
]
