"""Reverberation: filter impulse responses and match their Schroeder decay curves."""

import numpy as np

GROUP = "array"
ARGNUMS = (0, 1)


def fn(gains, damping, responses, target):
    n = responses.shape[1]
    damped = responses * np.exp(-np.outer(damping, np.arange(n) / n))
    spectrum = np.fft.rfft(damped, 2 * n) * 10 ** (gains / 20)
    pressure = np.fft.irfft(spectrum)[:, :n]
    energy = np.cumsum(pressure[:, ::-1] ** 2, axis=1)[:, ::-1] + 1e-6
    return np.mean((10 * np.log10(energy / energy[:, :1]) - target) ** 2)


def make_args(rng: np.random.Generator, scale: float = 1) -> tuple:
    m, n = max(1, round(16 * scale)), 4096
    responses = rng.normal(size=(m, n))
    return rng.normal(size=n + 1), rng.uniform(3, 6, m), responses, np.linspace(0, -60, n)


def jax_twin():
    import jax
    import jax.numpy as jnp

    def twin(gains, damping, responses, target):
        n = responses.shape[1]
        damped = responses * jnp.exp(-jnp.outer(damping, jnp.arange(n) / n))
        pressure = jnp.fft.irfft(jnp.fft.rfft(damped, 2 * n) * 10 ** (gains / 20))[:, :n]
        energy = jax.lax.cumsum(pressure**2, axis=1, reverse=True) + 1e-6
        return jnp.mean((10 * jnp.log10(energy / energy[:, :1]) - target) ** 2)

    return twin
