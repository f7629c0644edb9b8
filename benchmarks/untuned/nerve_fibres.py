"""Diffusion MRI of white matter: a ball-and-stick model in each voxel, with Rician noise."""

import numpy as np
from scipy.special import expit, i0e

GROUP = "array"
ARGNUMS = (0, 1, 2)


def fn(params, diffusivity, sigma, bvals, bvecs, measured):
    s0, fraction = np.exp(params[:, 0]), expit(params[:, 1])
    theta, phi = params[:, 2], params[:, 3]
    axis = np.stack([np.sin(theta) * np.cos(phi), np.sin(theta) * np.sin(phi), np.cos(theta)], 1)
    ball = np.exp(-bvals * diffusivity)
    stick = np.exp(-bvals * diffusivity * (axis @ bvecs.T) ** 2)
    signal = s0[:, None] * (np.outer(1 - fraction, ball) + fraction[:, None] * stick)
    z = measured * signal / sigma**2
    log_p = np.log(measured / sigma**2) - (measured - signal) ** 2 / (2 * sigma**2) + np.log(i0e(z))
    return -np.mean(log_p)


def make_args(rng: np.random.Generator, scale: float = 1) -> tuple:
    voxels, shots = max(3, round(3000 * scale)), 64
    bvecs = rng.normal(size=(shots, 3))
    bvecs /= np.linalg.norm(bvecs, axis=1, keepdims=True)
    params = rng.normal([0.0, 0.0, 1.5, 0.0], [0.1, 0.7, 0.5, 1.5], (voxels, 4))
    measured = rng.uniform(0.05, 0.8, (voxels, shots))
    return params, 1.2, 0.15, rng.choice([0.7, 1.0, 2.0], shots), bvecs, measured


def jax_twin():
    import jax
    import jax.numpy as jnp

    def twin(params, diffusivity, sigma, bvals, bvecs, measured):
        s0, fraction = jnp.exp(params[:, :1]), jax.nn.sigmoid(params[:, 1:2])
        theta, phi = params[:, 2], params[:, 3]
        sin = jnp.sin(theta)
        axis = jnp.stack([sin * jnp.cos(phi), sin * jnp.sin(phi), jnp.cos(theta)], 1)
        decay, precision = -bvals * diffusivity, 1 / sigma**2
        stick = jnp.exp(decay * (axis @ bvecs.T) ** 2)
        signal = s0 * ((1 - fraction) * jnp.exp(decay) + fraction * stick)
        bessel = jax.scipy.special.i0e(measured * signal * precision)
        log_p = jnp.log(measured * bessel) - 0.5 * precision * (measured - signal) ** 2
        return -jnp.mean(log_p) - jnp.log(precision)

    return twin
