"""A few of the random Python programs. `make fuzz` runs thousands."""

import python_programs


def test_random_programs_agree_with_the_plain_function():
    results = list(python_programs.run(range(16), "numpy"))
    assert [result for result in results if result[1] in python_programs.FAULTS] == []
    assert sum(verdict == "right" for _, verdict, _, _ in results) >= 10
