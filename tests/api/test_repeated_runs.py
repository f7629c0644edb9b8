"""A call has the plain function's effects, even if it stops, fails or has its settings changed."""

import collections
import contextlib
import functools
import inspect
import re
import threading
import types

import numpy as np
import pytest
import scipy.sparse
import scipy.spatial

import srcad
from srcad.frontend import driver

X = np.array([0.7, -1.3, 2.1, 0.4, 0.9])


def opaque(text, **names):
    exec(text, names)
    return names["f"]


def value_and_grad(function):
    return srcad.value_and_grad(function, backend="numpy")


@pytest.mark.parametrize("backend", ["numpy", "c"])
def test_a_setting_that_opaque_code_changes_for_a_while(backend):
    state = types.SimpleNamespace(k=1.0, mode="plain")
    put = opaque(
        "def f(k, mode):\n log.append(k)\n state.k, state.mode = k, mode",
        state=state,
        log=(log := []),
    )

    def f(x):
        total = state.k * x[0]
        for k in range(2):
            put(3.0 + k, "double")
            total += state.k * x[1] * (2 if state.mode == "double" else 1)
            put(1.0, "plain")
        return total + state.k * x[2]

    gradient = srcad.grad(f, backend=backend)
    for _ in range(2):
        assert gradient(X).tolist() == [1.0, 14.0, 1.0, 0.0, 0.0]
    assert log == [3.0, 1.0, 4.0, 1.0] * 2


def test_a_part_of_a_tuple_that_opaque_code_changes():
    state = types.SimpleNamespace(pair=(1.0, 2.0))
    put = opaque("def f(pair):\n state.pair = pair", state=state)

    def f(x):
        first = state.pair[0]
        put((3.0, 4.0))
        second = state.pair[1]
        put((1.0, 2.0))
        return first * second * x[0]

    assert value_and_grad(f)(X)[0] == f(X)


@pytest.mark.parametrize("reads_meanwhile", [False, True])
def test_a_stack_that_opaque_code_restores_must_not_be_read_meanwhile(reads_meanwhile):
    stack = [2.0]
    push = opaque("def f():\n stack.append(3.0)", stack=stack)
    pop = opaque("def f():\n stack.pop()", stack=stack)

    def f(x):
        total = 0.0
        for value in x:
            total += stack[-1] * value
            push()
            total += stack[-1] if reads_meanwhile else 1.0
            pop()
        return total * stack[-1]

    if reads_meanwhile:
        with pytest.raises(srcad.UnsupportedError, match="opaque code has changed"):
            value_and_grad(f)(X)
    else:
        assert value_and_grad(f)(X)[0] == pytest.approx(f(X))
    assert stack == [2.0]


def test_a_logged_row_shows_its_later_changes():
    log = []

    def f(x):
        row = {"step": 1}
        log.append(row)
        row["seen"] = True
        return x[0]

    value_and_grad(f)(X)
    assert log == [{"step": 1, "seen": True}]


def test_objects_are_handed_out_as_they_are(capsys):
    def f(x):
        made = types.SimpleNamespace(a=1)
        if x[0] > 0:
            made.b = 2
        print(made, {"c": 3}.items())
        return x[0]

    value_and_grad(f)(-X)
    assert capsys.readouterr().out == "namespace(a=1) dict_items([('c', 3)])\n"


def test_a_counter_that_opaque_code_advances():
    state = types.SimpleNamespace(calls=0)
    count = opaque("def f():\n state.calls += 1", state=state)

    def f(x):
        before = state.calls
        count()
        return before * x[0] + state.calls * x[1]

    gradient = srcad.grad(f, backend="numpy")
    assert [gradient(X)[:2].tolist() for _ in range(3)] == [[0, 1], [1, 2], [2, 3]]


@pytest.mark.parametrize(
    "make, change, read",
    [
        (lambda t: scipy.spatial.Delaunay(np.c_[t, t**2]), "o.tag = 3", lambda o: o.tag),
        (lambda t: scipy.sparse.csr_array(np.diag(t)), "o.data *= 2", lambda o: o.sum()),
        (lambda t: np.array([str(len(t)), "b"]), "o[0] = 'b'", lambda o: np.sum(o == "b")),
        (lambda t: ("a " * 70 + str(len(t))).split(), "o.pop()", lambda o: o.count("5")),
    ],
)
def test_an_opaque_change_to_what_a_pure_call_made_is_repeated(make, change, read):
    mutate, unknown = opaque(f"def f(o):\n {change}"), opaque("def f():\n return 2.0")

    def f(x, t):
        made = make(t)
        mutate(made)
        return x[0] * unknown() * read(made)

    t = np.arange(5.0)
    assert value_and_grad(f)(X, t)[0] == pytest.approx(f(X, t))


def test_an_iterator_from_a_pure_call_is_not_started_again():
    unknown = opaque("def f():\n return 2.0")

    def f(x, n):
        words = re.finditer("[0-9]", str(n))
        first = float(next(words).group())
        return x[0] * first * unknown() + float(next(words).group())

    assert value_and_grad(f)(X, 37)[0] == f(X, 37)


@pytest.mark.parametrize("backend", ["numpy", "c"])
def test_an_error_inside_an_operation_keeps_the_changes_before_it(backend, capsys):
    state, table = types.SimpleNamespace(turns=0, scale=1.0, done=False), {}

    @contextlib.contextmanager
    def scaled():
        old, state.scale = state.scale, 3.0
        try:
            yield
        finally:
            state.scale = old

    def f(x, n):
        print("begun")
        table["n"] = n
        with scaled():
            for i in range(n):
                state.turns += 1
                x[i] += state.scale
        state.done = True

    x = np.zeros(5)
    with pytest.raises(IndexError):
        srcad.jit(f, backend=backend)(x, 9)
    assert vars(state) == {"turns": 6, "scale": 1.0, "done": False}
    assert (table, x.tolist(), capsys.readouterr().out) == ({"n": 9}, [3.0] * 5, "begun\n")


@pytest.mark.parametrize("signs", [(-1, 1, -1), (1, -1, -1)])
def test_a_clean_up_that_makes_the_first_change_runs_after_an_error(signs):
    state = types.SimpleNamespace(calls=0)
    checked = opaque("def f(is_bad):\n if is_bad: raise OSError\n return 1.0")

    def f(x):
        try:
            y = x * checked(bool(x[0] < 0))
        finally:
            state.calls += 1
        return y.sum()

    for calls, sign in enumerate(signs, 1):
        with pytest.raises(OSError) if sign < 0 else contextlib.nullcontext():
            value_and_grad(f)(sign * X)
        assert state.calls == calls


def test_opaque_code_that_fails_runs_once():
    state = types.SimpleNamespace(calls=0)
    fail = opaque("def f():\n log.append(1)\n raise OSError", log=(log := []))

    def f(x):
        state.calls += 1
        fail()
        return x[0]

    with pytest.raises(OSError):
        value_and_grad(f)(X)
    assert (state.calls, log) == (1, [1])


def test_what_only_some_paths_store():
    state, table = types.SimpleNamespace(), {}

    def f(x):
        if x[0] > 0:
            state.seen = table["seen"] = 1 if x[1] < 0 else 2.5
        return x[0]

    value_and_grad(f)(-X)
    assert (vars(state), table) == ({}, {})
    value_and_grad(f)(X)
    assert repr((vars(state), table)) == "({'seen': 1}, {'seen': 1})"


def test_a_cache_that_the_function_makes():
    def f(x):
        calls = []

        @functools.lru_cache(maxsize=2)
        def double(k):
            calls.append(k)
            return 2.0 * k

        total = sum(double(k) for k in (1, 2, 1, 3, 2, 3, 1))
        return total * len(calls) + double(x[0])

    value, gradient = value_and_grad(f)(X)
    assert (value, gradient[0]) == (f(X), 2.0)


def test_a_cache_beside_a_counter():
    state, world = types.SimpleNamespace(calls=0), types.SimpleNamespace(gain=2.0)
    gain = functools.cache(lambda: world.gain)
    calls = functools.cache(lambda k: 1.0 * state.calls)
    shared = functools.cache(lambda: types.SimpleNamespace(weight=1.0))
    unknown = opaque("def f():\n return 1.0")

    def f(x):
        state.calls += 1
        return x[:4] @ np.array([gain(), shared().weight, calls(0), state.calls * unknown()])

    gradient = srcad.grad(f, backend="numpy")
    assert gradient(X)[:4].tolist() == [2.0, 1.0, 1.0, 1.0]
    world.gain, shared().weight = 5.0, 7.0
    assert gradient(X)[:4].tolist() == [2.0, 7.0, 1.0, 2.0]


def test_a_cache_with_a_float_that_only_a_run_knows():
    world = types.SimpleNamespace(gain=2.0)
    scaled = functools.cache(lambda t: world.gain * t)
    of_constant = value_and_grad(lambda x, t: scaled(t) * x)
    of_variable = value_and_grad(lambda t: scaled(t))
    assert of_constant(1.0, 3.0) == (6.0, 6.0)
    assert of_variable(4.0) == (8.0, 2.0)
    world.gain = 5.0
    assert [of_constant(1.0, t)[1] for t in (3.0, 1.0)] == [6.0, 5.0]
    assert of_variable(2.0) == (10.0, 5.0)
    with pytest.raises(srcad.UnsupportedError, match="no longer gives"):
        of_variable(4.0)


def test_a_cached_answer_from_before_a_stored_float_is_refused():
    model = types.SimpleNamespace(level=1.0)
    scaled = functools.cache(lambda k: model.level * k)

    def f(x):
        model.level = x[0]
        return scaled(2)

    assert value_and_grad(f)(X)[1][0] == 2.0
    with pytest.raises(srcad.UnsupportedError, match="no longer gives"):
        value_and_grad(f)(-X)


def test_a_function_that_proves_too_late_to_be_opaque_is_refused_at_its_line():
    table = {"a": 2.0, "b": 3.0}
    names = opaque("def f(n):\n return ['a', 'b'][:n]")

    def weight(n):
        found = list(names(n))
        assert eval("True")
        return table[found[0]]

    def f(x):
        return weight(2) * x[0]

    with pytest.raises(srcad.UnsupportedError, match="can only run as plain Python") as caught:
        value_and_grad(f)(X)
    assert "`eval`" in caught.value.reason
    assert caught.value.position.function == "weight"


FAIL = opaque("def f():\n raise RuntimeError")


def test_a_lock_is_released_if_the_first_call_fails():
    lock = threading.Lock()

    def f(x):
        with lock:
            return x[0] * FAIL()

    with pytest.raises(RuntimeError):
        value_and_grad(f)(X)
    assert not lock.locked()


def test_a_first_call_that_fails_keeps_its_changes():
    state = types.SimpleNamespace(calls=0, weights=None)

    def f(x):
        state.calls += 1
        if state.weights is None:
            state.weights = np.random.default_rng(0).normal(size=2)
        return x[0] * FAIL()

    for calls in (1, 2):
        with pytest.raises(RuntimeError):
            value_and_grad(f)(X)
        assert state.calls == calls and state.weights is not None


def test_a_call_that_is_certain_to_raise_keeps_what_it_has_computed():
    state = types.SimpleNamespace(steps=0, last=None)

    def f(x):
        for _ in range(int(10 * x[3])):
            state.steps += 1
        state.last = [2 * x[1]]
        raise ValueError

    with pytest.raises(ValueError):
        value_and_grad(f)(X)
    assert (state.steps, state.last) == (4, [2 * X[1]])


def test_a_field_of_an_opaque_result_hides_the_method_of_tuples():
    def f(x):
        return x[0] * (inspect.getframeinfo(inspect.currentframe(), context=1).index + 2)

    assert value_and_grad(f)(X)[1][0] == 2.0


def test_an_error_inside_checkpoints_keeps_the_changes_before_it():
    state = types.SimpleNamespace(steps=0)

    def f(x):
        for k in srcad.checkpointed(range(9)):
            state.steps += 1
            x = x * x[k]
        return x[0]

    with pytest.raises(IndexError):
        value_and_grad(f)(X)
    assert state.steps == len(X) + 1


def test_changes_that_an_error_would_lose_are_refused():
    state = types.SimpleNamespace(calls=0)

    def f(x, k):
        state.buffer = buffer = np.ones(2)
        state.calls += 1
        try:
            return x[k]
        finally:
            state.calls += 1
            buffer[0] = 0.0

    with pytest.raises(srcad.UnsupportedError, match="cannot keep the changes"):
        srcad.jit(f, backend="numpy")(X, 7)


def test_entries_that_opaque_code_changes_are_not_read_stale():
    double, count = opaque("def f(A):\n A.data *= 2"), opaque("def f(A):\n return A.nnz")

    def f(x, action):
        matrix = scipy.sparse.eye_array(4).tocsr()
        entries = matrix.data
        action(matrix)
        return entries[0] * x[0]

    assert value_and_grad(f)(X, count)[0] == X[0]
    with pytest.raises(srcad.UnsupportedError, match="took from it earlier"):
        value_and_grad(f)(X, double)


def test_a_function_is_not_given_the_answer_of_its_namesake():
    def tripled(depth):
        if depth == 0:
            return eval("1.0")
        inner = 3 * tripled(depth - 1)  # noqa: F841
        return eval("inner")

    with pytest.raises(srcad.UnsupportedError, match="can only run as plain Python"):
        value_and_grad(lambda x: tripled(2) * x[0])(X)


def test_a_call_that_has_run_whole_is_not_followed_as_well(capsys):
    @contextlib.contextmanager
    def announced():
        print("in")
        yield

    @announced()
    def doubled(a):
        return 2 * a

    def f(x):
        factor = doubled(3.0)
        return doubled(factor * x[0])

    assert value_and_grad(f)(X)[1][0] == 12.0
    assert capsys.readouterr().out.split() == ["in", "in"]


@pytest.mark.parametrize("view", ["keys", "values", "items"])
def test_views_of_a_dict_that_opaque_code_has_made(view):
    made = opaque("def f():\n return {3: 5, 2: 4}")

    def f(x):
        entries = made()
        assert list(entries)  # from here on its class is known
        return np.sum(sorted(getattr(entries, view)())[0]) * x[0]

    assert value_and_grad(f)(X)[1][0] == {"keys": 2.0, "values": 4.0, "items": 6.0}[view]


def test_a_key_that_the_data_decides_may_be_used_often():
    table = {0: 2.0, 1: 3.0}

    def one_key(x):
        k = int(x[0] > 0)
        return ({k: x[1]}[k] + {k: x[2]}[k] + {k: x[3]}[k]) * table[k]

    compiled = value_and_grad(one_key)
    assert compiled(X)[1].tolist() == [0.0, 3.0, 3.0, 3.0, 0.0]
    assert compiled(-X)[1].tolist() == [0.0, 2.0, 2.0, 2.0, 0.0]


def test_only_refusals_count_towards_the_limit_on_readings(monkeypatch):
    def many_keys(x):
        a, b, c, d = int(x[0]), int(x[1]), int(x[2]), int(x[3])
        return sum({a: x[0], b: x[1], c: x[2], d: x[3]}.values())

    def refused_on_paths_not_taken(x):
        if x[0] > 5:
            return eval("x[0]")
        if x[1] > 5:
            return eval("x[1]")
        return x[2]

    assert value_and_grad(refused_on_paths_not_taken)(X)[0] == X[2]
    monkeypatch.setattr(driver, "MANY_REFUSALS", 1)
    monkeypatch.setattr(driver, "MANY_STEPS", 0)
    assert value_and_grad(many_keys)(X)[1].tolist() == [0.0, 1.0, 1.0, 1.0, 0.0]
    with pytest.raises(srcad.UnsupportedError, match="eval"):
        srcad.grad(refused_on_paths_not_taken, backend="numpy")(X)


def test_a_second_run_adds_no_second_member_to_a_set_or_a_counter():
    seen, tally, weights = set(), collections.Counter(), np.array([0.0, 1.0, 4.0])

    def f(x):
        seen.add(len(seen))
        tally["calls"] += 1
        squares = np.zeros(3)
        for k in range(3):
            squares[k] = x[k] * weights[k]
        return np.sum(np.sqrt(squares)) * len(seen) * tally["calls"]

    value, gradient = srcad.value_and_grad(f, backend="numpy")(np.ones(3))
    assert (value, gradient.tolist(), seen, tally) == (3, [0, 0.5, 1], {0}, {"calls": 1})
