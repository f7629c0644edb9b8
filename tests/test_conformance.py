"""Every conformance case and whole program, on both host back ends."""

from pathlib import Path

import pytest
import run

HERE = Path(__file__).parent
CASES = run.load([HERE / "conformance" / "cases", *sorted(HERE.glob("programs/cases_*.py"))])
ALWAYS_IN_C = ("exactness", "foundations", "singular_points")


def runs():
    for case in CASES:
        is_always = case.fn.__module__ in ALWAYS_IN_C
        marks = () if is_always else pytest.mark.sampled(one_in=3)
        yield pytest.param(case, "numpy", id=f"numpy-{case.name}")
        yield pytest.param(case, "c", id=f"c-{case.name}", marks=marks)


@pytest.mark.parametrize("case, backend", list(runs()))
def test_case(case, backend):
    assert run.judge(case, backend) == ("pass", "")
