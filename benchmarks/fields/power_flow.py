"""The AC power mismatch at the buses of a grid, summed over its branches."""

import numpy as np

GROUP = "array"
ARGNUMS = (0, 1)


def fn(magnitude, angle, start, end, g, b, demand):
    delta, vf, vt = angle[start] - angle[end], magnitude[start], magnitude[end]
    c, s = vf * vt * np.cos(delta), vf * vt * np.sin(delta)
    p, q = demand[0].copy(), demand[1].copy()
    np.add.at(p, start, g * vf**2 - g * c - b * s)
    np.add.at(p, end, g * vt**2 - g * c + b * s)
    np.add.at(q, start, -b * vf**2 + b * c - g * s)
    np.add.at(q, end, -b * vt**2 + b * c + g * s)
    return p @ p + q @ q


def make_args(rng: np.random.Generator, scale: float = 1) -> tuple:
    n = max(8, round(40_000 * scale))
    start = rng.integers(n, size=2 * n)
    lines = start, (start + rng.integers(1, 8, 2 * n)) % n, rng.random(2 * n), -rng.random(2 * n)
    return rng.normal(1, 0.02, n), rng.normal(0, 0.1, n), *lines, rng.normal(size=(2, n))


def jax_twin():
    import jax.numpy as jnp

    def twin(magnitude, angle, start, end, g, b, demand):
        delta, vf, vt = angle[start] - angle[end], magnitude[start], magnitude[end]
        c, s = vf * vt * jnp.cos(delta), vf * vt * jnp.sin(delta)
        p = demand[0].at[start].add(g * (vf**2 - c) - b * s).at[end].add(g * (vt**2 - c) + b * s)
        q = demand[1].at[start].add(b * (c - vf**2) - g * s).at[end].add(b * (c - vt**2) + g * s)
        return p @ p + q @ q

    return twin
