"""Causal multi-head attention: batched products around a masked softmax."""

import math

import numpy as np

GROUP = "array"
ARGNUMS = (0, 1, 2)


def fn(queries, keys, values, target):
    length, width = queries.shape[-2:]
    scores = queries @ keys.transpose(0, 1, 3, 2) / math.sqrt(width)
    position = np.arange(length)
    scores = np.where(position[:, None] >= position, scores, -np.inf)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    weights = weights / weights.sum(axis=-1, keepdims=True)
    return np.mean((weights @ values - target) ** 2)


def make_args(rng: np.random.Generator, scale: float = 1) -> tuple:
    shape = max(2, round(8 * scale)), 8, 128, 32
    return tuple(rng.standard_normal(shape, np.float32) for _ in range(4))


def jax_twin():
    import jax
    import jax.numpy as jnp

    def twin(queries, keys, values, target):
        length, width = queries.shape[-2:]
        scores = jnp.einsum("bhqd,bhkd->bhqk", queries / math.sqrt(width), keys)
        weights = jax.nn.softmax(jnp.where(jnp.tri(length, dtype=bool), scores, -jnp.inf))
        return jnp.mean((weights @ values - target) ** 2)

    return twin


def torch_twin():
    import torch

    def twin(queries, keys, values, target):
        attend = torch.nn.functional.scaled_dot_product_attention
        return ((attend(queries, keys, values, is_causal=True) - target) ** 2).mean()

    return twin
