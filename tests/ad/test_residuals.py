"""What the reverse sweep saves of the forward one, with and without checkpoints."""

import numpy as np
from handmade import VECTOR, find, gradient, iterate, run, total

from srcad import ops
from srcad.ir.primitive import Effect
from srcad.ir.types import INT

X = np.array([0.5, -1.5, 2.0])


def looped(step):
    return gradient(lambda x, n: total(iterate(n, lambda i, y: step(y), x)), VECTOR, INT)


def taped(function):
    """What is saved on each turn of a loop."""
    return [value for op in find(function, ops.Loop) for value in ops.LoopParts(op).collected]


def taped_arrays(function):
    return [value for value in taped(function) if value.is_array]


def test_a_linear_loop_saves_no_array():
    function = looped(lambda y: y * 2.0)
    assert taped_arrays(function) == []
    assert run(function, X, 3).tolist() == [8.0] * 3


def test_what_is_cheap_is_recomputed_from_one_saved_array():
    function = looped(lambda y: (y + 1.0) * (y - 1.0))
    assert len(taped_arrays(function)) == 1
    np.testing.assert_allclose(run(function, X, 2), 4 * X * (X**2 - 1))


def test_writes_of_single_entries_are_undone_and_no_array_is_saved():
    def sweep(x):
        def step(i, value):
            ops.store(x, [i], total(x * x))
            return value

        iterate(2, step, total(x))
        return ops.index(x, [1])

    function = gradient(sweep, VECTOR)
    assert taped(function) and taped_arrays(function) == []
    np.testing.assert_allclose(run(function, X), 4 * (X @ X) * X + X * [0, 2, 2])


def sines(y):
    for _ in range(4):
        y = ops.apply("sin", ops.matmul(y, y) * y)
    return y


def checkpointed(step):
    def marked(y):
        ops.checkpoint(True)
        result = step(y)
        ops.checkpoint(False)
        return result

    return marked


def test_a_checkpoint_saves_only_its_input():
    plain, lean = looped(sines), looped(checkpointed(sines))
    assert len(taped(lean)) == 1 < len(taped(plain))
    assert not find(lean, ops.Checkpoint)
    np.testing.assert_allclose(run(lean, X / 2, 2), run(plain, X / 2, 2))


def test_a_checkpoint_does_not_repeat_an_effect(capsys):
    def noisy(y):
        ops.callback(print, ["turn"], effect=Effect.ORDERED)
        return y * y

    np.testing.assert_allclose(run(looped(checkpointed(noisy)), X, 2), 4 * X**3)
    assert capsys.readouterr().out.split() == ["turn", "turn"]
