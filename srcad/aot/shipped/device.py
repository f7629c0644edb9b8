"""Runs a compiled module's CUDA kernels."""

import contextlib
import functools
import linecache
from collections.abc import Callable, Sequence
from typing import Any

from srcad.aot.shipped.native import UncoveredArguments, explainer
from srcad.devices import is_device_array


def _are_on_device(values: Sequence[Any], inputs: Sequence[Any]) -> bool:
    arrays = {
        name: value for value, (name, _, shape) in zip(values, inputs) if type(shape) is tuple
    }
    on_host = [name for name, array in arrays.items() if not is_device_array(array)]
    if 0 < len(on_host) < len(arrays):
        raise TypeError(f"`{on_host[0]}` is a NumPy array, but other arguments are CuPy arrays")
    return len(on_host) < len(arrays)


def _lazy_launcher(source: str, callbacks: Sequence[Any], explain: Any) -> Callable[..., Any]:
    """A launcher imports CuPy, so it stays text until CuPy arrays arrive."""

    @functools.cache
    def loaded() -> Any:
        name = f"<{__name__} launcher {id(source):x}>"
        linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
        namespace: dict[str, Any] = {"__name__": __name__}
        exec(compile(source, name, "exec", dont_inherit=True), namespace)
        return namespace["load"](callbacks, explain)

    return lambda *inputs: loaded()(*inputs)


def _launchers(programs: Sequence[Any], failures: Sequence[Any]) -> list[Any]:
    return [
        _lazy_launcher(source, callbacks, explainer(failures, sites))
        for source, callbacks, sites in programs
    ]


def _run_on_device(launchers: Sequence[Any], inputs: Sequence[Any]) -> Any:
    for launcher in launchers[:-1]:
        with contextlib.suppress(UncoveredArguments):
            return launcher(*inputs)
    return launchers[-1](*inputs)
