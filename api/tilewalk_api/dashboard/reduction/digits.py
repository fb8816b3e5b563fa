"""Numbers with no more digits than a plot can show."""

import math

import numpy as np
from tilewalk_engine.common.array_types import AnyArray, Array

_DIGITS = 4  # of the spread
_LARGEST = 1e150  # whose square is still a float


def plottable(numbers: Array) -> Array:
    """NaN in place of the draws of walkers that ran away, on which arithmetic would overflow."""
    return np.where(np.abs(numbers) < _LARGEST, numbers, np.nan)


def spread(numbers: AnyArray) -> float:
    """The width of the bulk of the numbers, which one far outlier does not change."""
    finite = numbers[np.isfinite(numbers)]
    if not finite.size:
        return 0.0
    low, high = np.quantile(finite, [0.1, 0.9])
    return float(high - low or np.ptp(finite))


def shortened(numbers: AnyArray, width: float) -> list[float]:
    """Rounded to a small share of `width`, so that 2459000.5001 keeps the digits that vary."""
    if not 0 < width < math.inf:
        return [float(number) for number in numbers]
    decimals = _DIGITS - math.ceil(math.log10(width))
    # Python's rounding is decimal, and so leaves no long binary tails in the JSON.
    return [round(float(number), decimals) for number in numbers]


def offset_of(draws: AnyArray) -> float:
    """A round number to take from draws whose ticks would otherwise differ only far down."""
    width = spread(draws)
    if not width or abs(middle := float(np.median(draws[np.isfinite(draws)]))) < 1000 * width:
        return 0.0
    return round(middle, -math.ceil(math.log10(width)) - 1)


def rows_within(length: int, most: int) -> range:
    """Evenly spaced rows. The stride is a power of two, so a growing plot keeps its old points."""
    return range(0, length, 2 ** max(0, math.ceil(math.log2(max(length, 1) / most))))


def finite_columns(points: Array) -> Array:
    """The columns of a (values, draws) array in which every value is finite."""
    return points[:, np.isfinite(points).all(axis=0)]
