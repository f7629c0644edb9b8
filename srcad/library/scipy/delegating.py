"""Lets SciPy's own iterations find a value, with the user's functions compiled."""

from __future__ import annotations

import copy
import dataclasses
from typing import Any

import numpy as np
from scipy import optimize

from srcad.library.python.numbers import constant
from srcad.library.scipy.solvers import Result, is_in_solver
from srcad.library.scipy.standins import real_object
from srcad.library.tools import UnsupportedError, host, intrinsic, is_sequential, refuse
from srcad.library.tools.interpreter import callbacks, registry, trace
from srcad.library.tools.ir import Effect, builder, ops
from srcad.library.tools.solvers import Standalone, program_of
from srcad.library.tools.values import Bound


@dataclasses.dataclass(frozen=True)
class _Compiled:
    """What SciPy calls. It gives arrays of any layout and numbers of any type."""

    piece: Standalone
    in_c: bool
    leading: tuple[Any, ...]
    ranks: tuple[int, ...]

    def __call__(self, *args: Any) -> Any:
        given = [
            np.array(arg, np.float64, ndmin=rank) if rank else np.float64(np.ravel(arg)[0])
            for arg, rank in zip(args, self.ranks)
        ]
        return self.piece.loaded(self.in_c)(*self.leading, *given)[0]


@intrinsic()
def _compiled(function: Bound, in_c: Any) -> Any:
    block = program_of(function).block
    piece = Standalone(block)
    leading = tuple(map(constant, (*piece.outer, *function.args)))
    ranks = tuple(param.ndim for param in block.params[len(function.args) :])
    return ops.callback(_Compiled, [piece, in_c, leading, ranks]).result


def compiled(function: Any) -> Any:
    """A staged function as an object that a callback can call. No derivative passes through it.

    An option that is no function stays as it is.
    """
    return _compiled(function, is_sequential()) if callable(function) else function


@intrinsic()
def run(function: Any, *args: Any, **kwargs: Any) -> Any:
    """The object that SciPy's `function` returns. No derivative passes through it."""
    positional = [callbacks.passed(arg) for arg in args]
    named = {name: callbacks.passed(value) for name, value in kwargs.items()}
    op = ops.callback(callbacks.passed(function), positional, named)
    result = ops.stop_gradient(op.result)
    trace.examples[result] = object()  # so that no run stops to learn its type
    return result


def _entry(found: Any, key: Any) -> Any:
    return (
        getattr(found, key) if isinstance(key, str) and not isinstance(found, dict) else found[key]
    )


def _numbers(found: Any, key: Any, rank: int, dtype: Any) -> Any:
    value = np.array(found if key is None else _entry(found, key), dtype)
    return value.reshape(-1) if rank else value.reshape(())[()]


def vector_in(found: Any, key: Any, like: Any) -> Any:
    """The field `key` of what `run` gave, or with None all of it."""
    return host(_numbers, (found, key, 1, np.float64), like=(like.shape, np.float64)).copy()


def flag_in(found: Any, key: Any) -> Any:
    return bool(host(_numbers, (found, key, 0, np.bool_), like=((), np.bool_)))


def integer_in(found: Any, key: Any) -> Any:
    return int(host(_numbers, (found, key, 0, np.int64), like=((), np.int64)))


def _entry_beside(found: Any, key: Any, solution: Any) -> Any:
    is_attribute = isinstance(found, optimize.OptimizeResult)
    return getattr(found, key) if is_attribute else _entry(found, key)


@intrinsic()
def record_in(found: Any, key: Any, solution: Any) -> Any:
    """A field that tells of the iterations. If it holds floats, it varies with the solution."""
    reason = f"cannot differentiate the field `{key}` of a solver's result"
    refusal = UnsupportedError(reason, "Pass it to `srcad.stop_gradient`.", builder.cursor.position)
    given = [found, key, solution]
    return callbacks.typed(callbacks.call_back(_entry_beside, given, {}, refusal, Effect.PURE))


def _has_field(found: Any, name: str) -> Any:
    return np.bool_(hasattr(found, name))


def _completed(found: Any, fields: dict[str, Any]) -> Any:
    found = copy.copy(found)  # the search's own result may serve again
    (found if isinstance(found, dict) else vars(found)).update(fields)
    return found


@registry.stands_for(optimize.OptimizeResult)
class Found(Result):
    """A result whose other fields come from `search()`, which gives SciPy's own.

    A field that is a function is computed when it is first read.
    """

    def __init__(self, search: Any, solution: Any, **fields: Any) -> None:
        self._search, self._solution = search, solution
        self._fields = {name: value for name, value in fields.items() if not callable(value)}
        self._later = {name: value for name, value in fields.items() if callable(value)}

    def __getattr__(self, name: str) -> Any:
        if name in self._fields:
            return self._fields[name]
        if name == "update":
            return self._fields.update
        if name in ("pop", "setdefault", "clear"):
            refuse(f"cannot follow `{name}` of this solver's result", "Read its fields instead.")
        if name in ("keys", "values", "items", "copy"):
            maker, parts = self.__reduce__()
            return record_in(real_object(maker, parts, {}), name, self._solution)
        if name not in self._later:
            found = self._search()
            if not host(_has_field, (found, name), like=((), np.bool_)):
                raise AttributeError(name)
            return record_in(found, name, self._solution)
        value = self._later[name]()
        if np.ndim(value) and not is_in_solver():  # the function may write to it
            self._fields[name] = value
        return value

    def __getitem__(self, name: str) -> Any:
        try:
            return getattr(self, name)
        except AttributeError:
            raise KeyError(name) from None

    def __copy__(self) -> Any:
        return Found(self._search, self._solution, **{**self._later, **self._fields})

    def __reduce__(self) -> Any:
        return _completed, (self._search(), self._fields)
