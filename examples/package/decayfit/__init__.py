"""Fits a sum of decaying exponentials."""

import numpy as np


def fit(guess, times, observed, steps=2000):
    """The terms that best explain `observed`, by gradient descent with momentum."""
    # Imported here, so that the model can be imported to compile it for the first time.
    from decayfit._misfit_grad import grad

    terms, velocity = np.array(guess, dtype=float), 0.0
    for _ in range(steps):
        velocity = 0.95 * velocity - 0.5 * grad(terms, times, observed)
        terms += velocity
    return terms
