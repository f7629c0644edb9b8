"""Lattice Boltzmann flow through a porous rock, with bounce-back at the solid grains."""

import numpy as np

GROUP = "loop"
ARGNUMS = (0, 1)

CX = np.array([0, 1, 0, -1, 0, 1, -1, -1, 1])
CY = np.array([0, 0, 1, 0, -1, 1, 1, -1, -1])
WEIGHTS = np.array([4 / 9] + [1 / 9] * 4 + [1 / 36] * 4)
OPPOSITE = [0, 3, 4, 1, 2, 7, 8, 5, 6]


def fn(tau, push, solid, steps):
    f = np.ones((*solid.shape, 9)) * WEIGHTS
    for _ in range(steps):
        rho = f.sum(axis=2)
        ux = (np.sum(f * CX, axis=2) + tau * push) / rho
        uy = np.sum(f * CY, axis=2) / rho
        bounced = f[solid][:, OPPOSITE]
        for i in range(9):
            cu = 3 * (CX[i] * ux + CY[i] * uy)
            equilibrium = rho * WEIGHTS[i] * (1 + cu + 0.5 * cu**2 - 1.5 * (ux**2 + uy**2))
            f[:, :, i] += (equilibrium - f[:, :, i]) / tau
        f[solid] = bounced
        for i in range(9):
            f[:, :, i] = np.roll(f[:, :, i], (CY[i], CX[i]), axis=(0, 1))
    return np.mean((f @ CX)[~solid])


def make_args(rng: np.random.Generator, scale: float = 1) -> tuple:
    solid = np.kron(rng.random((12, 16)), np.ones((4, 4))) < 0.2
    return 0.8, rng.uniform(5e-4, 1e-3, solid.shape), solid, max(3, round(60 * scale))


def jax_twin():
    import jax
    import jax.numpy as jnp

    def twin(tau, push, solid, steps):
        def moment(f, c):
            return sum(int(c[i]) * f[i] for i in range(9) if c[i])

        @jax.checkpoint
        def step(f, _):
            rho = sum(f)
            ux, uy = (moment(f, CX) + tau * push) / rho, moment(f, CY) / rho
            rest, streamed = 1 - 1.5 * (ux**2 + uy**2), []
            for i in range(9):
                cu = 3 * (CX[i] * ux + CY[i] * uy)
                relaxed = f[i] + (rho * WEIGHTS[i] * (rest + cu + 0.5 * cu**2) - f[i]) / tau
                leaving = jnp.where(solid, f[OPPOSITE[i]], relaxed)
                streamed.append(jnp.roll(leaving, (int(CY[i]), int(CX[i])), axis=(0, 1)))
            return streamed, None

        f, _ = jax.lax.scan(step, [jnp.full(solid.shape, w) for w in WEIGHTS], length=steps)
        return jnp.mean(moment(f, CX), where=~solid)

    return twin
