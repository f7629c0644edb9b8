"""Iterators, patterns and long lists, and what survives the merging of two paths."""

import itertools
import types

import numpy as np
from case import Case

import srcad


def normal(*shapes):
    return lambda r: tuple(r.normal(size=shape) for shape in shapes)


def groups_of_an_opaque_iterator(x):
    total = 0.0
    for label, run in itertools.groupby([1, 1, 2, 3, 3, 3]):
        total += x[label] ** 2 * len(list(run))
    return total


def second_generator_reads_what_the_loop_changes(x):
    state, total = [1.0], 0.0
    for a, b in zip(map(np.sin, x), map(lambda v: v * state[0], x)):
        total += a * b
        state[0] = a
    return total


def second_generator_reads_what_the_loop_writes(x):
    y, total = x.copy(), 0.0
    for a, b in zip((v for v in x), (v * y[0] for v in x)):
        total += a * b
        y[0] = a
    return total


def two_independent_generators(x):
    return sum(a * b for a, b in zip(map(np.sin, x), (v * x[0] for v in x), strict=True))


def pool_is_a_snapshot(x):
    y, total = x.copy(), 0.0
    for a, b in itertools.combinations(y, 2):
        total += a * b
        y *= 0.9
    return total


def count_adds_its_step(x):
    for t in itertools.count(0.0, 0.1):
        if t >= 1.0:
            break
        x = 1.1 * x
    return np.sum(x)


class Decay:
    def __init__(self, value):
        self.value = value

    def __iter__(self):
        return self

    def __next__(self):
        if abs(self.value) < 0.01:
            raise StopIteration
        self.value = self.value * 0.5
        return self.value


def class_with_next(x):
    steps = Decay(x[0] + 3.0)
    total = next(steps) + sum(a * b for a, b in zip(x, steps))
    for k, v in enumerate(steps):
        total += k * v
    return total + next(steps, x[1])


def iterator_used_after_a_loop(x):
    values, total = iter(x), 0.0
    for v in values:
        total += v * v
        if v < 0:
            break
    return total + sum(a * b for a, b in zip(values, values))


class Window:
    def __init__(self, values, length):
        self.values, self.length = values, length

    def __len__(self):
        return self.length

    def __getitem__(self, k):
        return self.values[k]


class Unsized:
    def __init__(self, values):
        self.values = values

    def __getitem__(self, k):
        return self.values[k] ** 2


def sequence_protocol(x):
    backwards = sum(k * v for k, v in enumerate(reversed(Window(x, 2))))
    return backwards + sum(v * v for v in Window(x, len(x))) + sum(Unsized(x))


def more_items_than_its_length(x):
    return sum(v * v for v in Window(x, 2))


def filters_of_itertools(x):
    head = sum(itertools.takewhile(lambda v: v > 0, x))
    rest = itertools.dropwhile(lambda v: v > 0, x)
    return head * sum(itertools.chain.from_iterable([rest, itertools.compress(x, [1, 0, 1])]))


def patterns(x):
    total, a = 0.0, 3
    match (1, "no"):
        case (a, "yes"):
            total += x[0]
    total += x[a]
    match range(2):
        case [a, b]:
            total += x[a] * x[b]
    match types.SimpleNamespace(gain=x[2]):
        case types.SimpleNamespace(offset=offset):
            total += offset
        case types.SimpleNamespace(gain=float(gain)):
            total *= gain
    match {"w": x[0], "k": 2}:
        case {"bias": bias}:
            total += bias
        case {"w": w, **others}:
            total += w ** others["k"]
    match [v for v in x if v > 0]:
        case [only]:
            return only
        case [first, _, last]:
            return total + first * last
    return total


def python_integer_merged_with_a_narrow_one(x):
    codes, previous, total = np.array([3, 200, 7, 9], np.uint8), 0, 0.0
    for i in range(len(x)):
        total += x[i] * (previous - 1)
        previous = codes[i]
    return total


def caught_index_and_division(x):
    total = 0.0
    for i in range(len(x)):
        try:
            total += x[i] * x[i + 1] * (6 / (i - 1))
        except IndexError:
            total += x[i] ** 3
        except ZeroDivisionError:
            total *= x[i]
    return total


def running_factorial(x):
    total, factorial = 0.0, 1
    for k in range(1, 25):
        factorial *= k
        total += np.sum(x**k) / factorial + x[0] / 2 ** (4 * k)
    return total


PAIRS = [(k % 4, np.sin(k)) for k in range(2500)]
FLOATS = list(np.linspace(0.0, 1.0, 2500))
EDGES = [(k % 3, k % 2) for k in range(40)]


def long_lists_stay_loops(x):
    total = 0.0
    for (k, a), b, m, none in zip(PAIRS, FLOATS, [np.eye(4) * x] * 2500, [None] * 2500):
        total += x[k] * a * b * m[k, k] if none is None else 1.0
    return total


def long_list_of_keys(x):
    weights = {(i, j): x[i] * x[j] for i in range(3) for j in range(2)}
    return sum(weights[edge] for edge in EDGES)


def descend(f, x):
    for _ in range(5):
        x = x - 0.25 * srcad.grad(f)(x)
    return x


def helper_entered_again_under_grad(p):
    return descend(lambda a: (descend(lambda b: (b - a) ** 2, p[0]) - p[1]) ** 2, p[0])


def generator_is_resumed(x):
    def g():
        for v in x:
            yield v * v

    it = g()
    a = next(it)
    return a * sum(it)


def tee(x):
    a, b = itertools.tee(x)
    next(b, None)
    return sum(p * q for p, q in zip(a, b))


def zip_longest(x):
    return sum(p * q for p, q in itertools.zip_longest(x, x[:2], fillvalue=1.0))


def permutations(x):
    return sum(p * q**2 for p, q in itertools.permutations(x, 2))


CASES = [
    *(
        Case(fn, normal(4))
        for fn in (
            groups_of_an_opaque_iterator,
            two_independent_generators,
            pool_is_a_snapshot,
            count_adds_its_step,
            class_with_next,
            iterator_used_after_a_loop,
            sequence_protocol,
            filters_of_itertools,
            patterns,
            python_integer_merged_with_a_narrow_one,
            caught_index_and_division,
            running_factorial,
            long_lists_stay_loops,
            long_list_of_keys,
            helper_entered_again_under_grad,
        )
    ),
    *(
        Case(fn, normal(4), verdict="right-or-refuse")
        for fn in (
            second_generator_reads_what_the_loop_changes,
            second_generator_reads_what_the_loop_writes,
            more_items_than_its_length,
        )
    ),
    Case(generator_is_resumed, lambda r: (r.normal(size=4),)),
    Case(tee, lambda r: (r.normal(size=4),)),
    Case(zip_longest, lambda r: (r.normal(size=4),)),
    Case(permutations, lambda r: (r.normal(size=4),)),
]
