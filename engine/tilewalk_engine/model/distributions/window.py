"""A distribution between two limits, with its digits kept however little of its mass is there.

Its mass is a difference of tails, which fails in two ways. In a *narrow* window the tails are
equal but for their last digits; the density is then level, and the mass is height times width.
*Far* out, the log density and log mass are huge and cancel; the density is then exponential.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tilewalk_engine.graph.gradient.forward import slope_at
from tilewalk_engine.graph.maths import (
    exp,
    expm1,
    fragile,
    log,
    log1p,
    maximum,
    minimum,
    where,
)
from tilewalk_engine.graph.node import Node, Operand, as_node, constant, is_literal
from tilewalk_engine.model.distributions import tails
from tilewalk_engine.model.distributions.distribution import Distribution, Domain, tighter

_ROUNDING = 1e-16
_TAIL_ERROR = 1e-12  # of a log tail, or relative to it; the worst family's, with room to spare
_FAR = 1e8  # in log mass: there the exponential's error and the rounding error are both 1e-8
# Of a narrow window's log density. Only a Student's t with a `nu` under 1e-11 has more.
_MOST_TILT = 0.1
_LEAST_LOG_MASS = -1e12  # of counts; further out, a search finds peaks in the rounding noise


@dataclass(frozen=True)
class _Scale:
    """That on which a family's density is nearly linear: x, its logarithm, or its logit."""

    low: float | None = None
    high: float | None = None

    @staticmethod
    def of(support: Domain) -> "_Scale":
        low, high = _fixed(support.low), _fixed(support.high)
        return _Scale() if low is None else _Scale(low, high)

    def _share(self, x: Node) -> Operand:
        return (
            0 if self.low is None or self.high is None else (x - self.low) / (self.high - self.low)
        )

    def pace(self, x: Node) -> Node:
        """The change in x for a unit of the scale."""
        return as_node(1) if self.low is None else (x - self.low) * (1 - self._share(x))

    def distance(self, left: Node, right: Node) -> Node:
        if self.low is None:
            return right - left
        distance = log1p((right - left) / (left - self.low))
        return distance + (0 if self.high is None else log1p((right - left) / (self.high - right)))

    def moved(self, x: Node, distance: Node) -> Node:
        if self.low is None:
            return x + distance
        growth = 1 + expm1(distance) * self._share(x) if self.high is not None else 1
        return self.low + (x - self.low) * exp(distance) / growth


def _fixed(end: Operand) -> float | None:
    node = as_node(end)
    return (
        float(node.value)
        if node.literal and node.value is not None and np.isfinite(node.value)
        else None
    )


class Window:
    """It holds both its limits. The arguments of `part` are valid."""

    def __init__(self, part: Distribution, low: Node, high: Node) -> None:
        self.part, self.low, self.high = part, low, high
        self._is_smooth = not (part.support.whole or part.support.atoms)
        self._scale = _Scale.of(part.extent)
        self._left = tighter(low, as_node(part.extent.low), "maximum")
        self._right = tighter(high, as_node(part.extent.high), "minimum")
        self._has_low, self._has_high = (
            not is_literal(low, -math.inf),
            not is_literal(high, math.inf),
        )

    @cached_property
    def _ends(self) -> tuple[tails.Sides, tails.Sides]:
        return self.part.sides_before(self.low), self.part.sides(self.high)

    @cached_property
    def _width(self) -> Node:
        return self._scale.distance(self._left, self._right)

    def _log_height(self, x: Node) -> Node:
        """The density on the scale."""
        return self.part.log_density_at(x) + log(self._scale.pace(x))

    @cached_property
    def _level_mass(self) -> tuple[Node, Node]:
        """Whether the window is narrow, and its log mass if it is."""
        middle = self._scale.moved(self._left, 0.5 * self._width)
        mass = self._log_height(middle) + log(self._width)
        larger, smaller = tails.nearer(*self._ends)
        share, size = exp(mass - larger), minimum(1 - larger, _FAR)
        is_better = share * share * share < 24 * _ROUNDING * size  # the midpoint rule's error
        # A spike may hide in a window, as in a mixture, so the tails must agree as far as they can.
        return is_better & (abs(share + expm1(smaller - larger)) < _TAIL_ERROR * size), mass

    @property
    def _may_be_narrow(self) -> bool:
        is_endless = is_literal(self._width, math.inf)
        return self._is_smooth and self._has_low and self._has_high and not is_endless

    @cached_property
    def log_mass(self) -> Node:
        if not self._has_low:
            return self.part.sides(self.high)[0]
        if not self._has_high:
            return self.part.sides_before(self.low)[1]
        mass = tails.between(*self._ends)
        return where(*self._level_mass, mass) if self._may_be_narrow else mass

    @cached_property
    def _falls(self) -> Node:
        """Whether the window is nearer to the upper tail, so that its mass is at `low`."""
        if self._has_low and self._has_high:
            return self._ends[0][1] < self._ends[1][0]
        return as_node(self._has_low)

    @cached_property
    def _log_tail(self) -> Node:
        """Of the window and all beyond it."""
        both = self._has_low and self._has_high
        return tails.nearer(*self._ends)[0] if both else self.log_mass

    def _either(self, if_falls: Node, if_rises: Node) -> Node:
        if self._falls.literal:
            return if_falls if self._falls.value else if_rises
        return where(self._falls, if_falls, if_rises)

    @cached_property
    def _rate(self) -> Node | None:
        """Of the exponential. A slope keeps the digits that the density has lost."""
        if not self._is_smooth or not (self._has_low or self._has_high):
            return None
        edge = self._either(self._left, self._right)
        slope = slope_at(edge, self._log_height, self.part.arguments)
        return slope and abs(slope) * self._scale.pace(edge)

    def _depth(self, x: Node) -> Node:
        """The distance from the end that has the mass."""
        return self._either(
            self._scale.distance(self._left, x), self._scale.distance(x, self._right)
        )

    def _is_far(self, rate: Node, x: Node) -> Node:
        """Many e-folds into the window, the plain formula is the better again."""
        depth = self._depth(x)
        if x.value is not None and x.size > 1 == self._log_tail.size:  # one test, so sums fold
            least, most = (constant(f.reduce(x.value, None)) for f in (np.fmin, np.fmax))
            depth = maximum(self._depth(least), self._depth(most))
        return maximum(rate * depth, 1) * _FAR < -self._log_tail

    def _held(self, rate: Node, width: Node) -> Node:
        """The exponential's mass within `width`, over its height."""
        return 1 / rate if is_literal(width, math.inf) else -expm1(-rate * width) / rate

    def log_density(self, x: Node) -> Node:
        part, scale = self.part, self._scale
        density = part.family.log_density(x, *part.arguments) - self.log_mass
        if not (rate := self._rate):
            density = where(fragile(self.log_mass) < _LEAST_LOG_MASS, -math.inf, density)
        else:
            unknown = self.log_mass <= -math.inf
            if self._may_be_narrow:
                unknown |= self._level_mass[0] & (fragile(rate * self._width) > _MOST_TILT)
            density = where(unknown, -math.inf, density)
            falling, rising = scale.distance(self._left, x), scale.distance(x, self._right)
            rest = log(self._held(rate, self._width)) + log(scale.pace(x))
            far = self._either(-(rate * falling) - rest, -(rate * rising) - rest)
            density = where(self._is_far(rate, x), far, density)
        return (
            where(x <= part.support.low, -math.inf, density) if part.support.open_low else density
        )

    def sides(self, x: Node) -> tails.Sides:
        below = Window(self.part, self.low, x).log_mass - self.log_mass
        if self._is_smooth:
            above = Window(self.part, x, self.high).log_mass - self.log_mass
        else:
            above = tails.between(self.part.sides(x), self.part.sides(self.high)) - self.log_mass
        if rate := self._rate:
            left, right = self._scale.distance(self._left, x), self._scale.distance(x, self._right)
            whole, fall = self._held(rate, self._width), rate * self._depth(x)
            far, falls = self._is_far(rate, x), self._falls
            below = where(far, log(self._held(rate, left) / whole) - where(falls, 0, fall), below)
            above = where(far, log(self._held(rate, right) / whole) - where(falls, fall, 0), above)
        return tails.from_smaller(below, above)

    def limiting_quantile(self, fraction: Node) -> Node:
        """Of a window that is narrow or far, from one end or the other. NaN for any other."""
        point = as_node(math.nan)
        if self._may_be_narrow:
            level = self._scale.moved(self._left, fraction * self._width)
            point = where(self._level_mass[0], level, point)
        if rate := self._rate:
            depth = -log1p(fraction * expm1(-rate * self._width)) / rate
            far = self._either(
                self._scale.moved(self._left, depth), self._scale.moved(self._right, -depth)
            )
            point = where(self._log_tail < -_FAR, far, point)
        return minimum(maximum(point, self._left), self._right)
