"""A few of the random Python programs. `make fuzz` runs thousands."""

import python_programs


def test_random_programs_agree_with_the_plain_function():
    results = list(python_programs.run(range(16), "numpy"))
    assert [result for result in results if result[1] in python_programs.FAULTS] == []
    assert sum(verdict == "right" for _, verdict, _, _ in results) >= 10


def test_a_handler_behind_a_decided_branch_and_methods_of_two_kinds_of_list():
    results = python_programs.run([8180733, 8260365], "numpy")
    assert [verdict for _, verdict, _, _ in results] == ["right", "right"]


def test_a_set_that_the_data_can_fill_in_too_many_ways_is_refused():
    ((_, verdict, reason, _),) = python_programs.run([51000254], "numpy")
    assert verdict == "refused" and "too many ways" in reason
