"""Generated kernels and launchers give NumPy's results. These run in the emulator, and again on a
GPU where there is one.
"""

import importlib
import math

import numpy as np
import pytest
from device_conformance import download, upload

import srcad


def agree(function, *args, argnums=0, rtol=1e-10):
    """The CUDA back end's value and gradient equal the NumPy back end's."""
    on_device = srcad.value_and_grad(function, argnums, backend="cuda")(*upload(args))
    on_host = srcad.value_and_grad(function, argnums, backend="numpy")(*args)
    got, want = (leaves(result) for result in (download(on_device), on_host))
    for ours, theirs in zip(got, want, strict=True):
        assert np.shape(ours) == np.shape(theirs)
        np.testing.assert_allclose(ours, theirs, rtol, atol=rtol * np.abs(theirs).max(initial=0))


def leaves(tree):
    return [leaf for item in tree for leaf in leaves(item)] if isinstance(tree, tuple) else [tree]


def normal(*shape, dtype=np.float64):
    return np.random.default_rng(len(shape) + sum(shape)).normal(size=shape).astype(dtype)


pytestmark = pytest.mark.usefixtures("cupy")


def chain(x, y):
    return np.sum(np.tanh(x[1:] * y[:-1]) + x[:-1] ** 2)


@pytest.mark.parametrize("size", [0, 2, 7, 300, 9001])
def test_elementwise_chain_at_any_length(size):
    agree(chain, normal(size), normal(size) + 1, argnums=(0, 1))


def test_float32_stays_float32(cupy):
    x, y = normal(1030, dtype=np.float32), normal(1030, dtype=np.float32) + 1
    agree(chain, x, y, rtol=1e-5)
    assert srcad.grad(chain)(*upload((x, y))).dtype == np.float32


def test_strided_and_misaligned_inputs():
    base = normal(700)
    agree(chain, base[1:301], base[3:303], argnums=(0, 1))
    agree(chain, base[::2], base[::-2], argnums=(0, 1))


def rows_and_columns(x, bias):
    h = np.tanh(x + bias)
    centred = h - np.mean(h, axis=1, keepdims=True)
    return np.sum(np.exp(centred) * np.max(x, axis=0)) + np.sum(np.sum(h, axis=0) ** 2)


@pytest.mark.parametrize("shape", [(5, 6), (70, 5), (9, 37), (3, 700), (2, 3500), (300, 9)])
def test_row_and_column_reductions_for_every_team_width(shape):
    agree(rows_and_columns, normal(*shape), normal(shape[1]), argnums=(0, 1))


def test_a_few_very_long_rows():
    agree(rows_and_columns, normal(2, 70_001), normal(70_001), argnums=(0, 1))


def test_all_pairs():
    def function(x, weight):
        total = np.sum(np.cos(x[:, None] * weight[None, :]))
        for i in range(len(x)):
            for j in range(i):
                if x[i] > x[j]:
                    total += weight[j] * np.exp(x[j] - x[i])
        return total

    agree(function, normal(45), normal(45) + 1, argnums=(0, 1))


def test_fortran_order():
    agree(rows_and_columns, np.asfortranarray(normal(11, 7)), normal(7), argnums=(0, 1))


def test_reductions_over_each_axis_of_three():
    def function(x):
        middle, outer = np.sum(np.sin(x), axis=1), np.sum(x * x, axis=(0, 1))
        return np.sum(middle**2) + np.sum(np.sqrt(outer)) + np.sum(np.min(x, axis=(0, 2)))

    agree(function, normal(5, 9, 7))


def test_gathers_add_repeated_indices():
    def function(table, rows, weights):
        return np.sum(table[rows] ** 2 * weights)

    agree(function, normal(6, 5), np.arange(200) % 7 - 2, normal(200, 5))


def test_the_last_writer_of_a_scatter_wins():
    def function(values, places):
        out = np.zeros(6)
        out[places] = values
        return np.sum(out * np.arange(6) * out)

    agree(function, normal(300), np.arange(300) % 5)


def test_column_sums_beside_a_scatter():
    def function(x):
        diagonals, columns = np.zeros(x.shape[0] + x.shape[1]), np.zeros(x.shape[2])
        for i in range(x.shape[0]):
            for j in range(x.shape[1]):
                for k in range(x.shape[2]):
                    diagonals[i + j] += x[i, j, k]
                    columns[k] += x[i, j, k] ** 2
        return np.sum(diagonals**2) + np.sum(np.sin(columns))

    agree(function, normal(6, 7, 9))


def test_complex_sums_and_scatters():
    def function(x, places):
        z = (x + 1j * x[::-1])[places]
        return np.abs(np.sum(z * np.log(z + 3)))

    agree(function, normal(30), np.arange(150) * 5 % 7)


def test_overlapping_assignment():
    def function(x):
        x[1:] = x[:-1] * x[1:]
        x[:-2] += x[2:]
        return np.sum(x * x)

    agree(function, normal(400))


def diffuse(u, rate, steps):
    for _ in range(steps):
        u[1:-1] += rate * (u[2:] - 2.0 * u[1:-1] + u[:-2])
    return np.sum(u**3)


@pytest.mark.parametrize("size", [300, 9000])
def test_time_loop_in_one_block_and_in_many(size):
    agree(diffuse, normal(size), 0.2, 3, argnums=(0, 1))


def newton(a):
    x = a
    while abs(x * x - a) > 1e-9:
        x = 0.99 * x + 0.01 * a / x
    return x


def test_a_long_while_loop():
    agree(lambda a: newton(a[0]) * a[1], np.array([2.7, 1.5]))


def test_loop_with_a_break():
    def function(x, limit):
        h = 0.0
        for i in range(len(x)):
            h = 0.5 * math.sin(h) + x[i]
            if i > limit * h * h + limit:
                break
        return h

    for limit in 3, 300, 10**6:
        agree(function, normal(900), limit)


def test_lists_of_numbers():
    def function(x):
        kept = [x[0]]
        for value in x:
            if value > 0:
                kept.append(value * np.cos(kept[-1]))
        total = kept.pop()
        for k in range(len(kept)):
            total = total * 0.9 + kept[k] * k
        return total

    agree(function, normal(60))


def test_products():
    def function(a, b, v):
        return np.sum(np.tanh(a @ b) @ v) + np.sum((a[0].T @ a[1]) ** 2)

    agree(function, normal(3, 6, 5), normal(5, 7), normal(7), argnums=(0, 1, 2))


def test_linear_algebra_and_fft():
    def function(a, b):
        spd = a @ a.T + 6 * np.eye(len(a))
        solved = np.linalg.solve(spd, b) + np.linalg.cholesky(spd)[-1]
        smooth = np.fft.irfft(np.fft.rfft(solved) * (0.5 + 1j), len(b))
        return np.sum(np.cumsum(smooth) ** 2) + np.linalg.slogdet(spd)[1]

    for order in 6, 34:  # in scalar loops, and by CuPy
        agree(function, normal(order, order), normal(order), argnums=(0, 1), rtol=1e-8)


def test_a_singular_matrix_raises():
    gradient = srcad.grad(lambda a: np.sum(np.linalg.inv(a)))
    for order in 6, 34:
        with pytest.raises(np.linalg.LinAlgError):
            gradient(upload(np.zeros((order, order))))


def test_broadcasting_found_at_run_time():
    def function(x, n):
        return np.sum(np.sin(x[:n] * x))

    agree(function, normal(9), 9)
    agree(function, normal(9), 1)


@pytest.mark.parametrize("bad", [9, -10, 2**40])
def test_an_index_out_of_range_raises(bad):
    def gathered(x, places):
        return np.sum(x[places] ** 2)

    def looped(x, places):
        total = 0.0
        for i in range(len(places)):
            total += np.sum(x * x[places[i]])
        return total

    places = np.arange(200) % 9
    for function in gathered, looped:
        gradient = srcad.grad(function)
        with pytest.raises(IndexError, match="test_kernels.py"):
            gradient(*upload((normal(9), np.where(np.arange(200) == 150, bad, places))))
        assert np.isfinite(gradient(*upload((normal(9), places))).get()).all()


def test_captured_numpy_arrays_are_uploaded():
    weights = normal(12)
    agree(lambda x: np.sum(weights * x**2), normal(12))


def test_python_callbacks_get_host_copies():
    seen = []

    def function(x):
        np.random.default_rng(0).shuffle(order := np.arange(len(x)))
        seen.append(srcad.stop_gradient(x) * 2)
        return np.sum(x[order] * np.arange(len(x)))

    agree(function, normal(8))
    np.testing.assert_array_equal(seen[0], normal(8) * 2)


def test_jit_writes_to_its_arguments():
    def double(x, y):
        x[::2] *= y[::2]

    x, y = upload((normal(9), np.full(9, 2.0)))
    srcad.jit(double)(x, y)
    np.testing.assert_array_equal(x.get(), normal(9) * ([2, 1] * 5)[:9])
    with pytest.raises(srcad.UnsupportedError, match="shares memory"):
        srcad.jit(double)(x[2:], x[:-2])


def test_functions_written_for_cupy(cupy):
    def explicit(x):
        return cupy.sum(cupy.sin(x) * cupy.arange(len(x))) + cupy.linalg.norm(x)

    def agnostic(x):
        xp = cupy.get_array_module(x)
        return xp.sum(xp.sin(x) * xp.arange(len(x))) + xp.linalg.norm(x)

    x = normal(9)
    for function in explicit, agnostic:
        gradient = srcad.grad(function)(cupy.asarray(x))
        np.testing.assert_allclose(gradient.get(), np.cos(x) * np.arange(9) + x / np.linalg.norm(x))


def test_accumulation_on_the_device(cupy):
    x, y, total = upload((normal(9), normal(9) + 1, np.ones(9)))
    srcad.grad(chain).accumulate(total, x, y)
    np.testing.assert_allclose(total.get(), 1 + srcad.grad(chain)(x, y).get())


def test_mixed_host_and_device_arrays_are_refused(cupy):
    with pytest.raises((srcad.SrcadError, TypeError), match="CuPy"):
        srcad.grad(chain)(cupy.zeros(5), np.zeros(5))


def test_strides_that_are_no_multiple_of_the_item_size(cupy):
    def loss(w, z):
        return np.sum(w * np.abs(z[:, 0]))

    a = normal(4, 3)
    z = cupy.ndarray((4, 1), np.complex128, cupy.asarray(a).data, (24, 16))
    gradient = srcad.grad(loss)(cupy.ones(4), z)
    np.testing.assert_allclose(gradient.get(), np.hypot(a[:, 0], a[:, 1]))


def test_special_functions_of_cupyx_mean_scipys(cupy):
    special = importlib.import_module("cupyx.scipy.special")
    logsumexp, expit = special.logsumexp, special.expit
    x = normal(9)
    gradient = srcad.grad(lambda x: logsumexp(x) + np.sum(expit(x)))(cupy.asarray(x))
    expected = np.exp(x) / np.sum(np.exp(x)) + 0.25 / np.cosh(x / 2) ** 2
    np.testing.assert_allclose(gradient.get(), expected)


def test_a_loop_that_carries_an_array_too_large_for_one_block():
    def diffuse(u, steps):
        for _ in range(steps):
            u = np.tanh(u + 0.1 * u[::-1])
        return np.sum(u)

    for size in 20, 9000:
        agree(diffuse, normal(size), 3)
