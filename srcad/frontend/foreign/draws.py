"""Puts back the random draws of a call that the plain function does not make."""

from __future__ import annotations

import random
from typing import Any

import numpy as np

from srcad import ops
from srcad.frontend.foreign.trial_calls import object_example
from srcad.ir.nodes import Const, Op
from srcad.runtime import portable


def is_generator(value: object) -> bool:
    """Or a function that is bound to one."""
    kinds = np.random.Generator, np.random.RandomState, random.Random
    return isinstance(getattr(value, "__self__", value), kinds) or value is np.random.seed


def moves_generator(op: Op) -> bool:
    """Whether it seeds a generator or draws from one."""
    return source_of(op) is not None


def source_of(op: Op) -> object:
    """That generator if it is a constant, or else the value that leads to it."""
    if not op.is_a(ops.Callback):
        return None
    callee = op.args[0]
    is_method = callee.op is not None and ops.callee(callee.op) is getattr
    owner = callee.op.args[1] if callee.op and is_method else callee
    if not is_generator(example := object_example(owner)):
        return None
    return getattr(example, "__self__", example) if isinstance(owner, Const) else owner


@portable
def generator_states(objects: list[Any]) -> list[tuple[Any, Any]]:
    """Of the global generators, and of those that the objects are or are bound to."""
    owners = [getattr(one, "__self__", one) for one in (random.random, np.random.rand, *objects)]
    found = [getattr(one, "bit_generator", one) for one in owners]
    states: list[tuple[Any, Any]] = []
    states += [(one, one.getstate()) for one in found if type(one) is random.Random]
    states += [(one, one.state) for one in found if isinstance(one, np.random.BitGenerator)]
    legacy = [one for one in found if isinstance(one, np.random.RandomState)]
    return states + [(one, one.get_state(legacy=False)) for one in legacy]


@portable
def restore_generators(states: list[tuple[Any, Any]]) -> None:
    for generator, state in states:
        if isinstance(generator, random.Random):
            generator.setstate(state)
        elif isinstance(generator, np.random.RandomState):
            generator.set_state(state)
        else:
            generator.state = state
