"""How generated code uses the device: launches, waits, atomics, streams and registers."""

import subprocess
import sys

import ensembles
import gpu_emulator
import numpy as np
import pytest
from costs import BENCHMARKS, SPELLINGS, cost, recorded, workload
from device_conformance import launcher_with
from gpu_emulator import nvrtc

import srcad

WORKLOADS = sorted(path.stem for path in (BENCHMARKS / "workloads").glob("[!_]*.py"))
SLOW_TO_COMPILE = {"attention"}
MOST_LAUNCHES = {
    "rosenbrock": 2,
    "cross_entropy": 3,
    "black_scholes": 3,
    "nbody": 4,
    "lennard_jones": 4,
    "gmm": 10,
    "attention": 10,
}


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (n in SLOW_TO_COMPILE)) for n in WORKLOADS]
)
def test_workload(emulated, name):
    work = workload(name)
    args = work.make_args(np.random.default_rng(0), 1e-4)
    record = recorded(work.fn, *args, argnums=work.ARGNUMS)
    if name in MOST_LAUNCHES:
        assert len(record.launches) <= MOST_LAUNCHES[name]
        assert record.synchronisations <= 1
    for source in record.sources if nvrtc.available() else ():
        for architecture in nvrtc.ARCHITECTURES:
            usage = nvrtc.compile_kernels(source, architecture)
            assert usage and not any(kernel.spill_bytes for kernel in usage.values())


def test_elementwise_kernels_move_sixteen_bytes_and_never_wait(emulated):
    record = recorded(lambda x: np.sum(np.sin(x) * x), np.linspace(0, 1, 1000), argnums=(0,))
    assert sum(launch.wide_accesses for launch in record.launches) == 1000
    assert record.synchronisations == 0


def test_column_sums_use_no_atomics(emulated):
    x, bias = np.random.default_rng(0).normal(size=(50, 20)), np.ones(20)
    record = recorded(lambda x, b: np.sum(np.tanh(x + b)), x, bias, argnums=(0, 1))
    assert all(launch.atomics <= launch.blocks for launch in record.launches)


def test_a_sequential_scalar_loop_is_not_a_launch_per_iteration(emulated):
    def counted(x):
        h = 0.0
        for value in x:
            h = np.tanh(0.9 * h + value)
        return h

    def until_done(x):
        h, i = 0.0, 0
        while x[i] < 0.9:
            h, i = np.tanh(0.9 * h + x[i]), i + 1
        return h

    for function in counted, until_done:
        assert len(recorded(function, np.linspace(0, 1, 200), argnums=(0,)).launches) <= 8


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_an_ensemble_takes_a_thread_for_each_member(emulated, spelling):
    for members, steps in (40, 0), (40, 3), (300, 12):
        args = np.linspace(0.1, 1, members), 0.3, steps
        record = recorded(getattr(ensembles, spelling), *args, argnums=(0, 1))
        launches, waits = cost(record)
        assert (launches <= 10 and waits <= 1) if spelling == "while_loops" else launches == 1
        assert max(launch.blocks * launch.threads for launch in record.launches) >= members


@launcher_with(LARGE_LAUNCH=0)
def test_a_large_launch_is_compiled_for_its_shapes(emulated):
    def loss(x):
        return np.sum(np.log(np.sum(np.exp(x), axis=1)))

    numbers = np.random.default_rng(0).normal(size=200).astype(np.float32)
    for start, columns, whole in (0, 24, "true"), (0, 23, "false"), (1, 24, "false"):
        x = numbers[start : start + 6 * columns].reshape(6, columns)
        (source,) = recorded(loss, x, argnums=(0,)).sources
        macros = f"#define SR_STEP unsigned\n#define SR_WHOLE {whole}\n#define SR_WIDTH(width) 4\n"
        assert macros in source


@launcher_with(SCRATCH_BYTES=1)
def test_tapes_that_do_not_fit_take_fewer_threads(emulated, monkeypatch):
    monkeypatch.setattr(gpu_emulator.machine, "MEMORY_BYTES", 1)
    record = recorded(
        lambda x: ensembles.nested_loops(x, 0.3, len(x) // 30), np.linspace(0, 1, 300), argnums=(0,)
    )
    assert [launch.blocks for launch in record.launches] == [1]


def test_batch_axes_are_one_product(emulated):
    def loss(a, b):
        return np.sum(np.tanh(a @ b))

    rng = np.random.default_rng(0)
    for batch in 2, 5:
        a, b = rng.normal(size=(batch, 2, 9, 7)), rng.normal(size=(batch, 2, 7, 8))
        assert recorded(loss, a, b, argnums=(0, 1)).library_calls.count("matmul") == 3


def test_work_runs_on_the_device_and_stream_of_the_caller(emulated):
    cupy = emulated
    gradient = srcad.grad(lambda x, w: np.sum(np.tanh(x @ w)))
    with cupy.cuda.Device(1):
        x, w, total = cupy.ones((6, 7)), cupy.ones((7, 8)), cupy.zeros((6, 7))
    with cupy.cuda.Device(1), cupy.cuda.Stream() as stream, cupy.cuda.Device(0):
        with gpu_emulator.recording() as record:
            assert gradient(x, w).device.id == 1
            gradient.accumulate(total, x, w)
        assert cupy.cuda.Device().id == 0
    assert {(launch.device, launch.stream) for launch in record.launches} == {(1, stream)}
    assert record.synchronisations == 0
    with pytest.raises((ValueError, srcad.SrcadError), match="different devices"):
        gradient(x, cupy.ones((7, 8)))


def test_no_gpu_is_a_clear_error(emulated, monkeypatch):
    monkeypatch.setattr(emulated, "is_available", lambda: False)
    with pytest.raises(srcad.BackendError, match="needs a GPU"):
        srcad.grad(lambda x: x * x, backend="cuda")(1.0)
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(srcad.BackendError, match="needs CuPy"):
        srcad.grad(lambda x: x * x * x, backend="cuda")(1.0)


def test_source_needs_no_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    text = srcad.grad(lambda x: np.sum(x * x)).source(np.ones(9), target="cuda")
    assert "__global__" in text


def test_gpu_check_runs_through_the_emulator(emulated):
    command = [sys.executable, BENCHMARKS / "gpu_check.py", "--emulate", "--jobs=1", "-krosenbrock"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "NOT a GPU" in done.stdout
    rows = [line.split() for line in done.stdout.splitlines() if line.startswith("rosenbrock ")]
    assert rows[0] == ["rosenbrock", "srcad", "ok,", "cupy", "ok"]  # as soon as it is known
    row = rows[-1]
    assert (row[1], row[4]) == ("ok", "ok")  # srcad, and the unfused adjoint that checks it
