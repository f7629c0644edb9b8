"""The vapour pressure of a liquid mixture, from NRTL activities and Antoine's equation."""

import numpy as np

GROUP = "tiny"
ARGNUMS = (0, 1, 2)


def fn(moles, temperature, energies, antoine):
    x = moles / moles.sum()
    tau = energies / temperature
    G = np.exp(-0.3 * tau)
    weight = x @ G
    mean_tau = x @ (tau * G) / weight
    log_gamma = mean_tau + (G * (tau - mean_tau)) @ (x / weight)
    A, B, C = antoine.T
    return np.log(np.sum(x * np.exp(log_gamma) * 10 ** (A - B / (temperature + C))))


def make_args(rng: np.random.Generator, scale: float = 1) -> tuple:
    n = max(2, round(6 * scale**0.5))
    energies = rng.normal(150, 100, (n, n)) * (1 - np.eye(n))
    antoine = rng.normal([4.6, 1400.0, -45.0], [0.1, 50.0, 5.0], (n, 3))
    return rng.uniform(0.5, 2.0, n), 345.0, energies, antoine


def jax_twin():
    import jax.numpy as jnp

    def twin(moles, temperature, energies, antoine):
        x = moles / moles.sum()
        tau = energies / temperature
        G = jnp.exp(-0.3 * tau)
        weight = x @ G
        mean_tau = x @ (tau * G) / weight
        log_gamma = mean_tau + (G * (tau - mean_tau)) @ (x / weight)
        A, B, C = antoine.T
        return jnp.log(x @ jnp.exp(log_gamma + np.log(10) * (A - B / (temperature + C))))

    return twin
