"""SciPy's ODE solvers and quadratures, with their options."""

import math

import numpy as np
from case import Case
from scipy import integrate, optimize

TIGHT = {"rtol": 1e-9, "atol": 1e-11}
LOOSE = {"rtol": 1e-4, "step": 1e-2}  # differences of a solver's result are noisy


def at(*values):
    return lambda rng: tuple(np.array(v) if isinstance(v, list) else v for v in values)


def pendulum(t, y, p):
    return [y[1], -p[0] * np.sin(y[0]) - 0.1 * y[1] + 0.2 * t]


def backwards_from_a_moving_start(p, method):
    times = np.array([0.9, 0.4]) * p[1]
    run = integrate.solve_ivp(pendulum, (p[1], -0.2), p, method, times, args=(p,), **TIGHT)
    return np.sum(run.y**2) + run["t"][0]


def precessing_spin(p):
    h = np.array([[p[0], 0.3 + 0.2j * p[1]], [0.3 - 0.2j * p[1], -p[0]]])
    run = integrate.solve_ivp(lambda t, y: -1j * (h @ y), (0, 2), [1.0 + 0j, 0.0], **TIGHT)
    return np.abs(run.y[1, -1]) ** 2 + run.y[0, -1].imag


def rising(t, y, p):
    return y[0] - 0.1 * p[1]


def turning(t, y, p):
    return y[1]


turning.terminal = 3


def counted_events(p, method):
    options = {"events": (rising, turning), "args": (p,), **TIGHT}
    run = integrate.solve_ivp(pendulum, (0, 20), [1.0, 0.1], method, **options)
    assert run.status == 1
    return np.sum(run.t_events[0]) + np.sum(run.y_events[0][:, 1]) + run.t[-1] * run.y[0, -1]


def area_under_own_steps(p):
    run = integrate.solve_ivp(pendulum, (0, 2), p, args=(p,), max_step=0.01, first_step=0.01)
    return np.trapezoid(run.y[0], run.t)


def second_order_from_rest(p):
    def slope(t, y):
        return p[0] * p[1] * np.cos(5 * t) - y + 1e-3 * p[0]

    return integrate.solve_ivp(slope, (0, 6), [0.0], **TIGHT).y[0, -1]


def stiff_tracking(p):
    def slope(y, t):
        return -1e5 * (y - np.cos(p[0] * t)) * p[1]

    return np.sum(integrate.odeint(slope, 0.0, np.linspace(0, 3, 8), rtol=1e-9, atol=1e-10))


def dose_at_a_fixed_time(p):
    def slope(t, y):
        return (p[0] if t < 1.0 else 0.0) - p[1] * y

    times = [0.0, 0.0, 0.5, 2.0]
    return np.sum(integrate.odeint(slope, [1.0], times, tfirst=True, tcrit=[1.0], **TIGHT))


def dose_at_a_moving_time(p):
    run = integrate.solve_ivp(lambda t, y: np.where(t < p[0], 1.0, 0.0) - y, (0, 2), [1.0], **TIGHT)
    return run.y[0, -1]


def shooting(p):
    def miss(speed):
        return integrate.solve_ivp(pendulum, (0, 1), [0.0, speed[0]], args=(p,), **TIGHT).y[0, -1]

    return optimize.fsolve(lambda speed: miss(speed) - p[1], 1.0, xtol=1e-10)[0]


def blows_up(p):
    return integrate.solve_ivp(lambda t, y: p[0] * y**2, (0, 2), [1.0]).y[0, -1]


def blow_up_is_noticed(p):
    run = integrate.solve_ivp(lambda t, y: p[0] * y**2, (0, 2), [1.0])
    return run.y[0, -1] if run.success else p[0] * run.status


def singular_ends(p):
    return integrate.quad(lambda x: p[1] / math.sqrt(p[0] ** 2 - x * x) + x, -p[0], p[0])[0]


def gamma_function(p):
    return integrate.quad(lambda x: x ** (p[1] - 1) * np.exp(-p[0] * x), 0, np.inf)[0]


def reversed_tail(p):
    return integrate.quad(lambda x: 1 / (1 + p[0] * x * x), p[1], -np.inf)[0]


def flat_until_moved(p):
    return integrate.quad(lambda x: 1.0 + (p[0] - 1.3) * np.cos(40 * x), 0, 3)[0]


def step_at_a_break_point(p):
    return integrate.quad(lambda x: x if x < p[1] else p[0], 0, 2, points=[p[1]])[0]


def step_that_moves(p):
    return integrate.quad(lambda x: x if x < p[1] else p[0], 0, 2)[0]


def looked_up_by_a_moving_break(p):
    breaks, levels = np.array([-3.0, p[1], 5.0]), np.array([1.0, 2.0, 3.0, 7.0])
    return integrate.quad(lambda x: levels[np.searchsorted(breaks, x)] * x, 0, 2)[0]


def friction_between_two_bodies(p):
    def slope(t, v):
        return np.array([2.0, -2.0]) - 0.3 * np.sign(v[:, None] - v).sum(axis=1)

    return integrate.solve_ivp(slope, (0, 1), np.array([0.0, p[1]]), **TIGHT).y[0, -1]


def winner_sets_the_rate(p):
    def slope(t, y):
        return np.array([1.0, 0.2]) * (1 + 2 * np.argmax(y))

    return integrate.solve_ivp(slope, (0, 2), np.array([0.0, p[1]]), **TIGHT).y[0, -1]


def phase_that_wraps(p):
    return integrate.quad(lambda x: x * np.log(np.exp(1j * (x + p[1]))).imag, 0, 4)[0]


def fourier_coefficient(p):
    wave = integrate.quad(lambda x: np.exp(1j * p[1] * x), 0, 1, complex_func=True)[0]
    return integrate.quad(lambda x: x * p[1], 0, 2, weight="cos", wvar=p[0])[0] + abs(wave)


def moments(p):
    found, _ = integrate.quad_vec(lambda x: np.exp(-p[0] * x) * x ** np.arange(3), p[1], np.inf)
    return found @ np.array([1.0, 2.0, 3.0])


def over_a_wedge(p):
    return integrate.dblquad(lambda y, x: np.exp(-p[0] * x * y), 0, 1, 0, lambda x: p[1] * x)[0]


def divergent(p):
    return integrate.quad(lambda x: p[0] / x, 0, 1)[0]


PAIR = at([1.3, 0.7])
CASES = [
    *(
        Case(backwards_from_a_moving_start, at([1.3, 0.7], m), label=m, **LOOSE)
        for m in ("DOP853", "BDF")
    ),
    Case(precessing_spin, PAIR, **LOOSE),
    *(Case(counted_events, at([3.0, 0.7], m), label=m, **LOOSE) for m in ("RK45", "Radau")),
    Case(area_under_own_steps, PAIR, **LOOSE),
    Case(second_order_from_rest, at([0.0, 0.0]), **LOOSE),
    Case(stiff_tracking, PAIR, **LOOSE),
    Case(dose_at_a_fixed_time, PAIR, **LOOSE),
    Case(dose_at_a_moving_time, PAIR, verdict="refuse"),
    Case(blows_up, PAIR, verdict="refuse"),
    Case(blow_up_is_noticed, PAIR),
    *(
        Case(function, PAIR, **LOOSE)
        for function in (
            *(singular_ends, gamma_function, reversed_tail, flat_until_moved),
            *(step_at_a_break_point, fourier_coefficient, moments, over_a_wedge, shooting),
        )
    ),
    Case(step_that_moves, PAIR, verdict="refuse"),
    Case(looked_up_by_a_moving_break, PAIR, verdict="refuse"),
    Case(friction_between_two_bodies, PAIR, verdict="refuse"),
    Case(winner_sets_the_rate, PAIR, verdict="refuse"),
    Case(phase_that_wraps, PAIR, verdict="refuse"),
    Case(divergent, PAIR, verdict="refuse"),
]
