"""Distances to nearest neighbours. SciPy's tree finds which points those are."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import spatial

from srcad.library.numpy.linalg import root
from srcad.library.scipy.standins import Remade, real_object
from srcad.library.tools import implements, intrinsic, method, needs_derivative, refuse
from srcad.library.tools.interpreter import callbacks, registry
from srcad.library.tools.values import Bound, Method

_TOPIC = "distances to neighbours"


@intrinsic()
def _real_query(tree: Any, *args: Any, **options: Any) -> Any:
    return callbacks.typed(callbacks.call_back(Bound(Method("query"), (tree,)), args, options))


def _query(tree: Any, points: Any, x: Any, k: Any, bound: Any) -> Any:
    x = np.asarray(x, np.float64)
    found = _real_query(tree, x, k, distance_upper_bound=bound)[1]
    is_missing = np.asarray(found) == len(points)
    centres = x if np.ndim(found) < x.ndim else x[..., None, :]
    gaps = points[np.where(is_missing, 0, found)] - centres
    distances = np.where(is_missing, np.inf, root(np.sum(gaps * gaps, -1)))
    return distances if distances.ndim else float(distances), found


@method(spatial.cKDTree)
def query(self: Any, x: Any, k: Any = 1, *, distance_upper_bound: Any = np.inf) -> Any:
    if not needs_derivative(_TOPIC) or self.boxsize is not None:
        refuse("cannot differentiate the distances of a tree in a periodic box")
    return _query(self, self.data, x, k, distance_upper_bound)


def _declare(kind: Any) -> None:
    @registry.stands_for(kind)
    class Tree(Remade):
        def __init__(self, points: Any) -> None:
            self.data = np.ascontiguousarray(points, np.float64)
            self._tree = real_object(kind, (self.data,), {})

        def query(self, x: Any, *args: Any, **options: Any) -> Any:
            if len(args) > 1 or set(options) - {"k", "distance_upper_bound"}:
                return _real_query(self._tree, x, *args, **options)
            k = args[0] if args else options.get("k", 1)
            return _query(self._tree, self.data, x, k, options.get("distance_upper_bound", np.inf))

    @implements(kind)
    def make(data: Any) -> Any:
        if not needs_derivative(_TOPIC):
            refuse("cannot differentiate this use of a tree")
        return Tree(data).remember(kind, data)


_declare(spatial.KDTree)
_declare(spatial.cKDTree)
