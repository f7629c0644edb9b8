"""Inverse design of an aerofoil by the Hess-Smith panel method: assemble, solve, match pressure."""

import numpy as np

GROUP = "array"
ARGNUMS = (0, 1, 2)


def fn(x, y, attack, target):
    n = len(x) - 1
    theta, length = np.arctan2(np.diff(y), np.diff(x)), np.hypot(np.diff(x), np.diff(y))
    dx = 0.5 * (x[1:] + x[:-1])[:, None] - x
    dy = 0.5 * (y[1:] + y[:-1])[:, None] - y
    r = np.sqrt(dx**2 + dy**2)
    log_ratio = np.log(r[:, 1:] / r[:, :-1])
    angle = np.arctan2(
        dy[:, 1:] * dx[:, :-1] - dx[:, 1:] * dy[:, :-1],
        dx[:, 1:] * dx[:, :-1] + dy[:, 1:] * dy[:, :-1],
    )
    np.fill_diagonal(angle, np.pi)
    sin, cos = np.sin(theta[:, None] - theta), np.cos(theta[:, None] - theta)
    normal = (sin * log_ratio + cos * angle) / (2 * np.pi)
    tangent = (sin * angle - cos * log_ratio) / (2 * np.pi)

    system = np.zeros((n + 1, n + 1))
    system[:n, :n] = normal
    system[:n, n] = -tangent.sum(axis=1)
    system[n, :n] = tangent[0] + tangent[-1]
    system[n, n] = np.sum(normal[0] + normal[-1])
    stream = np.cos(theta - attack)
    strength = np.linalg.solve(system, np.append(np.sin(theta - attack), -stream[0] - stream[-1]))
    speed = stream + tangent @ strength[:n] + strength[n] * normal.sum(axis=1)
    return np.sum(length * (1 - speed**2 - target) ** 2)


def make_args(rng: np.random.Generator, scale: float = 1) -> tuple:
    n = 2 * max(4, round(200 * scale**0.5))
    around = np.linspace(0, 2 * np.pi, n + 1)
    x = 0.5 * (1 + np.cos(around))
    y = rng.uniform(0.05, 0.1) * x * (1 - x) - 0.1 * np.sin(around) * (1 - 0.8 * x)
    return x, y, 0.07, rng.normal(-0.3, 0.1, n)


def jax_twin():
    import jax.numpy as jnp

    def twin(x, y, attack, target):
        length = jnp.hypot(jnp.diff(x), jnp.diff(y))
        c, s = jnp.diff(x) / length, jnp.diff(y) / length
        dx = 0.5 * (x[1:] + x[:-1])[:, None] - x
        dy = 0.5 * (y[1:] + y[:-1])[:, None] - y
        log_ratio = 0.5 * jnp.diff(jnp.log(dx**2 + dy**2), axis=1)
        angle = jnp.arctan2(
            dy[:, 1:] * dx[:, :-1] - dx[:, 1:] * dy[:, :-1],
            dx[:, 1:] * dx[:, :-1] + dy[:, 1:] * dy[:, :-1],
        )
        angle = jnp.where(jnp.eye(len(c), dtype=bool), np.pi, angle)
        sin, cos = s[:, None] * c - c[:, None] * s, c[:, None] * c + s[:, None] * s
        normal = (sin * log_ratio + cos * angle) / (2 * np.pi)
        tangent = (sin * angle - cos * log_ratio) / (2 * np.pi)
        swirl = normal.sum(axis=1)
        kutta = jnp.append(tangent[0] + tangent[-1], swirl[0] + swirl[-1])
        system = jnp.vstack([jnp.column_stack([normal, -tangent.sum(axis=1)]), kutta])
        ca, sa = jnp.cos(attack), jnp.sin(attack)
        stream = c * ca + s * sa
        strength = jnp.linalg.solve(system, jnp.append(s * ca - c * sa, -stream[0] - stream[-1]))
        speed = stream + tangent @ strength[:-1] + strength[-1] * swirl
        return jnp.sum(length * (1 - speed**2 - target) ** 2)

    return twin
