"""The limits on what generated CUDA costs. `python tests/cuda/costs.py` prints the counts."""

import costs
import pytest
from gpu_emulator import nvrtc

# Launches with CuPy's calls, and waits.
LIMITS = dict.fromkeys([*costs.SPELLINGS, "hmm", "kalman"], (10, 2))
LIMITS |= {"attention": (25, 2), "gmm": (25, 2), "heat2d": (10, 0)}
SLOW_TO_COMPILE = {"kalman", "attention"}


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (n in SLOW_TO_COMPILE)) for n in LIMITS]
)
def test_launches_do_not_grow_with_steps_or_batches(emulated, name):
    small, large = costs.LAUNCH_COUNTS[name]()
    assert small == large
    assert all(count <= limit for count, limit in zip(large, LIMITS[name])), large


@pytest.mark.skipif(not nvrtc.available(), reason="needs NVRTC")
@pytest.mark.parametrize(("name", "longest"), [("cross_entropy", 350), ("gelu_layernorm", 800)])
def test_row_kernels_are_lean(emulated, name, longest):
    source = costs.row_kernel(name)
    (usage,) = nvrtc.compile_kernels(source).values()
    assert usage.registers <= 64 and not usage.spill_bytes
    if not nvrtc.disassembler():
        pytest.skip("counting instructions needs nvdisasm")
    assert nvrtc.row_loop_length(source) <= longest
