"""Calibrate a `solve_ivp` model of predators and prey, with standard errors from the Hessian."""

import argparse

import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import minimize

import srcad

NAMES = ["prey growth", "predation", "predator death", "predator growth"]
TRUE_RATES = np.array([1.0, 0.5, 0.8, 0.2])
START = np.array([5.0, 1.0])
INTERVAL = 0.25  # between counts
NOISE = 0.05  # the standard deviation of a count's logarithm


def change(time, populations, rates):
    prey, predators = populations
    growth, predation, death, conversion = rates
    return np.array(
        [prey * (growth - predation * predators), predators * (conversion * prey - death)]
    )


def simulate(rates, samples):
    """The populations at each count."""
    times = INTERVAL * np.arange(samples)
    options = {"t_eval": times, "args": (rates,), "rtol": 1e-8, "atol": 1e-10}
    return solve_ivp(change, (0.0, times[-1]), START, **options).y.T


def negative_log_likelihood(rates, counts):
    residuals = np.log(simulate(rates, len(counts)) / counts)
    return 0.5 * np.sum(residuals**2) / NOISE**2


def main(samples=60, plot=None):
    noise = np.random.default_rng(0).normal(0.0, NOISE, (samples, 2))
    counts = simulate(TRUE_RATES, samples) * np.exp(noise)

    objective = srcad.value_and_grad(negative_log_likelihood)
    guess, bounds = np.array([0.9, 0.4, 0.9, 0.25]), [(0.05, 2.0)] * 4
    rates = minimize(objective, guess, args=(counts,), jac=True, bounds=bounds).x
    # At the maximum of the likelihood, the inverse Hessian estimates the covariance.
    covariance = np.linalg.inv(srcad.hessian(negative_log_likelihood)(rates, counts))
    errors = np.sqrt(np.diag(covariance))

    for name, rate, error, truth in zip(NAMES, rates, errors, TRUE_RATES):
        print(f"{name:16} {rate:.4f} ± {error:.4f}   (true value {truth})")
    if plot:
        draw(plot, counts, simulate(rates, samples))
    return rates, errors


def draw(path, counts, fitted):
    from matplotlib.figure import Figure

    figure = Figure(layout="constrained")
    axes = figure.subplots(subplot_kw={"xlabel": "time", "ylabel": "population"})
    times = INTERVAL * np.arange(len(counts))
    for column, name in enumerate(["prey", "predators"]):
        axes.plot(times, counts[:, column], ".", color=f"C{column}", label=f"{name}, counted")
        axes.plot(times, fitted[:, column], color=f"C{column}", label=f"{name}, fitted")
    figure.legend(loc="outside upper center", ncols=2)
    figure.savefig(path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=60)
    parser.add_argument("--plot", metavar="FILE", help="save a plot of the fit")
    main(**vars(parser.parse_args()))
