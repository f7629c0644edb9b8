"""Programs that look like what a pass rewrites, but differ in a way that must stop it."""

import numpy as np
from _inputs import normal
from case import Case


def couplings_without_diagonal(patterns, rate):
    couplings = np.zeros((patterns.shape[1], patterns.shape[1]))
    for i in range(len(patterns)):
        term = np.outer(patterns[i], patterns[i])
        np.fill_diagonal(term, 0.0)
        couplings += rate * term
    return np.sum(np.tanh(couplings))


def outer_product_with_one_entry_replaced(rows):
    total = np.zeros((rows.shape[1], rows.shape[1]))
    for i in range(len(rows)):
        term = rows[i][:, None] * rows[i]
        term[0, 0] = 1.0
        total += term
    return np.sum(np.tanh(total / 4))


def one_formula_twice_then_edited(x):
    left, right = np.abs(x[:3]), np.abs(x[:3])
    right[0] = 2.0
    return np.sum(left * right)


def like_operands_then_edited(x):
    left, right = x * 2, x * 2
    right[0] = 1.0
    return np.sum(np.abs(left) * np.abs(right))


def written_flat_after_a_transposed_copy(x):
    doubled = x.T.copy() * 2
    doubled.ravel()[1] = 5.0
    return np.sum(doubled * x.T)


def written_flat_after_a_transposed_fill(x):
    filled = np.zeros(x.T.shape)
    filled[:] = x.T
    doubled = filled * 2
    doubled.ravel()[1] = 5.0
    return np.sum(doubled * filled)


CASES = [
    Case(couplings_without_diagonal, normal((6, 7), ()), argnums=(0, 1)),
    Case(outer_product_with_one_entry_replaced, normal((6, 7))),
    Case(one_formula_twice_then_edited, normal(6)),
    Case(like_operands_then_edited, normal(6)),
    Case(written_flat_after_a_transposed_copy, normal((3, 4))),
    Case(written_flat_after_a_transposed_fill, normal((3, 4))),
]
