"""The conformance cases with CuPy arguments: a sample by default, and the rest as slow tests."""

import pytest
from device_conformance import judge, load_cases

KEEPS_HOST_ARRAYS = "in_the_wild.simulation_passed_in"  # in an object, which is not uploaded


def parameters():
    for case in load_cases():
        marks = () if case.name.startswith("foundations") else pytest.mark.sampled(one_in=40)
        yield pytest.param(case, id=case.name, marks=marks)


@pytest.mark.parametrize("case", list(parameters()))
def test_case(cupy, case):
    status, detail = judge(case)
    if case.name == KEEPS_HOST_ARRAYS:
        assert status == "refused" and "mix NumPy and CuPy" in detail
    else:
        assert status == "pass", detail
