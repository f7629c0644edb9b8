"""Runs a compiled module's CUDA kernels."""

import functools
import linecache
import sys
from collections.abc import Callable, Sequence
from typing import Any

from srcad.aot.shipped.arguments import _is_on_device
from srcad.aot.shipped.native import _explainer, _UseNumPy


def _are_on_device(values: Sequence[Any], inputs: Sequence[Any]) -> bool:
    arrays = {
        name: value for value, (name, _, shape) in zip(values, inputs) if type(shape) is tuple
    }
    on_host = [name for name, array in arrays.items() if not _is_on_device(array)]
    if 0 < len(on_host) < len(arrays):
        raise TypeError(f"`{on_host[0]}` is a NumPy array, but other arguments are CuPy arrays")
    return len(on_host) < len(arrays)


@functools.cache
def _load_launcher(source: str, callbacks: Sequence[Any], sites: Sequence[Any]) -> Any:
    """The launcher imports CuPy, so it is kept as text until CuPy arrays arrive."""
    name = f"<{__name__} launcher>"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    namespace: dict[str, Any] = {"__name__": __name__}
    exec(compile(source, name, "exec", dont_inherit=True), namespace)
    return namespace["load"](callbacks, _explainer(sites))


def _run_on_device(launcher: Any, on_host: Callable[..., Any], inputs: Sequence[Any]) -> Any:
    try:
        return launcher(*inputs)
    except _UseNumPy:
        pass
    results = on_host(*(value.get() if _is_on_device(value) else value for value in inputs))
    with next(filter(_is_on_device, inputs)).device:
        return tuple(map(sys.modules["cupy"].asarray, results))
