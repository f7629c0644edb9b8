"""Psychometrics: a graded response model with probit links, ability integrated out."""

import numpy as np
from scipy.special import logsumexp, ndtr

GROUP = "array"
ARGNUMS = (0, 1)


def fn(discrimination, thresholds, grades, nodes, weights):
    above = ndtr(discrimination[:, None, None] * (nodes - thresholds[:, :, None]))
    edge = np.ones((len(thresholds), 1, len(nodes)))
    chance = -np.diff(np.concatenate([edge, above, 0 * edge], axis=1), axis=1)
    log_chance = np.log(np.clip(chance, 1e-6, None))
    log_like = np.zeros((len(grades), len(nodes)))
    for item in range(grades.shape[1]):
        answered = grades[:, item] >= 0
        log_like[answered] += log_chance[item, grades[answered, item]]
    return -np.sum(logsumexp(log_like + np.log(weights), axis=1))


def make_args(rng: np.random.Generator, scale: float = 1) -> tuple:
    pupils, items = max(4, round(5000 * scale)), 30
    thresholds = np.cumsum(rng.uniform(0.4, 1.0, (items, 4)), axis=1) - 1.8
    nodes, weights = np.polynomial.hermite_e.hermegauss(21)
    grades = rng.integers(-1, 5, (pupils, items))
    return rng.uniform(0.5, 1.5, items), thresholds, grades, nodes, weights / weights.sum()


def jax_twin():
    import jax
    import jax.numpy as jnp
    from jax.scipy import special

    def twin(discrimination, thresholds, grades, nodes, weights):
        above = special.ndtr(discrimination[:, None, None] * (nodes - thresholds[:, :, None]))
        chance = -jnp.diff(above, axis=1, prepend=1.0, append=0.0)
        log_chance = jnp.log(jnp.maximum(chance, 1e-6))
        chosen = jax.nn.one_hot(grades, chance.shape[1]).reshape(len(grades), -1)
        log_like = chosen @ log_chance.reshape(-1, len(nodes))
        return -jnp.sum(special.logsumexp(log_like + jnp.log(weights), axis=1))

    return twin
