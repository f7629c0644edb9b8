"""A pullback keeps what its reverse sweep reads, and sees the world as the forward sweep did."""

import collections
import functools
import itertools
import types

import numpy as np
import pytest
from listing import refilled

import srcad

X = np.array([1.0, 2.0, 3.0])


def test_a_pullback_sees_the_counter_that_the_value_saw(backend):
    step = types.SimpleNamespace(count=0)

    def scaled(x):
        step.count += 1
        return x * step.count

    for count in (1, 2, 3):
        out, pullback = srcad.vjp(scaled, X, backend=backend)
        np.testing.assert_allclose(out, count * X)
        np.testing.assert_allclose(pullback(np.ones(3))[0], count)
    assert step.count == 3


def test_a_pullback_keeps_captured_arrays_when_it_compiles_again(backend):
    weights, recent = np.ones(3), collections.deque([1.0])
    _, pullback = srcad.vjp(lambda x: x * x * weights * recent[0], X, backend=backend)
    weights *= 5
    np.testing.assert_allclose(pullback(np.ones(3))[0], 2 * X)


def test_a_pullback_keeps_the_arrays_of_an_object(backend):
    class Model:
        pass

    model = Model()
    model.w = np.ones(3)
    _, pullback = srcad.vjp(lambda x, m: x * x * m.w, X, model, backend=backend)
    model.w *= 5
    np.testing.assert_allclose(pullback(np.ones(3))[0], 2 * X)


def with_tapes(x, grid):
    small, total = x.copy(), 0.0
    for step in range(len(grid)):
        small = np.sin(small) * x
        grid = np.tanh(grid * small[0])
        for k in range(step):
            total = np.cos(total + grid[k])
    return np.exp(small), grid, total


def with_aliases(x, grid):
    rows = [grid * x[0], grid * x[1]]
    for k in range(len(grid)):
        row = rows[0] if grid[k] > 0.5 else rows[1]
        row[k] = np.sin(row[k - 1]) * x[2]
    return np.exp(x), rows[0], rows[1].sum()


@pytest.mark.parametrize("f", [with_tapes, with_aliases])
def test_pullbacks_repeat_after_inputs_and_results_have_changed(f, backend):
    x, grid = X / 3, np.linspace(0.1, 1.0, 7)
    seeds = np.array([1.0, -2.0, 0.5]), np.arange(7.0), 2.0

    def weighted(x, grid):
        first, second, third = f(x, grid)
        return first @ seeds[0] + second @ seeds[1] + third * seeds[2]

    expected = srcad.grad(weighted, (0, 1), backend="numpy")(x, grid)
    out, pullback = srcad.vjp(f, x, grid, backend=backend)
    for _ in range(2):
        for array in (x, grid, *out[:2]):
            array[...] = 9.0
        for got, want in zip(pullback(seeds), expected):
            np.testing.assert_allclose(got, want)
            got[...] = 7.0


def test_a_pullback_does_not_run_the_function_again(backend):
    calls = []

    def counted(x):
        calls.append(1)
        return np.sin(x)

    opaque = np.frompyfunc(counted, 1, 1)

    def sine(x):
        return opaque(x).astype(float)

    srcad.defvjp(sine)(lambda d_out, out, x: (d_out * np.cos(x),))
    _, pullback = srcad.vjp(lambda x: sine(x) ** 2, X, backend=backend)
    calls.clear()
    np.testing.assert_allclose(pullback(np.ones(3))[0], np.sin(2 * X))
    assert not calls


def test_a_rule_whose_types_only_a_run_can_tell(backend):
    slopes = collections.deque([np.full(3, 2.0)])

    def double(x):
        return 2 * x

    srcad.defvjp(double)(lambda d_out, out, x: (d_out * slopes.copy().pop(),))
    x = X.copy()
    _, pullback = srcad.vjp(lambda x: double(x) * x, x, backend=backend)
    x[:] = 0
    np.testing.assert_allclose(pullback(np.ones(3))[0], 4 * X)


def test_a_pullback_maps_over_cotangents(backend):
    _, pullback = srcad.vjp(np.cumsum, X, backend=backend)
    np.testing.assert_allclose(srcad.vmap(pullback, backend=backend)(np.eye(3))[0], np.tri(3))


def test_results_share_memory_with_nothing(backend):
    def f(x, constant):
        return x, x[::-1], constant[0], np.sin(constant[0]), np.sin(constant[0])

    constant = np.arange(3)
    out, _ = srcad.vjp(f, X, [constant], backend=backend)
    for first, second in itertools.combinations([X, constant, *out], 2):
        assert not np.shares_memory(first, second)


def test_a_pullback_keeps_a_batch_whose_buffer_is_refilled():
    source = refilled(3)
    _, pullback = srcad.vjp(lambda x: x * next(source), np.ones(3), backend="numpy")
    next(source)
    np.testing.assert_allclose(pullback(np.ones(3))[0], 1.0)


def opaque_sine_with_rule():
    scope = {"np": np}
    exec("def sine(x): return np.sin(x)\ndef cosine(x): return np.cos(x)", scope)
    srcad.defvjp(scope["sine"])(lambda d_out, out, x: (d_out * scope["cosine"](x),))
    return scope


def test_a_pullback_that_repeats_its_forward_sweep_keeps_such_a_batch_too():
    scope = opaque_sine_with_rule()
    buffer = np.zeros(3)
    source = (np.add(buffer, 1.0, out=buffer) for _ in range(2))

    _, pullback = srcad.vjp(lambda x: scope["sine"](x * next(source)), np.ones(3), backend="numpy")
    next(source)
    np.testing.assert_allclose(pullback(np.ones(3))[0], np.cos(1.0))


def test_a_buffer_is_refilled_after_a_function_with_a_rule():
    scope = opaque_sine_with_rule()
    buffer = np.zeros(3)
    source = (np.add(buffer, 1.0, out=buffer) for _ in range(2))

    def wave(x):
        return scope["sine"](x * next(source)) * next(source)

    _, pullback = srcad.vjp(wave, np.ones(3), backend="numpy")
    buffer[:] = 9.0
    np.testing.assert_allclose(pullback(np.ones(3))[0], 2 * np.cos(1.0))
    assert buffer.tolist() == [9.0] * 3


def test_a_pullback_keeps_an_array_that_the_function_has_cached():
    class Mesh:
        @functools.cached_property
        def weights(self):
            return np.linspace(1.0, 3.0, 3)

    mesh = Mesh()
    _, pullback = srcad.vjp(lambda x: x * mesh.weights, np.ones(3), backend="numpy")
    mesh.weights[:] = 0.0
    np.testing.assert_allclose(pullback(np.ones(3))[0], [1.0, 2.0, 3.0])
