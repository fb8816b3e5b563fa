"""Fits the `fitted` move's proposal to a warm-up window.

A window holds few independent draws for a covariance, and a proposal fitted to their noise
would be rejected. So the fit moves away from the one before only as far as the draws prove it
wrong: James-Stein shrinkage, with the noise measured between groups of walkers.
"""

import numpy as np

from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import AnyArray, Array
from tilewalk_engine.samplers.ellipsoid import Ellipsoid
from tilewalk_engine.samplers.metric import Dense


def refit(parts: list[Ellipsoid], points: Array) -> tuple[list[Ellipsoid], Array]:
    """New parts and their weights. `points` has the shape (records, walkers, dimensions)."""
    # Columns here, since NumPy is slow along a short last axis.
    by_coordinate = np.moveaxis(points, 2, 0)
    groups = [
        by_coordinate[..., n :: policy.FIT_GROUPS].reshape(points.shape[2], -1)
        for n in range(policy.FIT_GROUPS)
    ]
    homes = [_homes(parts, group.T) for group in groups]
    moved = list(parts)
    for number, part in enumerate(parts):
        whitener = part.metric.dense.whitener
        members = [
            whitener @ (group.compress(home == number, axis=1) - part.centre[:, None])
            for group, home in zip(groups, homes, strict=True)
        ]
        if min(group.shape[1] for group in members) >= policy.LEAST_IN_A_FIT_GROUP:
            moved[number] = _moved(part, members)
    counts = np.bincount(np.concatenate(homes), minlength=len(parts))
    shares = counts / counts.sum()
    return moved, (1 - policy.FIT_EVEN_WEIGHT) * shares + policy.FIT_EVEN_WEIGHT / len(parts)


def _homes(parts: list[Ellipsoid], points: Array) -> AnyArray:
    if len(parts) == 1:
        return np.zeros(len(points), int)
    misfits = [0.5 * part.squared_distance(points) + part.metric.log_volume for part in parts]
    return np.asarray(np.argmin(misfits, axis=0))


def _trusted(estimates: Array) -> float:
    """The part to keep of the groups' mean estimate, whose expected value was 0."""
    signal = np.mean(estimates.mean(axis=0) ** 2)
    noise = estimates.var(axis=0, ddof=1).mean() / policy.FIT_GROUPS
    return float(np.fmax(0, 1 - noise / signal))


def _moved(old: Ellipsoid, groups: list[Array]) -> Ellipsoid:
    means = np.array([group.mean(axis=1) for group in groups])
    mean = means.mean(axis=0)
    offsets = (group - mean[:, None] for group in groups)
    covariances = np.array([each @ each.T / each.shape[1] for each in offsets])
    variances = covariances.diagonal(axis1=1, axis2=2)
    variance = variances.mean(axis=0)
    if not np.all(np.isfinite(variance) & (variance > 0)):
        return old
    widths = variance ** (0.5 * _trusted(np.log(variance) + variances / variance - 1))
    correlations = covariances / np.outer(np.sqrt(variance), np.sqrt(variance))
    correlation = np.eye(len(mean))
    if len(mean) > 1:
        kept = _trusted(correlations[:, correlation == 0])
        correlation += kept * (correlations.mean(axis=0) - correlation)
    spreads, directions = np.linalg.eigh(correlation)
    axes = widths[:, None] * directions * np.sqrt(np.maximum(spreads, 1e-12))
    factor = old.metric.dense.factor
    metric = Dense.from_axes(factor @ axes)
    if not (np.isfinite(metric.whitener).all() and np.isfinite(metric.factor).all()):
        return old
    return Ellipsoid(old.centre + factor @ (_trusted(means) * mean), metric)
