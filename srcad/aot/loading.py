"""Finds the function and the inputs that a command line names."""

from __future__ import annotations

import difflib
import functools
import importlib
import importlib.machinery
import importlib.util
import inspect
import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from srcad.aot import CommandError


def load_function(reference: str) -> Callable[..., Any]:
    """The function that `FILE.py:NAME` or `package.module:NAME` names. This imports its module."""
    place, _, name = reference.rpartition(":")
    if not place or not name:
        raise CommandError(f"expected FILE.py:NAME or package.module:NAME, not {reference!r}")
    module = _import(place)
    try:
        function = functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        names = [key for key, value in vars(module).items() if inspect.isfunction(value)]
        close = difflib.get_close_matches(name, names, n=1)
        hint = f"; did you mean `{close[0]}`?" if close else ""
        raise CommandError(f"{place} has no function `{name}`{hint}") from None
    if not callable(function) or isinstance(function, type):
        raise CommandError(f"`{name}` in {place} is a {type(function).__name__}, not a function")
    return function


def load_inputs(path: str) -> dict[str, Any]:
    """The arrays of an `.npz` file. One with no axes becomes the scalar that was saved."""
    try:
        with open(path, "rb") as file:
            if file.read(2) != b"PK":
                raise CommandError(f"{path} is not an .npz file: write one with `np.savez`")
            file.seek(0)
            with np.load(file, allow_pickle=False) as archive:
                return {name: _unwrapped(archive[name]) for name in archive.files}
    except CommandError:
        raise
    except OSError as error:
        raise CommandError(f"cannot read {path}: {error.strerror or error}") from None
    except Exception as error:  # damaged archives fail in many ways
        pickled = "allow_pickle" in str(error)
        reason = "it holds Python objects, and pickles are never loaded" if pickled else error
        raise CommandError(f"cannot read {path}: {reason}") from None


def _unwrapped(array: Any) -> Any:
    if not isinstance(array, np.ndarray):
        raise ValueError("it holds something other than arrays")
    if array.ndim:
        return array.astype(array.dtype.newbyteorder("="), copy=False)
    # These are the dtypes in which `np.savez` stores Python's own scalars.
    is_python = array.dtype.kind in "bUS" or array.dtype in (np.int64, np.float64, np.complex128)
    return array.item() if is_python else array[()]


def _import(place: str) -> ModuleType:
    is_path = place.endswith(".py") or os.sep in place or "/" in place
    if is_path and not os.path.isfile(place):
        raise CommandError(f"no such file: {place}")
    try:
        if is_path:
            return _import_file(Path(os.path.abspath(place)))
        sys.path.insert(0, os.getcwd())
        return importlib.import_module(place)
    except SyntaxError as error:
        quoted = "".join(traceback.format_exception_only(error)).rstrip()
        raise CommandError(f"cannot import {place}:\n{quoted}") from None
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        inside = [frame for frame in frames if frame.name == "<module>"]
        where = f"\n  {inside[-1].filename}:{inside[-1].lineno}" if inside else ""
        message = f"cannot import {place}: {type(error).__name__}: {error}{where}"
        raise CommandError(message) from None


def _import_file(path: Path) -> ModuleType:
    """Import a file as Python would: within its package, or with its neighbours in reach."""
    root, parts = path.parent, [] if path.stem == "__init__" else [path.stem]
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root, parts = root.parent, [root.name, *parts]
    sys.path.insert(0, str(root))
    if root != path.parent:
        if parts[0] not in sys.modules:
            importlib.import_module(parts[0])
        sys.path.append(str(path.parent))
    name = ".".join(parts)
    known = sys.modules.get(name)
    if known is not None and getattr(known, "__file__", None) == str(path):
        return known
    if known is not None:  # such as a `random.py`, which must not displace the standard module
        name += "_"
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    # Cached bytecode can miss an edit made within the same second.
    exec(loader.source_to_code(path.read_bytes(), str(path)), vars(module))
    return module
