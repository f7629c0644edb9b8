"""The table of drivers, and data that many of them use."""

import numpy as np

DRIVERS = {}
TIMES = np.linspace(0.0, 1.0, 12)
SIGNAL = 2 + np.sin(5 * TIMES) + 0.1 * np.cos(40 * TIMES)


def driver(make):
    DRIVERS[make.__name__] = make
    return make
