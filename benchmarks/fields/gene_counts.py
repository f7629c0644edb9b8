"""Differential gene expression: a negative binomial regression for each gene."""

import numpy as np
from scipy.special import gammaln

GROUP = "array"
ARGNUMS = (0, 1)


def fn(effects, log_dispersion, design, depth, counts):
    mean = depth * np.exp(effects @ design.T)
    size = np.exp(-log_dispersion)[:, None]
    log_like = gammaln(counts + size) - gammaln(size) - gammaln(counts + 1)
    log_like += size * np.log(size / (size + mean)) + counts * np.log(mean / (size + mean))
    return -log_like.sum() + 0.5 * np.sum(effects[:, 1:] ** 2) + np.var(log_dispersion)


def make_args(rng: np.random.Generator, scale: float = 1) -> tuple:
    genes, samples = max(2, round(6000 * scale)), 24
    design = np.column_stack([np.ones(samples), rng.integers(2, size=(samples, 3))])
    effects = rng.normal([3, 0, 0, 0], [1.5, 0.3, 0.3, 0.3], (genes, 4))
    counts = rng.poisson(np.exp(effects[:, :1]) * rng.gamma(4, 0.25, (genes, samples)))
    return effects, rng.normal(-1.5, 0.5, genes), design, rng.uniform(0.7, 1.3, samples), counts


def jax_twin():
    import jax.numpy as jnp
    from jax.scipy import special

    def twin(effects, log_dispersion, design, depth, counts):
        log_mean, size = effects @ design.T + jnp.log(depth), jnp.exp(-log_dispersion)
        total = counts + size[:, None]
        each = special.gammaln(total) - special.gammaln(counts + 1.0) + counts * log_mean
        each -= total * jnp.log(size[:, None] + jnp.exp(log_mean))
        shared = len(depth) * jnp.sum(special.gammaln(size) + size * log_dispersion)
        return shared - each.sum() + 0.5 * jnp.sum(effects[:, 1:] ** 2) + jnp.var(log_dispersion)

    return twin
