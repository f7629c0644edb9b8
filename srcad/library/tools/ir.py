"""The IR and its operations, for intrinsics that emit them."""

from srcad import ops
from srcad.ir import builder
from srcad.ir.nodes import Const, Value, as_value, is_const, walk
from srcad.ir.primitive import Effect, Saturation
from srcad.ir.types import BOOL, COMPLEX, FLOAT, INT, PYTHON_TYPES, Array, DType, Scalar, is_inexact
from srcad.ops.abridging import (
    Abridged,
    abridged,
    made_real,
    stationary,
    summands,
    trimmed,
    unabridged,
)
from srcad.ops.elementwise import LIBRARY_CALL, Elementwise, Partials, apply, cast, declare, where
from srcad.ops.indexing import EVERYTHING
from srcad.ops.shapes import static_dims
from srcad.ops.spectra import SECOND_SWEEP, degenerate, sloping, steep, tied
from srcad.ops.ufuncs import cos, equal, exp, length, library_call, log, sign, sin, sqrt
