"""Field theory of a diblock copolymer melt: a chain propagator stepped with real 2-D FFTs."""

import numpy as np

GROUP = "loop"
ARGNUMS = (0, 1, 2)


def fn(w_a, w_b, box, chi, segments, block):
    n, ds = len(w_a), 1.0 / segments
    kx = 2 * np.pi * np.fft.fftfreq(n) * n / box
    ky = 2 * np.pi * np.fft.rfftfreq(n) * n / box
    diffuse = np.exp(-ds * (kx[:, None] ** 2 + ky[None, :] ** 2))
    half_a, half_b = np.exp(-0.5 * ds * w_a), np.exp(-0.5 * ds * w_b)
    q = np.ones((n, n))
    for s in range(segments):
        half = half_a if s < block else half_b
        q = half * np.fft.irfft2(diffuse * np.fft.rfft2(half * q), s=(n, n))
    return np.mean((w_a - w_b) ** 2 / (4 * chi) - 0.5 * (w_a + w_b)) - np.log(q.mean())


def make_args(rng: np.random.Generator, scale: float = 1) -> tuple:
    n, segments = 64, max(4, round(120 * scale))
    stripes = 4.0 * np.cos(4 * np.pi * np.arange(n) / n)
    w_a, w_b = stripes + rng.normal(size=(n, n)), rng.normal(size=(n, n)) - stripes
    return w_a, w_b, 7.5, 18.0, segments, round(0.4 * segments)


def jax_twin():
    import jax
    import jax.numpy as jnp

    def twin(w_a, w_b, box, chi, segments, block):
        n, ds = len(w_a), 1.0 / segments
        k2 = np.fft.fftfreq(n)[:, None] ** 2 + np.fft.rfftfreq(n) ** 2
        diffuse = jnp.exp(-ds * (2 * np.pi * n / box) ** 2 * k2)

        # Within a block, the half steps of neighbouring segments merge.
        def propagate(q, w, length):
            half, whole = jnp.exp(-0.5 * ds * w), jnp.exp(-ds * w)

            def step(q, _):
                return whole * jnp.fft.irfft2(diffuse * jnp.fft.rfft2(q), s=(n, n)), None

            return jax.lax.scan(step, half * q, length=length)[0] / half

        q = propagate(propagate(jnp.ones((n, n)), w_a, block), w_b, segments - block)
        return jnp.mean((w_a - w_b) ** 2 / (4 * chi) - 0.5 * (w_a + w_b)) - jnp.log(q.mean())

    return twin
