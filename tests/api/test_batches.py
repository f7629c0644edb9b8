"""`vmap` means a loop over the members."""

import dataclasses
import math
import pickle

import numpy as np
import pytest

import srcad

RNG = np.random.default_rng(0)
A, B, W = RNG.normal(size=(19, 6)), RNG.normal(size=(19, 6)), RNG.normal(size=(6, 6))
SMALL = RNG.uniform(0.2, 2.0, (19, 3))


def looped(f, *batches):
    return np.stack([f(*(np.copy(part)[()] for part in member)) for member in zip(*batches)])


def layer(a, b):
    return np.tanh(W @ a + b @ W) * (a @ b) + np.outer(a, b).max(axis=0)[::-1].cumsum()


def newton(s):
    x, steps = s[0], 0
    while abs(x * x - s[1]) > 1e-9:
        x, steps = 0.5 * (x + s[1] / x), steps + 1
    return x * steps


def branching(s):
    state = s.copy()
    for k in range(int(4 * s[0])):
        if state[1] > 1.0:
            state[k % 3] = math.log(state[1] - 1.0) ** 2 + 0.3
        elif state[2] > 1.9:
            break
        else:
            state = np.sqrt(state) + 0.1 * state[::-1]
    return state


def guarded_lookup(s):
    at = int(s[0] * 6)
    return W[at, 0] * s[np.argmax(s)] if at < 6 else -s[2]


def own_lengths(a, b):
    return np.sum(a[a > 0] ** 2) + np.sum(np.concatenate([a, b])[: np.argmax(b)])


def solves(a, b):
    return np.linalg.solve(W + np.diag(a), b)


CASES = {
    layer: (A, B),
    newton: (SMALL,),
    branching: (SMALL,),
    guarded_lookup: (SMALL,),
    own_lengths: (A, B),
    solves: (A, B),
}


@pytest.mark.parametrize("f", CASES)
def test_values(f, backend):
    np.testing.assert_allclose(srcad.vmap(f, backend=backend)(*CASES[f]), looped(f, *CASES[f]))


@pytest.mark.parametrize("f", CASES)
def test_gradients_in_both_orders(f):
    def scalar(*args):
        return np.sum(np.sin(f(*args)))

    expected = looped(srcad.grad(scalar, backend="numpy"), *CASES[f])
    each = srcad.vmap(srcad.grad(scalar), backend="numpy")
    np.testing.assert_allclose(each(*CASES[f]), expected, atol=1e-12)
    total = srcad.grad(lambda *args: srcad.vmap(scalar)(*args).sum(), backend="numpy")
    np.testing.assert_allclose(total(*CASES[f]), expected, atol=1e-12)


def test_axes_follow_containers(backend):
    @dataclasses.dataclass
    class Pair:
        left: np.ndarray
        right: float

    def f(p, x, *, shift):
        return {"sum": p["w"] @ x + p["b"] + shift, "pair": Pair(x * 2, 1.5), "none": None}

    out_axes = {"sum": -1, "pair": Pair(0, None), "none": 0}
    batched = srcad.vmap(f, ({"w": None, "b": 1}, 0), out_axes, backend=backend)
    out = batched({"w": W, "b": B.T}, A, shift=A[:, 0])
    np.testing.assert_allclose(out["sum"], (A @ W.T + B + A[:, :1]).T)
    np.testing.assert_allclose(out["pair"].left, 2 * A)
    assert (out["pair"].right, out["none"]) == (1.5, None)


def test_nesting(backend):
    table = srcad.vmap(srcad.vmap(np.dot, (None, 0)), (0, None), backend=backend)
    np.testing.assert_allclose(table(A, B), A @ B.T)
    hessians = srcad.vmap(srcad.hessian(np.prod), backend=backend)(SMALL)
    np.testing.assert_allclose(hessians[:, 0, 1], SMALL[:, 2])


def test_effects_happen_for_each_member_in_order(backend, capsys):
    rng, log = np.random.default_rng(1), []

    def f(x):
        print(int(x))
        log.append(x * 2)
        return x + rng.normal(size=2)

    out = srcad.vmap(f, backend=backend)(np.arange(5.0))
    assert capsys.readouterr().out.split() == list("01234")
    assert log == [0, 2, 4, 6, 8]
    noise = np.random.default_rng(1).normal(size=(5, 2))
    np.testing.assert_allclose(out, np.arange(5.0)[:, None] + noise)


def test_the_arguments_are_left_alone(backend):
    def f(a, seen):
        a *= 2
        seen += 1
        return a.sum() * seen[0]

    a, seen = A.copy(), np.zeros(1)
    out = srcad.vmap(f, (0, None), backend=backend)(a, seen)
    np.testing.assert_allclose(out, 2 * A.sum(axis=1) * np.arange(1, 20))
    assert np.array_equal(a, A) and seen == 0


def test_a_member_raises(backend):
    batched = srcad.vmap(lambda s: 1.0 / float(s[0]) if s[1] > 0 else 0.0, backend=backend)
    data = np.ones((20, 2))
    data[7] = 0.0
    assert batched(data).sum() == 19
    data[7, 1] = 1.0
    with pytest.raises(ZeroDivisionError):
        batched(data)


def test_no_members(backend):
    assert srcad.vmap(layer, backend=backend)(A[:0], B[:0]).shape == (0, 6)


def test_it_pickles():
    copy = pickle.loads(pickle.dumps(srcad.vmap(layer, (0, None), backend="numpy")))
    np.testing.assert_allclose(copy(A, B[0])[3], layer(A[3], B[0]))


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda vmap: vmap(layer)(A, B[:9]), "different sizes, in `a` and `b`"),
        (lambda vmap: vmap(layer)(A, 2.0), "cannot map over argument `b`"),
        (lambda vmap: vmap(layer, (0, 2))(A, B), "axis 2 for argument `b`"),
        (lambda vmap: vmap(layer, (0,))(A, B), "has 1 entries"),
        (lambda vmap: vmap(layer, None)(A, B), "at least one array"),
        (lambda vmap: vmap(layer, (0, (0, 0)))(A, B), "same nesting"),
        (lambda vmap: vmap(layer, 0, None)(A, B), "differs between the members"),
        (lambda vmap: vmap(layer, 0, 2)(A, B), "axis 2 for a result"),
        (lambda vmap: vmap(lambda a: a[a > 0])(A), "results of one shape"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call(lambda *args: srcad.vmap(*args, backend="numpy"))


def test_axes_must_be_integers():
    with pytest.raises(TypeError, match="only integers and None"):
        srcad.vmap(layer, (0, "rows"))


def test_a_sum_that_starts_as_a_number(backend):
    def series(x, terms):
        total = 0.0
        for k in range(terms):
            total = total + x**k
        return total

    batched = srcad.vmap(series, (0, None), backend=backend)
    np.testing.assert_allclose(batched(A, 3), 1 + A + A**2)
    np.testing.assert_allclose(batched(A, 0), np.zeros(19))
    with pytest.raises((ValueError, srcad.UnsupportedError)):
        srcad.vmap(series, backend=backend)(A, np.arange(19))
