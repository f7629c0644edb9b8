"""The optimisations fire on the benchmark's workloads. Nothing here needs a compiler."""

import functools
import importlib.util
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import srcad
from srcad_codegen.cpu.program_printer import CPrinter
from srcad_codegen.ir import commands
from srcad_codegen.ir.expressions import Buffer
from srcad_codegen.ir.statements import Alloc, For, While, walk

WORKLOADS = Path(__file__).parents[3] / "benchmarks" / "workloads"


@functools.cache
def scheduled(name):
    """The loop program as it reaches the printer, and the C that it becomes."""
    spec = importlib.util.spec_from_file_location(f"workload_{name}", WORKLOADS / f"{name}.py")
    work = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(work)
    gradient = srcad.value_and_grad(work.fn, work.ARGNUMS)
    with mock.patch.object(CPrinter, "program", autospec=True, side_effect=CPrinter.program) as spy:
        source = gradient.source(*work.make_args(np.random.default_rng(0)), target="c")
    _, program = spy.call_args.args
    return program.body, source


def statements(name, kind):
    body, _ = scheduled(name)
    return [statement for statement in walk(body) if isinstance(statement, kind)]


def allocated_ranks(name):
    """For each array on the heap, how many of its extents grow with the inputs."""
    extents = {var for command in statements(name, commands.Input) for var in command.binds}
    targets = [alloc.target for alloc in statements(name, Alloc)]
    return [
        sum(not extents.isdisjoint(extent.variables()) for extent in target.shape)
        for target in targets
        if isinstance(target, Buffer) and target.space == "heap"
    ]


@pytest.mark.parametrize("name", [path.stem for path in sorted(WORKLOADS.glob("[!_]*.py"))])
def test_no_workload_calls_back_into_python_from_a_loop(name):
    inside = [part for loop in statements(name, For | While) for part in walk(loop.body)]
    assert inside
    assert not any(isinstance(part, commands.Callback) for part in inside)


@pytest.mark.parametrize("name", ["rosenbrock", "black_scholes"])
def test_both_sweeps_share_one_threaded_loop(name):
    _, source = scheduled(name)
    assert source.rpartition("#endif")[2].count("sr_parallel(") == 1


@pytest.mark.parametrize("name", ["nbody", "lennard_jones"])
def test_pair_interactions_allocate_nothing_quadratic(name):
    assert max(allocated_ranks(name)) == 1


@pytest.mark.parametrize("name", ["cross_entropy", "gelu_layernorm"])
def test_rows_fuse_so_that_only_the_gradient_is_a_matrix(name):
    assert sum(rank > 1 for rank in allocated_ranks(name)) == 1


@pytest.mark.parametrize("name", ["ode", "seidel", "soft_dtw", "reservoir", "heat2d"])
def test_counted_loops_need_no_lists(name):
    assert statements(name, For)
    assert not statements(name, commands.NewList)
