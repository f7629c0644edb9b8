"""Interpolation between scattered points. SciPy finds the neighbours, which do not vary."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import interpolate, spatial

from srcad.library.scipy.interpolate_pieces import against
from srcad.library.scipy.standins import Remade, real_object
from srcad.library.tools import host, implements, method, needs_derivative, portable, refuse
from srcad.library.tools.interpreter import registry

_TOPIC = "scattered points"


def _stacked(coordinates: Any, rank: Any) -> Any:
    """Points, with their coordinates along the last axis."""
    if isinstance(coordinates, tuple) and len(coordinates) == 1:
        coordinates = coordinates[0]
    if isinstance(coordinates, tuple):
        return np.stack(np.broadcast_arrays(*coordinates), -1).astype(np.float64)
    points = np.asarray(coordinates, np.float64)
    return points.reshape(-1, rank) if points.ndim == 1 else points


@portable
def enclosing_corners(mesh: Any, at: Any) -> Any:
    """Those of the simplex around each point, and whether there is one."""
    simplex = mesh.find_simplex(at)
    return np.array(mesh.simplices[simplex], np.intp), np.array(simplex >= 0)


@portable
def nearest_points(tree: Any, at: Any) -> Any:
    return np.array(tree.query(at)[1], np.intp)


def _linear(mesh: Any, points: Any, values: Any, xi: Any, fill: Any) -> Any:
    at = _stacked(xi, points.shape[1])
    flat = at.reshape(-1, at.shape[-1])
    like = [((len(flat), None), np.intp), ((len(flat),), np.bool_)]
    corners, is_inside = host(enclosing_corners, (mesh, flat), like=like)
    last = points[corners[:, -1]]
    edges = np.swapaxes(points[corners[:, :-1]] - last[:, None], 1, 2)
    edges = np.where(is_inside[:, None, None], edges, np.eye(points.shape[1]))
    shares = np.linalg.solve(edges, (flat - last)[..., None])[..., 0]
    shares = np.concatenate((shares, 1.0 - shares.sum(1, keepdims=True)), 1)
    around = values[corners]
    result = np.sum(against(shares, around) * around, 1)
    result = np.where(against(is_inside, result), result, fill)
    return result.reshape((*at.shape[:-1], *values.shape[1:]))


def _nearest(tree: Any, values: Any, xi: Any, rank: Any) -> Any:
    at = _stacked(xi, rank)
    return values[host(nearest_points, (tree, at), like=(at.shape[:-1], np.intp))]


def _samples(points: Any, values: Any) -> Any:
    is_plain = isinstance(points, (tuple, list, np.ndarray))
    if not needs_derivative(_TOPIC) or not is_plain or np.asarray(values).dtype != np.float64:
        refuse("cannot differentiate this interpolation except between points, of doubles")
    places = _stacked(points, 1)
    if places.shape[-1] < 2:
        refuse("cannot differentiate this interpolation in one dimension", "Use `np.interp`.")
    if places.ndim != 2 or len(places) != len(values):
        raise ValueError("different number of values and points")
    return places, np.asarray(values)


@registry.stands_for(interpolate.LinearNDInterpolator)
class _Linear(Remade):
    _watched = ("values",)
    _takes_changes = True

    def __init__(self, points: Any, values: Any, fill: Any) -> None:
        self._points, heights = _samples(points, values)
        self._values = np.ascontiguousarray(heights)
        self.values = self._values.reshape(len(heights), -1)
        self._mesh, self._fill = real_object(spatial.Delaunay, (self._points,), {}), fill

    def __call__(self, *xi: Any) -> Any:
        return _linear(self._mesh, self._points, self._values, xi, self._fill)


@implements(interpolate.LinearNDInterpolator)
def linear_interpolator(points: Any, values: Any, fill_value: Any = np.nan) -> Any:
    if not needs_derivative(_TOPIC):  # with its class known, so that a call asks again
        return real_object(interpolate.LinearNDInterpolator, (points, values, fill_value), {})
    made = _Linear(points, values, fill_value)
    return made.remember(interpolate.LinearNDInterpolator, points, values, fill_value)


@method(interpolate.LinearNDInterpolator, "__call__")
def evaluate_linear(self: Any, *xi: Any) -> Any:
    if not needs_derivative(_TOPIC) or self.scale is not None or self.is_complex:
        refuse("cannot differentiate an interpolator that rescales, or has complex values")
    values = self.values.reshape((len(self.points), *self.values_shape))
    return _linear(self.tri, self.points, values, xi, self.fill_value)


@implements(interpolate.griddata)
def griddata(
    points: Any, values: Any, xi: Any, method: str = "linear", fill_value: Any = np.nan
) -> Any:
    places, heights = _samples(points, values)
    if method == "nearest":
        tree = real_object(spatial.KDTree, (places,), {})
        return _nearest(tree, heights, xi, places.shape[1])
    if method != "linear":
        refuse("cannot differentiate `griddata` unless it is linear or nearest")
    return _Linear(places, heights, fill_value)(xi)
