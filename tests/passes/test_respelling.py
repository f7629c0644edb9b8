"""Masks become selects and products in disguise become products, exactly where that is sound."""

import numpy as np
import pytest

import srcad

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape)


def adjoint(function, *args):
    """The NumPy adjoint without its comments, once it has been checked against the tape."""
    argnums = tuple(range(len(args)))
    srcad.check(function, *args, argnums=argnums, backend="numpy")
    text = srcad.grad(function, argnums=argnums).source(*args)
    return "\n".join(line for line in text.splitlines() if not line.strip().startswith("#"))


def assert_native_agrees(function, *args):
    argnums = tuple(range(len(args)))
    (value, slopes), (wanted, wanted_slopes) = (
        srcad.value_and_grad(function, argnums=argnums, backend=name)(*args)
        for name in ("c", "numpy")
    )
    for got, want in zip((value, *slopes), (wanted, *wanted_slopes), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-10, atol=1e-12)


def undefined_outside(x, y):
    z = y.copy()
    inside = x > 0
    z[inside] = np.log(x[inside]) * y[inside] + np.sqrt(x[x > 0])
    z[~inside] += y.sum()
    z[z < 0] *= 3.0
    return np.sum(z**2)


def selected_mean(x, y):
    return np.mean(y[x > 0] / np.sqrt(x[x > 0]))


def one_component(x, y):
    z, low = y.copy(), x[:, 0] < 0
    z[low, 1] = -0.5 * z[low, 1] * np.sum(x[low] ** 2, axis=1)
    return np.sum(z**3)


def mask_changes(x, y):
    z, mask = y.copy(), x > 0
    picked = x[mask]
    mask[:] = mask[::-1].copy()
    z[mask] = picked
    return np.sum(z * y)


def source_changes(x, y):
    z, mask = y.copy(), x > 0
    picked = z[mask]
    z *= x
    z[mask] = picked * z[mask]
    return np.sum(z * y)


def neighbours(x, y):
    z, mask = y.copy(), x > 0
    z[mask] = np.cumsum(x[mask])
    return np.sum(z * y)


def by_position(x, y):
    return np.sum(x[x > 0] * np.arange(np.sum(x > 0)) * y[x > 0])


@pytest.mark.parametrize(
    ("function", "is_select"),
    [
        (undefined_outside, True),
        (selected_mean, True),
        (one_component, True),
        (source_changes, True),
        (mask_changes, False),
        (neighbours, False),
        (by_position, False),
    ],
)
def test_one_mask_becomes_a_select(function, is_select):
    assert ("nonzero" not in adjoint(function, normal(9, 3), normal(9, 3))) == is_select


def test_masks_in_native_code():
    def both(x, y):
        return undefined_outside(x, y) + neighbours(x, y)

    for x in (normal(9, 7), -np.ones((9, 7)), np.ones((9, 7))):
        assert_native_agrees(both, x, normal(9, 7))


def test_an_error_outside_the_mask_stays_discarded():
    def powers(n):
        n = n.copy()
        n[n >= 0] = 2 ** n[n >= 0]
        return n

    assert srcad.jit(powers, backend="numpy")(np.array([3, -1, 0, -2, 1])).tolist() == [
        8,
        -1,
        1,
        -2,
        2,
    ]


def test_a_mask_of_the_wrong_shape_still_raises():
    with pytest.raises(IndexError, match="boolean index"):
        srcad.grad(selected_mean, backend="numpy")(normal(6), normal(7))


def summed_products(a, b):
    return np.sum(np.sin(np.sum(a[:, None, :] * b.T, axis=-1)))


def summed_over_two_axes(a, b):
    x = a[:, :, None] * b
    return np.sum(np.sin(np.sum(x[:, None] * x[None, :], axis=(2, 3), keepdims=True)))


def stretched_at_run_time(a, b):
    return np.sum(np.sin(np.sum(a[:, None, len(b) - 1 :] * b.T, axis=-1)))


def product_is_used(a, b):
    terms = a[:, None, :] * b.T
    return np.sum(np.sin(terms.sum(-1))) + np.sum(terms**2)


def all_pairs(a, b):
    return np.sum(np.sin(np.sum((a[:, None, :] - b.T) ** 2, axis=-1)))


@pytest.mark.parametrize(
    ("function", "is_product"),
    [
        (summed_products, True),
        (summed_over_two_axes, True),
        (stretched_at_run_time, True),
        (product_is_used, False),
        (all_pairs, False),
    ],
)
def test_a_summed_multiplication_becomes_a_product(function, is_product):
    assert (" @ " in adjoint(function, normal(5, 6), normal(6, 7))) == is_product


def test_a_stack_of_vectors_becomes_one_matrix():
    def stacked(matrix, cube):
        result = (matrix @ cube[..., None])[..., 0]
        result *= result
        return np.sum(np.sin(result))

    assert ".reshape(" in adjoint(stacked, normal(5, 6), normal(7, 8, 6))


def products_in_loops(text):
    lines = text.partition("@np.errstate")[2].splitlines()
    return [line for line in lines if line.startswith(" " * 8) and " @ " in line]


def independent_rows(matrix, rows):
    total = 0.0
    for i in range(len(rows) - 1, 0, -2):
        hidden = np.tanh(matrix @ rows[i])
        total += np.sum(np.sin(hidden @ matrix))
    return total


def recurrent(matrix, rows):
    state = rows[0]
    for row in rows:
        state = np.tanh(matrix @ state + row)
    return np.sum(state)


def matrix_changes(matrix, rows):
    matrix, total = matrix.copy(), 0.0
    for row in rows:
        total += np.sum(np.sin(matrix @ row))
        matrix *= 0.9
    return total


def rows_change(matrix, rows):
    rows = rows.copy()
    for i in range(1, len(rows)):
        rows[i] += np.sin(matrix @ rows[i - 1])
    return np.sum(rows)


def test_a_loop_of_independent_products_becomes_one():
    assert not products_in_loops(adjoint(independent_rows, normal(6, 6), normal(9, 6)))
    assert srcad.grad(independent_rows, backend="numpy")(normal(6, 6), normal(0, 5)).sum() == 0
    with pytest.raises(ValueError, match="matmul"):
        srcad.grad(independent_rows, backend="numpy")(normal(6, 6), normal(9, 1))


@pytest.mark.parametrize("function", [recurrent, matrix_changes, rows_change])
def test_products_that_depend_on_earlier_turns_stay(function):
    assert products_in_loops(adjoint(function, 0.3 * normal(6, 6), normal(9, 6)))


@pytest.mark.parametrize(("function", "is_gathered"), [(recurrent, True), (matrix_changes, False)])
def test_outer_products_are_added_at_once(function, is_gathered):
    lines = adjoint(function, 0.3 * normal(6, 6), normal(9, 6)).splitlines()
    assert any(line.startswith("    d_matrix +=") for line in lines) == is_gathered


def test_products_in_native_code():
    def together(matrix, rows):
        looped = independent_rows(matrix, rows) + recurrent(matrix, rows)
        return looped + summed_products(rows, matrix)

    assert_native_agrees(together, 0.3 * normal(6, 6), normal(9, 6))


def all_dots(a, b):
    total = 0.0
    for i in range(len(a)):
        for j in range(len(b)):
            total += np.tanh(np.dot(b[j], a[i]))
    return total


def dots_of_changing_rows(a, b):
    a = a.copy()
    for i in range(len(a)):
        for j in range(len(b)):
            a[i] *= np.cos(a[i] @ b[j])
    return np.sum(a)


def scatter_matrix(a, b):
    total = np.zeros((a.shape[1], b.shape[1]))
    for i in range(len(a)):
        total += a[i, 0] * np.outer(a[i], np.sin(b[i]))
    return np.sum(total**2)


def running_scatter_matrix(a, b):
    total = np.zeros((a.shape[1], b.shape[1]))
    for i in range(len(a)):
        total += np.outer(a[i], np.sin(b[i] + total[0]))
    return np.sum(total**2)


@pytest.mark.parametrize(
    ("function", "is_product"),
    [
        (all_dots, True),
        (scatter_matrix, True),
        (dots_of_changing_rows, False),
        (running_scatter_matrix, False),
    ],
)
def test_loops_of_dots_and_of_outer_products(function, is_product):
    lines = adjoint(function, normal(7, 6), normal(8, 6)).partition("@np.errstate")[2].splitlines()
    assert any(" @ " in line and not line.startswith(" " * 8) for line in lines) == is_product


def test_dots_raise_only_if_there_are_any():
    assert srcad.grad(all_dots, backend="numpy")(normal(7, 6), normal(0, 5)).sum() == 0
    with pytest.raises(ValueError, match="matmul"):
        srcad.grad(all_dots, backend="numpy")(normal(7, 6), normal(8, 5))


def test_an_update_of_picked_rows_is_one_scatter():
    def rows(x, y):
        z = x.copy()
        z[x[:, 0] > 0] -= np.cumsum(z[x[:, 0] > 0], axis=0) * y[0]
        z[[0, 1, 0]] += y[:3]  # the last of two writes wins
        return np.sum(z**3)

    text = adjoint(rows, normal(7, 5), normal(7, 5))
    assert text.count("np.empty(") == 1
    assert_native_agrees(rows, normal(7, 5), normal(7, 5))


def test_sums_in_half_precision_keep_their_order():
    def f(rows):
        total = np.full((40, 40), 2048, np.float16)
        for row in rows:
            total += np.outer(row, row)
        return total

    assert np.all(srcad.jit(f, backend="numpy")(np.ones((12, 40), np.float16)) == 2048)


def test_products_in_half_precision_overflow_before_they_are_summed():
    def f(a):
        return np.sum(a[:, :, None] * a[None], axis=1)

    a = np.full((6, 6), 300, np.float16) * np.array([1, -1] * 3, np.float16)
    assert np.all(np.isnan(srcad.jit(f, backend="numpy")(a)))
