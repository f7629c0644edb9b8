"""Testing a harvest rule on an age-structured fish stock, over many recruitment histories."""

import numpy as np

GROUP = "loop"
ARGNUMS = (0, 1, 2, 3)


def fn(f_target, trigger, selectivity, mortality, weight, maturity, start, shocks):
    numbers = np.tile(start, (shocks.shape[1], 1))
    catches = []
    for shock in shocks:
        spawners = numbers @ (weight * maturity)
        effort = np.full(len(spawners), f_target)
        depleted = spawners < trigger
        effort[depleted] *= spawners[depleted] / trigger
        F = np.outer(effort, selectivity)
        Z = F + mortality
        survivors = numbers * np.exp(-Z)
        catches.append((F / Z * (numbers - survivors)) @ weight)
        numbers[:, 1:] = survivors[:, :-1]
        numbers[:, -1] += survivors[:, -1]
        numbers[:, 0] = 1.2 * spawners / (0.5 + spawners) * shock
    catches = np.array(catches)
    return -catches.mean() + 0.5 * catches.std(axis=0).mean()


def make_args(rng: np.random.Generator, scale: float = 1) -> tuple:
    ages, years, histories = np.arange(1.0, 17.0), 50, max(4, round(600 * scale))
    selectivity, mortality = 1 / (1 + np.exp(3.5 - ages)), rng.uniform(0.18, 0.22, len(ages))
    biology = 4 * (1 - np.exp(-0.25 * ages)) ** 3, 1 / (1 + np.exp(4 - ages)), np.exp(-0.4 * ages)
    return 0.3, 1.8, selectivity, mortality, *biology, rng.lognormal(0, 0.5, (years, histories))


def jax_twin():
    import jax
    import jax.numpy as jnp

    def twin(f_target, trigger, selectivity, mortality, weight, maturity, start, shocks):
        def step(numbers, shock):
            spawners = (weight * maturity) @ numbers
            F = selectivity[:, None] * (f_target * jnp.minimum(spawners / trigger, 1.0))
            Z = F + mortality[:, None]
            survivors = numbers * jnp.exp(-Z)
            recruits = 1.2 * spawners / (0.5 + spawners) * shock
            aged = jnp.vstack([recruits, survivors[:-2], survivors[-2] + survivors[-1]])
            return aged, weight @ (F / Z * (numbers - survivors))

        numbers = jnp.broadcast_to(start[:, None], (len(start), shocks.shape[1]))
        _, catches = jax.lax.scan(jax.checkpoint(step, prevent_cse=False), numbers, shocks)
        return -catches.mean() + 0.5 * catches.std(axis=0).mean()

    return twin
