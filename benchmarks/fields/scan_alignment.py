"""Deformable registration of two medical scans: bilinear sampling and a correlation score."""

import numpy as np

GROUP = "array"
ARGNUMS = (0, 1)


def sample(image, y, x):
    y, x = np.clip(y, 0, image.shape[0] - 1.001), np.clip(x, 0, image.shape[1] - 1.001)
    i, j = np.floor(y).astype(int), np.floor(x).astype(int)
    v, u = y - i, x - j
    top = (1 - u) * image[i, j] + u * image[i, j + 1]
    bottom = (1 - u) * image[i + 1, j] + u * image[i + 1, j + 1]
    return (1 - v) * top + v * bottom


def fn(affine, flow, moving, fixed):
    rows, cols = np.meshgrid(np.arange(fixed.shape[0]), np.arange(fixed.shape[1]), indexing="ij")
    y = affine[0, 0] * rows + affine[0, 1] * cols + affine[0, 2] + flow[0]
    x = affine[1, 0] * rows + affine[1, 1] * cols + affine[1, 2] + flow[1]
    warped = sample(moving, y, x)
    score = np.mean((warped - warped.mean()) * (fixed - fixed.mean())) / (
        warped.std() * fixed.std()
    )
    roughness = np.mean(np.diff(flow, axis=1) ** 2) + np.mean(np.diff(flow, axis=2) ** 2)
    return 0.1 * roughness - score


def make_args(rng: np.random.Generator, scale: float = 1) -> tuple:
    n = max(8, round(512 * scale**0.5))
    wave = np.sin(np.linspace(0, 12, n))
    scans = np.outer(wave, wave) + rng.normal(0, 0.1, (2, n, n))
    return np.eye(2, 3) + rng.normal(0, 0.02, (2, 3)), rng.normal(0, 0.5, (2, n, n)), *scans


def jax_twin():
    import jax.numpy as jnp

    def twin(affine, flow, moving, fixed):
        height, width = moving.shape
        rows, cols = jnp.arange(fixed.shape[0])[:, None], jnp.arange(fixed.shape[1])
        y, x = (
            jnp.clip(a[0] * rows + a[1] * cols + a[2] + shift, 0, n - 1.001)
            for a, shift, n in zip(affine, flow, (height, width))
        )
        i, j = y.astype(jnp.int32), x.astype(jnp.int32)
        a, b, c, d = (
            moving.ravel().at[i * width + j + k].get(mode="promise_in_bounds")
            for k in (0, 1, width, width + 1)
        )
        top, bottom = a + (x - j) * (b - a), c + (x - j) * (d - c)
        warped = top + (y - i) * (bottom - top)
        score = jnp.mean(warped * (fixed - fixed.mean())) / (warped.std() * fixed.std())
        roughness = jnp.mean(jnp.diff(flow, axis=1) ** 2) + jnp.mean(jnp.diff(flow, axis=2) ** 2)
        return 0.1 * roughness - score

    return twin
