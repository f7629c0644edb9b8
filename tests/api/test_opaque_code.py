"""What code that is called, and not followed, may do beside the function's own changes."""

import types
import zlib

import numpy as np
import pytest
from numpy.testing import assert_allclose

import srcad

X = np.array([0.3, -0.7, 1.1])


def without_source(text, name, **variables):
    namespace = {"np": np, **variables}
    exec(text, namespace)
    return namespace[name]


class Model:
    def __init__(self):
        self.scratch, self.last, self.known = np.zeros(3), 0.0, {"scale": np.ones(3)}
        self.table = without_source("def table(known):\n return 2 * known['scale']", "table")

    def score(self, x):
        self.scratch[:] = x * x
        self.last = x[0]
        return self.scratch @ self.table(self.known) + self.last


def test_scratch_state_beside_opaque_code_until_that_can_reach_it(backend):
    model = Model()
    gradient = srcad.grad(model.score, backend=backend)
    for _ in range(2):
        assert_allclose(gradient(X), 4 * X + [1, 0, 0])
    model.known["scale"] = model.scratch[:]
    with pytest.raises(srcad.UnsupportedError, match="opaque code"):
        gradient(X)


def test_opaque_code_that_names_a_changed_object_is_refused():
    state = types.SimpleNamespace(k=1.0)
    read = without_source("def read():\n return state.k", "read", state=state)

    def f(x):
        state.k = 5.0
        return read() * np.sum(x)

    with pytest.raises(srcad.UnsupportedError, match="opaque code can reach"):
        srcad.grad(f, backend="numpy")(X)


def test_a_setting_that_opaque_code_changes_and_restores_is_not_read_stale():
    state = types.SimpleNamespace(k=1.0)
    put = without_source("def put(k):\n state.k = k", "put", state=state)

    def f(x):
        put(3.0)
        total = state.k * np.sum(x)
        put(1.0)
        return total

    np.testing.assert_array_equal(srcad.grad(f, backend="numpy")(X), np.full_like(X, 3.0))
    assert state.k == 1.0


def test_a_counter_advances_once_under_a_forward_jacobian():
    state = types.SimpleNamespace(calls=0)

    def f(x):
        state.calls += 1
        return x * state.calls

    jacobian = srcad.jacobian(f, mode="forward", backend="numpy")
    for calls in (1, 2, 3):
        assert_allclose(jacobian(X), calls * np.eye(3))


def test_a_method_that_writes_in_place_is_seen(backend):
    def f(x):
        weights = np.array([3.0, 1.0, 2.0]) * len(x)
        before = weights @ x
        weights.byteswap(True)
        weights.byteswap(True)
        weights.partition(1)
        return before + weights @ x

    assert_allclose(srcad.grad(f, backend=backend)(X), [12.0, 9.0, 15.0])


def test_floating_point_settings_are_saved_and_restored(backend):
    def f(x):
        before = np.seterr(divide="ignore")
        y = 1.0 / x
        np.seterr(**before)
        return np.sum(y)

    settings = np.geterr()
    assert_allclose(srcad.grad(f, backend=backend)(X), -1 / X**2)
    assert np.geterr() == settings


@pytest.mark.parametrize("backend", ["numpy", "c"])
def test_opaque_code_may_read_a_stopped_array_but_not_write_to_it(backend):
    def f(x, opaque):
        opaque(srcad.stop_gradient(x))
        return np.sum(x**2)

    gradient, x = srcad.grad(f, backend=backend), np.array([1.0, 2.0, np.nan])
    np.testing.assert_array_equal(gradient(x, zlib.crc32), 2 * x)
    with pytest.raises(srcad.UnsupportedError, match="write through the view"):
        gradient(x, eval("lambda a: a.fill(0)"))
