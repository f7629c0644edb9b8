"""Vectorised loops and their stages agree with NumPy, whatever is left over after whole vectors."""

import math
import platform
import shutil

import numpy as np
import pytest

import srcad

RNG = np.random.default_rng(0)


def other_target(command):
    can_run = platform.machine() == "x86_64" and shutil.which(command.split()[0])
    marks = [pytest.mark.slow, pytest.mark.skipif(not can_run, reason=f"needs {command}")]
    return pytest.param(command, marks=marks)


@pytest.fixture(
    params=[
        None,
        *map(other_target, ["gcc -march=haswell", "gcc -march=x86-64", "clang"]),
        *map(other_target, ["clang -march=haswell", "clang -march=x86-64"]),
    ]
)
def compiler(request, monkeypatch):
    if request.param:
        monkeypatch.setenv("CC", request.param)


def own_text(function, *args):
    return function.source(*args, target="c").rpartition("#endif")[2]


def accesses(x, rows, table, flags, picks):
    n = len(x)
    kept = np.where(flags[:n] & (x > 0), x[::-1], table[:, 5]) + x[picks] * flags[::2]
    turned = np.stack([rows[:, 2] * x, rows[:, 0] - x, rows[:, 1]], axis=1)
    columns = np.zeros_like(table)
    columns[::-1, 2] = np.log1p(np.abs(kept))
    wave = np.exp(1j * x) / (x + 2j)
    totals = np.max(kept), np.min(picks), np.prod(1 + x / 100), np.any(x > 2), np.sum(wave)
    return kept, turned, columns, wave, x < kept, np.floor(3 * x).astype(np.int32), *totals


@pytest.mark.parametrize("dtype", [np.float64, pytest.param(np.float32, marks=pytest.mark.slow)])
def test_every_form_of_access(compiler, dtype):
    native = srcad.jit(accesses, backend="c")
    for n in [*range(5, 36), 131]:
        x, rows, table = (RNG.normal(size=s).astype(dtype) for s in (n, (n, 3), (n, 7)))
        args = x, rows, table, RNG.random(2 * n) < 0.5, RNG.integers(-n, n, n)
        for got, want in zip(native(*args), accesses(*args), strict=True):
            tolerance = 200 * np.finfo(dtype).eps
            np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)
    text = own_text(native, *args)
    assert all(f"_load{form}(" in text for form in ("", "_backwards", "_column", "_spaced"))


def functions(x):
    return np.exp(x), np.tanh(x), np.maximum(x, 0), np.minimum(1, x), np.max(x)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_own_functions_are_accurate_over_the_whole_range(compiler, dtype):
    limit = 1.2 * np.log(np.finfo(dtype).max)
    ranges = [RNG.uniform(-size, size, 20_000) for size in (1e-3, 1, 20, limit)]
    extremes = [0, -0.0, np.inf, -np.inf, 1e30, -1e30, 1e-30, np.nan, 2]
    x = np.concatenate([*ranges, extremes]).astype(dtype)
    with np.errstate(all="ignore"):
        wanted = [np.asarray(y).astype(dtype) for y in functions(x.astype(np.longdouble))]
        for got, want, units in zip(srcad.jit(functions, backend="c")(x), wanted, (1, 3, 0, 0, 0)):
            is_same = (got == want) | (np.isnan(got) & np.isnan(want))
            assert np.all(is_same | (np.abs(got - want) <= units * np.spacing(np.abs(want))))


def recurrence(x, w, picks):
    h, total = 0.5, 0.0
    for i in range(len(x)):
        drive = math.log(2 + x[i]) * np.sin(w[picks[i]])
        h = 0.5 * np.tanh(h) + drive if x[i] > 0 else 0.9 * h
        total += np.cos(h) * (1 + h * h) ** 0.3
    return total


def test_the_work_around_a_recurrence_is_vectorised():
    native, plain = (srcad.grad(recurrence, (0, 1), backend=name) for name in ("c", "numpy"))
    for n in (5, 128, 300):
        args = RNG.uniform(-1, 1, n), RNG.normal(size=40), RNG.integers(-40, 40, n)
        for got, want in zip(native(*args), plain(*args), strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-10, atol=1e-13)
    assert "sr_doubles_power(" in own_text(native, *args)

    x, w, picks = args
    picks[200] = 10**12
    with pytest.raises(IndexError):
        native(x, w, picks)
    picks[200], x[250] = 0, -3
    with pytest.raises(ValueError, match="domain|positive"):
        native(x, w, picks)


def scatter(w, picks, x):
    return np.sum(np.log1p((w[picks] - x) ** 2))


def test_the_work_before_a_scatter_is_vectorised():
    args = RNG.normal(size=40), RNG.integers(-40, 40, 333), RNG.normal(size=333)
    native, plain = (srcad.value_and_grad(scatter, backend=name) for name in ("c", "numpy"))
    for got, want in zip(native(*args), plain(*args), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-11)
    assert "sr_doubles_log1p(" in own_text(native, *args)


def draining(y, rates, steps):
    a, b = y
    for _ in range(steps):
        flow = rates[0] * np.sqrt(a) if a > 0 else 0.0
        slope = np.where(b > 0, np.sqrt(np.abs(b)), 0.0)
        a, b = a - 0.01 * flow * a * b, b - 0.01 * rates[1] * slope * a * b
    return np.where(b > 0, a * b, a)


def test_a_recurrence_gets_its_masks_back_for_an_infinite_factor():
    native, plain = (srcad.grad(draining, (0, 1), backend=name) for name in ("c", "numpy"))
    for y in ([1.0, 2.0], [1.0, 0.0], [1.0, 2.0]):
        args = np.array(y), np.array([0.3, 0.4]), 50
        for got, want in zip(native(*args), plain(*args), strict=True):
            assert np.all(np.isfinite(got))
            np.testing.assert_allclose(got, want, rtol=1e-12)
    assert "factors" in own_text(native, *args)


def one_sided(x, w):
    total = 0.0
    for i in range(len(x)):
        if x[i] > 0:
            total += np.log(x[i]) * w[i]
    return total


def test_an_index_in_a_branch_is_checked_only_where_it_is_used():
    native, x = srcad.jit(one_sided, backend="c"), np.linspace(3, -1, 40)
    assert "sr_doubles_log(" in own_text(native, x, x)
    for w in (np.ones(40), np.ones(30)):
        np.testing.assert_allclose(native(x, w), one_sided(x, w), rtol=1e-13)
    with pytest.raises(IndexError):
        native(x, np.ones(29))


def rounding(a, b):
    return a % b, np.fmod(a, b), a // b, np.logaddexp(a, b), a**0.25, a**-0.75, a**-1.5


def test_short_cuts_in_arithmetic_keep_the_special_cases():
    points = [0.0, -0.0, 0.1, -0.1, 0.3, 1.0, -7.0, 1e16, 1e-20, np.inf, -np.inf, np.nan]
    a, b = (x.ravel() for x in np.meshgrid(points, points))
    b = np.concatenate([b, near := RNG.normal(size=500)])
    a = np.concatenate([a, near * RNG.integers(-999, 999, 500)])
    with np.errstate(all="ignore"):
        got, want = srcad.jit(rounding, backend="c")(a, b), rounding(a, b)
    np.testing.assert_array_equal(got[:3], want[:3])
    np.testing.assert_allclose(got[3:], want[3:], rtol=1e-15, atol=1e-15)
