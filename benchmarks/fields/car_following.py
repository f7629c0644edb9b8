"""The intelligent driver model for a platoon of cars behind a recorded leader."""

import numpy as np

GROUP = "loop"
ARGNUMS = (0, 1, 2)


def fn(headway, accel, cruise, gap0, leader):
    gap, v = gap0.copy(), np.full(len(gap0), 15.0)
    discomfort = 0.0
    for speed in leader:
        closing = v - np.concatenate(([speed], v[:-1]))
        wanted = 2 + np.maximum(0, v * headway + v * closing / (2 * np.sqrt(1.5 * accel)))
        a = accel * (1 - (v / cruise) ** 4 - (wanted / gap) ** 2)
        gap -= 0.1 * closing
        v += 0.1 * a
        discomfort += np.mean(a**2)
    return discomfort


def make_args(rng: np.random.Generator, scale: float = 1) -> tuple:
    leader = 15 + 3 * np.sin(np.arange(max(2, round(2000 * scale))) / 100)
    return rng.uniform(1.2, 1.8, 64), rng.uniform(1, 2, 64), 30.0, rng.uniform(22, 35, 64), leader


def jax_twin():
    import jax
    import jax.numpy as jnp

    def twin(headway, accel, cruise, gap0, leader):
        braking = 0.5 / jnp.sqrt(1.5 * accel)

        def step(state, speed):
            gap, v = state
            closing = v - jnp.concatenate([speed[None], v[:-1]])
            wanted = 2 + jnp.maximum(0, v * (headway + closing * braking))
            a = accel * (1 - (v / cruise) ** 4 - (wanted / gap) ** 2)
            return (gap - 0.1 * closing, v + 0.1 * a), jnp.mean(a**2)

        return jax.lax.scan(step, (gap0, jnp.full(len(gap0), 15.0)), leader)[1].sum()

    return twin
