"""Calls every library function over dtypes, keywords, scalars and edge shapes, against NumPy.

The seeds are the calls that the samples of tests/library make. A program varies one of them, and
must give the plain function's values, dtypes, shapes, aliasing and exception, or be refused.

    python tests/generators/library_calls.py --programs 2000 --seed 1 --backend numpy
"""

import argparse
import collections
import copy
import dataclasses
import functools
import hashlib
import importlib.util
import inspect
import sys
import tempfile
import types
import warnings
from pathlib import Path

import numpy as np

import srcad
from srcad import ops

sys.path.insert(0, str(Path(__file__).parents[1] / "library"))
import sampling

DTYPES = ("f8", "f4", "f4", "i8", "i4", "i1", "u1", "?", "c16", "c8")
KEYWORDS = {
    "axis": (0, -1, 1, None, (0,), ()),
    "keepdims": (True,),
    "dtype": (np.float64, np.float32, np.int64, np.complex128, np.int8),
    "order": ("C", "F", "A", "K"),
    "copy": (True, None),
    "casting": ("unsafe", "safe"),
    "initial": (2, -0.5),
    "ddof": (1, 5),
    "k": (-1, 1, 7),
    "offset": (-1, 1),
    "decimals": (1, -1),
    "endpoint": (False,),
    "side": ("right",),
    "ndmin": (2, 3),
}
UFUNC_KEYWORDS = ("dtype", "casting", "order")
# Their results are not a function of their arguments.
UNDEFINED = {np.empty, np.empty_like, np.ndarray, np.errstate, np.lib.stride_tricks.as_strided}
FAULTS = ("wrong", "accepted", "crashed")


@dataclasses.dataclass
class Call:
    name: str  # in full, or starting with a dot for a method of the first argument
    args: list
    kwargs: dict


class Recorder:
    """Stands for a module, and notes the calls of its functions."""

    def __init__(self, target, name, calls):
        self._target, self._name, self._calls = target, name, calls

    def __getattr__(self, name):
        found = getattr(self._target, name)
        is_followed = isinstance(found, types.ModuleType) or callable(found)
        if not is_followed or isinstance(found, type):
            return found
        return Recorder(found, f"{self._name}.{name}", self._calls)

    def __call__(self, *args, **kwargs):
        if self._target not in UNDEFINED and is_data([args, list(kwargs.values())]):
            self._calls.append(Call(self._name, *copy.deepcopy((list(args), kwargs))))
        return self._target(*args, **kwargs)


def is_data(value):
    if type(value) in (list, tuple):
        return all(map(is_data, value))
    if isinstance(value, type):
        return value.__module__ in ("numpy", "builtins")
    if type(value) is np.ndarray:
        return value.dtype.kind in "biufc"
    return value is None or isinstance(value, (int, float, complex, str, np.number, np.bool_))


@functools.cache
def seeds():
    """The calls that the samples make, by function."""
    calls = []
    for sample in sampling.all_samples():
        function = sample.function
        recorders = {
            name: Recorder(module, module.__name__, calls)
            for name, module in function.__globals__.items()
            if isinstance(module, types.ModuleType)
            and module.__name__.startswith(("numpy", "scipy"))
        }
        namespace = function.__globals__ | recorders
        recorded = types.FunctionType(
            function.__code__, namespace, None, function.__defaults__, function.__closure__
        )
        outcome(recorded, sample.arguments(sample.dtypes[0]))
    rng = np.random.default_rng(0)
    for ufunc in ops.UFUNCS:
        if getattr(np, ufunc.__name__, None) is ufunc:
            operands = [rng.normal(size=(2, 3)), rng.normal(size=3)][: ufunc.nin]
            calls.append(Call(f"numpy.{ufunc.__name__}", operands, {}))
    table = collections.defaultdict(list)
    for call in calls:
        if ".random." not in call.name:
            table[call.name].append(call)
    return dict(sorted(table.items()))


def pick(rng, options):
    return options[rng.integers(len(options))]


def map_arrays(change, value):
    if type(value) in (list, tuple):
        return type(value)(map_arrays(change, item) for item in value)
    return change(value) if isinstance(value, (np.ndarray, np.generic)) else value


def change_some(call, rng, change):
    """Changes all the arrays, or each by chance."""
    chance = pick(rng, (1.0, 0.5))

    def maybe(array):
        return change(array) if rng.random() < chance else array

    call.args = map_arrays(maybe, call.args)
    call.kwargs = {key: map_arrays(maybe, value) for key, value in call.kwargs.items()}


def vary_dtype(call, rng):
    dtype = np.dtype(pick(rng, DTYPES))

    def change(array):
        if array.dtype.kind != "f":
            return array
        if dtype.kind in "iu":
            return np.round(9 * array).astype(np.int64).astype(dtype)
        if dtype.kind == "c":
            return (array + 0.5j * np.cos(7 * array)).astype(dtype)
        return array > 0.4 if dtype.kind == "b" else array.astype(dtype)

    change_some(call, rng, change)


def vary_extent(call, rng):
    """One extent becomes 0 or 1, wherever it occurs."""
    extents = []
    map_arrays(lambda array: extents.extend(array.shape), call.args)
    old, new = pick(rng, extents or [0]), pick(rng, (0, 1))

    def change(array):
        key = tuple(slice(new if n == old else n) for n in array.shape)
        return array[key].copy()

    change_some(call, rng, change)


def vary_kind(call, rng):
    """Arrays become scalars of each kind, lists, or arrays in another layout."""
    forms = (
        lambda a: a.flat[0].item(),
        lambda a: a.flat[0],
        lambda a: np.array(a.flat[0]),
        lambda a: a.tolist(),
        lambda a: np.array(a, order="F"),
        lambda a: np.flip(np.flip(a).copy()),
        lambda a: a[None].copy(),
    )
    form = pick(rng, forms)
    change_some(call, rng, lambda array: form(array) if array.size else array)


def vary_number(call, rng):
    """Python's numbers become NumPy's, or take an edge value."""
    for k, number in enumerate(call.args):
        if type(number) is int and rng.random() < 0.5:
            call.args[k] = pick(rng, (np.int64(number), np.int32(number), float(number), 0, 1, -1))
        elif type(number) is float and rng.random() < 0.5:
            call.args[k] = pick(rng, (np.float64(number), np.float32(number), 2, 0.0))


def vary_keyword(call, rng):
    function = resolved(call.name)
    if isinstance(function, np.ufunc):
        names = UFUNC_KEYWORDS
    else:
        parameters, _ = outcome(lambda: list(inspect.signature(function).parameters), [])
        names = [name for name in (parameters or [])[len(call.args) :] if name in KEYWORDS]
    if names:
        name = pick(rng, names)
        call.kwargs[name] = pick(rng, KEYWORDS[name])


VARIATIONS = (vary_dtype, vary_dtype, vary_extent, vary_kind, vary_number, vary_keyword)


def is_undefined(call):
    """Whether the real code would crash, or use memory that is not its own or not filled."""
    match call.name.removeprefix("scipy."), call.args:
        case "numpy.fft.irfft" | "numpy.fft.hfft", [spectrum, _, *_]:
            return np.size(spectrum) == 0
        case "optimize.nnls", [matrix, *_]:
            return np.size(matrix) == 0
        case "signal.convolve2d" | "signal.correlate2d", [image, _, "full", "wrap" | "symm", *_]:
            return np.size(image) == 0
        case "signal.lfilter", [_, _, samples, *_] if "zi" in call.kwargs:
            axis = call.kwargs.get("axis", -1)
            return outcome(np.size, [samples, axis])[0] == 0
        case "linalg.lu_solve", [[factors, pivots], *_] if np.ndim(factors):
            return np.any(np.real(pivots) >= np.shape(factors)[-1])
        case "linalg.solve_sylvester", [a, b, q]:
            return 0 in (np.size(a), np.size(b)) and np.size(q) > 0
        case "interpolate.splev", [_, [knots, coefficients, degree], *_]:
            rows = coefficients if isinstance(coefficients, list) else [coefficients]
            needed = np.size(knots) - degree - 1
            return needed <= degree or any(np.ndim(row) and len(row) < needed for row in rows)
        case "ndimage.map_coordinates" | "ndimage.affine_transform", [image, *_]:
            return np.size(image) == 0 and call.kwargs.get("mode", "constant") != "constant"
    return False


def resolved(name):
    first, *others = name.split(".")
    return functools.reduce(getattr, others, sys.modules[first])


def program(seed, only=""):
    """The source of a function `program`, and its arguments."""
    rng = np.random.default_rng(seed)
    # By a hash of the name, so that another function in the library changes few of the programs.
    names = [name for name in seeds() if only in name]
    chosen = max(names, key=lambda name: hashlib.md5(f"{seed} {name}".encode()).digest())
    call = copy.deepcopy(pick(rng, seeds()[chosen]))
    with warnings.catch_warnings(action="ignore"):
        for _ in range(rng.integers(1, 3)):
            varied = copy.deepcopy(call)
            pick(rng, VARIATIONS)(varied, rng)
            call = call if is_undefined(varied) else varied
    inputs = {}

    def text(value):
        if type(value) in (list, tuple):
            items = "".join(f"{text(item)}, " for item in value)
            return f"[{items}]" if type(value) is list else f"({items})"
        if isinstance(value, type):
            return f"{value.__module__}.{value.__name__}".removeprefix("builtins.")
        is_number = type(value) in (int, float, complex)
        is_passed = is_number and (rng.random() < 0.3 or not np.isfinite(value))
        if not is_passed and not isinstance(value, (np.ndarray, np.generic)):
            return repr(value)
        inputs[f"x{len(inputs)}"] = value
        return f"x{len(inputs) - 1}"

    parts = [*map(text, call.args), *(f"{k}={text(v)}" for k, v in call.kwargs.items())]
    if any(key.startswith("overwrite_") for key in call.kwargs):  # what is left there is undefined
        parts = [
            f"{part}.copy('K')" if hasattr(inputs.get(part), "copy") else part for part in parts
        ]
    name, method = call.name, call.name.removeprefix("numpy.")
    has_method = callable(getattr(np.ndarray, method, None)) and method != "resize"
    if has_method and isinstance(call.args[0], np.ndarray) and rng.random() < 0.3:
        name = f"{parts.pop(0)}.{method}"
    lines = [f"result = {name}({', '.join(parts)})"]
    if rng.random() < 0.25:  # shows what the result shares with the arguments
        lines += [f"{x}[...] = 3" for x, value in inputs.items() if isinstance(value, np.ndarray)]
    body = "".join(f"    {line}\n" for line in [*lines, "return result"])
    return f"def program({', '.join(inputs)}):\n{body}", list(inputs.values())


def loaded(source, folder, seed):
    path = Path(folder) / f"library_call_{seed}.py"
    path.write_text(f"import numpy\nimport scipy\n\n\n{source}")
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.program


def outcome(function, args):
    """The result and None, or None and the exception."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        try:
            return function(*args), None
        except Exception as error:
            return None, error


def same_layout_copy(value):
    if isinstance(value, np.ndarray) and value.ndim and min(value.strides) < 0:
        return np.flip(np.flip(value).copy())
    return copy.deepcopy(value)


def difference(got, expected, tolerance):
    """What tells two results apart, or None. A 0-d array may stand for a NumPy scalar."""
    if isinstance(expected, (tuple, list)):
        is_sequence = np.iterable(got) and not isinstance(got, np.ndarray)
        if not is_sequence or len(got := list(got)) != len(expected):
            return f"{type(got).__name__} for a sequence of {len(expected)}"
        found = (difference(a, b, tolerance) for a, b in zip(got, expected))
        return next(filter(None, found), None)
    if not is_data(expected) or expected is None or isinstance(expected, (str, type)):
        return None if not is_data(expected) or got == expected else f"{got!r} for {expected!r}"
    mine, theirs = np.asarray(got), np.asarray(expected)
    if (mine.shape, mine.dtype) != (theirs.shape, theirs.dtype):
        return f"{mine.dtype}{mine.shape} for {theirs.dtype}{theirs.shape}"
    if isinstance(got, np.ndarray | np.generic) != isinstance(expected, np.ndarray | np.generic):
        return f"a {type(got).__name__} for a {type(expected).__name__}"
    if theirs.dtype.kind in "fc":
        tolerance = max(tolerance, 300 * float(np.finfo(theirs.dtype).eps) / theirs.itemsize)
        scale = float(np.abs(theirs[np.isfinite(theirs)]).max(initial=1))
        is_same = np.isclose(mine, theirs, tolerance, tolerance * scale, equal_nan=True)
        is_same |= (theirs.dtype.kind == "c") & ~np.isfinite(mine) & ~np.isfinite(theirs)
    else:
        is_same = mine == theirs
    return None if np.all(is_same) else f"{mine.tolist()} for {theirs.tolist()}"


def verdict(function, args, backend):
    """One of "right", "raised", "refused" and `FAULTS`, and what was seen."""
    ours, theirs = [list(map(same_layout_copy, args)) for _ in range(2)]
    expected, error = outcome(function, theirs)
    got, our_error = outcome(srcad.jit(function, backend=backend), ours)
    if isinstance(our_error, srcad.UnsupportedError):
        return "refused", str(our_error).splitlines()[0]
    if error is not None and our_error is None:
        return "accepted", f"no {error!r}"
    if error is not None:
        kind = next(cls for cls in type(error).__mro__ if cls.__module__ == "builtins")
        is_same = isinstance(our_error, kind)
        return ("raised", "") if is_same else ("crashed", f"{type(our_error)} for {error!r}")
    if our_error is not None:
        return "crashed", f"{type(our_error)}: {our_error}".splitlines()[0]
    is_single = any(np.asarray(a).dtype.char in "?bBefF" for a in args)
    seen = difference([got, ours], [expected, theirs], 2e-3 if is_single else 1e-8)
    return ("wrong", seen) if seen else ("right", "")


def run(first_seed, count, backend, only="", report=lambda fault: None):
    """The counts of each verdict, and a description of each fault."""
    counts, faults = collections.Counter(), []
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(first_seed, first_seed + count):
            source, args = program(seed, only)
            kind, seen = verdict(loaded(source, folder, seed), args, backend)
            counts[kind] += 1
            if kind in FAULTS:
                body = "; ".join(line.strip() for line in source.splitlines()[1:-1])
                given = ", ".join(map(described, args))
                faults.append(f"{kind} {seed}: {body} <- {given}: {seen[:200]}")
                report(faults[-1])
    return counts, faults


def described(value):
    return f"{value.dtype}{list(value.shape)}" if isinstance(value, np.ndarray) else repr(value)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--programs", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0, help="that of the first program")
    parser.add_argument("--backend", default="numpy")
    parser.add_argument("--only", default="", help="part of the names of the functions to call")
    options = parser.parse_args()
    report = functools.partial(print, flush=True)
    counts, faults = run(options.seed, options.programs, options.backend, options.only, report)
    print(", ".join(f"{counts[kind]} {kind}" for kind in ("right", "raised", "refused", *FAULTS)))
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
