"""The forward algorithm of a hidden Markov model: small products and a lookup at each step."""

import numpy as np

GROUP = "loop"
ARGNUMS = (0, 1)
TORCH_COMPILE = False


def softmax(logits):
    weights = np.exp(logits)
    return weights / weights.sum(axis=1, keepdims=True)


def fn(transition_logits, emission_logits, symbols):
    transition, emission = softmax(transition_logits), softmax(emission_logits)
    belief = np.full(len(transition), 1.0 / len(transition))
    log_likelihood = 0.0
    for symbol in symbols:
        belief = (belief @ transition) * emission[:, symbol]
        evidence = belief.sum()
        belief = belief / evidence
        log_likelihood += np.log(evidence)
    return -log_likelihood


def make_args(rng: np.random.Generator, scale: float = 1) -> tuple:
    states, alphabet, steps = 24, 50, max(5, round(5000 * scale))
    logits = rng.standard_normal((states, states)), rng.standard_normal((states, alphabet))
    return *logits, rng.integers(0, alphabet, steps)


def jax_twin():
    import jax
    import jax.numpy as jnp

    def twin(transition_logits, emission_logits, symbols):
        transition, emission = jax.nn.softmax(transition_logits), jax.nn.softmax(emission_logits)

        def step(belief, likelihood):
            belief = (belief @ transition) * likelihood
            evidence = belief.sum()
            return belief / evidence, evidence

        start = jnp.full(len(transition), 1.0 / len(transition))
        _, evidence = jax.lax.scan(step, start, emission.T[symbols])
        return -jnp.sum(jnp.log(evidence))

    return twin
