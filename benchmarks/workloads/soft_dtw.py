"""Soft dynamic time warping: a dynamic programme filled in cell by cell."""

import numpy as np

GROUP = "loop"
ARGNUMS = (0, 1)
TORCH_COMPILE = False
FAR = 1e9


def soft_min(a, b, c, gamma):
    least = min(a, b, c)
    total = np.exp((least - a) / gamma) + np.exp((least - b) / gamma) + np.exp((least - c) / gamma)
    return least - gamma * np.log(total)


def fn(x, y, gamma):
    n, m = len(x), len(y)
    cost = np.full((n + 1, m + 1), FAR)
    cost[0, 0] = 0.0
    for i in range(1, n + 1):
        for j in range(1, m + 1):
            before = soft_min(cost[i - 1, j], cost[i, j - 1], cost[i - 1, j - 1], gamma)
            cost[i, j] = (x[i - 1] - y[j - 1]) ** 2 + before
    return cost[n, m]


def make_args(rng: np.random.Generator, scale: float = 1) -> tuple:
    n = max(5, round(300 * scale**0.5))
    return 0.1 * np.cumsum(rng.standard_normal(n)), 0.1 * np.cumsum(rng.standard_normal(n)), 0.5


def jax_twin():
    """Sweeps the anti-diagonals, each of which is one vector operation."""
    import jax
    import jax.numpy as jnp

    def twin(x, y, gamma):
        n, m = len(x), len(y)
        column = jnp.arange(n + m - 1)[:, None] - jnp.arange(n)
        inside = (column >= 0) & (column < m)
        distances = jnp.where(inside, (x - y[jnp.clip(column, 0, m - 1)]) ** 2, FAR)

        def step(carry, distance):
            older, old = carry
            options = jnp.stack([old[:-1], old[1:], older[:-1]])
            new = distance - gamma * jax.nn.logsumexp(-options / gamma, axis=0)
            return (old, jnp.pad(new, (1, 0), constant_values=FAR)), None

        far = jnp.full(n + 1, FAR)
        (_, last), _ = jax.lax.scan(step, (far.at[0].set(0.0), far), distances)
        return last[n]

    return twin
