"""Transformed functions go straight into SciPy's solvers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize

import srcad

START = np.array([-1.2, 1.0, 0.8, 1.3, 0.5])
TIMES = np.linspace(0.0, 4.0, 30)
TRUTH = np.array([2.5, 1.3, 0.5])


def rosenbrock(x, stiffness):
    return np.sum(stiffness * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def decay(t, height, rate, floor):
    return height * np.exp(-rate * t) + floor


def residuals(p, t, y):
    return decay(t, *p) - y


def robertson(t, y, fast):
    slow, medium = 0.04 * y[0], 1e4 * y[1] * y[2]
    return np.array([medium - slow, slow - medium - fast * y[1] ** 2, fast * y[1] ** 2])


@pytest.mark.parametrize("method", ["BFGS", "L-BFGS-B", "SLSQP"])
def test_minimize_with_value_and_grad(method):
    objective = srcad.value_and_grad(rosenbrock)
    fit = optimize.minimize(objective, np.abs(START), (100.0,), method, jac=True, tol=1e-12)
    assert_allclose(fit.x, 1.0, atol=1e-5)


@pytest.mark.parametrize(
    ("method", "keyword", "transform"),
    [("trust-exact", "hess", srcad.hessian), ("Newton-CG", "hessp", srcad.hvp)],
)
def test_minimize_with_curvature(method, keyword, transform):
    derivatives = {"jac": srcad.grad(rosenbrock), keyword: transform(rosenbrock)}
    fit = optimize.minimize(rosenbrock, np.abs(START), (100.0,), method, tol=1e-10, **derivatives)
    assert_allclose(fit.x, 1.0, atol=1e-6)


@pytest.mark.parametrize("method", ["trf", "lm"])
def test_least_squares(method):
    data = TIMES, decay(TIMES, *TRUTH)
    jacobian = srcad.jacobian(residuals)
    fit = optimize.least_squares(residuals, np.ones(3), jacobian, method=method, args=data)
    assert_allclose(fit.x, TRUTH)


def test_curve_fit():
    columns = srcad.jacobian(decay, argnums=(1, 2, 3))
    fitted, _ = optimize.curve_fit(
        decay, TIMES, decay(TIMES, *TRUTH), jac=lambda *args: np.column_stack(columns(*args))
    )
    assert_allclose(fitted, TRUTH)


@pytest.mark.parametrize("method", ["Radau", "BDF", "LSODA"])
def test_solve_ivp(method):
    jacobian = srcad.jacobian(robertson, argnums=1)
    solution = integrate.solve_ivp(
        robertson, (0, 40), [1, 0, 0], method, jac=jacobian, args=(3e7,), rtol=1e-7, atol=1e-12
    )
    assert solution.njev > 0
    assert_allclose(solution.y[:, -1], [0.7158271, 9.185535e-6, 0.2841637], rtol=1e-5)
