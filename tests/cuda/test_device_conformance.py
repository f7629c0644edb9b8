"""The conformance cases with CuPy arguments: a sample by default, and the rest as slow tests."""

import pytest
from device_conformance import judge, load_cases

SAMPLE_STRIDE = 20


def parameters():
    for number, case in enumerate(load_cases()):
        sampled = case.name.startswith("first_slice") or number % SAMPLE_STRIDE == 0
        yield pytest.param(case, id=case.name, marks=() if sampled else pytest.mark.slow)


@pytest.mark.parametrize("case", list(parameters()))
def test_case(cupy, case):
    status, detail = judge(case)
    assert status == "pass", detail
