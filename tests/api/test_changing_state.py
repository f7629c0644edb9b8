"""State that changes between calls, or during one, is seen as the plain function sees it."""

import enum
import functools
import types
from unittest import mock

import numpy as np
import pytest
import scipy.io
import scipy.stats

import srcad

X = np.array([0.3, -0.7, 1.1])


def test_a_loop_takes_only_what_it_needs_from_an_outside_iterator(backend):
    batches = iter([np.full(3, float(k)) for k in range(1, 9)])

    def loss(x):
        total = 0.0
        for _, batch in zip(range(2), batches):
            total += np.sum(batch * x)
        return total

    gradient = srcad.grad(loss, backend=backend)
    assert [gradient(X)[0] for _ in range(3)] == [3.0, 7.0, 11.0]


def test_a_counter_advances_between_gradients_inside_jit(backend):
    schedule = types.SimpleNamespace(step=0)

    def loss(x):
        schedule.step += 1
        return np.sum(x * x) / schedule.step

    def fit(x):
        for _ in range(5):
            x = x - 0.1 * srcad.grad(loss)(x)
        return x

    want = fit(X)
    schedule.step = 0
    np.testing.assert_allclose(srcad.jit(fit, backend=backend)(X), want)
    assert schedule.step == 5


def test_an_attribute_added_to_a_class_is_noticed(backend):
    class Base:
        scale = 2.0

    class Model(Base):
        pass

    model = Model()
    gradient = srcad.grad(lambda x: model.scale * np.sum(x), backend=backend)
    gradient(X)
    Model.scale = 5.0
    assert gradient(X)[0] == 5.0


def test_an_array_held_by_an_enum_member_is_read_on_every_call(backend):
    class Material(enum.Enum):
        STEEL = 1

        def __init__(self, code):
            self.moduli = np.ones(3)

    gradient = srcad.grad(lambda x: Material.STEEL.moduli @ x, backend=backend)
    gradient(X)
    Material.STEEL.moduli[0] = 5.0
    assert gradient(X)[0] == 5.0


def test_scipy_draws_happen_once_per_call(backend):
    kde = scipy.stats.gaussian_kde([0.0, 1.0, 3.0])
    np.random.seed(0)
    want = kde.resample(3)[0]
    np.random.seed(0)
    got = srcad.grad(lambda x: kde.resample(3)[0] @ x, backend=backend)(X)
    np.testing.assert_allclose(got, want)


def test_a_file_read_by_scipy_is_read_on_every_call(backend, tmp_path):
    path = str(tmp_path / "operator.mtx")
    scipy.io.mmwrite(path, np.eye(3))
    gradient = srcad.grad(lambda x: np.sum(scipy.io.mmread(path) @ x), backend=backend)
    gradient(X)
    scipy.io.mmwrite(path, 3 * np.eye(3))
    assert gradient(X)[0] == 3.0


def test_jit_keeps_changes_made_before_an_error(backend):
    tally = types.SimpleNamespace(calls=0)

    def step(x):
        tally.calls += 1
        if x[0] > 0:
            raise ValueError("out of range")
        return x

    with pytest.raises(ValueError):
        srcad.jit(step, backend=backend)(X)
    assert tally.calls == 1


def test_jit_stores_one_object_under_two_names(backend):
    class Node:
        pass

    graph = types.SimpleNamespace()

    def link(x):
        node = Node()
        node.value = x[0]
        graph.head = graph.tail = node

    srcad.jit(link, backend=backend)(X)
    assert graph.head is graph.tail


def test_the_first_call_keeps_a_view_that_opaque_code_made(backend):
    def loss(x):
        pairs = np.ones(6)
        z = pairs.view(complex)
        pairs[0] = 7.0
        return np.sum(x * z.real)

    try:
        gradient = srcad.grad(loss, backend=backend)(X)
    except srcad.SrcadError:
        return
    assert gradient[0] == 7.0


def test_a_cached_draw_is_not_drawn_again(backend):
    @functools.cache
    def observations(sigma):
        return np.random.normal(0.0, sigma, 100)

    def loss(mean, sigma):
        return np.sum((observations(sigma) - mean) ** 2)

    want = loss(1.0, 0.5)
    assert srcad.value_and_grad(loss, backend=backend)(1.0, 0.5)[0] == pytest.approx(want)


def test_a_method_patched_onto_a_subclass_is_seen(backend):
    class Base:
        def prior(self, x):
            return x * x

        def loss(self, x):
            return x + self.prior(x)

    class Model(Base):
        pass

    gradient = srcad.grad(Model().loss, backend=backend)
    assert gradient(2.0) == 5.0
    with mock.patch.object(Model, "prior", lambda self, x: 0.0):
        assert gradient(2.0) == 1.0
