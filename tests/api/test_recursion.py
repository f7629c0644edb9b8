"""One program serves every depth of a recursion, in every mode, up to the stated limits."""

import numpy as np
import pytest

import srcad
from srcad.passes.functions import stack_machine


def decay(x):
    return x * x if x[0] < 1 else np.sin(x) + decay(0.8 * x)


def unrolled_decay(x):
    total = np.zeros_like(x)
    while x[0] >= 1:
        total, x = total + np.sin(x), 0.8 * x
    return total + x * x


def countdown(x, n):
    return x if n == 0 else countdown(x, n - 1) + x


X = np.array([9.0, 2.0, -1.0])
ROWS = np.array([X, 0.1 * X, 3 * X])
MODES = {
    "jvp": lambda f: srcad.jvp(f, (X,), (X,), backend="numpy")[1],
    "hvp": lambda f: srcad.hvp(lambda x: np.sum(f(x) ** 2), backend="numpy")(X, X),
    "jacobian": lambda f: srcad.jacobian(f, backend="numpy")(X),
    "sparse": lambda f: srcad.jacobian(f, sparse=True, backend="numpy")(X).toarray(),
    "vjp": lambda f: srcad.vjp(f, X, backend="numpy")[1](X)[0],
    "vmap": lambda f: srcad.vmap(srcad.grad(lambda x: f(x)[1]), backend="numpy")(ROWS),
}


@pytest.mark.parametrize("mode", MODES)
def test_each_mode_agrees_with_a_loop(mode):
    np.testing.assert_allclose(MODES[mode](decay), MODES[mode](unrolled_decay))


def test_one_program_serves_every_depth_up_to_the_limit(backend):
    gradient = srcad.grad(countdown, backend=backend)
    for depth in (500, 3, stack_machine.MAX_DEPTH - 1):
        assert gradient(0.5, depth) == depth + 1
    assert len(gradient._dispatcher.variants) == 1
    with pytest.raises(srcad.UnsupportedError, match="`countdown` is more than 20,000 calls deep"):
        gradient(0.5, stack_machine.MAX_DEPTH)


def test_jit_writes_into_the_callers_array():
    def fill(a, level):
        a += level
        if len(a) > 1 and level < a[0] + 1:
            fill(a[: len(a) // 2], level + 1)
            fill(a[len(a) // 2 :], level + 2)

    got, wanted = np.zeros(37), np.zeros(37)
    srcad.jit(fill, backend="numpy")(got, 1.0)
    fill(wanted, 1.0)
    np.testing.assert_array_equal(got, wanted)


def test_prints_keep_their_order(capsys):
    def walk(x):
        print("down", x)
        y = 2 * walk(x - 1) if x > 0 else x
        print("up", x)
        return y

    walk(5.5)
    wanted = capsys.readouterr().out
    assert srcad.grad(walk, backend="numpy")(5.5) == 2**6
    assert capsys.readouterr().out == wanted


def test_a_gradient_inside_a_recursion():
    def descend(x):
        return x if x < 0.5 else descend(x - 0.1 * srcad.grad(lambda y: y * y)(x))

    assert srcad.grad(descend, backend="numpy")(2.0) == pytest.approx(0.8**7)
