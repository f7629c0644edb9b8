"""Forward mode and second derivatives on the smooth conformance cases."""

import numpy as np
import pytest
import run
from case import leaves, map_leaves
from test_conformance import CASES

import srcad

SMOOTH = [
    case for case in CASES if case.verdict == "right" and case.expect is None and case.rtol <= 1e-6
]
RUNS = [
    pytest.param(case, backend, id=f"{case.name}-{backend}", marks=pytest.mark.sampled(one_in=n))
    for case in SMOOTH
    for backend, n in (("numpy", 10), ("c", 60))
]
REFUSED_IN_REVERSE_TWICE = {
    "linalg_fft.repeated_eigenvalues_unused_vectors": "does not determine them",
}


def restricted(case):
    """The case as a function of its differentiated arguments, which come as one tuple."""

    def f(chosen, rest):
        args = list(rest)
        for k, position in enumerate(case.argnums):
            args[position] = chosen[k]
        return case.fn(*args, **case.kwargs)

    args = case.fresh_args()
    rest = tuple(None if k in case.argnums else arg for k, arg in enumerate(args))
    return f, tuple(args[k] for k in case.argnums), rest


def direction(point):
    rng = np.random.default_rng(1)
    return map_leaves(lambda leaf: rng.normal(size=np.shape(leaf))[()], point)


def moved(point, step, along):
    steps = leaves(along)

    def move(leaf):
        shifted = np.copy(leaf)  # keeps the memory order, which some cases depend on
        shifted += step * next(steps)
        return shifted[()] if np.isscalar(leaf) else shifted

    return map_leaves(move, point)


def flat(tree):
    return np.concatenate([np.ravel(leaf) for leaf in leaves(tree)])


@pytest.mark.parametrize("case, backend", RUNS)
def test_jvp_and_hvp(case, backend, request):
    f, point, rest = restricted(case)
    v = direction(point)
    gradient = srcad.grad(f, backend="numpy")
    _, slope = srcad.jvp(f, (point, rest), (v, None), backend=backend)
    assert run.close(slope, flat(gradient(point, rest)) @ flat(v), 1e-6)

    ends = [flat(gradient(moved(point, h, v), rest)) for h in (-2e-6, -1e-6, 1e-6, 2e-6)]
    curvature = (ends[0] - 8 * ends[1] + 8 * ends[2] - ends[3]) / 12e-6
    found = flat(srcad.hvp(f, backend=backend)(point, v, rest))
    assert np.allclose(found, curvature, 1e-4, 1e-6 * np.abs(curvature).max(initial=1.0))


@pytest.mark.slow
@pytest.mark.parametrize("case", SMOOTH, ids=lambda case: case.name)
def test_reverse_over_reverse(case, backend):
    f, point, rest = restricted(case)
    v = direction(point)
    if case.name in REFUSED_IN_REVERSE_TWICE:
        with pytest.raises(srcad.UnsupportedError, match=REFUSED_IN_REVERSE_TWICE[case.name]):
            srcad.vjp(lambda at: srcad.grad(f)(at, rest), point, backend=backend)[1](v)
        return
    twice = srcad.vjp(lambda at: srcad.grad(f)(at, rest), point, backend=backend)[1](v)
    once = srcad.hvp(f, backend="numpy")(point, v, rest)
    assert run.close(flat(twice), flat(once), 1e-6)
