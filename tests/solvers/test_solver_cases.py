"""SciPy's solvers, splines and rotations. Compiling a solver is slow, so only a few run always."""

from pathlib import Path

import numpy as np
import pytest
import run

import srcad

pytestmark = pytest.mark.filterwarnings("ignore")
CASES = run.load(sorted(Path(__file__).parent.glob("cases_*.py")))
ALWAYS = {
    "numpy": (
        *("starts_at_rest", "normalised_over_the_real_line"),
        *("ridge_strength_by_validation", "fitted_rate_against_its_data", "minimum_on_a_circle"),
        *("double_root", "failure_is_noticed", "step_that_moves", "conjugate_gradient_solve"),
        *("factored_once_solved_often", "modes_with_a_mass_matrix", "degrees_of_weighted_graph"),
        *("rotated_marker", "surface_through_table", "looked_up_by_a_moving_break"),
    ),
    "c": ("equilibrium_of_two_springs",),
}


def marked(case, backend):
    marks = () if case.name.partition(".")[2] in ALWAYS[backend] else pytest.mark.slow
    return pytest.param(case, backend, marks=marks, id=f"{backend}-{case.name}")


@pytest.mark.parametrize("case, target", [marked(c, target) for c in CASES for target in ALWAYS])
def test_gradient(case, target):
    assert run.judge(case, target) == ("pass", "")


@pytest.mark.slow
@pytest.mark.parametrize("case", [c for c in CASES if c.verdict == "right"], ids=lambda c: c.name)
def test_forward_mode_and_second_order(case):
    x, *rest = case.fresh_args()
    v = np.cos(1.0 + np.arange(np.size(x))).reshape(np.shape(x))[()]
    gradient = srcad.grad(case.fn, backend="c")
    slope = srcad.jvp(case.fn, (x, *rest), (v, *[None] * len(rest)), backend="c")[1]
    np.testing.assert_allclose(slope, np.sum(gradient(x, *rest) * v), rtol=1e-5, atol=1e-9)
    expected = (gradient(x + 1e-3 * v, *rest) - gradient(x - 1e-3 * v, *rest)) / 2e-3
    product = srcad.hvp(case.fn, backend="c")(x, v, *rest)
    np.testing.assert_allclose(product, expected, atol=1e-3 * np.max(np.abs(expected)) + 1e-5)
