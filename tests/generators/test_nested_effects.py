"""A short run of the generator of nested effects. `make fuzz` has the long one."""

import nested_effects


def test_effects_inside_control_flow_agree_with_the_plain_function():
    found = nested_effects.sweep(range(6), "numpy")
    assert found["wrong"] + found["crashed"] == []
    assert len(found["right"]) >= 5
