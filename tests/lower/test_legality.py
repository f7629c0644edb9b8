"""Programs on which a transformation of loops, or an inference about numbers, would be unsound."""

import math

import numpy as np
import pytest
from test_native_semantics import assert_gradient_like_numpy, assert_like_numpy, normal

import srcad


def test_a_sum_that_is_asked_for_in_double_runs_in_double():
    def totals(x):
        total = np.float64(0)
        for i in range(len(x)):
            total += x[i]
        return total, np.sum(x, dtype=np.float64), x.astype(np.float64).mean()

    assert_like_numpy(totals, (normal(5000).astype(np.float32) + 1000,))


def test_a_product_keeps_its_order():
    def products(x):
        product = 1.0
        for factor in x:
            product *= factor
        return product, np.prod(x)

    assert_like_numpy(products, (np.tile([1e10, 1e-10], 500),))


def test_threads_do_not_share_a_table_that_each_copies_whole():
    def by_columns(x, steps):
        a = np.zeros((len(x), 16)) + x
        for k in range(16):
            mean = 0.0
            for _ in range(steps):
                for i in range(len(a)):
                    a[i, k] = np.sin(a[i, k]) + mean
                mean = 0.0
                for i in range(len(a)):
                    mean += a[i, k] / 3000
        return a

    assert_like_numpy(by_columns, (normal(3000, 16), 5))


def test_a_reshape_of_a_carried_array_is_read_before_the_next_turn_replaces_it():
    def stepped(a, start, steps):
        state, total, size = np.ones((6, 6)) * start + np.arange(6.0), np.zeros(36), 0.0
        for _ in range(steps):
            flat = state.reshape(36)
            size = size + np.sin(state).sum()
            total = total + a @ flat
            state = state * 0.5 + 1
        return total, size

    assert_like_numpy(stepped, (normal(36, 36), 0.3, 5))


def test_nothing_is_inferred_about_integers_that_wrap():
    def hashed(h):
        spread = np.arange(len(h)) * 2654435761
        square, other = spread * spread, h[::-1] * 7
        return h * 4 // 2, np.maximum(square, 0), np.minimum(h * 8, h * 8 + 2**30), h - other >= 0

    assert_like_numpy(hashed, (np.arange(1, 40) * (2**58 + 12345),))


def test_a_python_integer_is_compared_with_a_float_exactly():
    def ordered(x, n):
        return n == x, n > x, x <= n, x != n, n < x

    assert_like_numpy(ordered, *((2.0**60, 2**60 + k) for k in (0, 1, -1)), (2.5, 2))


def sliced(total, x, data):
    whole = total.sum()
    for row in data:
        total += row * x
    return whole + total[1:].sum()


def chosen(total, x, data):
    for row in data:
        total += row * x
    return (total[1:] if x[0] > 0 else total[2:]).sum()


def read_before(total, x, data):
    result = 0.0
    for row in data:
        result += total.sum()
        total += row * x
    return result


@pytest.mark.parametrize(
    ("function", "slopes"), [(sliced, [1, 7, 9]), (chosen, [0, 6, 8]), (read_before, [5, 6, 7])]
)
def test_what_is_added_but_never_read_has_no_slope(function, slopes):
    data = np.array([[3, 4, 5], [np.nan, 1, 2]])
    gradient = srcad.grad(lambda x: function(x * 1, x, data), backend="numpy")(np.ones(3))
    assert gradient.tolist() == slopes


def test_exact_results_stay_exact():
    def exact(cubes, zeros):
        return np.cbrt(cubes).astype(int), np.signbit(np.cumsum(zeros))

    assert_like_numpy(exact, (np.arange(40.0) ** 3, -np.zeros(9)))


def wallis(x, n):
    odd = even = 1
    for k in range(1, n):
        odd, even = odd * (2 * k - 1), even * 2 * k
    return x * (odd / even)


def test_integers_beyond_floats_are_exact_or_refused():
    assert srcad.grad(wallis, backend="numpy")(1.0, 200) == wallis(1.0, 200)
    native = srcad.grad(wallis, backend="c")
    assert math.isclose(native(1.0, 100), wallis(1.0, 100), rel_tol=1e-13)
    with pytest.raises(srcad.UnsupportedError, match="outgrows the floats"):
        native(1.0, 200)


def test_large_integers_are_saved_as_floats():
    def series(x, n):
        total = sum(np.sum(np.sqrt(1 + (x * 2**k) ** 2) / 3**k) for k in range(2 * n))
        for value in x:
            if value > 0:
                factorial = 1
                for k in range(1, n):
                    factorial *= k
                    total = total * 0.5 + value**k / factorial
        return total

    assert_gradient_like_numpy(series, (normal(9), 40))


def test_large_integers_are_converted_and_compared_as_floats():
    def binomials(x, n):
        below = above = zero = 1
        total = 0.0
        for k in range(1, n):
            below, above, zero = below * k, above * (n - k), -zero * (k - 1)
            if below > 10**6:
                total += x * above / below * 1e-20
            total += x * (math.log(below) + float(above) / np.float64(below) * 1e-20)
            total += x * math.atan2(zero * 1.0, -1.0)
        return total

    assert_gradient_like_numpy(binomials, (0.4, 80))


def test_a_length_is_scaled_before_it_is_squared():
    def misfit(x, scale):
        return np.sum((np.abs(x) / scale) ** 2 + (np.hypot(x, x) / scale) ** 2)

    scale = np.array([1e-25, 1e25], np.float32)
    value, slope = srcad.value_and_grad(misfit, backend="numpy")(2 * scale, scale)
    np.testing.assert_allclose([value, *(slope * scale)], [24, 12, 12], rtol=1e-5)
