"""Pre-distorting a signal for a nonlinear optical fibre, by the split-step Fourier method."""

import numpy as np

GROUP = "loop"
ARGNUMS = (0, 1, 2, 3)


def fn(in_phase, quadrature, dispersion, kerr, wanted, steps):
    dz = 80.0 / steps
    omega = 2 * np.pi * np.fft.fftfreq(len(wanted), d=8.0)
    linear = np.exp((0.5j * dispersion * omega**2 - 0.023) * dz)
    field = in_phase + 1j * quadrature
    for _ in range(steps):
        field = field * np.exp(1j * kerr * dz * np.abs(field) ** 2)
        field = np.fft.ifft(linear * np.fft.fft(field))
    power = np.abs(field) ** 2
    return np.mean((power / power.mean() - wanted) ** 2)


def make_args(rng: np.random.Generator, scale: float = 1) -> tuple:
    levels = rng.choice([-0.09, -0.03, 0.03, 0.09], (2, 512))
    signal = np.repeat(levels, 8, axis=1) + rng.normal(0, 0.003, (2, 4096))
    return *signal, -21.7, 1.3, np.repeat(2 * rng.random(512), 8), max(2, round(50 * scale))


def jax_twin():
    import jax
    import jax.numpy as jnp

    def twin(in_phase, quadrature, dispersion, kerr, wanted, steps):
        dz = 80.0 / steps
        omega = 2 * np.pi * np.fft.fftfreq(len(wanted), d=8.0)
        linear = jnp.exp((0.5j * dispersion * omega**2 - 0.023) * dz)

        def step(field, _):
            phase = kerr * dz * (field.real**2 + field.imag**2)
            field *= jax.lax.complex(jnp.cos(phase), jnp.sin(phase))
            return jnp.fft.ifft(linear * jnp.fft.fft(field)), None

        step = jax.checkpoint(step, prevent_cse=False)
        field, _ = jax.lax.scan(step, jax.lax.complex(in_phase, quadrature), length=steps)
        power = field.real**2 + field.imag**2
        return jnp.mean((power / power.mean() - wanted) ** 2)

    return twin
