"""Where a solver's short cuts could give a finite answer that is not the plain function's."""

import numpy as np
import pytest
from differences import differences
from scipy import integrate, interpolate, optimize

import srcad

P = np.array([0.7, 0.9])
pytestmark = pytest.mark.filterwarnings("ignore")
slow = pytest.mark.slow


def kept_by_brent(p):
    kept = {}

    def miss(x):
        kept["flow"] = p[0] * x * x
        return kept["flow"] + x - p[1]

    optimize.brentq(miss, 0.0, 5.0)
    return kept["flow"]


def written_by_newton(p):
    out = np.zeros(2)

    def miss(x):
        out[:] = p * x
        return out[0] * x + x - p[1]

    optimize.newton(miss, 1.0)
    return out[1]


LOGARITHM = eval("lambda x: __import__('math').log(x)")  # so that it has no source


def opaque_and_undefined_at_zero(p):
    return p[0] * optimize.brentq(lambda x: LOGARITHM(x) - 0.3, 0.1, 9.0)


def kept_beside_opaque_code(p):
    kept = np.zeros(1)

    def miss(x):
        kept[0] = x * p[1]
        return x**3 + x * LOGARITHM(3.0) - p[0]

    return optimize.brentq(miss, -5, 5, xtol=1e-14) + kept[0]


def newton_with_a_list(p):
    return optimize.newton(lambda x, a, b=2.0: x**3 + a * x - b, 1.0, args=[p[0], p[1]])


def more_equations_than_unknowns(p):
    return optimize.root(lambda x: [x[0] - p[0], x[0] ** 3 - p[1]], [1.0], method="lm").x[0]


def event_that_never_occurs(p):
    run = integrate.solve_ivp(lambda t, y: p, (0, 1), [1.0, 1.0], events=lambda t, y: y[0])
    return run.y_events[0].ndim * run.y[0, -1]


def stopped_before_the_first_time(p):
    def full(t, y):
        return y[0] - 0.1

    full.terminal = True
    run = integrate.solve_ivp(lambda t, y: p[:1], (0, 1), [0.0], t_eval=[0.5], events=full)
    return np.ndim(run.y) * p[0]


def made_positive_in_place(p):
    def miss(x):
        x[0] = abs(x[0])
        return x * x - p[0]

    return optimize.fsolve(miss, [-1.0])[0] + optimize.leastsq(miss, [-1.0])[0][0]


def on_a_bound(p):
    found = optimize.minimize(lambda x: np.sum((x - p) ** 2), [0.0, 0.0], bounds=[(0, 0.8)] * 2)
    return found.x @ p


@pytest.mark.parametrize(
    "f",
    [
        kept_by_brent,
        kept_beside_opaque_code,
        newton_with_a_list,
        opaque_and_undefined_at_zero,
        *(
            pytest.param(f, marks=slow)
            for f in (written_by_newton, more_equations_than_unknowns, event_that_never_occurs)
        ),
        *(
            pytest.param(f, marks=slow)
            for f in (on_a_bound, stopped_before_the_first_time, made_positive_in_place)
        ),
    ],
)
def test_value_and_gradient(f):
    value, gradient = srcad.value_and_grad(f, backend="numpy")(P)
    assert value == pytest.approx(f(P), rel=1e-6)
    expected = differences(f, P, 1e-3)
    np.testing.assert_allclose(gradient, expected, atol=1e-4)


def dogleg_without_slopes(p):
    return optimize.minimize(lambda x: np.sum((x - p) ** 2), [0.0, 0.0], method="dogleg").x


def misspelt_method(p):
    return optimize.least_squares(lambda x: x - p, [1.0, 1.0], method="LM").x


@pytest.mark.parametrize("f", [dogleg_without_slopes, misspelt_method])
def test_an_invalid_call_raises(f):
    with pytest.raises(ValueError, match="Jacobian is required|`method` must be"):
        srcad.jit(f, backend="numpy")(P)


def count_read_after_a_change(p):
    target = p.copy()
    options = {"x0": np.zeros(2), "jac": lambda x: np.sinh(x - target)}
    found = optimize.minimize(lambda x: np.sum(np.cosh(x - target)), **options)
    target *= 30.0
    return found.nit


def slopes_of_another_function(p):
    options = {"x0": [0.0], "jac": lambda x: 2 * (x - p[0]), "method": "L-BFGS-B"}
    return optimize.minimize(lambda x: (x[0] - p[0]) ** 2 + x[0] ** 2, **options).x[0]


@slow
@pytest.mark.parametrize("f", [count_read_after_a_change, slopes_of_another_function])
def test_what_only_scipy_knows(f):
    assert srcad.jit(f, backend="numpy")(P) == pytest.approx(f(P))


def short_of_its_constraint(p):
    limit = optimize.LinearConstraint([[1.0]], -np.inf, 0.0)
    options = {"method": "trust-constr", "constraints": limit}
    return optimize.minimize(lambda x: 0.5 * (x[0] - 0.01 * p[0]) ** 2, [-1.0], **options).x[0]


def event_that_is_switched_on(p):
    def armed(t, y):
        return y[0] - 0.1 if t > p[0] else -1.0

    run = integrate.solve_ivp(lambda t, y: p[1], (0, 3), [0.0], events=armed, max_step=0.2)
    return run.t_events[0][0]


def chaos(p):
    def lorenz(t, y):
        return [10 * (y[1] - y[0]), y[0] * (40 * p[0] - y[2]) - y[1], y[0] * y[1] - 3 * p[1] * y[2]]

    return integrate.solve_ivp(lorenz, (0, 20), [1.0, 1.0, 20.0]).y[0, -1]


@slow
@pytest.mark.parametrize(
    "f, reason",
    [
        (short_of_its_constraint, "which bounds and constraints are active"),
        (event_that_is_switched_on, "jumps across zero"),
        (chaos, "ends somewhere else"),
    ],
)
def test_refusal(f, reason):
    with pytest.raises(srcad.UnsupportedError, match=reason):
        srcad.grad(f, backend="numpy")(P)


STAIRS = interpolate.interp1d([-5.0, 0.0, 5.0], [0.1, 0.2, 0.3], "previous")
PIECES = interpolate.PPoly(np.array([[0.0, 1.0]]), [-5.0, 0.0, 5.0])
JUMPS = {
    "a table of steps": lambda t: STAIRS(t),
    "a broken polynomial": lambda t: PIECES(t),
    "rounding to digits": lambda t: round(0.1 * t + 0.05, 1),
    "the arctangent of a pole": lambda t: np.arctan(1 / t),
    "the edge of a domain": lambda t: np.nan_to_num(1 + 0 * np.sqrt(t)),
}


@pytest.mark.parametrize(
    "name", ["a table of steps", *(pytest.param(name, marks=slow) for name in list(JUMPS)[1:])]
)
def test_a_jump_that_no_comparison_shows_is_refused(name):
    def area(place):
        return integrate.quad(lambda t: JUMPS[name](t - place), 0.0, 1.1)[0]

    with pytest.raises(srcad.UnsupportedError, match="jump|did not converge"):
        srcad.grad(area, backend="numpy")(0.7)


def dosed(t, y, dose, start):
    return -np.array([0.02, 0.01]) * y + dose * (start < t < start + 2)


def by_runge_kutta(dose, start):
    options = {"args": (dose, start), "rtol": 1e-7, "atol": 1e-9}
    return integrate.solve_ivp(dosed, (0, 40), [1.0, 1.0], **options).y[0, -1]


def by_odeint(dose, start):
    return integrate.odeint(dosed, [1.0, 1.0], [0.0, 40.0], (dose, start), tfirst=True)[-1, 0]


@slow
@pytest.mark.parametrize("f", [by_runge_kutta, by_odeint])
def test_a_pulse_that_scipy_meets_is_met(f):
    both = srcad.value_and_grad(f, backend="numpy")
    met = [start for start in np.linspace(1, 35, 30) if f(1.0, start) > 0.6]
    assert len(met) > 5
    for start in met:
        share = 50 * (np.exp(0.02 * (start - 38)) - np.exp(0.02 * (start - 40)))
        assert both(1.0, start) == pytest.approx((np.exp(-0.8) + share, share), rel=1e-3)
