"""The mass on each side of a point, for priors that their bounds cut.

Each function returns the logarithms of the mass below and of the mass above. Both are kept
because only the smaller of the two holds its digits.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy import special

from tilewalk_engine.array_types import Array

Sides = tuple[Array, Array]


def normal(z: Array) -> Sides:
    return special.log_ndtr(z), special.log_ndtr(-z)


def halfnormal(z: Array) -> Sides:
    return np.log(special.erf(z / np.sqrt(2))), special.log_ndtr(-z) + np.log(2)


def student_t(nu: Array, z: Array) -> Sides:
    return np.log(special.stdtr(nu, z)), np.log(special.stdtr(nu, -z))


def cauchy(z: Array) -> Sides:
    return shares(np.arctan2(1, -z), np.arctan2(1, z))


def laplace(z: Array) -> Sides:
    small = -np.abs(z) - np.log(2)
    large = np.log1p(-np.exp(small))
    return np.where(z < 0, small, large), np.where(z < 0, large, small)


def exponential(z: Array) -> Sides:
    return np.log(-np.expm1(-z)), -z


def gamma(shape: Array, z: Array) -> Sides:
    return np.log(special.gammainc(shape, z)), np.log(special.gammaincc(shape, z))


def beta(x: Array, a: Array, b: Array) -> Sides:
    return np.log(special.betainc(a, b, x)), np.log(special.betainc(b, a, 1 - x))


def shares(below: Array, above: Array) -> Sides:
    return np.log(below / (below + above)), np.log(above / (below + above))


def _outer_masses(
    sides: Callable[..., Sides], arguments: list[Array], low: Array, high: Array
) -> tuple[NDArray[np.bool], Array, Array]:
    """Measured from the nearer tail: whether it is the upper, and the mass beyond each bound."""
    (below_low, above_low), (below_high, above_high) = (
        sides(low, *arguments),
        sides(high, *arguments),
    )
    upper = above_low < below_high
    return upper, np.where(upper, above_low, below_high), np.where(upper, above_high, below_low)


def log_mass_between(
    sides: Callable[..., Sides], arguments: list[Array], low: Array, high: Array
) -> Array:
    """NaN where the mass is too small for a float."""
    _, larger, smaller = _outer_masses(sides, arguments, low, high)
    mass: Array = larger + np.log(-np.expm1(smaller - larger))
    return mass


def quantile_between(
    sides: Callable[..., Sides], arguments: list[Array], low: Array, high: Array, fraction: Array
) -> Array:
    """The point with `fraction` of the interval's mass on the side of its nearer tail."""
    upper, larger, smaller = _outer_masses(sides, arguments, low, high)
    wanted = np.logaddexp(np.log(fraction) + larger, np.log1p(-fraction) + smaller)
    # Halving the count of floats between the ends finds a point of any scale in 64 steps.
    left, right = (_ordered(np.array(end).view(np.int64)) for end in (low, high))
    for _ in range(64):
        middle = (left >> 1) + (right >> 1) + ((left | right) & 1)
        point = _ordered(middle).view(np.float64)
        below, above = sides(point, *arguments)
        past = np.where(upper, above < wanted, below > wanted)
        left, right = np.where(past, left, middle), np.where(past, middle, right)
    return np.where(np.isfinite(wanted), point, np.nan)


def _ordered(bits: NDArray[np.int64]) -> NDArray[np.int64]:
    """Turn floats' bits into integers of the same order, or back."""
    return np.where(bits < 0, np.iinfo(np.int64).min - bits, bits)
