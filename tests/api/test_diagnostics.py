"""What srcad tells of its compilations, its refusals and the NaNs in a derivative."""

import io
import logging
import sys
import threading
import traceback
import warnings
import zlib

import numpy as np
import pytest
import scipy.special

import srcad
from srcad.backends import progress

X = np.array([0.0, 1.0, 2.0])
DATA = np.linspace(0.0, 1.0, 100)


def test_the_logger_says_what_changed(caplog):
    def scaled(x, options):
        return np.sum(x) * len(options["mode"])

    g = srcad.grad(scaled, backend="numpy")
    with caplog.at_level(logging.INFO, "srcad"):
        for x, mode in (X, "a"), (X, "a"), (X, "bb"), (X.astype("f4"), "bb"):
            g(x, {"mode": mode})
    first, second, third = caplog.messages
    assert "grad(scaled)" in first and "the first call" in first and "optimising" in first
    assert "the value of `options['mode']` changed (from 'a' to 'bb')" in second
    assert "`x` changed (to float32" in third


def test_a_function_that_keeps_compiling_warns_once():
    history = []

    def logged(w):
        history.append(w * w)
        return w * len(history)

    g = srcad.grad(logged, backend="numpy")
    with pytest.warns(RuntimeWarning, match="the length of `history` keeps changing") as warned:
        assert [g(0.5) for _ in range(25)] == list(range(1, 26))
    assert [warning.filename for warning in warned] == [__file__]


@pytest.mark.parametrize("batch", [slice, range])
def test_a_slice_or_a_range_is_an_input(batch, caplog):
    def loss(w, rows):
        return w * (np.sum(DATA[rows]) if type(rows) is slice else sum(DATA[i] for i in rows))

    g = srcad.grad(loss, backend="numpy")
    with caplog.at_level(logging.INFO, "srcad"), warnings.catch_warnings(action="error"):
        for k in range(0, 90, 6):
            assert g(0.5, batch(k, k + 9)) == pytest.approx(DATA[k : k + 9].sum())
    assert len(caplog.messages) == 1


class Screen(io.StringIO):
    def __init__(self, is_terminal):
        super().__init__()
        self.is_terminal, self.written = is_terminal, threading.Event()

    def isatty(self):
        return self.is_terminal

    def flush(self):
        self.written.set()


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_only_on_a_terminal(is_terminal, monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0.0)
    monkeypatch.setattr(sys, "stderr", screen := Screen(is_terminal))
    with progress.reported("grad(loss)", "the first call"):
        screen.written.wait(30 if is_terminal else 0.1)
    shown = screen.getvalue()
    assert ("compiling grad(loss)" in shown and shown.endswith(" \r")) if is_terminal else not shown


def refusal_of(f, *args):
    with pytest.raises(srcad.UnsupportedError) as caught:
        srcad.grad(f, backend="numpy")(*args)
    return caught.value


@pytest.mark.parametrize(
    "call",
    [
        lambda f: srcad.grad(f)(1.0),
        lambda f: srcad.vjp(f, 1.0),
        lambda f: srcad.jvp(f, (1.0,), (1.0,)),
    ],
)
def test_a_refusal_has_the_users_frames(call):
    def inner(x):
        return eval("x")

    def outer(x):
        return inner(x) + 1

    with pytest.raises(srcad.UnsupportedError) as caught:
        call(outer)
    frames = traceback.extract_tb(caught.value.__traceback__)
    assert [(frame.name, frame.line) for frame in frames[-2:]] == [
        ("outer", "return inner(x) + 1"),
        ("inner", 'return eval("x")'),
    ]
    assert len(frames) <= 5


def test_a_refusal_lists_each_call_that_has_no_rule():
    def loss(x):
        a = scipy.special.pro_cv(0, 1, x)
        b = scipy.special.kelvin(x * 2)[0].real
        return np.sum(a + b + scipy.special.pro_cv(0, 1, X))

    message = str(refusal_of(loss, X))
    assert (
        message.count("cannot differentiate") == 2 and "pro_cv" in message and "kelvin" in message
    )


def test_stop_gradient_is_offered_only_if_a_derivative_is_left():
    whole = refusal_of(lambda x: scipy.special.pro_cv(0, 1, x), 1.0).way_out
    part = refusal_of(lambda x: x * scipy.special.pro_cv(0, 1, x), 1.0).way_out
    assert "stop_gradient" in part and "stop_gradient" not in whole
    assert "defvjp(scipy.special.pro_cv)" in whole


def test_a_refusal_names_only_a_variable_that_it_quotes():
    def loss(x):
        q = x * 2
        pair = q, q
        return scipy.special.pro_cv(0, 1, pair[0])

    assert "`q`" not in str(refusal_of(loss, 1.0))


def test_a_call_that_may_change_a_list_is_named():
    def loss(x):
        sizes = [1, 2]
        zlib.compressobj().compress(sizes)
        return x * sizes[0]

    assert "compress" in refusal_of(loss, 1.0).reason


def entropy_and_norm(p, shift):
    entropy = -np.sum(np.where(p > 0, p * np.log(p), 0.0))
    total = 0.0
    for k in range(len(p)):
        root = np.sqrt(p[k] + shift)
        total = total + root * root * root
    return entropy + total


def test_a_nan_is_traced_past_a_harmless_one(monkeypatch, backend):
    monkeypatch.setenv("SRCAD_DEBUG_NANS", "1")
    g = srcad.grad(entropy_and_norm, backend=backend)
    np.testing.assert_allclose(g(X, 1.0), 1.5 * np.sqrt(X + 1) - [0, 1, 1 + np.log(2)])
    with pytest.raises(FloatingPointError, match=r"by this line.*\n.*\n *root = np.sqrt"):
        g(X, -0.5)
    with pytest.raises(FloatingPointError, match="came in with an argument"):
        g(X, np.nan)


def test_only_a_nan_in_the_derivative_raises(monkeypatch):
    monkeypatch.setenv("SRCAD_DEBUG_NANS", "1")
    value, slope = srcad.value_and_grad(lambda x: x + np.nan)(1.0)
    assert np.isnan(value) and slope == 1
    assert srcad.grad(lambda x: (x, x * np.nan), has_aux=True)(1.0)[0] == 1
    with pytest.raises(FloatingPointError, match="this line or its derivative"):
        srcad.grad(lambda x: np.sum(np.sqrt(x) * np.sin(np.sqrt(x))))(X)


def filtered(x, t):
    y = np.exp(-x * x)
    h = 0.0
    for i in range(len(x)):
        h = np.tanh(0.5 * h + y[i])
    for i in range(7):
        h = h * scipy.special.pro_cv(0, 1, t[i])
    return h


def test_explain_goes_line_by_line():
    report = srcad.grad(filtered, backend="c").explain(DATA, DATA)
    first = filtered.__code__.co_firstlineno
    notes = {line.line - first: "\n".join(line.notes) for line in report.lines}
    assert "threaded when large and vectorised" in notes[1] and "in kernel_" in notes[1]
    assert "neither threaded nor vectorised: a turn may use" in notes[4] and "800 bytes" in notes[4]
    assert "calls back into Python for `pro_cv`, 7 times" in notes[6]
    assert all(type(name) is str for name in report.kernels + report.host_calls)
    assert pytest.importorskip("IPython.lib.pretty").pretty(report) == str(report)


def checksum(n):
    return eval("n + 1")


def three_faults(x, n):
    a = eval("x * 2")
    b = a + 1
    c = x * 3
    checksum(n)
    for _ in range(n):
        names = exec("")
        c = c + names["x"]
    with np.errstate(all="raise"):
        c = c / x
    return b + c


@pytest.mark.parametrize("f", [three_faults, lambda x, n: 2 * three_faults(x, n)])
def test_a_refusal_lists_the_independent_faults_and_no_others(f):
    refusal = refusal_of(f, 1.0, 3)
    assert [each.position.text.strip() for each in (refusal, *refusal.others)] == [
        'a = eval("x * 2")',
        'names = exec("")',
        'with np.errstate(all="raise"):',
    ]
    assert str(refusal).count("Also refused") == 2


@pytest.mark.parametrize("kind", ["numpy floats", "pairs"])
def test_a_list_of_data_longer_than_the_limit_on_unrolling(kind):
    x = np.linspace(0.0, 1.0, 2001)
    if kind == "pairs":
        f, data = (lambda w, data: sum(w * a * b for a, b in data)), [(a, 1.0) for a in x.tolist()]
    else:
        f, data = (lambda w, data: sum(w * a for a in data)), list(x)
    assert srcad.grad(f, backend="numpy")(1.0, data) == pytest.approx(1000.5)
