"""Fixed bounds on both sides of 0, from which values are measured so that small ones keep digits.

This is the map of `intervals.py`, with its coordinate shifted so that 0 gives 0.
"""

import math

import numpy as np

from tilewalk_engine.common.array_types import AnyArray, Array
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.composite import composite
from tilewalk_engine.graph.maths import exp, expm1, log, magnitude, where
from tilewalk_engine.graph.node import Node, constant
from tilewalk_engine.model.transforms.bounds import Bounds
from tilewalk_engine.model.transforms.intervals import constrain, unconstrain
from tilewalk_engine.model.transforms.ordered import Ordered

# Of the value by the coordinate, at 0. With more, an ordinary value's coordinate would be so small
# that its square underflows, so the coordinate is stretched.
STEEPEST = 1e50
_LINEAR = 1e-20  # nearer to 0 than this, the map is straight


def _straddle(low: AnyArray, high: AnyArray) -> AnyArray:
    return np.asarray((low < 0) & (high > 0) & (np.isfinite(low) | np.isfinite(high)))


def suits(low: Node, high: Node) -> bool:
    """Bounds of equal size need no shift, since their middle is 0."""
    if low.value is None or high.value is None:
        return False
    is_centred = (low.value == -high.value) & (high.value < STEEPEST)
    return bool((_straddle(low.value, high.value) & ~is_centred).any())


@np.errstate(all="ignore")
def _shape(low: AnyArray, high: AnyArray) -> tuple[Array, Array, Array, Array]:
    """The slope at 0, its ratios to the two bounds, and the coordinate's stretch."""
    below, above = (np.where(_straddle(low, high), end, 1.0) for end in (-low, high))
    nearer = np.minimum(below, above)
    slope = nearer / (1 + nearer / np.maximum(below, above))
    return slope, slope / below, slope / above, np.maximum(1, slope / STEEPEST)


def _divisor(x: Node, to_low: Node, to_high: Node) -> tuple[Node, Node]:
    decay = exp(-magnitude(x))
    return decay, where(x < 0, to_low + to_high * decay, to_low * decay + to_high)


def _derivative(
    _: Node, free: Node, slope: Node, to_low: Node, to_high: Node, stretch: Node
) -> Node:
    decay, divisor = _divisor(free / stretch, to_low, to_high)
    return (slope / stretch) * (decay / divisor) / divisor


@composite(_derivative, None, None, None, None)
def around_zero(free: Node, slope: Node, to_low: Node, to_high: Node, stretch: Node) -> Node:
    x = free / stretch
    share = expm1(-abs(x)) / _divisor(x, to_low, to_high)[1]
    return where(abs(x) < _LINEAR, free * (slope / stretch), slope * where(x < 0, share, -share))


def _constrain(free: Node, low: Node, high: Node) -> tuple[Node, Node]:
    ends = np.asarray(low.value), np.asarray(high.value)
    slope, to_low, to_high, stretch = map(constant, _shape(*ends))
    value, x = around_zero(free, slope, to_low, to_high, stretch), free / stretch
    jacobian = log(slope / stretch) - magnitude(x) - 2 * log(_divisor(x, to_low, to_high)[1])
    jacobian = where((value <= low) | (value >= high), -math.inf, jacobian)
    if not (shifted := _straddle(*ends)).all():
        pairs = zip((value, jacobian), constrain(free, low, high), strict=True)
        value, jacobian = (where(constant(shifted), own, other) for own, other in pairs)
    return value, jacobian


@np.errstate(all="ignore")
def _unconstrain(value: Array, low: Array, high: Array) -> Array:
    slope, _, _, stretch = _shape(low, high)
    x = _log_ratio(value, low) - _log_ratio(value, high)
    free = np.where(np.abs(x) < _LINEAR, value * (stretch / slope), x * stretch)
    free = np.where((low < value) & (value < high), free, np.nan)
    return np.where(_straddle(low, high), free, unconstrain(value, low, high))


def _log_ratio(value: Array, end: Array) -> Array:
    """Of the distances from a bound to the value and to 0."""
    return np.where(value / end < 0.5, np.log1p(-value / end), np.log((end - value) / end))


class AroundZero(Bounds):
    def forward(self, free: Node, low: Node, high: Node) -> tuple[Node, Node]:
        value, jacobian = _constrain(free, low, high)
        return value, arrays.total(jacobian)

    def inverse(self, value: Array, low: Array, high: Array) -> Array:
        return _unconstrain(value, low, high)


class OrderedAroundZero(Ordered):
    """The later elements are measured from the first, so only that needs the shift."""

    first_element = staticmethod(_constrain)

    def inverse(self, value: Array, low: Array, high: Array) -> Array:
        free = super().inverse(value, low, high)
        free[..., :1, :] = _unconstrain(value, low, high)[..., :1, :]
        return free
