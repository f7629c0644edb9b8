"""The gradient of a plain function, for tests to compare with."""

import numpy as np


def differences(function, x, step=1e-6):
    """Central differences along each entry of a vector."""
    rises = [function(x + shift) - function(x - shift) for shift in step * np.eye(len(x))]
    return np.array(rises) / (2 * step)
