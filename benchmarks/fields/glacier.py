"""A flowline glacier in the shallow-ice approximation, on a staggered grid."""

import numpy as np

GROUP = "loop"
ARGNUMS = (0, 1, 2)


def fn(bed, softness, snowline, start, years):
    h, dx = start.copy(), 200.0
    for dt in np.diff(years):
        surface = bed + h
        slope = np.diff(surface) / dx
        middle = 0.5 * (h[1:] + h[:-1])
        flux = -softness * middle**5 * slope**3
        balance = np.minimum(0.007 * (surface - snowline), 2.0)
        h[1:-1] += dt * (balance[1:-1] - np.diff(flux) / dx)
        h = np.maximum(h, 0.0)
    return np.mean((h - start) ** 2)


def make_args(rng: np.random.Generator, scale: float = 1) -> tuple:
    x = np.linspace(0, 1, 400)
    bed, start = 4000 - 3000 * x + rng.normal(size=400), 20 + 150 * np.sin(np.pi * x)
    return (
        bed,
        rng.uniform(1e-5, 2e-5, 399),
        2600.0,
        start,
        0.01 * np.arange(max(3, round(800 * scale))),
    )


def jax_twin():
    import jax
    import jax.numpy as jnp

    def twin(bed, softness, snowline, start, years):
        @jax.checkpoint
        def step(h, dt):
            surface = bed + h
            flux = -softness * (0.5 * (h[1:] + h[:-1])) ** 5 * (jnp.diff(surface) / 200.0) ** 3
            balance = jnp.minimum(0.007 * (surface[1:-1] - snowline), 2.0)
            return jnp.maximum(h + dt * jnp.pad(balance - jnp.diff(flux) / 200.0, 1), 0.0), None

        return jnp.mean((jax.lax.scan(step, start, jnp.diff(years))[0] - start) ** 2)

    return twin
