"""Loops are tiled, jammed and transposed only where that changes no result."""

import math
import re

import numpy as np
import pytest

import srcad

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape)


def native_text(function, *argument_lists):
    """The C of a gradient that agrees with NumPy's on each list of arguments."""
    argnums = tuple(range(len(argument_lists[0])))
    native, plain = (
        srcad.value_and_grad(function, argnums=argnums, backend=name) for name in ("c", "numpy")
    )
    text = native.source(*argument_lists[0], target="c").partition("SR_PRIVATE_HELPERS(float)")[2]
    for args in argument_lists:
        (value, slopes), (wanted, wanted_slopes) = native(*args), plain(*args)
        for got, want in zip((value, *slopes), (wanted, *wanted_slopes), strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-9, atol=1e-9)
    return text


def blur(image, kernel):
    rows, columns = len(image) - 4, image.shape[1] - 4
    blurred = np.zeros((rows, columns))
    for i in range(5):
        for j in range(5):
            blurred += kernel[i, j] * image[i : i + rows, j : j + columns]
    return np.sum(blurred**2)


def test_shifted_slices_are_tiled():
    kernel = normal(40, 40)
    shapes = (47, 50), (40, 700)
    assert "strip" in native_text(blur, *((normal(*shape), kernel) for shape in shapes))


def along_rows(x, a):
    y = x.copy()
    for t in range(1, x.shape[1]):
        y[:, t] += a * np.sin(y[:, t - 1])
    return np.sum(y**2)


def row_by_row(x, a):
    total = 0.0
    for i in range(len(x)):
        h = 0.0
        for t in range(x.shape[1]):
            h = a[i] * np.tanh(h) + x[i, t]
        total += h * h
    return total


def down_columns(x, a):
    y = x.copy()
    for i in range(len(x) - 1, 0, -1):
        for p in range(x.shape[1]):
            y[i, p] += np.dot(a[:i], y[:i, p])
    y *= 0.5
    return np.sum(y**2)


def coupled_rows(x, a):
    y = x.copy()
    for t in range(1, x.shape[1]):
        y[1:, t] += a[1:] * np.sin(y[:-1, t - 1])
    return np.sum(y**2)


def ragged_rows(x, a):
    total = 0.0
    for i in range(len(x)):
        h = 0.0
        for t in range(i):
            h = a[i] * np.tanh(h) + x[i, t]
        total += h * h
    return total


@pytest.mark.parametrize(
    ("function", "is_cut"),
    [
        (along_rows, True),
        (row_by_row, True),
        (down_columns, True),
        (coupled_rows, False),
        (ragged_rows, False),
    ],
)
def test_only_independent_iterations_are_cut_into_strips(function, is_cut):
    assert ("strip" in native_text(function, (normal(43, 300), 0.2 * normal(43)))) == is_cut


def test_an_index_out_of_range_in_a_strip_raises():
    with pytest.raises(IndexError):
        srcad.grad(row_by_row, backend="c")(normal(43, 300), normal(42))


def test_all_pairs_run_along_the_points():
    def energy(x, scales):
        z = x * scales
        return np.sum(np.exp(-np.sum((z[:, None] - z) ** 2, axis=-1)))

    text = native_text(energy, (normal(203, 6), 0.3 * normal(6)))
    assert re.search(r"z_\d+\[5 \* n_\d+ \+ i_\d+\]", text)


def test_a_table_with_math_errors_runs_along_diagonals():
    def table(x, y):
        cost = np.ones((len(x) + 1, len(y) + 1))
        for i in range(len(x)):
            for j in range(len(y)):
                least = min(cost[i, j + 1], cost[i + 1, j], cost[i, j])
                cost[i + 1, j + 1] = math.log(math.exp(least) + x[i] * y[j])
        return np.sum(cost)

    x, y = RNG.random(19), RNG.random(13)
    assert "diagonal" in native_text(table, (x, y))
    x[11] = -1e9
    with pytest.raises(ValueError, match="math domain|positive"):
        srcad.value_and_grad(table, argnums=(0, 1), backend="c")(x, y)


def test_functions_beside_a_row_sum_are_vectorised():
    def likelihood(w, x):
        return np.sum(np.log1p(np.exp(x @ w)))

    assert "sr_doubles_exp(" in native_text(likelihood, (0.1 * normal(50), normal(70, 50)))


def test_a_long_filter_is_tiled_only_where_the_signal_is_long():
    def filtered(w, x):
        y = np.zeros(len(x) - len(w) + 1)
        for k in range(len(w)):
            y += w[k] * x[k : k + len(y)]
        return np.sum(y**2)

    assert "strip" in native_text(filtered, (normal(40), normal(5000)), (normal(40), normal(90)))


def layers(first, second, x):
    return np.sum(np.tanh(np.tanh(x @ first) @ second) ** 2)


def centred_layers(first, second, x):
    hidden = np.tanh(x @ first)
    return np.sum(np.tanh((hidden - hidden.mean(axis=0) + hidden[::-1]) @ second) ** 2)


@pytest.mark.parametrize("function", [layers, centred_layers])
def test_narrow_products_go_by_blocks_of_rows_up_to_what_needs_all_rows(function):
    weights = 0.3 * normal(7, 20), 0.3 * normal(20, 6)
    text = native_text(function, (*weights, normal(500, 7)), (*weights, normal(240, 7)))
    assert ("sr_times(n_1, 20)" in text) == (function is centred_layers)
    assert "sr_times(240, " in text


def test_repeated_products_with_vectors_take_rows_in_groups():
    def controlled(a, x):
        x = x.copy()
        for _ in range(7):
            x = np.tanh(a @ x) @ a / 9
            for i in range(1, len(a)):  # each row needs the one before
                x += 0.01 * x[i] * a[i]
        return np.sum(x**2)

    sizes = [(38, 41), (3, 35), (40, 40)]
    assert "group" in native_text(controlled, *[(normal(n, m), normal(m)) for n, m in sizes])


def test_arrays_with_short_rows_are_laid_out_for_the_lanes():
    def yielding(texture, strength, strains):
        stress, total = np.zeros((len(texture), 6)), 0.0
        for strain in strains:
            stress += texture[:, :6] * strain[0]
            size = np.sqrt(np.sum(stress**2, axis=1))
            yields = size > strength
            stress[yields] -= 0.5 * stress[yields] / size[yields, None]
            total += np.sum(stress[:, 1] * stress[::-1, 4])
        return total

    lists = [(normal(n, 6), 2 + normal(n), normal(40, 1)) for n in (203, 37)]
    assert "sr_times(6, n_1)" in native_text(yielding, *lists)


def test_a_sweep_from_one_row_into_the_next_runs_on_vectors():
    def history(start, rate):
        u = np.zeros((9, len(start)))
        u[0] = start
        for t in range(8):
            for i in range(1, len(start) - 1):
                u[t + 1, i] = u[t, i] + rate[i] * np.tanh(u[t, i - 1] - u[t, i + 1])
        return np.sum(u**2)

    text = native_text(history, (normal(43), normal(43)), (normal(3), normal(3)))
    assert "sr_doubles_tanh(" in text and "terms" in text


def test_a_table_that_looks_up_its_scores_goes_by_diagonals():
    def alignment(scores, first, second):
        best = np.zeros((len(first) + 1, len(second) + 1))
        for i in range(len(first)):
            for j in range(len(second)):
                paired = best[i, j] + scores[first[i], second[j]]
                best[i + 1, j + 1] = np.logaddexp(paired, best[i, j + 1] + 0.1 * best[i + 1, j])
        return best[-1, -1]

    native, plain = (srcad.grad(alignment, backend=name) for name in ("c", "numpy"))
    args = normal(5, 5), RNG.integers(-5, 5, 19), RNG.integers(5, size=13)
    np.testing.assert_allclose(native(*args), plain(*args), rtol=1e-10)
    assert "diagonal" in native.source(*args, target="c")
    with pytest.raises(IndexError):
        native(args[0], args[1], args[2] + 1)


def test_the_items_of_a_list_may_turn_out_to_skip_entries():
    def recurrence(x, y):
        terms = [x, np.cos(x)]
        for k in range(len(y)):
            terms.append(y[k] * x * terms[-1] - terms[k // 2])
        return np.sum(terms[-1] ** 2)

    native_text(recurrence, (normal(21), normal(6)), (normal(42)[::-2], normal(6)))
