"""A parallel-flow heat exchanger, marched cell by cell with scalar arithmetic."""

import math

import numpy as np

GROUP = "loop"
ARGNUMS = (0, 1)


def fn(area, flows, fouling):
    hot, cold, pumping = 420.0, 290.0, 0.0
    for i in range(len(area)):
        viscosity = 2.4e-5 * math.exp(570 / (hot - 140))
        reynolds = 4 * flows[0] / (math.pi * 0.05 * viscosity)
        nusselt = 0.035 * reynolds**0.8 if reynolds > 2300 else 3.66
        heat = area[i] * (hot - cold) / (1 / (13 * nusselt) + fouling[i])
        hot -= heat / (4200 * flows[0])
        cold += heat / (4180 * flows[1])
        pumping += area[i] * 0.316 / reynolds**0.25
    return hot + 100 * pumping


def make_args(rng: np.random.Generator, scale: float = 1) -> tuple:
    n = max(2, round(20_000 * scale))
    return rng.uniform(1, 3, n) / n, rng.uniform(0.8, 1.2, 2), rng.uniform(2e-4, 5e-4, n)


def jax_twin():
    import jax
    import jax.numpy as jnp

    def twin(area, flows, fouling):
        def cell(state, data):
            (hot, cold), (a, resistance) = state, data
            log_re = jnp.log(4 * flows[0] / (jnp.pi * 0.05 * 2.4e-5)) - 570 / (hot - 140)
            nusselt = jnp.where(log_re > np.log(2300), 0.035 * jnp.exp(0.8 * log_re), 3.66)
            heat = a * (hot - cold) / (1 / (13 * nusselt) + resistance)
            return (hot - heat / (4200 * flows[0]), cold + heat / (4180 * flows[1])), log_re

        (hot, _), log_re = jax.lax.scan(cell, (420.0, 290.0), (area, fouling))
        return hot + 31.6 * area @ jnp.exp(-0.25 * log_re)

    return twin
