"""Shows what a call would compile to, without running it."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import inspect
import keyword
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from srcad import emit, ops
from srcad.analysis.sizes import Sizes
from srcad.analysis.storage import root
from srcad.calling import line_notes
from srcad.calling.dispatch import EXECUTABLES, Args, Dispatcher, Kwargs
from srcad.emit.objects import Objects
from srcad.errors import Position
from srcad.frontend.model.recipes import Slot, map_recipe
from srcad.frontend.model.signature import Step
from srcad.ir.compilation import compiling
from srcad.ir.nodes import Block, Const, Op, Value
from srcad.ir.types import ListOf
from srcad.ops import LoopParts
from srcad.ops.shapes import Purpose
from srcad.ops.spelling import tuple_text
from srcad.passes.functions import inlined


@dataclasses.dataclass(frozen=True)
class Saved:
    """One thing that the reverse sweep keeps from the forward sweep."""

    name: str
    file: str
    line: int
    source: str
    type: str
    per_iteration: bool
    size: int | None  # in bytes, in all; None where the data decides

    @property
    def summary(self) -> str:
        size = "size decided by the data" if self.size is None else f"{self.size:,} bytes"
        often = " each iteration" if self.per_iteration else ""
        return f"{self.name}: {self.type}{often}, {size}"

    def __str__(self) -> str:
        return f"{self.summary}  ({self.file}:{self.line}  {self.source})"


@dataclasses.dataclass(frozen=True)
class Line:
    """What the program does for one of the user's lines."""

    file: str
    line: int
    source: str
    notes: list[str]

    def __str__(self) -> str:
        return "\n    ".join([f"{self.file}:{self.line}  {self.source}", *self.notes])


@dataclasses.dataclass(frozen=True)
class Explanation:
    backend: str
    kernels: list[str]
    saved: list[Saved]
    host_calls: list[str]
    lines: list[Line] = dataclasses.field(default_factory=list)

    def _repr_pretty_(self, printer: Any, is_cyclic: bool) -> None:
        printer.text(str(self))

    def __str__(self) -> str:
        sections = {"kernels": self.kernels, "saved": self.saved, "host calls": self.host_calls}
        lines = [f"backend: {self.backend}"]
        for title, items in sections.items():
            lines += [f"{title}:" if items else f"{title}: none", *(f"  {item}" for item in items)]  # type: ignore[attr-defined]
        if self.lines:
            lines += ["line by line:", *(f"  {line}" for line in self.lines)]
        return "\n".join(lines)


def explain(dispatcher: Dispatcher, args: Args, kwargs: Kwargs) -> Explanation:
    target = dispatcher.target_for(args, kwargs)
    with compiling():
        traced = dispatcher.trace(args, kwargs, target)
        program = EXECUTABLES[target](traced.function)
        body = inlined(traced.function.body)
        sizes = Sizes(dict(zip(body.params, (step.example for step in traced.signature.inputs))))
        saved = list(_saved(body, sizes))
        notes = [*line_notes.loop_notes(program), *line_notes.host_call_notes(program, body, sizes)]
        kernels = list(program.kernels)
        lines = _lines(notes, kernels, saved)
        return Explanation(target, kernels, saved, list(program.host_calls), lines)


def _lines(notes: list[line_notes.Note], kernels: list[str], saved: list[Saved]) -> list[Line]:
    found: dict[tuple[str, int, str], list[str]] = collections.defaultdict(list)
    for position, note in notes:
        found[tuple(_place(position).values())].append(note)
    for entry in saved:
        if entry.line:
            found[entry.file, entry.line, entry.source].append(f"saves {entry.summary}")
    lines = []
    for place, texts in sorted(found.items()):
        own = [kernel for kernel in kernels if kernel in texts]
        others = [text for text in dict.fromkeys(texts) if text not in own]
        lines.append(Line(*place, [f"in {', '.join(own)}"] * bool(own) + others))
    return lines


def _saved(body: Block, sizes: Sizes) -> Iterator[Saved]:
    read = [value for op in body.walk() if op.derived and not op.is_a(ops.Dim) for value in op.args]
    for value in dict.fromkeys(
        root(value) for value in read if value.op and value.op.block is body
    ):
        op = value.op
        if op is None or (op.derived and not _is_snapshot(op) and not op.regions):
            continue
        if isinstance(value.type, ListOf) and op.regions:
            yield from _taped(value, 1, sizes)
        elif value.ndim and not (op.derived and op.regions):
            yield _entry(value, op.position, False, sizes.count(value))


def _is_snapshot(op: Op) -> bool:
    return isinstance(op.primitive, ops.Copy) and op.primitive.purpose is Purpose.SNAPSHOT


def _taped(value: Value, repeats: int | None, sizes: Sizes) -> Iterator[Saved]:
    op = value.op
    if op is not None and op.is_a(ops.Branch):
        options = [region.results[op.results.index(value)] for region in op.regions]
        for option in (v for v in options if not isinstance(v, Const) and not _is_filler(v.op)):
            yield from _taped(option, repeats, sizes)
    elif op is not None and op.is_a(ops.Loop) and value in LoopParts(op).tapes:
        loop, trips = LoopParts(op), sizes.trips(LoopParts(op))
        total = None if trips is None or repeats is None else trips * repeats
        for entry in _taped(loop.collected[loop.tapes.index(value)], total, sizes):
            yield entry if entry.line else dataclasses.replace(entry, **_place(op.position))
    elif not isinstance(value.type, ListOf) and not (op and op.is_a(ops.Dim)):
        count = sizes.count(value)
        total = None if count is None or repeats is None else count * repeats
        yield _entry(value, op.position if op else None, True, total)


def _is_filler(op: Op | None) -> bool:
    return op is not None and op.derived and op.is_a(ops.Broadcast, ops.ListNew)


def _place(position: Position | None) -> dict[str, Any]:
    if position is None:
        return {"file": "", "line": 0, "source": ""}
    return {
        "file": position.label().rpartition(":")[0],
        "line": position.line,
        "source": position.text.strip(),
    }


def _entry(
    value: Value, position: Position | None, per_iteration: bool, count: int | None
) -> Saved:
    name = value.name or (f"the result of {value.op.name}" if value.op else "a value")
    item_size = value.dtype.itemsize if hasattr(value.type, "dtype") else 8  # else a pointer
    size = None if count is None else count * item_size
    return Saved(
        name, type=str(value.type), per_iteration=per_iteration, size=size, **_place(position)
    )


class Source(str):
    """Generated text, which IPython and Jupyter show as code and not as one long string."""

    language = "python"

    def _repr_pretty_(self, printer: Any, is_cyclic: bool) -> None:
        printer.text(str(self))

    def _repr_markdown_(self) -> str:
        # The fence must be longer than any that the user's comments and strings hold.
        fence = "`" * max(map(len, ["``", *re.findall("`+", self)])) + "`"
        return f"{fence}{self.language}\n{self}\n{fence}"


class NativeSource(Source):
    language = "c"


def source(dispatcher: Dispatcher, args: Args, kwargs: Kwargs, target: str) -> str:
    if target not in EXECUTABLES:
        raise ValueError(f"target must be 'numpy', 'c' or 'cuda', not {target!r}")
    with compiling():
        traced = dispatcher.trace(args, kwargs, target)
        if target != "numpy":
            return NativeSource(EXECUTABLES[target](traced.function).source)
        positional = _argument_names(args[0], dispatcher.kind, len(args) - 1)
        names: dict[int | str, str] = dict(enumerate(positional, 1))
        names |= {key: _safe_name(key, f"keyword_{k}") for k, key in enumerate(kwargs)}
        inputs = [
            lambda objects, step=step: _spelled(step, names, objects)
            for step in traced.signature.inputs
        ]
        interface = emit.Interface(
            list(names.values()),
            inputs,
            lambda texts, objects: _result_text(traced.result, texts, objects),
        )
        return Source(emit.module(traced.function, interface).text)


def _argument_names(function: Any, kind: str, count: int) -> list[str]:
    names: list[str] = []
    with contextlib.suppress(TypeError, ValueError):
        parameters = inspect.signature(function).parameters.values()
        names = [
            p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
        ]
    if kind == "hvp":
        names.insert(1, "direction")
    names = [_safe_name(name, f"{name}_") for name in names]
    return [*names, *(f"argument_{k}" for k in range(len(names), count))][:count]


def _safe_name(name: str, otherwise: str) -> str:
    usable = name.isidentifier() and not keyword.iskeyword(name) and not emit.is_reserved(name)
    return name if usable else otherwise


def _spelled(step: Step, names: dict[int | str, str], objects: Objects) -> str:
    """An input as an expression over the parameters. What is captured is written out."""
    if not step.is_argument:
        value = step.example
        if isinstance(value, np.ndarray):
            return objects.spell_array(value)
        return objects.spell(value)
    assert step.parent is not None
    if step.parent.parent is None:
        return names[step.key]
    parent = _spelled(step.parent, names, objects)
    if step.fetch == "item":
        return f"{parent}[{objects.spell(step.key)}]"
    if step.fetch == "attribute":
        return f"getattr({parent}, {step.key!r})"
    return f"np.asarray({parent})" if isinstance(step.example, np.ndarray) else parent


def _result_text(plan: Any, texts: list[str], objects: Objects) -> str:
    """The expression that builds a result from the texts of the flat results."""

    def leaf(part: Any) -> str:
        return texts[part.index] if isinstance(part, Slot) else objects.spell(part)

    def nest(items: Any) -> str:
        if isinstance(items, dict):
            entries = (f"{objects.spell(key)}: {item}" for key, item in items.items())
            return f"{{{', '.join(entries)}}}"
        return f"[{', '.join(items)}]" if isinstance(items, list) else tuple_text(list(items))

    return str(
        map_recipe(plan, leaf, lambda function, parts: objects.spell(function) + parts, nest)
    )
