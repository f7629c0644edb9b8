"""Corners of NumPy's own behaviour. Each program must do what the plain function does."""

import math

import numpy as np
import pytest
from differences import differences
from numpy import polynomial

import srcad

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

X = np.array([0.31, -0.93, 0.57, 1.43, -0.71, 1.13])
OUTSIDE = polynomial.Legendre([1.0, 2.0])
WAVY = np.sin(0.3 * np.arange(60.0)) + np.linspace(-2.0, 2.0, 60)


def written(array, key, value):
    array[key] = value
    return array


def as_complex(x):
    return x[:3] + 1j * x[3:]


def contiguous_real_part(x):
    z = as_complex(x)
    np.ascontiguousarray(z.real)[0] = 5.0
    return z


def row_at_an_array_of_no_axes(x):
    table = x.reshape(2, 3).copy()
    table[np.array(1)][0] = 5.0
    return table


def added_in_place(number):
    alias = number
    number += 1.0
    return alias


def new_coefficient(x):
    p = np.poly1d(x[:3].copy())
    p[4] = x[5]
    return (+p)(0.4)


def records_filled_entry_by_entry(x):
    table = np.zeros(2, [("a", "f8", 2), ("b", "f8")])
    table[:] = x[:2]
    return table["a"]


def reshaped_field(x, *shape):
    table = np.zeros(3, [("pair", float, 2), ("other", float)])
    table["pair"].reshape(shape)[...] = x.reshape(shape)
    return table["pair"]


def flattened_columns(x):
    square = np.outer(x, x)
    flat = square[:, :-1].reshape(-1)
    flat[0] = square[1, 1] = 7.0
    return square.sum(0) @ flat[:6]


def bytes_of(x):
    return (x * x * 60).astype(np.uint8)


VALUES = {
    "unsorted table": lambda x: np.interp(0.9 * x, WAVY, np.cos(np.arange(60.0)) * x[1]),
    "unsorted short table": lambda x: np.interp(0.9 * x, x[:4], x[2:]),
    "point in an unsorted table": lambda x: np.interp(x[0], WAVY[::3], WAVY[:20]),
    "endless table": lambda x: np.interp(x, [-np.inf, 0.0, 1.0, np.inf], x[:4]),
    "gap in a table": lambda x: np.interp(x, [-1.0, 0.0, np.nan, 2.0], x[:4]),
    "gap in a kernel": lambda x: np.correlate(x, [np.nan, 1.0], "full"),
    "class of a poly1d": lambda x: x * isinstance(np.poly1d(x), np.poly1d),
    "class of a series": lambda x: x * isinstance(polynomial.Legendre(x), polynomial.Legendre),
    "equal polynomials": lambda x: x * (np.poly1d(x) == np.poly1d(x)),
    "divisor with a leading zero": lambda x: (np.poly1d(x) / np.poly1d([0.0, 1.0, 2.0]))[0](0.3),
    "new coefficient": new_coefficient,
    "compared flat": lambda x: x * (x.flat == x[0]),
    "vectorised singles": lambda x: np.vectorize(lambda t: 2 * t)(x.astype(np.float32)),
    "vectorised with a function": lambda x: np.vectorize(lambda t, g: g(t))(x, math.sin),
    "pieces by rows": lambda x: np.piecewise(x.reshape(2, 3), [x[:2] > 0], [1.0, np.sin]),
    "contiguous real part": contiguous_real_part,
    "contiguous diagonal": lambda x: written(np.ravel(np.diag(np.outer(x, x))), 0, 5.0),
    "row at an array of no axes": row_at_an_array_of_no_axes,
    "squeezed scalar": lambda x: added_in_place(np.squeeze(x[0])),
    "full contraction": lambda x: added_in_place(np.tensordot(x, x, 1)),
    "bounds beyond the dtype": lambda x: np.clip(bytes_of(x), -1, 300),
    "sum into a wider output": lambda x: np.sum(bytes_of(x) > 0, out=np.zeros(())),
    "product into a wider output": lambda x: np.cumprod(np.full(3, 2**40), out=np.zeros(3)),
    "median of large halves": lambda x: np.median((x[:5] + 40000).astype(np.float16)),
    "infinite complex constant": lambda x: np.array([complex(1, math.inf)]).imag + x,
    "any negative extent": lambda x: x.reshape(-2, 3),
    "memory of a copy": lambda x: x * np.shares_memory(x, x.copy()),
    "array of no rows": lambda x: np.array([r for r in x.reshape(2, 3) if r[0] > 5.0]).shape,
    "integers filled with NaN": lambda x: written(np.full(2, np.nan, int), np.s_[:], 3),
    "product with one": lambda x: x + written(np.einsum("i,->i", x, 1.0), 0, 5.0),
    "roll along no axis": lambda x: x + written(np.roll(x, 1, ()), 0, 5.0),
    "slopes beside an infinity": lambda x: np.gradient(written(x.copy(), 2, np.inf), WAVY[:6]),
    "squared truths": lambda x: (x > 0) ** 2,
    "rows from an iterator": lambda x: np.fromiter(x.reshape(2, 3), (float, 3)),
    "series from outside": lambda x: (polynomial.Legendre(x) + OUTSIDE)(0.3),
    "walk along a diagonal": lambda x: sum(np.nditer(np.diag(np.outer(x, x)))),
    "records filled entry by entry": records_filled_entry_by_entry,
    "flattened field": lambda x: reshaped_field(x, -1),
    "field with another axis": lambda x: reshaped_field(x, -1, 2, 1),
    "flattened columns": flattened_columns,
    "lone zero in a product": lambda x: np.dot(0 * x[:1], np.full((1, 3), np.inf)),
    "scalar times masked": lambda x: np.asarray(x[0] * np.ma.masked_less(x, 0)),
}


def total(result):
    return np.sum(np.nan_to_num(np.real(result) * 1.0, posinf=0.0) ** 2)


@pytest.mark.parametrize("name", VALUES)
def test_value_is_numpys(name):
    ours, theirs = srcad.jit(VALUES[name], backend="numpy")(X), VALUES[name](X)
    np.testing.assert_allclose(ours, theirs, rtol=1e-12, strict=True)


@pytest.mark.parametrize("backend", ["numpy", pytest.param("c", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", [name for name in VALUES if "table" in name or "kernel" in name])
def test_derivative_is_that_of_numpys_value(name, backend):
    function = VALUES[name]

    def loss(x):
        return total(function(x))

    estimate = differences(loss, X)
    np.testing.assert_allclose(srcad.grad(loss, backend=backend)(X), estimate, atol=1e-6)


@pytest.mark.parametrize(
    "function, error",
    [
        (lambda x: written(np.zeros(2, int), 0, x[0] * np.nan), ValueError),
        (lambda x: written(bytes_of(x), np.s_[:2], [300, len(x)]), OverflowError),
        (lambda x: np.array([-1, 2], np.uint8) * x[0], OverflowError),
        (lambda x: np.array([1j * float(x[0])], float), TypeError),
        (lambda x: np.delete(x, [True, False]), ValueError),
        (lambda x: np.poly1d(x) ** -1, ValueError),
        (lambda x: np.polydiv(x[x > 5.0], x), IndexError),
        (lambda x: np.vectorize(np.outer, signature="(n),(n)->(n,n)")(x, x[:2]), ValueError),
    ],
)
def test_error_is_numpys(function, error):
    for version in (function, srcad.jit(function, backend="numpy")):
        with pytest.raises(error):
            version(X)


def test_a_python_integer_must_fit_in_native_code_too():
    def function(x):
        return bytes_of(x) - 50 * len(x)

    compiled = srcad.jit(function, backend="c")
    np.testing.assert_array_equal(compiled(X[:5]), function(X[:5]))
    with pytest.raises(OverflowError):
        compiled(X)


def test_strides_may_leave_a_slice_for_the_array_that_it_shows():
    def function(x):
        return np.lib.stride_tricks.as_strided(x[2:3], (3, 3), (-8, 8))

    np.testing.assert_array_equal(srcad.jit(function, backend="numpy")(X), function(X))


def second_pass(x):
    entries = x.flat
    return sum(entries) + sum(entries)


@pytest.mark.parametrize(
    "function",
    [
        second_pass,
        lambda x: np.lib.stride_tricks.as_strided(x[3:], (3, 3), (8, 8)),
        lambda x: np.lib.stride_tricks.as_strided(x[1:], (3,), (-8,)),
        lambda x: np.shares_memory(x, np.broadcast_to(x, (2, 6))),
        lambda x: np.einsum("ij,jk", x[x > 1.2][None], np.outer(x, x)),
    ],
)
def test_what_would_differ_is_refused(function):
    with pytest.raises(srcad.UnsupportedError):
        srcad.jit(function, backend="numpy")(X)


def test_where_of_numbers_is_an_array_even_if_its_condition_is_constant():
    def f(x):
        chosen = alias = np.where(False, 1.0, x[0])
        alias += x[1]
        return chosen * (3.0 if isinstance(chosen, np.ndarray) else 1.0)

    np.testing.assert_allclose(srcad.grad(f, backend="numpy")(np.ones(2)), [3.0, 3.0])


def test_a_last_coefficient_of_zero_moves_every_root():
    def loss(terms):
        return np.sum(np.sin(np.roots(terms)))

    terms = np.array([2.0, -6.0, 4.0, 0.0])
    value, gradient = srcad.value_and_grad(loss, backend="numpy")(terms)
    np.testing.assert_allclose(value, loss(terms))
    np.testing.assert_allclose(gradient, differences(loss, terms), 1e-6)


def test_an_empty_axis_may_meet_one_that_only_a_run_knows():
    def f(x):
        return np.sum(np.linalg.solve(np.eye(0), x[x > 9])) + x[0]

    assert srcad.grad(f, backend="numpy")(np.ones(2)).tolist() == [1, 0]
