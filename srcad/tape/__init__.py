"""A small operator-overloading tape that shares no rules or IR with the compiler it checks."""

from srcad.tape import arrangement, composites, elementwise, linalg  # noqa: F401  (they add rules)
from srcad.tape.recording import GradientTape, TapeError, no_grad
from srcad.tape.variable import Variable

__all__ = ["GradientTape", "TapeError", "Variable", "no_grad"]
