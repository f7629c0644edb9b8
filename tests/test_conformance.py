"""Every conformance case and whole program, on both host back ends."""

from pathlib import Path

import pytest
import run

HERE = Path(__file__).parent
CASES = run.load([HERE / "conformance" / "cases", *sorted(HERE.glob("programs/cases_*.py"))])


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case(case, backend):
    assert run.judge(case, backend) == ("pass", "")
