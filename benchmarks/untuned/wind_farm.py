"""The yearly energy of a wind farm's layout, with Gaussian wakes over a wind rose."""

import numpy as np

GROUP = "array"
ARGNUMS = (0, 1, 2)
THRUST = 8 / 9


def fn(x, y, growth, directions, speeds, frequency):
    cos, sin = np.cos(directions)[:, None], np.sin(directions)[:, None]
    along, across = x * cos + y * sin, y * cos - x * sin
    dx = along[:, :, None] - along[:, None, :]
    dy = across[:, :, None] - across[:, None, :]
    waked = dx > 0
    sigma = growth * dx[waked] + 1 / np.sqrt(8)
    deficit = np.zeros_like(dx)
    centre = 1 - np.sqrt(1 - THRUST / (8 * sigma**2))
    deficit[waked] = centre * np.exp(-0.5 * (dy[waked] / sigma) ** 2)
    loss = np.sqrt(np.sum(deficit**2, axis=2) + 1e-12)
    wind = speeds[:, None, None] * (1 - loss)
    power = 3.35 * np.clip((wind - 4.0) / 5.8, 0.0, 1.0) ** 3
    return 8.76 * np.sum(frequency * power.sum(axis=2))


def make_args(rng: np.random.Generator, scale: float = 1) -> tuple:
    side, sectors = max(2, round(9 * scale**0.25)), 72
    x, y = 5.0 * np.indices((side, side)).reshape(2, -1) + rng.uniform(-1, 1, (2, side**2))
    directions = np.linspace(0, 2 * np.pi, sectors, endpoint=False)
    frequency = rng.dirichlet(np.ones(12 * sectors)).reshape(12, sectors)
    return x, y, 0.0325, directions, np.linspace(4.5, 15.5, 12), frequency


def jax_twin():
    import jax.numpy as jnp

    def twin(x, y, growth, directions, speeds, frequency):
        cos, sin = jnp.cos(directions)[:, None], jnp.sin(directions)[:, None]
        along, across = x * cos + y * sin, y * cos - x * sin
        dx = along[:, :, None] - along[:, None, :]
        dy = across[:, :, None] - across[:, None, :]
        precision = 1 / (growth * jnp.abs(dx) + 8**-0.5) ** 2
        centre = 1 - jnp.sqrt(1 - THRUST / 8 * precision)
        squares = jnp.where(dx > 0, centre**2 * jnp.exp(-(dy**2) * precision), 0.0)
        wind = speeds[:, None, None] * (1 - jnp.sqrt(squares.sum(axis=2) + 1e-12))
        power = 3.35 * jnp.clip((wind - 4.0) / 5.8, 0.0, 1.0) ** 3
        return 8.76 * jnp.sum(frequency * power.sum(axis=2))

    return twin
