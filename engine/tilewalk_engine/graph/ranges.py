"""What a node's form alone says of its values, so that needless tests of a domain are left out."""

import math

import numpy as np

from tilewalk_engine.graph.node import Node

_ANY = (-math.inf, math.inf)
_RANGES = {"exp": (0, math.inf), "expit": (0, 1), "erf": (-1, 1), "erfc": (0, 2), "tanh": (-1, 1)}


def value_range(x: Node, depth: int = 6) -> tuple[float, float]:
    """The least and the most that `x` can be, where it is not NaN. Data can be anything."""
    if x.literal and x.value is not None and np.isfinite(x.value):
        return float(x.value), float(x.value)
    if x.operation in _RANGES or not depth:
        return _RANGES.get(x.operation, _ANY)
    match x.operation, x.arguments:
        case "take" | "reshape" | "negative", (inner, *_):
            low, high = value_range(inner, depth - 1)
            return (-high, -low) if x.operation == "negative" else (low, high)
        case "minimum" | "maximum" | "add" | "subtract" | "multiply" | "divide", (left, right):
            first, second = value_range(left, depth - 1), value_range(right, depth - 1)
            if x.operation == "divide" and second[0] <= 0:
                return _ANY
            with np.errstate(all="ignore"):
                corners = getattr(np, x.operation).outer(first, second)
            return _ANY if np.isnan(corners).any() else (corners.min(), corners.max())
    return _ANY
