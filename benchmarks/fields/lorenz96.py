"""Variational data assimilation in the Lorenz-96 atmosphere, with midpoint steps."""

import numpy as np

GROUP = "loop"
ARGNUMS = (0, 1)


def tendency(x, forcing):
    return (np.roll(x, -1) - np.roll(x, 2)) * np.roll(x, 1) - x + forcing


def fn(x0, forcing, observations):
    x, cost = x0, 0.0
    for y in observations:
        for _ in range(5):
            x = x + 0.005 * tendency(x + 0.0025 * tendency(x, forcing), forcing)
        cost += 0.5 * np.sum((x[::4] - y) ** 2)
    return cost


def make_args(rng: np.random.Generator, scale: float = 1) -> tuple:
    n = max(2, round(250 * scale))
    return rng.normal(2, 3, 4 * n), 8.0, rng.normal(2, 3, (50, n))


def jax_twin():
    import jax
    import jax.numpy as jnp

    def twin(x0, forcing, observations):
        def rate(x):
            ring = jnp.concatenate([x[-2:], x, x[:1]])
            return (ring[3:] - ring[:-3]) * ring[1:-2] - x + forcing

        def step(x, _):
            x = x + 0.005 * rate(x + 0.0025 * rate(x))
            return x, x[::4]

        path = jax.lax.scan(step, x0, length=5 * len(observations))[1]
        return 0.5 * jnp.sum((path[4::5] - observations) ** 2)

    return twin
