"""Lithium diffusing in an electrode particle: implicit steps by the Thomas algorithm."""

import math

import numpy as np

GROUP = "loop"
ARGNUMS = (0, 1)


def thomas(lower, diagonal, upper, rhs):
    n = len(rhs)
    d, x = diagonal.copy(), rhs.copy()
    for i in range(1, n):
        m = lower[i] / d[i - 1]
        d[i] -= m * upper[i - 1]
        x[i] -= m * x[i - 1]
    x[-1] /= d[-1]
    for i in range(n - 2, -1, -1):
        x[i] = (x[i] - upper[i] * x[i + 1]) / d[i]
    return x


def fn(material, start, current, voltage):
    diffusivity, slope, exchange, resistance = material
    n, c, error = len(start), start, 0.0
    volume = np.diff(np.arange(n + 1.0) ** 3) / 3
    for t in range(len(current)):
        lower, upper = np.zeros(n), np.zeros(n)
        for i in range(1, n):
            face = diffusivity * i**2 * math.exp(slope * (c[i - 1] + c[i]) / 2)
            lower[i] = upper[i - 1] = -face
        rhs = volume * c
        rhs[-1] += current[t]
        c = thomas(lower, volume - lower - upper, upper, rhs)
        s = c[-1]
        kinetic = 0.0514 * math.asinh(current[t] / (2 * exchange * math.sqrt(s * (1 - s))))
        model = 3.9 - 0.4 * s - 0.0257 * math.log(s / (1 - s)) - kinetic - resistance * current[t]
        error += (model - voltage[t]) ** 2
    return error / len(current)


def make_args(rng: np.random.Generator, scale: float = 1) -> tuple:
    steps = max(3, round(2000 * scale))
    current = 8 * np.sin(np.arange(steps) / 80) + rng.normal(0, 2, steps)
    start = rng.uniform(0.39, 0.41, 40)
    return np.array([0.5, -1.0, 10.0, 0.004]), start, current, rng.normal(3.7, 0.05, steps)


def jax_twin():
    import jax
    import jax.numpy as jnp

    def twin(material, start, current, voltage):
        diffusivity, slope, exchange, resistance = material
        edges = np.arange(len(start) + 1.0)
        volume = np.diff(edges**3) / 3

        def eliminate(before, row):
            (ratio, x), (lower, diagonal, upper, rhs) = before, row
            pivot = diagonal - lower * ratio
            return ((upper / pivot, (rhs - lower * x) / pivot),) * 2

        def substitute(after, row):
            return (row[1] - row[0] * after,) * 2

        def step(c, flux):
            face = diffusivity * edges[1:-1] ** 2 * jnp.exp(slope * (c[1:] + c[:-1]) / 2)
            lower, upper = jnp.pad(-face, (1, 0)), jnp.pad(-face, (0, 1))

            def apply(x):
                return volume * x - jnp.diff(jnp.pad(face * jnp.diff(x), 1))

            def solve(_, rhs):
                bands = lower, volume - lower - upper, upper, rhs
                _, rows = jax.lax.scan(eliminate, (0.0, 0.0), bands)
                return jax.lax.scan(substitute, 0.0, rows, reverse=True)[1]

            c = jax.lax.custom_linear_solve(
                apply, (volume * c).at[-1].add(flux), solve, symmetric=True
            )
            return c, c[-1]

        _, s = jax.lax.scan(step, start, current)
        kinetic = 0.0514 * jnp.arcsinh(current / (2 * exchange * jnp.sqrt(s * (1 - s))))
        model = 3.9 - 0.4 * s - 0.0257 * jnp.log(s / (1 - s)) - kinetic - resistance * current
        return jnp.mean((model - voltage) ** 2)

    return twin
