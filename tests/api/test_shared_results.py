"""What opaque code hands over or keeps is one object, whichever side changes it."""

import collections
import types

import numpy as np
import pytest

import srcad

X = np.array([0.7, -1.3, 2.1])


def opaque(text):
    names = {"np": np, "types": types, "held": []}
    exec(text, names)
    return types.SimpleNamespace(**names)


CODE = """
def make(): return types.SimpleNamespace(u=np.ones(3), sizes=[1, 2])
def wrap(u): return types.SimpleNamespace(u=u)
def step(state):
    state.u += 1
    return state.u[1]
def history(): return held
def fresh(): return [1.0]
def double(terms): terms[0] *= 2
def first(terms): return terms[0]
def call(function): return function()
def numbers(): return {1.0, 2.0}
"""
lib = opaque(CODE)


def write_to_a_part(x):
    state = lib.make()
    state.u[0] = 5.0
    state.sizes.reverse()
    return x[state.sizes[0]] * state.u.sum()


def part_that_changes_later(x):
    state = lib.make()
    u = state.u
    return lib.step(state) * (u @ x)


def list_that_its_giver_holds(x):
    lib.history().clear()
    lib.history().append(2.0)
    return x[0] * lib.history()[0]


def list_that_nothing_else_holds(x):
    terms = lib.fresh()
    terms.append(x[0])
    return sum(terms) * x[1] * len(lib.fresh())


def truth_of_an_opaque_container(x):
    pending, total = lib.numbers(), 0.0
    while pending:
        total += pending.pop() * x[0]
    return total * lib.fresh()[0]


def list_that_is_only_passed_on(x):
    terms = lib.fresh()
    lib.double(terms)
    return x[0] * lib.first([2.0]) * lib.first(terms)


def closure_that_opaque_code_calls(x):
    u = np.ones(3)

    def put():
        u[0] = 4.0
        return 2.0

    return lib.call(put) * (u @ x)


def array_that_opaque_code_keeps(x):
    u = np.ones(3)
    state, total = lib.wrap(u), 0.0
    for value in x:
        total += lib.step(state) * u[0] * value
        u[1] *= 2
    return total


@pytest.mark.parametrize(
    "function",
    [
        write_to_a_part,
        part_that_changes_later,
        list_that_its_giver_holds,
        list_that_nothing_else_holds,
        truth_of_an_opaque_container,
        list_that_is_only_passed_on,
        closure_that_opaque_code_calls,
        array_that_opaque_code_keeps,
    ],
)
def test_the_first_call_is_right(function, backend):
    value, gradient = srcad.value_and_grad(function, backend=backend)(X)
    assert value == pytest.approx(function(X))
    assert gradient == pytest.approx([function(X + step) - value for step in np.eye(3)])


def test_a_captured_array_that_opaque_code_changes(backend):
    state = lib.make()
    u = state.u

    def f(x):
        before = u @ x
        return before * lib.step(state) + u @ x

    value, gradient = srcad.value_and_grad(f, backend=backend)(X)
    assert (value, u.tolist()) == (pytest.approx(4 * X.sum()), [2.0] * 3)
    assert gradient.tolist() == [4.0] * 3


def test_a_reshape_of_a_result_outlasts_an_unrelated_call():
    def f(x):
        weights = lib.call(lambda: np.arange(6.0)).reshape(3, 2).T.ravel()
        return lib.fresh()[0] * (weights[:3] @ x)

    assert srcad.grad(f, backend="numpy")(X).tolist() == [0.0, 2.0, 4.0]


def test_a_log_that_opaque_code_cannot_reach_follows_later_writes():
    log = []

    def f(x):
        u = x * lib.fresh()[0]
        for _ in x:
            log.append(u)
            u *= 2
        return u.sum()

    assert srcad.grad(f, backend="numpy")(X).tolist() == [8.0] * 3
    assert np.array_equal(log, [8 * X] * 3)


def test_a_differentiated_value_cannot_go_into_a_shared_array():
    def f(x):
        state = lib.make()
        state.u[0] = x[0]
        return state.u.sum() * x[1]

    with pytest.raises(srcad.UnsupportedError, match="an array that opaque code holds"):
        srcad.grad(f, backend="numpy")(X)


def test_a_write_reaches_the_item_that_a_branch_has_fetched():
    queue = collections.deque([np.ones(2), np.ones(2)])

    def f(x):
        chosen = queue[0] if x[0] > 0 else queue[1]
        chosen[0] += 1
        return queue[0][0]

    compiled = srcad.jit(f, backend="numpy")
    assert [compiled(x) for x in (X, -X, X)] == [2, 2, 3]
    assert queue[1][0] == 2


def test_a_write_reaches_the_item_of_an_array_of_objects():
    box, u = np.empty((), object), np.ones(2)
    box[()] = u

    def f():
        box.item()[0] += 1
        return box.item()[0]

    compiled = srcad.jit(f, backend="numpy")
    assert [compiled(), compiled(), u[0]] == [2, 3, 3]


def test_a_generator_with_effects_waits_until_it_is_asked(capsys):
    def doublings(x):
        while True:
            print("turn")
            x *= 2
            yield x

    x = np.ones(2)
    items = srcad.jit(doublings, backend="numpy")(x)
    assert not capsys.readouterr().out
    assert next(items) is x
    assert x.tolist() == [2.0, 2.0]


def test_an_iterator_that_is_returned_twice_is_one():
    first, second = srcad.jit(lambda x: ((2 * v for v in x),) * 2, backend="numpy")(np.arange(2.0))
    assert (next(first), next(second)) == (0.0, 2.0)


def test_a_returned_view_of_a_dict_is_live():
    table = {"a": 1.0}
    values = srcad.jit(lambda table: table.values(), backend="numpy")(table)
    table["b"] = 2.0
    assert list(values) == [1.0, 2.0]


def test_views_from_einsum_and_reshape_outlive_the_call():
    z = np.zeros((2, 2), complex)
    views = srcad.jit(lambda z: (np.einsum("ii->i", z), z.imag.reshape(4)), backend="numpy")(z)
    z[1, 1] = 2j
    assert [view.tolist() for view in views] == [[0, 2j], [0, 0, 0, 2]]


def test_a_log_holds_the_argument_itself_and_one_array_once():
    log = []

    def f(x):
        y = 2 * x
        log.append(x)
        for _ in x:
            log.append(y)
        return np.sum(y)

    x = np.ones(5)
    srcad.grad(f, backend="numpy")(x)
    assert log[0] is x
    assert log[1] is log[-1]
