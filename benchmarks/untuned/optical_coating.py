"""A multilayer mirror by characteristic matrices: complex 2-by-2 products at each wavelength."""

import numpy as np

GROUP = "loop"
ARGNUMS = (0, 1)
SUBSTRATE = 1.52


def fn(thickness, index, extinction, wavelengths, target):
    M = np.tile(np.eye(2, dtype=complex), (len(wavelengths), 1, 1))
    for d, n, k in zip(thickness, index, extinction):
        eta = n + 0.004 / wavelengths**2 - 1j * k
        delta = 2 * np.pi * eta * d / wavelengths
        layer = np.empty((len(wavelengths), 2, 2), dtype=complex)
        layer[:, 0, 0] = layer[:, 1, 1] = np.cos(delta)
        layer[:, 0, 1] = 1j * np.sin(delta) / eta
        layer[:, 1, 0] = 1j * np.sin(delta) * eta
        M = M @ layer
    B = M[:, 0, 0] + M[:, 0, 1] * SUBSTRATE
    C = M[:, 1, 0] + M[:, 1, 1] * SUBSTRATE
    reflectance = np.abs((B - C) / (B + C)) ** 2
    return np.mean((reflectance - target) ** 2)


def make_args(rng: np.random.Generator, scale: float = 1) -> tuple:
    layers, wavelengths = 48, np.linspace(0.4, 0.9, max(8, round(1000 * scale)))
    index = np.tile([2.3, 1.45], layers // 2) + rng.normal(0, 0.01, layers)
    thickness = 0.15 / index * rng.uniform(0.8, 1.2, layers)
    return thickness, index, 1e-3 * rng.random(layers), wavelengths, 1.0 * (wavelengths < 0.65)


def jax_twin():
    import jax
    import jax.numpy as jnp

    def twin(thickness, index, extinction, wavelengths, target):
        dispersion, wavenumber = 0.004 / wavelengths**2, 2 * jnp.pi / wavelengths

        # Only the ratio of the fields matters, so one admittance is carried up from the substrate.
        def layer(Y, given):
            d, n, k = given
            eta = n + dispersion - 1j * k
            echo = (eta - Y) * jnp.exp(-2j * eta * (d * wavenumber))
            return eta * (eta + Y - echo) / (eta + Y + echo), None

        start = jnp.full(len(wavelengths), SUBSTRATE + 0j)
        Y, _ = jax.lax.scan(layer, start, (thickness, index, extinction), reverse=True)
        r = (1 - Y) / (1 + Y)
        return jnp.mean((r.real**2 + r.imag**2 - target) ** 2)

    return twin
