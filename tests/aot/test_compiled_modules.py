"""What `srcad compile` writes, and how that behaves without srcad."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from command_line import declare, srcad, stand_alone

ROOT = Path(__file__).parents[2]
MODEL = '''\
import numpy as np

OFFSETS = np.linspace(0.0, 1.0, 600)


class Diverged(ValueError):
    pass


def squash(h):
    """Café."""
    return np.tanh(h)


def loss(w, x, steps, at=0):
    if steps > 100:
        raise Diverged("too many steps")
    h = x @ w
    for _ in range(steps):
        h = squash(h) + OFFSETS[-1]
    return np.sum((x.T @ x + h[0]) * w) + w[at]
'''
LOSS = ["model.py:loss", *declare("w: float64[:]", "x: float64[:, :]", "steps: int")]
AGREES = """
def agrees(module, rows, columns, steps, order="C", at=0):
    rng = np.random.default_rng(0)
    w, x = rng.normal(size=columns), np.array(rng.normal(size=(rows, columns)), order=order)
    h, slope = x[0] @ w, x[0]
    for _ in range(steps):
        h, slope = np.tanh(h) + 1, slope / np.cosh(h) ** 2
    sums = (x.T @ x + h).sum(0)
    value, d_w = module.value_and_grad(w, x, steps, at=at)
    np.testing.assert_allclose(value, sums @ w + w[at])
    np.testing.assert_allclose(d_w, sums + columns * w.sum() * slope + np.eye(columns)[at])
    np.testing.assert_array_equal(module.grad(w, x, steps, at), d_w)
"""
SIZES = """
for sizes in (5, 3, 2), (1, 1, 0), (300, 40, 7), (4, 6, 1, "F"), (4, 6, 1, "C", -2):
    agrees(made, *sizes)
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    (folder / "model.py").write_text(MODEL, encoding="utf-8")
    srcad(folder, "compile", *LOSS, "--target", "c", "--target", "cuda", "-o", "out/made.py")
    return folder


@pytest.fixture
def moved(built, tmp_path):
    return shutil.copytree(built / "out", tmp_path / "somewhere é")


def test_the_library_is_relocatable_and_sizes_stay_free(moved):
    check = "import made\nassert made.BACKEND == 'c' and 'cupy' not in sys.modules\n"
    stand_alone(moved, AGREES + check + SIZES)


def test_arguments_are_checked_by_name_and_errors_keep_their_type(moved):
    script = """
        import inspect, made
        w, x = np.ones(3), np.ones((2, 3))
        raises(TypeError, "`w` must be an array float64[:]", made.grad, w.astype("f4"), x, 1)
        raises(TypeError, "`w`", made.grad, [1.0, 2.0, 3.0], x, 1)
        raises(TypeError, "`x`", made.grad, w, w, 1)
        raises(TypeError, "`x`", made.grad, w, np.ma.array(x), 1)
        raises(TypeError, "`steps` must be of type int", made.grad, w, x, 1.5)
        raises(ValueError, "", made.grad, np.ones(4), x, 1)
        raises(IndexError, "", made.grad, w, x, 1, 3)
        raises(made.Diverged, "too many steps", made.grad, w, x, 101)
        assert (made.grad(w.astype(">f8"), x, np.int32(2)) == made.grad(w, x, 2)).all()
        assert inspect.signature(made.grad).parameters["steps"].annotation == "int"
        assert "`loss`" in made.__doc__ and made.FORMAT_VERSION == 1
    """
    stand_alone(moved, script)


@pytest.mark.parametrize(
    "damage",
    [
        None,
        lambda library: library[: len(library) // 2],
        lambda library: library[:9000] + bytes(500) + library[9500:],
        lambda library: b"not a library",
    ],
    ids=["missing", "truncated", "overwritten", "junk"],
)
def test_an_unfit_library_gives_one_warning_and_numpy(moved, damage):
    library = moved / "libmade.so"
    library.write_bytes(damage(library.read_bytes())) if damage else library.unlink()
    script = """
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    import made
assert len(caught) == 1 and "libmade.so" in str(caught[0].message) and made.BACKEND == "numpy"
"""
    stand_alone(moved, AGREES + script + SIZES)


def test_a_library_of_another_module_is_unfit_and_a_stripped_one_is_not(moved):
    subprocess.run(["strip", moved / "libmade.so"], check=True)
    stand_alone(moved, "import made\nassert made.BACKEND == 'c'")
    text = (moved / "made.py").read_text().replace('SOURCE_HASH = "', 'SOURCE_HASH = "0')
    (moved / "made.py").write_text(text)
    stand_alone(moved, "raises(RuntimeWarning, 'another version', __import__, 'made')")


def test_cupy_arrays_run_the_kernels_in_the_emulator(moved):
    script = """
        import made, gpu_emulator
        w, x = np.linspace(0, 1, 5), np.cos(np.arange(35.0)).reshape(7, 5)
        with gpu_emulator.installed() as cupy, gpu_emulator.recording() as record:
            for at in (1, -1):
                value, d_w = made.value_and_grad(cupy.asarray(w), cupy.asarray(x), 2, at)
                np.testing.assert_allclose(float(value), made.value_and_grad(w, x, 2, at)[0])
                np.testing.assert_allclose(d_w.get(), made.grad(w, x, 2, at))
            raises(TypeError, "`x` is a NumPy array", made.grad, cupy.asarray(w), x, 2)
        assert record.launches
    """
    if sys.platform != "linux" or not shutil.which("g++"):
        pytest.skip("the emulator needs Linux and g++")
    stand_alone(moved, script, PYTHONPATH=str(ROOT / "tests" / "cuda"), PATH=os.environ["PATH"])


def test_output_is_reproducible_and_check_tells_when_it_is_stale(built, tmp_path):
    folder = tmp_path / "dossier d'été"
    folder.mkdir()
    model = folder / "model.py"
    model.write_text(MODEL, encoding="utf-8")
    command = ["compile", *LOSS, "--target", "cuda", "--target", "c", "-o", "out/made.py"]
    assert "missing" in srcad(folder, *command, "--check", status=1).stderr
    assert not (folder / "out").exists()
    srcad(folder, *command, PYTHONHASHSEED="12345")
    for name in ("made.py", "made.c", "libmade.so"):
        content = (folder / "out" / name).read_bytes()
        assert content == (built / "out" / name).read_bytes()
        assert not any(os.fsencode(path) in content for path in (tmp_path, ROOT, sys.prefix))
    srcad(folder, *command, "--check", CC="no-such-compiler")
    srcad(folder, *command, "--check", "--native", status=1)
    model.write_text(MODEL.replace("1.0, 600", "2.0, 600"), encoding="utf-8")
    assert "stale" in srcad(folder, *command, "--check", status=1).stderr

    assert "no-such-compiler" in srcad(folder, *command, status=2, CC="no-such-compiler").stderr
    for path in (folder / "out").iterdir():
        assert path.read_bytes() == (built / "out" / path.name).read_bytes()


def test_a_library_tuned_for_the_processor_and_the_inputs_still_covers_every_size(tmp_path):
    (tmp_path / "model.py").write_text(MODEL, encoding="utf-8")
    np.savez(tmp_path / "point.npz", w=np.ones(3), x=np.ones((8, 3)), steps=1)
    options = ["--inputs", "point.npz", "--target", "c", "--native", "-o", "made.py"]
    srcad(tmp_path, "compile", "model.py:loss", *options)
    assert "_TUNED_INPUTS" in (tmp_path / "made.py").read_text()
    stand_alone(tmp_path, AGREES + "import made\nmade._run_numpy = None" + SIZES)


def test_line_endings_marks_tabs_and_encodings_change_nothing(tmp_path):
    text = "# coding: {}\n" + MODEL.replace("w[at]", "w[at]  # née")
    variants = [
        text.format("utf-8").encode(),
        text.format("utf-8").replace("\n", "\r\n").encode("utf-8-sig"),
        text.format("latin-1").replace("    ", "\t").encode("latin-1"),
    ]
    outputs = set()
    for variant in variants:
        (tmp_path / "model.py").write_bytes(variant)
        srcad(tmp_path, "compile", *LOSS)
        outputs.add((tmp_path / "loss_grad.py").read_bytes())
    assert len(outputs) == 1


CONTAINERS = """
import dataclasses
from typing import Annotated, Literal, NamedTuple
import numpy as np

class Layer(NamedTuple):
    w: "float32[:, 2]"
    count: int

@dataclasses.dataclass
class Bias:
    b: Annotated[np.ndarray, "float64[:]"]

def f(params, layer: Layer, bias: Bias, tokens: list[int], *, mode: Literal["square"],
      axis=0, double=False, act=np.sin):
    total = params["a"] * params["pair"][0] * np.sum(act(params["pair"][1]))
    for token in tokens:
        total += bias.b[token]
    if mode == "square":
        total += layer.count * np.sum(layer.w**2, axis=axis)[0]
    return 2 * total if double else total

def first(params):
    return next(iter(params.values())) ** 2

def through_reshape(x, other):
    x.ravel()[1] = 0.0
    return np.sum(x) * other[0]

def rows(x):
    return sum(np.sum(x, axis=axis)[0] for axis in range(x.shape[1]))
"""


def test_containers_annotations_defaults_and_options(tmp_path):
    (tmp_path / "model.py").write_text(CONTAINERS)
    options = declare("params: {'a': float, pair: (float, float64[:]), 'tag': 'x'}")
    options += ["--wrt", "params", "--wrt", "layer", "--wrt", "bias", "--target", "c"]
    assert "`axis` is fixed to 0" in srcad(tmp_path, "compile", "model.py:f", *options).stderr
    script = """
        import collections, dataclasses, f_grad
        Layer = collections.namedtuple("Layer", "w count")
        Bias = dataclasses.make_dataclass("Bias", ["b"])
        params = {"tag": "x", "pair": (3.0, np.zeros(2)), "a": 2}
        rest = Layer(np.ones((3, 2), "f4"), 5), Bias(np.zeros(3)), [2, 0, 2]
        d_params, d_layer, d_bias = f_grad.grad(params, *rest, double=True)
        assert d_params["tag"] is None and d_params["pair"][1].tolist() == [12, 12]
        assert type(d_layer) is Layer and d_layer.count is None and d_layer.w.dtype == "f4"
        assert d_layer.w.tolist() == [[20, 0]] * 3 and d_bias.b.tolist() == [2, 0, 4]
        assert f_grad.grad(params, *rest)[2].b.tolist() == [1, 0, 2]
        raises(ValueError, "`mode` = 'square'", f_grad.grad, params, *rest, mode="cube")
        raises(ValueError, "`axis` = 0", f_grad.grad, params, *rest, axis=1)
        raises(ValueError, "`params` must have the keys", f_grad.grad, {"a": 1.0}, *rest)
        raises(ValueError, "params['pair']", f_grad.grad, {**params, "pair": (1.0,)}, *rest)
        raises(TypeError, "`layer`", f_grad.grad, params, tuple(rest[0]), *rest[1:])
        wide = Layer(np.ones((3, 3), "f4"), 5)
        raises(ValueError, "`layer.w`", f_grad.grad, params, wide, *rest[1:])
        raises(TypeError, "`tokens[1]`", f_grad.grad, params, *rest[:2], [1, 0.5])
    """
    stand_alone(tmp_path, script)


def test_the_order_of_a_dict_is_checked_where_it_matters(tmp_path):
    (tmp_path / "model.py").write_text(CONTAINERS)
    srcad(tmp_path, "compile", "model.py:first", *declare("params: {'a': float, 'b': float}"))
    script = """
        import first_grad
        assert first_grad.grad({"a": 3.0, "b": 1.0}) == {"a": 6.0, "b": 0.0}
        raises(ValueError, "order", first_grad.grad, {"b": 1.0, "a": 3.0})
    """
    stand_alone(tmp_path, script)


def test_layout_and_overlap_are_checked_where_a_write_would_show_them(tmp_path):
    (tmp_path / "model.py").write_text(CONTAINERS)
    types = declare("x: float64[:, :]", "other: float64[:]")
    srcad(tmp_path, "compile", "model.py:through_reshape", *types, "-o", "made.py")
    script = """
        import made
        x = np.ones((2, 2))
        assert made.grad(x, np.ones(1)).tolist() == [[1, 0], [1, 1]] and x.all()
        raises(ValueError, "`x` must be C-contiguous", made.grad, x.T, np.ones(1))
        raises(ValueError, "share memory", made.grad, x, x[:, 1])
        raises(made.UnsupportedError, "shares memory", made.grad, x, x[0])
    """
    stand_alone(tmp_path, script)


def test_an_extent_that_must_be_constant_comes_from_the_inputs_or_is_asked_for(tmp_path):
    (tmp_path / "model.py").write_text(CONTAINERS)
    refused = srcad(tmp_path, "compile", "model.py:rows", *declare("x: float64[:, :]"), status=2)
    assert "Declare the extents of `x`" in refused.stderr
    np.savez(tmp_path / "point.npz", x=np.ones((7, 2)))
    done = srcad(tmp_path, "compile", "model.py:rows", "--inputs", "point.npz")
    assert "`x` is fixed to float64[:, 2]" in done.stderr
    stand_alone(tmp_path, "import rows_grad\nassert rows_grad.grad(np.ones((9, 2))).sum() == 11")


def test_the_example_package_rebuilds_and_installs_where_srcad_is_absent(tmp_path):
    package = shutil.copytree(ROOT / "examples" / "package", tmp_path / "package")
    (package / "decayfit" / "_misfit_grad.py").unlink(missing_ok=True)
    for goal in ([], ["check"]):
        make = ["make", f"SRCAD={sys.executable} -m srcad", *goal]
        subprocess.run(make, cwd=package, check=True)
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel"], cwd=package, check=True
    )
    (wheel,) = package.glob("dist/*.whl")
    site = tmp_path / "site"
    shutil.unpack_archive(wheel, site, "zip")
    for installed in Path(np.__file__).parents[1].glob("numpy*"):
        (site / installed.name).symlink_to(installed)
    # With -S, nothing but the standard library and this folder can be imported.
    run = [sys.executable, "-S", "-m", "decayfit"]
    output = subprocess.check_output(run, cwd=site, env={}, text=True)
    assert output == "amplitude 2.00, rate 3.00\namplitude 1.00, rate 0.40\n"
