"""The library follows the common uses of some kinds of array, and leaves the rest to NumPy.

A use that it cannot follow starts the compilation again, with all arrays of that kind opaque.
"""

from __future__ import annotations

from typing import Any

from srcad.library.tools import UnsupportedError, intrinsic
from srcad.library.tools.interpreter import Restart, specialising, trace
from srcad.library.tools.ir import builder, ops
from srcad.library.tools.values import Ref


@intrinsic()
def is_made_of(value: Any, *classes: Any) -> bool:
    """Whether it is one of these stand-ins. `isinstance` sees the classes that they stand for."""
    return isinstance(value, Ref) and issubclass(value.cls, classes)


@intrinsic()
def leave_to_numpy(kind: str, use: str) -> Any:
    trace.hints.observed[kind, "opaque"] = use
    raise Restart


@intrinsic()
def leave_to_numpy_if(is_met: Any, kind: str, use: str) -> None:
    """The same, once a run has met it."""
    is_avoided = ops.apply("logical_not", is_met)
    if trace.hints.is_final or "rule" in trace.path:  # neither can be compiled again
        ops.require(is_avoided, UnsupportedError, f"cannot follow {use}")
    elif (check := specialising.assumption()) is not None:
        check(is_avoided)
    else:
        trace.hints.observed[kind, "opaque"] = use
        raise Restart


@intrinsic()
def check_followed(kind: str) -> None:
    """For the functions that make such an array."""
    use = trace.hints.observed.get((kind, "opaque"))
    if use is not None:
        reason = f"cannot differentiate {kind} here, because of {use}"
        refusal = UnsupportedError(reason, "Use plain arrays.", builder.cursor.position)
        refusal.offers_rule = True  # a rule for the function that makes it would not help
        raise refusal
