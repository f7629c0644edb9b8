"""Groups the columns and rows of a pattern, so that one product gives a whole group's entries."""

from __future__ import annotations

import dataclasses

import numpy as np

from srcad.sparsity.index_sets import Integers

UNSEEDED = -1
_REVERSE_COST = 2  # of a reverse sweep, in forward ones. So is the forward sweep that it needs.


@dataclasses.dataclass
class Colouring:
    """Each entry lies alone in one product: a forward one if `is_forward`, else a reverse one."""

    of_columns: Integers
    of_rows: Integers
    is_forward: np.ndarray[tuple[int], np.dtype[np.bool_]]


def colour(rows: Integers, columns: Integers, shape: tuple[int, int], mode: str) -> Colouring:
    """A dense row needs a colour for each column, unless a reverse product gives it, and a dense
    column the other way round. So the long lines of one kind go to the mode that suits them."""
    height, width = shape
    if mode == "auto":
        _, is_forward = min(
            _cheapest_split(rows, columns, 1, _REVERSE_COST, short_is_forward=True),
            _cheapest_split(columns, rows, _REVERSE_COST, 1, short_is_forward=False),
            key=lambda option: option[0],
        )
    else:
        is_forward = np.full(len(rows), mode == "forward")
    of_columns = _greedy(rows, columns, is_forward, height, width)
    return Colouring(of_columns, _greedy(columns, rows, ~is_forward, width, height), is_forward)


def _cheapest_split(
    lines: Integers, crossing: Integers, short_cost: int, long_cost: int, short_is_forward: bool
) -> tuple[int, np.ndarray[tuple[int], np.dtype[np.bool_]]]:
    """Lines change mode above the length at which the two parts seem to need fewest colours."""
    lengths = np.bincount(lines)[lines]
    options = []
    for bits in np.unique(np.frexp(lengths)[1]).tolist():
        is_short = lengths < 2**bits
        short = int(lengths[is_short].max())
        long = int(np.bincount(crossing[~is_short]).max(initial=0))
        has_reverse = bool(long) or not short_is_forward
        cost = short_cost * short + long_cost * long + (_REVERSE_COST if has_reverse else 0)
        options.append((cost, bits))
    cost, bits = min(options, default=(0, 0))
    return cost, (lengths < 2**bits) == short_is_forward


def _greedy(
    rows: Integers,
    columns: Integers,
    is_wanted: np.ndarray[tuple[int], np.dtype[np.bool_]],
    height: int,
    width: int,
) -> Integers:
    """Colours for the columns that have wanted entries, with no two alike in a row that has.

    Entries are wanted by whole rows or whole columns, so none that is seeded in such a row is not.
    """
    colours = np.full(width, UNSEEDED, np.int64)
    rows, columns = rows[is_wanted], columns[is_wanted]
    order = np.argsort(columns, kind="stable")
    seeded, starts = np.unique(columns[order], return_index=True)
    rows_in_order, bounds = rows[order].tolist(), [*starts.tolist(), len(order)]
    taken = [0] * height  # for each row, a bit for each colour that it has
    chosen = []
    for start, stop in zip(bounds, bounds[1:]):
        own, forbidden = rows_in_order[start:stop], 0
        for row in own:
            forbidden |= taken[row]
        free = ~forbidden & (forbidden + 1)
        for row in own:
            taken[row] |= free
        chosen.append(free.bit_length() - 1)
    colours[seeded] = chosen
    return colours
