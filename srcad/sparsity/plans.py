"""What a sparse Jacobian does in Python while it runs: it finds its plan, and builds its blocks."""

from __future__ import annotations

import dataclasses
import functools
import importlib
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from srcad.backends.executable import Run
from srcad.backends.numpy import NumpyExecutable
from srcad.ir.compilation import compiling
from srcad.ir.nodes import Function, Value
from srcad.sparsity.colouring import colour
from srcad.sparsity.index_sets import IndexSets, Integers

_PLANS_KEPT = 4


def csr_array(*args: Any, **kwargs: Any) -> Any:
    return importlib.import_module("scipy.sparse").csr_array(*args, **kwargs)


def from_dense(block: Any) -> Any:
    return csr_array(block)


@dataclasses.dataclass
class _Block:
    """The derivatives of one output by one input."""

    template: Any  # a CSR array with its pattern
    places: Integers  # of its entries, among the forward products and then the reverse ones


class Plan:
    """The pattern for one key, and how to get its entries from as few products as possible."""

    def __init__(
        self, rows: Integers, columns: Integers, heights: list[int], widths: list[int], mode: str
    ) -> None:
        height, width = sum(heights), sum(widths)
        colouring = colour(rows, columns, (height, width), mode)
        forward, reverse = (
            int(colours.max(initial=-1)) + 1
            for colours in (colouring.of_columns, colouring.of_rows)
        )
        self.seeding = colouring.of_columns, forward, colouring.of_rows, reverse
        places = np.where(
            colouring.is_forward,
            colouring.of_columns[columns] * height + rows,
            forward * height + colouring.of_rows[rows] * width + columns,
        )
        self._blocks = []
        for (top, bottom), (left, right) in itertools.product(_spans(heights), _spans(widths)):
            is_own = (top <= rows) & (rows < bottom) & (left <= columns) & (columns < right)
            shape = bottom - top, right - left
            dtype = np.int32 if max(*shape, len(rows)) < 2**31 else np.int64
            starts = np.searchsorted(rows[is_own], np.arange(top, bottom + 1)).astype(dtype)
            indices = (columns[is_own] - left).astype(dtype)
            template = csr_array((np.zeros(len(indices), bool), indices, starts), shape=shape)
            self._blocks.append(_Block(template, places[is_own]))

    def blocks(self, forward: Any, reverse: Any, *dtypes: str) -> list[Any]:
        products = np.concatenate([forward, reverse], None) if reverse.size else forward
        made = []
        for block, dtype in zip(self._blocks, dtypes):
            # SciPy's constructor would check the pattern again, which takes longer than the rest.
            matrix = object.__new__(type(block.template))
            vars(matrix).update(vars(block.template))
            matrix.data = products.take(block.places, mode="clip").astype(dtype, copy=False)
            matrix.indices, matrix.indptr = matrix.indices.copy(), matrix.indptr.copy()
            made.append(matrix)
        return made


def _spans(sizes: Sequence[int]) -> list[tuple[int, int]]:
    return list(itertools.pairwise(itertools.accumulate(sizes, initial=0)))


class Plans:
    """The latest plans of one Jacobian, each under its key."""

    def __init__(self, pattern: Function, inputs: int, mode: str) -> None:
        self._pattern, self._inputs, self._mode = pattern, inputs, mode
        self._kept: list[tuple[Any, Plan]] = []

    @functools.cached_property
    def _propagate(self) -> Run:
        with compiling():
            return NumpyExecutable(self._pattern).load()

    def sparsity_plan(self, *key: Any) -> tuple[Any, ...]:
        """The plan, and its seeding.

        The key's first array holds its scalars, the inputs' extents, and then the log.
        """
        frozen = [(part.shape, part.tobytes()) for part in key]
        for other, plan in self._kept:
            if other == frozen:
                return plan, *plan.seeding
        plan = self._detect(iter(key[0].tolist()), iter(key[1:]))
        self._kept = [(frozen, plan), *self._kept[: _PLANS_KEPT - 1]]
        return plan, *plan.seeding

    def _detect(self, numbers: Iterator[int], arrays: Iterator[Any]) -> Plan:
        params = self._pattern.body.params
        parts, inputs = params[2 : -self._inputs], params[-self._inputs :]
        key = [next(arrays) if p.is_array else _as_type_of(p, next(numbers)) for p in parts]
        shapes = [[next(numbers) for _ in x.dims] for x in inputs]
        widths = list(map(math.prod, shapes))
        sets, seeds = IndexSets(sum(widths)), []
        for x, shape, (first, last) in zip(inputs, shapes, _spans(widths)):
            seed = np.arange(first + 1, last + 1, dtype=np.int64).reshape(shape)
            seeds.append(seed if x.is_array else seed[()])
        results = self._propagate(sets, numbers, *key, *seeds)
        rows, columns = sets.pairs(np.concatenate(results, None).astype(np.int64))
        return Plan(rows, columns, [np.size(result) for result in results], widths, self._mode)


def _as_type_of(parameter: Value, number: int) -> Any:
    typed = np.int64(number).astype(parameter.dtype)
    return typed.item() if parameter.is_weak else typed
