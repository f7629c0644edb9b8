"""Tuning an Elo system on a history of games: each game reads and updates two ratings."""

import math

import numpy as np

GROUP = "loop"
ARGNUMS = (0, 1, 2, 3)


def fn(initial, k_novice, k_settled, advantage, white, black, scores):
    ratings = initial.copy()
    played = np.zeros(len(initial), dtype=int)
    loss = 0.0
    for w, b, score in zip(white, black, scores):
        expected = 1 / (1 + 10 ** ((ratings[b] - ratings[w] - advantage) / 400))
        loss -= score * math.log(expected) + (1 - score) * math.log(1 - expected)
        ratings[w] += (k_novice if played[w] < 30 else k_settled) * (score - expected)
        ratings[b] -= (k_novice if played[b] < 30 else k_settled) * (score - expected)
        played[w] += 1
        played[b] += 1
    return loss / len(scores)


def make_args(rng: np.random.Generator, scale: float = 1) -> tuple:
    players, games = max(4, round(500 * scale**0.5)), max(20, round(60_000 * scale))
    white = rng.integers(0, players, games)
    black = (white + rng.integers(1, players, games)) % players
    scores = rng.choice([0.0, 0.5, 1.0], games, p=[0.3, 0.3, 0.4])
    return rng.normal(1500, 100, players), 40.0, 16.0, 30.0, white, black, scores


def jax_twin():
    import jax
    import jax.numpy as jnp

    def twin(initial, k_novice, k_settled, advantage, white, black, scores):
        slope = math.log(10) / 400

        # Scalar slices, unlike gathers and scatters, let XLA compile each loop whole.
        def read(table, i):
            return jax.lax.dynamic_index_in_dim(table, i, keepdims=False)

        def write(table, i, value):
            return jax.lax.dynamic_update_index_in_dim(table, value, i, 0)

        def count(played, i):
            played = write(played, i, read(played, i) + 1)
            return played, read(played, i)

        def game(ratings, given):
            w, b, k, score = given
            first, second = read(ratings, w), read(ratings, b)
            logit = slope * (first - second + advantage)
            change = k * (score - jax.nn.sigmoid(logit))
            return write(write(ratings, w, first + change[0]), b, second - change[1]), logit

        # Experience and the loss stay outside the differentiated scan.
        pairs = jnp.stack([white, black], axis=1).astype(jnp.uint32)
        _, played = jax.lax.scan(count, jnp.zeros(len(initial), jnp.int32), pairs.ravel())
        k = jnp.where(played.reshape(-1, 2) <= 30, k_novice, k_settled)
        _, logits = jax.lax.scan(game, initial, (*pairs.T, k, scores))
        return jnp.mean(jax.nn.softplus(logits) - scores * logits)

    return twin
