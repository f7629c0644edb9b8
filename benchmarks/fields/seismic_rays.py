"""Earthquake location and station corrections, fitted to picked arrival times."""

import numpy as np

GROUP = "array"
ARGNUMS = (0, 1, 2, 3)


def fn(hypocentres, origin, delay, velocity, stations, event, station, picks):
    distance = np.linalg.norm(hypocentres[event] - stations[station], axis=1)
    v0, slope = velocity
    deep = v0 + slope * hypocentres[event, 2]
    travel = np.arccosh(1 + (slope * distance) ** 2 / (2 * v0 * deep)) / slope
    residual = picks - origin[event] - travel - delay[station]
    return np.sum(np.log1p((residual / 0.3) ** 2))


def make_args(rng: np.random.Generator, scale: float = 1) -> tuple:
    n = max(8, round(100_000 * scale))
    stations = rng.uniform(0, 80, (60, 3)) * [1, 1, 0]
    model = rng.uniform(3, 40, (900, 3)), rng.normal(size=900), rng.normal(0, 0.1, 60)
    picks = rng.integers(900, size=n), rng.integers(60, size=n), rng.uniform(2, 12, n)
    return *model, np.array([5.0, 0.06]), stations, *picks


def jax_twin():
    import jax.numpy as jnp

    def twin(hypocentres, origin, delay, velocity, stations, event, station, picks):
        source = hypocentres[event]
        square = jnp.sum((source - stations[station]) ** 2, axis=1)
        v0, slope = velocity
        travel = jnp.arccosh(1 + slope**2 * square / (2 * v0 * (v0 + slope * source[:, 2]))) / slope
        return jnp.sum(jnp.log1p(((picks - origin[event] - travel - delay[station]) / 0.3) ** 2))

    return twin
