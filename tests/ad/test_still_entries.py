"""Zeros and infinities that constant data holds in place, however far they travel."""

import math

import numpy as np
import pytest
from test_special_points import TIMES, curvature, differences

import srcad

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
P = np.array([1.3, 0.7])


def draining_tank(p, times=TIMES):
    height = 0.0
    for t in times:
        height += 0.1 * (p[0] * t - p[1] * np.sqrt(height))
    return height


def root_with_a_rule(x):
    return np.sqrt(x)


@srcad.defvjp(root_with_a_rule)
def _(d_out, out, x):
    return (0.5 * d_out / out,)


def written(p):
    u = np.zeros(len(TIMES))
    u[1:] = p[0] * TIMES[1:]
    return np.sum(np.exp(-(u ** p[1])))


def listed(p):
    depths = []
    for t in TIMES:
        depths.append(p[0] * t + p[1] * t * t)
    return np.sum(np.sqrt(np.cumsum(np.concatenate([[0.0], np.array(depths)]))))


def masked_by_a_product(p):
    excess = p[0] * TIMES - p[1]
    return np.sum(np.sqrt(excess * (excess > 0)))


def gamma_kernel(p):
    return np.sum(np.exp(p[0] * np.log(TIMES) - TIMES / p[1]))


def volumes(p):
    return np.sum(np.exp(np.linalg.slogdet(TIMES[:, None, None] * np.diag(p))[1]))


def rescaled(p):
    x = np.cumsum(p[0] * TIMES + 1) ** 2
    return np.sum((x - x.min()) ** p[1] + np.sqrt(np.maximum(x, x[2]) - x))


def pairs(p):
    x, total = p[0] * TIMES, 0.0
    for i in range(len(x)):
        total += np.sum(np.abs(x - x[i]) ** p[1])
    return total


def filtered(p):
    return np.sum(np.sqrt(np.convolve(TIMES, p)))


@pytest.mark.parametrize(
    "f",
    [
        draining_tank,
        written,
        listed,
        masked_by_a_product,
        gamma_kernel,
        volumes,
        rescaled,
        pairs,
        filtered,
        lambda p: np.sum(np.abs(np.subtract.outer(TIMES / p[0], TIMES / p[0])) ** p[1]),
        lambda p: np.sum(p[1] * root_with_a_rule(p[0] * TIMES)),
        lambda p: np.sum(np.interp(p[0] * np.array([0.1, np.inf]), [0, 1], p**2)),
    ],
)
def test_both_modes_are_right(f):
    slopes = differences(f, P)
    np.testing.assert_allclose(srcad.grad(f, backend="numpy")(P), slopes, 1e-6)
    _, tangent = srcad.jvp(f, (P,), (P,), backend="numpy")
    np.testing.assert_allclose(tangent, slopes @ P, 1e-6)


@pytest.mark.parametrize("f", [draining_tank, written])
def test_second_order_and_pullbacks_are_right(f):
    np.testing.assert_allclose(srcad.hvp(f, backend="numpy")(P, P), curvature(f, P) @ P, 1e-5)
    _, pull_back = srcad.vjp(f, P, backend="numpy")
    np.testing.assert_allclose(pull_back(1.0)[0], differences(f, P), 1e-6)


def test_a_weight_of_zero_discards_an_infinite_slope():
    gradient = srcad.grad(lambda x: np.sum(TIMES * (1 + np.sqrt(x))), backend="numpy")
    np.testing.assert_allclose(gradient(TIMES.copy()), np.sqrt(TIMES) / 2)


def test_a_product_with_a_root_may_be_written_to():
    def f(p):
        depths = np.sqrt(np.cumsum(np.append(0.0, p[0] * TIMES[1:]))) * TIMES
        depths[-1] += p[1]
        return np.sum(depths)

    np.testing.assert_allclose(srcad.grad(f, backend="numpy")(P), differences(f, P), 1e-6)


def filling_tank(p, times):
    height = p[0] * times[0]
    for t in times:
        height += p[1] * t - 0.1 * np.sqrt(height)
    return height


def test_a_zero_may_first_come_in_a_later_native_call():
    gradient = srcad.grad(filling_tank, backend="c")
    for times in (TIMES + 1, TIMES + 1, TIMES, TIMES):
        expected = differences(lambda p: filling_tank(p, times), P)  # noqa: B023
        np.testing.assert_allclose(gradient(P, times), expected, 1e-6, 1e-10)


def test_a_nan_that_would_be_mended_is_not_reported(monkeypatch):
    monkeypatch.setenv("SRCAD_DEBUG_NANS", "1")
    np.testing.assert_allclose(srcad.grad(written)(P), differences(written, P), 1e-6)


def test_effects_happen_once(capsys):
    calls = [0]

    def noisy(p, rng):
        calls[0] += 1
        print("called")
        return draining_tank(p) * rng.normal()

    ours, theirs = np.random.default_rng(0), np.random.default_rng(0)
    got = srcad.grad(noisy, backend="numpy")(P, ours)
    np.testing.assert_allclose(got, differences(draining_tank, P) * theirs.normal(), 1e-6)
    assert (calls, capsys.readouterr().out, ours.normal()) == ([1], "called\n", theirs.normal())


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.cbrt(x) * np.cbrt(x) * np.cbrt(x),
        lambda x: np.cbrt(x * x * x),
        lambda x: np.sign(x) * np.exp(np.log(np.abs(x))),
        lambda x: np.log(1 + np.exp(x + 800)),
        lambda x: np.log(np.exp(x - 800)),
        lambda x: np.arcsinh(np.sinh(x + 800)),
    ],
)
def test_a_slope_of_one_is_not_taken_for_zero(f):
    slopes = srcad.grad(f, backend="numpy")(0.0), srcad.jvp(f, (0.0,), (1.0,), backend="numpy")[1]
    assert all(not np.isfinite(slope) or slope == 1 for slope in slopes)


def test_equal_entries_of_different_turns_can_part():
    def f(x):
        sines = [np.sin(entry) for entry in x]
        return np.sum(np.cbrt(np.array(sines) - sines[0]))

    slopes = srcad.grad(f, backend="numpy")(np.append(0.0, TIMES))
    assert np.isfinite(slopes).tolist() == [False, False, True, True, True, True]


def by_logarithms(a):
    sign, logarithm = np.linalg.slogdet(np.diag(a))
    return sign * np.exp(logarithm)


def of_rows(a):
    return np.exp(np.sum(np.log(np.stack([a, a + 1])), axis=1))[0]


@pytest.mark.parametrize("f", [by_logarithms, of_rows, lambda a: 1 / (1 + np.exp(-np.log(a[0])))])
def test_a_logarithm_that_is_undone_gives_no_false_zero(f):
    a, direction = np.array([0.0, 1.0]), np.array([1.0, 0.0])
    slopes = [
        srcad.grad(f, backend="numpy")(a)[0],
        srcad.jacobian(f, backend="numpy")(a)[0],
        srcad.jvp(f, (a,), (direction,), backend="numpy")[1],
    ]
    assert all(np.isnan(slope) or slope == 1 for slope in slopes)


def test_a_soft_threshold_of_zero_has_slope_one():
    def shrunk(x, levels):
        return np.sum(np.sign(x) * np.maximum(np.abs(x) - levels, 0))

    by_x, by_level = srcad.grad(shrunk, (0, 1), backend="numpy")(np.zeros(2), TIMES[:2])
    assert (by_x.tolist(), by_level.tolist()) == ([1, 0], [0, 0])


@pytest.mark.parametrize(
    "limited",
    [
        lambda v, top: np.sign(v) * np.minimum(np.abs(v), top),
        lambda v, top: np.where(abs(v) < top, abs(v), top + np.log(abs(v) / top)) * np.sign(v),
        lambda v, top: -np.where(v < 0, 2.0, -2.0) * top * np.minimum(abs(v) / top / 2, 1),
        lambda v, top: np.sign(v) / top * np.minimum(abs(v) * top, top**2),
        lambda v, top: ((v > 0) * 1.0 - (v < 0)) * np.log1p(abs(v)),
        lambda v, top: math.copysign(1, v) * math.log1p(abs(v)),
        lambda v, top: 2 * np.copysign(1.0, v) * np.log1p(abs(v) / 2),
        lambda v, top: np.copysign(-2.0, v) * np.log1p(abs(v / 2)),
        lambda v, top: ((v < 0) * 1.0 - (v > 0)) * -np.log1p(abs(v)),
        lambda v, top: np.sign(v) * (top * np.log1p(abs(v / -top))),
        lambda v, top: np.copysign(min(abs(v), top), v),
        lambda v, top: np.sign(v) * np.tanh(np.clip(np.abs(v), 0, 5.0)),
    ],
)
def test_a_limiter_has_slope_one_at_zero(limited):
    slopes = srcad.grad(limited, (0, 1), backend="numpy")
    assert slopes(0.0, 2.0) == (1, 0)


def test_the_square_of_a_root_that_is_picked_has_its_curvature():
    def spread(x):
        return np.sqrt(np.cumsum(x * x))[-1] ** 2

    assert srcad.hvp(spread, backend="numpy")(np.zeros(2), P).tolist() == (2 * P).tolist()


def test_a_rule_that_calls_opaque_code_after_a_still_root():
    names = {}
    exec("def one(): return 1.0", names)
    one = names["one"]

    def wave(y):
        return np.sin(y)

    srcad.defvjp(wave)(lambda d_out, out, y: (d_out * one() * np.cos(y),))

    def f(p):
        return wave(wave(draining_tank(p)))

    np.testing.assert_allclose(srcad.grad(f, backend="numpy")(P), differences(f, P), rtol=1e-6)
