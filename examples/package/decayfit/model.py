"""The model, in plain NumPy. The annotations give `srcad compile` its types."""

from typing import Annotated

import numpy as np

Vector = Annotated[np.ndarray, "float64[:]"]
Terms = Annotated[np.ndarray, "float64[:, 2]"]


def predict(terms: Terms, times: Vector) -> Vector:
    """Each row of `terms` holds an amplitude and the logarithm of a rate."""
    signal = np.zeros_like(times)
    for amplitude, log_rate in terms:
        signal += amplitude * np.exp(-np.exp(log_rate) * times)
    return signal


def misfit(terms: Terms, times: Vector, observed: Vector) -> float:
    return np.mean((predict(terms, times) - observed) ** 2)
