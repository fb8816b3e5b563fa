"""The continued fraction behind the tails of the beta and gamma distributions, and their kin.

I_x(a, b) = x^a (1 - x)^b / B(a, b) / fraction, after DiDonato and Morris (1992), ACM TOMS 18, 360.
Its arguments are 1 / a, x, b x and a - (a + b) x. These stay finite as a or b grows without end,
and there the fraction is that of the upper or the lower incomplete gamma function.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tilewalk_engine.common.array_types import AnyArray
from tilewalk_engine.graph.node import Node, elementwise
from tilewalk_engine.graph.operation import ELEMENTWISE, Elementwise

# It takes about the cube root of the lesser of a and b, times ten. Unfinished, it is NaN.
MOST_TERMS = 20_000
TOLERANCE = 1e-15
_SLOPE_TOLERANCE = 1e-14


@dataclass(frozen=True)
class Dual:
    """A number of any kind, with its derivative along one direction."""

    value: Any
    slope: Any

    def __add__(self, other: Any) -> Dual:
        if isinstance(other, Dual):
            return Dual(self.value + other.value, self.slope + other.slope)
        return Dual(self.value + other, self.slope)

    def __mul__(self, other: Any) -> Dual:
        if isinstance(other, Dual):
            slope = self.slope * other.value + self.value * other.slope
            return Dual(self.value * other.value, slope)
        return Dual(self.value * other, self.slope * other)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Any) -> Dual:
        return self.__add__(other * -1)

    def __rsub__(self, other: Any) -> Dual:
        return (self * -1).__add__(other)

    def __truediv__(self, other: Dual) -> Dual:
        return self * (1 / other)

    def __rtruediv__(self, other: float) -> Dual:
        inverse = 1 / self.value
        return Dual(inverse, -self.slope * inverse * inverse) * other


def is_changing(fraction: Dual, factor: Dual) -> Any:
    """A fraction can end, as it does for a whole b, while its derivative has terms to come."""
    size = abs(fraction.slope / fraction.value) + abs(factor.value)
    return (abs(factor.value - 1) > TOLERANCE) | (abs(factor.slope) > _SLOPE_TOLERANCE * size)


def first_term(r: Any, gap: Any) -> Any:
    return (gap + 1) / (r + 1)


def next_ratios(m: Any, c: Any, d: Any, r: Any, x: Any, bx: Any, gap: Any) -> tuple[Any, Any]:
    """Term m of Lentz's method, for numbers of any kind. It multiplies the fraction by c d."""
    shrink, rest = 1 / (1 + (2 * m - 1) * r), m * (bx - m * x)
    top = (1 + (m - 1) * r) * shrink * (x + (bx + (m - 1) * x) * r) * shrink * rest
    bottom = m + rest * r * shrink + (1 + m * r) * (gap + 1 + m * (2 - x)) / (1 + (2 * m + 1) * r)
    return bottom + top / c, 1 / (bottom + top * d)


def _fraction(*arguments: AnyArray) -> AnyArray:
    table = np.array(np.broadcast_arrays(*arguments))
    shape, table = table.shape[1:], table.reshape(4, -1)
    result = first_term(table[0], table[3])
    places, c, d = np.arange(result.size), result.copy(), np.zeros(result.size)
    for m in range(1, MOST_TERMS):
        c, d = next_ratios(m, c, d, *table)
        result[places] *= c * d
        if not (going := np.abs(c * d - 1) > TOLERANCE).all():
            places, c, d, table = places[going], c[going], d[going], table[:, going]
        if not places.size:
            break
    result[places] = np.nan
    return np.asarray(result.reshape(shape))


def _slope(*arguments: AnyArray) -> AnyArray:
    """Of the four arguments, and then their derivatives."""
    table = np.broadcast_arrays(*arguments)
    r, x, bx, gap = map(Dual, table[:4], table[4:])
    fraction = c = first_term(r, gap)
    d, going, slope = c * 0, ~np.isnan(c.value), c.slope
    for m in range(1, MOST_TERMS):
        c, d = next_ratios(m, c, d, r, x, bx, gap)
        fraction = fraction * (factor := c * d)
        slope = np.where(going, fraction.slope, slope)
        if not (going := going & is_changing(fraction, factor)).any():
            break
    return np.where(going, np.nan, slope)


def _partial(place: int, _: Node, *arguments: Node) -> Node:
    return elementwise("beta_fraction_slope", *arguments, *(float(k == place) for k in range(4)))


ELEMENTWISE["beta_fraction"] = Elementwise(
    _fraction, tuple(partial(_partial, place) for place in range(4)), cost=1000
)
ELEMENTWISE["beta_fraction_slope"] = Elementwise(_slope, cost=3000)
