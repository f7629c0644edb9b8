"""A population of Morris-Lecar neurons with gap junctions, fitted to a field potential."""

import numpy as np

GROUP = "loop"
ARGNUMS = (0, 1)


def currents(v, w, g):
    m = 0.5 * (1 + np.tanh((v + 1.2) / 18))
    return g[0] * m * (v - 120) + g[1] * w * (v + 84) + g[2] * (v + 60)


def fn(g, coupling, stimulus, recorded):
    v, w = np.full(g.shape[1], -50.0), np.zeros(g.shape[1])
    field = np.empty(len(stimulus))
    for t, drive in enumerate(stimulus):
        dv = (drive - currents(v, w, g) + coupling * (v.mean() - v)) / 20
        dw = 0.04 * (0.5 * (1 + np.tanh((v - 2) / 30)) - w) * np.cosh((v - 2) / 60)
        v, w = v + 0.2 * dv, w + 0.2 * dw
        field[t] = v.mean()
    return np.mean((field - recorded) ** 2)


def make_args(rng: np.random.Generator, scale: float = 1) -> tuple:
    n = max(2, round(1000 * scale))
    g = np.array([[4.4], [8.0], [2.0]]) * rng.uniform(0.9, 1.1, (3, 100))
    return g, 0.3, rng.normal(100, 5, n), rng.normal(-20, 10, n)


def jax_twin():
    import jax
    import jax.numpy as jnp

    def twin(g, coupling, stimulus, recorded):
        def step(state, drive):
            v, w = state
            m = 0.5 * (1 + jnp.tanh((v + 1.2) / 18))
            ionic = g[0] * m * (v - 120) + g[1] * w * (v + 84) + g[2] * (v + 60)
            dw = 0.04 * (0.5 * (1 + jnp.tanh((v - 2) / 30)) - w) * jnp.cosh((v - 2) / 60)
            v = v + 0.01 * (drive - ionic + coupling * (v.mean() - v))
            return (v, w + 0.2 * dw), v.mean()

        start = jnp.full(g.shape[1], -50.0), jnp.zeros(g.shape[1])
        return jnp.mean((jax.lax.scan(step, start, stimulus)[1] - recorded) ** 2)

    return twin
