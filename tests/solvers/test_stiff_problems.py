"""The stiff methods on problems from Hairer and Wanner's book and from the Bari test set."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import srcad


def robertson(t, y, k):
    a, b, c = 0.04 * k[0] * y[0], 1e4 * k[1] * y[1] * y[2], 3e7 * y[1] ** 2
    return [b - a, a - b - c, c]


def van_der_pol(t, y, k):
    return [y[1], 1e6 * k[0] * ((1 - y[0] ** 2) * y[1] - k[1] * y[0])]


def hires(t, y, k):
    binding = 280 * k[0] * y[5] * y[7]
    return [
        -1.71 * y[0] + 0.43 * y[1] + 8.32 * y[2] + 0.0007 * k[1],
        1.71 * y[0] - 8.75 * y[1],
        -10.03 * y[2] + 0.43 * y[3] + 0.035 * y[4],
        8.32 * y[1] + 1.71 * y[2] - 1.12 * y[3],
        -1.745 * y[4] + 0.43 * y[5] + 0.43 * y[6],
        -binding + 0.69 * y[3] + 1.71 * y[4] - 0.43 * y[5] + 0.69 * y[6],
        binding - 1.81 * y[6],
        -binding + 1.81 * y[6],
    ]


def oregonator(t, y, k):
    return [
        77.27 * k[0] * (y[1] + y[0] * (1 - 8.375e-6 * y[0] - y[1])),
        (y[2] - (1 + y[0]) * y[1]) / 77.27,
        0.161 * k[1] * (y[0] - y[2]),
    ]


def e5(t, y, k):
    a, b = 7.89e-10 * k[0] * y[0], 1.1e7 * k[1] * y[0] * y[2]
    second, fourth = a - 1.13e9 * y[1] * y[2], b - 1.13e3 * y[3]
    return [-a - b, second, second - fourth, fourth]


def brusselator(t, y, k):
    """With diffusion, on 20 points: a banded Jacobian."""
    u, v = y[0::2], y[1::2]
    spread_u = np.diff(np.concatenate(([1.0], u, [1.0])), 2)
    spread_v = np.diff(np.concatenate(([3.0], v, [3.0])), 2)
    reaction, diffusion = u * u * v - 3 * k[0] * u, 0.02 * k[1] * 21**2
    return np.stack(
        (1 + reaction - u + diffusion * spread_u, diffusion * spread_v - reaction), 1
    ).ravel()


WAVE = np.stack((1 + np.sin(2 * np.pi * np.arange(1, 21) / 21), np.full(20, 3.0)), 1).ravel()
PROBLEMS = {  # the start, the end and `atol`
    robertson: ([1.0, 0.0, 0.0], 1e7, 1e-16),
    van_der_pol: ([2.0, 0.0], 2.0, 1e-9),
    hires: ([1.0, 0, 0, 0, 0, 0, 0, 0.0057], 321.8122, 1e-12),
    oregonator: ([1.0, 2.0, 3.0], 360.0, 1e-9),
    e5: ([1.76e-3, 0.0, 0.0, 0.0], 1e5, 1e-24),
    brusselator: (WAVE, 10.0, 1e-9),
}


def final_state(k, slope, start, end, atol, method, rtol):
    return solve_ivp(slope, (0, end), start, method, [end], args=(k,), rtol=rtol, atol=atol).y[:, 0]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["Radau", "LSODA"])
@pytest.mark.parametrize("slope", PROBLEMS, ids=lambda slope: slope.__name__)
def test_state_and_sensitivities(slope, method):
    start, end, atol = PROBLEMS[slope]
    k, direction = np.ones(2), np.array([0.6, -0.8])

    def by_scipy(shift):
        return final_state(k + shift * direction, slope, start, end, 1e-3 * atol, "LSODA", 1e-12)

    def logarithm(k):
        return np.sum(np.log(np.abs(final_state(k, slope, start, end, atol, method, 1e-8))))

    value, gradient = srcad.value_and_grad(logarithm, backend="c")(k)
    expected = [np.sum(np.log(np.abs(by_scipy(shift)))) for shift in (-1e-4, 0.0, 1e-4)]
    np.testing.assert_allclose(value, expected[1], atol=1e-5)
    np.testing.assert_allclose(gradient @ direction, (expected[2] - expected[0]) / 2e-4, rtol=1e-4)
