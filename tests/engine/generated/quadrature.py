"""The posterior of one or two unknowns, on a grid that closes in on its mass."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

_POINTS = {1: 801, 2: 71}
_FINE, _LEAST_CELLS = 16_001, 30  # for a peak so few cells wide, as beside a wall and a long tail
_DEPTH = 25  # below the peak's log density, where the mass ends
_LONG_TAILED = 12  # a kurtosis, beyond which the quantiles are judged in place of the moments


@dataclass(frozen=True)
class Axis:
    value: Callable  # of the grid's coordinate
    log_slope: Callable
    limits: tuple[float, float]


REAL = Axis(np.sinh, lambda u: np.log(np.cosh(u)), (-14, 14))
POSITIVE = Axis(np.exp, lambda u: u, (-70, 70))
SHAPE = Axis(np.exp, lambda u: u, (-70, 12))  # beyond, SciPy's densities are rounding noise
SHARE = Axis(special.expit, lambda u: special.log_expit(u) + special.log_expit(-u), (-30, 30))


def _goes_on(heights):
    """Whether the density is high at an end of the first axis, or has stopped falling."""
    ends, inside = (heights[rows].reshape(2, -1).max(axis=1) for rows in ([0, -1], [5, -6]))
    return ((ends > -8) | ((ends > inside - 1e-3) & (ends > -1e6))).any()


def posterior(log_density, axes):
    """For each axis, its grid and the weights there. None if the mass does not end on the grid."""
    count = _POINTS[len(axes)]
    limits = [axis.limits if len(axes) == 1 else (-8, 8) for axis in axes]
    for round_ in range(12):
        grids = [np.linspace(*ends, count) for ends in limits]
        mesh = np.meshgrid(*grids, indexing="ij")
        with np.errstate(all="ignore"):
            heights = log_density(*(a.value(u)[..., None] for a, u in zip(axes, mesh, strict=True)))
        heights = np.where(heights < np.inf, heights, -np.inf)
        heights += sum(axis.log_slope(u) for axis, u in zip(axes, mesh, strict=True))
        if heights.max() == -np.inf:
            return []
        heights -= heights.max()
        places = [(p.min(), p.max()) for p in np.nonzero(heights > -_DEPTH)]
        if not round_ and any(_goes_on(np.moveaxis(heights, k, 0)) for k in range(len(axes))):
            return None
        if round_ and all(last - first > 0.7 * count for first, last in places):
            if len(axes) > 1 or count == _FINE or np.exp(heights).sum() > _LEAST_CELLS:
                break
            count = _FINE
            continue
        limits = [
            (grid[max(first - 1, 0)], grid[min(last + 1, count - 1)])
            for grid, (first, last) in zip(grids, places, strict=True)
        ]
    weights = np.exp(heights)
    marginals = [weights] if len(axes) == 1 else [weights.sum(axis=1), weights.sum(axis=0)]
    return [(a.value(grid), w / w.sum()) for a, grid, w in zip(axes, grids, marginals, strict=True)]


def summary(values, weights):
    """The centre and width, by name of the statistics that give them."""
    mean = weights @ values
    variance, fourth = (weights @ (values - mean) ** power for power in (2, 4))
    if fourth < _LONG_TAILED * variance**2:
        return {"mean": mean, "sd": variance**0.5}
    quantiles = np.interp([0.16, 0.5, 0.84], np.cumsum(weights) - weights / 2, values)
    return dict(zip(["q16", "q50", "q84"], quantiles, strict=True))


def log_mass(frozen, low, high):
    """Between two limits. Where SciPy's tails cancel or underflow, by the tanh-sinh rule."""
    mass = np.maximum(frozen.cdf(high) - frozen.cdf(low), frozen.sf(low) - frozen.sf(high))
    steps = np.linspace(-3.2, 3.2, 129)
    warp, pace = np.pi * np.sinh(steps), np.pi * np.cosh(steps) * (steps[1] - steps[0])
    if np.isfinite(high - low):
        offsets = (high - low) * special.expit(warp)
        weights = offsets * special.expit(-warp) * pace
    else:
        offsets = np.exp(warp)
        weights = offsets * pace
    points = low + offsets if low > -np.inf else high - offsets
    summed = special.logsumexp(frozen.logpdf(points) + np.log(weights), axis=-1, keepdims=True)
    return np.where(mass > 1e-7, np.log(mass), summed)
