"""Recover the wave speed along a string from a few recordings, with a checkpointed time loop."""

import argparse

import numpy as np
from scipy.optimize import minimize
from tqdm import tqdm

import srcad

COURANT = 0.5  # the time step, in cells crossed at speed 1


def record(speed, steps):
    """The displacement at four receivers over time, after the string is plucked."""
    cells = len(speed)
    receivers = np.arange(1, 8, 2) * cells // 8
    current = np.exp(-(((np.linspace(0.0, 1.0, cells) - 0.2) / 0.05) ** 2))
    previous = current.copy()
    stiffness = (COURANT * speed[1:-1]) ** 2
    traces = np.zeros((steps, len(receivers)))
    # The reverse sweep keeps about sqrt(steps) states, and recomputes those between them.
    for step in srcad.checkpointed(range(steps)):
        curvature = current[2:] - 2 * current[1:-1] + current[:-2]
        following = np.zeros(cells)
        following[1:-1] = 2 * current[1:-1] - previous[1:-1] + stiffness * curvature
        previous, current = current, following
        traces[step] = current[receivers]
    return traces


def misfit(speed, observed):
    roughness = len(speed) * np.sum(np.diff(speed) ** 2)
    return 1e3 * np.mean((record(speed, len(observed)) - observed) ** 2) + 1e-3 * roughness


def main(cells=300, iterations=150, plot=None):
    position = np.linspace(0.0, 1.0, cells)
    truth = 1.0 + 0.2 * np.exp(-(((position - 0.6) / 0.08) ** 2))
    observed = record(truth, steps=4 * cells)

    guess = np.ones(cells)
    with tqdm(total=iterations, desc="inverting") as progress:
        fit = minimize(
            srcad.value_and_grad(misfit),
            guess,
            args=(observed,),
            jac=True,
            bounds=[(0.5, 1.5)] * cells,
            options={"maxiter": iterations},
            callback=lambda speed: progress.update(),
        )

    before, after = (np.sqrt(np.mean((speed - truth) ** 2)) for speed in (guess, fit.x))
    print(f"Root-mean-square error in the speed: {before:.4f} at first, {after:.4f} at the end")
    if plot:
        draw(plot, position, truth, fit.x)
    return before, after


def draw(path, position, truth, recovered):
    from matplotlib.figure import Figure

    figure = Figure(layout="constrained")
    axes = figure.subplots(subplot_kw={"xlabel": "position", "ylabel": "wave speed"})
    axes.plot(position, truth, label="true")
    axes.plot(position, recovered, "--", label="recovered")
    axes.legend()
    figure.savefig(path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=300)
    parser.add_argument("--iterations", type=int, default=150)
    parser.add_argument("--plot", metavar="FILE", help="save a plot of the recovered speed")
    main(**vars(parser.parse_args()))
