"""Functions that are smooth, though written with `norm`, `abs` or `hypot`, where those are 0."""

import math

import numpy as np
import pytest
import scipy.integrate
import scipy.linalg
import scipy.optimize

import srcad

ZEROS, STEP = np.zeros(3), np.array([1.0, -2.0, 0.5])
MIX = np.array([[1.0, 2.0, 0.0], [0.5, -1.0, 3.0]])
METRIC = MIX.T @ MIX + np.eye(3)
HALVES = [0.5, 0.5, 0]


def matern(r):
    return (1 + r) * np.exp(-r)


def cross_entropy(w):
    z = MIX @ w
    return np.log(np.sum(np.maximum(z, 0) + np.log1p(np.exp(-np.abs(z)))))


def in_a_loop(x):
    total = 0.0
    for k in range(len(x)):
        total += matern(abs(x[k] - x[k - 1]))
    return total


SOFT = 2 * np.log(2), MIX.sum(0) / 2
CASES = {
    "norm": (lambda x: matern(np.linalg.norm(MIX @ x)), -MIX.T @ MIX),
    "root": (lambda x: matern(np.sqrt(np.sum(x**2))), -np.eye(3)),
    "form": (lambda x: matern(np.sqrt(x @ METRIC @ x)), -METRIC),
    "abs": (lambda x: np.abs(x) @ np.abs(2 * x), 4 * np.eye(3)),
    "hypot": (lambda x: matern(np.hypot(x[0], 2 * x[2])), -np.diag([1.0, 0.0, 4.0])),
    "two_hypots": (lambda x: np.exp(-np.hypot(*x[:2])) + np.hypot(*x[:2]), np.diag([1.0, 1, 0])),
    "modulus": (lambda x: matern(np.abs(x[0] + 2j * x[1])), -np.diag([1.0, 4.0, 0.0])),
    "loop": (in_a_loop, np.ones((3, 3)) - 3 * np.eye(3)),
    "softplus": (
        cross_entropy,
        MIX.T @ MIX / 4 / SOFT[0] - np.outer(SOFT[1], SOFT[1]) / SOFT[0] ** 2,
    ),
    "angle": (lambda x: np.arccos(np.clip(np.cos(x @ STEP), -1, 1)) ** 2, 2 * np.outer(STEP, STEP)),
    "clamped": (lambda x: math.acos(max(-1, min(1, math.cos(x[0])))) ** 2, np.diag([2.0, 0, 0])),
    "hyperbolic": (lambda x: np.arccosh(1 + x @ x) ** 2, 4 * np.eye(3)),
    "arc": (lambda x: np.arcsin(np.sqrt(1 - np.cos(x[0]))) ** 2, np.diag([1.0, 0.0, 0.0])),
    # It has no second derivative, so the slope of 0 holds.
    "true_kink": (lambda x: np.exp(-np.sum(np.abs(x))), np.zeros((3, 3))),
}


def grad_of_grad(function, backend):
    slope = srcad.grad(lambda x: srcad.grad(function)(x) @ STEP, backend=backend)
    slope(STEP)  # compiles the program that meets no kink
    return slope(ZEROS)


def hvp(function, backend):
    return srcad.hvp(function, backend=backend)(ZEROS, STEP)


def hessian(function, backend):
    return srcad.hessian(function, backend=backend)(ZEROS) @ STEP


@pytest.mark.parametrize("backend", ["numpy", pytest.param("c", marks=pytest.mark.slow)])
@pytest.mark.parametrize("mode", [grad_of_grad, hvp, pytest.param(hessian, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", CASES)
def test_second_derivative(name, mode, backend):
    function, expected = CASES[name]
    np.testing.assert_allclose(mode(function, backend), expected @ STEP, atol=1e-12)


@pytest.mark.parametrize(
    "function, slope",
    [
        (lambda x: np.cbrt(x) ** 3, 1.0),
        (lambda x: np.sin(np.cbrt(x)) ** 3, 1.0),
        (lambda x: np.tanh(np.sqrt(x)) ** 2, 1.0),
        (lambda x: (x**0.25) ** 4, 1.0),
        (lambda x: (2 * np.sqrt(x)) ** 2, 4.0),
        (lambda x: np.cos(np.sqrt(x)), -0.5),
    ],
)
def test_a_power_that_undoes_a_root_under_a_mask(function, slope):
    def masked(x):
        return np.sum(np.where(x >= 0, function(x), 0.0))

    assert srcad.grad(masked, backend="numpy")(np.array([0.0, -1.0])).tolist() == [slope, 0.0]


def test_a_quadratic_form_is_flat_only_at_the_origin():
    gradient = srcad.grad(lambda v, a: np.sqrt(v @ a @ v), backend="numpy")
    assert not gradient(np.zeros(2), np.eye(2)).any()
    assert not np.isfinite(gradient(np.ones(2), np.diag([1.0, -1.0]))).any()


def sigmoid(x):
    return np.where(x >= 0, 1, np.exp(-np.abs(x))) / (1 + np.exp(-np.abs(x)))


def test_check_believes_differences_where_the_tape_meets_a_seam():
    assert srcad.check(lambda x: np.sum(sigmoid(x)), ZEROS, backend="numpy").method == "differences"


def test_a_gradient_of_a_tangent_through_abs():
    def slope(x):
        return srcad.jvp(lambda x: np.sum(matern(np.abs(x))), (x,), (STEP,))[1]

    np.testing.assert_allclose(srcad.grad(slope, backend="numpy")(ZEROS), -STEP)


def root_of_a_cubic(x, k=3.0):
    part = np.where(x < 0, -1, 1) * np.cbrt(abs(x) + np.sqrt(x**2 + k**3))
    return np.sum(part - k / part)


def signed_by_a_mask(x, k):
    y = np.log1p(np.abs(x))
    y *= k
    y[x < 0] *= -1
    return y


@pytest.mark.parametrize(
    "function, slopes",
    [
        (lambda x, k: k * np.sign(x) * np.log1p(np.abs(x)), (3.0, 0.0)),
        (lambda x, k: (np.sqrt(np.abs(x) + 1) - 1) * np.sign(x), (0.5, 0.0)),
        (lambda x, k: np.copysign(np.log1p(np.abs(x)), x), (1.0, 0.0)),
        (lambda x, k: np.where(x > 0, k, -k) * np.tanh(abs(x)), (3.0, 0.0)),
        (lambda x, k: sigmoid(k * x) - 0.5, (0.75, 0.0)),
        (lambda x, k: np.copysign(1.0, -x) * np.log1p(np.maximum(x, -x)), (-1.0, 0.0)),
        (lambda x, k: np.where(np.signbit(x), -1, 1) * np.minimum(abs(x * k), k), (3.0, 0.0)),
        (lambda x, k: (2 * np.heaviside(x, 0.5) - 1) * np.tanh(abs(x)), (1.0, 0.0)),
        (lambda x, k: x + k * x * np.abs(x) ** 0.85, (1.0, 0.0)),
        (signed_by_a_mask, (3.0, 0.0)),
        (lambda x, k: np.sign(x) * np.tanh(k * (x * np.sign(x))), (3.0, 0.0)),
        (lambda x, k: np.sign(x) * (np.tanh(abs(x)) + 1e-8), (1.0, 0.0)),
        # These have a jump or a kink for some `k`, so the conventions hold.
        (lambda x, k: np.sign(x) * (k - 3 + 2 * abs(x)), (0.0, 0.0)),
        (lambda x, k: np.where(x > 0, k, 1) * abs(x), (0.0, 0.0)),
        (lambda x, k: np.sign(x) * np.maximum(np.abs(x) - k, 0), (0.0, 0.0)),
    ],
)
def test_a_formula_pieced_together_at_zero(function, slopes):
    both = srcad.value_and_grad(lambda x, k: np.sum(function(x, k)), (0, 1), backend="numpy")
    value, (by_x, by_k) = both(ZEROS, 3.0)
    assert (value, by_x[0], by_k) == (0.0, *slopes)
    assert both(STEP, 0.7)[0] == np.sum(function(STEP, 0.7))


def by_cases(t):
    total = 1.0
    if t > 0:
        total += t
    elif t < 0:
        total += np.expm1(t)
    return total


def sigmoid_by_masks(x):
    small, result, is_high = np.exp(-np.abs(x)), np.empty_like(x), x >= 0
    result[is_high] = 1 / (1 + small[is_high])
    result[~is_high] = small[~is_high] / (1 + small[~is_high])
    return np.sum(result)


def scaled_in_each_branch(x):
    small, scales = math.exp(-abs(x[0])), 4 + x[1:]
    return scales[0] / (1 + small) if x[0] >= 0 else scales[0] * small / (1 + small)


def by_entry(function):
    return lambda x: function(x[0]) + function(x[1]) + function(x[2])


@pytest.mark.parametrize(
    "function, slopes",
    [
        (by_entry(lambda t: max(0, t) + min(0, math.expm1(t))), [1, 1, 1]),
        (by_entry(lambda t: 2 * max(t, 0) - 2 * max(-t, 0)), [2, 2, 2]),
        (by_entry(lambda t: np.where(t > 0, t, 0) + min(0, t)), [1, 1, 1]),
        (by_entry(lambda t: math.copysign(math.log1p(abs(t)), t)), [1, 1, 1]),
        (sigmoid_by_masks, [0.25, 0.25, 0.25]),
        (by_entry(by_cases), [1, 1, 1]),
        (root_of_a_cubic, [2 / 9, 2 / 9, 2 / 9]),
        (scaled_in_each_branch, [1, 0.5, 0]),
        (lambda x: np.sum(np.where(x > 0, x, 0) + np.where(x < 0, np.sin(x), 0)), [1, 1, 1]),
        (lambda x: np.sum(x * (x >= 0) + (x <= 0) * np.tanh(x)), [1, 1, 1]),
        (lambda x: max(x[0], x[1]) + np.log1p(np.exp(min(x[0], x[1]) - max(x[0], x[1]))), HALVES),
        # These have a kink, so each piece keeps its convention.
        (by_entry(lambda t: max(0, t) + 0.1 * min(0, t)), [0, 0, 0]),
        (by_entry(lambda t: max(t, 0) + 3 * min(t, 0)), [4, 4, 4]),
    ],
)
def test_choices_that_meet_smoothly(function, slopes):
    both = srcad.value_and_grad(function, backend="numpy")
    np.testing.assert_allclose(both(ZEROS)[1], slopes)
    for x in (ZEROS, STEP):
        assert both(x)[0] == pytest.approx(function(x))


def test_curvature_of_extremes_that_meet_smoothly():
    def both_parts(x):
        return np.sum(np.maximum(x, 0) ** 2 + np.minimum(x, 0) ** 2)

    np.testing.assert_allclose(hvp(both_parts, "numpy"), 2 * STEP)


def test_curvature_of_a_formula_whose_first_part_is_only_once_smooth():
    def tanh(x):
        small = np.exp(-2 * np.abs(x))
        return np.sum(np.exp(np.sign(x) * (1 - small) / (1 + small)))

    np.testing.assert_allclose(hvp(tanh, "numpy"), STEP)


@pytest.mark.parametrize("name", ["norm", "root", "hypot", "true_kink"])
def test_a_gradient_of_a_tangent_through_a_length(name):
    function, expected = CASES[name]
    slope = srcad.value_and_grad(lambda x: srcad.jvp(function, (x,), (STEP,))[1], backend="numpy")
    value, found = slope(ZEROS)
    assert value == 0
    np.testing.assert_allclose(found, expected @ STEP, atol=1e-12)


def test_curvature_of_hypot_near_an_axis():
    found = srcad.hessian(lambda p: np.hypot(p[0], p[1]), backend="numpy")(np.array([1e-4, 1e-12]))
    np.testing.assert_allclose(found, [[1e-12, -1e-4], [-1e-4, 1e4]], rtol=1e-12)


def test_a_guarded_division_in_a_rule_is_no_kink():
    def beside_a_kink(x):
        return np.sum(matern(np.abs(x))) * scipy.linalg.expm(np.outer(x, x + 1))[0, 1]

    found = srcad.hessian(beside_a_kink, backend="numpy")(np.zeros(2))
    np.testing.assert_allclose(found, [[2, 3], [3, 0]], atol=1e-12)


def test_a_hessian_that_opaque_code_leaves_to_reverse_sweeps():
    names = {}
    exec("def one(): return 1.0", names)
    one = names["one"]

    def after_a_call(x):
        total = 0.0
        while total == 0:
            total += matern(np.linalg.norm(x)) * one()
        return total

    np.testing.assert_allclose(srcad.hessian(after_a_call, backend="numpy")(ZEROS), -np.eye(3))


def test_curvature_at_a_length_beside_a_root_that_cannot_move():
    def beside_a_root(x):
        depths = x + STEP
        return matern(np.linalg.norm(x)) * np.sum(np.sqrt(depths - depths.min()))

    first_row = srcad.grad(lambda x: srcad.grad(beside_a_root)(x)[0], backend="numpy")(ZEROS)
    bend = 0.25 * 3**-1.5
    np.testing.assert_allclose(first_row, [-(3**0.5) - 2.5**0.5 - bend, bend, 0], atol=1e-12)


@pytest.mark.parametrize("size", [np.linalg.norm, lambda x: np.abs(x[0])])
def test_a_gradient_of_a_jacobian_whose_mode_the_sizes_choose(size):
    def tall(x):
        return matern(size(x)) * np.ones(4)

    found = srcad.grad(lambda x: srcad.jacobian(tall)(x)[0, 0], backend="numpy")(ZEROS)
    np.testing.assert_allclose(found, [-1, 0, 0], atol=1e-12)


def stable_sigmoid(t):
    small = np.exp(-np.abs(t))
    return np.where(t >= 0, 1, small) / (1 + small)


def test_a_seam_in_a_custom_rule():
    def softplus(t):
        return np.logaddexp(0, t)

    srcad.defvjp(softplus)(lambda d_out, out, t: (d_out * stable_sigmoid(t),))
    np.testing.assert_allclose(hvp(lambda x: np.sum(softplus(x)), "numpy"), STEP / 4)


def test_a_seam_in_the_function_of_a_solver():
    def root(p):
        return scipy.optimize.brentq(lambda t: t + stable_sigmoid(t) - 0.5 - p, -1, 1)

    def area(p):
        return scipy.integrate.quad(lambda t: stable_sigmoid(p * t), 0, 1)[0]

    assert srcad.grad(root, backend="numpy")(0.0) == pytest.approx(0.8)
    assert srcad.grad(area, backend="numpy")(0.0) == pytest.approx(0.125)


def sigmoid_by_stores(x):
    result = np.zeros(3)
    for k in range(3):
        small = math.exp(-abs(x[k]))
        if x[k] >= 0:
            result[k] = 4 / (1 + small)
        else:
            result[k] = 4 * small / (1 + small)
    return np.sum(result)


def indexed_in_each_branch(x):
    model, data = x + STEP, STEP
    sizes, total = np.tanh(np.abs(data - model)), 0.0
    for k in range(len(x)):
        total += sizes[k] if model[k] > data[k] else -sizes[k]
    return total


def sine_by_series(t):
    size = term = abs(-2 * t) / 2
    total = 0.0
    for k in range(1, 30):
        total += term
        term *= -size * size / (2 * k * (2 * k + 1))
    return total if t > 0 else -total


def array_negated_in_a_branch(t):
    sizes = np.tanh(abs(t)) * np.array([0.25, 0.75])
    if t < 0:
        sizes = -sizes
    return np.sum(sizes)


def signed_by_pairs(x):
    return sum(sign * np.tanh(size) for sign, size in zip(2 * np.sign(x), np.abs(x))) / 2


def for_each_member(x):
    return np.sum(srcad.vmap(array_negated_in_a_branch)(x))


def size_by_table(x):
    return np.interp(np.abs(x), [0.0, 3.0], [0.0, 3.0])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.sign(x) @ np.log1p(np.abs(x)),
        lambda x: -np.tanh(np.abs(x)) @ np.sign(-x),
        lambda x: np.sum(np.sign(x) * size_by_table(x)),
        lambda x: np.sum(np.copysign(1, x) * size_by_table(x)),
        lambda x: np.sum(np.copysign(1, -x) * -size_by_table(x)),
        lambda x: np.sum(np.copysign(1, (y := x + 1) - 1) * size_by_table(1 - y)),
        lambda x: np.sum(np.piecewise(x, [x < 0], [lambda t: -abs(t), abs])),
        by_entry(lambda t: math.copysign(math.erf(abs(t)), t) * math.sqrt(math.pi) / 2),
        by_entry(sine_by_series),
        lambda x: np.sign(x) @ np.array([math.tanh(size) for size in np.abs(x)]),
        lambda x: np.sign(np.sin(x)) @ size_by_table(np.sin(x)),
        lambda x: np.sign(x) @ size_by_table(x / (-1 - x * x)),
        lambda x: np.sign(x) @ np.sum(np.abs(x)[:, None] ** np.arange(1, 4), axis=1),
        lambda x: np.sign(x) @ (np.abs(x)[:, None] ** np.arange(1, 4) @ np.ones(3)),
        lambda x: np.sum(np.copysign(np.cumsum(np.outer(np.abs(x), [0.5, 0.5]), 1)[:, -1], x)),
        lambda x: np.sum(np.array([1.0, -1.0])[1 * (x < 0)] * size_by_table(x)),
        by_entry(lambda t: np.sign(t) * scipy.integrate.quad(np.cos, 0, abs(t))[0]),
        lambda x: np.sum(np.copysign(size_by_table(x), x)),
        lambda x: np.sum(np.copysign(-size_by_table(x), -x)) * -1,
        by_entry(lambda t: np.sign(t) * np.sum(abs(t) ** np.arange(1, 4))),
        by_entry(array_negated_in_a_branch),
        sigmoid_by_stores,
        indexed_in_each_branch,
        signed_by_pairs,
        for_each_member,
    ],
)
def test_pieces_that_meet_outside_one_formula(function):
    both = srcad.value_and_grad(function, backend="numpy")
    np.testing.assert_allclose(both(ZEROS)[1], [1, 1, 1])
    for x in (ZEROS, STEP):
        assert both(x)[0] == pytest.approx(function(x))


def test_a_size_takes_its_side_in_native_code_and_at_second_order():
    def exponential(x):
        return np.exp(sigmoid_by_stores(x) - 6)

    np.testing.assert_allclose(hvp(exponential, "c"), np.full(3, np.sum(STEP)))


def test_the_cube_of_a_length_has_no_curvature_at_zero():
    np.testing.assert_allclose(hvp(lambda x: (x @ x) ** 1.5 + x @ x, "numpy"), 2 * STEP)


def test_a_size_and_a_sign_of_one_sum_that_is_written_twice():
    gradient = srcad.grad(lambda x: np.sign(x @ STEP) * size_by_table(x @ STEP), backend="numpy")
    np.testing.assert_allclose(gradient(ZEROS), STEP)


def test_curvature_of_a_length_by_reduction():
    np.testing.assert_allclose(hvp(lambda x: np.hypot.reduce(x) ** 2, "numpy"), 2 * STEP)


def test_a_signed_power_whose_exponent_is_one():
    gradient = srcad.grad(lambda x, p: np.sum(np.sign(x) * np.abs(x) ** p), backend="numpy")
    np.testing.assert_allclose(gradient(ZEROS, 1.0), [1, 1, 1])


def beside_a_test_of_another_entry(x):
    sizes = np.abs(x)
    return 2 * sizes[1] if x[0] >= 0 else sizes[2]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.sum(x[x > 0]) + np.sum(np.abs(x)),
        lambda x: np.sum(np.abs(x)) * np.mean(x >= 0),
        lambda x: np.sign(x) @ np.cos(np.abs(x)),
        beside_a_test_of_another_entry,
    ],
)
def test_a_size_that_no_test_chooses_is_flat_at_zero(function):
    assert not srcad.grad(function, backend="numpy")(ZEROS).any()
