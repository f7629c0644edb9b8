"""For objects of SciPy's classes that are made inside the function, from differentiated values."""

from __future__ import annotations

from typing import Any

from srcad.library.tools import intrinsic
from srcad.library.tools.interpreter import callbacks
from srcad.library.tools.semantics import attributes, iteration


@intrinsic()
def real_object(maker: Any, args: Any, kwargs: Any) -> Any:
    """What SciPy itself makes of the arguments, through which no derivative may pass."""
    named = attributes.dict_entries(kwargs)
    return callbacks.typed(callbacks.call_back(maker, iteration.unpack(args), named))
