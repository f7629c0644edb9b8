"""A short, seeded run of the comparison with mpmath."""

import pytest
import special_points


@pytest.mark.parametrize("backend, programs", [("numpy", 30), ("c", 4)])
def test_rules_agree_with_mpmath(backend, programs):
    outcomes = special_points.sweep(programs, 0, backend)
    assert [details for kind, details in outcomes if kind != "agreed"] == []
