"""The primitives. Each states its typing, its Python spelling and its derivative in one place.

The functions exported here emit an operation at the builder's cursor and return its result.
"""

from srcad.ops.calls import call, detached, distinct, require, stop_gradient
from srcad.ops.control import Loop, branch, undefined
from srcad.ops.elementwise import ELEMENTWISE, apply, cast, where
from srcad.ops.indexing import gather, index, key_of, scatter, store
from srcad.ops.lists import list_append, list_get, list_len, list_new, list_pop, list_set
from srcad.ops.partials import UFUNCS
from srcad.ops.products import matmul
from srcad.ops.reductions import cumulative, reduce, sum_to
from srcad.ops.shapes import (
    arange,
    broadcast,
    concatenate,
    copy,
    dim,
    literal,
    pack,
    reshape,
    shape,
    transpose,
    variable,
    zeros,
    zeros_like,
)

__all__ = [
    "ELEMENTWISE",
    "UFUNCS",
    "Loop",
    "apply",
    "arange",
    "branch",
    "broadcast",
    "call",
    "cast",
    "concatenate",
    "copy",
    "cumulative",
    "detached",
    "dim",
    "distinct",
    "gather",
    "index",
    "key_of",
    "list_append",
    "list_get",
    "list_len",
    "list_new",
    "list_pop",
    "list_set",
    "literal",
    "matmul",
    "pack",
    "reduce",
    "require",
    "reshape",
    "scatter",
    "shape",
    "stop_gradient",
    "store",
    "sum_to",
    "transpose",
    "undefined",
    "variable",
    "where",
    "zeros",
    "zeros_like",
]
