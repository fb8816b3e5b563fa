"""Maps between an interval and the whole real line, on which walkers move."""

import math
from typing import Any

import numpy as np

from tilewalk_engine.common.array_types import Array
from tilewalk_engine.graph.maths import equal, exp, expm1, log, log1p, magnitude, where
from tilewalk_engine.graph.node import Node, as_node

_PASS_THROUGH = {"concatenate", "reshape", "take", "where"}
_VAST = 1e100  # from such a bound, a small value's decay alone would underflow


def is_finite(bound: Node) -> Any:
    """Where a bound is finite. One that depends on parameters is taken to be."""
    return np.True_ if bound.value is None else np.isfinite(bound.value)


def constrain(free: Node, low: Node, high: Node) -> tuple[Node, Node]:
    """Return the value, and the log of its derivative by `free`."""
    has_low, has_high = is_finite(low), is_finite(high)
    if not has_low.any() and not has_high.any():
        return free, as_node(0)
    if _may_be_infinite(low) or _may_be_infinite(high):
        value, jacobian = _any_kind(free, low, high)
    elif has_low.all() and has_high.all():
        value, jacobian = _interval(free, low, high)
    elif has_low.all() and not has_high.any():
        value, jacobian = low + exp(free), free
    elif has_high.all() and not has_low.any():
        value, jacobian = high - exp(free), free
    else:
        value, jacobian = _any_kind(free, low, high)
    # Bounds that cross are rejected here. So is a value rounded onto its bound, where a density
    # may be infinite.
    return value, where((value <= low) | (value >= high), -math.inf, jacobian)


def _may_be_infinite(bound: Node) -> bool:
    """Whether a bound that depends on parameters has an `inf` in it, as `[a, inf]` does."""
    waiting, seen = [bound], set()
    while waiting:
        node = waiting.pop()
        if node.operation in _PASS_THROUGH and node not in seen:
            seen.add(node)
            waiting.extend(node.arguments)
        elif node is not bound and not is_finite(node).all():
            return True
    return False


def _any_kind(free: Node, low: Node, high: Node) -> tuple[Node, Node]:
    """The map for elements that differ in which of their bounds are finite."""
    no_low, no_high = equal(low, -math.inf), equal(high, math.inf)
    value, jacobian = _interval(free, low, high)
    one_sided = where(no_low, high - exp(free), low + exp(free))
    value = where(no_low & no_high, free, where(no_low | no_high, one_sided, value))
    return value, where(no_low & no_high, 0, where(no_low | no_high, free, jacobian))


def _interval(free: Node, low: Node, high: Node) -> tuple[Node, Node]:
    """The logistic map, measured from the nearest of the two ends and the middle.

    That keeps the digits of a value near 0 in (0, 1e30), and in (-1e30, 1e30).
    """
    half, distance = 0.5 * high - 0.5 * low, magnitude(free)
    decay = exp(-distance)
    unit = half / (1 + decay)
    from_end, from_middle = 2 * decay * unit, -expm1(-distance) * unit
    if any(end.value is not None and (abs(end.value) > _VAST).any() for end in (low, high)):
        from_end = 2 * exp(log(half) - distance) / (1 + decay)
    central = (0.5 * low + 0.5 * high) + where(free < 0, -from_middle, from_middle)
    value = where(distance < 1, central, where(free < 0, low + from_end, high - from_end))
    return value, (log(half) + math.log(2)) - distance - 2 * log1p(decay)


def unconstrain(value: Array, low: Array, high: Array) -> Array:
    """The inverse of `constrain`, with NaN where the value is not strictly inside its bounds."""
    with np.errstate(all="ignore"):
        above, below = np.log(value - low), np.log(high - value)
        central = (value - (0.5 * low + 0.5 * high)) / (0.5 * high - 0.5 * low)
        interval = np.where(np.abs(central) < 0.4, 2 * np.arctanh(central), above - below)
        no_low, no_high = np.isneginf(low), np.isposinf(high)
        free = np.select([no_low & no_high, no_low, no_high], [value, below, above], interval)
        return np.where((low < value) & (value < high), free, np.nan)
