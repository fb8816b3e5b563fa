"""Parameters whose elements are tied together, or wrap: `simplex`, `ordered` and `circle`.

In the first two, each element lies in an interval that the elements before it set. So each
coordinate is one element's place in its interval, as for a parameter with plain bounds.
"""

import math
from typing import Literal

import numpy as np

from tilewalk_engine.common.array_types import Array, Shape
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.maths import exp, expm1, floor, log, softplus, where
from tilewalk_engine.graph.node import Node, as_node
from tilewalk_engine.model.transforms import constrain, is_finite

Constraint = Literal["bounds", "simplex", "ordered", "circle"]


def free_shape(constraint: Constraint, shape: Shape) -> Shape:
    """A simplex's last element is what the others leave, and has no coordinate."""
    return (*shape[:-1], shape[-1] - 1) if constraint == "simplex" else shape


def constrained(constraint: Constraint, free: Node, low: Node, high: Node) -> tuple[Node, Node]:
    """Return the value, and the log of the Jacobian."""
    if constraint == "simplex":
        return _simplex(free)
    if constraint == "ordered":
        return _ordered(free, low, high)
    if constraint == "circle":
        return free - (high - low) * floor((free - low) / (high - low)), as_node(0)
    value, jacobian = constrain(free, low, high)
    return value, arrays.total(jacobian)


def _log_left(free: Node) -> Node:
    """The log of what is left of a stick, after each break."""
    return -arrays.cumsum(softplus(free), -1)


def _simplex(free: Node) -> tuple[Node, Node]:
    left = _log_left(free)
    logarithms = arrays.concatenate([left + free, arrays.index(left, ..., slice(-1, None))], -1)
    value = exp(logarithms)
    return value, arrays.total(where(value <= 0, -math.inf, logarithms))


def _ordered(free: Node, low: Node, high: Node) -> tuple[Node, Node]:
    head, rest = (arrays.index(free, ..., part) for part in (slice(1), slice(1, None)))
    first, jacobian = constrain(head, low, high)
    if not is_finite(high).any():
        later, stretch = first + arrays.cumsum(exp(rest), -1), rest
    else:
        left = _log_left(rest)
        later = first - (high - first) * expm1(left)
        stretch = where(later >= high, -math.inf, log(high - first) + left - softplus(-rest))
    return arrays.concatenate([first, later], -1), arrays.total(jacobian) + arrays.total(stretch)


def intervals(constraint: Constraint, value: Array, low: Array, high: Array) -> list[Array]:
    """Each element's own bounds. All arrays have the parameter's shape, then an axis of walkers."""
    if constraint == "circle":
        return [np.full(value.shape, -np.inf), np.full(value.shape, np.inf)]
    if constraint == "ordered":
        return [np.concatenate([low[..., :1, :], value[..., :-1, :]], axis=-2), high]
    if constraint == "simplex":
        used = np.nancumsum(value[..., :-1, :], axis=-2)
        return [low, np.concatenate([high[..., :1, :], 1 - used], axis=-2)]
    return [low, high]
