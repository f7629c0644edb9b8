"""`defvjp` and `defjvp` inside a compiled function."""

from __future__ import annotations

import functools
from typing import Any

from srcad.library.tools import intrinsic
from srcad.library.tools.interpreter import custom_rules, refuse, trace
from srcad.library.tools.public import markers
from srcad.library.tools.values import Closure, Intrinsic


def declaring(direction: str, function: Any) -> Any:
    if not isinstance(function, Closure) or function.is_real or function.defaults:
        refuse("cannot give this function a rule here", "Declare the rule at the top level.")

    def declare(rule: Any) -> Any:
        is_certain = (function.parent, len(trace.conditions)) in trace.frames
        if not isinstance(rule, Closure) or not is_certain:
            refuse("cannot declare this rule here", "Declare it at the top level.")
        custom_rules.add_local_rule(function, **{direction: rule})
        return rule

    return Intrinsic(declare)


intrinsic(markers.defvjp)(functools.partial(declaring, "vjp"))
intrinsic(markers.defjvp)(functools.partial(declaring, "jvp"))
