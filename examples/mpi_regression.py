"""Logistic regression with the data spread over MPI ranks.

mpiexec -n 2 python examples/mpi_regression.py
"""

import argparse

import numpy as np
from mpi4py import MPI
from scipy.optimize import minimize

import srcad
from srcad.distributed import data_parallel

TRUE_WEIGHTS = np.array([1.5, -2.0, 0.5, 0.0, 1.0])


def loss(weights, features, signs):
    return np.sum(np.logaddexp(0.0, -signs * (features @ weights)))


def load_shard(samples, rank, ranks):
    """This rank's rows. A real program would read only these from disk."""
    rng = np.random.default_rng(0)
    features = rng.normal(size=(samples, len(TRUE_WEIGHTS)))
    signs = np.sign(features @ TRUE_WEIGHTS + rng.logistic(size=samples))
    return features[rank::ranks].copy(), signs[rank::ranks].copy()


def main(samples=200_000):
    world = MPI.COMM_WORLD
    shard = load_shard(samples, world.rank, world.size)
    # Every rank gets the same sums, so every rank's optimiser takes the same steps.
    objective = data_parallel(srcad.value_and_grad(loss))
    fit = minimize(objective, np.zeros(len(TRUE_WEIGHTS)), args=shard, jac=True, method="L-BFGS-B")
    if world.rank == 0:
        print(f"{world.size} ranks, {fit.nfev} gradients, mean loss {fit.fun / samples:.6f}")
        print("weights:", *(f"{weight:.6f}" for weight in fit.x))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=200_000)
    main(**vars(parser.parse_args()))
