"""Sizing and shaping a cantilever truss: assemble the stiffness matrix, fix supports, solve."""

import numpy as np

GROUP = "array"
ARGNUMS = (0, 1)


def fn(areas, nodes, bars, free, load):
    span = nodes[bars[:, 1]] - nodes[bars[:, 0]]
    length = np.linalg.norm(span, axis=1)
    cosines = np.hstack([-span, span]) / length[:, None]
    dofs = np.column_stack([2 * bars[:, 0], 2 * bars[:, 0] + 1, 2 * bars[:, 1], 2 * bars[:, 1] + 1])
    local = (areas / length)[:, None, None] * cosines[:, :, None] * cosines[:, None, :]
    K = np.zeros((nodes.size, nodes.size))
    np.add.at(K, (dofs[:, :, None], dofs[:, None, :]), local)
    u = np.zeros(nodes.size)
    u[free] = np.linalg.solve(K[np.ix_(free, free)], load[free])
    stress = np.sum(cosines * u[dofs], axis=1) / length
    return load @ u + np.sum(stress**8) ** (1 / 8) + 0.01 * areas @ length


def make_args(rng: np.random.Generator, scale: float = 1) -> tuple:
    rows, cols = 10, max(3, round(32 * scale ** (1 / 3)))
    grid = np.arange(cols * rows).reshape(cols, rows)
    starts = grid[:-1], grid[:, :-1], grid[:-1, :-1], grid[:-1, 1:]
    ends = grid[1:], grid[:, 1:], grid[1:, 1:], grid[1:, :-1]
    bars = np.column_stack([np.concatenate(side, axis=None) for side in (starts, ends)])
    nodes = np.column_stack(np.divmod(grid.ravel(), rows)) + rng.normal(0, 0.05, (grid.size, 2))
    load = np.zeros(nodes.size)
    load[1::2] = -0.01 * rng.random(grid.size)
    return rng.uniform(0.5, 1.5, len(bars)), nodes, bars, np.arange(2 * rows, nodes.size), load


def jax_twin():
    import jax
    import jax.numpy as jnp
    from jax.scipy.linalg import cho_factor, cho_solve

    def twin(areas, nodes, bars, free, load):
        span = nodes[bars[:, 1]] - nodes[bars[:, 0]]
        length = jnp.linalg.norm(span, axis=1)
        cosines = jnp.hstack([-span, span]) / length[:, None]
        stiffness, n = areas / length, len(free)
        # Supported freedoms get an index past the end, which reads as zero and is not written.
        number = jnp.full(nodes.size, n).at[free].set(jnp.arange(n))
        dofs = number.reshape(-1, 2)[bars].reshape(-1, 4)

        def stretch(u):
            return jnp.sum(cosines * u.at[dofs].get(mode="fill", fill_value=0.0), axis=1)

        def forces(u):
            return jnp.zeros(n).at[dofs].add((stiffness * stretch(u))[:, None] * cosines)

        local = stiffness[:, None, None] * cosines[:, :, None] * cosines[:, None, :]
        K = jnp.zeros((n, n)).at[dofs[:, :, None], dofs[:, None, :]].add(local)
        factor = cho_factor(jax.lax.stop_gradient(K), lower=True)
        # The adjoint goes through the bars, so no dense cotangent is formed.
        u = jax.lax.custom_linear_solve(
            forces, load[free], lambda _, b: cho_solve(factor, b), symmetric=True
        )
        stress = stretch(u) / length
        return load[free] @ u + jnp.sum(stress**8) ** (1 / 8) + 0.01 * areas @ length

    return twin
