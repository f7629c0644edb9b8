"""A short run of the generator of call sequences. `make fuzz` has the long one."""

import call_sequences


def test_sequences_of_calls_agree_with_the_plain_function():
    found = call_sequences.sweep(range(25), "numpy")
    assert found["wrong"] + found["crashed"] == []
    assert len(found["right"]) >= 22
