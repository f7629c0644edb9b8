"""Dark energy from standardised supernovae: an integrated distance table, interpolated."""

import numpy as np
from scipy.integrate import cumulative_trapezoid

GROUP = "array"
ARGNUMS = (0, 1)


def fn(cosmology, standard, redshift, peak, stretch, colour, error):
    matter, w0, wa = cosmology
    absolute, alpha, beta, scatter = standard
    z = np.linspace(0, 2.5, 2001)
    dark = (1 - matter) * (1 + z) ** (3 * (1 + w0 + wa)) * np.exp(-3 * wa * z / (1 + z))
    comoving = 4283.0 * cumulative_trapezoid(
        1 / np.sqrt(matter * (1 + z) ** 3 + dark), z, initial=0
    )
    modulus = 5 * np.log10((1 + redshift) * np.interp(redshift, z, comoving)) + 25
    residual = peak - absolute + alpha * stretch - beta * colour - modulus
    variance = error**2 + scatter**2 + (0.055 * redshift) ** 2
    return 0.5 * np.sum(residual**2 / variance + np.log(2 * np.pi * variance))


def make_args(rng: np.random.Generator, scale: float = 1) -> tuple:
    n = max(4, round(300_000 * scale))
    redshift = rng.uniform(0.02, 2.0, n)
    peak = 24 + 5.5 * np.log10(redshift) + rng.normal(0, 0.3, n)
    curves = rng.normal(size=n), rng.normal(0, 0.1, n), rng.uniform(0.05, 0.2, n)
    return np.array([0.3, -0.95, 0.2]), np.array([-19.3, 0.14, 3.1, 0.1]), redshift, peak, *curves


def jax_twin():
    import jax.numpy as jnp

    def twin(cosmology, standard, redshift, peak, stretch, colour, error):
        matter, w0, wa = cosmology
        absolute, alpha, beta, scatter = standard
        z, dz = np.linspace(0, 2.5, 2001, retstep=True)
        dark = (1 - matter) * jnp.exp(3 * (1 + w0 + wa) * np.log1p(z) - 3 * wa * z / (1 + z))
        rate = 4283.0 / jnp.sqrt(matter * (1 + z) ** 3 + dark)
        rise = 0.5 * dz * (rate[1:] + rate[:-1])
        table = jnp.stack([jnp.cumsum(rise) - rise, rise], axis=1)
        cell = (redshift / dz).astype(jnp.int32)  # The grid is uniform, so no search is needed.
        row = table.at[cell].get(mode="promise_in_bounds")
        modulus = 5 * jnp.log10((1 + redshift) * (row[:, 0] + (redshift / dz - cell) * row[:, 1]))
        residual = peak - absolute + alpha * stretch - beta * colour - modulus - 25
        variance = error**2 + scatter**2 + (0.055 * redshift) ** 2
        return 0.5 * jnp.sum(residual**2 / variance + jnp.log(2 * np.pi * variance))

    return twin
