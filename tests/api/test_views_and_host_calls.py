"""Reversed views, and NumPy calls that are left to Python, in the middle of compiled code."""

import types

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, ndimage

import srcad


def test_a_host_call_inside_an_expression_keeps_its_shape(backend):
    def f(s, c):
        return s * np.median(np.unique(c[:-1]))

    value, slope = srcad.value_and_grad(f, backend=backend)(2.0, np.arange(6.0))
    assert_array_equal([value, slope], [4.0, 2.0], strict=True)


def test_a_mask_on_a_reversed_view(backend):
    def f(x):
        return x[:0:-1][x[:0:-1] < 2.5].sum()

    assert_array_equal(srcad.grad(f, backend=backend)(np.arange(6.0)), [0, 1, 1, 0, 0, 0])


def test_compiling_draws_nothing_from_the_global_generator(backend):
    def f(x):
        return np.sum(x * np.random.normal(size=2))

    np.random.seed(0)
    expected = np.random.RandomState(0).normal(size=2)
    assert_array_equal(srcad.grad(f, backend=backend)(np.ones(2)), expected)


def test_a_kernel_that_walks_one_array_both_ways_is_not_dropped(backend):
    def f(c):
        even = c[::2]
        even[...] = even - even[::-1]
        return np.sum(c)

    transformed = srcad.value_and_grad(f, backend=backend)
    assert [transformed(np.arange(float(n)))[0] for n in (7, 9, 11)] == [9.0, 16.0, 25.0]


@pytest.mark.parametrize(
    "make",
    [
        lambda a: np.delete(a, [1, 2], axis=1),
        lambda a: np.einsum("i,j->ji", a[0], a[:, 0]),
        lambda a: np.array(np.broadcast_to(a[0], (5, 6))),
        lambda a: np.zeros_like(np.broadcast_to(a[0], (5, 6))),
        lambda a: np.broadcast_to(a[0] > 0, (5, 6)).astype(float),
        lambda a: linalg.lu_solve(linalg.lu_factor(np.eye(5) + 1), a),
        lambda a: np.array(np.meshgrid(a[0], a[:, 0], copy=False)[0]),
        lambda a: np.roll(np.broadcast_to(a[0], (5, 6)), 1, axis=1),
        lambda a: np.eye(6, order="F") * a[0],
        lambda a: ndimage.uniform_filter(a.T, 3),
    ],
)
def test_a_result_has_the_real_functions_order(make):
    def f(a):
        made = make(a)
        made.ravel()[1] = 9.0  # which is lost, unless it is in C order
        return made

    a = np.sin(np.arange(30.0)).reshape(5, 6)
    assert_allclose(srcad.jit(f, backend="numpy")(a), f(a))


def test_what_ravel_copies_is_returned_as_a_copy(backend):
    def f(a):
        flipped = 2 * a.T
        parts = flipped, a[:, 0], a[0, ::2], a[:, :1], a[1:][:, 2], a.T[2]
        return flipped, *(part.ravel() for part in parts)

    a = np.ones((5, 6))
    flipped, *copies = srcad.jit(f, backend=backend)(a)
    assert not any(np.shares_memory(copy, base) for copy in copies for base in (a, flipped))


def test_ravel_keeps_the_old_entries_of_a_part_with_gaps(backend):
    def f(a, width):
        u = a * 1.0
        old = [part.ravel() for part in (u[1:-1, :width], u[:, 0], u[2, ::2], u[::2])]
        u *= u
        return np.concatenate(old)

    a, compiled = np.arange(30.0).reshape(5, 6), srcad.jit(f, backend=backend)
    assert_array_equal(compiled(a, 5), f(a, 5))
    with pytest.raises(srcad.UnsupportedError, match="whole rows"):
        compiled(a, 6)


def test_a_vector_that_is_reversed_twice_is_not_taken_for_one_with_gaps():
    def f(x):
        y = x * 1.0
        y[::-1][::-1].ravel()[0] = 5.0
        return y

    with pytest.raises(srcad.UnsupportedError, match="a view or a copy"):
        srcad.jit(f, backend="numpy")(np.zeros(6))


def test_a_reshape_of_saved_arrays_that_differ_in_width(backend):
    def f(a):
        u, total = a * 1.0, 0.0
        for width in range(2, 5):
            old = u[:, :width].ravel()
            u *= 2
            total += old @ old
        return total

    a = np.arange(30.0).reshape(5, 6)
    value, slope = srcad.value_and_grad(f, backend=backend)(a)
    assert_allclose(value, f(a))
    assert_allclose(slope, 2 * a * [21, 21, 20, 16, 0, 0])


def test_a_stored_ravel_of_a_column_is_a_copy(backend):
    state, log = types.SimpleNamespace(u=np.zeros((5, 6)), old=None), []

    def save():
        state.old = state.u[:, 0].ravel()
        log.append(state.u[:, 1].ravel())

    srcad.jit(save, backend=backend)()
    state.u += 1
    assert not np.any([state.old, *log])


def test_a_raised_ravel_of_a_column_is_a_copy(backend):
    def f(a):
        raise ValueError(a[:, 0].ravel())

    a = np.zeros((5, 6))
    with pytest.raises(ValueError) as caught:
        srcad.jit(f, backend=backend)(a)
    assert not np.shares_memory(caught.value.args[0], a)


def test_views_that_outlive_the_call_go_on_showing_their_bases(backend):
    state = types.SimpleNamespace()

    def f(z):
        state.w = 2 * z
        state.part = state.w.imag.T[1:]
        return z.real, z.diagonal(), np.diag(z.imag, k=1), np.broadcast_to(z, (3, 2, 2))

    seen = []
    for function in (f, srcad.jit(f, backend=backend)):
        z = np.arange(4.0).reshape(2, 2) + 1j
        views = *function(z), state.part
        z *= 3 + 1j
        state.w *= 5 + 1j
        seen.append(views)
    for expected, view in zip(*seen):
        assert_array_equal(view, expected, strict=True)
