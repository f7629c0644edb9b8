"""Drops the zeros at the top of a polynomial, as NumPy does, without dropping their derivatives.

Here the lowest coefficient comes first.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from srcad.library.tools import UnsupportedError, add_rule, implements, intrinsic, refuse
from srcad.library.tools.differentiation import DEGREE_CHANGES, scaled_operand
from srcad.library.tools.interpreter import trace
from srcad.library.tools.ir import Abridged, abridged, ops, unabridged
from srcad.library.tools.values import is_array


@intrinsic()
def may_be_abridged(c: Any) -> bool:
    if not is_array(c) or c.dims != (None,) or c.dtype.kind not in "fc":
        return False
    if c.op is None:
        return c not in trace.inputs
    if c.op.is_a(Abridged, ops.Loop, ops.Branch):
        return True
    operand = scaled_operand(c.op)
    return operand is not None and may_be_abridged(c.op.args[operand])


@intrinsic()
def whole(c: Any) -> Any:
    """The coefficients, for a formula to which zeros at the top make no difference."""
    return unabridged(c) if may_be_abridged(c) else c


@intrinsic()
def _abridged(short: Any, c: Any) -> Any:
    return abridged(short, c)


def significant(c: Any) -> Any:
    """How many coefficients NumPy keeps."""
    return int(np.flatnonzero(c).max(initial=0)) + 1


def shortened(c: Any, count: Any) -> Any:
    """The first `count` coefficients. The others are zeros."""
    return _abridged(_first(c, count), c)


def trimmed(c: Any) -> Any:
    return shortened(c, significant(c))


def _first(c: Any, count: Any) -> Any:
    return c[:count].copy()


# These serve only where no probe has made sure of the zeros, as inside another function's rule.
def _first_vjp(d_out: Any, out: Any, c: Any, count: Any) -> Any:
    if count < len(c):
        raise UnsupportedError(DEGREE_CHANGES)
    return d_out, None


def _first_jvp(tangents: Any, out: Any, c: Any, count: Any) -> Any:
    if np.any(tangents[0][count:] != 0):
        raise UnsupportedError(DEGREE_CHANGES)
    return tangents[0][:count].copy()


add_rule(_first, vjp=_first_vjp, jvp=_first_jvp)


@implements(np.polynomial.polyutils.trimseq)
def trimseq(seq: Any) -> Any:
    if not isinstance(seq, np.ndarray) or seq.ndim != 1:
        refuse("can only trim a vector of coefficients", "Pass a one-dimensional array.")
    return seq if len(seq) <= 1 or seq[-1] != 0 else trimmed(whole(seq))
