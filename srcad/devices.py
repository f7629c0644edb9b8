"""Tells where an array lies. Compiled modules carry a copy, so it imports nothing of srcad."""

import sys
from typing import Any


def is_device_array(value: Any) -> bool:
    """Nothing can be a CuPy array until the user has imported CuPy."""
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(value, cupy.ndarray)


def on_host(value: Any) -> Any:
    """A copy of any library's CUDA array that has CuPy's `get`. Other values are left alone."""
    return value.get() if hasattr(value, "__cuda_array_interface__") else value
