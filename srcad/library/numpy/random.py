"""Random draws with a differentiable location and scale.

NumPy makes each of these from a standard draw, so drawing that instead leaves its stream as it is.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from srcad.library.python.draws import (
    draw,
    drawn_from,
    holds_own_items,
    is_own_list,
    shuffle_by_position,
)
from srcad.library.tools import implements, method


def _parameters(size: Any, *given: Any) -> Any:
    """The size to draw, and then each parameter in double precision."""
    values = [float(x) if np.ndim(x) == 0 else np.asarray(x, np.float64) for x in given]
    if size is None:
        if any(np.ndim(x) for x in values):
            size = np.broadcast_shapes(*[np.shape(x) for x in values])
    else:
        values = [np.broadcast_to(x, size) if np.ndim(x) else x for x in values]
    return size, *values


def _checked(scale: Any) -> Any:
    if np.any(np.signbit(scale) & (scale == scale)):
        raise ValueError("scale < 0")
    return scale


def _declare(name: str, implementation: Any) -> None:
    method(np.random.Generator, name)(implementation)
    method(np.random.RandomState, name)(implementation)

    @implements(getattr(np.random, name))
    def from_global_state(*args: Any, **kwargs: Any) -> Any:
        return implementation(None, *args, **kwargs)


def _location_and_scale(name: str) -> Any:
    def scaled(rng: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        size, loc, scale = _parameters(size, loc, scale)
        return loc + _checked(scale) * draw(rng, name, 0.0, 1.0, size)

    return scaled


def _scale(name: str) -> Any:
    def scaled(rng: Any, scale: Any = 1.0, size: Any = None) -> Any:
        size, scale = _parameters(size, scale)
        return _checked(scale) * draw(rng, name, 1.0, size)

    return scaled


def uniform(rng: Any, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    size, low, high = _parameters(size, low, high)
    width = high - low
    if not np.all(np.isfinite(width)):
        raise OverflowError("high - low range exceeds valid bounds")
    if isinstance(rng, np.random.Generator) and np.any(width < 0):
        raise ValueError("high - low < 0")
    return low + width * draw(rng, "random", size)


_normal = _location_and_scale("normal")


def lognormal(rng: Any, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
    logarithm = _normal(rng, mean, sigma, size)
    return float(np.exp(logarithm)) if isinstance(logarithm, float) else np.exp(logarithm)


def gamma(rng: Any, shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
    size, shape, scale = _parameters(size, shape, scale)
    return _checked(scale) * draw(rng, "standard_gamma", shape, size)


def multivariate_normal(rng: Any, mean: Any, cov: Any, *args: Any, **options: Any) -> Any:
    centre = np.asarray(mean, np.float64)
    if isinstance(rng, np.random.Generator) and options.get("method") == "cholesky":
        factor, identity = np.linalg.cholesky(np.asarray(cov, np.float64)), np.eye(len(centre))
        noise = draw(rng, "multivariate_normal", np.zeros_like(centre), identity, *args, **options)
        return centre + noise @ factor.T
    return centre + draw(rng, "multivariate_normal", np.zeros_like(centre), cov, *args, **options)


def permutation(rng: Any, x: Any) -> Any:
    if not _holds_floats(x):
        return draw(rng, "permutation", x)
    return np.asarray(x)[draw(rng, "permutation", len(x))]


def shuffle(rng: Any, x: Any, *args: Any, **options: Any) -> None:
    if type(x) is np.ndarray and _holds_floats(x) and not args and not options:
        x[...] = permutation(rng, x)
    elif is_own_list(x) and not args and not options:
        shuffle_by_position(rng, x)
    else:
        draw(rng, "shuffle", x, *args, **options)


def choice(rng: Any, a: Any, *args: Any, **options: Any) -> Any:
    gives_one = not args and options.get("size") is None and "axis" not in options
    if gives_one and holds_own_items(a) and all(_stays_an_object(item) for item in a):
        return drawn_from(a)[draw(rng, "choice", len(a), **options)]
    if not _holds_floats(a) or a.ndim != 1 or len(args) > 3 or "axis" in options:
        return draw(rng, "choice", a, *args, **options)
    return np.asarray(a)[draw(rng, "choice", len(a), *args, **options)]


def _stays_an_object(item: Any) -> bool:
    """Whether NumPy puts it in an array as it is."""
    is_sequence = hasattr(item, "__getitem__") and not isinstance(item, dict)
    return not (is_sequence or hasattr(item, "__array__") or np.isscalar(item))


def _holds_floats(x: Any) -> bool:
    return isinstance(x, np.ndarray) and x.ndim > 0 and x.dtype.kind in "fc"


for _name in ("normal", "laplace", "logistic", "gumbel"):
    _declare(_name, _location_and_scale(_name))
for _name in ("exponential", "rayleigh"):
    _declare(_name, _scale(_name))
for _function in (uniform, lognormal, gamma, multivariate_normal, permutation, shuffle, choice):
    _declare(_function.__name__, _function)
