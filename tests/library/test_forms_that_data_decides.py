"""Dtypes, ranks, orders in memory and overlaps in which NumPy has a way of its own."""

import functools

import numpy as np
import pytest
import scipy.sparse
import scipy.special
from differences import differences
from scipy.spatial import distance

import srcad

X = np.array([0.31, -0.9, 0.55, 1.4, -0.7, 1.1])
BAND = scipy.sparse.csr_array(np.eye(6) + np.eye(6, k=1))


def weighed(a):
    return np.sum(np.ravel(a) * np.arange(1, np.size(a) + 1))


def vectorized_to_integers(x):
    y = np.vectorize(lambda t: 0 if t > 0 else t)(3 * x)
    y[0] = 1.5
    return weighed(y * x)


def results_that_broadcast(x):
    return weighed(np.apply_along_axis(lambda r: r if r[0] > 0 else r[:1], 1, x.reshape(3, 2)))


def no_rows(x):
    return np.sum(x[0] + np.array([r for r in x.reshape(3, 2) if r[0] > 5]).sum(axis=0))


def orders_in_memory(x):
    F = x.reshape(3, 2).T
    made = np.sort(F, 0), np.tile(F, (1, 1)), np.take(F, [2, 0], 1), np.select([F > 0], [F], 2.0)
    return sum(weighed(a.ravel("K")) for a in made)


def harmless_overlaps(x):
    v = x.copy()
    v[np.arange(6) > 1] = v[:4]
    v[np.arange(6) % 2 == 0] = v[1::2]
    v[:5][:3] = v[::2]
    v[1:][::2] = v[2:][:3]
    return weighed(v)


def harmless_overlaps_of_a_chosen_alias(x):
    v, A = x.copy(), np.outer(x, x + 1)
    source, B = (v, A) if x[0] > 0 else (2 * v, 2 * A)
    v[:3] = source[::2]
    v[np.arange(6) < 4] = source[2:]
    A[0] = B[:, 0]
    return weighed(v) + weighed(A)


def entries_read_before_a_change(x):
    A = BAND.copy()
    A /= 2 * A.data.max()
    return weighed(A @ x)


def odd_values(x):
    counts = np.histogram(X, [-2, 0, 0.5, 2], weights=np.where(X < 0, np.nan, X))[0]
    nans = np.isnan(counts).sum() + np.isnan(np.pad(x, 1, constant_values=None)).sum()
    return x.sum() * (nans + scipy.special.eval_legendre(0, np.inf * X[0]))


def forms_that_change_in_a_loop(x):
    total = 0.0
    for k in range(len(x)):
        total += vectorized_to_integers(x * (-1) ** k) + no_rows(x + 2 * k)
    return total


def harmless_overlap_of_rows(x):
    A = x.reshape(2, 3).copy()
    A[np.array([[0, 1, 1], [1, 1, 0]], bool)] = A.ravel()[:4]
    return weighed(A)


def zero_times_infinity(x):
    return weighed(np.nan_to_num(np.dot(0.0, x + np.inf), nan=1.0) * x)


def rounding_in_imaginary_parts(x):
    return weighed(np.real_if_close(np.fft.ifft(np.fft.fft(x) ** 2)))


def imaginary_parts_that_do_not_count(x):
    y = np.real_if_close(x + 2 + 1j * (x - X))
    print(y)
    return weighed(abs(2 * y + 1)) + np.linalg.norm(y) + np.exp(y[0]).real


def flat_and_trace_of_a_matrix(x):
    M = x.reshape(2, 3).view(np.matrix)
    return (M.flat[:2] * M.flat[2:4].T * M.trace())[0, 0] * M.flat.copy().ndim


def rows_assigned_in_turn(x):
    A, B = x.reshape(2, 3).copy(), np.outer(x, x)
    for _ in range(len(x)):
        A[:] = A[0] - 0.1 * A[1], A[0]
    B[:] = [B[-1 - k] for k in range(len(B))]
    return weighed(A) + weighed(B)


def functions_that_reread(x):
    v, B = x.copy(), np.outer(x[:3], x[3:])
    np.concatenate([v[1:], v[:1]], out=v)
    np.place(v, [0, 1, 0, 1, 1, 0], v[:3])
    np.put(v, [1, 2], v[:2])
    v.flat[4:] = v[3:5]
    np.fill_diagonal(B, B[::-1, 0])
    np.stack([B[2], B[1] * 2, B[0]], out=B)
    return weighed(v) + weighed(B)


def repeated_indices_in_fortran_order(x):
    v = np.zeros(3)
    v[np.array([[0, 1], [1, 2]]).T] = x[:4].reshape(2, 2).T
    return weighed(v)


def huge_item(x):
    return x.sum() * np.array([len(x), 2**63])[0]


@pytest.mark.parametrize(
    "program",
    [
        vectorized_to_integers,
        results_that_broadcast,
        no_rows,
        orders_in_memory,
        harmless_overlaps,
        harmless_overlaps_of_a_chosen_alias,
        entries_read_before_a_change,
        odd_values,
        forms_that_change_in_a_loop,
        harmless_overlap_of_rows,
        zero_times_infinity,
        rounding_in_imaginary_parts,
        imaginary_parts_that_do_not_count,
        flat_and_trace_of_a_matrix,
        rows_assigned_in_turn,
        functions_that_reread,
        repeated_indices_in_fortran_order,
        huge_item,
    ],
)
@pytest.mark.filterwarnings("ignore:the matrix subclass")
def test_agrees_with_the_plain_function(program):
    value, gradient = srcad.value_and_grad(program, backend="numpy")(X)
    slopes = differences(program, X)
    assert value == pytest.approx(program(X))
    np.testing.assert_allclose(gradient, slopes, atol=1e-6)


def reversed_through_a_mask(x):
    x[x > -5] = x[::-1]
    return weighed(x)


def row_through_a_mask(x):
    A = x.reshape(2, 3)
    A[np.array([[0, 1, 0], [1, 0, 1]], bool)] = A[0]
    return weighed(A)


def chosen_alias_through_a_mask(x):
    source = x if x[0] > 0 else 2 * x
    x[np.arange(6) % 2 == 1] = source[:3]
    return weighed(x)


def spread_through_a_chosen_alias(x):
    source = x if x[0] > 0 else 2 * x
    x[::2] = source[:3]
    return weighed(x)


def mask_that_overwrites_itself(x):
    mask = x > 1
    mask[1:][mask[:-1]] = True
    return x @ mask


def write_through_a_reading_iterator(x):
    for entry in np.nditer(x):
        entry *= 2
    return weighed(x)


def imaginary_parts_dropped_in_a_loop(x):
    turns = range(18 + int(x[0] > 0))
    return sum(np.real_if_close(k + 1j * (x - X)).imag.sum() for k in turns)


def write_to_no_imaginary_part(x):
    x.imag[0] = 1
    return weighed(x)


def spread_through_an_alias(x):
    x[:][::2] = x[:3]
    return weighed(x)


def row_into_a_transposed_row(x):
    A = np.outer(x, x)
    A.T[2] = A[1]
    return weighed(A)


def spread_through_a_slice(x):
    x[:5][::2] = x[:3]
    return weighed(x)


def entries_read_after_a_change(x):
    A = BAND.copy()
    entries = A.data
    A *= 2
    return entries[:6] @ x


def write_to_trimmed_coefficients(x):
    p = np.poly1d([0.0, 1, 2])
    p.c[:] *= 2
    return p(x).sum()


@pytest.mark.parametrize(
    ("program", "error"),
    [
        (reversed_through_a_mask, srcad.UnsupportedError),
        (row_through_a_mask, srcad.UnsupportedError),
        (mask_that_overwrites_itself, srcad.UnsupportedError),
        (chosen_alias_through_a_mask, srcad.UnsupportedError),
        (lambda x: np.real_if_close(1 + 1j * (x - X)).imag.sum(), srcad.UnsupportedError),
        (
            lambda x: abs((2 * np.real_if_close(1 + 1j * (x - X))).imag[0] + 1),
            srcad.UnsupportedError,
        ),
        (lambda x: abs(np.real_if_close(1 + 1j * (x - X))[0] + 1j), srcad.UnsupportedError),
        (imaginary_parts_dropped_in_a_loop, srcad.UnsupportedError),
        (write_through_a_reading_iterator, ValueError),
        (write_to_no_imaginary_part, ValueError),
        (spread_through_an_alias, srcad.UnsupportedError),
        (spread_through_a_chosen_alias, srcad.UnsupportedError),
        (row_into_a_transposed_row, srcad.UnsupportedError),
        (spread_through_a_slice, srcad.UnsupportedError),
        (entries_read_after_a_change, srcad.UnsupportedError),
        (write_to_trimmed_coefficients, srcad.UnsupportedError),
        (lambda x: np.array([r for r in x.reshape(3, 2) if r[0] > 5])[:, 0].sum(), IndexError),
        (lambda x: distance.seuclidean(x[:3], x[3:], [1.0, 0, 2]), ValueError),
        (lambda x: distance.euclidean(x[:3], x[3:] * np.nan), ValueError),
    ],
)
def test_gives_no_answer(program, error):
    with pytest.raises(error):
        srcad.grad(program, backend="numpy")(X)


@pytest.mark.parametrize("period", [1, 2])
def test_imaginary_parts_that_some_turns_keep(period):
    def f(x):
        turns = range(18 + int(x[0] > 0))
        return sum(weighed(abs(np.real_if_close(x + 1j * (k % period)))) for k in turns)

    np.testing.assert_allclose(srcad.grad(f, backend="numpy")(X), differences(f, X), rtol=1e-6)


def test_a_cached_array_goes_stale_as_in_python():
    class Model:
        gain = 2.0

        @functools.cached_property
        def weights(self):
            return self.gain * np.ones(6)

    model = Model()
    gradient = srcad.grad(lambda x: model.weights @ x, backend="numpy")
    assert gradient(X)[0] == 2
    model.gain = 5.0
    assert gradient(X)[0] == 2
    del model.weights
    assert gradient(X)[0] == 5
