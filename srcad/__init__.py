"""Source-to-source automatic differentiation for NumPy code."""

from srcad.errors import BackendError, CheckError, SrcadError, UnsupportedError

__all__ = ["BackendError", "CheckError", "SrcadError", "UnsupportedError"]
