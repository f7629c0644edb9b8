"""Crystal structure refinement against measured X-ray amplitudes."""

import numpy as np

GROUP = "array"
ARGNUMS = (0, 1, 2)


def fn(xyz, b_iso, electrons, hkl, observed):
    s2 = np.sum((hkl / np.array([21.0, 25.0, 30.0])) ** 2, axis=1) / 4
    form = electrons * np.exp(-np.outer(s2, b_iso))
    amplitude = np.abs(np.sum(form * np.exp(2j * np.pi * hkl @ xyz.T), axis=1))
    k = amplitude @ observed / (amplitude @ amplitude)
    return np.sum((observed - k * amplitude) ** 2) / np.sum(observed**2)


def make_args(rng: np.random.Generator, scale: float = 1) -> tuple:
    n = max(4, round(2500 * scale))
    atoms = rng.random((80, 3)), rng.uniform(2, 12, 80), rng.uniform(6, 8, 80)
    return *atoms, rng.integers(-12, 13, (n, 3)).astype(float), rng.rayleigh(30, n)


def jax_twin():
    import jax.numpy as jnp

    def twin(xyz, b_iso, electrons, hkl, observed):
        s2 = jnp.sum((hkl / jnp.array([21.0, 25.0, 30.0])) ** 2, axis=1) / 4
        form, phase = jnp.exp(-jnp.outer(s2, b_iso)), 2 * jnp.pi * hkl @ xyz.T
        amplitude = jnp.hypot(form * jnp.cos(phase) @ electrons, form * jnp.sin(phase) @ electrons)
        k = amplitude @ observed / (amplitude @ amplitude)
        return jnp.sum((observed - k * amplitude) ** 2) / jnp.sum(observed**2)

    return twin
