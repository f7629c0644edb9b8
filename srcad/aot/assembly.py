"""Lays out the text of a compiled module, and spells its constants."""

from __future__ import annotations

import base64
import itertools
import re
import textwrap
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from srcad.aot import CommandError
from srcad.emit.objects import Objects
from srcad_codegen.toolchain.bundling import Bundle

WIDTH = 100
INDENT = "    "
_LONGEST_WRITTEN_OUT = 512  # entries of an array; a longer one is stored as bytes


def bracketed(opening: str, items: Iterable[str], closing: str, indent: str = "") -> str:
    """On one line if that fits, or else with an item to a line. Plain numbers fill their lines."""
    items = list(items)
    line = f"{indent}{opening}{', '.join(items)}{closing}"
    if len(line) <= WIDTH - 2 * len(INDENT) and "\n" not in line:
        return line
    rows = [f"{item.removesuffix(',')}," for item in items]
    if all(item.isdigit() or item == "None" for item in items):
        rows = textwrap.wrap(" ".join(rows), WIDTH - 3 * len(INDENT))
    return textwrap.indent(
        "\n".join([opening, *(textwrap.indent(r, INDENT) for r in rows), closing]), indent
    )


def tuple_of(items: Iterable[str], before: str = "", indent: str = "") -> str:
    items = list(items)
    return bracketed(f"{before}(", [f"{items[0]},"] if len(items) == 1 else items, ")", indent)


def table(name: str, rows: Iterable[str]) -> str:
    lines = "".join(f"{textwrap.indent(row, INDENT)},\n" for row in rows)
    return f"{name} = (\n{lines})"


class Assembly(Bundle):
    """A bundle that also writes out the constants which its texts name."""

    def __init__(self) -> None:
        super().__init__()
        self._objects = Objects()
        self._constants: dict[int, tuple[str, Any]] = {}

    def add(self, text: str, externals: Mapping[str, Any] | None = None) -> None:
        names = {name: self.constant(value) for name, value in (externals or {}).items()}
        super().add(renamed(text, names))

    def spell(self, value: Any) -> str:
        """An expression for `value`, with whatever it needs added to the module."""
        if type(value) is dict:
            return f"{{{', '.join(f'{self.spell(k)}: {self.spell(v)}' for k, v in value.items())}}}"
        text = self._objects.spell(value)
        used = {
            name: x
            for name, x in self._objects.externals.items()
            if name in re.findall(r"\w+", text)
        }
        self.add(self._objects.preamble(text))
        return renamed(text, {name: self.constant(x) for name, x in used.items()})

    def constant(self, value: Any, hint: str = "constant") -> str:
        """The name of a definition of an object that has no literal."""
        if id(value) not in self._constants:
            is_class = isinstance(value, type)
            stem = value.__name__ if is_class else "_" + re.sub(r"\W", "", hint).upper().strip("_")
            numbered = (f"{stem}_{number}" for number in itertools.count(2))
            name = next(n for n in itertools.chain([stem], numbered) if n not in self.definitions)
            self._constants[id(value)] = name, value
            self.add(self._definition(name, value))
        return self._constants[id(value)][0]

    def _definition(self, name: str, value: Any) -> str:
        if type(value) is np.ndarray and value.dtype.kind in "biufc":
            return self._array(name, value)
        if type(value).__module__.startswith("scipy.sparse.") and hasattr(value, "indptr"):
            fields = ("data", "indices", "indptr")
            parts = ", ".join(self.constant(getattr(value, field), field) for field in fields)
            return f"{name} = {self.spell(type(value))}(({parts}), {value.shape})"
        if isinstance(value, type) and issubclass(value, BaseException):
            extras = {key for key in vars(value) if not key.startswith("__")}
            if not extras and not {"__init__", "__new__", "__str__"} & vars(value).keys():
                bases = ", ".join(map(self.spell, value.__bases__))
                return f'class {name}({bases}):\n{INDENT}"""Raised as in the original function."""'
        label = getattr(value, "__qualname__", None)
        what = f"`{label}`" if label else f"an object of class `{type(value).__name__}`"
        raise CommandError(
            f"cannot write {what} into a module that stands alone. The compiled function can call "
            "only NumPy, SciPy, the standard library and Python code that srcad can follow.\n"
            "Do that part outside the function, and pass in the result."
        )

    def _array(self, name: str, array: Any) -> str:
        array = np.asarray(array, array.dtype.newbyteorder("<"))
        if array.size <= _LONGEST_WRITTEN_OUT:
            items = " ".join(
                self._objects.spell(x).replace(" ", "") + "," for x in array.ravel().tolist()
            )
            rows = "\n".join(textwrap.wrap(items, WIDTH - 4, break_on_hyphens=False))
            is_short = len(name) + len(items) < WIDTH // 2
            listed = items.rstrip(",") if is_short else f"\n{textwrap.indent(rows, INDENT)}\n"
            data = f"np.array([{listed}], np.{array.dtype.name})"
        else:
            encoded = base64.b64encode(array.tobytes()).decode()
            rows = "".join(
                f'{INDENT * 2}"{encoded[k : k + 88]}"\n' for k in range(0, len(encoded), 88)
            )
            decoded = f"{INDENT}base64.b64decode(\n{rows}{INDENT})"
            data = f"np.frombuffer(\n{decoded},\n{INDENT}{array.dtype.str!r},\n).copy()"
        order = ".copy('F')" if array.flags.f_contiguous and not array.flags.c_contiguous else ""
        shape = "" if array.ndim == 1 else f".reshape({array.shape})"
        return f"import base64\n{name} = {data}{shape}{order}"


def renamed(text: str, names: Mapping[str, str]) -> str:
    return re.sub(r"\w+", lambda word: names.get(word[0], word[0]), text) if names else text
