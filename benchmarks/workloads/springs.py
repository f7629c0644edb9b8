"""The elastic energy of a spring network, written as a loop over its edges."""

import numpy as np

GROUP = "loop"
ARGNUMS = (0, 1)


def fn(points, stiffness, edges, rest):
    energy = 0.0
    for k in range(len(edges)):
        i, j = edges[k]
        stretch = np.linalg.norm(points[i] - points[j]) - rest[k]
        if stretch > 0.0:
            energy += 0.5 * stiffness[k] * stretch**2
        else:
            energy += 0.05 * stiffness[k] * stretch**2  # it buckles
    return energy


def make_args(rng: np.random.Generator, scale: float = 1) -> tuple:
    count = max(60, round(20000 * scale))
    first = np.repeat(np.arange(count), 6)
    edges = np.stack([first, (first + rng.integers(1, 50, len(first))) % count], axis=1)
    stiffness, rest = rng.uniform(0.5, 2.0, len(edges)), rng.uniform(1.0, 3.0, len(edges))
    return rng.standard_normal((count, 3)), stiffness, edges, rest


def _twin(xp):
    def twin(points, stiffness, edges, rest):
        gap = points[edges[:, 0]] - points[edges[:, 1]]
        stretch = xp.sqrt((gap * gap).sum(1)) - rest
        energy = stiffness * stretch**2
        return xp.sum(xp.where(stretch > 0.0, 0.5 * energy, 0.05 * energy))

    return twin


def jax_twin():
    import jax.numpy as jnp

    return _twin(jnp)


def torch_twin():
    import torch

    return _twin(torch)
