"""Calibrating a robot arm's Denavit-Hartenberg parameters from measured tool positions."""

import numpy as np

GROUP = "loop"
ARGNUMS = (0,)


def link(theta, d, a, alpha):
    ct, st, ca, sa = np.cos(theta), np.sin(theta), np.cos(alpha), np.sin(alpha)
    return np.array(
        [
            [ct, -st * ca, st * sa, a * ct],
            [st, ct * ca, -ct * sa, a * st],
            [0, sa, ca, d],
            [0, 0, 0, 1],
        ]
    )


def fn(dh, joints, measured):
    error = 0.0
    for q, target in zip(joints, measured):
        pose = np.eye(4)
        for j in range(len(dh)):
            pose = pose @ link(q[j] + dh[j, 0], dh[j, 1], dh[j, 2], dh[j, 3])
        error += np.sum((pose[:3, 3] - target) ** 2)
    return error / len(joints)


def make_args(rng: np.random.Generator, scale: float = 1) -> tuple:
    n = max(2, round(5000 * scale))
    return rng.normal(0, 0.5, (6, 4)), rng.uniform(-3, 3, (n, 6)), rng.normal(size=(n, 3))


def jax_twin():
    import jax.numpy as jnp

    def twin(dh, joints, measured):
        theta = joints.T + dh[:, :1]
        ct, st, ca, sa = jnp.cos(theta), jnp.sin(theta), jnp.cos(dh[:, 3]), jnp.sin(dh[:, 3])
        x = y = z = 0.0
        for j in reversed(range(len(dh))):
            x, y, z = x + dh[j, 2], ca[j] * y - sa[j] * z, sa[j] * y + ca[j] * z + dh[j, 1]
            x, y = ct[j] * x - st[j] * y, st[j] * x + ct[j] * y
        return jnp.sum((jnp.stack([x, y, z], axis=1) - measured) ** 2) / len(joints)

    return twin
