"""The conformance cases with CuPy arguments: a sample by default, and the rest as slow tests."""

import pytest
from device_conformance import judge, load_cases

SAMPLE_STRIDE = 30
KEEPS_HOST_ARRAYS = "in_the_wild.simulation_passed_in"  # in an object, which is not uploaded


def parameters():
    for number, case in enumerate(load_cases()):
        sampled = case.name.startswith("foundations") or number % SAMPLE_STRIDE == 0
        yield pytest.param(case, id=case.name, marks=() if sampled else pytest.mark.slow)


@pytest.mark.parametrize("case", list(parameters()))
def test_case(cupy, case):
    status, detail = judge(case)
    if case.name == KEEPS_HOST_ARRAYS:
        assert status == "refused" and "mix NumPy and CuPy" in detail
    else:
        assert status == "pass", detail
