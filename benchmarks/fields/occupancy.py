"""A site-occupancy model of repeated wildlife surveys with imperfect detection."""

import numpy as np
from scipy.special import expit

GROUP = "array"
ARGNUMS = (0, 1)


def fn(alpha, beta, habitat, effort, seen):
    psi = expit(habitat @ beta)
    p = expit(alpha[0] + alpha[1] * effort + alpha[2] * effort**2)
    likelihood = psi * np.prod(np.where(seen, p, 1 - p), axis=1)
    never = ~seen.any(axis=1)
    likelihood[never] += 1 - psi[never]
    return -np.log(likelihood).sum()


def make_args(rng: np.random.Generator, scale: float = 1) -> tuple:
    n = max(8, round(40_000 * scale))
    data = rng.normal(size=(n, 5)), rng.normal(size=(n, 6)), rng.random((n, 6)) < 0.2
    return rng.normal(0, 0.3, 3), rng.normal(0, 0.3, 5), *data


def jax_twin():
    import jax
    import jax.numpy as jnp

    def twin(alpha, beta, habitat, effort, seen):
        psi = jax.nn.sigmoid(habitat @ beta)
        p = jax.nn.sigmoid(alpha[0] + alpha[1] * effort + alpha[2] * effort**2)
        likelihood = psi * jnp.prod(jnp.where(seen, p, 1 - p), axis=1)
        return -jnp.log(likelihood + jnp.where(seen.any(axis=1), 0.0, 1 - psi)).sum()

    return twin
