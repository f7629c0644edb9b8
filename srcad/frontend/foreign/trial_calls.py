"""Finds what a harmless function returns by calling it on made-up arguments of the right types."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import datetime
import fractions
import math
import re
import types
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from srcad.frontend.foreign import purity
from srcad.frontend.model.recipes import Recipe, map_recipe, values_in
from srcad.frontend.model.trace import trace
from srcad.ir.nodes import Const, Value
from srcad.ir.types import OBJECT, PYTHON_TYPES, is_inexact, scalar_type

_LARGEST_LITERAL = 64  # entries of a result that is computed once, while compiling
_LONGEST_GUESS = 100_000
_LARGEST_EXAMPLE = 4_000_000  # entries
_GUESSES = (3, 2), (2, 1), (1, 0)  # an extent for each free axis, and a value for each integer
_VALUE_CLASSES = (
    *(re.Pattern, re.Match, fractions.Fraction),
    *(datetime.date, datetime.datetime, datetime.timedelta),
)


@dataclasses.dataclass(frozen=True)
class Trial:
    result: Any
    gave_view: bool

    @property
    def has_floats(self) -> bool:
        return any(np.asarray(leaf).dtype.kind in "fc" for leaf in _leaves(self.result))

    @property
    def is_small(self) -> bool:
        """Whether the result is made of constants that the program could spell out."""
        leaves = list(_leaves(self.result))
        return len(leaves) <= _LARGEST_LITERAL and all(map(_is_literal, leaves))


def _leaves(result: object) -> Iterable[Any]:
    if isinstance(result, tuple | list):
        return (leaf for item in result for leaf in _leaves(item))
    if type(result) is dict:
        return _leaves(list(result.items()))
    return [result]


def _is_literal(leaf: object) -> bool:
    if type(leaf) is np.ndarray:
        return leaf.size <= _LARGEST_LITERAL and leaf.dtype.kind in "biufc"
    immutable = str | bytes | np.dtype | type | np.finfo | np.iinfo | slice
    is_stateless = type(leaf) is getattr(np, "__array_namespace_info__", None)
    is_value = leaf is None or type(leaf) in _VALUE_CLASSES or isinstance(leaf, immutable)
    return scalar_type(leaf) is not None or is_value or is_stateless


def try_call(callee: Recipe, arguments: Recipe, keywords: Iterable[str]) -> Trial | None:
    """`callee` and `arguments`, which is `(positional, named)`, are recipes. None if all fail."""
    for extent, number in (*_GUESSES, *((n, 1) for n in _extents_of_objects((callee, arguments)))):
        with contextlib.suppress(Exception), warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            trial = _run(callee, arguments, keywords, extent, number)
            return trial if trial.result is not None or are_fixed((callee, arguments)) else None
    return None


def are_fixed(plan: Recipe) -> bool:
    """Whether a trial gets the very arguments that each run would."""
    unchanging = (types.FunctionType, *_VALUE_CLASSES)
    return all(isinstance(v, Const) and type(v.value) in unchanging for v in values_in(plan))


def _extents_of_objects(plan: Recipe) -> set[int]:
    """An array that meets a data frame or a sparse matrix has to fit it."""
    objects = (object_example(value) for value in values_in(plan) if value.type == OBJECT)
    data = (example for example in objects if purity.is_data(type(example)))
    shapes = (getattr(example, "shape", None) for example in data)
    return {n for shape in shapes if isinstance(shape, tuple) for n in shape if n <= _LONGEST_GUESS}


def object_example(value: Value) -> Any:
    """An object like the one that the running program has, or None if none is known."""
    if isinstance(value, Const):
        return value.value
    return trace.inputs[value].example if value in trace.inputs else trace.examples.get(value)


def _run(
    callee: Recipe, arguments: Recipe, keywords: Iterable[str], extent: int, number: int
) -> Trial:
    given: list[Any] = []

    def example(leaf: object) -> Any:
        given.append(_example(leaf, extent, number))
        return given[-1]

    function, (positional, named) = map_recipe((callee, arguments), example, lambda f, a: f(*a))
    result = function(*positional, **dict(zip(keywords, named)))
    inputs, outputs = (
        [leaf for leaf in leaves if isinstance(leaf, np.ndarray)]
        for leaves in (given, _leaves(result))
    )
    # An empty view shares no memory, but other data would fill it.
    shares = (b.base is a or np.may_share_memory(a, b) for a in inputs for b in outputs)
    return Trial(result, any(shares))


def _example(leaf: object, extent: int, number: int) -> Any:
    if not isinstance(leaf, Value):
        return _twin(leaf) if hasattr(leaf, "__self__") else leaf
    if isinstance(leaf, Const):
        return _twin(leaf.value)
    if leaf.type == OBJECT:
        return _twin(trace.inputs[leaf].example if leaf in trace.inputs else trace.examples[leaf])
    if not leaf.is_array:
        scalar = 0.5 if is_inexact(leaf.type) else number
        return PYTHON_TYPES[leaf.dtype.kind](scalar) if leaf.is_weak else leaf.dtype.type(scalar)
    shape = [extent if n is None else n for n in leaf.dims]
    if math.prod(shape) > _LARGEST_EXAMPLE and extent > _GUESSES[0][0]:
        raise MemoryError
    ramp = np.arange(1, np.prod(shape, dtype=int) + 1).reshape(shape)
    if not is_inexact(leaf.type):
        return np.array((ramp - 1) % (number + 1), leaf.dtype)
    square = len(shape) > 1 and shape[-1] == shape[-2]
    return np.array(ramp / max(ramp.sum(), 1) + (np.eye(shape[-1]) if square else 0), leaf.dtype)


def _twin(value: Any) -> Any:
    """A copy, so that a trial never draws from the user's generator or changes an object."""
    owner = getattr(value, "__self__", None)
    if owner is not None and not isinstance(owner, types.ModuleType):
        return getattr(copy.deepcopy(owner), value.__name__)
    return copy.deepcopy(value)
