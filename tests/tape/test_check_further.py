"""What `check` compares besides the gradient: values, differences and second derivatives."""

import numpy as np
import pytest

import srcad
from srcad.tape import verdict
from srcad.tape.replay import Replay

pytestmark = pytest.mark.filterwarnings("error")
X = np.array([0.3, -0.7, 1.1])


def check(f, *args, **options):
    return srcad.check(f, *args, backend="numpy", **options)


def cube(x):
    return x**3


@srcad.defvjp(cube)
def _(d_out, out, x):
    return (3.0 * d_out * x * srcad.stop_gradient(x),)


def square(x):
    return x**2


srcad.defvjp(square)(lambda d_out, out, x: (2.0 * x * d_out,))
srcad.defjvp(square)(lambda tangents, out, x: 2.1 * x * tangents[0])


def model(parameters, steps, *, rate=0.5):
    return np.sum(np.sin(parameters["w"] * rate) ** steps) * parameters["b"]


def test_second_order_passes_with_containers_and_keywords():
    point = {"w": X, "b": 0.4, "n": 3}
    report = check(model, point, 2, argnums=(0, "rate"), kwargs={"rate": 0.7}, order=2)
    assert report.method == "tape" and report.max_error < 1e-6


def test_second_order_passes_where_the_tape_cannot_follow():
    report = check(lambda x: np.sum(np.abs(np.fft.fft(x)) ** 3), X, order=2)
    assert report.method == "differences"


def test_a_rule_that_is_wrong_only_in_its_curvature_is_caught():
    check(lambda x: np.sum(cube(x)), X)
    with pytest.raises(srcad.CheckError, match=r"`hvp`.*`x\[0\]`"):
        check(lambda x: np.sum(cube(x)), X, order=2)


def test_a_wrong_forward_rule_is_caught():
    check(lambda x: np.sum(square(x)), X)
    with pytest.raises(srcad.CheckError, match="`jvp` is wrong"):
        check(lambda x: np.sum(square(x)), X, order=2)


def test_other_orders_are_refused():
    with pytest.raises(ValueError, match="order must be 1 or 2"):
        check(np.sum, X, order=3)


def test_a_wrong_value_is_caught():
    replay = Replay(lambda x: np.sum(x * x), (X,), {})
    verdict.judge_value(replay, X @ X, [2 * X], None)
    with pytest.raises(srcad.CheckError, match="the plain function gives 1.79"):
        verdict.judge_value(replay, 1.8, [2 * X], None)


def short_cut(x):
    if x == 0:
        return 0.0
    return np.sin(x)


def test_a_branch_that_hides_the_slope_is_named():
    with pytest.warns(RuntimeWarning, match=r"(?s)not with differences.*branch.*if x == 0:"):
        assert check(short_cut, 0.0).method == "tape"
    check(short_cut, 0.1)


def test_the_environment_checks_each_signature_once(monkeypatch):
    monkeypatch.setenv("SRCAD_CHECK", "1")
    checked = []
    monkeypatch.setattr(verdict, "judge_value", lambda replay, *_: checked.append(replay))
    gradient = srcad.grad(lambda x: (np.sum(np.cos(x)), x), has_aux=True, backend="numpy")
    for x in (X, 2 * X, X.astype(np.float32), X):
        gradient(x)
    assert len(checked) == 2


def test_the_environment_catches_a_wrong_rule(monkeypatch):
    def double(x):
        return 2.0 * x

    srcad.defvjp(double)(lambda d_out, out, x: (3.0 * d_out,))
    monkeypatch.setenv("SRCAD_CHECK", "1")
    with pytest.raises(srcad.CheckError):
        srcad.grad(lambda x: double(x), backend="numpy")(1.0)
