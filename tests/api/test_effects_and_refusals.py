"""Effects happen once and in order; errors and refusals quote the user's line."""

import io
import logging
import random
import struct
import traceback

import numpy as np
import pytest
from numpy.testing import assert_allclose
from tqdm import tqdm, trange

import srcad

X = np.array([0.3, -1.2, 0.8, 2.0, 0.5])


def without_source(text, name):
    namespace = {"np": np}
    exec(text, namespace)
    return namespace[name]


def test_printing_and_logging(backend, capsys, caplog):
    def f(x):
        total = 0.0
        for i in range(2):
            total += x[i] ** 2
            print(f"{i}: {total:.2f}", x[:1], sep=" | ")
        logging.getLogger("model").warning("total %.2f", total)
        return total

    g = srcad.grad(f, backend=backend)
    for _ in range(2):
        g(X)
        assert capsys.readouterr().out == "0: 0.09 | [0.3]\n1: 1.53 | [0.3]\n"
    assert caplog.messages == ["total 1.53"] * 2


def test_draws_follow_the_generators_own_stream(backend):
    def f(x, rng):
        return sum(np.sum(x * rng.standard_normal(len(x))) * rng.integers(1, 9) for _ in range(3))

    ours, theirs = np.random.default_rng(1), np.random.default_rng(1)
    for _ in range(2):
        value, gradient = srcad.value_and_grad(f, backend=backend)(X, ours)
        assert_allclose([value, gradient @ X], f(X, theirs))


def test_global_generators(backend):
    def f(x):
        return np.sum(x * np.random.rand(len(x))) * random.random()

    results = []
    for function in (f, lambda x: srcad.grad(f, backend=backend)(x) @ x):
        np.random.seed(3)
        random.seed(3)
        results.append([function(X), function(X)])
    assert_allclose(*results)


def test_opaque_code_runs_once_while_its_types_are_learnt(backend):
    calls = []
    table = without_source(
        "def table(log, n):\n log(n)\n return np.arange(n) * 1.0, n % 2", "table"
    )

    def f(x):
        first, odd = table(calls.append, len(x))
        second, _ = table(calls.append, 2 + odd)
        return np.sum(x * first) * second.sum()

    assert_allclose(srcad.grad(f, backend=backend)(X), 3 * np.arange(5))
    assert calls == [5, 3]


def test_replay_notices_when_a_helper_stops_being_followed(backend):
    letters = without_source("def letters():\n return frozenset('ab')", "letters")

    def volume(names, sizes):
        product = 1
        for name in names:
            product *= sizes[name]
        return product

    def f(x):
        return np.sum(x) * volume(letters(), {"a": 2, "b": 3})

    assert_allclose(srcad.grad(f, backend=backend)(X), 6.0)


def test_opaque_code_may_write_to_constants(backend):
    double = without_source("def double(a):\n a *= 2", "double")

    def f(x, weights):
        before = np.sum(x * weights)
        double(weights)
        return before + np.sum(x * weights)

    weights = np.ones(5)
    assert_allclose(srcad.grad(f, backend=backend)(X, weights), 3.0)
    assert_allclose(weights, 1.0)


def test_counters_and_logs_outside_the_function(backend):
    calls, history = 0, []

    def f(x):
        nonlocal calls
        calls += 1
        loss = np.sum(x * x) * calls
        history.append(loss)
        return loss

    g = srcad.grad(f, backend=backend)
    for n in range(1, 6):
        assert_allclose(g(X), 2 * n * X)
    assert_allclose(history, X @ X * np.arange(1, 6))
    assert len(g._dispatcher.variants) <= 2


def test_progress_bars(backend, capsys):
    def f(x, steps):
        for _ in tqdm(range(steps), desc="stepping"):
            x = x * 2
        for _ in trange(steps):
            x = x * 0.5
        return np.sum(x)

    assert_allclose(srcad.grad(f, backend=backend)(X, 3), 1.0)
    assert "stepping: 100%" in capsys.readouterr().err


def helper(x):
    return struct.unpack("d", struct.pack("d", x))[0]


def smuggles(x):
    return helper(x * x) + x


def test_refusal_quotes_line_chain_and_way_out(backend):
    with pytest.raises(srcad.UnsupportedError) as caught:
        srcad.grad(smuggles, backend=backend)(1.5)
    text = str(caught.value)
    assert f"{__file__}:{helper.__code__.co_firstlineno + 1}, in helper (called from" in text
    assert 'struct.pack("d", x)' in text and "^^^" in text and "defvjp" in text


STASH = without_source("box = []\ndef stash(x=None):\n box.append(x)\n return box[0]", "stash")
BUMP = without_source("def bump(settings):\n settings['k'] += 1", "bump")
GROW = without_source("def grow(settings):\n settings[len(settings)] = 1", "grow")
SETTINGS = {"k": 1.0}


def through_text(x):
    return float(str(x[0])) * x[1]


def through_opaque_state(x):
    STASH(x[0])
    return STASH() * x[1]


def through_integer_bits(x):
    return np.sum(x.view(np.int64).view(np.float64) * x)


def through_a_ratio(x):
    numerator, denominator = float(x[0]).as_integer_ratio()
    return numerator / denominator * x[1]


def through_a_file(x):
    file = io.BytesIO()
    np.save(file, x)
    file.seek(0)
    return np.load(file)[0] * x[1]


def handler_needed_at_run_time(x):
    try:
        return np.sum(x[np.arange(len(x) + 1)])
    except IndexError:
        return x[0]


def opaque_change_of_what_is_read(x):
    GROW(SETTINGS)
    return x[0] * len(SETTINGS)


def opaque_change_of_a_local_dict(x):
    settings = {"k": 1.0}
    BUMP(settings)
    return x[0] * settings["k"]


def aliased_dict_changed(x):
    kept = {"v": x[0]}
    chosen = kept if x[2] > 0 else {"v": x[1]}
    chosen["v"] = chosen["v"] * 2
    return kept["v"]


def write_under_a_broadcast(x):
    y = x * 1.0
    wide = np.broadcast_to(y, (2, 5))
    y *= x
    return np.sum(wide)


def raising_errstate(x):
    with np.errstate(all="raise"):
        return np.sum(x)


def defines_a_coroutine(x):
    async def local():
        pass

    return x[0]


def runaway(x):
    return runaway(x) + 1


@pytest.mark.parametrize(
    "f",
    [
        through_text,
        through_a_ratio,
        through_a_file,
        through_opaque_state,
        through_integer_bits,
        opaque_change_of_what_is_read,
        opaque_change_of_a_local_dict,
        write_under_a_broadcast,
        raising_errstate,
        defines_a_coroutine,
        runaway,
    ],
)
def test_refused_rather_than_wrong(backend, f):
    with pytest.raises(srcad.UnsupportedError, match=f"{__file__}:\\d+, in {f.__name__}"):
        srcad.grad(f, backend=backend)(X)


@pytest.mark.parametrize(
    ("f", "slope"), [(handler_needed_at_run_time, 1), (aliased_dict_changed, 2)]
)
def test_compiled_again_for_the_path_that_a_run_takes(backend, f, slope):
    assert_allclose(srcad.grad(f, backend=backend)(X), [slope, 0, 0, 0, 0])


def test_overlapping_inputs_are_refused_only_when_written(backend):
    def f(x, work):
        work *= 2.0
        return np.sum(x * work)

    both = np.arange(10.0)
    assert_allclose(srcad.grad(f, backend=backend)(both[::2], both[1::2]), 2 * both[1::2])
    with pytest.raises(srcad.UnsupportedError, match="shares memory"):
        srcad.grad(f, backend=backend)(both[:5], both[2:7])


def test_files_may_be_read_first_and_written_last(backend, tmp_path):
    def f(x, path):
        y = x * np.load(path)
        np.save(path, y)
        return np.sum(y)

    np.save(path := str(tmp_path / "state.npy"), np.full(5, 2.0))
    assert_allclose(srcad.grad(f, backend=backend)(X, path), 2.0)
    assert_allclose(np.load(path), 2 * X)


def test_a_read_only_array_raises_only_if_the_write_happens(backend):
    def f(x, limit):
        if x[0] > limit:
            x[0] = limit
        return np.sum(x)

    g, frozen = srcad.grad(f, backend=backend), X.copy()
    frozen.flags.writeable = False
    assert_allclose(g(frozen, 1.0), 1.0)
    with pytest.raises(ValueError, match="read-only"):
        g(frozen, 0.0)
    assert g(X, 0.0)[0] == 0.0


def assigned(a, target, source):
    a[target] = a[source]
    return np.sum(a * np.arange(a.size).reshape(a.shape))


@pytest.mark.parametrize(
    "shape, target, source, is_refused",
    [
        (8, np.s_[::2], np.s_[:4], True),
        (8, np.s_[3:7], np.s_[::2], True),
        (8, np.s_[:4], np.s_[::2], False),
        (8, np.s_[1::2], np.s_[:4], False),
        ((5, 5), np.s_[1, :], np.s_[:, 3], True),
        ((5, 5), np.s_[0, :], np.s_[:, 3], False),
        ((5, 5), np.s_[:, 2], np.s_[2, :], False),
    ],
)
def test_overlapping_vectors_of_unequal_strides(shape, target, source, is_refused):
    a = np.random.default_rng(0).normal(size=shape)
    g = srcad.value_and_grad(lambda a: assigned(a, target, source), backend="numpy")
    if is_refused:
        with pytest.raises(srcad.UnsupportedError, match="shares memory"):
            g(a)
    else:
        assert_allclose(g(a)[1].ravel() @ a.ravel(), assigned(a.copy(), target, source))


def test_function_without_source():
    with pytest.raises(srcad.UnsupportedError, match="(?s)cannot find the source.*in a file"):
        srcad.grad(without_source("def f(x):\n return x", "f"))(1.0)


def reads_too_far(x, k):
    return x[k] ** 2


def test_errors_name_the_users_line(backend):
    with pytest.raises(IndexError, match=r"(?s)in reads_too_far.*return x\[k\] \*\* 2") as caught:
        srcad.grad(reads_too_far, backend=backend)(X, 9)
    if backend == "numpy":
        generated = [f for f in traceback.extract_tb(caught.tb) if f.filename.startswith("<srcad")]
        assert "x[k]" in generated[-1].line


class Diverged(Exception):
    def __init__(self, step, size):
        super().__init__(step, size)
        self.step = step


def test_the_users_own_exception(backend):
    def f(x):
        for i, v in enumerate(x):
            if v > 1:
                raise Diverged(i, size=v)
        return x[0]

    with pytest.raises(Diverged) as caught:
        srcad.grad(f, backend=backend)(X)
    assert caught.value.step == 3
