"""The reserve for a book of life annuities under Gompertz-Makeham mortality."""

import numpy as np

GROUP = "array"
ARGNUMS = (0, 1)


def fn(law, forward, age, frailty, payment):
    a, b, c = law
    years = np.arange(len(forward))
    hazard = a + b * frailty[:, None] * np.exp(c * (age[:, None] + years))
    survival = np.exp(-np.cumsum(hazard, axis=1))
    discount = np.cumprod(1 / (1 + forward))
    retired = age[:, None] + years >= 65
    return payment @ np.sum(survival * retired * discount, axis=1)


def make_args(rng: np.random.Generator, scale: float = 1) -> tuple:
    n = max(2, round(5000 * scale))
    book = rng.uniform(40, 80, n), rng.lognormal(0, 0.2, n), rng.random(n)
    return np.array([5e-4, 3e-5, 0.09]), rng.uniform(0.01, 0.04, 50), *book


def jax_twin():
    import jax.numpy as jnp

    def twin(law, forward, age, frailty, payment):
        a, b, c = law
        years = jnp.arange(len(forward))
        ageing = jnp.outer(b * frailty * jnp.exp(c * age), jnp.cumsum(jnp.exp(c * years)))
        paid = jnp.where(age[:, None] + years >= 65, jnp.exp(-a * (years + 1) - ageing), 0.0)
        return payment @ paid @ jnp.cumprod(1 / (1 + forward))

    return twin
