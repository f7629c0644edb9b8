"""`np.matrix`, which always has two axes and whose `*` is the matrix product."""

from __future__ import annotations

from typing import Any

import numpy as np

from srcad.library.numpy.subclasses import ArrayBase, entries, set_entries, viewed_as
from srcad.library.tools import implements, refuse
from srcad.library.tools.interpreter import Step, registry
from srcad.library.tools.values import Ref


@implements(np.matrix)
def matrix(data: Any, dtype: Any = None, copy: bool = True) -> Any:
    if isinstance(data, str):
        refuse("cannot follow a matrix that is written as text", "Give it nested lists.")
    if isinstance(data, np.matrix) and not copy and (dtype is None or data.dtype == dtype):
        return data
    array = np.array(data, dtype, copy=True if copy else None)
    if array.ndim > 2 and not isinstance(data, np.ndarray):
        raise ValueError("matrix must be 2-dimensional")
    return viewed_as(np.matrix, array.copy() if copy else array, None)


@implements(np.asmatrix)
def asmatrix(data: Any, dtype: Any = None) -> Any:
    return matrix(data, dtype, False)


@implements(np.bmat)
def bmat(obj: Any) -> Any:
    if isinstance(obj, (str, np.ndarray)) or isinstance(obj[0], np.ndarray):
        refuse("cannot follow `np.bmat` of this", "Give it a list of rows of blocks.")
    return matrix(np.concatenate([np.concatenate(entries(row), -1) for row in obj]))


def _reduction(name: str) -> Any:
    def reduction(self: Any, axis: Any = None, *args: Any, **options: Any) -> Any:
        result = getattr(entries(self), name)(axis, *args, keepdims=True, **options)
        return result[0, 0] if axis is None else asmatrix(result)

    return reduction


class Matrix(ArrayBase):  # type: ignore[misc]
    __array_priority__ = 10.0

    sum, prod, mean, std, var = map(_reduction, ("sum", "prod", "mean", "std", "var"))
    max, min, any, all = map(_reduction, ("max", "min", "any", "all"))
    argmax, argmin = map(_reduction, ("argmax", "argmin"))

    def __array_finalize__(self, parent: Any) -> None:
        array = entries(self)
        if array.ndim > 2:
            array = np.squeeze(array)
        if array.ndim > 2:
            raise ValueError("shape too large to be a matrix.")
        set_entries(self, np.atleast_2d(array))

    def __reduce__(self) -> Any:
        return np.asmatrix, (entries(self),)

    def __getitem__(self, key: Any) -> Any:
        result = entries(self)[entries(key)]
        if not result.ndim:
            return result[()]
        if result.ndim > 2:
            refuse("cannot follow this index into a matrix", "Take `np.asarray` of it first.")
        is_column = isinstance(key, (tuple, list)) and len(key) > 1 and np.isscalar(key[1])
        return asmatrix(result[:, None] if result.ndim == 1 and is_column else result)

    def __mul__(self, other: Any) -> Any:
        if isinstance(other, (np.ndarray, list, tuple)):
            return asmatrix(np.dot(entries(self), entries(asmatrix(other))))
        return asmatrix(np.dot(entries(self), other)) if np.isscalar(other) else NotImplemented

    def __rmul__(self, other: Any) -> Any:
        return asmatrix(np.dot(entries(other), entries(self)))

    def __imul__(self, other: Any) -> Any:
        entries(self)[:] = entries(self * other)
        return self

    def __pow__(self, other: Any) -> Any:
        return asmatrix(np.linalg.matrix_power(entries(self), other))

    def __ipow__(self, other: Any) -> Any:
        entries(self)[:] = entries(self**other)
        return self

    def __rpow__(self, other: Any) -> Any:
        return NotImplemented

    def ptp(self, axis: Any = None) -> Any:
        return self.max(axis) - self.min(axis)

    def getA(self) -> Any:
        return entries(self)

    def getA1(self) -> Any:
        return entries(self).ravel()

    def getT(self) -> Any:
        return self.transpose()

    def getH(self) -> Any:
        return self.transpose().conjugate()

    def getI(self) -> Any:
        rows, columns = self.shape
        array = entries(self)
        return asmatrix(np.linalg.inv(array) if rows == columns else np.linalg.pinv(array))

    A, A1, H, I = map(property, (getA, getA1, getH, getI))  # noqa: E741


registry.STAND_INS[Matrix] = np.matrix
registry.FROZEN.add(Matrix)  # all that it holds is an array, which opaque code gets itself


@registry.lifter(np.matrix)
def _lift_matrix(step: Step) -> Ref:
    return Ref(Matrix, ("outside", step.path), step)
