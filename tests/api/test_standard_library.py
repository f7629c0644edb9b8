"""Helpers of the standard library, stand-ins and patches, against the plain function."""

import collections
import contextlib
import copy
import dataclasses
import functools
import io
import itertools
import logging
import math
import operator
import statistics
import sys
import types
import warnings
from unittest import mock

import numpy as np
import pytest
import scipy.linalg
import scipy.stats
from listing import Listing
from test_handed_on_values import X, compare

import srcad

PROGRAMS, REFUSED = Listing(), []
program = PROGRAMS.add


def refused(reason):
    return lambda function: REFUSED.append((function, reason))


def jit(function):
    return srcad.jit(function, backend="numpy")


@program
def exit_stack(x):
    state = types.SimpleNamespace(gain=1.0)
    with contextlib.ExitStack() as stack:
        stack.callback(setattr, state, "gain", x[0])
        stack.callback(setattr, state, "gain", 3.0)
        stack.enter_context(contextlib.suppress(ValueError))
        if x[0] > 1:
            raise ValueError
        state.shift = x[2]
    return x[1] * state.gain + getattr(state, "shift", 0.0)


@program
def groups(x):
    return sum(sum(run) ** 2 * (1 + sign) for sign, run in itertools.groupby(x, lambda v: v > 0))


@program
def groups_that_have_been_passed_are_empty(x):
    runs = list(itertools.groupby([("a", x[0]), ("b", x[1])], lambda row: row[0]))
    return x[2] + sum(value for _, run in runs for _, value in run)


@program
def averages(x):
    spreads = statistics.stdev(x) + statistics.pstdev(v * v for v in x)
    return (
        statistics.mean(x) * statistics.variance(list(x)) + statistics.pvariance(x, 0.1) + spreads
    )


@program
def slices_of_a_long_list(x):
    items = list(x)
    items[1:3] = [x[0] ** 2]
    items[::2] = items[::2][::-1]
    items[5:2] = x[:2]
    return np.array(items) @ np.arange(10)


@program
def local_dispatch(x):
    @functools.singledispatch
    def size(value):
        return 2 * value

    @size.register
    def _(value: tuple):
        return 5 * value[0]

    size.register(list, lambda value: 3 * value[0])
    return size(x[0]) + size([x[1]]) + size((x[2],))


@program
def deep_copies_in_and_after_a_loop(x):
    a, b, total = x * 1, x * 2, 0.0
    for value in x:
        first, second = copy.deepcopy((a, b))
        first[0] = 5.0
        total += second[0]
        a = a * 1.1
        if value > 1:
            b = a
    first, second = copy.deepcopy((a, b))
    first[1] = 5.0
    return total + second[1]


@program
def attributes_of_stand_ins(x):
    queue, frozen = collections.deque([x[0]]), scipy.stats.norm(x[0])
    found = [hasattr(queue, name) for name in ("_items", "__reversed__")]
    found += [hasattr(frozen, name) for name in ("pdf", "loc", "a")]
    found.append(hasattr(np.where(x[0] > 0, x[1], x[2]), "__len__"))
    found.append(type(collections.OrderedDict().keys()) is type({}.keys()))
    return x[0] * sum(2**k * flag for k, flag in enumerate(found))


@program
def changed_answer_of_a_new_key(x):
    scaled = functools.cache(lambda t: t * np.ones(2))
    answer = scaled(x[0])
    answer[0] = 5.0
    return answer.sum() * scaled(x[1]).sum()


@pytest.mark.parametrize("function", PROGRAMS)
def test_program(function):
    compare(function)


@refused("groupby")
def stale_group(x):
    runs = list(itertools.groupby([("a", x[0]), ("b", x[1])], operator.itemgetter(0)))
    return sum(value for _, run in runs for _, value in run)


@refused("float")
def printed_number(x):
    with contextlib.redirect_stdout(io.StringIO()) as text:
        print(x[0])
    return float(text.getvalue()) * x[1]


@refused("no rule")
def number_in_a_warning(x):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.warn(str(x[0]), stacklevel=1)
    return float(str(caught[0].message)) * x[1]


@functools.cache
def wrapped(value):
    return [value]


@refused("which a cache holds")
def changed_answer(x):
    wrapped(x[0]).append(1.0)
    return sum(wrapped(x[0]))


@refused("which a cache holds")
def changed_answer_of_a_local_cache(x):
    scaled = functools.cache(lambda t: t * np.ones(2))
    scaled(x[0])[0] = 5.0
    return scaled(x[0]).sum()


class Talkative:
    shown, is_dirty = 0, False

    def __repr__(self):
        self.shown += 1
        return "talkative"

    def __del__(self):
        if self.is_dirty:
            print("dropped")


@refused("__repr__")
def message_with_a_list(x):
    item = Talkative()
    item.shown = 0
    logging.getLogger(__name__).warning("%s", [item])
    return x[0] * item.shown


@refused("__del__")
def finaliser_that_prints(x):
    item = Talkative()
    item.is_dirty = True
    return x[0]


@pytest.mark.parametrize("function, reason", REFUSED)
def test_refusal(function, reason):
    with pytest.raises(srcad.UnsupportedError, match=reason):
        srcad.grad(function, backend="numpy")(X)


@pytest.mark.parametrize(
    "use",
    [
        lambda x: np.array([0.0, *[v for v in x.astype(np.float32) if v > 0][:2]]),
        lambda x: np.array([0.5 if x[0] > 0 else np.float32(2), np.float32(1)]),
        lambda x: np.array(collections.deque([max(3, v) for v in x])),
        lambda x: scipy.linalg.toeplitz([max(3, v) for v in x[:2]]),
        lambda x: np.r_["0", [max(3, x[0])], 0 : max(2, x[0])],
        lambda x: str([max(3.0, v) for v in x]),
    ],
)
def test_a_list_keeps_the_types_of_its_numbers(use):
    assert repr(jit(use)(X)) == repr(use(X))


def test_what_leaves_keeps_its_order():
    def f(x):
        numbers, state = set(range(40)), types.SimpleNamespace()
        numbers.difference_update(set(range(40)) - {1, 8, 33})
        if x[0] > 0:
            state.a, state.b = 1, 2
        else:
            state.b, state.a = 1, 2
        return numbers, state

    compiled = jit(f)
    for x in (X, -X):
        assert repr(compiled(x)) == repr(f(x))


@pytest.mark.parametrize("part", [lambda u: u, lambda u: u[1:]])
def test_a_log_sees_writes_under_other_names(part, backend):
    def run(x, log):
        u, old = x * 1, x * 2
        for value in x:
            old[1] = value
            u, old = old + 1 if value > 0 else old, u
            log.append(part(u))
        u[2] = 9.0

    run(X, expected := [])
    srcad.jit(run, backend=backend)(X, log := [])
    np.testing.assert_array_equal(log, expected)


@dataclasses.dataclass
class Settings:
    gain: float = 2.0


def reads_modules(x):
    try:
        from optional_settings import shift
    except ImportError:
        shift = 0.0
    return np.exp(x[0]) * math.pi + Settings().gain + shift


@pytest.mark.parametrize(
    "patch",
    [
        mock.patch("numpy.exp", lambda v, real=np.exp: 2 * real(v)),
        mock.patch("math.pi", 3.0),
        mock.patch.object(Settings, "__init__", lambda self: setattr(self, "gain", 5.0)),
        mock.patch.dict(sys.modules, optional_settings=types.ModuleType("optional_settings")),
    ],
)
def test_a_patch_is_noticed(patch):
    compiled, usual = jit(reads_modules), reads_modules(X)
    assert compiled(X) == usual
    with patch:
        if "optional_settings" in sys.modules:
            sys.modules["optional_settings"].shift = 1.0
        assert compiled(X) == reads_modules(X) != usual
    assert compiled(X) == usual
