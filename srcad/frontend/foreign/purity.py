"""Finds functions and methods, by identity, in the list of those that are pure: `pure.txt`."""

from __future__ import annotations

import functools
import re
import sys
from pathlib import Path
from types import FunctionType

import numpy as np

from srcad.frontend.model import lifting


@functools.cache
def _sections() -> dict[str, frozenset[str]]:
    """The names under each heading, which is a module or a list of `module:Class`."""
    text = re.sub(r"#.*", "", Path(__file__).with_name("pure.txt").read_text())
    sections = re.findall(r"\[([^]]*)\]([^[]*)", text)
    return {heading: frozenset(names.split()) for heading, names in sections}


@functools.cache
def _members(module: str) -> dict[int, object]:
    # Not `getattr`, which may import a submodule or warn of a deprecation.
    exported = vars(sys.modules[module])
    return {id(exported[name]): exported[name] for name in _sections()[module] if name in exported}


def is_pure_function(function: object) -> bool:
    if isinstance(function, np.ufunc):  # one from `np.frompyfunc` runs the user's code
        return any("O" not in types for types in function.types) or not function.types
    if isinstance(function, FunctionType):  # the library's copy of a function is as pure as that
        function = vars(function).get("srcad_original", function)
    return any(id(function) in _members(module) for module in _sections() if module in sys.modules)


def _pure_methods(cls: type) -> frozenset[str] | None:
    for heading, names in _sections().items():
        for module, name in re.findall(r"(\S+):(\S+)", heading):
            base = getattr(sys.modules.get(module), name, None)
            is_kin = base is not None and lifting.package_of(base) == lifting.package_of(cls)
            if is_kin and base in cls.__mro__:
                return names
    return None


def is_data(cls: type) -> bool:
    """Whether reading an instance, by attribute, subscript, operator or call, changes nothing."""
    return _pure_methods(cls) is not None


def is_pure_method(cls: type, name: str) -> bool:
    names = _pure_methods(cls)
    return names is not None and (name in names or name in _READING)


_OPERATORS = "add sub mul matmul truediv floordiv mod pow and or xor".split()
_READING = frozenset(
    f"__{stem}__"
    for stem in (
        *_OPERATORS,
        *(f"r{operator}" for operator in _OPERATORS),
        *"lt le gt ge eq ne neg pos abs invert round call getitem len contains".split(),
        *"bool int float complex index str repr format array copy deepcopy".split(),
    )
)
