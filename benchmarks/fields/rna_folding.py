"""The partition function of an RNA's secondary structures: a triple loop over intervals."""

import numpy as np

GROUP = "loop"
ARGNUMS = (0, 1)

HAIRPIN = 3  # the fewest bases between two that pair


def fn(pair_energy, probing, sequence):
    n = len(sequence)
    weight = np.exp(-pair_energy[np.ix_(sequence, sequence)] - np.add.outer(probing, probing))
    z = np.ones((n + 1, n + 1))  # z[i, j] sums over the structures of sequence[i:j]
    for span in range(HAIRPIN + 2, n + 1):
        for i in range(n - span + 1):
            j = i + span
            total = z[i, j - 1]
            for k in range(i, j - 1 - HAIRPIN):
                total += z[i, k] * weight[k, j - 1] * z[k + 1, j - 1]
            z[i, j] = total
    return -np.log(z[0, n])


def make_args(rng: np.random.Generator, scale: float = 1) -> tuple:
    n = max(8, round(200 * scale ** (1 / 3)))
    energy = np.array([[4, 4, 4, -1], [4, 4, -2, 4], [4, -2, 4, -0.5], [-1, 4, -0.5, 4]])
    return energy, rng.random(n), rng.integers(4, size=n)


def jax_twin():
    import jax
    import jax.numpy as jnp

    def twin(pair_energy, probing, sequence):
        n, base = len(sequence), jax.nn.one_hot(sequence, 4) * jnp.exp(-probing)[:, None]
        weight = jnp.tril(base @ jnp.exp(-pair_energy).T @ base.T, -HAIRPIN - 1)

        # Row j holds the intervals that end at j. Rows are filled a block at a time, so that
        # the scan carries only the block and its products skip most of the empty triangle.
        def extend(done, size):
            first = len(done)
            width = first + size
            done = jnp.pad(done, ((0, 0), (0, size)))

            def step(state, row):
                (block, last), (t, pairs) = state, row
                closed = pairs * jnp.append(last[1:], 0.0)
                new = last + closed[:first] @ done + closed[first:] @ block
                new = jnp.where(jnp.arange(width) == first + t, 1.0, new)
                return (block.at[t].set(new), new), None

            pairs = jnp.pad(weight, ((0, 0), (0, 1)))[first - 1 : width - 1, :width]
            start = jnp.zeros((size, width)), done[-1]
            (block, _), _ = jax.lax.scan(step, start, (jnp.arange(size), pairs))
            return jnp.vstack([done, block])

        z = jnp.ones((1, 1))
        for first in range(0, n, 20):
            z = extend(z, min(20, n - first))
        return -jnp.log(z[n, 0])

    return twin
