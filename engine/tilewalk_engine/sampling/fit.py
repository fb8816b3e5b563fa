"""Fits the `fitted` move's proposal to a warm-up window.

A window holds few independent draws for a covariance, and a proposal fitted to their noise
would be rejected. So the fit moves away from the one before only as far as the draws prove it
wrong: James-Stein shrinkage, with the noise measured between groups of walkers.
"""

import numpy as np

from tilewalk_engine.array_types import Array
from tilewalk_engine.ellipsoid import Ellipsoid
from tilewalk_engine.sampling.ensemble import Tuning

_GROUPS = 4
_LEAST_IN_A_GROUP = 8
_EVEN_WEIGHT = 0.1  # spread over all modes, so that an empty one is still proposed


def refit(tuning: Tuning, points: Array) -> None:
    """`points` has the shape (records, walkers, dimensions)."""
    parts = tuning.components[: len(tuning.components) - tuning.arms]
    homes = np.zeros(points.shape[:2], int)
    if len(parts) > 1:
        misfits = [0.5 * part.squared_distance(points) + part.log_volume for part in parts]
        homes = np.argmin(misfits, axis=0)
    for number, part in enumerate(parts):
        groups = [
            part.whiten(points[:, first::_GROUPS][homes[:, first::_GROUPS] == number])
            for first in range(_GROUPS)
        ]
        if min(map(len, groups)) >= _LEAST_IN_A_GROUP:
            tuning.components[number] = _moved(part, groups)
    shares = np.bincount(homes.ravel(), minlength=len(parts)) / homes.size
    own = tuning.weights[: len(parts)]
    own[:] = own.sum() * ((1 - _EVEN_WEIGHT) * shares + _EVEN_WEIGHT / len(parts))


def _trusted(estimates: Array, each_alone: bool = True) -> Array:
    """The part to keep of the groups' mean estimate, whose expected value was 0."""
    signal, noise = estimates.mean(axis=0) ** 2, estimates.var(axis=0, ddof=1).mean() / _GROUPS
    overall = np.fmax(0, 1 - noise / signal.mean())
    return np.asarray(np.fmax(overall, 1 - 12 * noise / signal) if each_alone else overall)


def _moved(old: Ellipsoid, groups: list[Array]) -> Ellipsoid:
    means = np.array([group.mean(axis=0) for group in groups])
    mean = means.mean(axis=0)
    covariances = np.array([(group - mean).T @ (group - mean) / len(group) for group in groups])
    variances = covariances.diagonal(axis1=1, axis2=2)
    variance = variances.mean(axis=0)
    if not np.all(np.isfinite(variance) & (variance > 0)):
        return old
    widths = variance ** (0.5 * _trusted(np.log(variance) + variances / variance - 1))
    correlations = covariances / np.outer(np.sqrt(variance), np.sqrt(variance))
    correlation = np.eye(len(mean))
    if len(mean) > 1:
        kept = _trusted(correlations[:, correlation == 0], each_alone=False)
        correlation += kept * (correlations.mean(axis=0) - correlation)
    spreads, directions = np.linalg.eigh(correlation)
    axes = widths[:, None] * directions * np.sqrt(np.maximum(spreads, 1e-12))
    new = Ellipsoid.from_axes(old.place(_trusted(means) * mean), old.factor @ axes)
    return new if np.isfinite(new.whitener).all() and np.isfinite(new.factor).all() else old
