"""Each example at a small size. The MPI one is run with the distributed tests."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris

EXAMPLES = Path(__file__).parents[2] / "examples"


def example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


def test_digits(capsys):
    assert example("digits")["main"](epochs=5) > 0.9
    printed = capsys.readouterr().out
    assert "digits.py:" in printed
    assert "agrees with the tape" in printed


@pytest.mark.slow
def test_ode_calibration(tmp_path):
    module = example("ode_calibration")
    rates, errors = module["main"](samples=30, plot=tmp_path / "fit.png")
    assert np.all(np.abs(rates - module["TRUE_RATES"]) < 3 * errors)
    assert np.all(errors < 0.05 * rates)
    assert (tmp_path / "fit.png").stat().st_size > 0


def test_wave_inversion(tmp_path):
    main = example("wave_inversion")["main"]
    before, after = main(cells=60, iterations=40, plot=tmp_path / "speed.png")
    assert after < before / 5
    assert (tmp_path / "speed.png").stat().st_size > 0


def test_maximum_likelihood(tmp_path):
    estimates, errors = example("maximum_likelihood")["main"](plot=tmp_path / "density.png")
    # The short petals are one species, so well apart from the rest that textbook formulas hold.
    short = load_iris().data[:50, 2]
    assert_allclose(estimates[[0, 1, 3]], [1 / 3, short.mean(), short.std()], rtol=0.01)
    assert_allclose(errors[:2], [np.sqrt(2 / 9 / 150), short.std() / np.sqrt(50)], rtol=0.01)
    assert (tmp_path / "density.png").stat().st_size > 0


def test_softmax_cross_entropy():
    extreme_error, batch_error = example("softmax_cross_entropy")["main"]()
    assert extreme_error < 1e-14
    assert batch_error < 1e-10


def test_reaction_diffusion(capsys):
    assert example("reaction_diffusion")["main"](cells=8, duration=1.0) < 1e-4
    assert "SciPy's differences" in capsys.readouterr().out
