"""A scenario makes a function and the world that it lives in, for `test_worlds.py`."""

import types
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest

import srcad

State = types.SimpleNamespace
RIGHT, REFUSED = [], []


class World(NamedTuple):
    f: Callable
    change: Callable = lambda: None  # after each call, and before its pullback
    state: object = None


def right(scenario):
    RIGHT.append(scenario)
    return scenario


def refused(reason):
    return lambda scenario: REFUSED.append(pytest.param(scenario, reason, id=scenario.__name__))


def opaque(text, **names):
    exec(text, names := {"np": np, **names})
    return names["f"]


def with_rule(function, slope):
    srcad.defvjp(function)(lambda d_out, out, t: (d_out * slope(t),))
    return function
