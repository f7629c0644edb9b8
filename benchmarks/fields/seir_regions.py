"""An age-structured SEIR epidemic in coupled regions, with a Poisson likelihood."""

import numpy as np
from scipy.special import gammaln

GROUP = "loop"
ARGNUMS = (0, 1, 2)


def fn(beta, contacts, seeds, travel, cases):
    s, e, i = 1 - seeds, seeds.copy(), np.zeros_like(seeds)
    expected = []
    for t in range(len(cases)):
        force = beta[t // 7] * (travel @ i @ contacts)
        infected = s * (1 - np.exp(-force))
        onset = e / 4
        s -= infected
        e += infected - onset
        i += onset - i / 6
        expected.append(1e4 * onset.sum(axis=1))
    rate = np.array(expected) + 0.1
    return np.sum(rate - cases * np.log(rate) + gammaln(cases + 1))


def make_args(rng: np.random.Generator, scale: float = 1) -> tuple:
    days = max(2, round(364 * scale))
    model = rng.uniform(0.2, 0.3, days // 7 + 1), rng.random((16, 16)) / 8
    seeds, travel = 1e-3 * rng.random((40, 16)), rng.dirichlet(np.ones(40), 40)
    return *model, seeds, travel, rng.poisson(50, (days, 40)).astype(float)


def jax_twin():
    import jax
    import jax.numpy as jnp

    def twin(beta, contacts, seeds, travel, cases):
        def day(state, b):
            s, e, i = state
            infected, onset = s * (1 - jnp.exp(-b * (travel @ i @ contacts))), e / 4
            return (s - infected, e + infected - onset, i + onset - i / 6), onset.sum(axis=1)

        start = 1 - seeds, seeds, jnp.zeros_like(seeds)
        rate = 1e4 * jax.lax.scan(day, start, jnp.repeat(beta, 7)[: len(cases)])[1] + 0.1
        return jnp.sum(rate - cases * jnp.log(rate) + jax.scipy.special.gammaln(cases + 1))

    return twin
