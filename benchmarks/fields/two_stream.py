"""The two-stream instability of a plasma by particle-in-cell: deposit, solve by FFT, gather."""

import numpy as np

GROUP = "loop"
ARGNUMS = (0, 1, 2)

LENGTH, DT = 50.0, 0.2


def fn(position, velocity, applied, steps):
    cells = len(applied)
    dx = LENGTH / cells
    k = 2 * np.pi * np.fft.rfftfreq(cells, dx)
    x, v, energy = position.copy(), velocity.copy(), 0.0
    for _ in range(steps):
        left = np.floor(x / dx).astype(int)
        share = x / dx - left
        right = (left + 1) % cells
        density = np.bincount(left, 1 - share, cells) + np.bincount(right, share, cells)
        spectrum = np.fft.rfft(1 - density * cells / len(x))
        spectrum[0] = 0
        spectrum[1:] /= 1j * k[1:]
        field = np.fft.irfft(spectrum, cells)
        energy += 0.5 * dx * np.sum(field**2)
        field += applied
        v -= DT * ((1 - share) * field[left] + share * field[right])
        x = np.mod(x + DT * v, LENGTH)
    return energy / steps


def make_args(rng: np.random.Generator, scale: float = 1) -> tuple:
    n = max(16, round(10_000 * scale))
    velocity = rng.choice([-3.0, 3.0], n) + rng.normal(size=n)
    return rng.uniform(0, LENGTH, n), velocity, rng.normal(0, 0.01, 128), 50


def jax_twin():
    import jax
    import jax.numpy as jnp

    def twin(position, velocity, applied, steps):
        cells, inside = len(applied), "promise_in_bounds"
        dx = LENGTH / cells
        green = np.append(0, 1j / (2 * np.pi * np.fft.rfftfreq(cells, dx)[1:]))
        poisson = np.fft.irfft(np.fft.rfft(np.eye(cells)) * green) * cells / len(position)

        def step(state, _):
            x, v = state
            whole = jnp.floor(x)
            left, share = whole.astype(jnp.int32) % cells, x - whole
            count = jnp.zeros(cells).at[left].add(1.0, mode=inside)
            moved = jnp.zeros(cells).at[left].add(share, mode=inside)
            field = (count - moved + jnp.roll(moved, 1)) @ poisson
            total = field + applied
            rise = jnp.roll(total, -1) - total
            v -= DT * (total.at[left].get(mode=inside) + share * rise.at[left].get(mode=inside))
            return (x + DT / dx * v, v), field

        step = jax.checkpoint(step, prevent_cse=False)
        _, fields = jax.lax.scan(step, (position / dx, velocity), length=steps)
        return 0.5 * dx * jnp.sum(fields**2) / steps

    return twin
