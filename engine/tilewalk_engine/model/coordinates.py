"""Between values on the user's scale and the coordinates in which walkers move.

Arrays here have a row for each point, and a column for each coordinate: `model.columns` picks
those from a draw.
"""

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from tilewalk_engine.common.array_types import AnyArray, Array
from tilewalk_engine.graph.numpy_reader import evaluate
from tilewalk_engine.model.model import Model, Parameter


def _by_parameter(model: Model, values: Array) -> Iterator[tuple[Parameter, list[Array]]]:
    """Each parameter's whole value and its two bounds, with walkers last."""
    given = {
        p.value: p.transform.completed(values[:, p.rows].T.reshape(*p.free_shape, len(values)))
        for p in model.parameters
    }
    for p in model.parameters:
        value, ends = given[p.value], evaluate([p.low, p.high], given)
        yield p, [value, *(np.broadcast_to(end, value.shape) for end in ends)]


def bounds_at(model: Model, values: Array) -> tuple[Array, Array]:
    low, high = np.empty((2, *values.shape))
    for p, arrays in _by_parameter(model, values):
        for ends, own in zip((low, high), p.transform.intervals(*arrays), strict=True):
            ends[:, p.rows] = own.reshape(p.dimensions, len(values)).T
    return low, high


def to_points(model: Model, values: Array, generator: Generator | None = None) -> Array:
    """Unconstrain rows of values. One outside its bounds becomes NaN.

    With a `generator`, draws of the values become draws of the walkers' positions.
    """
    points = np.empty(values.shape)
    for p, arrays in _by_parameter(model, values):
        free = p.transform.inverse(*arrays)
        free = p.transform.randomised(free, generator) if generator else free
        points[:, p.rows] = free.reshape(p.dimensions, len(values)).T
    return model.angles.in_window(points)


def unbounded(model: Model) -> AnyArray:
    """Marks the coordinates that are a parameter's own value, with no transform and no end."""
    marks = np.zeros(model.dimensions, bool)
    for p in model.parameters:
        if p.low.value is not None and p.high.value is not None and not p.transform.periodic:
            value = np.zeros((*p.shape, 1))
            ends = (np.broadcast_to(e[..., None], value.shape) for e in (p.low.value, p.high.value))
            low, high = p.transform.intervals(value, *ends)
            marks[p.rows] = (np.isinf(low) & np.isinf(high)).ravel()
    return marks
