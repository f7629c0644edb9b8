"""Where Numba's meaning of its source is not Python's."""

import math

import numpy as np
import pytest

import srcad

numba = pytest.importorskip("numba")
X = np.array([0.3, -0.9, 0.55])


@numba.njit
def scrambled(x, state=7):
    total = 0.0
    for entry in x:
        state = state * 6364136223846793005 + 1442695040888963407
        total += entry * (state >> 40)
    return total


@numba.njit
def beyond_the_domain(x):
    return 1 / (1 + math.exp(-2000 * x[1])) + math.isnan(math.sqrt(x[1]))


@numba.njit(error_model="numpy")
def over_zero(x):
    return x[0] * min(1.0 / (len(x) - 3), 3.0)


@numba.njit
def negative_powers(x):
    return x[0] * 2 ** -len(x) + x[1] * 10**-3


@numba.njit
def single_precision(x):
    narrow = x.astype(np.float32)
    return narrow[0] * 0.1 + (narrow * 0.1).sum()


@numba.njit("f8(f8, i8)")
def times(x, k):
    return x * k


def cast_by_name(x):
    return times(x[0], k=2.7)


@pytest.mark.parametrize(
    "f", [scrambled, beyond_the_domain, over_zero, negative_powers, single_precision, cast_by_name]
)
def test_value(f):
    assert srcad.jit(lambda x: f(x), backend="numpy")(X) == pytest.approx(f(X), rel=1e-14)


def test_a_variable_has_one_type():
    @numba.njit
    def last_large(x):
        found = 0
        for entry in x:
            if entry > 1:
                found = entry
        return found

    assert srcad.jit(lambda x: isinstance(last_large(x), float), backend="numpy")(X)


def test_a_generalised_function_that_changes_its_input_is_refused():
    @numba.guvectorize(["f8[:], f8[:]"], "(n)->(n)")
    def cleared(x, out):
        x[0] = 0.0
        out[:] = x

    with pytest.raises(srcad.UnsupportedError, match="changes an input"):
        srcad.grad(lambda x: cleared(2.0 * x).sum(), backend="numpy")(X)


def test_a_division_by_zero_raises():
    ratio = numba.njit(lambda a, b: a / b)
    with pytest.raises(ZeroDivisionError):
        srcad.grad(lambda x: ratio(x[0], x[1]), backend="numpy")(np.array([1.0, 0.0]))


def test_a_number_that_has_changed_since_numba_compiled_is_refused():
    gain = 2.0
    scaled = numba.njit(lambda x: gain * x.sum())
    gradient = srcad.grad(lambda x: scaled(x), backend="numpy")
    assert gradient(X)[0] == scaled(np.ones(1)) == gradient(X)[0] == 2.0
    gain = 5.0
    with pytest.raises(srcad.UnsupportedError, match="earlier `gain`"):
        gradient(X)


def test_an_array_that_has_changed_since_numba_compiled_is_refused():
    weights = np.ones(3)
    weighed = numba.njit(lambda x: (weights * x).sum())
    gradient = srcad.grad(lambda x: weighed(x), backend="numpy")
    assert gradient(X) @ X == pytest.approx(weighed(X))
    weights[0] = 9.0
    with pytest.raises(srcad.UnsupportedError, match="does not give what its source does"):
        gradient(X)


def test_an_update_that_reads_what_it_has_written_is_refused():
    @numba.njit
    def running(x):
        y = x.copy()
        y[1:] += y[:-1]
        return y[-1]

    with pytest.raises(srcad.UnsupportedError, match="does not give what its source does"):
        srcad.grad(lambda x: running(x), backend="numpy")(X)
