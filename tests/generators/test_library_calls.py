import library_calls


def test_varied_calls_agree_with_numpy():
    counts, faults = library_calls.run(0, 200, "numpy", only="numpy.")
    assert faults == []
    assert counts["right"] > 150
