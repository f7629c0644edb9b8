"""Errors that no single operation shows: a resized container, a cause, a floating-point trap."""

import decimal
import sys
import traceback
import types
import warnings
import weakref

import numpy as np
import pytest

import srcad

X = np.array([0.7, 1.3, 2.1, 0.4, 0.9])


def jit(function):
    return srcad.jit(function, backend="numpy")


@pytest.mark.parametrize(
    "keys",
    [lambda d: d, lambda d: d.keys(), lambda d: (key for key, _ in d.items()), lambda d: iter(d)],
)
def test_a_dict_that_grows_in_a_loop(keys):
    def f(x):
        table = {"a": x[0], "b": x[1]}
        for key in keys(table):
            table[key + "'"] = x[2]
        return table["a"]

    with pytest.raises(RuntimeError, match="changed size"):
        jit(f)(X)


def test_a_dict_that_shrinks_on_some_paths():
    def f(x):
        table = {"a": x[0], "b": x[1]}
        for key in table:
            if x[0] < 0:
                del table[key]
                if x[1] < 0:
                    break
        return table["b"]

    assert jit(f)(X) == X[1] and jit(f)(-X) == -X[1]
    with pytest.raises(RuntimeError, match="changed size"):
        jit(f)(X - 1)


def test_a_set_that_grows_in_a_loop():
    def f(x):
        members = {0, 1}
        for k in members:
            members.add(k + 2)
        return x[0]

    with pytest.raises(RuntimeError, match="changed size"):
        jit(f)(X)


def test_the_cause_of_an_error():
    def look_up(x):
        try:
            return {"a": x[0]}["b"]
        except KeyError as error:
            raise ValueError("no such entry") from error

    def f(x):
        try:
            return look_up(x)
        except ValueError as error:
            return x[1] * isinstance(error.__cause__, KeyError)

    assert jit(f)(X) == X[1]
    with pytest.raises(ValueError) as raised:
        jit(look_up)(X)
    assert type(raised.value.__cause__) is KeyError


def test_a_handler_that_names_nothing_is_harmless_until_it_is_needed():
    def f(x):
        try:
            assert x[0] > 0
        except np.NoSuchError:
            return x[1]
        return x[2]

    assert jit(f)(X) == X[2]
    with pytest.raises(AttributeError):
        jit(f)(-X)


class Node:
    def __init__(self, weight, parent=None):
        self.weight, self.parent = weight, parent and weakref.ref(parent)


def test_a_weak_reference_works_while_its_object_is_held():
    def held(x):
        root = Node(x[0])
        leaf = Node(x[1], root)
        return sum(leaf.parent().weight * value for value in x)

    def dropped(x):
        leaf = Node(x[1], Node(x[0]))
        return x[2] * (leaf.parent() is None)

    assert jit(held)(X) == pytest.approx(held(X))
    with pytest.raises(srcad.UnsupportedError, match="may have died"):
        jit(dropped)(X)


def scaled_in_place(x):
    y = x - 0.7
    y /= x[0] - 0.7
    return np.sum(y)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.sum(np.log(x - 1)),
        lambda x: x[1] / (x[0] - 0.7),
        lambda x: np.sum(1 / (1 + np.exp(1000 * x))),
        lambda x: np.sum(np.exp(-1000 * x)),
        lambda x: (1e100 * x).prod(),
        scaled_in_place,
    ],
)
def test_numpy_raises_where_it_is_told_to(function):
    gradient = srcad.grad(function, backend="numpy")
    gradient(X)
    with np.errstate(all="raise"), pytest.raises(FloatingPointError):
        gradient(X)


@pytest.mark.parametrize("backend", ["numpy", "c"])
def test_only_the_functions_own_errors_raise(backend):
    def f(x):
        with np.errstate(divide="ignore"):
            quiet = np.exp(-1 / np.abs(x - x[0]))
        return np.sum(np.sqrt(x)) + np.sum(srcad.stop_gradient(quiet))

    gradient, x = srcad.grad(f, backend=backend), np.array([0.0, 1.0, 4.0])
    for _ in range(3):
        with np.errstate(divide="raise", invalid="raise"):
            assert gradient(x).tolist() == [np.inf, 0.5, 0.25]
            with pytest.raises(FloatingPointError):
                gradient(-x)
        assert np.isnan(gradient(-x)[1])


def test_seterr_inside_the_function():
    def f(x):
        before = np.seterr(invalid="raise")
        root = np.sqrt(x[0])
        np.seterr(**before)
        return root + np.isnan(np.sqrt(-x[1]))

    assert jit(f)(X) == np.sqrt(X[0]) + 1
    with np.errstate(), pytest.raises(FloatingPointError):
        jit(f)(-X)


def test_a_function_that_listens_for_warnings_gets_them():
    def count(x):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            np.log(x)
        return len(caught)

    def strict(x):
        with warnings.catch_warnings(action="error"):
            return np.sqrt(x)

    assert (jit(count)(X), jit(count)(-X)) == (0, 1)
    with pytest.raises(RuntimeWarning, match="invalid value"):
        jit(strict)(-X)


def test_a_handler_can_ask_for_its_error():
    def f(x):
        try:
            raise KeyError("gain")
        except KeyError:
            return sys.exc_info()[0], "KeyError: 'gain'" in traceback.format_exc()

    assert jit(f)(X) == (KeyError, True)


def test_decimal_arithmetic_is_done_in_its_context():
    def f(x):
        with decimal.localcontext(prec=2):
            third = decimal.Decimal(1) / decimal.Decimal(3)
        return x[0] * float(third)

    assert jit(f)(X) == f(X)


def test_a_clean_up_whose_time_is_unknown_is_refused():
    state = types.SimpleNamespace(gain=1.0)

    class Restorer:
        def __del__(self):
            state.gain = 2.0

    def gains():
        try:
            yield 1.0
        finally:
            state.gain = 2.0

    def by_finaliser(x):
        Restorer()
        return state.gain * x

    def by_generator(x):
        paused = gains()
        return next(paused) * state.gain * x

    for function, reason in [(by_finaliser, "__del__"), (by_generator, "left unfinished")]:
        with pytest.raises(srcad.UnsupportedError, match=reason):
            jit(function)(X)


def by_a_method(x):
    try:
        return x[x > 2].max()
    except ValueError:
        return x[0]


def by_a_write(x):
    kept = np.zeros(2)
    try:
        kept[:] = x[x > 1]
    except Exception:
        kept += x[0]
    return kept.sum()


def by_a_warning(x):
    with warnings.catch_warnings(action="error"):
        try:
            return np.log(x[2] - 2)
        except RuntimeWarning:
            return x[0]


@pytest.mark.parametrize("function", [by_a_method, by_a_write, by_a_warning])
def test_an_error_from_inside_an_operation_is_caught(function, backend):
    compiled = srcad.value_and_grad(function, backend=backend)
    for x in (X, X / 3, X):
        assert compiled(x)[0] == pytest.approx(function(x))
    assert compiled(X / 3)[1][0] >= 1


class Tally:
    def __init__(self):
        self.depth, self.steps, self.exits = 0, 0, 0

    def __enter__(self):
        self.depth += 1

    def __exit__(self, *details):
        print("left", self.depth, self.steps)
        self.depth -= 1
        self.exits += 1


@pytest.mark.parametrize("transform", [srcad.jit, srcad.grad])
def test_an_operation_fails_under_clean_ups_with_effects(transform, backend, capsys):
    def outcome(wrap):
        tally, table = Tally(), {"calls": 0, "ends": 0}

        def f(x, count):
            table["calls"] += 1
            total = 0.0
            try:
                with tally:
                    for k in range(count):
                        tally.steps += 1
                        total += x[k]
            finally:
                table["ends"] += 1
                print("end", table["calls"])
            return total

        function = wrap(f)
        for _ in range(2):
            function(X, 3)
            with pytest.raises(IndexError):
                function(X, 9)
        return vars(tally), table, capsys.readouterr().out

    assert outcome(lambda f: transform(f, backend=backend)) == outcome(lambda f: f)


def test_a_certain_error_keeps_the_changes_to_an_argument():
    def f(x, state):
        state.steps += 1
        raise KeyError("always")

    for transform, steps in ((srcad.jit, 1), (srcad.grad, 0)):
        state = types.SimpleNamespace(steps=0)
        with pytest.raises(KeyError):
            transform(f, backend="numpy")(X, state)
        assert state.steps == steps
