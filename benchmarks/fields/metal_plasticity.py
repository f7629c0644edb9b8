"""Cyclic loading of a metal's grains: von Mises radial return, applied where a grain yields."""

import numpy as np

GROUP = "loop"
ARGNUMS = (0, 1, 2)


def fn(moduli, strength, texture, increments, measured):
    shear, isotropic, kinematic = moduli
    stress, back = np.zeros((len(strength), 6)), np.zeros((len(strength), 6))
    radius = np.sqrt(2 / 3) * strength
    history = []
    for strain in increments:
        stress += 2 * shear * texture * strain
        relative = stress - back
        size = np.linalg.norm(relative, axis=1)
        yields = size > radius
        slip = (size[yields] - radius[yields]) / (2 * shear + 2 / 3 * (isotropic + kinematic))
        flow = slip[:, None] * relative[yields] / size[yields, None]
        stress[yields] -= 2 * shear * flow
        back[yields] += 2 / 3 * kinematic * flow
        radius[yields] += 2 / 3 * isotropic * slip
        history.append(stress.mean(axis=0))
    return np.mean((np.array(history) - measured) ** 2)


def make_args(rng: np.random.Generator, scale: float = 1) -> tuple:
    n, steps = max(2, round(1500 * scale)), 120
    increments = 1.5e-4 * np.cos(np.linspace(0, 12, steps)[:, None] + rng.normal(0, 0.4, 6))
    grains = rng.lognormal(5.5, 0.2, n), rng.normal(1, 0.2, (n, 6))
    return np.array([8e4, 1e3, 5e3]), *grains, increments, rng.normal(0, 50, (steps, 6))


def jax_twin():
    import jax
    import jax.numpy as jnp

    def twin(moduli, strength, texture, increments, measured):
        shear, isotropic, kinematic = moduli
        stiffness, resistance = 2 * shear * texture.T, 2 * shear + 2 / 3 * kinematic

        # Plastic strain is linear in the stress less the back stress, so only that is carried.
        def step(state, strain):
            relative, radius = state[0] + stiffness * strain[:, None], state[1]
            size = jnp.sqrt(sum(row**2 for row in relative))
            slip = jnp.maximum(size - radius, 0.0) / (resistance + 2 / 3 * isotropic)
            relative *= 1 - resistance * slip / size
            return (relative, radius + 2 / 3 * isotropic * slip), relative.mean(axis=1)

        start = jnp.zeros_like(stiffness), np.sqrt(2 / 3) * strength
        step = jax.checkpoint(step, prevent_cse=False)
        _, relative = jax.lax.scan(step, start, increments)
        elastic = jnp.cumsum(increments, axis=0) * stiffness.mean(axis=1)
        return jnp.mean((elastic - 2 * shear / resistance * (elastic - relative) - measured) ** 2)

    return twin
