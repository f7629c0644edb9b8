"""Programs that come near to a refusal and must work, and their neighbours that cannot."""

import types

import numpy as np
import pytest
from listing import Listing
from scipy import integrate, interpolate, optimize, sparse
from test_handed_on_values import X, compare

import srcad

BAND = sparse.csr_array(np.eye(3) + np.eye(3, k=1))
opaque = types.ModuleType("opaque")
exec(
    """
KEPT = []
def double(v): return 2.0 * v
def call(function): return function(1.0)
def keep(matrix): KEPT[:] = [matrix]
def kept_sum(): return float(KEPT[0].sum())
def smallest(items):
    items.sort()
    return items[0]
""",
    vars(opaque),
)
MASK, STATE = np.array([1.0, 0.0, 2.0]), types.SimpleNamespace(calls=0)
PROGRAMS, REFUSED = Listing(), []
program = PROGRAMS.add


def refused(reason):
    return lambda function: REFUSED.append((function, reason))


@program
def solvers_of_opaque_constants(x):
    area = integrate.quad(opaque.double, 0, 1)[0]
    return area * x[0] + optimize.fsolve(lambda y: opaque.double(y) - 1, [1.0])[0] * x[1]


@program
def counter_beside_a_function_that_is_handed_out(x):
    STATE.calls += 1
    return opaque.call(lambda t: 2 * np.sin(t)) * x[0]


@program
def root_of_masked_data_beside_opaque_code(x):
    squares = np.zeros(3)
    for k in range(3):
        squares[k] = (2 + np.sin(x[k])) * MASK[k]
    opaque.double(srcad.stop_gradient(x[0]))
    return np.sqrt(squares).sum()


@program
def entries_scaled_in_place(x):
    matrix, curve = BAND.copy(), interpolate.PPoly([[1.0], [2.0]], [0.0, 1.0])
    matrix.data **= 2
    matrix.data += 1
    curve.c *= 2
    return (matrix @ x[:3]) @ x[:3] * curve(0.5)


@program
def scaled_after_its_transpose_was_used(x):
    matrix = BAND.copy()
    y = matrix.T @ x[:3]
    matrix *= 2
    return y @ (matrix @ x[:3])


@program
def division_by_a_total_of_zero(x):
    total = 0.0
    for value in x:
        total += 0 * value
    return x[0] * min(1.0, 5.0 / abs(total))


def rows_of(values, limit):
    return [np.ones(2, int) * (value if value > limit else 1) for value in values]


@program
def rows_of_two_dtypes(x):
    mixed, whole = np.stack(rows_of(x, 0.0)), np.array(rows_of((x[0], x[1]), 99.0))
    whole[0] = 2.5
    return np.sum(mixed**2) * whole.sum()


def countdown(x):
    items = []
    while len(items) < 5 + x[0]:
        items.append(-1.0 * len(items))
    return items


@program
def list_that_is_left_to_opaque_code(x):
    return x[0] * opaque.smallest(countdown(x))


@refused("changed a list")
def list_that_opaque_code_sorts(x):
    items = countdown(x)
    return x[0] * opaque.smallest(items) * items[0]


@refused("opaque code has kept")
def kept_matrix(x):
    matrix = BAND.copy()
    opaque.keep(matrix)
    matrix *= 2
    return opaque.kept_sum() * x[0]


@refused("the change to this sparse matrix")
def transpose_from_outside(x, matrix=BAND, transpose=BAND.T):
    matrix *= 2
    return transpose.max() * x[0]


@program
def root_of_an_array_of_one(x):
    root = optimize.newton(lambda t: t**3 - 1 - x[:1] ** 2, 1.0, tol=1e-13)
    return root[0] * root.ndim


@refused("gains an axis")
def root_that_gains_axes(x):
    return np.sum(optimize.newton(lambda t: np.array([t**3 - 1 - x[0] ** 2]), 1.0))


@pytest.mark.parametrize("function", PROGRAMS)
def test_it_agrees_with_the_plain_function(function):
    with np.errstate(divide="ignore"):
        compare(function)


@pytest.mark.parametrize(("function", "reason"), REFUSED)
def test_it_is_refused(function, reason):
    with pytest.raises(srcad.UnsupportedError, match=reason):
        srcad.grad(function, backend="numpy")(X)


def test_operators_in_an_array_of_objects_run_once():
    state = types.SimpleNamespace(products=0)

    class Counted:
        def __init__(self, value):
            self.value = value

        def __mul__(self, factor):
            state.products += 1
            return Counted(self.value * factor)

    def product(x):
        factor = (np.array([Counted(1.0), Counted(2.0)]) * 2)[0].value
        return (np.array([Counted(x[0]), Counted(x[1])]) * factor)[1].value

    assert srcad.grad(product, backend="numpy")(X)[1] == 2
    assert state.products == 4


def test_a_function_that_is_handed_out_sees_no_stale_counter():
    def counted(x):
        STATE.calls += 1
        return opaque.call(lambda t: t * STATE.calls) * x[0]

    with pytest.raises(srcad.UnsupportedError, match="would not see the change"):
        srcad.grad(counted, backend="numpy")(X)


def test_a_pop_lasts_beside_a_solver_of_opaque_code():
    stack = [k / 7 for k in range(400)]

    def popping(x):
        gain = stack.pop() if x[0] > 0 else 1.0
        return gain * x[0] * optimize.brentq(lambda t: t**3 + t - opaque.double(0.3), -2, 2)

    srcad.grad(popping, backend="numpy")(X)
    assert len(stack) == 399


def test_a_mean_of_nothing_raises_as_in_python():
    def mean_of_the_large(x):
        total, weight = 0.0, 0.0
        for level in np.tile(x, 9):
            if level > 5:
                total, weight = total + level**2, weight + level
        return np.nan_to_num(total / weight) + x[0]

    with pytest.raises(ZeroDivisionError):
        srcad.grad(mean_of_the_large, backend="numpy")(np.ones(6))
