"""A CPU emulator for CUDA kernels and a strict stand-in for CuPy. Nothing here is a GPU.

with gpu_emulator.installed() as cupy:      # `import cupy` finds the stand-in
    gradient = srcad.grad(f)(cupy.asarray(x)).get()
"""

import contextlib
import sys

from . import standin
from .kernels import available
from .machine import DeviceFault, recording

__all__ = ["DeviceFault", "available", "install", "installed", "recording"]


def install():
    """Make `import cupy` and `import cupyx` find the stand-in for the rest of the process."""
    sys.modules.update(standin.MODULES)
    return standin.MODULES["cupy"]


@contextlib.contextmanager
def installed():
    before = {name: sys.modules.get(name) for name in standin.MODULES}
    try:
        yield install()
    finally:
        for name, module in before.items():
            if module is None:
                del sys.modules[name]
            else:
                sys.modules[name] = module
