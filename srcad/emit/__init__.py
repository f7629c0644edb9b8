"""IR to Python source: the readable adjoint, and the callbacks of native programs."""

from srcad.emit.modules import Interface, Module, callbacks, module
from srcad.emit.objects import is_reserved

__all__ = ["Interface", "Module", "callbacks", "is_reserved", "module"]
