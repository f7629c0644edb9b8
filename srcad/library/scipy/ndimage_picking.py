"""Filters whose every result is one of their entries: medians, extremes and other ranks.

SciPy itself tells which, when it is given each entry's rank in place of its value.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import ndimage

from srcad.library.tools import (
    UnsupportedError,
    host,
    implements,
    needs_derivative,
    portable,
    refuse,
)


@portable
def picks(function: Any, entries: Any, shape: Any, args: Any, options: Any) -> Any:
    """The place in `entries` of each result. The last entry is the one beyond the edges."""
    order = np.argsort(entries, kind="stable")
    ranks = np.argsort(order).astype(np.float64)
    beyond = ranks[-1]  # a rank of 0 stands for it, since some filters pad with nothing but 0
    chosen = function((ranks[:-1] - beyond).reshape(shape), *args, **options)
    return order[(chosen + beyond).astype(np.intp)]


def declare_picking(function: Any, positional: int) -> None:
    """`positional` is the number of parameters between the input and `output`."""

    @implements(function)
    def picked(input: Any, *args: Any, output: Any = None, cval: Any = 0.0, **options: Any) -> Any:
        x, is_needed = np.asarray(input), needs_derivative("a filter that picks")
        if not is_needed or x.dtype.char not in "fd" or output is not None or args[positional:]:
            refuse("cannot differentiate this filter except on floats, with no `output`")
        if not x.ndim:
            refuse("cannot differentiate a filter of a single number", "Pass an array.")
        entries = np.append(x.ravel(), x.dtype.type(cval))
        if np.any(np.isnan(entries)):
            raise UnsupportedError("cannot differentiate a filter that orders NaNs")
        given = function, entries, x.shape, args, options
        return entries[host(picks, given, like=(x.shape, np.intp))]


for _name in ("maximum", "minimum"):
    declare_picking(getattr(ndimage, f"{_name}_filter"), 2)
    declare_picking(getattr(ndimage, f"{_name}_filter1d"), 2)
declare_picking(ndimage.median_filter, 2)
declare_picking(ndimage.rank_filter, 3)
declare_picking(ndimage.percentile_filter, 3)
