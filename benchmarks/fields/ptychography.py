"""Ptychographic imaging: diffraction amplitudes of overlapping patches of a specimen."""

import numpy as np

GROUP = "array"
ARGNUMS = (0, 1, 2)


def fn(absorption, phase, probe, corners, measured):
    specimen = np.exp(-absorption + 1j * phase)
    n, error = len(probe), 0.0
    for k, (row, col) in enumerate(corners):
        wave = np.fft.fft2(probe * specimen[row : row + n, col : col + n])
        error += np.sum((np.abs(wave) - measured[k]) ** 2)
    return error / len(corners)


def make_args(rng: np.random.Generator, scale: float = 1) -> tuple:
    m = max(2, round(120 * scale))
    model = rng.random((128, 128)), rng.normal(size=(128, 128)), rng.random((32, 32))
    return *model, rng.integers(96, size=(m, 2)), 10 * rng.random((m, 32, 32))


def jax_twin():
    import jax
    import jax.numpy as jnp

    def twin(absorption, phase, probe, corners, measured):
        specimen = jnp.exp(-absorption + 1j * phase)
        patches = jax.vmap(lambda c: jax.lax.dynamic_slice(specimen, c, probe.shape))(corners)
        return jnp.sum((jnp.abs(jnp.fft.fft2(probe * patches)) - measured) ** 2) / len(corners)

    return twin
