"""Pieces of Python text that several primitives need."""

from collections.abc import Sequence

from srcad.ir.types import DType


def dtype_text(dtype: DType) -> str:
    return "np.bool_" if dtype.kind == "b" else f"np.{dtype.type.__name__}"


def tuple_text(items: Sequence[object]) -> str:
    return f"({''.join(f'{item}, ' for item in items)})"
