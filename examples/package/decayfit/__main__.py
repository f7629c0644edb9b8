"""Recovers the terms of a made-up signal."""

import numpy as np

from decayfit import fit

times = np.linspace(0.0, 6.0, 60)
observed = 2.0 * np.exp(-3.0 * times) + 1.0 * np.exp(-0.4 * times)
for amplitude, log_rate in fit([[1.0, 0.5], [1.0, -0.5]], times, observed):
    print(f"amplitude {amplitude:.2f}, rate {np.exp(log_rate):.2f}")
