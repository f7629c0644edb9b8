"""The primitives. Each class states all that the compiler knows of one operation.

The functions emit an operation at the builder's cursor and return its result.
"""

from srcad.ops.abridging import MarkedCopy
from srcad.ops.calls import Callback, callback, callee, is_snapshot
from srcad.ops.checks import (
    NATIVE,
    Checkpoint,
    Detached,
    Distinct,
    Marker,
    Require,
    StopGradient,
    TargetIn,
    checkpoint,
    detached,
    distinct,
    require,
    stop_gradient,
    target_in,
)
from srcad.ops.control import Branch, Custom, Loop, LoopParts, branch, undefined
from srcad.ops.elementwise import (
    ELEMENTWISE,
    Cast,
    CommonExtent,
    Elementwise,
    MaskedMultiply,
    Where,
    apply,
    as_count,
    cast,
    common_extent,
    function_of,
    where,
)
from srcad.ops.functions import Call, bodies, call, call_of, callees, calls_in
from srcad.ops.indexing import (
    Gather,
    Index,
    Positions,
    Scatter,
    Store,
    gather,
    index,
    key_of,
    positions,
    scatter,
    store,
)
from srcad.ops.joining import Concatenate, Pack, concatenate, pack
from srcad.ops.lists import (
    ListAppend,
    ListGet,
    ListLength,
    ListNew,
    ListOperation,
    ListPop,
    ListSet,
    NewTable,
    Shadow,
    list_append,
    list_get,
    list_len,
    list_new,
    list_pop,
    list_set,
)
from srcad.ops.products import Matmul, matmul
from srcad.ops.reductions import Cumulative, Reduce, Unbroadcast, cumulative, reduce, sum_to
from srcad.ops.shapes import (
    Arange,
    Broadcast,
    Copy,
    Dim,
    Literal,
    Reshape,
    Transpose,
    arange,
    broadcast,
    copy,
    dim,
    literal,
    reshape,
    shape,
    transpose,
    variable,
    zeros,
    zeros_like,
)
from srcad.ops.ufuncs import UFUNCS
