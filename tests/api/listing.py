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


def refilled(length):
    """Batches that are all one buffer, which holds 1 and then 2 and so on."""
    buffer = np.zeros(length)
    while True:
        buffer += 1.0
        yield buffer
