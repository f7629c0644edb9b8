"""Ensembles, filters and stencils cost the same however they are written."""

import numpy as np
import pytest
import scipy.linalg
import scipy.special
from costs import cost, recorded
from device_conformance import download, launcher_with, upload

import srcad

RNG = np.random.default_rng(0)


def with_running_cost(x, gains, steps):
    time, total = 0.0, 0.0
    for _ in range(steps):
        x = x + 0.1 * gains[0] * np.sin(x + time)
        time += 0.1
        total += 0.5 * (gains[1] ** 2 - time * np.mean(x * x))
    return total


def with_substeps(x, gains, steps):
    total = 0.0
    for _ in range(steps):
        for _ in range(steps):
            x = x + 0.01 * gains[0] * np.sin(x)
        total += np.sum(x * x)
    return total


def with_controls(x, controls, steps):
    for step in range(steps):
        x = x + 0.1 * np.sin(x + controls[step])
    return np.sum(x * x)


def until_the_end(x, gains, steps):
    time, dt = 0.0, 0.1
    while time < 0.1 * steps and time < 7.0:
        x = x + dt * gains[0] * np.sin(x)
        time += dt
    return np.sum(x * x)


def with_vector_states(x, gains, steps):
    total = 0.0
    for start in x:
        state, time = np.array([start, 0.0]), 0.0
        while time < 0.05 * steps:
            dt = 0.05 / (1.0 + state @ state)
            state = state + dt * np.array([state[1], -gains[0] * np.sin(state[0])])
            time += dt
        total += state @ state
    return total


@pytest.mark.parametrize(
    "ensemble", [with_running_cost, with_substeps, with_controls, until_the_end, with_vector_states]
)
@launcher_with(SMALL_WORK=16)
def test_a_member_takes_its_steps_in_one_thread(emulated, ensemble):
    few, many = (
        recorded(ensemble, RNG.random(members), RNG.random(20), steps, argnums=(0, 1))
        for members, steps in ((30, 2), (200, 5))
    )
    launches, waits = cost(many)
    assert cost(few) == (launches, waits) and launches <= 10 and waits <= 2
    assert not any("sr_grid team" in source for source in many.sources)
    assert max(launch.atomics for launch in many.launches) <= 50


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_ensemble_of_no_members_keeps_its_meaning(emulated):
    arguments = upload((np.zeros(0), RNG.random(20), 3))
    value, _ = download(srcad.value_and_grad(with_running_cost, (0, 1))(*arguments))
    assert np.isnan(value)
    with pytest.raises(IndexError):
        srcad.value_and_grad(with_controls, (0, 1))(*arguments[:2], 21)


def in_logarithms(transition, observations):
    belief = observations[0]
    for observation in observations[1:]:
        belief = scipy.special.logsumexp(belief[:, None] + transition, axis=0) + observation
    return np.sum(belief)


def with_factors(transition, observations):
    covariance, total = np.eye(len(transition)), 0.0
    for observation in observations:
        covariance = transition @ covariance @ transition.T + np.eye(len(transition))
        factor = np.linalg.cholesky(covariance)
        whitened = scipy.linalg.solve_triangular(factor, observation, lower=True)
        total += whitened @ whitened + np.sum(np.log(np.diag(factor)))
    return total


@pytest.mark.parametrize(
    "sequence", [in_logarithms, pytest.param(with_factors, marks=pytest.mark.slow)]
)
def test_branches_of_the_library_leave_a_small_loop_in_its_kernel(emulated, sequence):
    short, long, large = (
        cost(recorded(sequence, RNG.random((n, n)) / n, RNG.random((steps, n)), argnums=(0, 1)))
        for n, steps in ((5, 6), (5, 9), (33, 6))
    )
    assert short == long and long[0] <= 10


def periodic(u, rate, steps):
    for _ in range(steps):
        u = u + rate * (np.roll(u, 1, axis=1) - u / np.sum(u, axis=1, keepdims=True))
    return np.sum(u * u)


def cell_by_cell(u, rate, steps):
    for _ in range(steps):
        new = u.copy()
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                new[i, j] += rate * (u[i + 1, j] * u[i, j - 1] - u[i, j])
        u = new
    return np.sum(u * u)


@pytest.mark.parametrize("stencil", [periodic, cell_by_cell])
@launcher_with(SMALL_WORK=16)
def test_a_large_stencil_is_one_launch_for_each_sweep(emulated, stencil):
    short, long = (
        recorded(stencil, RNG.random((20, 27)), 0.1, steps, argnums=(0, 1)) for steps in (2, 4)
    )
    assert cost(short) == cost(long)


def test_a_loop_over_a_batch_of_products_does_not_launch_for_each(emulated):
    def loss(batch):
        return sum(np.sum(np.tanh(matrix @ matrix.T)) for matrix in batch)

    few, many = (cost(recorded(loss, RNG.random((n, 22, 21)) / 9)) for n in (6, 8))
    assert few == many


def with_feedback(x, gains):
    drift, total = 0.0, 0.0
    for _ in range(len(x) // 8):
        x = x + 0.1 * np.sin(x + drift)
        drift += gains[0] * np.mean(x)
        total += gains[1] / np.sum(x)
    return drift + total


def sometimes_by_cupy(x, gains):
    for _ in range(len(x) // 8):
        y = 0.3 * scipy.special.i0(x) if x[0] > 0.9 else x + gains[0]
        y *= 1.1
        x = np.sin(y) + 0.2
    return np.sum(x * x)


@pytest.mark.slow
@pytest.mark.parametrize("function", [with_feedback, sometimes_by_cupy])
def test_steps_that_only_look_alike_stay_right(emulated, function):
    recorded(function, np.linspace(0.8, 0.1, 40), np.array([0.5, 0.7]), argnums=(0, 1))
