"""Functions that the optimiser could get wrong, on the C back end beside plain NumPy."""

import copy
import math

import numpy as np
import pytest

import srcad

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape)


def assert_same(got, want):
    if isinstance(want, tuple):
        for a, b in zip(got, want, strict=True):
            assert_same(a, b)
    else:
        assert np.asarray(got).dtype == np.asarray(want).dtype
        np.testing.assert_allclose(got, want, rtol=1e-10, atol=1e-12, strict=True)


def assert_like_numpy(function, *argument_lists):
    """One compiled function sees every list, so a failed guess is followed by further calls."""
    compiled = srcad.jit(function, backend="c")
    for arguments in argument_lists:
        ours, theirs = copy.deepcopy(arguments), copy.deepcopy(arguments)
        with np.errstate(all="ignore"):
            assert_same(compiled(*ours), function(*theirs))
        assert_same(ours, theirs)


def assert_gradient_like_numpy(function, *argument_lists):
    native, plain = (srcad.value_and_grad(function, backend=name) for name in ("c", "numpy"))
    for arguments in argument_lists:
        assert_same(native(*arguments), plain(*arguments))


def test_overlapping_writes_act_on_a_copy():
    def shifts(x, grid):
        x[1:] += x[:-1]
        x[::-1] = 2 * x
        before = grid * 1.0
        grid[...] = grid.T
        grid[1] = grid[0] - grid[1]
        return before + grid

    assert_like_numpy(shifts, (normal(9), normal(7, 7)), (normal(70000), normal(300, 300)))


def test_slices_clamp_after_the_guess_that_they_do_not():
    def pieces(x, a, b):
        return x[a:b] * 1.0, x[b:a:-2] * 1.0, x[-a:] * 1.0

    bounds = [(2, 6), (0, 50), (-3, -1), (7, 2), (-50, 4), (2, 6)]
    assert_like_numpy(pieces, *((normal(9), a, b) for a, b in bounds))


def test_an_extent_of_one_broadcasts_after_the_guess_that_extents_match():
    def weighted(x, count):
        return np.sum(np.sin(x[:count]) * x)

    assert_gradient_like_numpy(weighted, (normal(6), 6), (normal(6), 1), (normal(8), 8))
    with pytest.raises(ValueError, match="broadcast"):
        srcad.grad(weighted, backend="c")(normal(6), 4)


def test_a_failed_guess_never_repeats_an_effect(capsys):
    def noisy(x, a):
        x += 1.0
        print("once")
        return x[a : a + int(x[0])].sum()

    assert_like_numpy(noisy, (np.full(6, 20.0), 2))
    assert capsys.readouterr().out == "once\n" * 2


@pytest.mark.parametrize("size", [(5, 5), (6, 9), (260, 300)])
def test_a_stencil_adjoint_is_right_at_its_boundary(size):
    def bending(u):
        return np.sum(np.sin(u[4:, 1:-1] - 2 * u[2:-2, 2:] + u[:-4, :-2])) + np.sum(u[0] ** 2)

    assert_gradient_like_numpy(bending, (normal(*size),))


def test_extremes_keep_nan_across_lanes_and_threads():
    def extremes(x):
        return x.max(), x.min(), x.max(axis=0), x.min(axis=1), x.argmax(axis=1), x.argmin()

    spoiled = normal(400, 333)
    spoiled[301, 77] = np.nan
    assert_like_numpy(extremes, (normal(400, 333),), (spoiled,))


def test_single_precision_sums_stay_accurate():
    def sums(x):
        return x.sum(), x.sum(axis=0)

    x = np.full((2_000_000, 5), 0.1, np.float32)
    total, columns = srcad.jit(sums, backend="c")(x)
    np.testing.assert_allclose([total / 5, *columns], 200_000, rtol=2e-6)


def test_scatters_across_threads_are_right_and_repeat():
    def pooled(x, where):
        return np.sum(np.tanh(x[where]) * x[where[::-1]])

    arguments = normal(50), RNG.integers(-50, 50, 200_000)
    assert_gradient_like_numpy(pooled, arguments)
    gradient = srcad.grad(pooled, backend="c")
    assert len({gradient(*arguments).tobytes() for _ in range(10)}) == 1


def test_indices_out_of_range_raise_wherever_the_check_has_moved():
    def reads(x, where, reach):
        total = x[where][0]
        for i in range(reach):
            total += x[i + 1]
        return total

    compiled, x = srcad.jit(reads, backend="c"), normal(6)
    assert_same(compiled(x, np.arange(5), 5), reads(x, np.arange(5), 5))
    for where, reach in [([0, 1, 2, 3, 6], 5), ([0, 1, 2, 3, -7], 5), ([0, 1, 2, 3, 4], 6)]:
        with pytest.raises(IndexError, match="size 6"):
            compiled(x, np.array(where), reach)


def test_a_branch_that_guards_an_index_is_not_run_regardless():
    def lagged(x, lag):
        out = np.zeros_like(x)
        for i in range(len(x)):
            if i - lag >= 0:
                out[i - lag] += x[i - lag] * x[i]
        return out

    assert_like_numpy(lagged, (normal(40), 3), (normal(40), 2**39))


def test_the_users_own_error_comes_before_a_later_mismatch():
    def guarded(x, y):
        if len(x) != len(y):
            raise KeyError("lengths")
        return x @ y

    with pytest.raises(KeyError):
        srcad.jit(guarded, backend="c")(normal(5), normal(6))


def test_python_integers_are_refused_rather_than_wrapped():
    def fibonacci(count):
        a, b = 0, 1
        for _ in range(count):
            a, b = b, a + b
        return a

    compiled = srcad.jit(fibonacci, backend="c")
    assert compiled(80) == fibonacci(80)
    with pytest.raises(srcad.UnsupportedError, match="64 bits"):
        compiled(100)


def test_tapes_of_ragged_nests_and_of_open_loops():
    def nested(x, sweeps):
        h, done = 0.3, 0
        while done < sweeps:
            for i in range(len(x)):
                for j in range(len(x) - 1, i, -2):
                    h = np.tanh(h * x[i] + x[j])
            done += 1
        for i in range(len(x)):
            for j in range(i - 2):
                h = np.sin(h + np.sum(np.exp(h * x[:j])))
        return h

    assert_gradient_like_numpy(nested, (normal(7), 2), (normal(9), 0))


@pytest.mark.parametrize("size", [(5, 6), (21, 5), (19, 23)])
def test_recurrences_in_two_dimensions_keep_their_order(size):
    def sweeps(start):
        u = start.copy()
        rows, columns = u.shape
        for i in range(1, rows - 1):
            for j in range(1, columns - 1):
                u[i, j] = np.tanh(u[i - 1, j + 1] - u[i, j - 1] * u[i + 1, j - 1]) + u[i, j + 1]
        for i in range(rows - 2, -1, -1):
            for j in range(3, columns):
                u[i, j - 3] += 0.5 * u[i + 1, j] * np.sin(u[i, j - 2])
        return np.sum(u * start)

    assert_gradient_like_numpy(sweeps, (normal(*size),))


def test_a_stencil_written_as_a_scalar_loop():
    def smoothness(x):
        total = 0.0
        for i in range(2, len(x) - 1):
            for k in range(2):
                total += np.sin(x[i - k - 1] * x[i + 1]) + x[0] * x[i]
        return total

    assert_gradient_like_numpy(smoothness, (normal(5),), (normal(50_000),))


def test_a_domain_error_is_raised_from_a_vectorised_loop():
    def roots(x):
        total = 0.0
        for i in range(len(x)):
            total += math.sqrt(x[i]) + 1.0 / float(x[i])
        return total

    compiled, x = srcad.grad(roots, backend="c"), 1 + normal(40_000) ** 2
    assert_gradient_like_numpy(roots, (x,))
    for bad, error in [(-1.0, ValueError), (0.0, ZeroDivisionError)]:
        x[31_111] = bad
        with pytest.raises(error):
            compiled(x)


def test_carried_arrays_may_swap_and_grow():
    def evolving(x, steps):
        a, b, history = x[:3] * 1.0, np.array([1.0, 2.0, 3.0]), x
        for _ in range(steps):
            a, b = b[::-1], np.sin(a) + b
            history = np.concatenate([history, a * history[-1]])
        return np.sum(history**2)

    assert_gradient_like_numpy(evolving, (normal(5), 0), (normal(5), 4))


def test_products_of_every_layout():
    def products(a, b, v):
        return a @ b, b.T @ a.transpose(0, 2, 1), a @ v, v @ b, v @ v, a[:, None] @ b[None, :, ::2]

    a, b, v = normal(5, 7, 9), normal(9, 6), normal(9)
    assert_like_numpy(products, (a, b, v), (a[:, ::-1], np.asfortranarray(b), v[::-1]))


def test_integer_arithmetic_follows_numpy():
    def arithmetic(a, b):
        small = a.astype(np.int8)
        return a // b, a % b, small * small * 7, a >> abs(b), a ** abs(b), (a + 0.5) // b, a % 2.5

    assert_like_numpy(arithmetic, (np.arange(-9, 9), np.arange(18) % 7 - 3))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_inline_exp_and_tanh_are_accurate_over_their_whole_range(dtype):
    def both(x):
        return np.exp(x), np.tanh(x)

    special = [0.0, -0.0, np.inf, -np.inf, np.nan, 88.72, 709.78, -745.1, -103.9, 1e30, -1e30]
    sizes = 10 ** RNG.uniform(-30, 2.9, 50_000)
    x = np.concatenate([special, sizes, -sizes, RNG.uniform(-760, 720, 50_000)]).astype(dtype)
    with np.errstate(all="ignore"):
        wanted = [exact.astype(dtype) for exact in both(x.astype(np.longdouble))]
    for got, want, units in zip(srcad.jit(both, backend="c")(x), wanted, (1, 3)):
        np.testing.assert_array_equal(np.isnan(got), np.isnan(x))
        np.testing.assert_array_max_ulp(got[~np.isnan(x)], want[~np.isnan(x)], units)
