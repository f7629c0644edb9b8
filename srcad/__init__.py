"""Source-to-source automatic differentiation for NumPy code."""

import typing as _typing

from srcad.api import (
    grad,
    hessian,
    hvp,
    jacobian,
    jit,
    jvp,
    value_and_grad,
    value_and_jacobian,
    vjp,
    vmap,
)
from srcad.calling import first_calls as _first_calls
from srcad.errors import BackendError, CheckError, SrcadError, UnsupportedError
from srcad.library import numpy as _numpy  # noqa: F401  (importing it registers it)
from srcad.markers import checkpoint, checkpointed, defjvp, defvjp, stop_gradient
from srcad.version import __version__ as __version__

if _typing.TYPE_CHECKING:
    from srcad.checking import check

__all__ = [
    "BackendError",
    "CheckError",
    "SrcadError",
    "UnsupportedError",
    "check",
    "checkpoint",
    "checkpointed",
    "defjvp",
    "defvjp",
    "grad",
    "hessian",
    "hvp",
    "jacobian",
    "jit",
    "jvp",
    "stop_gradient",
    "value_and_grad",
    "value_and_jacobian",
    "vjp",
    "vmap",
]


def __getattr__(name: str) -> object:
    """`check` is imported at its first use, so that computing a gradient never loads the tape."""
    if name != "check":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from srcad.checking import check

    return check


_first_calls.CHECKERS.append(lambda: __getattr__("check"))


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
