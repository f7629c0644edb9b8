"""SciPy. Each module is named after the subpackage that it registers, once that is first met."""

import importlib
import pkgutil
import sys

import numpy as np

from srcad.library.tools.interpreter import registry

PARTS = (
    *("_lib", "fft", "fftpack", "integrate", "interpolate", "linalg", "ndimage", "optimize"),
    *("signal", "sparse", "spatial", "special", "stats"),
)
_loaded: set[str] = set()


def load(part: str) -> None:
    if part not in _loaded:
        _loaded.add(part)
        for module in pkgutil.iter_modules(__path__):
            if module.name == part or module.name.startswith(f"{part}_"):
                importlib.import_module(f".{module.name}", __name__)


def _load_for(value: object) -> None:
    if "scipy" not in sys.modules:
        return
    module = str(getattr(value, "__module__", None) or type(value).__module__).split(".")
    if isinstance(value, np.ufunc):
        if getattr(sys.modules.get("scipy.special"), value.__name__, None) is value:
            load("special")
    elif type(value).__name__ == "fortran" and "scipy.linalg" in sys.modules:  # f2py's routines
        load("linalg")
    elif module[0] == "scipy" and len(module) > 1 and module[1] in PARTS:
        load(module[1])


registry.LOADERS.append(_load_for)
