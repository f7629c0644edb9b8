"""A rainfall-runoff model with snow and two stores: a scalar recurrence full of branches."""

import numpy as np

GROUP = "loop"
ARGNUMS = (0,)
TORCH_COMPILE = False


def fn(parameters, rain, temperature, observed):
    melt_rate, capacity, shape, fast, slow, threshold = parameters
    snow, soil, ground, misfit = 0.0, 0.5 * capacity, 0.0, 0.0
    for t in range(len(rain)):
        if temperature[t] < 0.0:
            snow += rain[t]
            water = 0.0
        else:
            melt = min(snow, melt_rate * temperature[t])
            snow -= melt
            water = rain[t] + melt
        recharge = water * (soil / capacity) ** shape
        soil = 0.98 * (soil + water - recharge)
        if soil > capacity:
            recharge += soil - capacity
            soil = capacity
        ground += recharge
        flow = slow * ground
        if ground > threshold:
            flow += fast * (ground - threshold)
        ground -= flow
        misfit += (flow - observed[t]) ** 2
    return misfit / len(rain)


def make_args(rng: np.random.Generator, scale: float = 1) -> tuple:
    days = max(5, round(20000 * scale))
    parameters = np.array([2.0, 80.0, 2.0, 0.3, 0.05, 20.0]) * rng.uniform(0.9, 1.1, 6)
    temperature = 5 + 10 * np.sin(np.arange(days) / 58.1) + 3 * rng.standard_normal(days)
    return parameters, rng.exponential(3.0, days), temperature, rng.uniform(0, 5, days)


def jax_twin():
    import jax
    import jax.numpy as jnp

    def twin(parameters, rain, temperature, observed):
        melt_rate, capacity, shape, fast, slow, threshold = parameters

        def step(state, weather):
            snow, soil, ground = state
            falls, warmth = weather
            melt = jnp.where(warmth < 0.0, -falls, jnp.minimum(snow, melt_rate * warmth))
            water = falls + melt
            recharge = water * (soil / capacity) ** shape
            soil = 0.98 * (soil + water - recharge)
            excess = jnp.maximum(soil - capacity, 0.0)
            ground = ground + recharge + excess
            flow = slow * ground + fast * jnp.maximum(ground - threshold, 0.0)
            return (snow - melt, soil - excess, ground - flow), flow

        _, flows = jax.lax.scan(step, (0.0, 0.5 * capacity, 0.0), (rain, temperature))
        return jnp.mean((flows - observed) ** 2)

    return twin
