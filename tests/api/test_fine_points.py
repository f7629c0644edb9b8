"""Places where a model of Python is easily coarser than Python: each is right, or refused."""

import collections
import copy
import functools
import itertools
import types

import numpy as np
import pytest
import scipy.signal

import srcad

X = np.array([0.3, -0.7, 1.1, 2.0])
INDICES = np.array([3, 4], np.int32)
grad = functools.partial(srcad.grad, backend="numpy")
jit = functools.partial(srcad.jit, backend="numpy")


def counter_of_the_caller(x):
    schedule = types.SimpleNamespace(step=0)

    def loss(x):
        schedule.step += 1
        return np.sum(x**3) / schedule.step

    for _ in range(len(x)):
        x = x - 0.1 * srcad.grad(loss, backend="numpy")(x)
    return x * schedule.step


def counter_given_as_an_argument(x):
    def loss(x, state):
        state["step"] += 1
        return np.sum(x**3) / state["step"]

    state = {"step": 1}
    return srcad.grad(loss, backend="numpy")(x, state) * state["step"]


def iterator_of_the_caller(x):
    weights = iter([1.0, 2.0, 3.0])

    def loss(x):
        return np.sum(x**3) * next(weights)

    return srcad.grad(loss, backend="numpy")(x) + srcad.grad(loss, backend="numpy")(x)


def length_of_a_list_as_auxiliary_result(x):
    def loss(x):
        rows = [x * k for k in range(len(x))]
        return np.sum(rows[2] ** 2), (len(rows), len(x[x > 0]))

    gradient, (count, positive) = srcad.grad(loss, has_aux=True, backend="numpy")(x)
    return gradient * count * positive


def python_integer_or_int32(x):
    k = INDICES[0] if x[0] < 0 else 100_000
    return x * (k * k)


def truth_or_integer(x):
    flag = True if x[0] > 0 else 2
    return x * (5 if flag is True else 1)


def identity_of_truths(x):
    return x * (2 if bool(x[0] > 0) is bool(x[2] > 0) else 3)


def identity_of_small_integers(x):
    best = int(np.argmax(x))
    return sum(x[i] for i in range(len(x)) if i is not best)


def ordered_dicts_of_two_branches(x):
    make = collections.OrderedDict
    parts = make(a=x[1], b=x[2]) if x[0] < 0 else make(b=x[3], a=x[0])
    return np.array(list(parts.values()))


def cycle_over_a_changing_array(x):
    a, total = x.copy(), 0.0
    for k, item in zip(range(9), itertools.cycle(a)):
        total += item * k
        a[(k + 1) % len(a)] *= 2
    return total


@pytest.mark.parametrize(
    "function",
    [
        counter_of_the_caller,
        counter_given_as_an_argument,
        iterator_of_the_caller,
        length_of_a_list_as_auxiliary_result,
        python_integer_or_int32,
        truth_or_integer,
        identity_of_truths,
        identity_of_small_integers,
        ordered_dicts_of_two_branches,
        cycle_over_a_changing_array,
    ],
)
def test_the_value_is_pythons(function):
    np.testing.assert_allclose(jit(function)(X), function(X))


def cycle_over_a_changing_list(x):
    items = [x[0], x[1]]
    endless = itertools.cycle(items)
    items[0] = x[2]
    return next(endless)


def cycle_over_a_shared_iterator(x):
    items = iter(x)
    return next(itertools.cycle(items)) + next(items, 0.0)


def identity_of_floats(x):
    items = [float(x[0]), float(x[1])]
    best = max(items)
    return sum(item for item in items if item is not best)


def numerator_of_zeros(x):
    return np.sum(scipy.signal.normalize(x - X, [2.0, 1.0, 1.0, 1.0])[0])


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (cycle_over_a_changing_list, "first round"),
        (cycle_over_a_shared_iterator, "`cycle` has been given"),
        (identity_of_floats, "same object"),
        (numerator_of_zeros, "short cut"),
    ],
)
def test_what_cannot_be_told_is_refused(function, reason):
    with pytest.raises(srcad.UnsupportedError, match=reason):
        grad(function)(X)


def test_a_reversed_range_runs_once():
    def twice(x):
        order = reversed(range(len(x)))
        return sum(x[i] for i in order) + sum(x[i] for i in order)

    np.testing.assert_array_equal(grad(twice)(X), np.ones_like(X))


def test_a_handler_of_floating_point_errors_is_refused_while_numpy_raises_them():
    def guarded(x):
        try:
            return np.sum(np.log(x))
        except FloatingPointError:
            return np.sum(x)

    def strict(x):
        before = np.seterr(all="raise")
        result = guarded(x)
        np.seterr(**before)
        return result

    gradient = grad(guarded)
    np.testing.assert_allclose(gradient(X), 1 / X)
    with np.errstate(all="raise"), pytest.raises(srcad.UnsupportedError, match="floating-point"):
        gradient(X)
    with pytest.raises(srcad.UnsupportedError, match="floating-point"):
        grad(strict)(X)


def test_a_number_left_in_an_object_of_the_caller_has_a_derivative():
    def outer(x):
        memo = {}

        def inner(y):
            if "scale" not in memo:
                memo["scale"] = np.exp(x)
            return y * memo["scale"]

        return srcad.grad(inner)(x) + srcad.grad(inner)(x)

    assert grad(outer)(0.5) == pytest.approx(2 * np.exp(0.5))


def test_a_cache_may_hold_functions_or_both_integers_and_floats():
    scale = 4
    weight = functools.cache(lambda k: scale * k if k % 2 else 0.5)
    scaling = functools.cache(lambda k: lambda v: scale * k * v)
    gradient = grad(lambda x: sum(weight(k) * x[k] + scaling(k)(x[k]) for k in range(len(x))))
    assert gradient(X).tolist() == [0.5, 8.0, 8.5, 24.0]


def test_a_cache_gives_what_it_holds_after_captured_state_changes():
    settings = types.SimpleNamespace(scale=2.0)

    @functools.cache
    def weight(k):
        return settings.scale * k

    def changing(x):
        settings.scale = 7.0
        return x * weight(1) + x * weight(10)

    weight(1)
    settings.scale = 5.0
    gradient = grad(lambda x: sum(weight(k) * x[k] for k in range(len(x))))
    assert gradient(X).tolist() == [0.0, 2.0, 10.0, 15.0]
    assert grad(changing)(1.0) == 72.0


@pytest.mark.parametrize("length", [np.linalg.norm, lambda v: np.hypot(v[0], v[1])])
def test_an_even_function_of_a_length_is_curved_at_zero(length):
    def wave(v):
        return np.cos(length(v))

    np.testing.assert_allclose(srcad.hessian(wave, backend="numpy")(np.zeros(2)), -np.eye(2))
    np.testing.assert_allclose(grad(lambda v: srcad.grad(wave)(v)[0])(np.zeros(2)), [-1.0, 0.0])


def test_an_even_function_of_an_absolute_value_is_curved_at_zero():
    curvature = grad(grad(lambda x: np.cosh(2 * abs(x))))
    assert [curvature(0.0), curvature(-0.5)] == pytest.approx([4.0, 4 * np.cosh(1.0)])


class Doubling:
    def __init__(self, level):
        self.level = level

    def __reduce__(self):
        return Doubling, (2 * self.level,), {"offset": 1.0}


def test_a_copy_is_made_by_the_class_s_own_reduce():
    def f(x):
        twin = copy.deepcopy(Doubling(x))
        return twin.level * (x + twin.offset)

    assert srcad.grad(f, backend="numpy")(3.0) == 14


def test_a_small_constant_matrix_stays_a_matrix():
    def f(x):
        return x * (np.matrix("1 2; 3 4") ** 2)[0, 1]

    assert srcad.grad(f, backend="numpy")(1.0) == 10


def test_arguments_that_change_nothing_need_no_support():
    def f(x, weights):
        ordered = np.partition(x, 0, -1, "introselect", order=None)
        return ordered[0] + np.quantile(
            x, 1.0, weights=weights, method="inverted_cdf" if weights else "linear"
        )

    gradient, x = srcad.grad(f, backend="numpy"), np.array([2.0, 1.0, 3.0])
    assert gradient(x, None).tolist() == [0, 1, 1]
    with pytest.raises(srcad.UnsupportedError, match="weights"):
        gradient(x, (1, 1, 1))
