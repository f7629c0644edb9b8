"""Random stencils and recurrences, as slices and as scalar loops, against the NumPy back end."""

import random
import runpy

import numpy as np
import pytest

import srcad

ARRAYS = "abc"
RANGES = ["range(2, {n} - 2)", "range({n} - 3, 1, -1)", "range(2, {n} - 3)", "range(3, {n} - 2, 2)"]


def formula(draw, read):
    shapes = [
        "np.tanh({} * {})",
        "np.sin({}) - {}",
        "0.5 * {} + np.tanh({})",
        "np.maximum({}, 0.3 * {})",
    ]
    return f"0.2 * ({draw.choice(shapes).format(read(), read())} + {read()})"


def scalar_nest(draw):
    def element():
        row = draw.choice(["i", "i", "i - 1", "i + 1", "i - 2", "1"])
        column = draw.choice(["j", "j", "j - 1", "j + 1", "j + 2", "j", "2"])
        return f"{draw.choice(ARRAYS)}[{row}, {column}]"

    def statement():
        target = draw.choice([element(), f"{draw.choice(ARRAYS)}[i, j]", "s"])
        operator = "+=" if target == "s" else draw.choice(["=", "+="])
        test = draw.choice(["", "", f"if {element()} > 0.1: ", "if i > j: "])
        return f"        {test}{target} {operator} {formula(draw, element)}"

    rows, columns = (draw.choice(RANGES).format(n=n) for n in "nm")
    body = [statement() for _ in range(draw.randint(1, 2))]
    return [f"for i in {rows}:", f"    for j in {columns}:", *body]


def slice_statement(draw):
    trims = draw.randint(0, 2), draw.randint(0, 2)

    def window():
        starts = [draw.randint(0, trim) for trim in trims]
        parts = [f"{start}:{start - trim or ''}" for start, trim in zip(starts, trims)]
        return f"{draw.choice(ARRAYS)}[{', '.join(parts)}]"

    def read():
        tails = ["", "", "", "[::-1]", ".mean(axis=0)", ".max(axis=1, keepdims=True)"]
        return window() + draw.choice(tails)

    if draw.random() < 0.2:
        return ["a, b, c = b, c, a"]
    return [f"{window()} {draw.choice(['=', '+='])} {formula(draw, read)}"]


def program(seed):
    draw, lines = random.Random(seed), []
    for _ in range(2):
        parts = (draw.choice([scalar_nest, slice_statement])(draw) for _ in range(2))
        heading = draw.choice(["for _ in range(steps):", "if True:"])
        lines += [heading, *(f"    {line}" for part in parts for line in part)]
    start = ["n, m = x.shape", "a, b, c, s = x.copy(), np.cos(x), 0.5 * x, 0.0"]
    body = "\n    ".join([*start, *lines, "return s + np.sum(a * x + np.sin(b) * c)"])
    return f"import numpy as np\ndef f(x, steps):\n    {body}\n"


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 150))]
)
def test_a_random_nest(seed, tmp_path):
    path = tmp_path / "nest.py"
    path.write_text(program(seed))
    function = runpy.run_path(str(path))["f"]
    x = np.random.default_rng(seed).uniform(-1, 1, (15, 23))
    want = srcad.grad(function, backend="numpy")(x, 2)
    value, got = srcad.value_and_grad(function, backend="c")(x, 2)
    np.testing.assert_allclose(value, function(x, 2), rtol=1e-9, err_msg=program(seed))
    np.testing.assert_allclose(got, want, rtol=1e-7, atol=1e-9, err_msg=program(seed))
