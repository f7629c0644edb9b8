"""Numba, registered when one of its functions is first met. Their Python source is followed."""

import importlib

from srcad.library.tools.interpreter import lifting, registry

_unloaded = ["kernels"]


def _load_for(value: object) -> None:
    if _unloaded and "numba" in (lifting.package_of(value), lifting.package_of(type(value))):
        importlib.import_module(f".{_unloaded.pop()}", __name__)


registry.LOADERS.append(_load_for)
