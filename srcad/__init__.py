"""Source-to-source automatic differentiation for NumPy code."""

from srcad.api import grad, hessian, hvp, jacobian, jit, jvp, value_and_grad, vjp
from srcad.checking import check
from srcad.errors import BackendError, CheckError, SrcadError, UnsupportedError
from srcad.library import numpy as _numpy  # noqa: F401  (importing it registers it)
from srcad.markers import checkpoint, checkpointed, defjvp, defvjp, stop_gradient
from srcad.version import __version__ as __version__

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
    "vjp",
]
