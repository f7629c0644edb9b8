"""Sets of inputs, each known by a number, so that arrays of sets move as arrays of numbers do."""

from __future__ import annotations

import array
import collections
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]
_LARGEST_COPIED = 32  # members of a set that later sets copy, and do not just refer to
_FEW = 8  # sets, up to which Python joins them faster than NumPy


class IndexSets:
    """Set 0 is empty, and set `k + 1` holds input `k` alone.

    A set's members are inputs, or large earlier sets that it includes. So a sum of n terms that
    feeds n results costs what it gives, and a running sum of n terms costs n and not n squared.
    """

    def __init__(self, inputs: int) -> None:
        self._inputs = inputs
        self._members = array.array("q", range(1, inputs + 1))
        self._starts = array.array("q", [0, *range(inputs + 1)])  # one more than there are sets
        self._large: dict[int, Integers] = {}  # as a member, each of these has its own number

    def union(self, *operands: Any) -> Any:
        """Entry by entry, with broadcasting."""
        if not any(isinstance(operand, np.ndarray) and operand.ndim for operand in operands):
            return self._join(list(map(int, operands)))
        return self.over(np.stack(np.broadcast_arrays(*operands), -1), (-1,), False)

    def over(self, sets: Integers, axes: tuple[int, ...], keepdims: bool) -> Any:
        """The union along some axes."""
        moved = np.moveaxis(sets, axes, range(-len(axes), 0))
        shape = moved.shape[: moved.ndim - len(axes)]
        count = math.prod(shape)
        length = math.prod(moved.shape[len(shape) :])
        if moved.size <= _FEW * _FEW and count <= _FEW:
            joined = np.array([self._join(row) for row in moved.reshape(count, length).tolist()])
        else:
            joined = self._join_groups(np.repeat(np.arange(count), length), moved.ravel(), count)
        joined = joined.astype(np.int64).reshape(shape)
        return np.expand_dims(joined, axes) if keepdims else joined[()]

    def summed_to(self, sets: Integers, *shape: int) -> Any:
        return self.over(sets, tuple(k for k, n in enumerate(shape) if n != sets.shape[k]), True)

    def running(self, sets: Integers, axis: int) -> Integers:
        result = np.array(sets, order="C")
        steps = np.moveaxis(result, axis, 0)
        for k in range(1, len(steps)):
            steps[k] = self.union(steps[k - 1], steps[k])
        return result

    def added_at(self, target: Integers, sets: Any, *indices: Any) -> Integers:
        """What `target[indices]` holds once `sets` are added there, repeated indices and all."""
        old = target[indices]
        places = np.zeros((), np.int64)
        for index, extent in zip(indices, target.shape):
            places = places * extent + np.asarray(index, np.int64) % max(extent, 1)
        trailing = target.shape[len(indices) :]
        within = np.arange(math.prod(trailing)).reshape(trailing)
        places = np.add.outer(places * within.size, within)
        distinct, groups = np.unique(places.ravel(), return_inverse=True)
        both = np.concatenate([np.ravel(old), np.broadcast_to(sets, places.shape).ravel()])
        joined = self._join_groups(np.tile(groups, 2), both, len(distinct))
        return joined[groups].reshape(places.shape)

    def everything(self, *operands: Any) -> int:
        """One set, of all that the operands hold."""
        return int(self.over(np.concatenate([np.ravel(sets) for sets in operands]), (0,), False))

    def pairs(self, sets: Integers) -> tuple[Integers, Integers]:
        """The position of a set and one of its inputs, for all such pairs, in order."""
        rows, members = self._expanded(np.arange(len(sets)), sets)
        found: list[Integers] = []
        holders: dict[int, list[Integers]] = collections.defaultdict(list)
        is_input = members <= self._inputs
        found.append(rows[is_input] * self._inputs + members[is_input] - 1)
        order = np.argsort(members[~is_input], kind="stable")
        large, starts = np.unique(members[~is_input][order], return_index=True)
        for number, own in zip(large.tolist(), np.split(rows[~is_input][order], starts[1:])):
            holders[number].append(own)
        waiting, settled = 0, len(found[0])
        for number in reversed(self._large):  # a set is younger than all that it includes
            if number not in holders:
                continue
            own, members = _distinct(np.concatenate(holders.pop(number))), self._large[number]
            is_input = members <= self._inputs
            found.append(np.add.outer(own * self._inputs, members[is_input] - 1).ravel())
            for inner in members[~is_input].tolist():
                holders[inner].append(own)
            waiting += len(found[-1])
            if waiting > 2 * settled + self._inputs:  # repeats must not pile up
                found = [_distinct(np.concatenate(found))]
                waiting, settled = 0, len(found[0])
        return np.divmod(_distinct(np.concatenate(found)), max(self._inputs, 1))

    def _join(self, sets: list[int]) -> int:
        distinct = set(sets)
        distinct.discard(0)
        if len(distinct) < 2:
            return distinct.pop() if distinct else 0
        starts, members = self._starts, self._members
        joined: set[int] = set()
        for number in distinct:
            joined.update(members[starts[number] : starts[number + 1]])
        number = len(starts) - 1
        if len(joined) > _LARGEST_COPIED:
            self._large[number], joined = np.fromiter(joined, np.int64), {number}
        members.extend(joined)
        starts.append(len(members))
        return number

    def _expanded(self, groups: Integers, sets: Integers) -> tuple[Integers, Integers]:
        """Each member of each set, beside that set's group."""
        starts = np.frombuffer(self._starts, np.int64)
        first = starts[sets]
        lengths = starts[sets + 1] - first
        ends = np.cumsum(lengths)
        at = np.arange(ends[-1] if len(ends) else 0) + np.repeat(first - ends + lengths, lengths)
        return np.repeat(groups, lengths), np.frombuffer(self._members, np.int64)[at]

    def _join_groups(self, groups: Integers, sets: Integers, count: int) -> Integers:
        first = len(self._starts) - 1
        groups, members = self._expanded(groups, sets)
        groups, members = np.divmod(_distinct(groups * first + members), first)
        lengths = np.bincount(groups, minlength=count)
        used = np.flatnonzero(lengths)
        numbers = np.zeros(count, np.int64)
        numbers[used] = first + np.arange(len(used))
        starts, is_large = np.cumsum(lengths) - lengths, lengths > _LARGEST_COPIED
        for group in np.flatnonzero(is_large).tolist():
            own = members[starts[group] : starts[group] + lengths[group]]
            self._large[int(numbers[group])] = own.copy()
        is_kept = ~is_large[groups]
        is_kept[starts[is_large]], members[starts[is_large]] = True, numbers[is_large]
        ends = len(self._members) + np.cumsum(np.where(is_large, 1, lengths)[used])
        self._members.frombytes(members[is_kept].tobytes())
        self._starts.frombytes(ends.astype(np.int64).tobytes())
        return numbers


def _distinct(keys: Integers) -> Integers:
    """Sorted. These come in long sorted runs, which a stable sort merges in linear time."""
    keys = np.sort(keys, kind="stable")
    is_new = np.ones(len(keys), bool)
    is_new[1:] = keys[1:] != keys[:-1]
    return keys[is_new]
