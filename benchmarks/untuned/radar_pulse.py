"""Designing a phase-coded radar pulse for low sidelobes of its ambiguity function."""

import numpy as np

GROUP = "array"
ARGNUMS = (0, 1)


def fn(phases, taper, dopplers, guard):
    n = len(phases)
    pulse = np.exp(1j * phases)
    reference = np.fft.fft(taper * pulse, 2 * n)
    echoes = pulse * np.exp(2j * np.pi * np.outer(dopplers, np.arange(n)) / n)
    response = np.fft.ifft(np.fft.fft(echoes, 2 * n, axis=1) * np.conj(reference), axis=1)
    power = np.abs(np.fft.fftshift(response, axes=1)) ** 2 / np.sum(taper) ** 2
    power[:, n - guard : n + guard + 1] = 0.0
    return 10 * np.log10(np.sqrt(np.mean(power**2)))


def make_args(rng: np.random.Generator, scale: float = 1) -> tuple:
    n, shifts = 1024, max(2, round(96 * scale))
    phases = np.pi * np.arange(n) ** 2 / n + rng.normal(0, 0.3, n)
    return phases, np.hamming(n) + 0.05 * rng.random(n), np.linspace(-3, 3, shifts), 4


def jax_twin():
    import jax
    import jax.numpy as jnp

    def twin(phases, taper, dopplers, guard):
        n = len(phases)
        pulse = jax.lax.complex(jnp.cos(phases), jnp.sin(phases))
        reference = jnp.fft.fft(taper * pulse, 2 * n)
        turn = 2 * jnp.pi / n * jnp.outer(dopplers, jnp.arange(n))
        echoes = pulse * jax.lax.complex(jnp.cos(turn), jnp.sin(turn))
        response = jnp.fft.ifft(jnp.fft.fft(echoes, 2 * n) * reference.conj())
        lag = jnp.arange(2 * n)
        sidelobe = (lag > guard) & (lag < 2 * n - guard)
        power = jnp.where(sidelobe, response.real**2 + response.imag**2, 0.0)
        return 5 * jnp.log10(jnp.mean(power**2) / jnp.sum(taper) ** 4)

    return twin
