"""The form of a sample call, and how it is checked. The tables are the files `samples_*.py`."""

import contextlib
import importlib
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import scipy

import srcad
from srcad.frontend.python import attributes, calls

STEP = 1e-6
NUMPY, SCIPY = np.lib.NumpyVersion(np.__version__), np.lib.NumpyVersion(scipy.__version__)


class Draw:
    """A random input, which takes on each dtype and layout. No two entries are close."""

    def __init__(self, shape, signed):
        self.shape, self.signed = shape, signed

    def __call__(self, rng):
        count = int(np.prod(self.shape))
        sizes = 0.1 + 0.8 * (rng.permutation(count) + rng.uniform(0.2, 0.8, count)) / max(count, 1)
        signs = (-1.0) ** rng.permutation(count) if self.signed else 1.0
        return (signs * sizes).reshape(self.shape)


def normal(*shape):
    return Draw(shape, signed=True)


def positive(*shape):
    return Draw(shape, signed=False)


class Sample:
    """A function of some inputs. Those that are callable are drawn, and differentiated."""

    def __init__(self, function, *inputs, dtypes=("f8", "f4"), rtol=None, refused=False, name=""):
        self.function, self.inputs, self.dtypes = function, inputs, dtypes
        self.rtol, self.refused = rtol, refused
        code = function.__code__
        self.name = name or f"{Path(code.co_filename).stem[8:]}:{code.co_firstlineno}"
        self.drawn = [k for k, given in enumerate(inputs) if callable(given)]

    def arguments(self, dtype="f8", layout="C", seed=0):
        rng = np.random.default_rng(seed)
        return [
            _laid_out(_drawn(given, rng, np.dtype(dtype)), layout)
            if callable(given)
            else given.copy()
            if isinstance(given, np.ndarray)
            else given
            for given in self.inputs
        ]


def _drawn(draw, rng, dtype):
    values = np.asarray(draw(rng))
    if dtype.kind == "c":
        return (values + 1j * draw(rng)).astype(dtype)
    if dtype.kind == "b":
        return values > 0.4
    return np.asarray(np.round(10 * values) if dtype.kind in "iu" else values).astype(dtype)


def _laid_out(array, layout):
    if not array.ndim:
        return array[()]
    if layout != "strided":
        return np.array(array, order=layout)
    view = np.zeros([2 * n for n in array.shape], array.dtype)[
        (slice(None, None, -2),) * array.ndim
    ]
    view[...] = array
    return view


def all_samples():
    tables = sorted(Path(__file__).parent.glob("samples_*.py"))
    return [sample for path in tables for sample in importlib.import_module(path.stem).SAMPLES]


def leaves(tree):
    if isinstance(tree, (tuple, list)):
        return [leaf for part in tree for leaf in leaves(part)]
    return [] if tree is None else [tree]


def real_leaves(tree):
    """The real and imaginary parts of everything that has a derivative."""
    parts = []
    for leaf in leaves(tree):
        if np.iscomplexobj(leaf):
            parts += [np.real(leaf), np.imag(leaf)]
        elif isinstance(leaf, (float, np.inexact, np.ndarray)) and np.result_type(leaf).kind == "f":
            parts.append(leaf)
    return parts


def _tolerance(sample, arrays, double):
    single = any(np.asarray(a).dtype.char in "efF" for a in arrays)
    return max(sample.rtol or 0, 2e-4 if single else double)


def _assert_close(got, expected, tolerance):
    expected = np.asarray(expected)
    if expected.dtype.kind not in "fc":
        return np.testing.assert_array_equal(got, expected)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1e-2)
    return np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance * scale)


def check_values(sample, dtype, layout, backend):
    """The results, the writes to the arguments, and the type of any exception are NumPy's."""
    ours, theirs = sample.arguments(dtype, layout), sample.arguments(dtype, layout)
    compiled = srcad.jit(sample.function, backend=backend)
    try:
        with np.errstate(all="ignore"):
            expected = leaves([sample.function(*theirs), theirs])
    except (ValueError, TypeError, IndexError, ZeroDivisionError) as error:
        assert sample.dtypes == RAISES, error
        kind = next(cls for cls in type(error).__mro__ if cls.__module__ == "builtins")
        with pytest.raises(kind):
            compiled(*ours)
        return
    assert sample.dtypes != RAISES, "NumPy accepts this call"
    got = leaves([compiled(*ours), ours])
    assert [(np.shape(x), np.asarray(x).dtype) for x in got] == [
        (np.shape(x), np.asarray(x).dtype) for x in expected
    ]
    for mine, reference in zip(got, expected):
        _assert_close(mine, reference, _tolerance(sample, expected, 1e-11))


RAISES = ("float64",)  # as `dtypes`, marks a call that NumPy rejects


def real_form(sample, arguments):
    """The sample as a function from real arrays to a list of them, and the point to take it at."""
    function, drawn = sample.function, tuple(sample.drawn)
    is_complex = np.iscomplexobj(arguments[drawn[0]])
    fixed = tuple(None if k in drawn else given for k, given in enumerate(arguments))

    def form(*parts):
        given = list(fixed)
        for k, part in zip(drawn, parts):
            given[k] = part[0] + 1j * part[1] if is_complex else part
        return real_leaves(function(*given))

    point = [arguments[k] for k in drawn]
    return form, [np.array([z.real, z.imag]) for z in point] if is_complex else point


def check_derivatives(sample, dtype, layout, backend, forward=True):
    """Reverse mode, and forward mode, match central differences along a random direction."""
    if not sample.drawn or np.dtype(dtype).kind not in "fc" or sample.dtypes == RAISES:
        return
    form, point = real_form(sample, sample.arguments(dtype, layout))
    rng = np.random.default_rng(1)
    direction = [rng.normal(size=x.shape).astype(x.dtype)[()] for x in point]
    if sample.refused:
        with pytest.raises(srcad.UnsupportedError, match="defvjp"):
            srcad.jvp(form, tuple(point), tuple(direction), backend=backend)
        return

    def moved(step):
        with np.errstate(all="ignore"):
            return form(
                *[x.astype(float) + step * v.astype(float) for x, v in zip(point, direction)]
            )

    ahead, behind = moved(STEP), moved(-STEP)
    if not ahead:
        return
    results, pullback = srcad.vjp(form, *point, backend=backend)
    tolerance = _tolerance(sample, [*point, *results], 1e-6)
    finite = [np.isfinite(result) for result in results]
    slopes = [np.where(ok, (a - b) / (2 * STEP), 0) for a, b, ok in zip(ahead, behind, finite)]
    weights = [
        (rng.normal(size=np.shape(y)) * ok).astype(np.result_type(y))[()]
        for y, ok in zip(results, finite)
    ]
    gradients = pullback(weights)
    assert [(g.shape, g.dtype) for g in gradients] == [(x.shape, x.dtype) for x in point]
    expected = [w * slope for w, slope in zip(weights, slopes, strict=True)]
    got = [g * v for g, v in zip(gradients, direction)]
    if all(ok.all() for ok in finite) or all(np.isfinite(terms).all() for terms in got):
        scale = sum(np.abs(terms).sum() for terms in expected + got)
        assert abs(sum(map(np.sum, expected)) - sum(map(np.sum, got))) <= tolerance * (scale + 0.01)
    if forward:
        tangents = srcad.jvp(form, tuple(point), tuple(direction), backend=backend)[1]
        for tangent, slope, ok in zip(tangents, slopes, finite, strict=True):
            _assert_close(np.where(ok, tangent, 0), slope, tolerance)


@contextlib.contextmanager
def recording():
    """Gives the set of functions, and of (class, name) members, that the compiler makes use of."""
    reached = set()
    call, get, special = calls.call_without_rule, attributes._get, attributes.special

    def noting_call(function, args, kwargs):
        reached.add(id(calls.real_function(function)))
        return call(function, args, kwargs)

    def noting_get(owner, name):
        reached.update((cls, name) for cls in attributes._table_class(owner).__mro__)
        return get(owner, name)

    def noting_special(owner, name):
        found = special(owner, name)
        if found is not None:
            reached.update((cls, name) for cls in attributes._table_class(owner).__mro__)
        return found

    with (
        mock.patch.object(attributes, "special", noting_special),
        mock.patch.object(calls, "call_without_rule", noting_call),
        mock.patch.object(attributes, "_get", noting_get),
    ):
        yield reached
