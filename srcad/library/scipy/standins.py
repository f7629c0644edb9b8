"""For objects of SciPy's classes that are made inside the function, from differentiated values."""

from __future__ import annotations

from typing import Any

import numpy as np

from srcad.library.tools import intrinsic, refuse
from srcad.library.tools.interpreter import callbacks, registry
from srcad.library.tools.semantics import attributes, iteration
from srcad.library.tools.values import is_instance


@intrinsic()
def real_object(maker: Any, args: Any, kwargs: Any) -> Any:
    """What SciPy itself makes of the arguments, through which no derivative may pass."""
    named = attributes.dict_entries(kwargs)
    return callbacks.typed(callbacks.call_back(maker, iteration.unpack(args), named))


@intrinsic()
def is_stand_in(value: Any) -> bool:
    return is_instance(value) and value.cls in registry.STAND_INS


class Remade:
    """A stand-in that leaves to SciPy's own object whatever it lacks itself."""

    def remember(self, maker: Any, *args: Any, **kwargs: Any) -> Any:
        self._maker, self._kwargs = maker, kwargs
        self._args = tuple([arg.copy() if type(arg) is np.ndarray else arg for arg in args])
        return self

    def __getattr__(self, name: str) -> Any:
        if name in ("extend", "set_smoothing_factor"):
            refuse(f"cannot follow `{name}`, which changes the spline", "Make a new one.")
        return getattr(real_object(self._maker, self._args, self._kwargs), name)

    def __reduce__(self) -> Any:
        return _made, (self._maker, self._args, self._kwargs)


def _made(maker: Any, args: Any, kwargs: Any) -> Any:
    return maker(*args, **kwargs)
