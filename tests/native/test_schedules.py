"""The optimisations fire on the benchmark's workloads. Nothing here needs a compiler."""

import functools
import importlib.util
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import srcad

WORKLOADS = Path(__file__).parents[2] / "benchmarks" / "workloads"


@functools.cache
def generated(name):
    """The program's own C, without the runtime's headers."""
    spec = importlib.util.spec_from_file_location(f"workload_{name}", WORKLOADS / f"{name}.py")
    work = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(work)
    gradient = srcad.value_and_grad(work.fn, work.ARGNUMS)
    source = gradient.source(*work.make_args(np.random.default_rng(0)), target="c")
    return source.rpartition("#endif")[2]


def allocations(name):
    return re.findall(r"_owner = sr_allocate\(cx, (.*), sizeof", generated(name))


@pytest.mark.parametrize("name", [path.stem for path in sorted(WORKLOADS.glob("[!_]*.py"))])
def test_no_workload_calls_back_into_python_from_a_loop(name):
    assert not re.search(r"^ {8,}sr_call\(", generated(name), re.MULTILINE)


@pytest.mark.parametrize("name", ["rosenbrock", "black_scholes"])
def test_both_sweeps_share_one_threaded_loop(name):
    assert generated(name).count("sr_parallel(") == 1


@pytest.mark.parametrize("name", ["nbody", "lennard_jones"])
def test_pair_interactions_allocate_nothing_quadratic(name):
    assert all(len(re.findall(r"n_\d+", count)) <= 1 for count in allocations(name))


@pytest.mark.parametrize("name", ["cross_entropy", "gelu_layernorm"])
def test_rows_fuse_so_that_only_the_gradient_is_a_matrix(name):
    assert sum(len(re.findall(r"n_\d+", count)) > 1 for count in allocations(name)) == 1


@pytest.mark.parametrize("name", ["ode", "seidel", "soft_dtw", "reservoir", "heat2d"])
def test_counted_loops_need_no_lists(name):
    assert "sr_list" not in generated(name)
