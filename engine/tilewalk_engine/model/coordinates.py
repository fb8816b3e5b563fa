"""Between values on the user's scale and the coordinates in which walkers move.

Arrays here have a row for each point, and a column for each coordinate: `model.columns` picks
those from a draw.
"""

import numpy as np

from tilewalk_engine.common.array_types import AnyArray, Array
from tilewalk_engine.graph.numpy_reader import evaluate
from tilewalk_engine.model.constraints import intervals
from tilewalk_engine.model.model import Model, Parameter
from tilewalk_engine.model.transforms import unconstrain


def whole_value(parameter: Parameter, own: Array) -> Array:
    """From the elements that have a coordinate, with walkers last, to the parameter's shape."""
    value = own.reshape(*parameter.free_shape, own.shape[-1])
    if parameter.constraint == "simplex":
        return np.concatenate([value, 1 - value.sum(axis=-2, keepdims=True)], axis=-2)
    return value


def own_bounds(parameter: Parameter, value: Array, low: Array, high: Array) -> list[Array]:
    """For each coordinate, given the whole value and the parameter's bounds, with walkers last."""
    ends = (np.broadcast_to(end, value.shape) for end in (low, high))
    return [
        end.reshape(parameter.value.size, value.shape[-1])[parameter.free_places]
        for end in intervals(parameter.constraint, value, *ends)
    ]


def bounds_at(model: Model, values: Array) -> tuple[Array, Array]:
    given = {p.value: whole_value(p, values[:, p.rows].T) for p in model.parameters}
    low, high = np.empty((2, *values.shape))
    for p in model.parameters:
        own_low, own_high = own_bounds(p, given[p.value], *evaluate([p.low, p.high], given))
        low[:, p.rows], high[:, p.rows] = own_low.T, own_high.T
    return low, high


def to_points(model: Model, values: Array) -> Array:
    """Unconstrain rows of values. One outside its bounds becomes NaN."""
    return model.angles.in_window(unconstrain(values, *bounds_at(model, values)))


def unbounded(model: Model) -> AnyArray:
    """Marks the coordinates that are a parameter's own value, with no transform and no end."""
    marks = np.zeros(model.dimensions, bool)
    for p in model.parameters:
        if p.low.value is not None and p.high.value is not None and p.constraint != "circle":
            ends = p.low.value[..., None], p.high.value[..., None]
            low, high = own_bounds(p, np.zeros((*p.shape, 1)), *ends)
            marks[p.rows] = (np.isinf(low) & np.isinf(high))[:, 0]
    return marks
