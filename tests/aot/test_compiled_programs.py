"""Whole programs, compiled through the command and run where srcad is absent."""

import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
from command_line import declare, srcad, stand_alone

CONFORMANCE = Path(__file__).parents[1] / "conformance"
sys.path[:0] = [str(CONFORMANCE), str(CONFORMANCE / "cases")]

import programs  # noqa: E402
from run import compare  # noqa: E402

NEED_EXTENTS = {"truss_compliance", "bundle_adjustment"}


def notation(value):
    if isinstance(value, np.ndarray):
        return f"{value.dtype}[{', '.join(':' * value.ndim)}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {notation(item)}" for key, item in value.items()) + "}"
    if isinstance(value, tuple | list):
        items = "".join(f"{notation(item)}, " for item in value)
        return f"({items})" if isinstance(value, tuple) else f"[{items}]"
    return type(value).__name__


@pytest.mark.sampled(one_in=4)
@pytest.mark.parametrize("target", ["numpy", pytest.param("c", marks=pytest.mark.slow)])
@pytest.mark.parametrize("case", programs.CASES, ids=lambda case: case.fn.__name__)
def test_a_program_stands_alone(case, target, tmp_path):
    args, names = case.fresh_args(), case.fn.__code__.co_varnames
    options = declare(*(f"{name}: {notation(value)}" for name, value in zip(names, args)))
    if case.fn.__name__ in NEED_EXTENTS:
        np.savez(tmp_path / "point.npz", **dict(zip(names, args)))
        options = ["--inputs", "point.npz"]
    options += [word for k in case.argnums for word in ("--wrt", names[k])]
    function = f"{programs.__file__}:{case.fn.__name__}"
    options += ["--target", target, "-o", "made.py"]
    srcad(tmp_path, "compile", function, *options, PYTHONPATH=str(CONFORMANCE))
    (tmp_path / "args").write_bytes(pickle.dumps(args))
    stand_alone(
        tmp_path,
        f"""
        import pickle, made
        assert made.BACKEND == {target!r}
        with open("args", "rb") as args, open("result", "wb") as result:
            pickle.dump(made.value_and_grad(*pickle.load(args)), result)
        """,
    )
    assert compare(case, *pickle.loads((tmp_path / "result").read_bytes())) == ("pass", "")
    assert str(CONFORMANCE) not in (tmp_path / "made.py").read_text()


def test_a_loop_over_an_opaque_iterator_stands_alone(tmp_path):
    (tmp_path / "model.py").write_text(
        "import itertools\n"
        "def loss(x):\n"
        "    pairs = itertools.permutations((k for k in range(len(x))), 2)\n"
        "    return sum(x[i] * x[j] for i, j in pairs)\n"
    )
    np.savez(tmp_path / "point.npz", x=np.ones(2))
    srcad(tmp_path, "compile", "model.py:loss", "--inputs", "point.npz", "-o", "made.py")
    stand_alone(
        tmp_path,
        """
        import made, numpy as np
        assert made.grad(np.arange(1.0, 4.0)).tolist() == [10.0, 8.0, 6.0]
        """,
    )
