"""The public exceptions, and the source positions that they quote."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable


class SrcadError(Exception):
    """The base of every error that srcad itself raises."""


class BackendError(SrcadError):
    """The chosen back end cannot run here."""


class CheckError(SrcadError):
    """The compiled gradient disagrees with its independent check."""


@dataclasses.dataclass(frozen=True)
class Position:
    """A span of the user's source, and the chain of calls that led to it."""

    file: str
    line: int
    function: str
    text: str
    start: int = 0
    end: int = 0
    caller: Position | None = None
    handled: tuple[type[BaseException], ...] = ()  # what enclosing `try` statements would catch
    # Raises, for one of those, what has the program compiled again so as to catch it.
    report: Callable[[BaseException], None] | None = dataclasses.field(default=None, compare=False)
    # The loop around it in the same function, as another object in each turn that is unrolled.
    turn: Position | None = dataclasses.field(default=None, compare=False)

    def label(self) -> str:
        return f"{os.path.basename(self.file)}:{self.line}"

    def trail(self) -> str:
        """Stands for the chain of calls. That of a line inside this call begins with it."""
        outer = self.caller.trail() if self.caller else ""
        return f"{outer}{self.line}:{self.start}-{self.end}/"

    def quote(self) -> str:
        """File, line, callers and source, with the span underlined."""
        heading = f"  {self.file}:{self.line}, in {self.function}"
        callers = []
        caller = self.caller
        while caller is not None:
            callers.append(f"{caller.label()}, in {caller.function}")
            caller = caller.caller
        if len(callers) > 8:
            callers[4:-3] = [f"{len(callers) - 7} more"]
        if callers:
            heading += f" (called from {'; '.join(callers)})"
        indent = len(self.text) - len(self.text.lstrip())
        lines = [heading, f"    {self.text.strip()}"]
        if self.end > self.start >= indent:
            lines.append(" " * (4 + self.start - indent) + "^" * (self.end - self.start))
        return "\n".join(lines)


class UnsupportedError(SrcadError):
    """srcad refuses to give a result that might be wrong."""

    offers_rule = False  # whether the way out already suggests a custom derivative rule
    others: tuple[UnsupportedError, ...] = ()  # what would be refused next

    def __init__(self, reason: str, way_out: str = "", position: Position | None = None) -> None:
        super().__init__(reason, way_out)
        self.reason, self.way_out, self.position = reason, way_out, position

    def __str__(self) -> str:
        quoted = self.position.quote() if self.position else ""
        text = "\n".join(part for part in (self.reason, quoted, self.way_out) if part)
        return "\n\nAlso refused: ".join([text, *map(str, self.others)])


def locate(error: BaseException, position: Position | None) -> BaseException:
    """The exception to raise when compiled code fails with `error` at the user's `position`."""
    if position is None or getattr(error, "_srcad_located", False):
        return error
    if isinstance(error, UnsupportedError):
        error.position = error.position or position
        return error
    if isinstance(error, position.handled):
        try:
            if position.report is not None:
                position.report(error)
        except UnsupportedError as stop:
            return locate(stop, position)
        refusal = UnsupportedError(
            f"cannot enter an `except` block at run time ({type(error).__name__}: {error})",
            "Test for the condition with `if` instead of catching the exception.",
            position,
        )
        refusal.__cause__ = error
        return refusal
    error._srcad_located = True  # type: ignore[attr-defined]
    if len(error.args) == 1 and isinstance(error.args[0], str) and not isinstance(error, KeyError):
        error.args = (f"{error.args[0]}\n{position.quote()}",)
    else:
        error.add_note(position.quote())
    return error


for _public in (SrcadError, BackendError, CheckError, UnsupportedError):
    _public.__module__ = "srcad"
