"""NumPy code among its neighbours: pandas, Numba, scikit-learn and Matplotlib."""

import importlib.util
from pathlib import Path

import numpy as np
import pytest
import run

import srcad

HERE = Path(__file__).parent
NEEDS = {"data_frames": "pandas", "numba_kernels": "numba", "validated_models": "sklearn"}
FILES = [HERE / f"{name}.py" for name, need in NEEDS.items() if importlib.util.find_spec(need)]
CASES = run.load(FILES)


def marked(case):
    is_slow = case.fn.__name__ in ("metric", "gaussian_process_evidence")
    return pytest.param(case, id=case.name, marks=[pytest.mark.slow] if is_slow else [])


@pytest.mark.parametrize("backend", ["numpy", pytest.param("c", marks=pytest.mark.slow)])
@pytest.mark.parametrize("case", [marked(case) for case in CASES])
def test_case(case, backend):
    assert run.judge(case, backend) == ("pass", "")


def test_the_gradient_of_a_series_has_its_labels(backend):
    pd = pytest.importorskip("pandas")
    weights = pd.Series({"b": 2.0, "a": 3.0})

    def loss(scale, p):
        return scale * (p * weights).sum() + p["a"] ** 2

    p = pd.Series({"a": 0.5, "b": 1.5}, name="p")
    value, (d_scale, d_p) = srcad.value_and_grad(loss, (0, "p"), backend=backend)(2.0, p)
    assert (value, d_scale) == (9.25, 4.5)
    pd.testing.assert_series_equal(d_p, pd.Series({"a": 7.0, "b": 4.0}, name="p"))


def test_the_gradient_of_a_frame_has_its_labels():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"u": [1.0, 2.0], "v": [3.0, 5.0]}, index=["r", "s"])
    gradient = srcad.grad(lambda d: (d["u"] * d["v"]).sum(), backend="numpy")(frame)
    pd.testing.assert_frame_equal(gradient, frame[["v", "u"]].set_axis(["u", "v"], axis=1))


def test_a_frame_is_read_on_every_call():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"u": [1.0, 2.0]})
    gradient = srcad.grad(lambda k: (k * frame["u"]).mean(), backend="numpy")
    assert gradient(1.0) == 1.5
    frame.loc[2] = 6.0
    frame.loc[3] = np.nan
    assert gradient(1.0) == 3.0


def test_second_derivatives_through_a_series():
    pd = pytest.importorskip("pandas")
    times = pd.Series([1.0, np.nan, 2.0])
    hessian = srcad.hessian(lambda k: np.exp(k * times).sum(), backend="numpy")
    assert hessian(0.0) == pytest.approx(5.0)


def test_differentiated_values_may_be_drawn_and_saved(tmp_path):
    figure = pytest.importorskip("matplotlib.figure").Figure()
    axes, path = figure.subplots(), tmp_path / "field.txt"

    def loss(u):
        for _ in range(2):
            u = 2.0 * u
            axes.plot(u, label=f"{u[0]:.1f}")
        np.savetxt(path, u)
        return np.sum(u)

    assert srcad.grad(loss, backend="numpy")(np.ones(2)).tolist() == [4.0, 4.0]
    assert [line.get_ydata()[0] for line in axes.lines] == [2.0, 4.0]
    assert np.loadtxt(path).tolist() == [4.0, 4.0]
    with pytest.raises(srcad.UnsupportedError):
        srcad.grad(lambda u: axes.plot(u)[0].get_ydata() @ u, backend="numpy")(np.ones(2))
