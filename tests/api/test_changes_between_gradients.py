"""One program takes several gradients, and each starts from what the one before has changed."""

from types import SimpleNamespace

import numpy as np
import pytest

import srcad

X = np.array([0.3, -0.9, 0.55])


def new_object(state, x):
    state.inner = SimpleNamespace(k=state.inner.k + 1)
    return state.inner.k * x[0]


def new_list(state, x):
    state.items = [state.items[0] + 1]
    return state.items[0] * x[0]


def counter_beside_a_record(state, x):
    state.count += 1
    state.record = {"loss": x[0]}
    return state.count * x[0]


def longer_text(state, x):
    state.text += "b"
    return len(state.text) * x[0]


def shorter_list(state, x):
    return state.items.pop() * x[0]


def counter_beside_a_lazy_draw(state, x):
    if state.weights is None:
        state.weights = np.random.default_rng(0).normal(size=2)
    state.count += 1
    return state.count * state.weights[0] * x[0]


def fresh_state():
    inner = SimpleNamespace(k=1)
    return SimpleNamespace(inner=inner, items=[1.0, 2.0, 5.0], count=0, text="a", weights=None)


def in_a_loop(step):
    def run(rows):
        return np.array([step(rows[k]) for k in range(len(rows))])

    return srcad.jit(run, backend="numpy")


def one_after_another(step):
    return srcad.jit(lambda rows: [step(rows[0]), step(rows[1]), step(rows[2])], backend="numpy")


def as_a_batch(step):
    return srcad.vmap(step, backend="numpy")


@pytest.mark.parametrize("repeated", [in_a_loop, one_after_another, as_a_batch])
@pytest.mark.parametrize(
    "loss",
    [new_object, new_list, longer_text, shorter_list]
    + [counter_beside_a_record, counter_beside_a_lazy_draw],
)
def test_each_gradient_sees_the_changes_before_it(loss, repeated):
    rows, ours, plain = np.array([X, 2 * X, -X]), fresh_state(), fresh_state()
    gradients = repeated(srcad.grad(lambda x: loss(ours, x)))(rows)
    slopes = [loss(plain, x) / x[0] for x in rows]
    np.testing.assert_allclose(np.array(gradients)[:, 0], slopes)
    np.testing.assert_equal(vars(ours), vars(plain))


@pytest.mark.parametrize("wrap", [lambda v: v, lambda v: [v], lambda v: SimpleNamespace(loss=v)])
def test_opaque_code_between_gradients_sees_what_they_store(wrap):
    state, seen = SimpleNamespace(last=None), []
    names = {"state": state, "seen": seen}
    exec("def report(): seen.append(state.last)", names)
    report = names["report"]

    def loss(x):
        state.last = wrap(x[0])
        return x[0]

    def fit(x):
        for _ in range(len(x)):
            x = x + srcad.grad(loss)(x)
            report()
        return x

    srcad.jit(fit, backend="numpy")(np.zeros(3))
    assert seen == [wrap(0.0), wrap(1.0), wrap(2.0)]


def test_an_array_that_the_caller_stores_does_not_stop_a_counter():
    model = SimpleNamespace(weights=None, calls=0)

    def loss(x):
        model.calls += 1
        return model.calls * model.weights @ x

    def fit(x):
        for _ in range(len(x)):
            model.weights = np.sign(x)
            x = x + srcad.grad(loss)(x)
        return x

    np.testing.assert_allclose(srcad.jit(fit, backend="numpy")(X), X + 6 * np.sign(X))
    assert model.calls == 3
