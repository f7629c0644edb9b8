"""The likelihood of aligned DNA on an evolutionary tree, by Felsenstein's pruning."""

import numpy as np
from scipy.linalg import expm

GROUP = "loop"
ARGNUMS = (0, 1, 2)

TAXA = 24
# The two children of each ancestor, leaves first. Ancestors are numbered from TAXA on.
TREE = [
    *[(0, 1), (2, 24), (3, 4), (25, 26), (5, 6), (7, 8), (28, 29), (9, 30), (27, 31), (10, 11)],
    *[(12, 33), (13, 34), (14, 15), (35, 36), (16, 17), (18, 19), (20, 39), (38, 40), (21, 22)],
    *[(41, 42), (37, 43), (32, 44), (23, 45)],
]


def fn(branches, exchange, composition, alignment):
    frequency = composition / composition.sum()
    rates = np.zeros((4, 4))
    rates[np.triu_indices(4, 1)] = exchange
    rates = (rates + rates.T) * frequency
    rates -= np.diag(rates.sum(axis=1))
    rates /= -frequency @ np.diag(rates)
    partial = [np.eye(4)[bases] for bases in alignment]
    for left, right in TREE:
        from_left = partial[left] @ expm(rates * branches[left]).T
        from_right = partial[right] @ expm(rates * branches[right]).T
        partial.append(from_left * from_right)
    return -np.sum(np.log(partial[-1] @ frequency))


def make_args(rng: np.random.Generator, scale: float = 1) -> tuple:
    sites = max(4, round(8000 * scale))
    mutated = rng.random((TAXA, sites)) < 0.2
    alignment = np.where(mutated, rng.integers(4, size=(TAXA, sites)), rng.integers(4, size=sites))
    model = rng.uniform(0.5, 3, 6), rng.uniform(0.8, 1.2, 4)
    return rng.uniform(0.02, 0.3, 2 * TAXA - 2), *model, alignment


def jax_twin():
    import jax.numpy as jnp

    def twin(branches, exchange, composition, alignment):
        frequency = composition / composition.sum()
        root = jnp.sqrt(frequency)
        swaps = jnp.zeros((4, 4)).at[np.triu_indices(4, 1)].set(exchange)
        swaps += swaps.T
        leaving = swaps @ frequency
        # The model is reversible, so one symmetric eigensystem gives every branch's exponential.
        values, vectors = jnp.linalg.eigh(swaps * jnp.outer(root, root) - jnp.diag(leaving))
        decay = jnp.exp(jnp.outer(branches, values) / (frequency @ leaving))
        change = jnp.einsum(
            "jk,bk,ik->bji", vectors * root[:, None], decay, vectors / root[:, None]
        )
        partial = []

        def message(node):
            if node < TAXA:
                return change[node].at[alignment[node]].get(mode="promise_in_bounds")
            return partial[node - TAXA] @ change[node]

        for left, right in TREE:
            partial.append(message(left) * message(right))
        return -jnp.sum(jnp.log(partial[-1] @ frequency))

    return twin
