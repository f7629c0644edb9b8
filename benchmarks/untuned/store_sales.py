"""Forecasting each product's daily sales by damped multiplicative Holt-Winters smoothing."""

import numpy as np

GROUP = "loop"
ARGNUMS = (0, 1, 2)


def squared_errors(y, alpha, beta, gamma, damping, weekdays):
    season = weekdays.copy()
    period = len(season)
    level, trend, total = np.mean(y[:period]), 0.0, 0.0
    for t in range(len(y)):
        s = season[t % period]
        base = level + damping * trend
        total += (y[t] - base * s) ** 2
        new_level = alpha * y[t] / s + (1 - alpha) * base
        trend = beta * (new_level - level) + (1 - beta) * damping * trend
        season[t % period] = gamma * y[t] / base + (1 - gamma) * s
        level = new_level
    return total


def fn(smoothing, damping, weekdays, sales):
    total = 0.0
    for p in range(len(sales)):
        alpha, beta, gamma = smoothing[p]
        total += np.log(squared_errors(sales[p], alpha, beta, gamma, damping, weekdays[p]))
    return total


def make_args(rng: np.random.Generator, scale: float = 1) -> tuple:
    products, weeks = max(2, round(200 * scale)), 156
    weekdays = rng.uniform(0.8, 1.2, (products, 7))
    drift = np.cumsum(rng.normal(0, 0.01, (products, 7 * weeks)), axis=1)
    sales = 50 * np.tile(weekdays, weeks) * rng.lognormal(drift, 0.08)
    return rng.uniform(0.05, 0.3, (products, 3)), 0.9, weekdays, sales


def jax_twin():
    import jax
    import jax.numpy as jnp

    def twin(smoothing, damping, weekdays, sales):
        alpha, beta, gamma = smoothing.T
        period = weekdays.shape[1]

        def day(state, given):
            (level, trend), (y, s) = state, given
            base = level + damping * trend
            new_level = alpha * y / s + (1 - alpha) * base
            trend = beta * (new_level - level) + (1 - beta) * damping * trend
            return (new_level, trend), (gamma * y / base + (1 - gamma) * s, (y - base * s) ** 2)

        # Scanning whole weeks needs no indexed update of the seasons.
        def step(carry, week):
            state, (season, errors) = jax.lax.scan(day, carry[0], (week, carry[1]))
            return (state, season), errors.sum(axis=0)

        start = (sales[:, :period].mean(axis=1), jnp.zeros(len(sales))), weekdays.T
        _, errors = jax.lax.scan(
            jax.checkpoint(step, prevent_cse=False), start, sales.T.reshape(-1, period, len(sales))
        )
        return jnp.log(errors.sum(axis=0)).sum()

    return twin
