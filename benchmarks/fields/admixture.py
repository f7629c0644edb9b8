"""The likelihood of genotypes, some missing, as mixtures of ancestral populations."""

import numpy as np
from scipy.special import expit, softmax

GROUP = "array"
ARGNUMS = (0, 1)


def fn(ancestry, alleles, genotypes):
    frequency = softmax(ancestry, axis=1) @ expit(alleles)
    called = genotypes >= 0
    g, f = genotypes[called], frequency[called]
    return -np.sum(g * np.log(f) + (2 - g) * np.log1p(-f))


def make_args(rng: np.random.Generator, scale: float = 1) -> tuple:
    n = max(4, round(1500 * scale))
    genotypes = rng.choice([-1, 0, 1, 2], (200, n), p=[0.05, 0.45, 0.3, 0.2])
    return rng.normal(size=(200, 5)), rng.normal(size=(5, n)), genotypes


def jax_twin():
    import jax
    import jax.numpy as jnp

    def twin(ancestry, alleles, genotypes):
        f, g = jax.nn.softmax(ancestry, axis=1) @ jax.nn.sigmoid(alleles), genotypes
        return -jnp.sum(jnp.where(g >= 0, g * jnp.log(f) + (2 - g) * jnp.log1p(-f), 0.0))

    return twin
