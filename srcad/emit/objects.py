"""Spells constants as Python text, and gathers the imports and helpers that the text needs."""

from __future__ import annotations

import ast
import base64
import builtins
import functools
import importlib
import inspect
import logging
import math
import re
import sys
import types
from typing import Any

import numpy as np

from srcad.ops.spelling import dtype_text, tuple_text
from srcad.runtime import PORTABLE

_STAND_IN = '''class UnsupportedError(RuntimeError):
    """The compiled code cannot give a result for these arguments."""
'''
_LONGEST_WRITTEN_OUT = 16  # entries of a captured array
_HOMES = ("numpy", "numpy.linalg", "numpy.fft", "numpy.random", "scipy.special", "scipy.linalg")
_IMPORTS = {"np": "import numpy as np", "math": "import math", "Any": "from typing import Any"}


def is_reserved(name: str) -> bool:
    taken = name in _IMPORTS or name in PORTABLE or name.startswith("external_")
    return taken or hasattr(builtins, name) or name in ("scipy", "itertools", "cupy")


def _is_registered(logger: logging.Logger) -> bool:
    return logger is logging.root or logging.root.manager.loggerDict.get(logger.name) is logger


class Objects:
    def __init__(self) -> None:
        self.externals: dict[str, Any] = {}  # what has no spelling, by the name given to it
        self.modules: set[str] = set()
        self._packed: list[str] = []

    def refer_to(self, value: Any) -> str:
        """Like `spell`, but a list is that very list and not its contents."""
        return self._external(value) if isinstance(value, list) else self.spell(value)

    def spell(self, value: Any) -> str:
        if isinstance(value, np.longdouble):  # no Python number holds it
            return f"np.longdouble({np.format_float_scientific(value)!r})"
        if isinstance(value, np.clongdouble):
            return f"np.array({self.spell([value.real, value.imag])}).view(np.clongdouble)[0]"
        if isinstance(value, np.number | np.bool_) and value.dtype.kind != "m":  # it has a unit
            return f"{dtype_text(value.dtype)}({self.spell(value.item())})"
        if type(value) is float and not math.isfinite(value):
            return repr(value).replace("inf", "np.inf").replace("nan", "np.nan")
        if type(value) is complex:
            return f"complex({self.spell(value.real)}, {self.spell(value.imag)})"
        is_unique = value is None or value is ... or value is NotImplemented
        if is_unique or type(value) in (bool, int, float, str, bytes):
            return repr(value)
        if type(value) is tuple:
            return tuple_text([self.spell(item) for item in value])
        if type(value) is list:
            return f"[{', '.join(map(self.spell, value))}]"
        if type(value) in (slice, range):
            return type(value).__name__ + self.spell((value.start, value.stop, value.step))
        if isinstance(value, np.dtype) and value.kind in "biufc":
            return f"np.dtype({value.name!r})"
        return self._named(value) or self._external(value)

    def spell_array(self, array: np.ndarray[Any, Any]) -> str:
        """A large array is packed into one line at the end, out of the reader's way."""
        if array.size <= _LONGEST_WRITTEN_OUT:
            entries, dtype = self.spell(array.tolist()), self.spell(array.dtype)
            return f"np.array({entries}, {dtype}).reshape({array.shape})"
        self.modules.add("base64")
        name, digits = f"external_data_{len(self._packed)}", base64.b64encode(array.tobytes())
        entries = f"np.frombuffer(base64.b64decode({digits!r}), {array.dtype.str!r})"
        self._packed.append(f"{name} = {entries}.reshape({array.shape})\n")
        return f"{name}.copy()"

    def appendix(self) -> str:
        return "".join(["\n\n# Captured data\n", *self._packed]) if self._packed else ""

    def _named(self, value: Any) -> str | None:
        if isinstance(value, logging.Logger) and _is_registered(value):
            self.modules.add("logging")
            return f"logging.getLogger({'' if value.parent is None else repr(value.name)})"
        name = getattr(value, "__name__", None)
        if not isinstance(name, str) or not name.isidentifier():
            return None
        if PORTABLE.get(name) is value or getattr(builtins, name, None) is value:
            return name
        declared = getattr(value, "__module__", None) or ""
        parents = [declared.rsplit(".", k)[0] for k in reversed(range(declared.count(".") + 1))]
        for home in (*_HOMES, *parents, declared.lstrip("_")):
            package = home.partition(".")[0]
            shipped = package in ("numpy", "scipy") or package in sys.stdlib_module_names
            if shipped and getattr(sys.modules.get(home), name, None) is value:
                if package == "numpy":
                    return f"np{home.removeprefix('numpy')}.{name}"
                self.modules.add(home)
                return f"{home}.{name}"
        owner = getattr(value, "__self__", None)
        if owner is not None and not isinstance(owner, types.ModuleType):
            is_own = getattr(owner, name, None) == value
            return f"({self.refer_to(owner)}).{name}" if is_own else None
        return None

    def _external(self, value: Any) -> str:
        for name, known in self.externals.items():
            if known is value:
                return name
        name = f"external_{len(self.externals)}"
        self.externals[name] = value
        return name

    def preamble(self, code: str) -> str:
        """The imports and helper definitions that `code` needs."""
        return "\n\n\n".join(self.imports_and_helpers(code))

    def imports_and_helpers(self, code: str) -> list[str]:
        names, dotted = _globals_of(code)
        helpers: set[str] = set()
        while fresh := (names & PORTABLE.keys()) - helpers:
            helpers |= fresh
            for name in fresh:
                more, more_dotted = _globals_of(_source_of(name))
                names, dotted = names | more, dotted | more_dotted
        modules = self.modules | dotted | ({"itertools"} & names)
        imports = [line for name, line in _IMPORTS.items() if name in names or name == "np"]
        imports += [f"import {module}" for module in modules]
        imports.sort(key=lambda line: (line.split()[1].startswith(("numpy", "scipy")), line))
        ordered = sorted(helpers, key=lambda name: (name != "UnsupportedError", name))
        return ["\n".join(imports), *(_source_of(name).rstrip() for name in ordered)]


@functools.cache
def _source_of(name: str) -> str:
    if name == "UnsupportedError":
        return _STAND_IN
    source = inspect.getsource(PORTABLE[name])
    return re.sub(r"\A@.*?^(?=def |class )", "", source, flags=re.MULTILINE | re.DOTALL)


def _globals_of(code: str) -> tuple[set[str], set[str]]:
    """The names that `code` mentions, and the SciPy modules among its dotted names."""
    names, modules = set(), set()
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Name):
            names.add(node.id)
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "scipy":
            modules.add(importlib.import_module(f"scipy.{node.attr}").__name__)
    return names, modules
