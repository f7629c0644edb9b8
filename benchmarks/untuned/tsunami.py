"""Recovering a tsunami's source and the sea floor from tide gauges, on a staggered grid."""

import numpy as np

GROUP = "loop"
ARGNUMS = (0, 1, 2)
G, DX, DT = 9.81, 2000.0, 4.0


def fn(uplift, depth, drag, rows, cols, records):
    ny, nx = uplift.shape
    eta = uplift.copy()
    qx, qy = np.zeros((ny, nx + 1)), np.zeros((ny + 1, nx))
    misfit = 0.0
    for record in records:
        h = depth + eta
        hx, hy = 0.5 * (h[:, 1:] + h[:, :-1]), 0.5 * (h[1:] + h[:-1])
        qx[:, 1:-1] -= DT * (G * hx * np.diff(eta, axis=1) / DX + drag * qx[:, 1:-1])
        qy[1:-1] -= DT * (G * hy * np.diff(eta, axis=0) / DX + drag * qy[1:-1])
        eta -= DT / DX * (np.diff(qx, axis=1) + np.diff(qy, axis=0))
        misfit += np.sum((eta[rows, cols] - record) ** 2)
    return misfit


def make_args(rng: np.random.Generator, scale: float = 1) -> tuple:
    ny, nx, steps, gauges = 80, 100, max(4, round(150 * scale)), 12
    y, x = np.indices((ny, nx))
    uplift = 2.0 * np.exp(-((x - 40) ** 2 + (y - 35) ** 2) / 150) + rng.normal(0, 0.01, (ny, nx))
    depth = 4000.0 - 35.0 * x + rng.normal(0, 30, (ny, nx))
    where = rng.integers(0, ny, gauges), rng.integers(0, nx, gauges)
    return uplift, depth, 1e-4, *where, rng.normal(0, 0.1, (steps, gauges))


def jax_twin():
    import jax
    import jax.numpy as jnp

    def twin(uplift, depth, drag, rows, cols, records):
        keep, push = 1 - DT * drag, 0.5 * DT * G / DX

        def step(state, _):
            eta, qx, qy = state
            h = depth + eta
            qx = keep * qx - push * (h[:, 1:] + h[:, :-1]) * jnp.diff(eta, axis=1)
            qy = keep * qy - push * (h[1:] + h[:-1]) * jnp.diff(eta, axis=0)
            out_x = jnp.pad(qx, ((0, 0), (0, 1))) - jnp.pad(qx, ((0, 0), (1, 0)))
            out_y = jnp.pad(qy, ((0, 1), (0, 0))) - jnp.pad(qy, ((1, 0), (0, 0)))
            eta = eta - DT / DX * (out_x + out_y)
            return (eta, qx, qy), eta[rows, cols]

        start = uplift, jnp.zeros_like(uplift[:, 1:]), jnp.zeros_like(uplift[1:])
        _, heights = jax.lax.scan(
            jax.checkpoint(step, prevent_cse=False), start, length=len(records)
        )
        return jnp.sum((heights - records) ** 2)

    return twin
