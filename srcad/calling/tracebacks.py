"""Gives a refusal the frames of the user's lines, in place of the compiler's."""

from __future__ import annotations

import ast
from types import TracebackType

from srcad.errors import Position, UnsupportedError


def with_users_frames(refusal: UnsupportedError) -> UnsupportedError:
    traceback, position = None, refusal.position
    while position is not None:
        traceback, position = _entry(position, traceback), position.caller
    return refusal.with_traceback(traceback)


def _entry(position: Position, inner: TracebackType | None) -> TracebackType:
    """Only running code has a frame, so this runs a `raise` that claims to be at `position`."""
    tree = ast.parse("raise LookupError")
    text = position.text
    span = position.start, position.end or len(text)
    start, end = (len(text[:column].encode()) for column in span)
    for node in ast.walk(tree):
        vars(node).update(lineno=position.line, end_lineno=position.line)
        vars(node).update(col_offset=start, end_col_offset=max(start, end))
    code = compile(tree, position.file, "exec").replace(co_name=position.function)
    try:
        exec(code, {})
    except LookupError as error:
        made = error.__traceback__ and error.__traceback__.tb_next
    assert made is not None
    return TracebackType(inner, made.tb_frame, made.tb_lasti, position.line)
