"""Integrate the stiff Brusselator on a 2-D grid, with a sparse Jacobian that nobody wrote out."""

import argparse
import time

import numpy as np
from scipy.integrate import solve_ivp

import srcad

DIFFUSION = 0.02


def laplacian(u):
    """On the periodic unit square."""
    neighbours = np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1)
    return (neighbours - 4 * u) * len(u) ** 2


def change(t, y, cells):
    u, v = y.reshape(2, cells, cells)
    reaction = u * u * v
    du = 1 + reaction - 4.4 * u + DIFFUSION * laplacian(u)
    dv = 3.4 * u - reaction + DIFFUSION * laplacian(v)
    return np.stack([du, dv]).ravel()


def timed(label, start, duration, cells, **options):
    began = time.perf_counter()
    solution = solve_ivp(
        change, (0, duration), start, "BDF", args=(cells,), rtol=1e-6, atol=1e-8, **options
    )
    print(f"{label:<42}{time.perf_counter() - began:7.2f} s, {solution.njev} Jacobians")
    return solution.y[:, -1]


def main(cells=32, duration=10.0):
    """Returns the largest difference between the solutions."""
    x, y = np.meshgrid(*[np.linspace(0, 1, cells, endpoint=False)] * 2)
    start = np.stack([22 * y * (1 - y) ** 1.5, 27 * x * (1 - x) ** 1.5]).ravel()

    jacobian = srcad.jacobian(change, argnums=1, sparse=True)
    began = time.perf_counter()
    first = jacobian(0.0, start, cells)
    jacobian(np.float64(0.0), start, cells)  # after its first step, SciPy passes this type of time
    print(f"{len(start)} unknowns and {first.nnz} nonzeros")
    print(f"{'compiling, and finding the pattern':<42}{time.perf_counter() - began:7.2f} s")

    problem = start, duration, cells
    exact = timed("srcad's sparse Jacobian", *problem, jac=jacobian)
    grouped = timed("SciPy's differences, given that pattern", *problem, jac_sparsity=first)
    dense = timed("SciPy's differences", *problem)
    return max(np.abs(exact - grouped).max(), np.abs(exact - dense).max())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=32, help="along each side")
    parser.add_argument("--duration", type=float, default=10.0)
    print(f"the solutions differ by at most {main(**vars(parser.parse_args())):.0e}")
