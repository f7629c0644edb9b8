"""What the files of small programs share."""

import numpy as np


class Listing(list):
    """The functions that `add` has decorated."""

    def add(self, function):
        self.append(function)
        return function


def weighted(y):
    flat = np.ravel(y)
    return np.sum(np.sin(flat) * np.cos(1.0 + np.arange(flat.size)))
