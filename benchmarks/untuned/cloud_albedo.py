"""Sunlight reflected by cloudy columns: two-stream layers combined by the adding method."""

import math

import numpy as np

GROUP = "loop"
ARGNUMS = (0, 1, 2)


def layer_optics(tau, omega, g):
    gamma1 = 2.0 - omega * (1.25 + 0.75 * g)
    gamma2 = 0.75 * omega * (1.0 - g)
    k = math.sqrt(gamma1**2 - gamma2**2)
    e = math.exp(-k * tau)
    denominator = k + gamma1 + (k - gamma1) * e * e
    return gamma2 * (1.0 - e * e) / denominator, 2.0 * k * e / denominator


def fn(water, absorption, ground, air, sunlight, observed):
    columns, levels = water.shape
    cost = 0.0
    for c in range(columns):
        reflected = 0.0
        for b in range(len(sunlight)):
            albedo = ground[c]
            for z in range(levels):
                scattering, g = 0.02 * air[z], 0.0
                if water[c, z] > 0.0:
                    scattering += water[c, z]
                    g = 0.85 * water[c, z] / scattering
                tau = scattering + absorption[b] * air[z]
                r, t = layer_optics(tau, scattering / tau, g)
                albedo = r + t * t * albedo / (1.0 - r * albedo)
            reflected += sunlight[b] * albedo
        cost += (reflected - observed[c]) ** 2
    return cost


def make_args(rng: np.random.Generator, scale: float = 1) -> tuple:
    columns, levels, bands = max(2, round(300 * scale)), 40, 14
    water = rng.exponential(1.0, (columns, levels)) * (rng.random((columns, levels)) < 0.25)
    air, sunlight = 0.2 * np.exp(-np.arange(levels) / 12), rng.dirichlet(np.ones(bands))
    ground, observed = rng.uniform(0.05, 0.6, (2, columns))
    return water, rng.lognormal(-2.5, 1.0, bands), ground, air, sunlight, observed


def jax_twin():
    import jax
    import jax.numpy as jnp

    def twin(water, absorption, ground, air, sunlight, observed):
        def step(albedo, given):
            cloud, mass = given
            scattering = 0.02 * mass + cloud
            g = 0.85 * cloud / scattering
            tau = scattering + absorption[:, None] * mass
            omega = scattering / tau
            gamma1, gamma2 = 2.0 - omega * (1.25 + 0.75 * g), 0.75 * omega * (1.0 - g)
            k = jnp.sqrt(gamma1**2 - gamma2**2)
            e = jnp.exp(-k * tau)
            inverse = 1.0 / (k + gamma1 + (k - gamma1) * e * e)
            r, t = gamma2 * (1.0 - e * e) * inverse, 2.0 * k * e * inverse
            return r + t * t * albedo / (1.0 - r * albedo), None

        start = jnp.broadcast_to(ground, (len(sunlight), len(ground)))
        albedo, _ = jax.lax.scan(
            jax.checkpoint(step, prevent_cse=False),
            start,
            (jnp.where(water > 0.0, water, 0.0).T, air),
        )
        return jnp.sum((sunlight @ albedo - observed) ** 2)

    return twin
