"""Pareto-smoothed importance sampling (Vehtari et al. 2024, JMLR 25(72)), for many rows at once."""

import math

import numpy as np
from scipy import special

from tilewalk_engine.common.array_types import AnyArray, Array

_LEAST_TAIL = 5  # draws, for a fit
_PRIOR_DRAWS, _PRIOR_SHAPE = 10, 0.5  # the paper's weak prior on k
_LEAST_LOG_RATIO = math.log(np.finfo(float).tiny)
_FLAT = 1e-9  # log ratios this close are as good as equal, whatever the shape of their tail


def threshold(effective_draws: float) -> float:
    """The largest k at which so many draws give a reliable estimate."""
    return min(1 - 1 / math.log10(max(effective_draws, 10)), 0.7)


@np.errstate(all="ignore")
def leave_one_out(log_likelihood: Array, efficiency: float) -> Array:
    """From (units, draws): each unit's log density when left out, that when left in, and its k.

    `efficiency` is the effective sample size for each draw. The input is reordered.
    """
    draws = log_likelihood.shape[1]
    longest = math.ceil(min(draws / 5, 3 * math.sqrt(draws / efficiency)))
    log_likelihood.partition(longest, axis=1)  # the largest ratios come first
    lowest, highest = log_likelihood.min(axis=1), log_likelihood.max(axis=1)
    left_in = highest + np.log(np.exp(log_likelihood - highest[:, None]).mean(axis=1))
    ratios = lowest[:, None] - log_likelihood  # logarithms, of which the largest is 0
    cutoff = np.maximum(ratios[:, longest, None], _LEAST_LOG_RATIO)
    tail = np.sort(ratios[:, :longest], axis=1)
    smoothed, k = _smoothed(tail, cutoff)
    weight = np.exp(ratios[:, longest:]).sum(axis=1) + np.exp(smoothed).sum(axis=1)
    # Outside the tail, a weight times its likelihood is the same for every draw.
    weighted = (draws - longest) + np.exp(smoothed - tail).sum(axis=1)
    left_out = lowest + np.log(weighted) - np.log(weight)
    return np.array([left_out, left_in, np.where(highest - lowest < _FLAT, 0, k)])


def _smoothed(tail: Array, cutoff: Array) -> tuple[Array, Array]:
    """Replace sorted log ratios by quantiles of their fit. Those tied with the cutoff stay."""
    excess = np.expm1(np.maximum(tail - cutoff, 0))
    counts = (excess > 0).sum(axis=1, keepdims=True)
    k, scale = _fit_pareto(excess, counts)
    ranks = np.arange(tail.shape[1]) - (tail.shape[1] - counts)
    exponential = -np.log1p(-(ranks + 0.5) / counts)
    quantiles = scale * exponential * special.exprel(k * exponential)
    is_fitted = (counts >= _LEAST_TAIL) & np.isfinite(k)
    smoothed = np.where(is_fitted & (ranks >= 0), np.minimum(cutoff + np.log1p(quantiles), 0), tail)
    return smoothed, np.where(is_fitted, k, np.inf)[:, 0]


def _fit_pareto(excess: Array, counts: AnyArray) -> tuple[Array, Array]:
    """Shape and scale, after Zhang and Stephens (2009). Leading zeros of a row add nothing."""

    def shape_at(theta: Array) -> Array:
        return np.asarray(np.log1p(-theta * excess).sum(axis=1, keepdims=True) / counts)

    place = excess.shape[1] - counts + (counts + 2) // 4 - 1
    quartile = np.take_along_axis(excess, place, axis=1)
    points = 30 + np.sqrt(counts).astype(int)
    steps = np.arange(points.max()) + 0.5
    thetas = 1 / excess[:, -1:] + (1 - np.sqrt(points / steps)) / (3 * quartile)
    shapes = np.hstack([shape_at(theta[:, None]) for theta in thetas.T])
    profile = np.where(steps < points, counts * (np.log(-thetas / shapes) - shapes - 1), -np.inf)
    theta = (special.softmax(profile, axis=1) * thetas).sum(axis=1, keepdims=True)
    shape = shape_at(theta)
    return (counts * shape + _PRIOR_DRAWS * _PRIOR_SHAPE) / (counts + _PRIOR_DRAWS), -shape / theta
