"""Life-cycle saving under income risk, solved backwards by the endogenous grid method."""

import numpy as np

GROUP = "loop"
ARGNUMS = (0, 1, 2)


def fn(preferences, interest, wages, shocks, transition, assets, surveyed):
    patience, aversion = preferences
    consumption = (1 + interest) * assets + wages[-1] * shocks[:, None]
    for wage in wages[-2::-1]:
        expected = patience * (1 + interest) * transition @ consumption ** (-aversion)
        needed = expected ** (-1 / aversion) + assets
        for s, shock in enumerate(shocks):
            cash = (1 + interest) * assets + wage * shock
            consumption[s] = cash - np.interp(cash, needed[s], assets)
    return np.mean((np.log(consumption) - surveyed) ** 2)


def make_args(rng: np.random.Generator, scale: float = 1) -> tuple:
    n, states = max(8, round(400 * scale)), np.arange(7)
    transition = np.exp(-1.5 * np.abs(states[:, None] - states))
    transition /= transition.sum(axis=1, keepdims=True)
    wages = 1 + 0.5 * np.sin(np.linspace(0, 3.5, 60)) + rng.normal(0, 0.02, 60)
    risk = np.exp(0.25 * (states - 3)), transition
    assets = 40 * np.linspace(0, 1, n) ** 2
    return np.array([0.96, 2.2]), 0.03, wages, *risk, assets, rng.normal(0.5, 0.3, (7, n))


def jax_twin():
    import jax
    import jax.numpy as jnp

    def twin(preferences, interest, wages, shocks, transition, assets, surveyed):
        patience, aversion = preferences

        def saving(cash, needed):
            i = jnp.searchsorted(needed, cash).clip(1, len(assets) - 1)
            low, high = (needed.at[j].get(mode="promise_in_bounds") for j in (i - 1, i))
            share = jnp.clip((cash - low) / (high - low), 0.0, 1.0)
            return assets[i - 1] + share * (assets[i] - assets[i - 1])

        def year(consumption, wage):
            marginal = jnp.exp(-aversion * jnp.log(consumption))
            expected = patience * (1 + interest) * transition @ marginal
            needed = jnp.exp(-jnp.log(expected) / aversion) + assets
            cash = (1 + interest) * assets + wage * shocks[:, None]
            return cash - jax.vmap(saving)(cash, needed), None

        last = (1 + interest) * assets + wages[-1] * shocks[:, None]
        consumption, _ = jax.lax.scan(year, last, wages[:-1], reverse=True)
        return jnp.mean((jnp.log(consumption) - surveyed) ** 2)

    return twin
