"""Print what the generated CUDA costs: launches and waits in emulation, and NVRTC's machine code.

Nothing here runs on a GPU. `test_costs.py` holds each count to its limit.
"""

import functools
import runpy
from pathlib import Path
from types import SimpleNamespace

import ensembles
import gpu_emulator
import numpy as np
from device_conformance import download, launcher_with, upload
from gpu_emulator import nvrtc

import srcad

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
SPELLINGS = ("nested_loops", "stepped_arrays", "mapped", "while_loops")


def workload(name):
    return SimpleNamespace(**runpy.run_path(str(BENCHMARKS / "workloads" / f"{name}.py")))


def recorded(function, *args, argnums=(0,), counts_sectors=False):
    """The record of one call, whose results must equal those of the NumPy back end."""
    moved = upload(args)
    with gpu_emulator.recording(counts_sectors) as record:
        results = srcad.value_and_grad(function, argnums)(*moved)
    value, gradient = download(results)
    want_value, want = srcad.value_and_grad(function, argnums, backend="numpy")(*args)
    for ours, theirs in zip([value, *gradient], [want_value, *want], strict=True):
        tolerance = 1e-4 if np.asarray(theirs).dtype == np.float32 else 1e-9
        assert np.linalg.norm(np.ravel(ours - theirs)) <= tolerance * np.linalg.norm(theirs)
    return record


def cost(record):
    """Launches, with CuPy's calls but for the zeroing of the call's scalars, and waits."""
    library_calls = [name for name in record.library_calls if name != "zeros"]
    return len(record.launches) + len(library_calls), record.synchronisations


# Each of these gives the cost at several sizes.


def of_ensemble(spelling):
    function = getattr(ensembles, spelling)
    return [
        cost(recorded(function, np.linspace(0.1, 1, members), 0.3, steps, argnums=(0, 1)))
        for members, steps in ((40, 3), (300, 12))
    ]


def of_filter(name):
    work = workload(name)
    *parameters, data = work.make_args(np.random.default_rng(0), 5e-3)
    return [cost(recorded(work.fn, *parameters, data[:n], argnums=work.ARGNUMS)) for n in (6, 9)]


def of_gmm():
    work = workload("gmm")
    *parameters, points = work.make_args(np.random.default_rng(0), 4e-3)
    sized = [([array[:k] for array in parameters], points[:n]) for k, n in ((5, 10), (16, 20))]
    return [cost(recorded(work.fn, *mixture, x, argnums=work.ARGNUMS)) for mixture, x in sized]


def of_attention():
    work = workload("attention")
    rng = np.random.default_rng(0)
    batches = [rng.standard_normal((4, n, n, 20, 18), np.float32) for n in (2, 3)]
    return [cost(recorded(work.fn, *batch, argnums=work.ARGNUMS)) for batch in batches]


def of_heat2d():
    fields = np.random.default_rng(0).uniform(0.05, 0.2, (3, 96, 96))
    return [cost(recorded(workload("heat2d").fn, *fields, n, argnums=(0, 1))) for n in (2, 3)]


LAUNCH_COUNTS = {
    **{spelling: functools.partial(of_ensemble, spelling) for spelling in SPELLINGS},
    **{name: functools.partial(of_filter, name) for name in ("hmm", "kalman")},
    "attention": of_attention,
    "gmm": of_gmm,
    "heat2d": of_heat2d,
}


def row_kernel(name):
    """The text that a large launch compiles for a workload's rows, which have their real length."""
    work = workload(name)
    with launcher_with(LARGE_LAUNCH=0):
        args = work.make_args(np.random.default_rng(0), 1e-4)
        return max(recorded(work.fn, *args, argnums=work.ARGNUMS).sources, key=len)


def main():
    gpu_emulator.install()
    print("In emulation, NOT on a GPU: launches and CuPy's calls, and waits, at two sizes")
    for name, count in LAUNCH_COUNTS.items():
        print(f"{name:16}", *(f"{launches:4} {waits:2}  " for launches, waits in count()))
    if not nvrtc.disassembler():
        return print("The machine code needs NVRTC and nvdisasm, which the `dev` extra has.")
    print("From NVRTC for sm_90: instructions in the row loop, registers, and bytes spilled")
    for name in "cross_entropy", "gelu_layernorm":
        source = row_kernel(name)
        (usage,) = nvrtc.compile_kernels(source).values()
        print(f"{name:16}{nvrtc.row_loop_length(source):5}{usage.registers:5}{usage.spill_bytes:5}")


if __name__ == "__main__":
    main()
