"""Corners of Python's semantics where a compiler could easily be wrong without noticing."""

import collections
import contextlib
import dataclasses
import functools
import math
import time
import warnings

import numpy as np
from _inputs import normal, positive
from case import Case


def seven_nested_loops(image, kernel):
    out = np.zeros((1, 2, 2, 2))
    for n in range(len(image)):
        for f in range(len(kernel)):
            for i in range(out.shape[2]):
                for j in range(out.shape[3]):
                    total = 0
                    for c in range(image.shape[1]):
                        for p in range(kernel.shape[2]):
                            for q in range(kernel.shape[3]):
                                total += image[n, c, i + p, j + q] * kernel[f, c, p, q]
                    out[n, f, i, j] = total
    return np.sum(np.sin(out))


def narrow_integer_or_python_integer(x, small):
    total = 0.0
    for i in range(len(x)):
        k = small[i] if x[i] > 0 else 1000 + i
        total += x[i] ** 2 * (k + 100)
    return total


def kernel_of(a, b=None):
    b = a if b is None else b
    return a[:, None] * b * (2.0 if b is a else 1.0)


def identity_of_arrays(x, y):
    return np.sum(np.sin(kernel_of(x) + kernel_of(x, y) + kernel_of(x, x * 1.0)))


def moving_window(x):
    window, total = collections.deque(maxlen=3), 0.0
    for v in x:
        window.append(v)
        total += math.sin(sum(window) / len(window)) + np.mean(window) ** 2
    return total * window[0]


def late_binding_in_lambdas(x):
    late = [lambda v: v * x[i] for i in range(3)]
    early = [lambda v, i=i: v * x[i] for i in range(3)]
    return sum(f(g(2.0)) for f, g in zip(late, early))


def repeated_rows_share_storage(x):
    rows = [np.zeros(2)] * 3
    grid = [[0.0] * 2] * 2
    rows[0] += x[:2]
    grid[0][1] = x[2]
    return np.sum(rows[2] ** 2) * grid[1][1]


def list_aliased_by_augmented_assignment(x):
    a = [x[0]]
    b = a
    a += [x[1]]
    a = a + [x[2]]
    return sum(b) * sum(a)


def list_changed_by_a_helper(x):
    def push(items, v):
        if v > 0:
            items.append(v**2)

    kept = []
    for v in x:
        push(kept, v)
    return np.sum(np.cumsum(kept[::-1]) ** 2) + sum(kept[1:-1])


def else_of_nested_loops(a):
    total = 0.0
    for row in a:
        for v in row:
            if v > 1.0:
                break
            total += v * v
        else:
            total *= 0.5
            continue
        total += row[0]
        if total > 3.0:
            break
    else:
        total -= a[0, 0]
    return total


def return_inside_with_and_finally(x):
    state = {"scale": x[0]}

    def attempt():
        try:
            with contextlib.nullcontext(), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                for v in x:
                    if v > 0.5:
                        return v * state["scale"]
            return 1.0
        finally:
            state["scale"] = state["scale"] ** 2

    return attempt() * state["scale"]


def evaluation_order(x):
    y = x.copy()

    def bump():
        y[0] *= 2.0
        return y[1]

    y[0] += bump()
    z = y[0] + bump() + y[0]
    i = 0
    i, y[i] = 2, z
    return np.sum(y**2 * np.arange(1, len(y) + 1))


def timed_and_typed(x):
    start = time.perf_counter()
    total = np.sum(x**2) if isinstance(x, np.ndarray) and x.dtype == np.float64 else 0.0
    elapsed = time.perf_counter() - start
    assert elapsed >= 0 and type(len(x)) is int and not hasattr(x, "keys")
    return total


def array_or_nothing_in_a_loop(x):
    velocity = None
    for k in range(6):
        step = np.sin(x * k)
        velocity = step if velocity is None else 0.9 * velocity + step
        x = x - 0.1 * velocity
    return np.sum(x**2)


def array_grown_by_concatenation(x):
    path = np.array([])
    for v in x:
        if v > -0.5:
            path = np.append(path, v * (path[-1] if path.size else 1.0))
    return np.sum(path**2)


def tuple_grown_in_a_loop(x):
    terms = ()
    for i in range(len(x)):
        terms += (x[i] * sum(terms, 1.0),)
    return terms[-1] * terms[1]


def dict_keyed_by_the_loop(x):
    memo = {0: 1.0, 1: x[0]}
    for n in range(2, len(x)):
        memo[n] = memo[n - 1] * x[n] + memo.get(n - 3, 0.5)
    return memo[len(x) - 1]


def key_set_on_one_path(x):
    found = {}
    for v in x:
        if v > 0.5:
            found["big"] = found.get("big", 1.0) * v
    return found["big"] if "big" in found else x[0]


@dataclasses.dataclass
class Tank:
    level: float
    flows: list = dataclasses.field(default_factory=list)
    area: float = dataclasses.field(init=False)

    def __post_init__(self):
        self.area = 1.0 + self.level**2

    @property
    def volume(self):
        return self.level * self.area

    @volume.setter
    def volume(self, value):
        self.level = value / self.area


def tanks_chosen_by_the_data(x):
    upper, lower = Tank(x[0]), Tank(x[1])
    for v in x:
        if upper.level > lower.level:
            upper.volume -= 0.1 * v
            upper.flows.append(v)
        else:
            lower.volume -= 0.2 * v
    return upper.volume * lower.volume + sum(upper.flows)


def objects_indexed_at_run_time(x, order):
    tanks = [Tank(v) for v in x[:3]]
    for k in order:
        tanks[k].volume += tanks[k - 1].level
    return sum(tank.level for tank in tanks)


def buffers_indexed_by_parity(x, steps):
    buffers = [x.copy(), np.zeros_like(x)]
    for t in range(steps):
        buffers[(t + 1) % 2][1:] = np.sin(buffers[t % 2][:-1]) + buffers[t % 2][1:]
    return np.sum(buffers[steps % 2] ** 2)


def views_kept_across_iterations(a):
    a, previous = a.copy(), None
    for row in a:
        if previous is not None:
            row += np.sin(previous)
            previous *= 0.5
        previous = row
    return np.sum(a**2)


def match_on_the_data(x):
    total = 0.0
    for i, v in enumerate(x):
        match i % 3, bool(v > 0):
            case 0, True:
                total += v**2
            case (1 | 2) as k, _ if v > -1:
                total += k * math.sin(v)
            case _:
                total *= 1 + 0.1 * v
    return total


@functools.cache
def frozen_noise(n):
    return np.random.default_rng().normal(size=n)


def cached_draws(x):
    return np.sum(np.sin(x + frozen_noise(len(x))))


@functools.singledispatch
def magnitude(value):
    return abs(value)


@magnitude.register(list)
def _(value):
    return sum(magnitude(item) for item in value)


def single_dispatch(x):
    return magnitude([x[0], [x[1], x[2]]]) ** 2


def many_early_returns(x):
    for k in range(2):
        if x[k] > 5:
            return x[0]
        if x[k] < -5:
            return x[1]
    checks = tuple(range(60))
    for k in checks:
        if x[0] * k > 4:
            return x[1] * x[0] * k
    return x[2]


def integer_arithmetic_of_hashes(x, seed):
    total = 0.0
    for v in x:
        seed = (1103515245 * seed + 12345) % 2**31
        total += v**2 * (seed >> 8 & 0xFF) / 256 + (seed ^ 5) % 3 * v
    return total


def bit_reversal_strides(x):
    y, levels = x.copy(), int(math.log2(len(x)))
    for level in range(levels):
        half = 2**level
        for start in range(0, len(y), 2 * half):
            a, b = y[start : start + half].copy(), y[start + half : start + 2 * half]
            y[start : start + half], y[start + half : start + 2 * half] = a + b, np.sin(a - b)
    return y @ y


def slices_built_as_objects(a, axis):
    lower, upper = [slice(None)] * a.ndim, [slice(None)] * a.ndim
    lower[axis], upper[axis] = slice(None, -1), slice(1, None)
    return np.sum((a[tuple(upper)] - a[tuple(lower)]) ** 3) + np.sum(a[np.s_[::2, 1]])


def transposed_by_zip(a):
    columns = list(zip(*[(v, v**2) for v in a]))
    return max(zip(columns[1], columns[0]))[1] * sum(columns[1])


def records_sorted_by_key(x):
    records = [(v**2, i, v) for i, v in enumerate(x)]
    records.sort(key=lambda record: -record[0])
    return sum(rank * v * i for rank, (_, i, v) in enumerate(records[:3], 1))


def dicts_logged_in_a_loop(x, steps):
    log = []
    for step in range(steps):
        x = np.sin(x) + 0.1
        log.append({"step": step, "energy": x @ x})
    return sum(entry["energy"] * entry["step"] for entry in log)


def dicts_logged_until_converged(x):
    log = []
    while x @ x > 0.5:
        x = 0.7 * np.sin(x)
        log.append({"state": x, "energy": x @ x})
    return sum(entry["energy"] * entry["state"][0] for entry in log)


def visited_set(x, edges):
    seen, total = set(), 0.0
    for i, j in edges:
        if (j, i) not in seen:
            seen.add((i, j))
            total += (x[i] - x[j]) ** 4
    return total * len(seen)


def handler_taken_for_some_items(x):
    total = 0.0
    for v in x:
        try:
            total += math.sqrt(v)
        except ValueError:
            total -= v**3
    return total


def factorials_as_floats(x, terms):
    return sum((-1) ** k * x ** (2 * k) / math.factorial(2 * k) for k in range(terms))


def enumerates_an_array_of_either_rank(x):
    y = x.reshape(2, 3) if x[0] > 0 else x
    return sum(i * np.sum(row**2) for i, row in enumerate(reversed(y), 1))


def sentinel_index(x):
    best, where = 0.0, np.nan
    for i, v in enumerate(x):
        if v > best:
            best, where = v, i
    return x[where - 1] * x.reshape(2, 3)[0, where % 3] * (2 if isinstance(where, int) else 5)


def dict_updated_while_iterated(x):
    level = {"a": x[0], "b": x[1], "c": x[2]}
    for name, value in level.items():
        level[{"a": "b", "b": "c", "c": "a"}[name]] += value**2
    return sum(level.values())


def stepper(u):
    while True:
        u *= np.cos(u[::-1])
        yield u


def zip_of_a_generator_that_reuses_its_buffer(x, times):
    u = x.copy()
    total = sum(t * np.sum(state**2) for t, state in zip(times, stepper(u)))
    total += sum(np.sum(state) * t for state, t in zip(stepper(u), (1.0, 2.0)))
    return total + np.sum(u)


def list_grows_under_enumerate(x):
    work = [x[0], x[1]]
    for i, v in enumerate(work):
        if i < 2:
            work.append(v * v)
        work[0] = work[0] * v
    return work[0]


class Cached:
    def __init__(self, v):
        self.v = v

    @functools.cached_property
    def square(self):
        return self.v**2


def cached_property_goes_stale(x):
    cached = Cached(x[0])
    first = cached.square
    cached.v = x[1]
    return first * cached.square * cached.v


def vectorize_takes_the_first_results_dtype(x):
    ramp = np.vectorize(lambda v: 0 if v < 0 else 3 * v)
    return np.sum(x * ramp(x)) + np.sum(np.sin(x) * ramp(-x))


def stretched_at_run_time(x, lo, hi):
    return np.sum(np.sin(x[lo:hi] * x))


EDGES = [(0, 1), (1, 2), (1, 0), (3, 4)]
CASES = [
    Case(seven_nested_loops, normal((1, 2, 3, 3), (2, 2, 2, 2)), argnums=(0, 1)),
    Case(narrow_integer_or_python_integer, normal(5, then=(np.arange(200, 205, dtype=np.uint8),))),
    Case(identity_of_arrays, normal(5, 5), argnums=(0, 1)),
    Case(moving_window, normal(7)),
    Case(late_binding_in_lambdas, normal(5)),
    Case(repeated_rows_share_storage, normal(5)),
    Case(list_aliased_by_augmented_assignment, normal(5)),
    Case(list_changed_by_a_helper, normal(9)),
    Case(else_of_nested_loops, normal((5, 5))),
    Case(return_inside_with_and_finally, normal(6)),
    Case(evaluation_order, normal(5)),
    Case(timed_and_typed, normal(5)),
    Case(array_or_nothing_in_a_loop, normal(5)),
    Case(array_grown_by_concatenation, normal(7)),
    Case(tuple_grown_in_a_loop, normal(6)),
    Case(dict_keyed_by_the_loop, normal(7)),
    Case(key_set_on_one_path, normal(8)),
    Case(tanks_chosen_by_the_data, positive(7)),
    Case(objects_indexed_at_run_time, positive(5, then=(np.array([2, 0, 1, 1, 2]),))),
    Case(buffers_indexed_by_parity, normal(6, then=(7,))),
    Case(views_kept_across_iterations, normal((5, 6))),
    Case(match_on_the_data, normal(10)),
    Case(cached_draws, normal(5)),
    Case(single_dispatch, normal(5)),
    Case(many_early_returns, normal(5)),
    Case(integer_arithmetic_of_hashes, normal(6, then=(42,))),
    Case(bit_reversal_strides, normal(8)),
    Case(slices_built_as_objects, normal((5, 6), then=(1,))),
    Case(transposed_by_zip, normal(6)),
    Case(records_sorted_by_key, normal(7)),
    Case(dicts_logged_in_a_loop, normal(5, then=(6,))),
    Case(dicts_logged_until_converged, normal(6)),
    Case(visited_set, normal(5, then=(EDGES,))),
    Case(handler_taken_for_some_items, normal(6), verdict="right-or-refuse"),
    Case(factorials_as_floats, lambda r: (0.9, 14)),
    Case(enumerates_an_array_of_either_rank, normal(6)),
    Case(sentinel_index, normal(6)),
    Case(dict_updated_while_iterated, normal(5)),
    Case(zip_of_a_generator_that_reuses_its_buffer, normal(5, then=(np.arange(6.0),))),
    Case(list_grows_under_enumerate, normal(5), verdict="right-or-refuse"),
    Case(cached_property_goes_stale, normal(5)),
    Case(vectorize_takes_the_first_results_dtype, normal(6)),
    Case(stretched_at_run_time, normal(6, then=(2, 3))),
]
