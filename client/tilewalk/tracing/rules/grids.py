"""Linear interpolation on a grid, of numbers or of whole arrays."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tilewalk.tracing import graph
from tilewalk.tracing.errors import TABULATE
from tilewalk.tracing.paths import refuse
from tilewalk.tracing.rules.elementwise import where
from tilewalk.tracing.rules.numerical import interp
from tilewalk.tracing.rules.table import rule
from tilewalk.tracing.symbol import lift, node_of, plain, unwrap, varies, wrap

_MOST_AXES = 6  # of the language's `interpn`


def interpolator(
    points: Any,
    values: Any,
    method: str = "linear",
    bounds_error: bool = True,
    fill_value: Any = np.nan,
) -> Callable[[Any], Any]:
    """SciPy's `RegularGridInterpolator`."""
    return partial(
        _interpn, points, values, method=method, bounds_error=bounds_error, fill_value=fill_value
    )


@rule("scipy.interpn")
def _interpn(
    points: Any,
    values: Any,
    xi: Any,
    method: str = "linear",
    bounds_error: bool = True,
    fill_value: Any = np.nan,
) -> Any:
    """Where SciPy raises, this gives NaN."""
    if method != "linear" or varies(points):
        refuse("A grid is traced if it is linear, and its axes are fixed.", TABULATE)
    axes, table = [np.asarray(unwrap(axis), float) for axis in points], plain(values)
    if isinstance(xi, tuple):
        at = np.broadcast_arrays(*map(plain, xi))
        shape = at[0].shape
    else:
        rows: Any = plain(xi).reshape(-1, len(axes)) if np.ndim(xi) < 2 else plain(xi)
        shape = rows.shape[:-1]
        at = tuple(rows.ravel() if rows.size == len(axes) else np.moveaxis(rows, -1, 0))
    kept = table.full_shape[len(axes) :]
    coordinates = [lift(x).reshape(()) if np.size(x) == 1 else x for x in at]
    if bounds_error:
        found = _within(axes, table, coordinates)
    elif fill_value is None:
        found = _extrapolated(axes, table, coordinates, [])
    else:
        inner = [
            np.clip(x, min(axis), max(axis)) for x, axis in zip(coordinates, axes, strict=True)
        ]
        outside = sum(abs(x - near) for x, near in zip(coordinates, inner, strict=True)) > 0
        found = where(_spread(outside, kept), fill_value, _within(axes, table, inner))
    return lift(found).reshape(shape + kept)


def _spread(x: Any, kept: tuple[int, ...]) -> Any:
    return lift(x).reshape(np.shape(x) + (1,) * len(kept)) if np.ndim(x) else x


def _within(axes: list[Any], table: Any, coordinates: list[Any]) -> Any:
    kept = table.full_shape[len(axes) :]
    if len(axes) > _MOST_AXES:  # a sum over the first axis, each knot with its weight
        order, units = np.argsort(axes[0]), np.eye(len(axes[0]))
        weights = (interp(coordinates[0], axes[0][order], u[order], np.nan, np.nan) for u in units)
        parts = (_within(axes[1:], part, coordinates[1:]) for part in table)
        return sum(_spread(w, kept) * part for w, part in zip(weights, parts, strict=True))
    nodes = [graph.as_number(node_of(x)) for x in (*axes, table, *coordinates)]
    return wrap(graph.shaped("interpn", nodes, (*np.shape(coordinates[0]), *kept)))


def _extrapolated(axes: list[Any], table: Any, coordinates: list[Any], done: list[Any]) -> Any:
    """Beyond an end of an axis, it goes on from the knot before that end."""
    if len(done) == len(axes):
        return _within(axes, table, done)
    knots, x = np.sort(axes[len(done)]), coordinates[len(done)]
    near = np.clip(x, knots[0], knots[-1])
    before = where(x > knots[-1], knots[-2], knots[1])
    share = where(x == near, 0.0, (x - near) / (near - before))
    edge, inner = (_extrapolated(axes, table, coordinates, [*done, y]) for y in (near, before))
    return edge + _spread(share, table.full_shape[len(axes) :]) * (edge - inner)
