"""Commuters' choice of transport: a panel mixed logit, by simulated maximum likelihood."""

import numpy as np
from scipy.special import logsumexp

GROUP = "array"
ARGNUMS = (0, 1, 2)


def fn(mean, spread, constants, attributes, chosen, draws):
    tastes = mean + draws @ np.tril(spread).T
    utility = np.einsum("ntak,nrk->nrta", attributes, tastes) + constants
    log_p = utility - logsumexp(utility, axis=-1, keepdims=True)
    picked = np.take_along_axis(log_p, chosen[:, None, :, None], axis=-1)[..., 0]
    likelihood = np.exp(picked.sum(axis=2)).mean(axis=1)
    return -np.log(likelihood).sum()


def make_args(rng: np.random.Generator, scale: float = 1) -> tuple:
    people, trips, modes, k = max(3, round(300 * scale)), 8, 4, 5
    spread = 0.4 * np.eye(k) + rng.normal(0, 0.05, (k, k))
    data = rng.normal(size=(people, trips, modes, k)), rng.integers(0, modes, (people, trips))
    draws = rng.normal(size=(people, 64, k))
    return rng.normal(0, 0.4, k), spread, rng.normal(0, 0.3, modes), *data, draws


def jax_twin():
    import jax
    import jax.numpy as jnp

    def twin(mean, spread, constants, attributes, chosen, draws):
        tastes = mean + draws @ jnp.tril(spread).T
        utility = jnp.einsum("ntak,nrk->ntar", attributes, tastes) + constants[:, None]
        # The chosen utilities are linear in the tastes, so trips are summed before the draws.
        taken = jnp.take_along_axis(attributes, chosen[:, :, None, None], axis=2).sum((1, 2))
        picked = jnp.einsum("nk,nrk->nr", taken, tastes) + constants[chosen].sum(1)[:, None]
        panel = picked - jax.nn.logsumexp(utility, axis=2).sum(1)
        return -jnp.sum(jax.nn.logsumexp(panel, axis=1) - jnp.log(draws.shape[1]))

    return twin
