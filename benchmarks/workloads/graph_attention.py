"""Attention over the edges of a sparse graph: gathers, scatters and a softmax by segments."""

import numpy as np

GROUP = "array"
ARGNUMS = (0, 1)


def fn(features, query, source, target, wanted):
    messages = features[source]
    scores = np.exp(np.tanh((messages * features[target]) @ query))
    totals = np.full(len(features), 1e-6)
    np.add.at(totals, target, scores)
    pooled = np.zeros_like(features)
    np.add.at(pooled, target, (scores / totals[target])[:, None] * messages)
    return np.mean((pooled - wanted) ** 2)


def make_args(rng: np.random.Generator, scale: float = 1) -> tuple:
    nodes, width = max(4, round(5000 * scale)), 32
    features, wanted = (rng.standard_normal((nodes, width)) for _ in range(2))
    source, target = (rng.integers(0, nodes, 10 * nodes) for _ in range(2))
    return features, rng.standard_normal(width) / width**0.5, source, target, wanted


def jax_twin():
    import jax
    import jax.numpy as jnp

    def twin(features, query, source, target, wanted):
        nodes, messages = len(features), features[source]
        scores = jnp.exp(jnp.tanh((messages * features[target]) @ query))
        totals = jax.ops.segment_sum(scores, target, nodes) + 1e-6
        pooled = jax.ops.segment_sum(scores[:, None] * messages, target, nodes) / totals[:, None]
        return jnp.mean((pooled - wanted) ** 2)

    return twin


def torch_twin():
    import torch

    def twin(features, query, source, target, wanted):
        messages = features.index_select(0, source)
        scores = torch.exp(torch.tanh((messages * features.index_select(0, target)) @ query))
        totals = scores.new_full((len(features),), 1e-6).index_add(0, target, scores)
        pooled = torch.zeros_like(features).index_add(0, target, scores[:, None] * messages)
        return ((pooled / totals[:, None] - wanted) ** 2).mean()

    return twin
