"""Recursion whose depth the data decides, or that is too long to inline."""

import collections
import dataclasses

import numpy as np
from _inputs import normal
from case import Case


def at(*numbers):
    return lambda r: (np.array(numbers),)


# A tree of 25 nodes, 12 deep, held in arrays.
LEFT = np.array([k + 2 if k % 2 == 0 and k < 24 else -1 for k in range(25)])
RIGHT = np.array([k + 1 if k % 2 == 0 and k < 24 else -1 for k in range(25)])


def subtree(x, node):
    if LEFT[node] < 0:
        return x[node % 2]
    return np.tanh(subtree(x, LEFT[node]) + 0.5 * subtree(x, RIGHT[node]))


def recursion_over_a_tree(x):
    return subtree(x, 0)


def tree_of_vectors(w):
    def encode(node):
        if LEFT[node] < 0:
            return np.cos(node * w[0])
        return np.tanh(w @ encode(LEFT[node]) + encode(RIGHT[node]))

    return np.sum(encode(0) ** 2)


FIRST_CHILD = np.minimum(3 * np.arange(41) + 1, 40)


def children_in_a_loop(x):
    def weight(node):
        children = range(FIRST_CHILD[node], FIRST_CHILD[node + 1])
        return np.sin(x[node % 3] + sum(map(weight, children)))

    return weight(0)


def halves(x):
    if len(x) == 1:
        return x[0]
    middle = len(x) // 2
    return np.logaddexp(halves(x[:middle]), halves(x[middle:]))


def by_halves(x):
    return halves(np.sin(np.tile(x, 67) + np.arange(201)))


def transform(z):
    if len(z) == 1:
        return z
    even, odd = transform(z[::2]), transform(z[1::2])
    turned = np.exp(-2j * np.pi * np.arange(len(z) // 2) / len(z)) * odd
    return np.concatenate([even + turned, even - turned])


def fourier_by_halves(x):
    return np.sum(np.abs(transform(np.cos(x[0] * np.arange(256)) + x[1] * 1j)[:9]))


def adaptive_simpson(p):
    evaluations = 0

    def f(t):
        nonlocal evaluations
        evaluations += 1
        return np.exp(-p[0] * t) * np.sin(p[1] * t * t)

    def refine(a, b, fa, fm, fb, whole, tolerance):
        m = (a + b) / 2
        fl, fr = f((a + m) / 2), f((m + b) / 2)
        left, right = (m - a) / 6 * (fa + 4 * fl + fm), (b - m) / 6 * (fm + 4 * fr + fb)
        if abs(left + right - whole) < 15 * tolerance:
            return left + right
        first = refine(a, m, fa, fl, fm, left, tolerance / 2)
        return first + refine(m, b, fm, fr, fb, right, tolerance / 2)

    return refine(0, 3, f(0), f(1.5), f(3), 0.0, 1e-5) * evaluations


def even_step(x, count):
    return (x, count) if x < 1 else odd_step(0.9 * x, count + 1)


def odd_step(x, count):
    if x > 40:
        return odd_step(x / 1.2, count)
    value, count = even_step(x - np.sin(x) / 9, count)
    return 1.01 * value, count


def mutual_recursion(x):
    value, count = even_step(100 * x[0], 0)
    return value * count * x[1]


def scan(a):
    if len(a) > 1:
        middle = len(a) // 2
        scan(a[:middle])
        scan(a[middle:])
        a[middle:] += 0.1 * np.sin(a[middle - 1])


def writes_into_views(x):
    y = np.tile(x, 67) * np.linspace(0, 1, 201)
    scan(y)
    return np.sum(y * y)


def quicksort(a, low, high):
    if low >= high:
        return
    split = low
    for k in range(low, high):
        if a[k] < a[high]:
            a[k], a[split] = a[split], a[k]
            split += 1
    a[split], a[high] = a[high], a[split]
    quicksort(a, low, split - 1)
    quicksort(a, split + 1, high)


def sorts_in_place(x):
    y = np.sin(x)
    quicksort(y, 0, len(y) - 1)
    return y @ np.arange(len(y))


def collects_leaves(x):
    def visit(node, scale, found):
        if LEFT[node] < 0:
            found.append(scale * x[node % 2])
        else:
            for child in (LEFT[node], RIGHT[node]):
                visit(child, scale * np.cos(x[0]), found)

    found = []
    visit(0, 1.0, found)
    return np.sum(np.array(found) ** 2) + found[0]


def returns_lists(x):
    def leaves(node):
        if LEFT[node] < 0:
            return [node * x[node % 2]]
        return leaves(LEFT[node]) + leaves(RIGHT[node])

    return np.sum(np.sin(np.cumsum(np.array(leaves(0)))))


Moments = collections.namedtuple("Moments", "mass centre")


def returns_records_or_none(x):
    def moments(node):
        if node % 7 == 3:
            return None
        if LEFT[node] < 0:
            return Moments(x[0] ** 2, node * x[1])
        left, right = moments(LEFT[node]), moments(RIGHT[node])
        if left is None or right is None:
            return right if left is None else left
        mass = left.mass + 1.5 * right.mass
        return Moments(mass, (left.mass * left.centre + right.mass * right.centre) / mass)

    total = moments(0)
    return total.mass * total.centre


def passes_and_returns_dicts(x):
    def visit(node, state):
        if LEFT[node] < 0:
            return {"sum": state["scale"] * x[1], "leaves": 1}
        inner = {"scale": np.cos(state["scale"])}
        left, right = visit(LEFT[node], inner), visit(RIGHT[node], state)
        return {key: left[key] + right[key] for key in left}

    found = visit(0, {"scale": x[0]})
    return found["sum"] / found["leaves"]


def changes_a_dict_of_its_caller(x):
    def visit(y, parent):
        own = {"total": y}
        if y > 0.2:
            visit(0.6 * y, own)
        parent["total"] += np.sin(own["total"])

    top = {"total": 0.0}
    visit(x[0], top)
    return top["total"]


def two_recursions_in_one(x):
    def outer(y):
        return y if y < 0.3 else inner(y, y)

    def inner(y, z):
        return outer(0.5 * y) * z if z < 0.5 else np.sin(inner(y, 0.8 * z)) + y

    return outer(x[0])


def continued(x, n):
    return x if n == 0 else 1.0 + x / (1.0 + continued(x * 0.999, n - 1))


def fibonacci(x, n=15):
    return x if n < 2 else 0.5 * fibonacci(x, n - 1) + np.sin(fibonacci(x, n - 2))


@dataclasses.dataclass
class Node:
    feature: int
    left: "Node | None" = None
    right: "Node | None" = None

    def value(self, x):
        if self.left is None:
            return x[self.feature]
        return np.tanh(self.left.value(x) + 0.5 * self.right.value(x))

    def decide(self, x):
        if self.left is None:
            return x[self.feature] ** 2
        return self.left.decide(x) * 2 if x[self.feature] < 0 else self.right.decide(x) + x[0]


def grown(depth, number=0):
    children = [grown(depth - 1, 2 * number + k) for k in (1, 2)] if depth else []
    return Node(number % 3, *children)


LARGE, SMALL = grown(6), grown(4)


def tree_of_objects(x):
    return LARGE.value(x)


def decision_tree(x):
    return SMALL.decide(x)


FORMULA = {"of": (0, {"of": (1, 2)}, (0, (1, {"of": (2, 0)})))}


def tuples_and_dicts(x):
    def evaluate(term):
        if isinstance(term, dict):
            return np.sin(evaluate(term["of"]))
        return sum(evaluate(part) for part in term) if isinstance(term, tuple) else x[term]

    return evaluate(FORMULA)


def inside_a_handler(x):
    def descend(y):
        try:
            if y > 0.2:
                return descend(0.6 * y) * y
            raise ArithmeticError
        except ArithmeticError:
            return np.sin(y)

    return descend(x[0])


CASES = [
    Case(recursion_over_a_tree, at(0.3, -0.1)),
    Case(tree_of_vectors, normal((5, 5))),
    Case(children_in_a_loop, normal(3)),
    Case(by_halves, normal(3)),
    Case(fourier_by_halves, at(0.1, 0.2)),
    Case(adaptive_simpson, at(0.4, 1.3)),
    Case(mutual_recursion, at(1.3, 0.7)),
    Case(writes_into_views, normal(3)),
    Case(sorts_in_place, normal(20)),
    Case(collects_leaves, at(0.3, -0.8)),
    Case(returns_lists, at(0.3, -0.8)),
    Case(returns_records_or_none, at(0.3, -0.8)),
    Case(passes_and_returns_dicts, at(0.3, -0.8)),
    Case(changes_a_dict_of_its_caller, at(1.1)),
    Case(two_recursions_in_one, at(9.1)),
    Case(continued, lambda r: (0.7, 250)),
    Case(fibonacci, lambda r: (0.7,)),
    Case(tree_of_objects, normal(3)),
    Case(decision_tree, normal(3)),
    Case(tuples_and_dicts, normal(3)),
    Case(inside_a_handler, at(1.1)),
]
