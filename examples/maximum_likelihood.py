"""Fit a mixture of two normal distributions to the petal lengths of Fisher's irises."""

import argparse

import numpy as np
from scipy.optimize import minimize
from sklearn.datasets import load_iris

import srcad

NAMES = ["share of short petals", "short mean", "long mean", "short deviation", "long deviation"]


def interpret(theta):
    """The model's parameters, from five numbers that have no bounds."""
    share = 1 / (1 + np.exp(-theta[:1]))
    return np.concatenate([share, theta[1:3], np.exp(theta[3:])])


def log_normal(x, mean, deviation):
    return -0.5 * ((x - mean) / deviation) ** 2 - np.log(deviation * np.sqrt(2 * np.pi))


def log_density(theta, x):
    share, short_mean, long_mean, short_deviation, long_deviation = interpret(theta)
    short = np.log(share) + log_normal(x, short_mean, short_deviation)
    long = np.log1p(-share) + log_normal(x, long_mean, long_deviation)
    return np.logaddexp(short, long)


def negative_log_likelihood(theta, x):
    return -np.sum(log_density(theta, x))


def main(plot=None):
    lengths = load_iris().data[:, 2]
    hessian = srcad.hessian(negative_log_likelihood)
    fit = minimize(
        srcad.value_and_grad(negative_log_likelihood),
        np.array([0.0, 2.0, 5.0, 0.0, 0.0]),
        args=(lengths,),
        method="trust-exact",
        jac=True,
        hess=hessian,
    )

    # The delta method carries the covariance of theta over to the parameters that we report.
    slopes = srcad.jacobian(interpret)(fit.x)
    errors = np.sqrt(np.diag(slopes @ np.linalg.inv(hessian(fit.x, lengths)) @ slopes.T))
    estimates = interpret(fit.x)
    print(f"Log-likelihood {-fit.fun:.3f} after {fit.nit} Newton steps; lengths are in cm")
    for name, estimate, error in zip(NAMES, estimates, errors):
        print(f"{name:22} {estimate:.3f} ± {error:.3f}")
    if plot:
        draw(plot, lengths, fit.x)
    return estimates, errors


def draw(path, lengths, theta):
    from matplotlib.figure import Figure

    figure = Figure(layout="constrained")
    axes = figure.subplots(subplot_kw={"xlabel": "petal length (cm)", "ylabel": "density"})
    axes.hist(lengths, np.arange(0.55, 7.5, 0.2), density=True, alpha=0.5, label="150 irises")
    grid = np.linspace(0.5, 7.5, 400)
    axes.plot(grid, np.exp(log_density(theta, grid)), label="fitted mixture")
    axes.legend()
    figure.savefig(path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", metavar="FILE", help="save a plot of the fitted density")
    main(**vars(parser.parse_args()))
