"""Tells the errors that Python or NumPy would raise from the compiler's own failures."""

from __future__ import annotations

import dis
import re
import typing
from types import TracebackType

from srcad.errors import SrcadError, UnsupportedError
from srcad.frontend.model.trace import Raised, Restart
from srcad.frontend.model.values import Abstract, Thrown
from srcad.ir import builder
from srcad.ir.nodes import Const

# What an intrinsic raises when NumPy or Python would, for a fault that is plain while compiling.
STATIC_ERRORS = (ValueError, TypeError, IndexError, KeyError, ArithmeticError)
SIGNALS = (Raised, Restart, SrcadError, RecursionError, MemoryError, Warning)
_OWN_CLASSES = [cls.__name__ for cls in typing.get_args(Abstract)] + ["Const", "Frame", "Missing"]
_NAMES_OWN_CLASS = re.compile(rf"(['\"<.]|not )({'|'.join(_OWN_CLASSES)})\b")


def translated(error: Exception) -> Exception:
    """What to raise in place of a Python exception that interpreting the user's code has caused."""
    if not _is_the_users(error):
        refusal = UnsupportedError(
            f"cannot compile this, because of a fault in srcad ({type(error).__name__}: {error})",
            "Write it in another way, and please report it.",
            builder.cursor.position,
        )
        refusal.__cause__ = error
        return refusal
    if type(error).__module__ != "builtins":  # NumPy's own take more than a message
        return Raised(Const(error.with_traceback(None)))
    return Raised(Thrown(type(error), error.args, {}))


def _is_the_users(error: Exception) -> bool:
    """It must be raised on purpose, or by an operation on values that stand for themselves."""
    if not isinstance(error, STATIC_ERRORS) or _NAMES_OWN_CLASS.search(str(error)):
        return False
    assert error.__traceback__ is not None
    instruction = _failing_instruction(error.__traceback__)
    if isinstance(error, KeyError):
        return instruction == "RAISE_VARARGS"
    return not instruction.startswith("UNPACK")


def _failing_instruction(traceback: TracebackType) -> str:
    while traceback.tb_next is not None:
        traceback = traceback.tb_next
    return dis.opname[traceback.tb_frame.f_code.co_code[traceback.tb_lasti]]
