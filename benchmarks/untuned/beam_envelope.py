"""Matching a particle beam through quadrupoles with space charge: a 4-by-4 covariance recursion."""

import numpy as np

GROUP = "loop"
ARGNUMS = (0, 1, 2, 3)


def drift(length):
    M = np.eye(4)
    M[0, 1] = M[2, 3] = length
    return M


def lens(kx, ky, skew):
    return np.array([[1, 0, 0, 0], [-kx, 1, skew, 0], [0, 0, 1, 0], [skew, 0, -ky, 1]])


def fn(strengths, skews, sigma0, perveance, lengths, wanted):
    sigma = sigma0
    mismatch = 0.0
    for i in range(len(strengths)):
        a, b = np.sqrt(sigma[0, 0]), np.sqrt(sigma[2, 2])
        repulsion = perveance * lengths[i] / (2 * (a + b))
        kick = lens(strengths[i] - repulsion / a, -strengths[i] - repulsion / b, skews[i])
        M = drift(lengths[i]) @ kick
        sigma = M @ sigma @ M.T
        mismatch += (a - wanted) ** 2 + (b - wanted) ** 2
    return mismatch / len(strengths) + np.trace(sigma)


def make_args(rng: np.random.Generator, scale: float = 1) -> tuple:
    cells = max(1, round(1000 * scale))
    n = 10 * cells
    strengths = np.tile([0.1, 0, 0, 0, 0, -0.1, 0, 0, 0, 0], cells) * rng.normal(10, 0.01, n)
    sigma0 = np.diag([3.0, 1.0, 1.2, 1.0])
    sigma0[0, 1] = sigma0[1, 0] = 1.4
    sigma0[2, 3] = sigma0[3, 2] = -0.6
    return strengths, rng.normal(0, 1e-4, n), sigma0, 0.02, rng.normal(0.15, 1e-4, n), 1.5


def jax_twin():
    import jax
    import jax.numpy as jnp

    def twin(strengths, skews, sigma0, perveance, lengths, wanted):
        def step(sigma, given):
            k, skew, length = given
            a, b = jnp.sqrt(sigma[0, 0]), jnp.sqrt(sigma[2, 2])
            repulsion = perveance * length / (2 * (a + b))
            kx, ky = k - repulsion / a, -k - repulsion / b
            M = jnp.array(
                [
                    [1 - length * kx, length, length * skew, 0.0],
                    [-kx, 1.0, skew, 0.0],
                    [length * skew, 0.0, 1 - length * ky, length],
                    [skew, 0.0, -ky, 1.0],
                ]
            )
            return M @ sigma @ M.T, (a - wanted) ** 2 + (b - wanted) ** 2

        sigma, terms = jax.lax.scan(
            jax.checkpoint(step, prevent_cse=False), sigma0, (strengths, skews, lengths)
        )
        return terms.mean() + jnp.trace(sigma)

    return twin
