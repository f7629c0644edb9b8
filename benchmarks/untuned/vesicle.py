"""The Helfrich bending energy of a triangulated lipid membrane, by the cotangent formula."""

import numpy as np

GROUP = "array"
ARGNUMS = (0, 1)


def fn(vertices, rigidity, faces, tension, pressure):
    laplacian = np.zeros_like(vertices)
    vertex_area = np.zeros(len(vertices))
    a, b, c = vertices[faces[:, 0]], vertices[faces[:, 1]], vertices[faces[:, 2]]
    normals = np.cross(b - a, c - a)
    area = 0.5 * np.linalg.norm(normals, axis=1)
    volume = np.sum(a * normals) / 6
    for corner in range(3):
        i, j, k = faces[:, corner], faces[:, (corner + 1) % 3], faces[:, (corner + 2) % 3]
        u, v = vertices[j] - vertices[i], vertices[k] - vertices[i]
        cot = np.einsum("ij,ij->i", u, v) / (2 * area)
        pull = 0.5 * cot[:, None] * (v - u)
        np.add.at(laplacian, j, pull)
        np.add.at(laplacian, k, -pull)
        np.add.at(vertex_area, i, area / 3)
    bending = 0.5 * np.sum(rigidity * np.sum(laplacian**2, axis=1) / vertex_area)
    return bending + tension * area.sum() - pressure * volume


def make_args(rng: np.random.Generator, scale: float = 1) -> tuple:
    n = max(6, round(140 * scale**0.5))
    u, v = 2 * np.pi / n * (np.indices((n, n)) + rng.uniform(-0.1, 0.1, (2, n, n)))
    ring = 2.0 + np.cos(v)
    vertices = np.stack([ring * np.cos(u), ring * np.sin(u), np.sin(v)], -1).reshape(-1, 3)
    here = np.arange(n * n).reshape(n, n)
    right, up, far = np.roll(here, -1, 0), np.roll(here, -1, 1), np.roll(here, (-1, -1), (0, 1))
    faces = np.stack([here, right, far, here, far, up], -1).reshape(-1, 3)
    return vertices, rng.uniform(0.8, 1.2, n * n), faces, 0.3, 0.2


def jax_twin():
    import jax.numpy as jnp

    def twin(vertices, rigidity, faces, tension, pressure):
        corners = vertices[faces]
        a, b, c = corners[:, 0], corners[:, 1], corners[:, 2]
        edges = c - b, a - c, b - a
        normals = jnp.cross(edges[1], edges[2])
        area = 0.5 * jnp.linalg.norm(normals, axis=1, keepdims=True)
        pulls = [
            -jnp.sum(edges[k - 1] * edges[k - 2], 1, keepdims=True) / (4 * area) * edges[k]
            for k in range(3)
        ]
        # One gather and one scatter serve all three corners, and the areas too.
        shares = jnp.stack(
            [jnp.hstack([pulls[k - 1] - pulls[k - 2], area / 3]) for k in range(3)], 1
        )
        sums = jnp.zeros((len(vertices), 4)).at[faces].add(shares)
        bending = 0.5 * jnp.sum(rigidity * jnp.sum(sums[:, :3] ** 2, axis=1) / sums[:, 3])
        return bending + tension * area.sum() - pressure * jnp.sum(a * normals) / 6

    return twin
