"""Loads a compiled module's library, and turns its failures into exceptions."""

import ctypes
import os
import tempfile
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from srcad.aot.shipped.integrity import is_whole
from srcad_codegen.toolchain.binding import bind, share_blas, start_runtime
from srcad_codegen.toolchain.entries import ANY_EXTENT, ARGS, KWARGS, Guard, GuardTable


class UncoveredArguments(Exception):
    """A program does not cover these arguments, and stopped before it had any effect."""


def explainer(failures: Sequence[Any], sites: Sequence[int | None]) -> Any:
    """Each site is the number of a failure, or None where the program only gives up."""

    def explain(site: int, numbers: tuple[int, ...], cause: Any) -> Any:
        if site < 0:
            return UncoveredArguments() if isinstance(cause, OverflowError) else cause
        number = sites[site]
        if number is None:
            return UncoveredArguments()
        error, message, place = failures[number]
        if error is None:
            cause.add_note(f"  {place}")
            return cause
        return error(f"{message.format(*numbers)}\n  {place}".rstrip())

    return explain


def _has_hash(library: ctypes.PyDLL, source_hash: str) -> bool:
    return ctypes.c_char_p.in_dll(library, "srcad_hash").value == source_hash.encode()


def _open_copy(content: bytes, name: str) -> ctypes.PyDLL:
    with tempfile.TemporaryDirectory(prefix="srcad-") as folder:
        path = os.path.join(folder, name)
        with open(path, "wb") as file:
            file.write(content)
        return ctypes.PyDLL(path)


def _open_library(name: str, source_hash: str) -> ctypes.PyDLL:
    path = os.path.join(os.path.dirname(os.path.realpath(__file__)), name)
    with open(path, "rb") as file:
        content = file.read()
    if not is_whole(content):
        raise OSError("it is damaged")
    if source_hash.encode() not in content:
        raise OSError("it belongs to another version of this module")
    library = ctypes.PyDLL(path)
    if not _has_hash(library, source_hash):
        # For a path that it has loaded before, the system hands back what the file held then.
        library = _open_copy(content, name)
    if not _has_hash(library, source_hash):
        raise OSError("it belongs to another version of this module")
    if not library.srcad_suits_processor():
        raise OSError("it was tuned for another processor")
    start_runtime(library)
    share_blas(library)
    return library


def _load_library(name: str, source_hash: str) -> ctypes.PyDLL | None:
    try:
        return _open_library(name, source_hash)
    except (OSError, ValueError, AttributeError) as error:
        message = f"{__name__} falls back to NumPy, because it cannot use {name}: {error}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
        return None


def _bound(library: ctypes.PyDLL | None, programs: Sequence[Any], failures: Any) -> list[Any]:
    return [
        bind(library, library, callbacks, explainer(failures, sites), symbol)
        for symbol, callbacks, sites in programs
        if library is not None
    ]


def _native_entry(
    library: ctypes.PyDLL | None,
    programs: Sequence[Any],
    inputs: Sequence[Any],
    outputs: int,
    otherwise: Callable[..., Any],
) -> Callable[..., Any]:
    """Runs the first program on inputs that need no conversion. The rest go to `otherwise`."""
    if library is None or any(shape is list for _, _, shape in inputs):
        return otherwise
    table = GuardTable()
    table.add(Guard.KEYS, KWARGS, ())
    for position, (_, kind, shape) in enumerate(inputs):
        slot = table.fetch(Guard.ITEM, ARGS, position)
        if shape is not None:
            extents = [ANY_EXTENT if extent is None else extent for extent in shape]
            table.check_array(slot, np.dtype(kind), extents, "C", writable=False)
        elif kind is not None:
            table.add(Guard.TYPE, slot, kind)
        table.add(Guard.INPUT, slot, operand=position)

    def on_failure(error: Exception, args: tuple[Any, ...], kwargs: Any) -> Any:
        if isinstance(error, UncoveredArguments):
            return otherwise(*args)
        raise error

    return table.entry(library, programs[0], tuple(range(outputs)), otherwise, on_failure)
