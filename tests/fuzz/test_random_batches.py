"""A short, seeded run of `batches.py`. `make fuzz` is the long one."""

import pytest
from batches import sweep


@pytest.mark.parametrize(("backend", "count"), [("numpy", 6), ("c", 2)])
def test_batches_agree_with_loops_and_jacobians_with_jvp(backend, count):
    counts = sweep(count, 0, backend)
    assert counts["agreed"] >= count - 1 and not counts["WRONG"] and not counts["CRASHED"]
