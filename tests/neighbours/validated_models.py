"""scikit-learn wraps a few lines of NumPy in validation, settings and introspection."""

import numpy as np
from case import Case
from sklearn import metrics, utils
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

RAIN = np.array([1.0, 0.0, 3.0, 0.5, 0.0])
SITES = np.linspace(0.0, 1.0, 6)[:, None]
GP = GaussianProcessRegressor(kernels.RBF(0.4) + kernels.WhiteKernel(0.1), optimizer=None)
GP.fit(SITES, np.sin(4.0 * SITES[:, 0]))


def checked_array(p):
    return np.sum(utils.check_array(SITES * p) ** 2)


def metric(p):
    return metrics.mean_squared_error(RAIN, p[0] * np.arange(5.0) + p[1])


def gaussian_process_evidence(theta):
    return GP.log_marginal_likelihood(theta)


CASES = [
    Case(f, lambda r: (np.array([-0.8, -2.0]),))
    for f in (checked_array, metric, gaussian_process_evidence)
]
