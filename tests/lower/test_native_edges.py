"""Signed zeros, overflows and ill-formed operands, on the C back end beside plain NumPy."""

import itertools
import sys

import numpy as np
import pytest
import scipy.special

import srcad

RNG = np.random.default_rng(0)


def assert_like_numpy(function, *argument_lists):
    compiled = srcad.jit(function, backend="c")
    for arguments in argument_lists:
        with np.errstate(all="ignore"):
            wanted = function(*arguments)
        for got, want in zip(compiled(*arguments), wanted, strict=True):
            for part in (np.real, np.imag):
                np.testing.assert_allclose(part(got), part(want), rtol=1e-12, strict=True)


def test_a_sum_of_negative_zeros_is_positive_wherever_that_shows():
    def shown(normal, direction, row):
        total, kept = 0.0, []
        for k in range(2):
            total += normal[k] * direction[k]
        field = np.zeros(len(row))
        field += row
        for k in range(len(row)):
            kept.append((normal * row[k]).sum())
        return (
            np.arctan2(normal @ direction, -1.0),
            np.copysign(2.0, -total),
            np.arctan(1 / np.sin(field)),
            np.sqrt(np.conj(1j * kept[-1] - 4)),
            np.signbit(kept[1]),
        )

    normal, direction = np.array([0.0, -1.0]), np.array([-1.0, 0.0])
    assert_like_numpy(shown, (normal, direction, -np.zeros(9)))
    assert_like_numpy(shown, (np.array([0.0, 1.0]), -np.abs(direction), -np.zeros(9)))


def test_powers_of_complex_numbers_stay_on_their_side_of_the_cut():
    def angles(z):
        return [np.angle(-power) for power in (z**-2, z**-1, z**1, z**3, z**4, np.reciprocal(z))]

    parts = [0.0, -0.0, 1.0, -2.0]
    assert_like_numpy(angles, (np.array([complex(*z) for z in itertools.product(parts, parts)]),))


def test_functions_overflow_where_numpys_and_scipys_do():
    def large(z, x, spectrum):
        signal = np.fft.irfft(spectrum)
        return np.exp(z), scipy.special.gammaln(x), np.isfinite(signal)

    spectrum = np.zeros(17, complex)
    spectrum[[1, 3]] = 1e308, 1e308j
    z, x = np.array([710 + 1.5j, 710 + 1e-200j, 3j]), np.array([1e-320, 2.557e305, 2.556e305])
    assert_like_numpy(large, (z, x, spectrum))


def test_factors_are_not_multiplied_together_first():
    def product(up, down):
        total = 1e-300
        for k in range(len(up)):
            total = total * up[k] * up[k] * down[k] * down[k]
        return (total,)

    assert_like_numpy(product, (np.full(6, 1e200), np.full(6, 1e-200)))


def test_an_unsorted_table_is_searched_as_numpy_searches_it():
    def places(table, values):
        whole = (10 * table).astype(int), (10 * values).astype(int)
        return (
            table.searchsorted(values),
            table.searchsorted(values, "right"),
            np.searchsorted(*whole),
        )

    sizes = [(40, 50), (900, 6), (5, 20)]
    assert_like_numpy(places, *((RNG.random(n), RNG.random(m).round(1)) for n, m in sizes))


def test_index_arrays_are_checked_as_numpy_checks_them():
    def picked(a, rows, columns, count, other):
        return (a[rows[:count], columns[:other]],)

    given = np.eye(6), np.arange(6), np.full(6, 7)
    assert_like_numpy(picked, (*given, 0, 1))
    for counts in [(2, 1), (2, 2), (0, 2)]:
        with pytest.raises(IndexError):
            srcad.jit(picked, backend="c")(*given, *counts)


@pytest.mark.parametrize("backend", ["numpy", "c"])
def test_eigenvalues_of_a_nan_do_not_converge(backend):
    def values(a):
        return np.linalg.eigvalsh(a)

    a = np.array([[1.0, 2, 3], [2, 1, 4], [3, 4, np.nan]])
    for function in (values, srcad.jit(values, backend=backend)):
        with pytest.raises(np.linalg.LinAlgError):
            function(a)


def test_results_are_one_object_only_if_they_were():
    def results(x, sign):
        doubled = 2 * x
        return x, doubled, doubled if sign > 0 else 3 * x, doubled[:], x[:]

    x, compiled = np.ones(6), srcad.jit(results, backend="c")
    for sign in (1.0, -1.0):
        got, want = (
            [a is b for a, b in itertools.combinations(f(x, sign), 2)] for f in (compiled, results)
        )
        assert got == want


def test_numpys_largest_integer_wraps_in_comparisons():
    def relaxed(distances):
        far = distances[0]
        return far + 1 > far, far + 1 > 0, min(far + 1, far), np.maximum(distances + 1, distances)

    assert_like_numpy(relaxed, (np.full(6, sys.maxsize),), (np.arange(6),))


def test_ranges_may_span_more_than_64_bits_hold():
    def visited(x, start, stop, step):
        total = 0.0
        for i in range(-3, sys.maxsize):
            if i == len(x):
                break
            total += x[i]
        for _ in range(start, stop, step):
            total += 1
            if total > 100:
                break
        return (total,)

    bounds = [(1, 9, 3), (0, sys.maxsize, 2), (2**62, -(2**62), -(2**61)), (2**62, -(2**62), 2)]
    assert_like_numpy(visited, *((np.ones(6), *given) for given in bounds))


@pytest.mark.parametrize("z, root", [(1e200 + 0j, 1j), (1j, 1.5e308 + 1.5e308j)])
def test_pythons_complex_numbers_raise_on_overflow(z, root):
    def sizes(z, root):
        return z**2, abs(root)

    for function in (sizes, srcad.jit(sizes, backend="c")):
        with pytest.raises(OverflowError):
            function(z, root)


def test_a_complex_power_that_underflows_cannot_be_inverted():
    def inverse_square(z):
        return z**-2

    for function in (inverse_square, srcad.jit(inverse_square, backend="c")):
        with pytest.raises(ZeroDivisionError):
            function(1e-200 + 0j)


def test_an_error_in_an_ensemble_keeps_the_results_before_it():
    def escapes(starts, out):
        for i in range(len(starts)):
            z = starts[i]
            while z * z < 4:
                z = 1.1 * z * z + 0.01 * z + 0.3
            out[i] = z

    starts, got, want = RNG.random(20), np.zeros(11), np.zeros(11)
    for function, out in ((escapes, want), (srcad.jit(escapes, backend="c"), got)):
        with pytest.raises(IndexError):
            function(starts, out)
    np.testing.assert_allclose(got, want)


def test_negative_zeros_survive_sums_that_start_from_one():
    def signs(zeros):
        total = zeros[0]
        for k in range(len(zeros)):
            total += zeros[k]
        return np.signbit(total), np.angle(np.cumsum(np.conj(zeros - 1 + 0j)))

    assert_like_numpy(signs, (-np.zeros(11),), (-np.zeros(200_003),))


def test_a_running_total_may_hold_numbers_that_c_lacks():
    def totals(halves):
        narrow, wide = np.float16(0), np.float64(0)
        for k in range(len(halves)):
            narrow, wide = narrow + halves[k], wide + halves[k]
        return narrow, wide

    assert_like_numpy(totals, (RNG.random(6).astype(np.float16),))


def test_negative_counts_raise_only_where_python_and_numpy_do():
    def powers(bases, count, exponent, shift):
        return bases[:count] ** exponent, count >> shift

    assert_like_numpy(powers, (np.arange(6), 0, -1, 1))
    for arguments in [(2, -1, 1), (2, 1, -1)]:
        with pytest.raises(ValueError, match="negative"):
            srcad.jit(powers, backend="c")(np.arange(6), *arguments)


def test_the_lowest_python_integer_is_refused_rather_than_wrapped():
    def opposite(n):
        return (-n,)

    assert_like_numpy(opposite, (sys.maxsize,))
    with pytest.raises(srcad.UnsupportedError, match="64 bits"):
        srcad.jit(opposite, backend="c")(-(2**63))


def test_constants_in_extended_precision_keep_their_digits():
    def scaled(x):
        third = np.longdouble(1) / 3
        return x * third, x * (third * 1j)

    x = np.ones(6, np.longdouble)
    np.testing.assert_array_equal(srcad.jit(scaled, backend="c")(x), scaled(x), strict=True)


def test_aliases_among_arrays_that_c_lacks_are_refused():
    def aliased(x):
        first, second = x.astype(np.float16), x.astype(np.float16)
        chosen = first if x[0] > 0 else second
        chosen[1] *= x[2]
        return float(first.sum() + second[1])

    with pytest.raises(srcad.UnsupportedError, match="float16 arrays"):
        srcad.grad(aliased, backend="c")(np.ones(6))


def reads_its_last_entry(x):
    u = x[:1]
    for k in range(1, len(x)):
        u = np.append(u, u[k - 1] * x[k])
    return u


def meets_a_longer_slice(x):
    u = x[:1]
    for k in range(1, len(x)):
        u = np.append(u, u @ x[:k]) if x[k] > 0 else np.append(u, 1.0)
        u[0] += u[k]
    return u


@pytest.mark.parametrize("function", [reads_its_last_entry, meets_a_longer_slice])
def test_a_growing_array_is_not_checked_against_its_first_length(function):
    x = np.linspace(0.5, 1.5, 6)
    np.testing.assert_allclose(srcad.jit(function, backend="c")(x), function(x))


def pooled(x, weights, levels):
    for _ in range(levels):
        x = np.maximum(x[::2], x[1::2])
    return (x @ weights,)


def clamped_on_both_sides(x, weights, levels):
    peak, width = np.argmax(x), 2 * levels + 1
    window = x[peak : peak + width] * 2 if x[0] > 0 else x[peak : peak + width] * 3
    return (window @ weights,)


def clamped_along_diagonals(x, weights, levels):
    starts, table = np.sort(np.maximum(np.argsort(x), 35)), np.ones((len(x), len(x)))
    for i in range(1, len(x)):
        for j in range(1, len(x)):
            last = len(x[starts[j] : starts[j] + 2 * levels]) - 1
            table[i, j] = 0.5 * (table[i - 1, j] + table[i, j - 1]) + weights[last]
    return (table,)


@pytest.mark.parametrize("function", [pooled, clamped_on_both_sides, clamped_along_diagonals])
def test_a_check_does_not_overtake_the_guess_that_its_extents_rest_on(function):
    x = np.where(np.arange(40) == 35, 9.0, RNG.normal(size=40))
    assert_like_numpy(function, (x, RNG.normal(size=5), 3))


def test_a_tape_that_is_vast_only_by_a_guess_does_not_exhaust_memory(capsys):
    def windowed(x, width):
        total = 0.0
        for t in range(len(x)):
            sums = np.cumsum(x[t : t + width])
            total += sums[-1] * sums[0]
        print(width)
        return total

    x = RNG.normal(size=300)
    np.testing.assert_allclose(srcad.grad(windowed, backend="c")(x, 2**39), x.sum() + x)
    assert capsys.readouterr().out == f"{2**39}\n"
